//! Finds whether a request needs a key, and the settings of its route.
//!
//! We can't know how the upstream reads a path: frameworks differ on letter case, escapes, dot segments and more. So
//! a path is looked up in each way that it could be read, and the strictest answer stands.

mod openapi;
mod route;
mod table;
mod template;
mod trie;

use std::sync::{Arc, OnceLock};

use http::Method;
use http::request::Parts;

pub(super) use openapi::Document;
pub use route::Route;
pub(super) use route::{Level, Policy};
pub use table::RouteTable;

use self::template::{Segment, Template};
use self::trie::Trie;
use super::ConfigError;
use super::headers::{METHOD_OVERRIDE, original_uri};
use super::rules::Config;

/// The methods that take a key unless a route says otherwise.
const WRITES: [Method; 4] = [Method::POST, Method::PUT, Method::PATCH, Method::DELETE];

/// The methods that never do.
const READS: [Method; 3] = [Method::GET, Method::HEAD, Method::OPTIONS];

/// A route in the configuration.
struct Configured {
    level: Option<Level>,
    policy: Arc<Policy>,
}

pub(super) struct Routes {
    configured: Trie<Configured>,
    /// Unset while an OpenAPI URL is down.
    document: OnceLock<Document>,
    defaults: Arc<Policy>,
    /// What metrics call a request that matches no route.
    other: Arc<str>,
}

/// What the routes say about one request.
pub(super) struct Found<'a> {
    /// `None` if it depends on a document that hasn't loaded.
    pub(super) level: Option<Level>,
    pub(super) policy: &'a Arc<Policy>,
    pub(super) template: &'a Arc<str>,
    /// Whether `X-Idempotency-Key` holds a key too.
    pub(super) alias: bool,
    /// Whether a route in the configuration gave the level.
    is_configured: bool,
}

impl Routes {
    pub(super) fn new(config: &Config, defaults: Policy) -> Result<Self, ConfigError> {
        defaults.check(config)?;
        let mut configured = Trie::default();
        for route in &config.routes {
            let mut add = || {
                let template = Template::parse(&route.path)?;
                let policy = Arc::new(route.policy(&defaults, config)?);
                for method in route.methods()? {
                    let entry = Configured { level: route.level, policy: policy.clone() };
                    if let Some(twin) = configured.insert(method.clone(), template.clone(), entry) {
                        return Err(ConfigError(format!("{method} is already set by the route {twin}")));
                    }
                }
                Ok(())
            };
            add().map_err(|error| ConfigError::at(format!("route {}", route.path), error))?;
        }
        Ok(Self { configured, document: OnceLock::new(), defaults: Arc::new(defaults), other: "other".into() })
    }

    pub(super) fn set_document(&self, document: Document) {
        self.document.get_or_init(|| document);
    }

    pub(super) fn has_document(&self) -> bool {
        self.document.get().is_some()
    }

    pub(super) fn find(&self, request: &Parts) -> Found<'_> {
        if READS.contains(&request.method) {
            return self.unmatched(Some(Level::Off));
        }
        let path = original_uri(request).path();
        let found = self.find_path(request.method.as_str().as_bytes(), path);
        // Of a repeated header, servers take the first or the last.
        let mut overrides = request.headers.get_all(METHOD_OVERRIDE).into_iter();
        let overrides = [overrides.next(), overrides.next_back()].into_iter().flatten();
        overrides.map(|method| self.find_path(method.as_bytes(), path)).fold(found, Found::stricter)
    }

    fn unmatched(&self, level: Option<Level>) -> Found<'_> {
        Found { level, policy: &self.defaults, template: &self.other, alias: false, is_configured: false }
    }

    fn find_path(&self, method: &[u8], path: &str) -> Found<'_> {
        if self.configured.is_empty() && self.document.get().is_some_and(|document| document.writes.is_empty()) {
            return self.find_reading(method, &[]);
        }
        let readings = template::readings(path).map(|segments| self.find_reading(method, &segments));
        readings.reduce(Found::stricter).unwrap_or_else(|| self.unmatched(None))
    }

    /// Goes through the matching routes, the configured and the most specific first, up to one that gives a level and
    /// is spelt as the request is. The upstream may or may not match those that are spelt otherwise.
    fn find_reading(&self, method: &[u8], path: &[Segment]) -> Found<'_> {
        let (mut policy, mut template, mut level, mut alias) = (None, None, None, false);
        let is_configured = self.configured.search(method, path, &mut |entry, is_exact| {
            policy.get_or_insert(&entry.value.policy);
            template.get_or_insert(&entry.template.text);
            level = level.max(entry.value.level);
            is_exact && entry.value.level.is_some()
        });
        let is_write = WRITES.iter().any(|write| write.as_str().as_bytes().eq_ignore_ascii_case(method));
        let default = if is_write || policy.is_some() { Level::Optional } else { Level::Off };
        let mut declared = default;
        if let Some(document) = self.document.get() {
            document.writes.search(method, path, &mut |entry, is_exact| {
                template.get_or_insert(&entry.template.text);
                declared = declared.max(entry.value.level.unwrap_or(default));
                alias |= entry.value.alias;
                is_exact
            });
        }
        if !is_configured {
            let is_known = self.has_document() || !is_write || level == Some(Level::Required);
            level = level.max(Some(declared)).filter(|_| is_known);
        }
        let (policy, template) = (policy.unwrap_or(&self.defaults), template.unwrap_or(&self.other));
        Found { level, policy, template, alias, is_configured }
    }
}

impl Found<'_> {
    /// Between two of one level, it prefers the one that matched a route, so that its settings hold.
    fn stricter(self, other: Self) -> Self {
        let rank = |found: &Self| {
            let level = (found.level == Some(Level::Required), found.level.is_none(), found.level);
            (level, found.policy.is_a_route, found.template.starts_with('/'))
        };
        let alias = self.alias || other.alias;
        Self { alias, ..if rank(&other) > rank(&self) { other } else { self } }
    }
}
