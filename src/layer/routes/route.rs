//! One route of the configuration.

use std::time::Duration;

use http::Method;
use serde::{Deserialize, Deserializer, Serialize, de};

use super::template::Template;
use crate::layer::caller::CallerSource;
use crate::layer::fingerprint::Ignore;
use crate::record::OnUnknown;
use crate::setting::{self, ConfigError};

/// Whether a route takes a key, from the least strict to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// Every request passes through, with or without a key.
    Off,
    /// A key is used if the request has one.
    Optional,
    /// A request without a key is refused.
    Required,
}

/// Settings for the requests that match a path.
///
/// In the path, `{name}` stands for one segment and a last `{*name}` for any number. A route takes each setting
/// that it doesn't give from the next wider route that matches, and then from the layer.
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
    pub(crate) path: String,
    #[serde(default, deserialize_with = "methods")]
    pub(crate) method: Vec<String>,
    pub(crate) level: Option<Level>,
    #[serde(default, deserialize_with = "setting::list")]
    pub(crate) caller: Vec<CallerSource>,
    #[serde(default, deserialize_with = "setting::duration")]
    pub(crate) lease: Option<Duration>,
    #[serde(default, deserialize_with = "setting::duration")]
    pub(crate) timeout: Option<Duration>,
    #[serde(default, deserialize_with = "setting::duration")]
    pub(crate) retention: Option<Duration>,
    pub(crate) on_unknown: Option<OnUnknown>,
    #[serde(default, deserialize_with = "ignored")]
    pub(crate) ignore: Option<Vec<String>>,
    #[serde(default, deserialize_with = "setting::given_list")]
    pub(crate) release_on: Option<Vec<u16>>,
    pub(crate) store_body: Option<bool>,
    #[serde(default, deserialize_with = "setting::size")]
    pub(crate) max_request: Option<u64>,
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

    /// Adds to the route's own sources of identity, which replace those that it would inherit.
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

    /// What becomes of a key whose run may or may not have done its work. The route then inherits no `release_on`.
    pub fn on_unknown(self, choice: OnUnknown) -> Self {
        Self { on_unknown: Some(choice), ..self }
    }

    /// Leaves a field out when requests are compared: a JSON pointer, or a query or form name.
    pub fn ignore(mut self, field: impl Into<String>) -> Self {
        self.ignore.get_or_insert_default().push(field.into());
        self
    }

    /// Compares every field, although a wider route leaves some out.
    pub fn ignore_nothing(self) -> Self {
        Self { ignore: Some(Vec::new()), ..self }
    }

    /// Adds a status that releases the key instead of being stored.
    pub fn release_on(mut self, status: u16) -> Self {
        self.release_on.get_or_insert_default().push(status);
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

    pub(crate) fn methods(&self) -> Result<Vec<Method>, ConfigError> {
        if self.method.is_empty() { Ok(WRITES.into()) } else { self.method.iter().map(|name| method(name)).collect() }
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
pub(super) fn check_path(path: &str) -> Result<(), ConfigError> {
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

pub(crate) fn ignored<'de, D: Deserializer<'de>, T: From<Vec<String>>>(input: D) -> Result<T, D::Error> {
    setting::checked_list(input, |field| Ignore::new(&[field])).map(T::from)
}

/// The methods that take a key unless a route says otherwise.
pub(super) const WRITES: [Method; 4] = [Method::POST, Method::PUT, Method::PATCH, Method::DELETE];

/// The methods that never do.
pub(super) const READS: [Method; 3] = [Method::GET, Method::HEAD, Method::OPTIONS];
