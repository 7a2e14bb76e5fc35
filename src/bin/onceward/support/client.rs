//! An HTTP client for a set of equivalent servers, such as the nodes' API ports.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use anyhow::{anyhow, bail};
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde_json::Value;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// `openssl req -x509` makes an authority's certificate unless it is told otherwise.
const NOT_A_SERVERS_CERTIFICATE: &str =
    "; the server shows an authority's certificate: make it one with `-addext basicConstraints=CA:FALSE`";

#[derive(Clone)]
pub struct Client {
    http: hyper_util::client::legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    servers: Vec<String>,
    authorization: Option<HeaderValue>,
    timeout: Duration,
}

/// An answer other than 2xx.
#[derive(Debug, thiserror::Error)]
#[error("{detail} ({status})")]
pub struct Refused {
    pub status: StatusCode,
    detail: String,
}

impl Client {
    /// `servers` are base URLs, tried in order until one accepts the connection. `ca` is trusted beside the system's.
    pub fn new(servers: Vec<String>, ca: Option<&Path>) -> anyhow::Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let tls = HttpsConnectorBuilder::new().with_tls_config(onceward::tls_client_config(ca)?);
        let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
            .build(tls.https_or_http().enable_http1().wrap_connector(tcp));
        Ok(Self { http, servers, authorization: None, timeout: Duration::from_secs(30) })
    }

    /// The same client and connection pool, for other servers.
    pub fn at(&self, servers: impl IntoIterator<Item = String>) -> Self {
        Self { servers: servers.into_iter().collect(), ..self.clone() }
    }

    pub fn with_token(self, token: &str) -> anyhow::Result<Self> {
        let authorization = format!("Bearer {token}").parse().context("the token cannot be sent in a header")?;
        Ok(Self { authorization: Some(authorization), ..self })
    }

    /// How long a server may take to begin its answer.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sends `request`, whose URI is a path, and returns whatever is answered. It is never sent twice.
    pub async fn send(&self, request: Request<Bytes>) -> anyhow::Result<Response<Incoming>> {
        let mut failures = Vec::new();
        for server in &self.servers {
            let mut attempt = request.clone().map(Full::new);
            let url = format!("{server}{}", request.uri());
            *attempt.uri_mut() = url.parse().with_context(|| format!("{url} is not a URL"))?;
            if let Some(authorization) = &self.authorization {
                attempt.headers_mut().insert(AUTHORIZATION, authorization.clone());
            }
            match tokio::time::timeout(self.timeout, self.http.request(attempt)).await {
                Ok(Ok(response)) => return Ok(response),
                Ok(Err(error)) if error.is_connect() => {
                    let cause = anyhow!(error).root_cause().to_string();
                    let advice = if cause.contains("CaUsedAsEndEntity") { NOT_A_SERVERS_CERTIFICATE } else { "" };
                    failures.push(format!("{server}: {cause}{advice}"));
                }
                Ok(Err(error)) => bail!(
                    "{server} gave no HTTP answer: {}; if it is up, check the port, and whether it needs https://",
                    anyhow!(error).root_cause()
                ),
                Err(_) => bail!("{server} did not answer within {}", humantime::format_duration(self.timeout)),
            }
        }
        bail!("cannot connect to {}", failures.join(", nor to "))
    }

    /// Like [`send`](Self::send), with a JSON body, and an answer other than 2xx as a [`Refused`].
    pub async fn open(&self, method: Method, path: &str, body: Option<&Value>) -> anyhow::Result<Response<Incoming>> {
        let request = Request::builder().method(method).uri(path).header(CONTENT_TYPE, "application/json");
        let response = self.send(request.body(body.map(Value::to_string).unwrap_or_default().into())?).await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let problem = self.json(response).await.unwrap_or_default();
        let detail = problem["detail"].as_str().unwrap_or("the request was refused");
        Err(Refused { status, detail: detail.to_owned() }.into())
    }

    pub async fn get(&self, path: &str) -> anyhow::Result<Value> {
        self.json(self.open(Method::GET, path, None).await?).await
    }

    pub async fn post(&self, path: &str, body: &Value) -> anyhow::Result<Value> {
        self.json(self.open(Method::POST, path, Some(body)).await?).await
    }

    pub async fn json(&self, response: Response<Incoming>) -> anyhow::Result<Value> {
        let body = tokio::time::timeout(self.timeout, response.into_body().collect()).await;
        let body = body.context("the answer stalled")?.context("the answer broke off")?.to_bytes();
        serde_json::from_slice(&body).context("the answer is not JSON")
    }
}
