//! Finds a request's level and policy among all the routes.

use std::sync::{Arc, OnceLock};

use http::request::Parts;

use super::openapi::Document;
use super::policy::{self, PartialPolicy, Policy};
use super::route::{self, Level, READS, Route, WRITES};
use super::template::{self, PathSegment, Template};
use super::trie::Trie;
use crate::http::headers::original_uri;
use crate::layer::names::METHOD_OVERRIDE;
use crate::layer::settings::LayerSettings;
use crate::setting::ConfigError;

/// A route in the configuration.
pub(super) struct Configured {
    level: Option<Level>,
    given: PartialPolicy,
}

pub(crate) struct Routes {
    pub(super) configured: Trie<Configured>,
    /// Unset while an OpenAPI URL is down.
    pub(super) document: OnceLock<Document>,
    pub(super) defaults: PartialPolicy,
    /// The level of a write that no route or document gives one.
    pub(super) default_level: Level,
    /// What metrics call a request that matches no route.
    other: Arc<str>,
}

/// What the routes say about one request.
pub(crate) struct Found<'a> {
    /// `None` if it depends on a document that hasn't loaded.
    pub(crate) level: Option<Level>,
    pub(crate) template: &'a Arc<str>,
    /// Whether `X-Idempotency-Key` holds a key too.
    pub(crate) alias: bool,
    /// Whether a route in the configuration gave the level.
    pub(super) is_configured: bool,
}

/// The method that the request has, and those that it asks to be taken for.
fn methods(request: &Parts) -> impl Iterator<Item = &[u8]> {
    // Of a repeated header, servers take the first or the last.
    let mut overrides = request.headers.get_all(METHOD_OVERRIDE).into_iter();
    let overrides = [overrides.next(), overrides.next_back()].into_iter().flatten().map(|method| method.as_bytes());
    std::iter::once(request.method.as_str().as_bytes()).chain(overrides)
}

impl<T> Trie<T> {
    /// For each way to read the request, the routes that match, from the most specific to the widest. The readings
    /// that match a route come first. It yields nothing if there are no routes at all.
    pub(crate) fn matches(&self, request: &Parts) -> Vec<Vec<&T>> {
        if self.is_empty() {
            return Vec::new();
        }
        let path = original_uri(request).path();
        let matching = |method| template::readings(path).map(move |path| self.all_matching(method, &path));
        let mut readings: Vec<_> = methods(request).flat_map(matching).collect();
        readings.sort_by_key(Vec::is_empty);
        readings
    }
}

impl Routes {
    pub(crate) fn new(config: &LayerSettings) -> Result<Self, ConfigError> {
        let mut configured = Trie::default();
        for route in &config.routes {
            let mut add = || {
                route::check_path(&route.path)?;
                let (template, given) =
                    (Template::parse(&route.path)?, PartialPolicy::new(route, config.buffer_memory)?);
                for method in route.methods()? {
                    let entry = Configured { level: route.level, given: given.clone() };
                    if let Some(twin) = configured.insert(method.clone(), template.clone(), entry) {
                        return Err(ConfigError(format!("{method} is already set by the route {twin}")));
                    }
                }
                Ok(())
            };
            add().map_err(|error| ConfigError::at(format!("route {}", route.path), error))?;
        }
        let max_request = config.defaults.max_request.or(Some(policy::DEFAULT_MAX_REQUEST));
        let defaults = PartialPolicy::new(&Route { max_request, ..config.defaults.clone() }, config.buffer_memory)?;
        let default_level = config.defaults.level.unwrap_or(Level::Optional);
        Ok(Self { configured, document: OnceLock::new(), defaults, default_level, other: "other".into() })
    }

    /// How to run a request that has a key.
    pub(crate) fn policy(&self, request: &Parts) -> Policy {
        let inherit = |routes: Vec<&Configured>| {
            let wider = routes.into_iter().map(|route| &route.given).chain([&self.defaults]);
            Policy::from(wider.fold(PartialPolicy::default(), PartialPolicy::inherit))
        };
        let readings = self.configured.matches(request).into_iter().map(inherit);
        readings.reduce(Policy::and_as_careful_as).unwrap_or_else(|| self.defaults.clone().into())
    }

    pub(crate) fn set_document(&self, document: Document) {
        self.document.get_or_init(|| document);
    }

    pub(crate) fn has_document(&self) -> bool {
        self.document.get().is_some()
    }

    pub(crate) fn find(&self, request: &Parts) -> Found<'_> {
        if READS.contains(&request.method) {
            return self.unmatched(Some(Level::Off));
        }
        let path = original_uri(request).path();
        let found = methods(request).map(|method| self.find_path(method, path));
        found.reduce(Found::stricter).unwrap_or_else(|| self.unmatched(None))
    }

    fn unmatched(&self, level: Option<Level>) -> Found<'_> {
        Found { level, template: &self.other, alias: false, is_configured: false }
    }

    pub(super) fn find_path(&self, method: &[u8], path: &str) -> Found<'_> {
        if self.configured.is_empty() && self.document.get().is_some_and(|document| document.writes.is_empty()) {
            return self.find_reading(method, &[]);
        }
        let readings = template::readings(path).map(|segments| self.find_reading(method, &segments));
        readings.reduce(Found::stricter).unwrap_or_else(|| self.unmatched(None))
    }

    /// Goes through the matching routes, the configured and the most specific first, up to one that gives a level and
    /// is spelt as the request is. The upstream may or may not match those that are spelt otherwise.
    fn find_reading(&self, method: &[u8], path: &[PathSegment]) -> Found<'_> {
        let (mut template, mut level, mut alias) = (None, None, false);
        let is_configured = self.configured.search(method, path, &mut |entry, is_exact| {
            template.get_or_insert(&entry.template.text);
            level = level.max(entry.value.level);
            is_exact && entry.value.level.is_some()
        });
        let is_write = WRITES.iter().any(|write| write.as_str().as_bytes().eq_ignore_ascii_case(method));
        let default = if is_write || template.is_some() { self.default_level } else { Level::Off };
        let mut declared = None;
        if let Some(document) = self.document.get() {
            document.writes.search(method, path, &mut |entry, is_exact| {
                template.get_or_insert(&entry.template.text);
                declared = declared.max(entry.value.level.or(Some(default)));
                alias |= entry.value.alias;
                is_exact
            });
        }
        if !is_configured {
            let is_known = self.has_document() || !is_write || level == Some(Level::Required);
            level = level.max(declared.or(Some(default))).filter(|_| is_known);
        }
        Found { level, template: template.unwrap_or(&self.other), alias, is_configured }
    }
}

impl Found<'_> {
    /// Between two of one level, it prefers the one that matched a route, so that it is counted there.
    fn stricter(self, other: Self) -> Self {
        let rank = |found: &Self| {
            let level = (found.level == Some(Level::Required), found.level.is_none(), found.level);
            (level, found.template.starts_with('/'))
        };
        let alias = self.alias || other.alias;
        Self { alias, ..if rank(&other) > rank(&self) { other } else { self } }
    }
}
