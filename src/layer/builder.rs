//! The settings of the layer, for an application that embeds it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;

use super::caller::{AuthUrlSettings, CallerSource, JwtSettings};
use super::routes::route::{Level, Route};
use super::rules::Rules;
use super::service::IdempotencyLayer;
use super::settings::LayerSettings;
use crate::http::outbound::IfDown;
use crate::record::OnUnknown;
use crate::setting::ConfigError;
use crate::store::Store;

/// Builds an [`IdempotencyLayer`].
#[must_use]
pub struct LayerBuilder {
    store: Store,
    config: LayerSettings,
}

impl LayerBuilder {
    pub(super) fn new(store: Store) -> Self {
        Self { store, config: LayerSettings::default() }
    }

    /// Identifies the caller by what the application's auth found, such as a user's id in the request's extensions.
    /// It must be the same for every retry. A request with a key that nothing identifies gets 401.
    pub fn caller<I: AsRef<[u8]>>(mut self, find: impl Fn(&Parts) -> Option<I> + Send + Sync + 'static) -> Self {
        self.config.lists_closure = true;
        self.spare_caller(find)
    }

    /// Keeps a closure at hand without making it a source, to find the keys that were or will be made with it. Use it
    /// for a while before [`caller`](Self::caller) is added to a running service, and after it is removed.
    pub fn spare_caller<I: AsRef<[u8]>>(mut self, find: impl Fn(&Parts) -> Option<I> + Send + Sync + 'static) -> Self {
        self.config.closure = Some(Arc::new(move |request| find(request).map(|id| id.as_ref().to_vec())));
        self
    }

    /// Names this API, where several with different callers share one cluster.
    pub fn service(mut self, name: impl Into<String>) -> Self {
        self.config.service = Some(name.into());
        self
    }

    /// Adds a source of the caller's identity. Every source that is present in a request counts.
    pub fn caller_source(mut self, source: CallerSource) -> Self {
        self.config.defaults.caller.push(source);
        self
    }

    /// Says how [`CallerSource::Jwt`] verifies tokens.
    pub fn jwt(mut self, settings: JwtSettings) -> Self {
        self.config.jwt = Some(settings);
        self
    }

    /// Says whom [`CallerSource::AuthUrl`] asks.
    pub fn auth_url(mut self, settings: AuthUrlSettings) -> Self {
        self.config.auth_url = Some(settings);
        self
    }

    /// Adds a header, such as `Host`, that joins the caller's identity but identifies nobody alone.
    pub fn tenant(mut self, header: impl Into<String>) -> Self {
        self.config.tenant.push(header.into());
        self
    }

    /// Also trusts the authorities in this PEM file, for JWKS, auth and OpenAPI URLs.
    pub fn ca(mut self, file: impl Into<PathBuf>) -> Self {
        self.config.ca = Some(file.into());
        self
    }

    /// Adds a route. A write that no route or document names takes a key if it has one.
    pub fn route(mut self, route: Route) -> Self {
        self.config.routes.push(route);
        self
    }

    /// Takes routes from an OpenAPI document, in a file or at a URL.
    pub fn openapi(mut self, file_or_url: impl Into<String>) -> Self {
        self.config.openapi = Some(file_or_url.into());
        self
    }

    /// Puts the document's paths under `prefix`, instead of the path of its `servers` URL.
    pub fn openapi_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.config.openapi_prefix = Some(prefix.into());
        self
    }

    /// Lets pages from `origin` send a key and read the layer's answers.
    pub fn cors_origin(mut self, origin: impl Into<String>) -> Self {
        self.config.cors_origins.push(origin.into());
        self
    }

    /// What becomes of a key whose run may or may not have done its work. By default it runs again.
    pub fn on_unknown(mut self, choice: OnUnknown) -> Self {
        self.config.defaults.on_unknown = Some(choice);
        self
    }

    /// How long a run's lease is renewed and its client is kept waiting: 10 minutes by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.config.defaults.timeout = Some(timeout);
        self
    }

    /// The largest body of a request with a key: 10 MiB by default.
    pub fn max_request(mut self, bytes: u64) -> Self {
        self.config.defaults.max_request = Some(bytes);
        self
    }

    /// The level of a write that no route or document gives one: optional by default.
    pub fn level(mut self, level: Level) -> Self {
        self.config.defaults.level = Some(level);
        self
    }

    /// How long a claim outlives a node that stopped renewing it. By default, the node's own lease.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.config.defaults.lease = Some(lease);
        self
    }

    /// How long a key is good for, from its first use. By default, the node's own retention.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.config.defaults.retention = Some(retention);
        self
    }

    /// Leaves a field out when requests are compared: a JSON pointer, or a query or form name.
    pub fn ignore(mut self, field: impl Into<String>) -> Self {
        self.config.defaults = self.config.defaults.ignore(field);
        self
    }

    /// Adds a status that releases the key instead of being stored.
    pub fn release_on(mut self, status: u16) -> Self {
        self.config.defaults = self.config.defaults.release_on(status);
        self
    }

    /// With `false`, a response's body is never stored, and a replay only points to the resource.
    pub fn store_body(mut self, store: bool) -> Self {
        self.config.defaults.store_body = Some(store);
        self
    }

    /// How many requests with a key may run at once: 10,000 by default. No caller or route can take them all.
    pub fn runs(mut self, runs: usize) -> Self {
        self.config.runs = runs;
        self
    }

    /// The memory that all buffered bodies share: 256 MiB by default.
    pub fn buffer_memory(mut self, bytes: u64) -> Self {
        self.config.buffer_memory = bytes;
        self
    }

    /// The longest pause in the body of a request with a key: 60 seconds by default.
    pub fn body_timeout(mut self, timeout: Duration) -> Self {
        self.config.body_timeout = timeout;
        self
    }

    /// Checks the settings, and loads what they name. An OpenAPI URL that is down is retried in the background.
    ///
    /// It fails if keys that are in use were made under settings that these could not work out.
    pub async fn build(self) -> Result<IdempotencyLayer, ConfigError> {
        let rules = Rules::load(self.config, IfDown::Retry).await?;
        rules.log();
        IdempotencyLayer::start(self.store, rules).await
    }
}

impl IdempotencyLayer {
    /// Starts on a layer that keeps its keys in `store`. It must be told who the callers are.
    pub fn builder(store: Store) -> LayerBuilder {
        LayerBuilder::new(store)
    }
}
