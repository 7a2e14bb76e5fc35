//! Onceward's two store interfaces, as clients of the load.

use anyhow::{Result, bail, ensure};
use base64::Engine;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use onceward::{Caller, ClaimOptions, Claimed, Fingerprint, Key, Store, StoredResponse};
use serde::Deserialize;
use tokio::net::TcpStream;

use crate::load::{Client, FINGERPRINT, RESPONSE};

/// A `Store`, remote or embedded.
#[derive(Clone)]
pub struct Handle {
    store: Store,
    /// Hashed once, as the peers are given theirs.
    caller: Caller,
    fingerprint: Fingerprint,
    body: Bytes,
    options: ClaimOptions,
}

impl Handle {
    pub fn callers(store: &Store, count: usize) -> Vec<Self> {
        Self::with_body(store, count, RESPONSE.len())
    }

    pub fn with_body(store: &Store, count: usize, len: usize) -> Vec<Self> {
        vec![
            Self {
                store: store.clone(),
                caller: Caller::new("bench"),
                fingerprint: Fingerprint::of(FINGERPRINT),
                body: vec![b'r'; len].into(),
                options: ClaimOptions::default()
            };
            count
        ]
    }

    pub fn on_terms(self, options: ClaimOptions) -> Self {
        Self { options, ..self }
    }

    async fn claim(&self, key: &str) -> Result<Claimed> {
        Ok(self.store.claim(Key::new(self.caller, key)?, self.fingerprint, &self.options).await?)
    }
}

impl Client for Handle {
    async fn cycle(&mut self, key: &str) -> Result<()> {
        let Claimed::Run(claim) = self.claim(key).await? else { bail!("a fresh key was replayed") };
        Ok(claim.complete(StoredResponse::from_body(&self.body)?).await?)
    }

    async fn replay(&mut self, key: &str) -> Result<()> {
        let Claimed::Replay(response) = self.claim(key).await? else { bail!("a finished key ran again") };
        ensure!(response.body().len() == self.body.len());
        // An embedded replay never waits, and the other callers need their turn.
        tokio::task::coop::consume_budget().await;
        Ok(())
    }
}

pub async fn connect(address: &str) -> Result<TokioIo<TcpStream>> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    Ok(TokioIo::new(socket))
}

/// One HTTP/1.1 connection to an API port.
pub struct Http {
    sender: SendRequest<Full<Bytes>>,
    authorization: http::HeaderValue,
}

#[derive(Deserialize)]
struct Answer<'a> {
    outcome: &'a str,
    token: Option<&'a str>,
}

impl Http {
    pub async fn connect(address: &str, token: &str) -> Result<Self> {
        let (sender, connection) = http1::Builder::new().writev(false).handshake(connect(address).await?).await?;
        tokio::spawn(connection);
        Ok(Self { sender, authorization: format!("Bearer {token}").try_into()? })
    }

    /// A POST if there is a body, and otherwise a GET.
    pub async fn call(&mut self, path: &str, body: Option<String>) -> Result<Bytes> {
        let request = if body.is_some() { http::Request::post(path) } else { http::Request::get(path) };
        let request = request.header("host", "bench").header("authorization", &self.authorization);
        self.sender.ready().await?;
        let (head, body) = self.sender.send_request(request.body(body.unwrap_or_default().into())?).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        ensure!(head.status.is_success(), "{path}: {}", String::from_utf8_lossy(&body));
        Ok(body)
    }

    async fn claim(&mut self, key: &str) -> Result<Bytes> {
        let fingerprint = hex::encode(&FINGERPRINT[..16]);
        self.call("/v1/claim", Some(format!(r#"{{"caller":"bench","key":"{key}","fingerprint":"{fingerprint}"}}"#)))
            .await
    }
}

impl Client for Http {
    async fn cycle(&mut self, key: &str) -> Result<()> {
        let answer = self.claim(key).await?;
        let Some(token) = serde_json::from_slice::<Answer>(&answer)?.token else { bail!("a fresh key was replayed") };
        let body = base64::engine::general_purpose::STANDARD.encode(RESPONSE);
        let result = format!(
            r#"{{"caller":"bench","key":"{key}","token":"{token}","response":{{"status":201,"body":"{body}"}}}}"#
        );
        self.call("/v1/complete", Some(result)).await.map(drop)
    }

    async fn replay(&mut self, key: &str) -> Result<()> {
        ensure!(serde_json::from_slice::<Answer>(&self.claim(key).await?)?.outcome == "replay");
        Ok(())
    }
}
