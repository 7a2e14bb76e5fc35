//! What a request with a key hashes to: under this node's scheme, and under each of the others that the cluster lists.

use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;
use tokio::sync::Semaphore;

use super::caller::Identifier;
use super::fingerprint::{Ignore, fingerprint};
use super::scheme::{Scheme, View};
use crate::problem::{Code, Problem};
use crate::record::{Alias, Fingerprint, Hashing, Key, ListVersion, SchemeId};
use crate::store::{ClaimOptions, ClaimRequest, Error, StoreRequest, fresh_nonce};

/// A larger body is fingerprinted off the runtime's threads.
const INLINE_BODY: usize = 128 * 1024;

/// Large bodies are fingerprinted this many bytes at a time, since that takes several times their size in memory.
const HASHED_AT_ONCE: usize = 16 << 20;
static HASHING: Semaphore = Semaphore::const_new(HASHED_AT_ONCE);

/// A request's key and fingerprint under one scheme.
#[derive(Clone, Copy)]
pub(super) struct Hashes {
    pub scheme: SchemeId,
    pub key: Key,
    pub fingerprint: Fingerprint,
    /// If not, the key may be another person's: its record keeps the request from running, and gives it nothing.
    pub is_verified: bool,
}

impl Hashes {
    /// The claim under these hashes, of a request that also has `others` by the list of this version.
    pub(super) fn claim(
        &self,
        others: &[Self],
        list: ListVersion,
        options: &ClaimOptions,
    ) -> Result<StoreRequest, Error> {
        let aliases = others.iter().map(|other| Alias { key: other.key.id, fingerprint: other.fingerprint }).collect();
        let claim = ClaimRequest::new(self.key, self.fingerprint, fresh_nonce(), options)?;
        Ok(StoreRequest::HashedClaim(claim, Hashing { scheme: self.scheme, list, aliases }))
    }
}

pub(super) async fn fingerprint_of(head: &Parts, body: &Bytes, ignore: &Arc<Ignore>) -> Result<Fingerprint, Problem> {
    if body.len() <= INLINE_BODY {
        return Ok(fingerprint(head, body, ignore));
    }
    let turn = HASHING.acquire_many(body.len().clamp(HASHED_AT_ONCE / 4, HASHED_AT_ONCE) as u32).await;
    let (head, body, ignore) = (head.clone(), body.clone(), ignore.clone());
    let hashing = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        fingerprint(&head, &body, &ignore)
    });
    hashing.await.map_err(|_| Problem::new(Code::Overloaded, "The node is stopping. Retry."))
}

/// A request whose hashes under this node's scheme are known.
pub(super) struct Hashed<'a> {
    pub own: Hashes,
    pub scheme: &'a Scheme,
    pub identifier: Identifier<'a>,
    pub head: &'a Parts,
    pub key: &'a str,
    pub body: &'a Bytes,
}

impl Hashed<'_> {
    /// Its hashes under the other schemes, where they differ.
    pub(super) async fn aliases(&mut self, view: &View) -> Result<Vec<Hashes>, Problem> {
        if view.has_unreadable {
            let detail = "Other nodes have settings that this node's release can't read. Retry shortly.";
            return Err(Problem::new(Code::AuthUnavailable, detail));
        }
        let (own_naming, own_ignore) = self.scheme.for_request(self.head);
        let mut aliases: Vec<Hashes> = Vec::new();
        for scheme in &view.others {
            let (naming, ignore) = scheme.for_request(self.head);
            let mut alias = Hashes { scheme: scheme.id, ..self.own };
            if naming != own_naming {
                let Some(found) = self.identifier.other_caller(naming).await? else { continue };
                (alias.key, alias.is_verified) = (Key::new(found.caller, self.key)?, found.unverified.is_none());
            }
            if ignore != own_ignore {
                alias.fingerprint = fingerprint_of(self.head, self.body, ignore).await?;
            }
            let is_same = |known: &Hashes| (known.key, known.fingerprint) == (alias.key, alias.fingerprint);
            if !is_same(&self.own) && !aliases.iter().any(is_same) {
                aliases.push(alias);
            }
        }
        Ok(aliases)
    }
}
