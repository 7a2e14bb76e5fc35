//! A scheme as the cluster keeps it: JSON that any node can read. It holds no secret, and is part of the stored format.

use std::collections::BTreeSet;

use http::header::AUTHORIZATION;
use serde::{Deserialize, Serialize};

use crate::layer::caller::{CLOSURE, REFRESHED, Source, Subject};
use crate::layer::routes::route::Route;
use crate::layer::settings::LayerSettings;
use crate::record::StoredScheme;
use crate::setting::{self, ConfigError};

const JWT: &str = "jwt";
const AUTH_URL: &str = "auth-url";
const API_KEY: &str = "api-key";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) struct Description {
    pub(super) caller: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) tenant: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) ignore: Vec<String>,
    /// Only those that give `caller` or `ignore`, so that other routes can come and go.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) routes: Vec<RouteDescription>,
    // The next three are there whenever the node has their settings, even if `caller` doesn't list them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) jwt: Option<Subject>,
    /// The headers of the endpoint's answer that name the caller.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) auth_url: Option<Vec<String>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    closure: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) bearer_only: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RouteDescription {
    pub method: String,
    pub path: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caller: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ignore: Option<Vec<String>>,
}

/// A source that a node can use only if it has settings or code for it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verifier {
    Jwt,
    AuthUrl,
    Closure,
}

impl Verifier {
    pub const ALL: [Self; 3] = [Self::Jwt, Self::AuthUrl, Self::Closure];

    /// What an operator keeps or adds, so that a node has it without listing it in `caller`.
    pub fn setting(self) -> &'static str {
        match self {
            Self::Jwt => "the `jwt` settings ([gateway.jwt])",
            Self::AuthUrl => "the `auth-url` settings ([gateway.auth-url])",
            Self::Closure => "the closure, as `spare_caller`",
        }
    }
}

fn sorted(names: &[String]) -> Result<Vec<String>, ConfigError> {
    Ok(setting::sorted_header_names(names)?.iter().map(ToString::to_string).collect())
}

impl Description {
    pub(crate) fn new(config: &LayerSettings) -> Result<Self, ConfigError> {
        let mut tenant = sorted(&config.tenant).map_err(|error| ConfigError::at("tenant", error))?;
        tenant.dedup();
        if tenant.iter().any(|name| name == AUTHORIZATION.as_str()) {
            return Err(ConfigError::at("tenant", format!("Authorization is refused: {REFRESHED}")));
        }
        let mut description = Self {
            caller: Source::names(&config.defaults.caller, config.lists_closure)?,
            tenant,
            ignore: config.defaults.ignore.clone().unwrap_or_default(),
            routes: Vec::new(),
            jwt: config.jwt.as_ref().map(Subject::new),
            auth_url: config.auth_url.as_ref().map(|settings| sorted(&settings.identity_header)).transpose()?,
            closure: config.closure.is_some(),
            bearer_only: false,
        };
        description.check_verifiers()?;
        for route in config.routes.iter().filter(|route| !route.caller.is_empty() || route.ignore.is_some()) {
            let added = description.add(route).and_then(|()| description.check_verifiers());
            added.map_err(|error| ConfigError::at(format!("route {}", route.path), error))?;
        }
        Ok(description)
    }

    fn add(&mut self, route: &Route) -> Result<(), ConfigError> {
        let caller = (!route.caller.is_empty()).then(|| Source::names(&route.caller, false)).transpose()?;
        for method in route.methods()? {
            let (method, path) = (method.to_string(), route.path.trim().to_owned());
            self.routes.push(RouteDescription { method, path, caller: caller.clone(), ignore: route.ignore.clone() });
        }
        Ok(())
    }

    fn check_verifiers(&self) -> Result<(), ConfigError> {
        let needs = [
            (Verifier::Jwt, JWT, "issuer, audience, algorithms and a key"),
            (Verifier::AuthUrl, AUTH_URL, "url and identity-header"),
        ];
        match needs.into_iter().find(|(verifier, ..)| self.uses(*verifier) && !self.has(*verifier)) {
            Some((_, name, needs)) => {
                Err(ConfigError(format!("the caller `{name}` needs its `{name}` settings: {needs}")))
            }
            None => Ok(()),
        }
    }

    /// The schemes that keys of data format 1 may have been made under, if these were their settings.
    ///
    /// No route inherited from another then, and a JWT came only after `Bearer`. `api-key` also took short-lived
    /// JWTs, so `jwt` may have been put in its place with the upgrade.
    pub(crate) fn of_format_1(&self, routes: &[Route]) -> Result<Vec<Self>, ConfigError> {
        let mut old = Self { ignore: Vec::new(), bearer_only: self.uses(Verifier::Jwt), ..self.clone() };
        if !self.routes.is_empty() {
            old.routes.clear();
            routes.iter().try_for_each(|route| old.add(route))?;
            for route in &mut old.routes {
                route.caller.get_or_insert_with(|| self.caller.clone());
                route.ignore.get_or_insert_default();
            }
        }
        let mut without_jwt = Self { bearer_only: false, jwt: None, ..old.clone() };
        let lists = without_jwt.routes.iter_mut().filter_map(|route| route.caller.as_mut());
        for names in lists.chain([&mut without_jwt.caller]) {
            let renamed: BTreeSet<_> =
                names.drain(..).map(|name| if name == JWT { API_KEY.into() } else { name }).collect();
            names.extend(renamed);
        }
        Ok(if old.bearer_only { vec![old, without_jwt] } else { vec![old] })
    }

    pub(super) fn stored(&self, group: &str) -> StoredScheme {
        let settings = serde_json::to_string(self).expect("strings and lists are JSON");
        StoredScheme { group: group.to_owned(), settings }
    }

    /// The name of every source that it lists, on any route.
    pub(super) fn sources(&self) -> impl Iterator<Item = &str> {
        self.routes.iter().flat_map(|route| route.caller.iter().flatten()).chain(&self.caller).map(String::as_str)
    }

    pub(super) fn uses(&self, verifier: Verifier) -> bool {
        let name = match verifier {
            Verifier::Jwt => JWT,
            Verifier::AuthUrl => AUTH_URL,
            Verifier::Closure => CLOSURE,
        };
        self.sources().any(|source| source == name)
    }

    pub(super) fn has(&self, verifier: Verifier) -> bool {
        match verifier {
            Verifier::Jwt => self.jwt.is_some(),
            Verifier::AuthUrl => self.auth_url.is_some(),
            Verifier::Closure => self.closure,
        }
    }
}
