//! The layer and the proxy of one version of the settings.

use std::sync::Arc;

use parking_lot::RwLock;
use tokio_rustls::TlsAcceptor;

use super::proxy::Proxy;
use super::settings::GatewaySettings;
use crate::http::outbound::IfDown;
use crate::layer::{IdempotencyLayer, Rules};
use crate::setting::ConfigError;

/// Everything that a reload replaces.
pub(super) struct Stack {
    pub(super) layer: IdempotencyLayer,
    pub(super) proxy: Proxy,
    pub(super) tls: Option<TlsAcceptor>,
    pub(super) trust_forwarded: bool,
}

pub(super) type Current = Arc<RwLock<Arc<Stack>>>;

impl Stack {
    pub(super) async fn load<F: Future<Output = Result<IdempotencyLayer, ConfigError>>>(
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
