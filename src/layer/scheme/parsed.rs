//! A scheme that is ready to be applied to requests.

use std::sync::Arc;

use http::HeaderName;
use http::request::Parts;

use super::description::Description;
use crate::layer::caller::{Naming, Source};
use crate::layer::fingerprint::Ignore;
use crate::layer::routes::{Template, Trie};
use crate::record::{SchemeId, StoredScheme};
use crate::setting::{self, ConfigError};

pub(crate) struct Scheme {
    pub id: SchemeId,
    pub(super) group: String,
    pub(super) description: Description,
    routes: Trie<RouteHashing>,
    sources: Vec<Source>,
    ignore: Arc<Ignore>,
    tenant: Vec<HeaderName>,
    identity_headers: Vec<HeaderName>,
}

/// What one route says of hashing.
pub(crate) struct RouteHashing {
    sources: Option<Vec<Source>>,
    ignore: Option<Arc<Ignore>>,
}

fn sources(names: &[String]) -> Result<Vec<Source>, ConfigError> {
    names.iter().map(|name| Source::parse(name)).collect()
}

impl Scheme {
    pub(crate) fn new(group: String, description: Description) -> Result<Self, ConfigError> {
        let mut routes = Trie::default();
        for route in &description.routes {
            let given = RouteHashing {
                sources: route.caller.as_deref().map(sources).transpose()?,
                ignore: route.ignore.as_deref().map(Ignore::new).transpose()?.map(Arc::new),
            };
            let method = route.method.parse().map_err(|error| ConfigError::at(&route.method, error))?;
            routes.insert(method, Template::parse(&route.path)?, given);
        }
        Ok(Self {
            id: description.stored(&group).id(),
            routes,
            sources: sources(&description.caller)?,
            ignore: Arc::new(Ignore::new(&description.ignore)?),
            tenant: setting::sorted_header_names(&description.tenant)?,
            identity_headers: setting::sorted_header_names(description.auth_url.as_deref().unwrap_or_default())?,
            group,
            description,
        })
    }

    pub(crate) fn from_stored(stored: &StoredScheme) -> Result<Self, ConfigError> {
        let description = serde_json::from_str(&stored.settings).map_err(|error| ConfigError(error.to_string()))?;
        Ok(Self { id: stored.id(), ..Self::new(stored.group.clone(), description)? })
    }

    /// How this request's caller is named, and which of its fields are left out.
    pub(crate) fn for_request(&self, request: &Parts) -> (Naming<'_>, &Arc<Ignore>) {
        self.for_routes(self.routes.matches(request).first().map_or(&[], Vec::as_slice))
    }

    /// The same for a request that matches these routes, the most specific first.
    pub(crate) fn for_routes<'a>(&'a self, routes: &[&'a RouteHashing]) -> (Naming<'a>, &'a Arc<Ignore>) {
        let naming = Naming {
            sources: routes.iter().find_map(|route| route.sources.as_ref()).unwrap_or(&self.sources),
            tenant: &self.tenant,
            subject: self.description.jwt.as_ref(),
            identity_headers: &self.identity_headers,
            bearer_only: self.description.bearer_only,
        };
        (naming, routes.iter().find_map(|route| route.ignore.as_ref()).unwrap_or(&self.ignore))
    }
}
