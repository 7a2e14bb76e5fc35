//! What the command line asks of settings, without serving requests.

use std::sync::Arc;

use super::proxy::Proxy;
use super::settings::GatewaySettings;
use crate::http::outbound::IfDown;
use crate::layer::Rules;
use crate::layer::routes::RouteTable;
use crate::record::Key;
use crate::setting::ConfigError;
use crate::store::Store;

impl GatewaySettings {
    /// Checks all that [`Gateway::start`](crate::Gateway::start) does, without listening, and gives the routes. Here an
    /// OpenAPI, JWKS or auth URL that is down is an error.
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
}
