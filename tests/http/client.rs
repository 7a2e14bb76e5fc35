//! A client that sends exactly what it is given, and the checks on what comes back.

use std::net::SocketAddr;

use axum::body::Body;
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;

/// A request. Awaiting it sends it on a new connection.
#[derive(Clone)]
#[must_use]
pub struct Call {
    address: SocketAddr,
    request: Request<Bytes>,
}

impl Call {
    /// `line` is a method and a target.
    pub fn new(address: SocketAddr, line: &str) -> Self {
        let (method, target) = line.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(target).header("host", "api.test");
        Self { address, request: request.body(Bytes::new()).unwrap() }
    }

    pub fn add(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        let value = HeaderValue::from_bytes(value.as_ref()).unwrap();
        self.request.headers_mut().append(name.parse::<HeaderName>().unwrap(), value);
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.request.headers_mut().remove(name);
        self
    }

    pub fn with(self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.without(name).add(name, value)
    }

    pub fn key(self, key: impl AsRef<[u8]>) -> Self {
        self.with("idempotency-key", key)
    }

    pub fn body(mut self, content_type: &str, body: impl AsRef<[u8]>) -> Self {
        *self.request.body_mut() = Bytes::copy_from_slice(body.as_ref());
        self.with("content-type", content_type)
    }

    pub fn json(self, body: impl AsRef<[u8]>) -> Self {
        self.body("application/json", body)
    }

    /// Sends it with another body, and returns as soon as the response's head is in.
    pub async fn stream(self, body: Body) -> hyper::Result<Response<Incoming>> {
        let stream = TcpStream::connect(self.address).await.unwrap();
        let mut http = hyper::client::conn::http1::Builder::new();
        let (mut sender, connection) = http.max_headers(1000).handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection.with_upgrades());
        sender.send_request(self.request.map(|_| body)).await
    }

    pub async fn open(self) -> hyper::Result<Response<Incoming>> {
        let body = self.request.body().clone();
        self.stream(body.into()).await
    }

    pub async fn attempt(self) -> hyper::Result<Reply> {
        Reply::read(self.open().await?).await
    }

    /// Sends it in the background. Aborting the task hangs up.
    pub fn spawn(self) -> JoinHandle<Reply> {
        tokio::spawn(self.into_future())
    }
}

impl IntoFuture for Call {
    type Output = Reply;
    type IntoFuture = futures_util::future::BoxFuture<'static, Reply>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async { self.attempt().await.unwrap() })
    }
}

/// A header's lines, joined by `|`.
pub fn lines(headers: &HeaderMap, name: &str) -> String {
    headers.get_all(name).iter().map(|line| line.to_str().unwrap()).collect::<Vec<_>>().join("|")
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Reply {
    pub async fn read(response: Response<Incoming>) -> hyper::Result<Self> {
        let (head, body) = response.into_parts();
        Ok(Self { status: head.status.as_u16(), headers: head.headers, body: body.collect().await?.to_bytes() })
    }

    pub fn header(&self, name: &str) -> String {
        lines(&self.headers, name)
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    fn verdict(&self) -> (u16, String, String) {
        (self.status, self.header("idempotency-replayed"), self.header("idempotency-error"))
    }

    /// Checks that it is the application's own, fresh answer.
    #[track_caller]
    pub fn ran(self, status: u16) -> Self {
        assert_eq!(self.verdict(), (status, String::new(), String::new()), "{self:?}");
        self
    }

    #[track_caller]
    pub fn replayed(self, status: u16) -> Self {
        assert_eq!(self.verdict(), (status, "true".into(), String::new()), "{self:?}");
        self
    }

    /// Checks that it is a well-formed problem of ours.
    #[track_caller]
    pub fn refused(self, status: u16, code: &str) -> Self {
        assert_eq!(self.verdict(), (status, String::new(), code.into()), "{self:?}");
        assert_eq!(self.header("content-type"), "application/problem+json");
        let problem = self.json();
        assert_eq!((&problem["status"], &problem["code"]), (&status.into(), &code.into()));
        assert!(problem["type"].as_str().unwrap().ends_with(&format!("errors.md#{code}")));
        assert!(problem["title"].is_string() && problem["detail"].is_string());
        let is_retryable = status >= 500 || matches!(status, 408 | 429) || code == "idempotency_in_flight";
        assert_eq!(problem["retryable"], is_retryable);
        assert_eq!(self.headers.contains_key("retry-after"), is_retryable);
        assert_eq!(self.headers.contains_key("www-authenticate"), status == 401);
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) {
        assert!(self.json()["detail"].as_str().unwrap().contains(words), "{self:?}");
    }
}

/// A connection for bytes that a well-behaved client wouldn't send, or not at that pace.
pub struct Raw(pub TcpStream);

impl Raw {
    pub async fn open(address: SocketAddr, text: &str) -> Self {
        let mut raw = Self(TcpStream::connect(address).await.unwrap());
        raw.send(text).await;
        raw
    }

    pub async fn send(&mut self, text: &str) {
        self.0.write_all(text.as_bytes()).await.unwrap();
    }

    /// The next head in lower case, or what came before the connection closed.
    pub async fn head(&mut self) -> String {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n")
            && let Ok(byte) = self.0.read_u8().await
        {
            head.push(byte);
        }
        String::from_utf8(head).unwrap().to_lowercase()
    }

    pub async fn expect(&mut self, status: u16) -> String {
        let head = self.head().await;
        assert!(head.starts_with(&format!("http/1.1 {status} ")), "{head}");
        head
    }

    /// Waits for the other end to close.
    pub async fn closed(&mut self) {
        let _ = self.0.read_to_end(&mut Vec::new()).await;
    }
}
