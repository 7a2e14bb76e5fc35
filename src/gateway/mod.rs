//! A reverse proxy that gives any HTTP API the idempotency layer.
//!
//! `listener` accepts connections, `inbound` turns each request into the one that the upstream will see, the layer
//! applies its rules to that, and `proxy` sends it, once, on a connection from `pool`.

mod inbound;
mod listener;
mod pool;
mod proxy;
mod settings;
mod stream;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use tokio::time::Instant;
use tokio_rustls::TlsAcceptor;

pub use settings::{GatewaySettings, LimitSettings, TlsSettings, Upstream};

use self::listener::Listener;
use self::proxy::Proxy;
use crate::idempotency::rules::{IfDown, Rules};
use crate::{ConfigError, IdempotencyLayer, Key, RouteTable, Store};

/// Everything that a reload replaces.
struct Stack {
    layer: IdempotencyLayer,
    proxy: Proxy,
    tls: Option<TlsAcceptor>,
    trust_forwarded: bool,
}

type Current = Arc<RwLock<Arc<Stack>>>;

/// A running gateway. Dropping it closes its port and connections at once; [`Gateway::drain`] does so gently.
///
/// ```no_run
/// # async fn example(store: onceward::Store) -> Result<(), onceward::ConfigError> {
/// use onceward::{CallerSource, Gateway, GatewaySettings};
///
/// let settings = GatewaySettings {
///     upstream: vec!["http://127.0.0.1:3000".parse()?],
///     caller: vec![CallerSource::ApiKey],
///     ..GatewaySettings::default()
/// };
/// let gateway = Gateway::start(settings, store).await?;
/// println!("listening on {}", gateway.local_addr());
/// # Ok(())
/// # }
/// ```
pub struct Gateway {
    current: Current,
    listener: Listener,
}

impl Gateway {
    /// Checks the settings, and starts serving on the current runtime.
    ///
    /// An OpenAPI URL that is down is retried in the background. Until it loads, a write without a key gets 503,
    /// unless a configured route gives its level.
    pub async fn start(settings: GatewaySettings, store: Store) -> Result<Self, ConfigError> {
        // Bound first, so that a client who comes while the routes load waits instead of being refused.
        let bound = Listener::bind(settings.listen)?;
        let settings = GatewaySettings { limits: settings.limits.within_descriptors(), ..settings };
        let stack = Stack::load(&settings, IfDown::Retry, |rules| IdempotencyLayer::start(store, rules)).await?;
        let current = Arc::new(RwLock::new(Arc::new(stack)));
        let listener = Listener::start(bound, settings.limits, current.clone());
        Ok(Self { current, listener })
    }

    /// The address that it listens on.
    pub fn local_addr(&self) -> SocketAddr {
        self.listener.address
    }

    /// Puts new settings in force for the requests that follow, all but `listen` and `limits`. After an error, the
    /// old ones are still in force. An edit that could run a key twice is such an error.
    pub async fn reload(&self, settings: GatewaySettings) -> Result<(), ConfigError> {
        let settings = GatewaySettings { limits: self.listener.limits(), ..settings };
        let layer = self.current.read().layer.clone();
        let stack = Stack::load(&settings, IfDown::Fail, |rules| layer.with_rules(rules)).await?;
        *self.current.write() = Arc::new(stack);
        Ok(())
    }

    /// Stops accepting, and waits until open requests are answered and every run is stored, also those whose client
    /// has gone. Says whether all that ended within `deadline`; what is still open then is closed.
    pub async fn drain(&self, deadline: Duration) -> bool {
        let start = Instant::now();
        let is_idle = self.listener.drain(deadline).await;
        let layer = self.current.read().layer.clone();
        layer.drain(deadline.saturating_sub(start.elapsed())).await && is_idle
    }
}

impl Stack {
    async fn load<F: Future<Output = Result<IdempotencyLayer, ConfigError>>>(
        settings: &GatewaySettings,
        if_down: IfDown,
        layer: impl FnOnce(Arc<Rules>) -> F,
    ) -> Result<Self, ConfigError> {
        let (proxy, tls) = (Proxy::new(settings)?, settings.acceptor()?);
        let rules = Rules::load(settings.config(), if_down).await?;
        rules.log();
        Ok(Self { layer: layer(rules).await?, proxy, tls, trust_forwarded: settings.trust_forwarded })
    }
}

impl GatewaySettings {
    /// Checks all that [`Gateway::start`] does, without listening, and gives the routes. Here an OpenAPI, JWKS or auth
    /// URL that is down is an error.
    pub async fn check(&self) -> Result<RouteTable, ConfigError> {
        Proxy::new(self)?;
        self.acceptor()?;
        let rules = Rules::load(self.config(), IfDown::Fail).await?;
        rules.probe().await?;
        Ok(rules.table())
    }

    /// Fails if a gateway on this cluster would refuse these settings as an unsafe edit. It returns any warnings.
    pub async fn check_edit(&self, store: Store) -> Result<Vec<String>, ConfigError> {
        self.rules_without_document().await?.preview(store).await
    }

    /// The store's key for a client's `key`, on a request with these credentials. The method and path matter only if a
    /// route has callers of its own.
    pub async fn key_for(&self, request: &http::request::Parts, key: &str) -> Result<Key, ConfigError> {
        Ok(self.keys_for(request, key, &[]).await?[0])
    }

    /// [`key_for`](Self::key_for), and then the key under each of these schemes, given as the API port lists their
    /// `settings`. It returns at least one.
    pub async fn keys_for(
        &self,
        request: &http::request::Parts,
        key: &str,
        schemes: &[String],
    ) -> Result<Vec<Key>, ConfigError> {
        self.rules_without_document().await?.keys_for(request, key, schemes).await
    }

    async fn rules_without_document(&self) -> Result<Arc<Rules>, ConfigError> {
        Rules::load(Self { openapi: None, openapi_prefix: None, ..self.clone() }.config(), IfDown::Retry).await
    }

    fn acceptor(&self) -> Result<Option<TlsAcceptor>, ConfigError> {
        let Some(TlsSettings { cert, key }) = &self.tls else { return Ok(None) };
        let config = crate::wire::tls::server_config(cert, key).map_err(|error| ConfigError::at("tls", error))?;
        Ok(Some(Arc::new(config).into()))
    }
}
