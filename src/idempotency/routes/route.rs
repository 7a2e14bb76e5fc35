//! One route of the configuration, and the settings that come of it.

use std::time::Duration;

use bytesize::ByteSize;
use http::Method;
use serde::{Deserialize, Deserializer, Serialize, de};

use super::template::Template;
use super::{READS, WRITES};
use crate::idempotency::caller::Source;
use crate::idempotency::fingerprint::Ignore;
use crate::idempotency::rules::Config;
use crate::idempotency::setting::{self, LONGEST};
use crate::{CallerSource, ClaimOptions, ConfigError, OnUnknown};

/// Whether a route takes a key, from the least strict to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Level {
    Off,
    Optional,
    Required,
}

/// Settings for the requests that match a path.
///
/// In the path, `{name}` stands for one segment and a last `{*name}` for any number. Of several routes that match,
/// the most specific gives the settings.
///
/// ```
/// # use onceward::{OnUnknown, Route};
/// let route = Route::post("/payments/{id}/refunds").required().on_unknown(OnUnknown::Hold);
/// ```
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
#[must_use]
pub struct Route {
    #[serde(deserialize_with = "path")]
    pub(super) path: String,
    #[serde(default, deserialize_with = "methods")]
    method: Vec<String>,
    pub(super) level: Option<Level>,
    #[serde(default, deserialize_with = "setting::list")]
    caller: Vec<CallerSource>,
    #[serde(default, deserialize_with = "setting::duration")]
    lease: Option<Duration>,
    #[serde(default, deserialize_with = "setting::duration")]
    timeout: Option<Duration>,
    #[serde(default, deserialize_with = "setting::duration")]
    retention: Option<Duration>,
    on_unknown: Option<OnUnknown>,
    #[serde(default, deserialize_with = "ignored")]
    ignore: Vec<String>,
    #[serde(default, deserialize_with = "setting::list")]
    release_on: Vec<u16>,
    store_body: Option<bool>,
    #[serde(default, deserialize_with = "setting::size")]
    max_request: Option<u64>,
}

impl Route {
    /// POST, PUT, PATCH and DELETE on `path`.
    pub fn writes(path: impl Into<String>) -> Self {
        Self { path: path.into(), ..Self::default() }
    }

    /// One method on `path`.
    pub fn new(method: Method, path: impl Into<String>) -> Self {
        Self { method: vec![method.to_string()], ..Self::writes(path) }
    }

    /// POST on `path`.
    pub fn post(path: impl Into<String>) -> Self {
        Self::new(Method::POST, path)
    }

    /// Refuses a request without a key.
    pub fn required(self) -> Self {
        Self { level: Some(Level::Required), ..self }
    }

    /// Uses a key if the request has one.
    pub fn optional(self) -> Self {
        Self { level: Some(Level::Optional), ..self }
    }

    /// Passes every request through, with or without a key.
    pub fn off(self) -> Self {
        Self { level: Some(Level::Off), ..self }
    }

    /// Adds to the route's own sources of identity, which replace the layer's.
    pub fn caller_source(mut self, source: CallerSource) -> Self {
        self.caller.push(source);
        self
    }

    /// How long a claim outlives a node that stopped renewing it.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease: Some(lease), ..self }
    }

    /// How long a run's lease is renewed and its client is kept waiting.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// How long a key is good for, from its first use.
    pub fn retention(self, retention: Duration) -> Self {
        Self { retention: Some(retention), ..self }
    }

    /// What becomes of a key whose run may or may not have done its work.
    pub fn on_unknown(self, choice: OnUnknown) -> Self {
        Self { on_unknown: Some(choice), ..self }
    }

    /// Leaves a field out when requests are compared: a JSON pointer, or a query or form name.
    pub fn ignore(mut self, field: impl Into<String>) -> Self {
        self.ignore.push(field.into());
        self
    }

    /// Adds a status that releases the key instead of being stored.
    pub fn release_on(mut self, status: u16) -> Self {
        self.release_on.push(status);
        self
    }

    /// With `false`, a response's body is never stored, and a replay only points to the resource.
    pub fn store_body(self, store: bool) -> Self {
        Self { store_body: Some(store), ..self }
    }

    /// The largest body of a request with a key.
    pub fn max_request(self, bytes: u64) -> Self {
        Self { max_request: Some(bytes), ..self }
    }

    pub(super) fn methods(&self) -> Result<Vec<Method>, ConfigError> {
        if self.method.is_empty() { Ok(WRITES.into()) } else { self.method.iter().map(|name| method(name)).collect() }
    }

    pub(super) fn policy(&self, defaults: &Policy, config: &Config) -> Result<Policy, ConfigError> {
        check_path(&self.path)?;
        if let Some(status) = self.release_on.iter().find(|status| !(200..600).contains(*status)) {
            return Err(ConfigError(format!("release-on: {status} is not a status from 200 to 599")));
        }
        let timeout = self.timeout.map_or(defaults.timeout, |timeout| timeout.min(LONGEST));
        let policy = Policy {
            is_a_route: true,
            callers: match self.caller[..] {
                [] => defaults.callers.clone(),
                _ => Source::list(&self.caller, None, config)?,
            },
            claim: ClaimOptions {
                lease: self.lease,
                retention: self.retention,
                on_unknown: self.on_unknown.unwrap_or(config.on_unknown),
                timeout: Some(timeout),
                ..ClaimOptions::default()
            },
            timeout,
            ignore: Ignore::new(&self.ignore)?,
            release_on: self.release_on.clone(),
            store_body: self.store_body.unwrap_or(true),
            max_request: self.max_request.unwrap_or(defaults.max_request),
        };
        policy.check(config).map(|()| policy)
    }
}

/// A misspelt method would leave the real one unprotected, so only known ones are taken.
fn method(name: &str) -> Result<Method, ConfigError> {
    const WEBDAV: [&str; 6] = ["COPY", "MOVE", "MKCOL", "PROPPATCH", "LOCK", "UNLOCK"];
    match name.trim().to_ascii_uppercase().parse::<Method>() {
        Ok(method) if WRITES.contains(&method) || WEBDAV.contains(&method.as_str()) => Ok(method),
        Ok(method) if READS.contains(&method) => Err(ConfigError(format!("{method} never uses a key"))),
        _ => Err(ConfigError(format!("`{name}` is not a method that writes, such as POST, PUT, PATCH or DELETE"))),
    }
}

/// Refuses other routers' notations, which would be taken as text and match nothing.
fn check_path(path: &str) -> Result<(), ConfigError> {
    Template::parse(path)?;
    if path.contains(['?', '#', '<']) || path.contains("/:") || path.replace("{*", "").contains('*') {
        let hint = "write {name} for one segment and {*rest} for several, and leave out the query";
        return Err(ConfigError(format!("the path `{path}` would match only itself: {hint}")));
    }
    Ok(())
}

fn path<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    let path = String::deserialize(input)?;
    check_path(&path).map(|()| path).map_err(de::Error::custom)
}

fn methods<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    setting::checked_list(input, method)
}

fn ignored<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    setting::checked_list(input, |field| Ignore::new(&[field]))
}

/// A route's settings, with the defaults filled in.
pub(in crate::idempotency) struct Policy {
    /// False for the defaults themselves.
    pub(super) is_a_route: bool,
    pub callers: Vec<Source>,
    pub claim: ClaimOptions,
    pub timeout: Duration,
    pub ignore: Ignore,
    pub release_on: Vec<u16>,
    pub store_body: bool,
    pub max_request: u64,
}

impl Policy {
    /// For requests that match no configured route.
    pub(in crate::idempotency) fn new(config: &Config, callers: Vec<Source>) -> Self {
        let timeout = config.timeout.min(LONGEST);
        Self {
            is_a_route: false,
            callers,
            claim: ClaimOptions { on_unknown: config.on_unknown, timeout: Some(timeout), ..ClaimOptions::default() },
            timeout,
            ignore: Ignore::default(),
            release_on: Vec::new(),
            store_body: true,
            max_request: config.max_request,
        }
    }

    pub(super) fn check(&self, config: &Config) -> Result<(), ConfigError> {
        if [self.claim.lease, self.claim.retention, self.claim.timeout].contains(&Some(Duration::ZERO)) {
            return Err(ConfigError("lease, retention and timeout must be above zero".into()));
        }
        if self.max_request > config.buffer_memory {
            let (request, memory) = (ByteSize(self.max_request), ByteSize(config.buffer_memory));
            return Err(ConfigError(format!("max-request ({request}) is more than buffer-memory ({memory}) can hold")));
        }
        Ok(())
    }
}
