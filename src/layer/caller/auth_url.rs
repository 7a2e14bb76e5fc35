//! Asks the API's own auth endpoint who is calling, by the forward-auth convention.

use std::path::Path;

use http::header::CONTENT_LENGTH;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;

use super::credentials::{Denial, host, only};
use crate::http::headers::{self, X_FORWARDED_HOST};
use crate::http::outbound::Endpoint;
use crate::layer::fingerprint::push_part;
use crate::problem::{Code, Problem};
use crate::setting::{self, ConfigError};

const LARGEST_ANSWER: usize = 256 * 1024;

/// The settings of the `auth-url` source.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct AuthUrlSettings {
    /// Gets a GET with each keyed request's headers, `X-Forwarded-Method` and `X-Forwarded-Uri`. A 2xx lets the
    /// request go on; a 3xx or 4xx is passed to the client.
    pub url: String,
    /// The headers of a 2xx that name the caller, such as `X-User-Id`.
    #[serde(deserialize_with = "setting::header_names")]
    pub identity_header: Vec<String>,
}

pub(super) struct AuthUrl {
    endpoint: Endpoint,
    identity: Vec<HeaderName>,
}

impl AuthUrl {
    pub(super) fn new(settings: &AuthUrlSettings, ca: Option<&Path>) -> Result<Self, ConfigError> {
        let identity = setting::sorted_header_names(&settings.identity_header)?;
        if identity.is_empty() {
            return Err(ConfigError("identity-header must name the response header that holds the caller's id".into()));
        }
        Ok(Self { endpoint: Endpoint::new(&settings.url, ca)?, identity })
    }

    /// Asks without credentials, to see that the URL is right.
    #[cfg(feature = "gateway")]
    pub(super) async fn probe(&self) -> Result<(), String> {
        match self.endpoint.get(HeaderMap::new(), LARGEST_ANSWER).await {
            Ok(response) if response.status() == 404 => Err(format!("{} answered 404 Not Found", self.endpoint)),
            answer => answer.map(drop).map_err(|cause| format!("{}: {cause}", self.endpoint)),
        }
    }

    /// The headers with which the endpoint lets the request in. Answers are not cached, so that a caller who is
    /// revoked gets no replay.
    pub(super) async fn ask(&self, request: &Parts, wanted: &[HeaderName]) -> Result<HeaderMap, Denial> {
        let mut response = match self.endpoint.get(self.question(request, wanted)?, LARGEST_ANSWER).await {
            Ok(response) if (200..500).contains(&response.status().as_u16()) => response,
            failed => {
                let cause = failed.map_or_else(|cause| cause, |response| format!("it answered {}", response.status()));
                tracing::warn!("auth-url {}: {cause}", self.endpoint);
                return Err(Problem::new(Code::AuthUnavailable, "The auth endpoint is down. Retry shortly.").into());
            }
        };
        if !response.status().is_success() {
            headers::remove_hop_by_hop(response.headers_mut());
            response.headers_mut().remove(CONTENT_LENGTH);
            *response.version_mut() = Default::default();
            return Err(Denial::Relayed(Box::new(response)));
        }
        Ok(response.into_parts().0.headers)
    }

    /// The request's headers, less those about its body and those that could pass for the endpoint's answer.
    fn question(&self, request: &Parts, wanted: &[HeaderName]) -> Result<HeaderMap, Problem> {
        let mut question = request.headers.clone();
        headers::remove_hop_by_hop(&mut question);
        headers::remove_where(&mut question, |name| {
            let is_identity =
                self.identity.iter().chain(wanted).any(|identity| identity == name.replace('_', "-").as_str());
            let is_about_content = name.starts_with("content-") || name.starts_with("if-");
            is_identity || is_about_content || matches!(name, "host" | "expect" | "range" | "trailer")
        });
        let target = headers::original_uri(request).path_and_query().map_or("/", |target| target.as_str());
        let method = request.method.as_str();
        let facts = [
            ("x-forwarded-method", method),
            ("x-original-method", method),
            ("x-forwarded-uri", target),
            ("x-original-uri", target),
        ];
        for (name, value) in facts {
            let value = HeaderValue::from_bytes(value.as_bytes());
            question.insert(name, value.map_err(|_| Problem::new(Code::RequestInvalid, "The path is not valid."))?);
        }
        if let Some(host) = host(request)?.and_then(|host| HeaderValue::from_bytes(host).ok()) {
            question.entry(X_FORWARDED_HOST).or_insert(host);
        }
        Ok(question)
    }
}

/// The identity in the endpoint's answer, or `None` if that names nobody.
pub(super) fn identity(answer: &HeaderMap, names: &[HeaderName]) -> Result<Option<Vec<u8>>, Problem> {
    let mut identity = Vec::new();
    for name in names {
        if let Some(value) = only(answer.get_all(name).iter(), || format!("The auth endpoint's {name} header"))? {
            push_part(&mut identity, name.as_ref());
            push_part(&mut identity, value.as_bytes());
        }
    }
    Ok(Some(identity).filter(|identity| !identity.is_empty()))
}
