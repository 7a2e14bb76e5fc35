//! Joins what each source says into one caller's identity. Its bytes are part of the stored format.

use std::borrow::Cow;
use std::time::Duration;

use http::header::{AUTHORIZATION, HOST};
use http::request::Parts;
use http::{HeaderMap, HeaderName};
use serde_json::Value;

use super::auth_url;
use super::credentials::{self, Denial, SessionCookie, authorization, cookie, header, host, only, unknown};
use super::jwt::{self, Subject};
use super::source::{CallerSource, REFRESHED, Source};
use super::verifiers::Verifiers;
use crate::layer::fingerprint::push_part;
use crate::problem::{Code, Problem};
use crate::record::Caller;

/// How one scheme names the caller on one route.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Naming<'a> {
    pub sources: &'a [Source],
    pub tenant: &'a [HeaderName],
    pub subject: Option<&'a Subject>,
    /// The auth endpoint's headers that name the caller.
    pub identity_headers: &'a [HeaderName],
    /// Whether a token counts as a JWT only after `Bearer`.
    pub bearer_only: bool,
}

impl Naming<'_> {
    fn lists(&self, source: &CallerSource) -> bool {
        self.sources.iter().any(|listed| listed.kind.as_ref() == Some(source))
    }

    /// The cookies among the sources that the request has.
    pub(crate) fn session_cookies(&self, request: &Parts) -> Vec<SessionCookie> {
        let find = |source: &Source| {
            let Some(CallerSource::Cookie(name)) = &source.kind else { return None };
            Some(SessionCookie { value: cookie(request, name).ok()??.to_vec(), name: name.clone() })
        };
        self.sources.iter().filter_map(find).collect()
    }
}

pub(crate) struct Identified {
    pub caller: Caller,
    /// Why the request may not be this caller's. It must then get none of this caller's responses.
    pub unverified: Option<Problem>,
}

/// Finds one request's caller, under one scheme or several. Its token is verified, and the auth endpoint asked, once.
pub(crate) struct Identifier<'a> {
    verifiers: &'a Verifiers,
    request: &'a Parts,
    key: &'a str,
    claims: Option<Result<Value, Problem>>,
    auth_answer: Option<HeaderMap>,
}

impl<'a> Identifier<'a> {
    pub(crate) fn new(verifiers: &'a Verifiers, request: &'a Parts, key: &'a str) -> Self {
        Self { verifiers, request, key, claims: None, auth_answer: None }
    }

    /// The caller by the settings in force, who must stay the same for a key's `retention`.
    pub(crate) async fn caller(&mut self, naming: Naming<'_>, retention: Duration) -> Result<Caller, Denial> {
        let Identified { caller, unverified } = self.identify(naming, Some(retention)).await?;
        unverified.map_or(Ok(caller), |unverified| Err(unverified.into()))
    }

    /// The caller under another scheme, unless that scheme refuses the request, and so has no key of it.
    pub(crate) async fn other_caller(&mut self, naming: Naming<'_>) -> Result<Option<Identified>, Problem> {
        match self.identify(naming, None).await {
            Err(Denial::Ours(problem)) if problem.code() == Code::AuthUnavailable => Err(problem),
            identified => Ok(identified.ok()),
        }
    }

    async fn identify(&mut self, naming: Naming<'_>, retention: Option<Duration>) -> Result<Identified, Denial> {
        let (mut identity, mut unverified) = (Vec::with_capacity(128), None);
        for source in naming.sources {
            let Some(value) = self.read(source, naming, &mut unverified).await? else { continue };
            let is_raw =
                matches!(source.kind, Some(CallerSource::ApiKey | CallerSource::Header(_) | CallerSource::Cookie(_)));
            if is_raw && retention.is_some_and(|retention| jwt::expires_within(&value, retention)) {
                return Err(short_lived(&source.name).into());
            }
            push_part(&mut identity, source.name.as_bytes());
            push_part(&mut identity, &value);
        }
        if identity.is_empty() {
            unverified = self.check_anonymous(naming)?;
        }
        for name in naming.tenant {
            let value = match *name {
                HOST => host(self.request)?.map(|host| Cow::Owned(host.to_ascii_lowercase())),
                _ => header(self.request, name)?.map(Cow::Borrowed),
            };
            if let Some(value) = value {
                push_part(&mut identity, &[b"tenant:", name.as_str().as_bytes()].concat());
                push_part(&mut identity, &value);
            }
        }
        Ok(Identified {
            caller: if identity.is_empty() { Caller::anonymous() } else { Caller::new(identity) },
            unverified,
        })
    }

    /// Whether a request that no source identifies may go on as the one shared caller, and with what unverified.
    fn check_anonymous(&self, naming: Naming<'_>) -> Result<Option<Problem>, Problem> {
        // The upstream may know who that is, and answer with what is only theirs.
        if self.request.headers.contains_key(AUTHORIZATION) {
            if naming.lists(&CallerSource::AuthUrl) {
                let headers = naming.identity_headers.iter().map(HeaderName::as_str).collect::<Vec<_>>().join(" or ");
                return Err(unknown(format!("The auth endpoint's answer names no caller in {headers}.")));
            }
            if naming.lists(&CallerSource::Jwt) {
                return Err(unknown("The authorization header is not `Bearer` and a token."));
            }
        }
        if !naming.lists(&CallerSource::Anonymous) {
            let names = naming.sources.iter().map(Source::shown).collect::<Vec<_>>().join(", or ");
            return Err(unknown(format!("A key belongs to its caller, and this request has none. Send {names}.")));
        }
        let credential = credentials::unnamed_credential(self.request, naming.tenant);
        Ok(credential.filter(|_| !credentials::is_uuid(self.key)).map(|name| {
            unknown(format!(
                "The request has a {name} header that no `caller` source names, so it would share its keys with \
                 everyone who is anonymous. Use a random UUID as the key, or list that credential in `caller`."
            ))
        }))
    }

    /// What one source says, if it is present in the request.
    async fn read(
        &mut self,
        source: &Source,
        naming: Naming<'_>,
        unverified: &mut Option<Problem>,
    ) -> Result<Option<Cow<'a, [u8]>>, Denial> {
        let (request, verifiers) = (self.request, self.verifiers);
        // `jwt` and `api-key` read one header. Listed together they share it out, or a refresh would change the caller.
        let as_jwt = |value| jwt::in_credential(value).filter(|_| !naming.bearer_only || jwt::bearer(value).is_some());
        Ok(match &source.kind {
            Some(CallerSource::Header(name)) => header(request, name)?.map(Cow::Borrowed),
            Some(CallerSource::Cookie(name)) => cookie(request, name)?.map(Cow::Borrowed),
            Some(CallerSource::ApiKey) => {
                let is_jwts = |value| naming.lists(&CallerSource::Jwt) && as_jwt(value).is_some();
                authorization(request)?.filter(|value| !is_jwts(value)).map(credentials::usual_spelling)
            }
            Some(CallerSource::Jwt) => {
                let any_bearer = |value| jwt::bearer(value).filter(|_| !naming.lists(&CallerSource::ApiKey));
                let token = authorization(request)?.and_then(|value| as_jwt(value).or_else(|| any_bearer(value)));
                let Some((token, subject)) = token.zip(naming.subject) else { return Ok(None) };
                Some(Box::pin(self.token_identity(token, subject, unverified)).await?.into())
            }
            Some(CallerSource::AuthUrl) => {
                let endpoint = verifiers.auth_url.as_ref().ok_or_else(|| lacking("an auth endpoint"))?;
                let answer = match self.auth_answer.take() {
                    Some(answer) => answer,
                    None => Box::pin(endpoint.ask(request, naming.identity_headers)).await?,
                };
                auth_url::identity(self.auth_answer.insert(answer), naming.identity_headers)?.map(Cow::Owned)
            }
            Some(CallerSource::Anonymous) => None,
            None => {
                let find = verifiers.closure.as_ref().ok_or_else(|| lacking("a closure"))?;
                only(find(request).into_iter(), || "The caller's id".into())?.map(Cow::Owned)
            }
        })
    }

    /// Whom the token names. One that this node can't verify for that issuer still names somebody, with a unverified.
    async fn token_identity(
        &mut self,
        token: &[u8],
        subject: &Subject,
        unverified: &mut Option<Problem>,
    ) -> Result<Vec<u8>, Problem> {
        let failure = match self.verifiers.jwt.as_ref().filter(|jwt| jwt.issuer == subject.issuer) {
            Some(jwt) => {
                let claims = match self.claims.take() {
                    Some(claims) => claims,
                    None => jwt.verify(token).await,
                };
                match self.claims.insert(claims) {
                    Ok(claims) => return subject.identity(claims),
                    Err(failure) => failure.clone(),
                }
            }
            None => unknown("The bearer token can't be verified."),
        };
        let identity = jwt::unverified_claims(token).and_then(|claims| subject.identity(&claims).ok());
        identity.inspect(|_| *unverified = Some(failure.clone())).ok_or(failure)
    }
}

fn short_lived(source: &str) -> Problem {
    unknown(format!(
        "The credential is a JWT that expires within a key's retention, and the caller source `{source}` can't take \
         it: {REFRESHED}. The API's operator must list `jwt` or `auth-url` in `caller`."
    ))
}

fn lacking(what: &str) -> Problem {
    let detail = format!(
        "Other nodes identify callers by {what}, which this node's settings lack, so it can't tell whether the key is \
         new. Retry shortly."
    );
    Problem::new(Code::AuthUnavailable, detail)
}
