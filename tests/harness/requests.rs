//! HTTP requests to a gateway or an API port.

use std::net::SocketAddr;

use bytes::Bytes;
use http::{HeaderMap, Request};
use http_body_util::BodyExt;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::client::Client;

pub const PAYMENT: &str = r#"{"accountId":"acc_demo","amount":150000,"currency":"VND","reference":"demo-order-18"}"#;

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Answer {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn replayed(&self) -> bool {
        self.header("idempotency-replayed") == "true"
    }

    pub fn refusal(&self) -> (u16, &str) {
        (self.status, self.header("idempotency-error"))
    }
}

pub async fn post(to: &Client, path: &str, headers: &[(&str, &str)], body: &str) -> anyhow::Result<Answer> {
    let request = Request::post(path).header("content-type", "application/json");
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let (head, body) = to.send(request.body(body.to_owned().into())?).await?.into_parts();
    Ok(Answer { status: head.status.as_u16(), headers: head.headers, body: body.collect().await?.to_bytes() })
}

/// Sends the sample payment once.
pub async fn pay(to: &Client, key: &str, headers: &[(&str, &str)]) -> anyhow::Result<Answer> {
    post(to, "/v1/demo/payments", &[&[("idempotency-key", key)], headers].concat(), PAYMENT).await
}

/// Sends one request, such as `POST /v1/claim`, and returns the status and the body.
pub async fn try_request(to: SocketAddr, line: &str, headers: &str, body: &str) -> std::io::Result<(u16, Vec<u8>)> {
    let mut socket = TcpStream::connect(to).await?;
    let length = body.len();
    socket
        .write_all(
            format!("{line} HTTP/1.0\r\nhost: test\r\n{headers}content-length: {length}\r\n\r\n{body}").as_bytes(),
        )
        .await?;
    let mut answer = Vec::new();
    socket.read_to_end(&mut answer).await?;
    let end = answer.windows(4).position(|bytes| bytes == b"\r\n\r\n").ok_or(std::io::ErrorKind::UnexpectedEof)?;
    Ok((str::from_utf8(&answer[9..12]).unwrap().parse().unwrap(), answer.split_off(end + 4)))
}

pub async fn request(to: SocketAddr, line: &str, token: &str, body: &str) -> (u16, Vec<u8>) {
    try_request(to, line, &format!("authorization: Bearer {token}\r\n"), body).await.unwrap()
}

pub fn json(bytes: &[u8]) -> Value {
    serde_json::from_slice(bytes).unwrap_or_else(|_| panic!("not JSON: {}", String::from_utf8_lossy(bytes)))
}
