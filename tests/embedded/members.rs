//! Members in this process, on real ports and disks.

use std::net::SocketAddr;
use std::time::Duration;

use onceward::{Claim, ClaimOptions, Claimed, Error, Fingerprint, Key, Node, NodeBuilder, Store, StoredResponse};
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

pub const TOKEN: &str = "the-token-of-the-tests";

/// An address from the system, which nothing else is given while this lives. A server can still listen on it.
pub struct Port(TcpSocket);

impl Port {
    pub fn new() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self(socket)
    }

    pub fn addr(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }
}

pub struct Members {
    pub nodes: Vec<Option<Node>>,
    pub dir: TempDir,
    /// Each member's API and peer ports.
    ports: Vec<[Port; 2]>,
}

impl Members {
    pub fn plan(size: usize) -> Self {
        let (nodes, ports) = (0..size).map(|_| (None, [Port::new(), Port::new()])).unzip();
        Self { nodes, ports, dir: tempfile::tempdir().unwrap() }
    }

    pub async fn start(size: usize) -> Self {
        let mut members = Self::plan(size);
        for node in 0..size {
            members.launch(node).await;
        }
        for node in members.nodes.iter().flatten() {
            node.wait_for_quorum().await;
        }
        members
    }

    pub fn builder(&self, node: usize) -> NodeBuilder {
        let members = self.ports.iter().enumerate().map(|(node, [_, peer])| (format!("n{node}"), peer.addr()));
        let builder = Node::builder(self.dir.path().join(format!("n{node}"))).name(format!("n{node}")).members(members);
        builder
            .api(self.api(node))
            .token(TOKEN.parse().unwrap())
            .cluster_secret("the-secret-of-the-tests".parse().unwrap())
    }

    pub async fn launch(&mut self, node: usize) {
        self.nodes[node] = Some(self.builder(node).start().await.unwrap());
    }

    pub async fn stop(&mut self, node: usize) {
        self.nodes[node].take().unwrap().shutdown().await;
    }

    pub fn api(&self, node: usize) -> SocketAddr {
        self.ports[node][0].addr()
    }

    pub fn store(&self, node: usize) -> Store {
        self.nodes[node].as_ref().unwrap().store()
    }

    pub async fn remote(&self) -> Store {
        Store::connect((0..self.nodes.len()).map(|node| self.api(node)), TOKEN).await.unwrap()
    }

    pub async fn status(&self, node: usize) -> Value {
        json(&request(self.api(node), "GET /v1/status", TOKEN, "").await.1)
    }

    pub async fn leader(&self) -> usize {
        let node = self.nodes.iter().position(Option::is_some).unwrap();
        eventually(async || self.status(node).await["leader"].as_str().map(|name| name[1..].parse().unwrap())).await
    }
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

pub async fn eventually<T>(mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let wait = async {
        loop {
            match check().await {
                Some(value) => return value,
                None => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.expect("the condition never held")
}

pub fn key(name: &str) -> Key {
    Key::new("caller", name).unwrap()
}

pub async fn claim_on(store: &Store, name: &str, options: &ClaimOptions) -> Result<Claimed, Error> {
    store.claim(key(name), Fingerprint::of("request"), options).await
}

pub async fn claim(store: &Store, name: &str) -> Result<Claimed, Error> {
    claim_on(store, name, &ClaimOptions::default()).await
}

#[track_caller]
pub fn granted(claimed: Result<Claimed, Error>) -> Claim {
    let Ok(Claimed::Run(claim)) = claimed else { panic!("expected a grant, got {claimed:?}") };
    claim
}

#[track_caller]
pub fn replayed(claimed: Result<Claimed, Error>) -> String {
    let Ok(Claimed::Replay(response)) = claimed else { panic!("expected a replay, got {claimed:?}") };
    String::from_utf8(response.body().into()).unwrap()
}

pub fn body(text: &str) -> StoredResponse {
    StoredResponse::from_body(text).unwrap()
}

/// Runs a new key, whose result is its name.
pub async fn run(store: &Store, name: &str) {
    granted(claim(store, name).await).complete(body(name)).await.unwrap();
}
