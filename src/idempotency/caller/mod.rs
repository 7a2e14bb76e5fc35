//! Finds whose key it is.
//!
//! Two people taken for one caller could read each other's responses, and one taken for two could pay twice. So
//! nothing is guessed, and a credential that is unclear is refused. The identity's bytes are part of the stored format.

mod auth_url;
mod jwks;
mod jwt;
mod source;

use std::borrow::Cow;

use bytes::Bytes;
use http::header::{AUTHORIZATION, COOKIE, HOST};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Response};

pub use auth_url::AuthUrlSettings;
pub use jwt::JwtSettings;
pub use source::CallerSource;
pub(super) use source::{Closure, Source};

use self::auth_url::AuthUrl;
use self::jwt::Jwt;
use self::source::{Kind, REFRESHED};
use super::fingerprint::push_part;
use super::headers::original_uri;
use super::rules::Config;
use super::{ConfigError, setting};
use crate::{Caller, Code, Problem};

/// Why a request goes no further.
#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error(transparent)]
    Ours(#[from] Problem),
    #[error("the auth endpoint answered {}", .0.status())]
    Relayed(Box<Response<Bytes>>),
}

fn unknown(detail: impl Into<String>) -> Problem {
    Problem::new(Code::CallerUnknown, detail)
}

/// What the sources of all routes share.
pub(super) struct Callers {
    tenant: Vec<HeaderName>,
    jwt: Option<Jwt>,
    auth_url: Option<AuthUrl>,
}

impl Callers {
    pub(super) async fn new(config: &Config) -> Result<Self, ConfigError> {
        let tenant = config.tenant.iter().map(|name| setting::header_name(name)).collect::<Result<Vec<_>, _>>();
        let mut tenant = tenant.map_err(|error| ConfigError::at("tenant", error))?;
        if tenant.contains(&AUTHORIZATION) {
            return Err(ConfigError::at("tenant", format!("Authorization is refused: {REFRESHED}")));
        }
        tenant.sort_by(|one, other| one.as_str().cmp(other.as_str()));
        tenant.dedup();
        let ca = config.ca.as_deref();
        let jwt = match &config.jwt {
            Some(settings) => Some(Jwt::new(settings, ca).await.map_err(|error| ConfigError::at("jwt", error))?),
            None => None,
        };
        let auth_url = config.auth_url.as_ref().map(|settings| AuthUrl::new(settings, ca)).transpose();
        Ok(Self { tenant, jwt, auth_url: auth_url.map_err(|error| ConfigError::at("auth-url", error))? })
    }

    pub(super) async fn identify(&self, sources: &[Source], request: &Parts) -> Result<Caller, Refusal> {
        let mut identity = Vec::with_capacity(128);
        for source in sources {
            if let Some(value) = self.read(source, sources, request).await? {
                push_part(&mut identity, source.name.as_bytes());
                push_part(&mut identity, &value);
            }
        }
        if identity.is_empty() {
            self.check_anonymous(sources, request)?;
        }
        for name in &self.tenant {
            let value = match *name {
                HOST => host(request)?.map(|host| Cow::Owned(host.to_ascii_lowercase())),
                _ => header(request, name)?.map(Cow::Borrowed),
            };
            if let Some(value) = value {
                push_part(&mut identity, &[b"tenant:", name.as_str().as_bytes()].concat());
                push_part(&mut identity, &value);
            }
        }
        Ok(if identity.is_empty() { Caller::anonymous() } else { Caller::new(identity) })
    }

    /// Whether a request that no source identifies may go on as the one shared caller.
    fn check_anonymous(&self, sources: &[Source], request: &Parts) -> Result<(), Problem> {
        // The upstream may know who that is, and answer with what is only theirs.
        if request.headers.contains_key(AUTHORIZATION) {
            if let Some(endpoint) = self.auth_url.as_ref().filter(|_| lists(sources, |it| matches!(it, Kind::AuthUrl)))
            {
                return Err(unknown(format!("The auth endpoint's answer names no caller in {}.", endpoint.headers())));
            }
            if lists(sources, |kind| matches!(kind, Kind::Jwt)) {
                return Err(unknown("The authorization header is not `Bearer` and a token."));
            }
        }
        if lists(sources, |kind| matches!(kind, Kind::Anonymous)) {
            return Ok(());
        }
        let names = sources.iter().map(|source| source.shown()).collect::<Vec<_>>().join(", or ");
        Err(unknown(format!("A key belongs to its caller, and this request has none. Send {names}.")))
    }

    /// What one source says, if it is present in the request.
    async fn read<'a>(
        &self,
        source: &Source,
        all: &[Source],
        request: &'a Parts,
    ) -> Result<Option<Cow<'a, [u8]>>, Refusal> {
        // `jwt` and `api-key` read one header. Listed together they share it out, or a refresh would change the caller.
        Ok(match (&source.kind, &self.jwt, &self.auth_url) {
            (Kind::Header(name), ..) => header(request, name)?.map(Cow::Borrowed),
            (Kind::Cookie(name), ..) => cookie(request, name)?.map(Cow::Borrowed),
            (Kind::Closure(find), ..) => only(find(request).into_iter(), || "The caller's id".into())?.map(Cow::Owned),
            (Kind::ApiKey, ..) => {
                let is_jwts = |value| lists(all, |kind| matches!(kind, Kind::Jwt)) && jwt::is_jwt(value);
                authorization(request)?.filter(|value| !is_jwts(value)).map(usual_spelling)
            }
            (Kind::Jwt, Some(jwt), _) => {
                let is_ours = |value| !lists(all, |kind| matches!(kind, Kind::ApiKey)) || jwt::is_jwt(value);
                match authorization(request)?.filter(|value| is_ours(value)).and_then(jwt::bearer) {
                    Some(token) => Some(Box::pin(jwt.verify(token)).await?.into()),
                    None => None,
                }
            }
            (Kind::AuthUrl, _, Some(endpoint)) => Box::pin(endpoint.ask(request)).await?.map(Cow::Owned),
            // `Source::list` has made sure that the first two have their settings.
            (Kind::Jwt | Kind::AuthUrl | Kind::Anonymous, ..) => None,
        })
    }
}

fn lists(sources: &[Source], wanted: impl Fn(&Kind) -> bool) -> bool {
    sources.iter().any(|source| wanted(&source.kind))
}

/// The one value of something that may be absent or repeated, but not empty or in two minds.
fn only<T: AsRef<[u8]>>(mut values: impl Iterator<Item = T>, what: impl Fn() -> String) -> Result<Option<T>, Problem> {
    let Some(first) = values.next() else { return Ok(None) };
    if values.any(|other| other.as_ref() != first.as_ref()) {
        return Err(unknown(format!("{} has two different values. Send one.", what())));
    }
    if first.as_ref().is_empty() {
        return Err(unknown(format!("{} is empty.", what())));
    }
    Ok(Some(first))
}

fn header<'a>(request: &'a Parts, name: &HeaderName) -> Result<Option<&'a [u8]>, Problem> {
    only(request.headers.get_all(name).iter().map(|value| value.as_bytes().trim_ascii()), || {
        format!("The {name} header")
    })
}

fn authorization(request: &Parts) -> Result<Option<&[u8]>, Problem> {
    match header(request, &AUTHORIZATION)? {
        // This is what every client with an unset variable sends.
        Some(scheme) if scheme.eq_ignore_ascii_case(b"bearer") || scheme.eq_ignore_ascii_case(b"basic") => {
            Err(unknown("The authorization header has a scheme but no credentials."))
        }
        value => Ok(value),
    }
}

/// A scheme's letter case, and the spaces after it, mean nothing (RFC 9110, 11.4).
fn usual_spelling(authorization: &[u8]) -> Cow<'_, [u8]> {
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
fn host(request: &Parts) -> Result<Option<&[u8]>, Problem> {
    match original_uri(request).authority() {
        Some(authority) => Ok(Some(authority.as_str().as_bytes())),
        None => header(request, &HOST),
    }
}

fn cookie<'a>(request: &'a Parts, name: &str) -> Result<Option<&'a [u8]>, Problem> {
    let lines = request.headers.get_all(COOKIE).iter().map(HeaderValue::as_bytes);
    let values = lines.flat_map(|line| line.split(|&byte| byte == b';')).filter_map(|pair| {
        let value =
            pair.trim_ascii().strip_prefix(name.as_bytes())?.trim_ascii_start().strip_prefix(b"=")?.trim_ascii();
        Some(value.strip_prefix(b"\"").and_then(|quoted| quoted.strip_suffix(b"\"")).unwrap_or(value))
    });
    only(values, || format!("The {name} cookie"))
}
