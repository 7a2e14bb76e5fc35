//! Callers, keys, fingerprints and tokens. The hashes here are part of the stored format.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

fn first<const N: usize>(bytes: &[u8]) -> [u8; N] {
    *bytes.first_chunk().expect("callers pass a longer hash")
}

/// Whoever a key belongs to. Only a hash of the identity is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Caller([u8; 16]);

impl Caller {
    /// The caller with this identity: an account id, a tenant and a user, a queue's name.
    pub fn new(identity: impl AsRef<[u8]>) -> Self {
        Self(first(&Sha256::digest(identity)))
    }

    /// The one caller shared by everybody who is not identified.
    pub const fn anonymous() -> Self {
        Self([0; 16])
    }

    fn tag(self) -> CallerTag {
        if self == Self::anonymous() {
            CallerTag::ANONYMOUS
        } else {
            CallerTag(u32::from_le_bytes(first(&self.0)).max(1))
        }
    }
}

impl<T: AsRef<str> + ?Sized> From<&T> for Caller {
    fn from(identity: &T) -> Self {
        Self::new(identity.as_ref())
    }
}

impl From<String> for Caller {
    fn from(identity: String) -> Self {
        Self::new(identity)
    }
}

/// Enough of a caller to add up its share of the store. It never decides whose key is whose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct CallerTag(pub u32);

impl CallerTag {
    pub const ANONYMOUS: CallerTag = CallerTag(0);
}

/// The table's key: 128 bits of SHA-256 over the caller and its key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct KeyId(pub [u8; 16]);

impl KeyId {
    fn number(&self) -> u128 {
        u128::from_be_bytes(self.0)
    }

    /// The key whose marker says that this request ran under this key, failed, and was released.
    pub fn of_failure(self, request: &Fingerprint) -> Self {
        self.derive(b"failure", request)
    }

    /// No client's key hashes to this, since none has a zero byte.
    fn derive(self, purpose: &[u8], request: &Fingerprint) -> Self {
        let hash = Sha256::new().chain_update(self.0).chain_update([0]).chain_update(purpose);
        Self(first(&hash.chain_update(request.0).finalize()))
    }
}

impl Ord for KeyId {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.number().cmp(&other.number())
    }
}

impl PartialOrd for KeyId {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl std::hash::Hash for KeyId {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        state.write_u128(self.number());
    }
}

/// Which rule of a key's form is broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidKey {
    /// It has no characters.
    #[error("the key is empty; send 1 to 255 characters, such as a UUID")]
    Empty,
    /// It has more than 255 characters.
    #[error("the key is longer than 255 characters")]
    TooLong,
    /// It has white space, a control character or a character outside ASCII.
    #[error("the key may hold only printable ASCII characters, without white space (0x21 to 0x7E)")]
    Character,
}

/// One caller's idempotency key, as hashes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Key {
    pub(crate) id: KeyId,
    pub(crate) caller: CallerTag,
}

impl Key {
    /// `key` holds 1 to 255 printable ASCII characters without white space. Case matters.
    pub fn new(caller: impl Into<Caller>, key: &str) -> Result<Self, InvalidKey> {
        Self::check(key)?;
        let caller = caller.into();
        let id = KeyId(first(&Sha256::new().chain_update(caller.0).chain_update(key).finalize()));
        Ok(Self { id, caller: caller.tag() })
    }

    pub(crate) fn check(key: &str) -> Result<(), InvalidKey> {
        if key.is_empty() {
            return Err(InvalidKey::Empty);
        }
        if !key.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(InvalidKey::Character);
        }
        if key.len() > 255 {
            return Err(InvalidKey::TooLong);
        }
        Ok(())
    }

    /// The key that keeps the redirect which this request got, while this key goes on to the redirect's target.
    pub(crate) fn of_redirect(&self, request: &Fingerprint) -> Self {
        Self { id: self.id.derive(b"redirect", request), ..*self }
    }

    /// The `Idempotency-Id` of this key, used for that request.
    pub fn id(&self, fingerprint: &Fingerprint) -> IdempotencyId {
        IdempotencyId::new(self.id, fingerprint)
    }
}

impl fmt::Display for Key {
    /// The 32 digits that start every `Idempotency-Id` of this key.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.id.number())
    }
}

/// What a request was, so that a key's second use can be told from its retry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fingerprint(pub(crate) [u8; Fingerprint::LEN]);

impl Fingerprint {
    /// 128 bits of SHA-256 decide equality. 16 bits of checksum for each part only name what differs.
    pub(crate) const LEN: usize = 16 + 4 * 2;

    /// The fingerprint of a request that is these bytes.
    pub fn of(request: impl AsRef<[u8]>) -> Self {
        Self::of_http([b"", b"", b"", request.as_ref()])
    }

    /// The fingerprint of an HTTP request, from the canonical form of its method, path, query and body.
    pub fn of_http(parts: [&[u8]; 4]) -> Self {
        let mut bytes = [0; Self::LEN];
        let (whole, checksums) = bytes.split_at_mut(16);
        let mut hash = Sha256::new();
        for (part, checksum) in parts.into_iter().zip(checksums.chunks_exact_mut(2)) {
            hash.update((part.len() as u64).to_le_bytes());
            if !part.is_empty() {
                hash.update(part);
                checksum.copy_from_slice(&crc32fast::hash(part).to_le_bytes()[..2]);
            }
        }
        whole.copy_from_slice(&hash.finalize()[..16]);
        Self(bytes)
    }

    /// `None` for the same request.
    pub(crate) fn differs(&self, other: &Fingerprint) -> Option<Differs> {
        (self != other).then(|| {
            let pairs = self.0[16..].chunks_exact(2).zip(other.0[16..].chunks_exact(2));
            let parts = pairs.enumerate().map(|(part, (ours, theirs))| u8::from(ours != theirs) << part).sum();
            // When the checksums collide, the body is the likeliest cause.
            Differs(if parts == 0 { 1 << 3 } else { parts })
        })
    }
}

/// The parts in which two requests under one key differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Differs(u8);

impl Differs {
    /// Those of `method`, `path`, `query` and `body` that differ.
    pub fn parts(self) -> Vec<&'static str> {
        let names = ["method", "path", "query", "body"].into_iter().enumerate();
        names.filter(|(part, _)| self.0 >> part & 1 == 1).map(|(_, name)| name).collect()
    }

    /// Whether the path or the query differs.
    pub(crate) fn in_target(self) -> bool {
        self.0 & 0b0110 != 0
    }
}

/// The same for every attempt of one caller's key and request. Write it under a unique constraint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct IdempotencyId([u8; 24]);

impl IdempotencyId {
    pub(crate) fn new(key: KeyId, fingerprint: &Fingerprint) -> Self {
        let mut bytes = [0; 24];
        bytes[..16].copy_from_slice(&key.0);
        bytes[16..].copy_from_slice(&fingerprint.0[..8]);
        Self(bytes)
    }

    pub(crate) fn key(self) -> KeyId {
        KeyId(first(&self.0))
    }
}

impl fmt::Display for IdempotencyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut digits = [0; 48];
        hex::encode_to_slice(self.0, &mut digits).map_err(|_| fmt::Error)?;
        f.write_str(str::from_utf8(&digits).map_err(|_| fmt::Error)?)
    }
}

impl FromStr for IdempotencyId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text.trim()).map(Self).map_err(|_| "an Idempotency-Id is 48 hexadecimal digits")
    }
}

/// A random number that names a holder, or one asking for a claim, among those of one key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Nonce(pub u64);

impl Nonce {
    /// The nonce for a holder that a client named itself.
    pub fn named(holder: &str) -> Self {
        Self(u64::from_le_bytes(first(&Sha256::digest(holder))))
    }
}

/// Rises with every grant in the cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Fence(pub u64);

/// Names one grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Token {
    pub holder: Nonce,
    pub fence: Fence,
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}{:016x}", self.holder.0, self.fence.0)
    }
}

impl FromStr for Token {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = u128::from_be_bytes(hex::FromHex::from_hex(text)?);
        Ok(Self { holder: Nonce((number >> 64) as u64), fence: Fence(number as u64) })
    }
}
