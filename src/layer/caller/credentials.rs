//! Reads credentials out of a request. One that is empty or has two values is refused.

use std::borrow::Cow;

use bytes::Bytes;
use http::header::{AUTHORIZATION, COOKIE, HOST, SET_COOKIE};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Response};

use crate::http::headers::original_uri;
use crate::problem::{Code, Problem};

/// A header whose name has one of these may tell the upstream who is calling.
const SIGNS_OF_IDENTITY: [&str; 14] = [
    "auth",
    "cookie",
    "token",
    "session",
    "key",
    "secret",
    "password",
    "credential",
    "signature",
    "jwt",
    "cert",
    "user",
    "account",
    "client-id",
];

pub(super) fn unknown(detail: impl Into<String>) -> Problem {
    Problem::new(Code::CallerUnknown, detail)
}

/// The one value of something that may be absent or repeated, but not empty or in two minds.
pub(super) fn only<T: AsRef<[u8]>>(
    mut values: impl Iterator<Item = T>,
    what: impl Fn() -> String,
) -> Result<Option<T>, Problem> {
    let Some(first) = values.next() else { return Ok(None) };
    if values.any(|other| other.as_ref() != first.as_ref()) {
        return Err(unknown(format!("{} has two different values. Send one.", what())));
    }
    if first.as_ref().is_empty() {
        return Err(unknown(format!("{} is empty.", what())));
    }
    Ok(Some(first))
}

pub(super) fn header<'a>(request: &'a Parts, name: &HeaderName) -> Result<Option<&'a [u8]>, Problem> {
    only(request.headers.get_all(name).iter().map(|value| value.as_bytes().trim_ascii()), || {
        format!("The {name} header")
    })
}

pub(super) fn authorization(request: &Parts) -> Result<Option<&[u8]>, Problem> {
    match header(request, &AUTHORIZATION)? {
        // This is what every client with an unset variable sends.
        Some(scheme) if scheme.eq_ignore_ascii_case(b"bearer") || scheme.eq_ignore_ascii_case(b"basic") => {
            Err(unknown("The authorization header has a scheme but no credentials."))
        }
        value => Ok(value),
    }
}

/// A scheme's letter case, and the spaces after it, mean nothing (RFC 9110, 11.4).
pub(super) fn usual_spelling(authorization: &[u8]) -> Cow<'_, [u8]> {
    for scheme in [&b"Bearer "[..], b"Basic "] {
        if let Some((start, rest)) = authorization.split_at_checked(scheme.len())
            && start.eq_ignore_ascii_case(scheme)
            && (start != scheme || rest.starts_with(b" "))
        {
            return [scheme, rest.trim_ascii_start()].concat().into();
        }
    }
    authorization.into()
}

/// HTTP/2 puts the host in the URI.
pub(super) fn host(request: &Parts) -> Result<Option<&[u8]>, Problem> {
    match original_uri(request).authority() {
        Some(authority) => Ok(Some(authority.as_str().as_bytes())),
        None => header(request, &HOST),
    }
}

fn cookie_value<'a>(pair: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let value = pair.trim_ascii().strip_prefix(name.as_bytes())?.trim_ascii_start().strip_prefix(b"=")?.trim_ascii();
    Some(value.strip_prefix(b"\"").and_then(|quoted| quoted.strip_suffix(b"\"")).unwrap_or(value))
}

pub(super) fn cookie<'a>(request: &'a Parts, name: &str) -> Result<Option<&'a [u8]>, Problem> {
    let lines = request.headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes);
    let pairs = lines.flat_map(|line| line.split(|&byte| byte == b';'));
    only(pairs.filter_map(|pair| cookie_value(pair, name)), || format!("The {name} cookie"))
}

/// A cookie that has identified a caller.
pub(crate) struct SessionCookie {
    pub name: String,
    pub(super) value: Vec<u8>,
}

impl SessionCookie {
    /// Whether the response gives it another value, with which the client would be another caller.
    pub(crate) fn is_reissued(&self, response: &HeaderMap) -> bool {
        let pairs =
            response.get_all(SET_COOKIE).iter().filter_map(|line| line.as_bytes().split(|&it| it == b';').next());
        pairs.filter_map(|pair| cookie_value(pair, &self.name)).any(|new| !new.is_empty() && new != self.value)
    }
}

/// A header that may be a credential, other than the `tenant` headers.
pub(super) fn unnamed_credential<'a>(request: &'a Parts, tenant: &[HeaderName]) -> Option<&'a HeaderName> {
    request.headers.keys().filter(|name| !tenant.contains(name)).find(|name| {
        let name = name.as_str();
        let is_everyones = name.ends_with("idempotency-key") || name.contains("user-agent") || name.starts_with("sec-");
        !is_everyones && SIGNS_OF_IDENTITY.iter().any(|sign| name.contains(sign))
    })
}

/// Whether no two people would come upon this key.
pub(super) fn is_uuid(key: &str) -> bool {
    uuid::Uuid::try_parse(key).is_ok_and(|uuid| !uuid.is_nil() && !uuid.is_max())
}

/// Why a request goes no further.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Denial {
    #[error(transparent)]
    Ours(#[from] Problem),
    #[error("the auth endpoint answered {}", .0.status())]
    Relayed(Box<Response<Bytes>>),
}
