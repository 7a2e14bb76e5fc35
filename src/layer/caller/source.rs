//! The places that a caller's identity can come from.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use http::HeaderName;
use http::header::AUTHORIZATION;
use http::request::Parts;
use serde::{Deserialize, Deserializer};

use crate::setting::{self, ConfigError};

const CHOICES: &str = "The choices are:
  jwt          the issuer and subject of a verified bearer token, so a refreshed token is the same caller
  auth-url     whoever the API's own auth endpoint says it is
  api-key      the Authorization header, for credentials that don't change between retries
  header:NAME  a key in another header, or an id set by a trusted proxy in front
  cookie:NAME  a session id that the application does not re-issue
  anonymous    one shared caller, for requests that no other listed source identifies
  a closure    in the tower layer only: whatever the application's auth found";

pub(crate) const REFRESHED: &str =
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
    /// `cookie:NAME`: the value of a cookie, such as a session id, that the application does not re-issue.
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

/// The name of the source that is the application's own code.
pub(crate) const CLOSURE: &str = "closure";

/// A source, with the name that its value has in an identity.
#[derive(Clone, PartialEq)]
pub(crate) struct Source {
    pub name: String,
    /// `None` for the closure.
    pub kind: Option<CallerSource>,
}

impl Source {
    pub(crate) fn parse(name: &str) -> Result<Self, ConfigError> {
        Ok(Self { name: name.to_owned(), kind: (name != CLOSURE).then(|| name.parse()).transpose()? })
    }

    /// The sources' names, sorted, so that reordering the configuration changes no identity.
    pub(crate) fn names(listed: &[CallerSource], has_closure: bool) -> Result<Vec<String>, ConfigError> {
        let names = listed.iter().map(|source| Ok(source.clone().checked()?.to_string()));
        let mut names = names.chain(has_closure.then(|| Ok(CLOSURE.to_owned()))).collect::<Result<Vec<_>, _>>()?;
        if names.is_empty() {
            let why = "A key belongs to its caller, and a wrong guess would leak a response or repeat a payment";
            return Err(ConfigError(format!("`caller` is not set. {why}. {CHOICES}")));
        }
        names.sort();
        names.dedup();
        Ok(names)
    }

    /// What a client has to send.
    pub(super) fn shown(&self) -> String {
        match &self.kind {
            Some(CallerSource::Jwt) => "a bearer token".into(),
            Some(CallerSource::ApiKey) => "an Authorization header".into(),
            Some(CallerSource::Header(name)) => format!("the {name} header"),
            Some(CallerSource::Cookie(name)) => format!("the {name} cookie"),
            Some(CallerSource::AuthUrl | CallerSource::Anonymous) | None => "your credentials".into(),
        }
    }
}
