//! A cluster of real processes in front of the demo API.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{HeaderMap, Method, Request};
use http_body_util::BodyExt;
use serde_json::Value;
use tempfile::TempDir;
use tokio::net::TcpSocket;
use tokio::process::Command;

use crate::client::Client;
use crate::process::{self, Process, Signal};

pub const TOKEN: &str = "the-token-of-the-tests";
pub const SECRET: &str = "the-secret-of-the-tests";
pub const PAYMENT: &str = r#"{"accountId":"acc_demo","amount":150000,"currency":"VND","reference":"demo-order-18"}"#;

/// How long anything may take before a test gives up on it. It is shorter than the default lease, so a key that is
/// stuck for a lease fails its test.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `check` gives something.
pub async fn until<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = check().await {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

/// A loopback port that stays ours while its process is down. Linux gives a port that is bound but not listening to
/// nobody who asks for "any", yet lets a listener with SO_REUSEADDR ask for it by number.
pub struct Port {
    pub address: SocketAddr,
    _reservation: Option<TcpSocket>,
}

impl Port {
    pub fn any() -> Self {
        Self::reserve(0).unwrap()
    }

    pub fn reserve(number: u16) -> Option<Self> {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], number).into()).ok()?;
        socket.set_reuseaddr(true).unwrap();
        Some(Self { address: socket.local_addr().unwrap(), _reservation: cfg!(target_os = "linux").then_some(socket) })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn client(&self) -> Client {
        Client::new(vec![self.url()], None).unwrap().with_timeout(PATIENCE)
    }
}

/// `onceward ARGS` in `dir`.
pub fn onceward(dir: &Path, args: &[&str]) -> Command {
    let mut command = process::command(env!("CARGO_BIN_EXE_onceward"));
    command.current_dir(dir).args(args).kill_on_drop(true);
    command
}

/// Runs a command that must succeed, and returns its standard output.
pub async fn succeeds(command: &mut Command) -> String {
    let output = tokio::time::timeout(PATIENCE, command.output()).await.expect("the command ends").unwrap();
    assert!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Runs a command that must fail with every one of `words` in its message.
pub async fn fails(command: &mut Command, words: &[&str]) -> String {
    let output = tokio::time::timeout(PATIENCE, command.output()).await.expect("the command ends").unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(matches!(output.status.code(), Some(1 | 2)), "{command:?} ended with {}: {message}", output.status);
    assert!(words.iter().all(|word| message.contains(word)), "wanted {words:?} in: {message}");
    message
}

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

pub struct Node {
    pub name: String,
    pub api: Port,
    pub peer: Port,
    pub gateway: Port,
    pub process: Option<Process>,
}

impl Node {
    pub fn member(&self) -> String {
        format!("{}={}", self.name, self.peer.address)
    }

    pub fn signal(&self, signal: Signal) {
        self.process.as_ref().expect("the node is up").signal(signal);
    }
}

/// Node `i` is named `n{i+1}`. Its configuration, data and log are under that name in the cluster's directory, beside
/// the files `token` and `secret`.
pub struct Cluster {
    pub nodes: Vec<Node>,
    pub demo: Port,
    pub flags: Vec<String>,
    _demo: Process,
    dir: TempDir,
}

impl Cluster {
    /// Starts `size` nodes with these extra flags, and waits until each can grant claims.
    pub async fn start(size: usize, flags: &[&str]) -> Self {
        let mut cluster = Self::plan(size, flags).await;
        cluster.start_all().await;
        cluster
    }

    /// Starts the demo, and writes the nodes' configuration.
    pub async fn plan(size: usize, flags: &[&str]) -> Self {
        let (dir, demo) = (tempfile::tempdir().unwrap(), Port::any());
        fs::write(dir.path().join("token"), TOKEN).unwrap();
        fs::write(dir.path().join("secret"), SECRET).unwrap();
        let command = onceward(dir.path(), &["demo", "--listen", &demo.address.to_string(), "--data-dir", "demo"]);
        let process = Process::spawn(command, &dir.path().join("demo.log")).unwrap();
        let client = demo.client();
        until("the demo is up", async || client.get("/openapi.json").await.ok()).await;
        let flags = flags.iter().map(ToString::to_string).collect();
        let mut cluster = Self { nodes: Vec::new(), demo, flags, _demo: process, dir };
        (0..size).for_each(|_| _ = cluster.plan_node());
        let all: Vec<_> = (0..size).collect();
        all.iter().for_each(|&i| cluster.configure(i, &all));
        cluster
    }

    /// Names one more node, and reserves its ports.
    pub fn plan_node(&mut self) -> usize {
        let name = format!("n{}", self.nodes.len() + 1);
        self.nodes.push(Node { name, api: Port::any(), peer: Port::any(), gateway: Port::any(), process: None });
        self.nodes.len() - 1
    }

    /// Writes node `i`'s file. With only itself among `members`, it is a cluster of one.
    pub fn configure(&self, i: usize, members: &[usize]) {
        let Node { name, api, peer, gateway, .. } = &self.nodes[i];
        let (api, peer, gateway, demo) = (api.address, peer.address, gateway.address, self.demo.url());
        let members: Vec<_> = members.iter().map(|&i| self.nodes[i].member()).collect();
        let members = if members.len() > 1 { format!("members = {members:?}") } else { String::new() };
        let text = format!(
            "name = '{name}'\ndata-dir = '{name}'\napi = '{api}'\npeer = '{peer}'\n{members}\n\
             token-file = 'token'\ncluster-secret-file = 'secret'\n\
             [gateway]\nlisten = '{gateway}'\nupstream = '{demo}'\nopenapi = '{demo}/openapi.json'\n\
             caller = ['api-key', 'anonymous']\n"
        );
        fs::write(self.path(&format!("{name}.toml")), text).unwrap();
    }

    /// Replaces the text in node `i`'s file.
    pub fn edit(&self, i: usize, from: &str, to: &str) {
        let path = self.path(&format!("{}.toml", self.nodes[i].name));
        let text = fs::read_to_string(&path).unwrap();
        assert!(text.contains(from), "no `{from}` in: {text}");
        fs::write(path, text.replace(from, to)).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn log(&self, i: usize) -> String {
        fs::read_to_string(self.path(&format!("{}.log", self.nodes[i].name))).unwrap_or_default()
    }

    /// `onceward WORDS --config nI.toml`.
    pub fn verb(&self, i: usize, words: &[&str]) -> Command {
        onceward(self.dir.path(), &[words, &["--config", &format!("{}.toml", self.nodes[i].name)]].concat())
    }

    /// What a verb prints with `--json`.
    pub async fn ask(&self, i: usize, words: &[&str]) -> Value {
        serde_json::from_str(&succeeds(self.verb(i, words).arg("--json")).await).unwrap()
    }

    pub fn spawn(&mut self, i: usize) {
        let mut command = self.verb(i, &["serve"]);
        command.args(&self.flags);
        let log = self.path(&format!("{}.log", self.nodes[i].name));
        self.nodes[i].process = Some(Process::spawn(command, &log).unwrap());
    }

    pub async fn start_all(&mut self) {
        (0..self.nodes.len()).for_each(|i| self.spawn(i));
        for i in 0..self.nodes.len() {
            self.until_healthy(i).await;
        }
    }

    pub async fn until_healthy(&self, i: usize) {
        let (api, gateway) = (self.nodes[i].api.client(), self.gateway(i));
        until(&format!("{} is healthy", self.nodes[i].name), async || {
            api.open(Method::GET, "/healthz", None).await.and(gateway.get("/openapi.json").await).ok()
        })
        .await;
    }

    /// `kill -9`.
    pub async fn kill(&mut self, i: usize) {
        self.nodes[i].signal(Signal::KILL);
        self.nodes[i].process.take().unwrap().exited().await.unwrap();
    }

    /// SIGTERM, and a clean exit.
    pub async fn stop(&mut self, i: usize) {
        let status = self.nodes[i].process.take().unwrap().stop(PATIENCE).await.unwrap();
        assert!(status.success(), "{} ended with {status}", self.nodes[i].name);
    }

    /// SIGHUP. Returns whether the node took the new settings.
    pub async fn reload(&self, i: usize) -> bool {
        let before = self.log(i).len();
        self.nodes[i].signal(Signal::HUP);
        until("the reload is logged", async || {
            let news = self.log(i).split_off(before);
            news.contains("reload").then(|| news.contains("reloaded the settings"))
        })
        .await
    }

    pub fn gateway(&self, i: usize) -> Client {
        self.nodes[i].gateway.client()
    }

    pub fn api(&self, i: usize) -> Client {
        self.nodes[i].api.client().with_token(TOKEN).unwrap()
    }

    pub fn running(&self) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&i| self.nodes[i].process.is_some()).collect()
    }

    /// Waits for a running node that calls itself the leader.
    pub async fn leader(&self) -> usize {
        until("there is a leader", async || {
            for i in self.running() {
                if self.api(i).get("/v1/status").await.is_ok_and(|status| status["leader"] == status["name"]) {
                    return Some(i);
                }
            }
            None
        })
        .await
    }

    pub async fn ledger(&self) -> Vec<Value> {
        serde_json::from_value(self.demo.client().get("/v1/demo/payments").await.unwrap()["payments"].take()).unwrap()
    }

    /// For each ledger row with this key, how often the handler ran.
    pub async fn runs(&self, key: &str) -> Vec<u64> {
        let rows = self.ledger().await.into_iter().filter(|row| row["idempotencyKey"] == key);
        rows.map(|row| row["runs"].as_u64().unwrap()).collect()
    }

    /// Starts a payment on node `i` whose answer takes `delay`, and returns once the demo has recorded it.
    pub async fn pay_slowly(&self, i: usize, key: &'static str, delay: &'static str) -> Slow {
        let gateway = self.gateway(i);
        let answer = tokio::spawn(async move { pay(&gateway, key, &[("demo-delay", delay)]).await });
        until("the slow payment is recorded", async || self.runs(key).await.pop()).await;
        answer
    }
}

pub type Slow = tokio::task::JoinHandle<anyhow::Result<Answer>>;

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for (i, node) in self.nodes.iter().enumerate() {
                eprintln!("--- {}\n{}", node.name, self.log(i));
            }
        }
    }
}
