//! Lets pages from the listed origins send a key and read our answers.
//!
//! An application's own CORS policy stands, and only gains our headers. Where it has none, an origin that is listed by
//! name is let in, but without cookies: that is for the application to allow. `*` lets nobody in by itself, since an
//! application that leaves out its grant may be denying that origin.

use axum::body::Body;
use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS as ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS as ALLOW_HEADERS,
    ACCESS_CONTROL_ALLOW_METHODS as ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN as ALLOW_ORIGIN,
    ACCESS_CONTROL_EXPOSE_HEADERS as EXPOSE_HEADERS, ACCESS_CONTROL_REQUEST_HEADERS as REQUEST_HEADERS,
    ACCESS_CONTROL_REQUEST_METHOD as REQUEST_METHOD, ORIGIN, VARY,
};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode};

use super::names::{IDEMPOTENCY_REPLAYED, TRUE};
use crate::http::headers::items;
use crate::problem::IDEMPOTENCY_ERROR;
use crate::setting::ConfigError;

const SENDABLE: [&str; 3] = ["idempotency-key", "x-idempotency-key", "prefer"];
const READABLE: [&str; 5] =
    ["idempotency-error", "idempotency-replayed", "idempotency-stored", "idempotency-body-omitted", "retry-after"];

/// An origin as a browser sends it.
pub(crate) fn origin(text: &str) -> Result<String, ConfigError> {
    let origin = text.trim().trim_end_matches('/').to_ascii_lowercase();
    let is_host = |host: &str| !host.is_empty() && !host.contains(['/', '*', '?', '#', ' ', ',']);
    let default_port = match origin.split_once("://") {
        Some(("https", host)) if is_host(host) => ":443",
        Some((_, host)) if is_host(host) => ":80",
        _ if origin == "*" => "",
        _ => return Err(ConfigError(format!("`{text}` is neither an origin such as https://app.example.com nor *"))),
    };
    Ok(origin.strip_suffix(default_port).unwrap_or(&origin).to_owned())
}

pub(super) struct Cors {
    origins: Vec<String>,
}

/// What one request's response needs.
pub(super) enum CorsGrant {
    /// There are no listed origins.
    Off,
    Unlisted,
    Listed(Box<Listed>),
}

pub(super) struct Listed {
    origin: HeaderValue,
    /// Listed by its name, not by `*`.
    named: bool,
    /// The method and headers that a preflight asks for.
    preflight: Option<(HeaderValue, Vec<String>)>,
}

impl Cors {
    pub(super) fn new(origins: &[String]) -> Result<Self, ConfigError> {
        let origins = origins.iter().map(|text| origin(text)).collect::<Result<_, _>>();
        Ok(Self { origins: origins.map_err(|error| ConfigError::at("cors-origins", error))? })
    }

    /// Also takes our headers out of a preflight, since the application may refuse names that it doesn't know.
    pub(super) fn grant(&self, request: &mut Parts) -> CorsGrant {
        if self.origins.is_empty() {
            return CorsGrant::Off;
        }
        let Some(origin) = request.headers.get(ORIGIN).cloned() else { return CorsGrant::Unlisted };
        let named = self.origins.iter().any(|listed| origin == listed);
        if !named && !self.origins.iter().any(|listed| listed == "*") {
            return CorsGrant::Unlisted;
        }
        let method = request.headers.get(REQUEST_METHOD).filter(|_| request.method == Method::OPTIONS).cloned();
        let preflight = method.map(|method| {
            let asked = items(&request.headers, REQUEST_HEADERS).map(str::to_ascii_lowercase);
            let others: Vec<_> = asked.filter(|name| !SENDABLE.contains(&name.as_str())).collect();
            request.headers.remove(REQUEST_HEADERS);
            extend(&mut request.headers, REQUEST_HEADERS, &others);
            (method, others)
        });
        CorsGrant::Listed(Box::new(Listed { origin, named, preflight }))
    }
}

impl CorsGrant {
    pub(super) fn apply(self, mut response: Response<Body>) -> Response<Body> {
        match self {
            Self::Off => return response,
            Self::Unlisted => {}
            Self::Listed(listed) => listed.apply(&mut response),
        }
        extend(response.headers_mut(), VARY, &["origin"]);
        response
    }
}

impl Listed {
    fn apply(self, response: &mut Response<Body>) {
        let has_policy = response.headers().contains_key(ALLOW_ORIGIN);
        let is_ours = response.headers().contains_key(IDEMPOTENCY_ERROR);
        if !has_policy && !is_ours && !self.named {
            return;
        }
        if let Some((method, others)) = self.preflight.as_ref().filter(|_| !has_policy) {
            *response = Response::default();
            *response.status_mut() = StatusCode::NO_CONTENT;
            response.headers_mut().insert(ALLOW_METHODS, method.clone());
            extend(response.headers_mut(), ALLOW_HEADERS, others);
        }
        let headers = response.headers_mut();
        // A replay carries the origin of the first request.
        let is_stale = self.named && headers.contains_key(IDEMPOTENCY_REPLAYED);
        if !has_policy || (is_stale && headers[ALLOW_ORIGIN] != "*") {
            headers.insert(ALLOW_ORIGIN, self.origin);
        }
        if self.preflight.is_some() {
            return extend(headers, ALLOW_HEADERS, &SENDABLE);
        }
        if is_ours && self.named {
            headers.insert(ALLOW_CREDENTIALS, TRUE);
        }
        extend(headers, EXPOSE_HEADERS, &READABLE);
    }
}

/// Adds to a list header the items that it lacks, leaving it on one line.
fn extend(headers: &mut HeaderMap, name: HeaderName, more: &[impl AsRef<str>]) {
    let mut all: Vec<_> = items(headers, &name).collect();
    let had = all.len();
    for item in more.iter().map(AsRef::as_ref) {
        if !all[..had].iter().any(|known| known.eq_ignore_ascii_case(item)) {
            all.push(item);
        }
    }
    if all.len() > had
        && let Ok(line) = HeaderValue::try_from(all.join(", "))
    {
        headers.insert(name, line);
    }
}
