//! What this node has to check credentials with.

use super::auth_url::AuthUrl;
use super::jwt::Jwt;
use super::source::Closure;
use crate::http::outbound::IfDown;
use crate::layer::settings::LayerSettings;
use crate::setting::ConfigError;

/// What this node has to check credentials with.
pub(crate) struct Verifiers {
    pub(super) jwt: Option<Jwt>,
    pub(super) auth_url: Option<AuthUrl>,
    pub(super) closure: Option<Closure>,
}

impl Verifiers {
    pub(crate) async fn new(config: &LayerSettings, if_down: IfDown) -> Result<Self, ConfigError> {
        let ca = config.ca.as_deref();
        let jwt = match &config.jwt {
            Some(settings) => {
                Some(Jwt::new(settings, ca, if_down).await.map_err(|error| ConfigError::at("jwt", error))?)
            }
            None => None,
        };
        let auth_url = config.auth_url.as_ref().map(|settings| AuthUrl::new(settings, ca)).transpose();
        let auth_url = auth_url.map_err(|error| ConfigError::at("auth-url", error))?;
        Ok(Self { jwt, auth_url, closure: config.closure.clone() })
    }

    /// Fails if there is an auth endpoint, and nothing answers there.
    #[cfg(feature = "gateway")]
    pub(crate) async fn probe(&self) -> Result<(), ConfigError> {
        let Some(endpoint) = &self.auth_url else { return Ok(()) };
        endpoint.probe().await.map_err(|cause| ConfigError::at("auth-url", cause))
    }
}
