//! Turns settings into the checked rules that requests are held to.

use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::caller::{Callers, Closure, Source};
use super::cors::Cors;
use super::outbound::Location;
use super::routes::{Document, Policy, Routes};
use super::setting::LONGEST;
use super::{AuthUrlSettings, CallerSource, ConfigError, JwtSettings, Route};
use crate::OnUnknown;

const LARGEST_DOCUMENT: usize = 64 << 20;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(2);

/// Everything that the layer's builder or the gateway's settings can say.
pub(crate) struct Config {
    pub(crate) callers: Vec<CallerSource>,
    pub(crate) closure: Option<Closure>,
    pub(crate) tenant: Vec<String>,
    pub(crate) jwt: Option<JwtSettings>,
    pub(crate) auth_url: Option<AuthUrlSettings>,
    pub(crate) ca: Option<PathBuf>,
    pub(crate) routes: Vec<Route>,
    pub(crate) openapi: Option<String>,
    pub(crate) openapi_prefix: Option<String>,
    pub(crate) cors_origins: Vec<String>,
    pub(crate) on_unknown: OnUnknown,
    pub(crate) timeout: Duration,
    pub(crate) max_request: u64,
    pub(crate) buffer_memory: u64,
    pub(crate) body_timeout: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            callers: Vec::new(),
            closure: None,
            tenant: Vec::new(),
            jwt: None,
            auth_url: None,
            ca: None,
            routes: Vec::new(),
            openapi: None,
            openapi_prefix: None,
            cors_origins: Vec::new(),
            on_unknown: OnUnknown::Rerun,
            timeout: Duration::from_secs(600),
            max_request: 10 << 20,
            buffer_memory: 256 << 20,
            body_timeout: Duration::from_secs(60),
        }
    }
}

/// What to do about an OpenAPI URL that is down.
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(feature = "gateway"), allow(dead_code))]
pub(crate) enum IfDown {
    Fail,
    /// Start all the same, and keep trying.
    Retry,
}

pub(crate) struct Rules {
    pub(super) routes: Routes,
    pub(super) callers: Callers,
    pub(super) cors: Cors,
    pub(super) buffer_memory: u64,
    pub(super) body_timeout: Duration,
}

impl Rules {
    pub(crate) async fn load(config: Config, if_down: IfDown) -> Result<Arc<Self>, ConfigError> {
        let callers = Callers::new(&config).await?;
        let defaults = Policy::new(&config, Source::list(&config.callers, config.closure.clone(), &config)?);
        let rules = Arc::new(Self {
            routes: Routes::new(&config, defaults)?,
            callers,
            cors: Cors::new(&config.cors_origins)?,
            buffer_memory: config.buffer_memory,
            body_timeout: config.body_timeout.min(LONGEST),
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
            Ok(text) => Document::parse(&text, config.openapi_prefix.as_deref()),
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
            tracing::info!("routes: {}", self.routes.table().summary());
        }
    }

    #[cfg(feature = "gateway")]
    pub(crate) fn table(&self) -> super::RouteTable {
        self.routes.table()
    }

    /// The store's key for a client's `key` on this request.
    #[cfg(feature = "gateway")]
    pub(crate) async fn key_for(&self, request: &http::request::Parts, key: &str) -> Result<crate::Key, ConfigError> {
        let caller = self.callers.identify(&self.routes.find(request).policy.callers, request).await;
        let caller = caller.map_err(|refusal| ConfigError(refusal.to_string()))?;
        crate::Key::new(caller, &super::key::unquote(key.as_bytes())).map_err(|error| ConfigError(error.to_string()))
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
        match (text.and_then(|text| Document::parse(&text, prefix.as_deref())), rules.upgrade()) {
            (Ok(document), Some(rules)) => {
                rules.routes.set_document(document);
                return rules.log();
            }
            (Err(next), _) => cause = next,
            (_, None) => return,
        }
    }
}
