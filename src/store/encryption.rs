//! Encrypts a response before it enters the log, so that the log, the files and backups hold only ciphertext.
//!
//! Each response has an AES-256-GCM key of its own: the HMAC-SHA-256, under the operator's key, of the idempotency
//! key's id and a random salt. So no number of responses wears the operator's key out, and a response can't be passed
//! off as another key's. The headers and the body are encrypted apart, since a full store drops the body alone.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::hmac;

use crate::record::{KeyId, StoredResponse};
use crate::wire::Secrets;

const SALT: usize = 6;
const HEADERS: u8 = 0;
const BODY: u8 = 1;

/// The first key encrypts, and all decrypt. With none, responses are stored as they are.
#[derive(Default)]
pub(crate) struct Keyring(Vec<(u32, hmac::Key)>);

fn nonce(part: u8) -> Nonce {
    Nonce::assume_unique_for_key([part; 12])
}

fn response_key(master: &hmac::Key, key: KeyId, salt: &[u8]) -> Option<LessSafeKey> {
    let derived = hmac::sign(master, &[&key.0, salt].concat());
    UnboundKey::new(&AES_256_GCM, derived.as_ref()).ok().map(LessSafeKey::new)
}

impl Keyring {
    pub fn new(secrets: Option<&Secrets>) -> Self {
        let key = |secret: &str| {
            let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
            (u32::from_le_bytes(*hmac::sign(&key, b"id").as_ref().first_chunk().expect("32 bytes")), key)
        };
        Self(secrets.into_iter().flat_map(Secrets::iter).map(key).collect())
    }

    pub fn ids(&self) -> impl Iterator<Item = u32> {
        self.0.iter().map(|(id, _)| *id)
    }

    /// `None` if it is encrypted already, which only a node may do.
    pub fn encrypt(&self, key: KeyId, response: &StoredResponse) -> Option<StoredResponse> {
        if response.encryption_key().is_some() {
            return None;
        }
        let Some((id, master)) = self.0.first() else { return Some(response.clone()) };
        let (salt, (headers, body)) = (rand::random::<[u8; SALT]>(), response.parts());
        let cipher = response_key(master, key, &salt)?;
        let seal = |part, plain: &[u8]| {
            let (mut bytes, status) = (plain.to_vec(), Aad::from(response.status().to_le_bytes()));
            cipher.seal_in_place_append_tag(nonce(part), status, &mut bytes).ok().map(|()| bytes)
        };
        response.with_parts(&[&id.to_le_bytes()[..], &salt, &seal(HEADERS, headers)?].concat(), &seal(BODY, body)?)
    }

    /// `None` if no key here is the one that it was encrypted with.
    pub fn decrypt(&self, key: KeyId, response: StoredResponse) -> Option<StoredResponse> {
        let Some(wanted) = response.encryption_key() else { return Some(response) };
        let ((headers, body), (_, master)) = (response.parts(), self.0.iter().find(|(id, _)| *id == wanted)?);
        let (salt, headers) = headers[4..].split_at_checked(SALT)?;
        let cipher = response_key(master, key, salt)?;
        let open = |part, sealed: &[u8]| {
            let (mut bytes, status) = (sealed.to_vec(), Aad::from(response.status().to_le_bytes()));
            let len = cipher.open_in_place(nonce(part), status, &mut bytes).ok()?.len();
            bytes.truncate(len);
            Some(bytes)
        };
        let body = if response.is_body_omitted() { Vec::new() } else { open(BODY, body)? };
        response.with_parts(&open(HEADERS, headers)?, &body)
    }
}
