//! Turns settings into the checked rules that requests are held to.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::caller::{Identifier, Verifiers};
use super::cors::Cors;
use super::key;
use super::routes::{Document, RouteTable, Routes};
use super::scheme::{Description, Registry, Scheme};
use super::settings::LayerSettings;
use crate::http::outbound::{IfDown, Location};
use crate::record::{Key, StoredScheme};
use crate::setting::{ConfigError, LONGEST};
use crate::store::Store;

const LARGEST_DOCUMENT: usize = 64 << 20;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(2);

pub(crate) struct Rules {
    pub(super) routes: Routes,
    pub(super) scheme: Arc<Scheme>,
    pub(super) schemes_of_format_1: Vec<Description>,
    pub(super) verifiers: Verifiers,
    pub(super) cors: Cors,
    pub(super) is_gateway: bool,
    pub(super) runs: usize,
    pub(super) buffer_memory: u64,
    pub(super) body_timeout: Duration,
    pub(super) has_warned_of_cookie: AtomicBool,
}

impl Rules {
    pub(crate) async fn load(config: LayerSettings, if_down: IfDown) -> Result<Arc<Self>, ConfigError> {
        if config.runs == 0 {
            return Err(ConfigError("runs must be above zero".into()));
        }
        let verifiers = Verifiers::new(&config, if_down).await?;
        let (description, routes) = (Description::new(&config)?, Routes::new(&config)?);
        let rules = Arc::new(Self {
            routes,
            schemes_of_format_1: description.of_format_1(&config.routes)?,
            scheme: Arc::new(Scheme::new(config.group()?, description)?),
            verifiers,
            cors: Cors::new(&config.cors_origins)?,
            is_gateway: config.is_gateway,
            runs: config.runs,
            buffer_memory: config.buffer_memory,
            body_timeout: config.body_timeout.min(LONGEST),
            has_warned_of_cookie: AtomicBool::new(false),
        });
        let Some(location) = &config.openapi else {
            if config.openapi_prefix.is_some() {
                return Err(ConfigError("openapi-prefix is set, but openapi is not".into()));
            }
            rules.routes.set_document(Document::default());
            return Ok(rules);
        };
        let location = Location::new(location, config.ca.as_deref()).map_err(|e| ConfigError::at("openapi", e))?;
        let document = match location.read(LARGEST_DOCUMENT).await {
            Ok(text) => Document::parse(&text, config.openapi_prefix.as_deref(), location.url()),
            Err(cause) if if_down == IfDown::Retry && matches!(location, Location::Url(_)) => {
                tokio::spawn(keep_trying(Arc::downgrade(&rules), location, config.openapi_prefix, cause));
                return Ok(rules);
            }
            Err(cause) => Err(format!("can't be read: {cause}")),
        };
        rules.routes.set_document(document.map_err(|cause| ConfigError::at(format!("openapi {location}"), cause))?);
        Ok(rules)
    }

    /// Says how many routes are required and optional, once that is known.
    pub(crate) fn log(&self) {
        if self.routes.has_document() {
            tracing::info!("routes: {}", self.table().summary());
        }
    }

    pub(crate) fn table(&self) -> RouteTable {
        self.routes.table(&self.scheme)
    }

    pub(super) fn registry(&self, store: Store) -> Arc<Registry> {
        Registry::new(store, self.scheme.clone(), self.schemes_of_format_1.clone())
    }
}

/// What the command line asks of settings that serve no requests.
#[cfg(feature = "gateway")]
impl Rules {
    /// Fails if there is an auth endpoint, and nothing answers there.
    pub(crate) async fn probe(&self) -> Result<(), ConfigError> {
        self.verifiers.probe().await
    }

    /// What these settings would be refused for on this cluster, or else warned of.
    pub(crate) async fn preview(&self, store: Store) -> Result<Vec<String>, ConfigError> {
        self.registry(store).preview().await
    }

    /// The store's keys for a client's `key` on this request: by these settings, and then by each of `schemes`.
    pub(crate) async fn keys_for(
        &self,
        request: &http::request::Parts,
        key: &str,
        schemes: &[String],
    ) -> Result<Vec<Key>, ConfigError> {
        let key = key::unquote(key.as_bytes());
        let mut identifier = Identifier::new(&self.verifiers, request, &key);
        let own = identifier.caller(self.scheme.for_request(request).0, Duration::ZERO).await;
        let mut callers = Vec::from_iter(own.as_ref().ok().copied());
        for settings in schemes {
            let scheme = Scheme::from_stored(&StoredScheme { settings: settings.clone(), ..<_>::default() })?;
            let found = identifier.other_caller(scheme.for_request(request).0).await;
            callers.extend(found.ok().flatten().map(|found| found.caller));
        }
        if let (Err(refusal), []) = (own, &callers[..]) {
            return Err(ConfigError(refusal.to_string()));
        }
        let keys = callers.into_iter().map(|caller| Key::new(caller, &key));
        keys.collect::<Result<_, _>>().map_err(|error| ConfigError(error.to_string()))
    }
}

/// Fetches the document until it loads or the rules are dropped.
async fn keep_trying(rules: Weak<Rules>, location: Location, prefix: Option<String>, mut cause: String) {
    let (mut pause, mut logged) = (FIRST_RETRY, String::new());
    while rules.strong_count() > 0 {
        if cause != logged {
            tracing::warn!("openapi {location}: {cause}; writes without a key get 503 until it loads");
            logged = cause;
        }
        tokio::time::sleep(pause).await;
        pause = SLOWEST_RETRY.min(pause * 2);
        let text = location.read(LARGEST_DOCUMENT).await;
        match (text.and_then(|text| Document::parse(&text, prefix.as_deref(), location.url())), rules.upgrade()) {
            (Ok(document), Some(rules)) => {
                rules.routes.set_document(document);
                return rules.log();
            }
            (Err(next), _) => cause = next,
            (_, None) => return,
        }
    }
}
