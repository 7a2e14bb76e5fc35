//! Verifies a bearer token, and finds its subject.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jsonwebtoken::crypto::{CryptoProvider, aws_lc};
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, Validation};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::credentials::unknown;
use super::jwks::Jwks;
use crate::http::outbound::IfDown;
use crate::layer::fingerprint::push_part;
use crate::problem::Problem;
use crate::setting::{self, ConfigError};

/// How far the issuer's clock may be ahead of ours, in seconds, for `nbf`. An expired token gets no such grace.
const SKEW: u64 = 5;

/// The settings of the `jwt` source. Exactly one of `jwks`, `pem`, `secret_file` and `secret` gives the keys.
#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct JwtSettings {
    /// A JWKS file or URL. It is read again every five minutes, and when a token names a key that it lacks.
    pub jwks: Option<String>,
    /// A file with a public key.
    pub pem: Option<PathBuf>,
    /// A file with an HMAC secret.
    pub secret_file: Option<PathBuf>,
    /// An HMAC secret.
    pub secret: Option<String>,
    /// The `iss` that a token must have.
    pub issuer: String,
    /// A token's `aud` must have one of these.
    #[serde(deserialize_with = "setting::list")]
    pub audience: Vec<String>,
    /// The algorithms that are accepted, such as `RS256`.
    #[serde(deserialize_with = "algorithms")]
    pub algorithms: Vec<String>,
    /// The claim that names the caller, if not `sub`.
    pub claim: Option<String>,
}

/// Leaves out the secret.
impl fmt::Debug for JwtSettings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("JwtSettings").field("issuer", &self.issuer).finish_non_exhaustive()
    }
}

fn algorithm(name: &str) -> Result<Algorithm, ConfigError> {
    let known = "HS256, HS384, HS512, RS256, RS384, RS512, PS256, PS384, PS512, ES256, ES384 or EdDSA";
    let spelt = name.trim().to_ascii_uppercase().replace("EDDSA", "EdDSA");
    spelt.parse().map_err(|_| ConfigError(format!("`{name}` is not an algorithm: choose from {known}")))
}

fn algorithms<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    setting::checked_list(input, algorithm)
}

/// The token of an `Authorization` header with the Bearer scheme.
pub(super) fn bearer(authorization: &[u8]) -> Option<&[u8]> {
    let (scheme, token) = authorization.split_at_checked("bearer ".len())?;
    scheme.trim_ascii_end().eq_ignore_ascii_case(b"bearer").then(|| token.trim_ascii())
}

/// The last word of a credential, if it has a JWT's form: three parts, of which the first is an object.
pub(super) fn in_credential(credential: &[u8]) -> Option<&[u8]> {
    let token = credential.rsplit(u8::is_ascii_whitespace).next()?;
    // These are how base64 begins a brace and then a quote or white space.
    let is_object = token.starts_with(b"ey") || token.starts_with(b"ew");
    (is_object && token.split(|&byte| byte == b'.').count() == 3).then_some(token)
}

/// What a token claims, whoever made it.
pub(super) fn unverified_claims(token: &[u8]) -> Option<Value> {
    jsonwebtoken::dangerous::insecure_decode_claims(token).ok()
}

/// Whether the credential is a JWT that its client will have to replace this soon.
pub(super) fn expires_within(credential: &[u8], span: Duration) -> bool {
    let expires = in_credential(credential).and_then(unverified_claims).and_then(|claims| claims["exp"].as_f64());
    expires.is_some_and(|expires| expires < jsonwebtoken::get_current_timestamp() as f64 + span.as_secs_f64())
}

/// What in a token names the caller.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Subject {
    pub issuer: String,
    pub claim: String,
}

impl Subject {
    pub(crate) fn new(settings: &JwtSettings) -> Self {
        Self { issuer: settings.issuer.clone(), claim: settings.claim.clone().unwrap_or_else(|| "sub".into()) }
    }

    pub(super) fn identity(&self, claims: &Value) -> Result<Vec<u8>, Problem> {
        let subject = match &claims[&self.claim] {
            Value::String(text) if !text.is_empty() => text.clone(),
            // A number that had to be rounded could be two callers'.
            Value::Number(number) if !number.is_f64() => number.to_string(),
            _ => return Err(bad(&format!("has no `{}` claim that names a caller", self.claim))),
        };
        let mut identity = Vec::new();
        [&self.issuer, &self.claim, &subject].iter().for_each(|part| push_part(&mut identity, part.as_bytes()));
        Ok(identity)
    }
}

fn bad(why: &str) -> Problem {
    unknown(format!("The bearer token {why}."))
}

enum KeySource {
    One(DecodingKey),
    Set(Jwks),
}

pub(super) struct Jwt {
    keys: KeySource,
    /// One for each algorithm, since the library refuses a list that mixes families.
    validations: Vec<(Algorithm, Validation)>,
    pub(super) issuer: String,
}

impl Jwt {
    pub(super) async fn new(settings: &JwtSettings, ca: Option<&Path>, if_down: IfDown) -> Result<Self, ConfigError> {
        let algorithms = settings.algorithms.iter().map(|name| algorithm(name)).collect::<Result<Vec<_>, _>>()?;
        if settings.issuer.is_empty() || settings.audience.is_empty() || algorithms.is_empty() {
            return Err(ConfigError("issuer, audience and algorithms must all be set".into()));
        }
        let keys = keys(settings, algorithms[0].family(), ca, if_down).await?;
        if let KeySource::One(key) = &keys
            && let Some(misfit) = algorithms.iter().find(|algorithm| algorithm.family() != key.family())
        {
            return Err(ConfigError(format!("the algorithm {misfit:?} can't be used with this kind of key")));
        }
        let validation = |algorithm| {
            let mut validation = Validation::new(algorithm);
            validation.set_required_spec_claims(&["exp", "iss", "aud"]);
            validation.set_issuer(&[&settings.issuer]);
            validation.set_audience(&settings.audience);
            validation.validate_nbf = true;
            // The second takes the first back from `exp`.
            (validation.leeway, validation.reject_tokens_expiring_in_less_than) = (SKEW, SKEW);
            (algorithm, validation)
        };
        let validations = algorithms.into_iter().map(validation).collect();
        Ok(Self { keys, validations, issuer: settings.issuer.clone() })
    }

    /// The claims of a good token.
    pub(super) async fn verify(&self, token: &[u8]) -> Result<Value, Problem> {
        // The library can't choose if the application has turned on its other provider too, and has installed none.
        if CryptoProvider::try_get_default().is_none() {
            let _ = aws_lc::DEFAULT_PROVIDER.install_default();
        }
        let header = jsonwebtoken::decode_header(token).map_err(|_| bad("is not a signed JWT"))?;
        let validation = self.validations.iter().find(|(algorithm, _)| *algorithm == header.alg);
        let (_, validation) = validation.ok_or_else(|| bad("uses an algorithm that is not accepted"))?;
        let decode = |key: &DecodingKey| match jsonwebtoken::decode::<Value>(token, key, validation) {
            Err(error) if *error.kind() == ErrorKind::InvalidSignature => None,
            verdict => Some(verdict),
        };
        let verdict = match &self.keys {
            KeySource::One(key) => decode(key),
            KeySource::Set(set) => set.try_keys(&header, decode).await?,
        };
        let token = verdict.ok_or_else(|| bad("is not signed by a known key"))?;
        token.map(|token| token.claims).map_err(|error| bad(&fault(error.kind())))
    }
}

fn fault(error: &ErrorKind) -> String {
    match error {
        ErrorKind::ExpiredSignature => "has expired. Refresh it, and retry with the same key".into(),
        ErrorKind::ImmatureSignature => "is not valid yet".into(),
        ErrorKind::InvalidIssuer => "is from another issuer".into(),
        ErrorKind::InvalidAudience => "is for another audience".into(),
        ErrorKind::MissingRequiredClaim(claim) => format!("has no `{claim}` claim"),
        _ => "is not valid".into(),
    }
}

async fn keys(
    settings: &JwtSettings,
    family: AlgorithmFamily,
    ca: Option<&Path>,
    if_down: IfDown,
) -> Result<KeySource, ConfigError> {
    let (setting, key) = match (&settings.jwks, &settings.pem, &settings.secret_file, &settings.secret) {
        (Some(location), None, None, None) => return Ok(KeySource::Set(Jwks::new(location, ca, if_down).await?)),
        (None, Some(path), None, None) => {
            let pem = setting::read_file("pem", path)?;
            let parse = match family {
                AlgorithmFamily::Ec => DecodingKey::from_ec_pem,
                AlgorithmFamily::Ed => DecodingKey::from_ed_pem,
                AlgorithmFamily::Rsa | AlgorithmFamily::Hmac => DecodingKey::from_rsa_pem,
            };
            ("pem", parse(setting::without_bom(&pem)))
        }
        (None, None, Some(path), None) => {
            let secret = setting::read_file("secret-file", path)?;
            ("secret-file", DecodingKey::from_secret(setting::without_bom(&secret).trim_ascii_end()))
        }
        (None, None, None, Some(secret)) => ("secret", DecodingKey::from_secret(secret.as_bytes())),
        _ => return Err(ConfigError("set exactly one of jwks, pem, secret-file and secret".into())),
    };
    key.map(KeySource::One)
        .map_err(|error| ConfigError(format!("{setting} holds no key for these algorithms: {error}")))
}
