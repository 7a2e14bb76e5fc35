//! The layer's settings as they were written, by its builder or in the gateway's file.

use std::path::PathBuf;
use std::time::Duration;

use super::caller::{AuthUrlSettings, Closure, JwtSettings};
use super::routes::route::Route;
use crate::setting::ConfigError;

/// Everything that the layer's builder or the gateway's settings can say.
pub(crate) struct LayerSettings {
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

impl Default for LayerSettings {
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

impl LayerSettings {
    /// Names the nodes whose schemes concern each other.
    pub(super) fn group(&self) -> Result<String, ConfigError> {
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
