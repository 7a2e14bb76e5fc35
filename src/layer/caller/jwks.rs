//! Keeps an issuer's keys, and follows their rotation.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{DecodingKey, Header};
use parking_lot::RwLock;
use serde::Deserialize;
use tokio::time::Instant;

use crate::http::outbound::{IfDown, Location};
use crate::problem::{Code, Problem};
use crate::setting::{ConfigError, without_bom};

const LARGEST_SET: usize = 1 << 20;

/// After this the set is read again, so that a key which was withdrawn stops working.
const FRESH: Duration = Duration::from_secs(300);

/// While the issuer is down, keys are trusted up to this age, and it is tried every `RETRY`.
const USABLE: Duration = Duration::from_secs(3600);
const RETRY: Duration = Duration::from_secs(30);

/// The least time between two reads, however many tokens name unknown keys.
const PACE: Duration = Duration::from_secs(1);

type KeySet = Arc<[(Option<String>, DecodingKey)]>;

#[derive(Clone, Default)]
struct Cache {
    keys: KeySet,
    /// When the last read that worked began.
    read: Option<Instant>,
    /// When the last read that ended began.
    tried: Option<Instant>,
}

pub(super) struct Jwks {
    location: Location,
    cache: RwLock<Cache>,
    /// Held during a read. It keeps the earliest time for the next, even if this one is cancelled.
    reading: tokio::sync::Mutex<Instant>,
}

fn is_within(time: Option<Instant>, age: Duration) -> bool {
    time.is_some_and(|time| time.elapsed() < age)
}

impl Jwks {
    /// A file must be good now, and so must a URL unless it may be down.
    pub(super) async fn new(location: &str, ca: Option<&Path>, if_down: IfDown) -> Result<Self, ConfigError> {
        let location = Location::new(location, ca).map_err(|error| ConfigError::at("jwks", error))?;
        if matches!(location, Location::File(_)) || if_down == IfDown::Fail {
            read(&location).await.map_err(|cause| ConfigError::at(format!("jwks {location}"), cause))?;
        }
        Ok(Self { location, cache: RwLock::default(), reading: tokio::sync::Mutex::new(Instant::now()) })
    }

    /// The first verdict that `verify` gives with a key that the token may be signed by. If there is none, the keys
    /// may have been rotated, so it reads them again.
    pub(super) async fn try_keys<T>(
        &self,
        token: &Header,
        verify: impl Fn(&DecodingKey) -> Option<T>,
    ) -> Result<Option<T>, Problem> {
        let attempt = |cache: &Cache| {
            let named = cache.keys.iter().filter(|(id, _)| id.is_none() || token.kid.is_none() || *id == token.kid);
            let usable = named.filter(|(_, key)| key.family() == token.alg.family() && is_within(cache.read, USABLE));
            usable.map(|(_, key)| key).find_map(&verify)
        };
        let cache = self.cache.read().clone();
        if (is_within(cache.read, FRESH) || is_within(cache.tried, RETRY))
            && let Some(verdict) = attempt(&cache)
        {
            return Ok(Some(verdict));
        }
        let cache = self.refresh().await;
        match attempt(&cache) {
            None if cache.read != cache.tried => {
                Err(Problem::new(Code::AuthUnavailable, "The keys that sign tokens can't be fetched. Retry shortly."))
            }
            verdict => Ok(verdict),
        }
    }

    /// The cache after a read that began no earlier than this call. Callers that come together share one.
    async fn refresh(&self) -> Cache {
        let asked = Instant::now();
        let mut next_read = self.reading.lock().await;
        let mut cache = self.cache.read().clone();
        if cache.tried.is_some_and(|tried| tried >= asked) {
            return cache;
        }
        tokio::time::sleep_until(*next_read).await;
        *next_read = Instant::now() + PACE;
        cache.tried = Some(Instant::now());
        match read(&self.location).await {
            Ok(keys) => (cache.keys, cache.read) = (keys, cache.tried),
            Err(cause) => tracing::warn!("jwks {}: {cause}", self.location),
        }
        *self.cache.write() = cache.clone();
        cache
    }
}

/// A set may hold keys of kinds that we don't know, or for encryption. They are passed over (RFC 7517, 5).
async fn read(location: &Location) -> Result<KeySet, String> {
    #[derive(Deserialize)]
    struct Set {
        keys: Vec<serde_json::Value>,
    }

    let text = location.read(LARGEST_SET).await?;
    let set: Set = serde_json::from_slice(without_bom(&text)).map_err(|error| format!("it is not a JWKS: {error}"))?;
    let known = set.keys.into_iter().filter_map(|key| serde_json::from_value::<Jwk>(key).ok());
    let signing = known.filter(|jwk| jwk.common.public_key_use != Some(PublicKeyUse::Encryption));
    let keys: KeySet =
        signing.filter_map(|jwk| Some((jwk.common.key_id.clone(), DecodingKey::from_jwk(&jwk).ok()?))).collect();
    if keys.is_empty() { Err("it has no signing key that we can use".into()) } else { Ok(keys) }
}
