//! Keeps a redirect for the request that got it.
//!
//! A client follows a 307 with the same key, so the redirect must release that key. When the client then retries from
//! the start, the key belongs to the redirect's target, and the first request would be refused as another. So the
//! redirect is stored apart, and is looked for before that refusal.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, StatusCode};

use super::hashes::Hashes;
use super::replay;
use crate::http::headers;
use crate::record::{ListVersion, StoredResponse};
use crate::store::{ClaimOptions, Error, Store};

/// Whether a client may follow this status with the same method, body and key.
pub(super) fn is_followed(status: StatusCode) -> bool {
    matches!(status.as_u16(), 301 | 307 | 308)
}

fn apart(request: &Hashes) -> Hashes {
    Hashes { key: request.key.of_redirect(&request.fingerprint), ..*request }
}

/// Stores the redirect, without its body.
pub(super) async fn keep(
    store: &Store,
    (request, list): (Hashes, ListVersion),
    options: &ClaimOptions,
    status: StatusCode,
    mut headers: HeaderMap,
) -> Result<(), Error> {
    headers::remove_where(&mut headers, |name| headers::describes_bytes(name) || name == CONTENT_TYPE);
    let record = replay::record(status, headers, Bytes::new(), true, None)?;
    let options = ClaimOptions { retention: options.retention, ..ClaimOptions::default() };
    match store.ask(&apart(&request).claim(&[], list, &options)?, None).await? {
        Ok(claim) => claim.complete(record).await,
        Err(_) => Ok(()),
    }
}

/// The redirect that the request got under any of these hashes.
pub(super) async fn find(store: &Store, all: &[Hashes]) -> Option<StoredResponse> {
    for hashes in all.iter().filter(|hashes| hashes.is_verified).map(apart) {
        if let Some(redirect) = store.result(hashes.key, hashes.fingerprint).await {
            return Some(redirect);
        }
    }
    None
}
