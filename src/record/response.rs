//! A stored result: status, headers and body in one allocation.

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

/// Set in the status word when the store dropped the body.
const OMITTED: u16 = 1 << 15;
/// Set in the status word when the headers and the body are encrypted.
const ENCRYPTED: u16 = 1 << 14;
/// The most that encryption adds to the headers, or to the body.
const ENCRYPTION_ROOM: usize = 32;
/// The status word and the count of headers.
const PREFIX: usize = 4;

/// Why a response can't be stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidResponse {
    /// The status is not from 100 to 999.
    #[error("the response's status must be from 100 to 999")]
    Status,
    /// The headers are over [`StoredResponse::MAX_HEADERS`].
    #[error("the response's headers are over 65,536 bytes")]
    HeadersTooLarge,
    /// The body is over [`StoredResponse::MAX_BODY`].
    #[error("the response's body is over 262,144 bytes; store a pointer to it instead")]
    BodyTooLarge,
}

/// The result that every retry of a key gets.
//
// Little-endian: status and header count, then each header as two lengths, its name and its value, then the body.
// If it is encrypted: the status, a 24-bit length, that many bytes that start with the key's id, and then the body.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Bytes")]
pub struct StoredResponse(Bytes);

impl StoredResponse {
    /// The largest body.
    pub const MAX_BODY: usize = 256 * 1024;
    /// The largest sum of the headers' names and values, counting 4 more bytes for each header.
    pub const MAX_HEADERS: usize = 64 * 1024;

    /// A response with these headers, which keep their order and repeats.
    pub fn new(
        status: u16,
        headers: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>,
        body: &[u8],
    ) -> Result<Self, InvalidResponse> {
        if !(100..=999).contains(&status) {
            return Err(InvalidResponse::Status);
        }
        if body.len() > Self::MAX_BODY {
            return Err(InvalidResponse::BodyTooLarge);
        }
        let mut bytes = Vec::with_capacity(body.len() + 256);
        bytes.put_u16_le(status);
        bytes.put_u16_le(0);
        let mut count = 0_u16;
        for (name, value) in headers {
            let (name, value) = (name.as_ref(), value.as_ref());
            if bytes.len() - PREFIX + 4 + name.len() + value.len() > Self::MAX_HEADERS {
                return Err(InvalidResponse::HeadersTooLarge);
            }
            bytes.put_u16_le(name.len() as u16);
            bytes.put_u16_le(value.len() as u16);
            bytes.put_slice(name);
            bytes.put_slice(value);
            count += 1;
        }
        bytes[2..PREFIX].copy_from_slice(&count.to_le_bytes());
        bytes.put_slice(body);
        Ok(Self(bytes.into()))
    }

    /// A response with this body, the status 200 and no headers.
    pub fn from_body(body: impl AsRef<[u8]>) -> Result<Self, InvalidResponse> {
        Self::new(200, [("", ""); 0], body.as_ref())
    }

    /// The HTTP status.
    pub fn status(&self) -> u16 {
        self.word() & !(OMITTED | ENCRYPTED)
    }

    /// Names and values, in their order.
    pub fn headers(&self) -> impl Iterator<Item = (Bytes, Bytes)> + '_ {
        let mut rest = &self.0[2..];
        (0..if self.word() & ENCRYPTED == 0 { rest.get_u16_le() } else { 0 })
            .map_while(move |_| take_header(&mut rest))
            .map(|(name, value)| (self.0.slice_ref(name), self.0.slice_ref(value)))
    }

    /// The body, byte for byte.
    pub fn body(&self) -> Bytes {
        self.0.slice(self.head_len()..)
    }

    /// Whether the store, being nearly full, kept only the status and headers.
    pub fn is_body_omitted(&self) -> bool {
        self.word() & OMITTED != 0
    }

    pub(crate) fn without_body(&self) -> Self {
        let mut head = self.0[..self.head_len()].to_vec();
        head[..2].copy_from_slice(&(self.word() | OMITTED).to_le_bytes());
        Self(head.into())
    }

    /// The least that a replay needs: the status, and where the resource is.
    pub(crate) fn outline(&self) -> Self {
        let is_location =
            |(name, value): &(Bytes, Bytes)| name.eq_ignore_ascii_case(b"location") && value.len() <= 1024;
        Self::new(self.status(), self.headers().find(is_location), &[]).expect("a part fits").without_body()
    }

    /// Whether a stranger can get it: a 4xx, or a redirect to try elsewhere.
    pub(crate) fn is_rejection(&self) -> bool {
        matches!(self.status(), 301 | 307 | 308 | 400..=499)
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    fn word(&self) -> u16 {
        self.0.as_ref().get_u16_le()
    }

    /// The id of the key that it is encrypted with, if it is.
    pub(crate) fn encryption_key(&self) -> Option<u32> {
        (self.word() & ENCRYPTED != 0).then(|| self.parts().0.get_u32_le())
    }

    /// Its headers and its body, as they are stored.
    pub(crate) fn parts(&self) -> (&[u8], &[u8]) {
        let (head, body) = self.0.split_at(self.head_len());
        (&head[if self.word() & ENCRYPTED == 0 { 2 } else { 5 }..], body)
    }

    /// The same response with its parts encrypted if they were not, and the other way round.
    pub(crate) fn with_parts(&self, headers: &[u8], body: &[u8]) -> Option<Self> {
        let (word, mut bytes) = (self.word() ^ ENCRYPTED, Vec::with_capacity(5 + headers.len() + body.len()));
        bytes.put_u16_le(word);
        if word & ENCRYPTED != 0 {
            bytes.put_uint_le(headers.len() as u64, 3);
        }
        bytes.put_slice(headers);
        bytes.put_slice(body);
        Bytes::from(bytes).try_into().ok()
    }

    fn head_len(&self) -> usize {
        head_len(&self.0).expect("checked when the response was made")
    }
}

fn take_header<'a>(rest: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let (name, value) = (rest.try_get_u16_le().ok()?, rest.try_get_u16_le().ok()?);
    Some((rest.split_off(..name.into())?, rest.split_off(..value.into())?))
}

fn head_len(bytes: &[u8]) -> Option<usize> {
    let mut rest = bytes;
    if rest.try_get_u16_le().ok()? & ENCRYPTED != 0 {
        let len = rest.try_get_uint_le(3).ok()? as usize;
        return (4..=rest.len()).contains(&len).then_some(5 + len);
    }
    for _ in 0..rest.try_get_u16_le().ok()? {
        take_header(&mut rest)?;
    }
    Some(bytes.len() - rest.len())
}

impl TryFrom<Bytes> for StoredResponse {
    type Error = &'static str;

    /// Reads a response in its stored form.
    fn try_from(bytes: Bytes) -> Result<Self, Self::Error> {
        let room =
            if bytes.as_ref().try_get_u16_le().is_ok_and(|it| it & ENCRYPTED != 0) { ENCRYPTION_ROOM } else { 0 };
        let fits = |head| head <= PREFIX + Self::MAX_HEADERS + room && bytes.len() - head <= Self::MAX_BODY + room;
        let response = head_len(&bytes).is_some_and(fits).then_some(Self(bytes));
        response.filter(|response| (100..=999).contains(&response.status())).ok_or("not a stored response")
    }
}

impl std::fmt::Debug for StoredResponse {
    /// Leaves the content out, since it may hold secrets.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "StoredResponse({}, {} bytes)", self.status(), self.0.len())
    }
}
