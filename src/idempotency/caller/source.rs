//! The places that a caller's identity can come from.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use http::HeaderName;
use http::header::AUTHORIZATION;
use http::request::Parts;
use serde::{Deserialize, Deserializer};

use crate::ConfigError;
use crate::idempotency::rules::Config;
use crate::idempotency::setting;

const CHOICES: &str = "The choices are:
  jwt          the issuer and subject of a verified bearer token, so a refreshed token is the same caller
  auth-url     whoever the API's own auth endpoint says it is
  api-key      the Authorization header, for credentials that don't change between retries
  header:NAME  a key in another header, or an id set by a trusted proxy in front
  cookie:NAME  a session cookie
  anonymous    one shared caller, for requests that no other listed source identifies
  a closure    in the tower layer only: whatever the application's auth found";

pub(super) const REFRESHED: &str =
    "a token that is refreshed between retries would be a new caller, and the request would run twice";

/// Where a caller's identity comes from. It parses from, and prints as, its name in the configuration.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CallerSource {
    /// `jwt`: the issuer and subject of a verified bearer token.
    Jwt,
    /// `auth-url`: whoever the API's own auth endpoint says it is.
    AuthUrl,
    /// `api-key`: the `Authorization` header, for credentials that don't change between retries.
    ApiKey,
    /// `header:NAME`: the value of another header.
    Header(HeaderName),
    /// `cookie:NAME`: the value of a cookie.
    Cookie(String),
    /// `anonymous`: one shared caller, for requests that no other listed source identifies.
    Anonymous,
}

impl CallerSource {
    fn checked(self) -> Result<Self, ConfigError> {
        if self == Self::Header(AUTHORIZATION) {
            return Err(ConfigError(format!("the caller `header:authorization` is refused: {REFRESHED}. {CHOICES}")));
        }
        Ok(self)
    }
}

impl FromStr for CallerSource {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let (kind, name) = text.split_once(':').map_or((text, None), |(kind, name)| (kind, Some(name.trim())));
        match (kind.trim().to_ascii_lowercase().as_str(), name) {
            ("jwt", None) => Ok(Self::Jwt),
            ("auth-url", None) => Ok(Self::AuthUrl),
            ("api-key", None) => Ok(Self::ApiKey),
            ("anonymous", None) => Ok(Self::Anonymous),
            ("header", Some(name)) => Self::Header(setting::header_name(name)?).checked(),
            // Cookies and headers have the same rule for names.
            ("cookie", Some(name)) if setting::header_name(name).is_ok() => Ok(Self::Cookie(name.to_owned())),
            _ => Err(ConfigError(format!("`{text}` is not a source of callers. {CHOICES}"))),
        }
    }
}

impl fmt::Display for CallerSource {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Jwt => f.write_str("jwt"),
            Self::AuthUrl => f.write_str("auth-url"),
            Self::ApiKey => f.write_str("api-key"),
            Self::Header(name) => write!(f, "header:{name}"),
            Self::Cookie(name) => write!(f, "cookie:{name}"),
            Self::Anonymous => f.write_str("anonymous"),
        }
    }
}

impl<'de> Deserialize<'de> for CallerSource {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        setting::parsed(input)
    }
}

pub(crate) type Closure = Arc<dyn Fn(&Parts) -> Option<Vec<u8>> + Send + Sync>;

#[derive(Clone)]
pub(super) enum Kind {
    Jwt,
    AuthUrl,
    ApiKey,
    Header(HeaderName),
    Cookie(String),
    Anonymous,
    Closure(Closure),
}

/// A source, with the name that its value has in an identity.
#[derive(Clone)]
pub(in crate::idempotency) struct Source {
    pub name: String,
    pub(super) kind: Kind,
}

impl Source {
    /// Sorted by name, so that reordering the configuration changes no identity.
    pub(in crate::idempotency) fn list(
        listed: &[CallerSource],
        closure: Option<Closure>,
        config: &Config,
    ) -> Result<Vec<Self>, ConfigError> {
        let mut sources =
            Vec::from_iter(closure.map(|find| Self { name: "closure".into(), kind: Kind::Closure(find) }));
        for source in listed {
            let lacks =
                |needs| Err(ConfigError(format!("the caller `{source}` needs its `{source}` settings: {needs}")));
            let kind = match source.clone().checked()? {
                CallerSource::Jwt if config.jwt.is_none() => return lacks("issuer, audience, algorithms and a key"),
                CallerSource::AuthUrl if config.auth_url.is_none() => return lacks("url and identity-header"),
                CallerSource::Jwt => Kind::Jwt,
                CallerSource::AuthUrl => Kind::AuthUrl,
                CallerSource::ApiKey => Kind::ApiKey,
                CallerSource::Header(name) => Kind::Header(name),
                CallerSource::Cookie(name) => Kind::Cookie(name),
                CallerSource::Anonymous => Kind::Anonymous,
            };
            sources.push(Self { name: source.to_string(), kind });
        }
        if sources.is_empty() {
            let why = "A key belongs to its caller, and a wrong guess would leak a response or repeat a payment";
            return Err(ConfigError(format!("`caller` is not set. {why}. {CHOICES}")));
        }
        sources.sort_by(|one, other| one.name.cmp(&other.name));
        sources.dedup_by(|one, other| one.name == other.name);
        Ok(sources)
    }

    /// What a client has to send.
    pub(super) fn shown(&self) -> String {
        match &self.kind {
            Kind::Jwt => "a bearer token".into(),
            Kind::ApiKey => "an Authorization header".into(),
            Kind::Header(name) => format!("the {name} header"),
            Kind::Cookie(name) => format!("the {name} cookie"),
            Kind::AuthUrl | Kind::Anonymous | Kind::Closure(_) => "your credentials".into(),
        }
    }
}
