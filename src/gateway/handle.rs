//! Starts, reloads and drains a gateway.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use tokio::time::Instant;

use super::listener;
use super::settings::{GatewaySettings, LimitSettings};
use super::stack::{Current, Stack};
use crate::http::outbound::IfDown;
use crate::http::server::Server;
use crate::layer::IdempotencyLayer;
use crate::setting::ConfigError;
use crate::store::Store;
use crate::wire::socket;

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
    server: Server,
    address: SocketAddr,
    limits: LimitSettings,
}

impl Gateway {
    /// Checks the settings, and starts serving on the current runtime.
    ///
    /// An OpenAPI URL that is down is retried in the background. Until it loads, a write without a key gets 503,
    /// unless a configured route gives its level.
    pub async fn start(settings: GatewaySettings, store: Store) -> Result<Self, ConfigError> {
        // Bound first, so that a client who comes while the routes load waits instead of being refused.
        let bound = socket::bind("gateway", settings.listen).and_then(|port| Ok((port.local_addr()?, port)));
        let (address, port) = bound.map_err(|error| ConfigError(error.to_string()))?;
        let settings = GatewaySettings { limits: settings.limits.within_descriptors(), ..settings };
        let stack = Stack::load(&settings, IfDown::Retry, |rules| IdempotencyLayer::start(store, rules)).await?;
        let current = Arc::new(RwLock::new(Arc::new(stack)));
        let server = listener::start(port, settings.limits, current.clone());
        Ok(Self { current, server, address, limits: settings.limits })
    }

    /// The address that it listens on.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Puts new settings in force for the requests that follow, all but `listen` and `limits`. After an error, the
    /// old ones are still in force. An edit that could run a key twice is such an error.
    pub async fn reload(&self, settings: GatewaySettings) -> Result<(), ConfigError> {
        let settings = GatewaySettings { limits: self.limits, ..settings };
        let layer = self.current.read().layer.clone();
        let stack = Stack::load(&settings, IfDown::Fail, |rules| layer.with_rules(rules)).await?;
        *self.current.write() = Arc::new(stack);
        Ok(())
    }

    /// Stops accepting, and waits until open requests are answered and every run is stored, also those whose client
    /// has gone. Says whether all that ended within `deadline`; what is still open then is closed.
    pub async fn drain(&self, deadline: Duration) -> bool {
        let start = Instant::now();
        let is_idle = tokio::time::timeout(deadline, self.server.drain()).await.is_ok();
        self.server.close();
        let layer = self.current.read().layer.clone();
        layer.drain(deadline.saturating_sub(start.elapsed())).await && is_idle
    }
}
