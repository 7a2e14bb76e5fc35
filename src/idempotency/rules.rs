//! Turns settings into the checked rules that requests are held to.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::caller::{Closure, Verifiers};
use super::cors::Cors;
use super::outbound::Location;
use super::routes::{Document, Routes};
use super::scheme::{Description, Scheme};
use super::setting::LONGEST;
use super::{AuthUrlSettings, ConfigError, JwtSettings, Route};

const LARGEST_DOCUMENT: usize = 64 << 20;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(2);

/// Everything that the layer's builder or the gateway's settings can say.
pub(crate) struct Config {
    /// Whether the inner service is the proxy, and not the application itself.
    pub(crate) is_gateway: bool,
    pub(crate) service: Option<String>,
    /// What every route inherits. Its path means nothing.
    pub(crate) defaults: Route,
    pub(crate) closure: Option<Closure>,
    /// Whether the closure is among the default sources. If not, it is only for finding earlier keys.
    pub(crate) lists_closure: bool,
    pub(crate) tenant: Vec<String>,
    pub(crate) jwt: Option<JwtSettings>,
    pub(crate) auth_url: Option<AuthUrlSettings>,
    pub(crate) ca: Option<PathBuf>,
    pub(crate) routes: Vec<Route>,
    pub(crate) openapi: Option<String>,
    pub(crate) openapi_prefix: Option<String>,
    pub(crate) cors_origins: Vec<String>,
    pub(crate) runs: usize,
    pub(crate) buffer_memory: u64,
    pub(crate) body_timeout: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            is_gateway: false,
            service: None,
            defaults: Route::default(),
            closure: None,
            lists_closure: false,
            tenant: Vec::new(),
            jwt: None,
            auth_url: None,
            ca: None,
            routes: Vec::new(),
            openapi: None,
            openapi_prefix: None,
            cors_origins: Vec::new(),
            runs: 10_000,
            buffer_memory: 256 << 20,
            body_timeout: Duration::from_secs(60),
        }
    }
}

/// What to do about an OpenAPI or JWKS URL that is down.
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(feature = "gateway"), allow(dead_code))]
pub(crate) enum IfDown {
    Fail,
    /// Start all the same, and keep trying.
    Retry,
}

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

impl Config {
    /// Names the nodes whose schemes concern each other.
    fn group(&self) -> Result<String, ConfigError> {
        let kind = if self.is_gateway { "gateway" } else { "layer" };
        let is_plain = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        match self.service.as_deref().map(str::trim) {
            None => Ok(kind.to_owned()),
            Some(name) if (1..=64).contains(&name.len()) && is_plain(name) => Ok(format!("{kind}:{name}")),
            Some(name) => Err(ConfigError(format!(
                "service: {name:?} is not 1 to 64 letters, digits, dots, dashes or underscores"
            ))),
        }
    }
}

impl Rules {
    pub(crate) async fn load(config: Config, if_down: IfDown) -> Result<Arc<Self>, ConfigError> {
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

    pub(crate) fn table(&self) -> super::RouteTable {
        self.routes.table(&self.scheme)
    }

    pub(super) fn registry(&self, store: crate::Store) -> Arc<super::scheme::Registry> {
        super::scheme::Registry::new(store, self.scheme.clone(), self.schemes_of_format_1.clone())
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
    pub(crate) async fn preview(&self, store: crate::Store) -> Result<Vec<String>, ConfigError> {
        self.registry(store).preview().await
    }

    /// The store's keys for a client's `key` on this request: by these settings, and then by each of `schemes`.
    pub(crate) async fn keys_for(
        &self,
        request: &http::request::Parts,
        key: &str,
        schemes: &[String],
    ) -> Result<Vec<crate::Key>, ConfigError> {
        let key = super::key::unquote(key.as_bytes());
        let mut identifier = super::caller::Identifier::new(&self.verifiers, request, &key);
        let own = identifier.caller(self.scheme.for_request(request).0, Duration::ZERO).await;
        let mut callers = Vec::from_iter(own.as_ref().ok().copied());
        for settings in schemes {
            let scheme = Scheme::from_stored(&crate::record::Scheme { settings: settings.clone(), ..<_>::default() })?;
            let found = identifier.other_caller(scheme.for_request(request).0).await;
            callers.extend(found.ok().flatten().map(|found| found.caller));
        }
        if let (Err(refusal), []) = (own, &callers[..]) {
            return Err(ConfigError(refusal.to_string()));
        }
        let keys = callers.into_iter().map(|caller| crate::Key::new(caller, &key));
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
