//! Connections that we open: to upstreams, and for documents, keys and auth checks. None follows a redirect.

use std::error::Error;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::uri::Scheme;
use http::{HeaderMap, Request, Response, Uri};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};

use crate::setting::ConfigError;
use crate::wire::{socket, tls};

const FETCH_TIMEOUT: Duration = Duration::from_secs(5);

/// How long an idle connection is kept. Servers close theirs after a few seconds, and a request that crosses such a
/// close can't be told from one that was received.
pub(crate) const IDLE: Duration = Duration::from_secs(1);

pub(crate) type Connector = HttpsConnector<HttpConnector>;

/// Parses an http or https URL.
pub(crate) fn url(text: &str) -> Result<Uri, ConfigError> {
    if text.split('/').take(3).any(|part| part.contains('@')) {
        return Err(ConfigError("a URL can't hold a user name or password".into()));
    }
    let usable = |url: &Uri| {
        let has_good_port = url.port().is_some() || url.authority().map(|all| all.as_str()) == url.host();
        matches!(url.scheme_str(), Some("http" | "https")) && has_good_port && url.host() != Some("")
    };
    let url = text.trim().parse().ok().filter(usable);
    url.ok_or_else(|| ConfigError(format!("`{text}` is not a URL such as http://127.0.0.1:3000 or https://host")))
}

/// Opens connections to `url`'s host, trusting the system's authorities and those in the file `ca`.
pub(crate) fn connector(url: &Uri, ca: Option<&Path>, timeout: Duration) -> Result<Connector, ConfigError> {
    let tls = if url.scheme() == Some(&Scheme::HTTPS) {
        tls::client_config(ca).map_err(|error| ConfigError::at(url, error))?
    } else {
        // Never used, so a machine with no certificates can still speak plain HTTP.
        rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .map_err(|error| ConfigError::at(url, error))?
            .with_root_certificates(rustls::RootCertStore::empty())
            .with_no_client_auth()
    };
    Ok(HttpsConnector::from((socket::connector(timeout), tls)))
}

/// An error with its causes, on one line.
pub(crate) fn causes(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// One URL that we send GET requests to.
pub(crate) struct Endpoint {
    url: Uri,
    client: Client<Connector, Empty<Bytes>>,
}

impl Endpoint {
    pub(crate) fn new(text: &str, ca: Option<&Path>) -> Result<Self, ConfigError> {
        let url = url(text)?;
        let mut client = Client::builder(TokioExecutor::new());
        client.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE);
        Ok(Self { client: client.build(connector(&url, ca, FETCH_TIMEOUT / 2)?), url })
    }

    /// The response, whatever its status, if its body is within `limit`.
    pub(crate) async fn get(&self, headers: HeaderMap, limit: usize) -> Result<Response<Bytes>, String> {
        let mut request = Request::new(Empty::new());
        *request.uri_mut() = self.url.clone();
        *request.headers_mut() = headers;
        let exchange = async {
            let (head, body) = self.client.request(request).await.map_err(|error| causes(&error))?.into_parts();
            let body = Limited::new(body, limit).collect().await.map_err(|error| causes(&*error))?;
            Ok(Response::from_parts(head, body.to_bytes()))
        };
        let timed_out = |_| Err(format!("no answer in {FETCH_TIMEOUT:?}"));
        tokio::time::timeout(FETCH_TIMEOUT, exchange).await.unwrap_or_else(timed_out)
    }
}

/// Leaves out the query, which may hold a secret.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.url.to_string().split('?').next().unwrap_or_default())
    }
}

/// A document in a file or at a URL.
pub(crate) enum Location {
    File(PathBuf),
    Url(Box<Endpoint>),
}

/// Whether a setting that takes a file or a URL holds a URL.
pub(crate) fn is_url(text: &str) -> bool {
    text.contains("://")
}

impl Location {
    pub(crate) fn new(text: &str, ca: Option<&Path>) -> Result<Self, ConfigError> {
        Ok(if is_url(text) { Self::Url(Box::new(Endpoint::new(text, ca)?)) } else { Self::File(text.into()) })
    }

    pub(crate) fn url(&self) -> Option<&Uri> {
        if let Self::Url(endpoint) = self { Some(&endpoint.url) } else { None }
    }

    pub(crate) async fn read(&self, limit: usize) -> Result<Bytes, String> {
        match self {
            Self::File(path) => tokio::fs::read(path).await.map(Bytes::from).map_err(|error| error.to_string()),
            Self::Url(endpoint) => {
                let response = endpoint.get(HeaderMap::new(), limit).await?;
                match response.status() {
                    status if status.is_success() => Ok(response.into_body()),
                    status if status.is_redirection() => Err(format!("it answered {status}; give the final URL")),
                    status => Err(format!("it answered {status}")),
                }
            }
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Url(endpoint) => endpoint.fmt(f),
        }
    }
}

/// What to do about an OpenAPI or JWKS URL that is down.
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(feature = "gateway"), allow(dead_code))]
pub(crate) enum IfDown {
    Fail,
    /// Start all the same, and keep trying.
    Retry,
}
