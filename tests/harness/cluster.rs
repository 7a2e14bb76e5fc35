//! A cluster on real ports and disks.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use http::Method;
use onceward::{NodeBuilder, Store};
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;

use super::client::Client;
use super::command::{onceward, succeeds};
use super::ports::Port;
use super::process::{Process, Signal};
use super::requests::{Answer, pay};
use super::wait::{PATIENCE, until};

pub const TOKEN: &str = "the-token-of-the-tests";
pub const SECRET: &str = "the-secret-of-the-tests";

pub struct Node {
    pub name: String,
    pub api: Port,
    pub peer: Port,
    pub gateway: Port,
    /// A node that is up has one of these two.
    pub process: Option<Process>,
    pub embedded: Option<onceward::Node>,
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
    demo_process: Option<Process>,
    dir: TempDir,
}

impl Cluster {
    /// Starts `size` processes with these extra flags, in front of the demo API, and waits until each can grant claims.
    pub async fn start(size: usize, flags: &[&str]) -> Self {
        let mut cluster = Self::plan(size, flags).await;
        cluster.start_all().await;
        cluster
    }

    /// Starts `size` members inside the test, and waits until each votes.
    pub async fn embed(size: usize) -> Self {
        let mut cluster = Self::reserve(size);
        for i in 0..size {
            cluster.launch(i).await;
        }
        for node in cluster.nodes.iter().flat_map(|node| &node.embedded) {
            node.wait_for_quorum().await;
        }
        cluster
    }

    /// Names `size` nodes and reserves their ports. It starts nothing.
    pub fn reserve(size: usize) -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("token"), TOKEN).unwrap();
        fs::write(dir.path().join("secret"), SECRET).unwrap();
        let mut cluster = Self { nodes: Vec::new(), demo: Port::any(), flags: Vec::new(), demo_process: None, dir };
        (0..size).for_each(|_| _ = cluster.plan_node());
        cluster
    }

    /// Starts the demo, and writes the nodes' configuration.
    pub async fn plan(size: usize, flags: &[&str]) -> Self {
        let mut cluster = Self::reserve(size);
        let (address, client) = (cluster.demo.address.to_string(), cluster.demo.client());
        let command = onceward(cluster.dir.path(), &["demo", "--listen", &address, "--data-dir", "demo"]);
        cluster.demo_process = Some(Process::spawn(command, &cluster.path("demo.log")).unwrap());
        until("the demo is up", async || client.get("/openapi.json").await.ok()).await;
        cluster.flags = flags.iter().map(ToString::to_string).collect();
        let all: Vec<_> = (0..size).collect();
        all.iter().for_each(|&i| cluster.configure(i, &all));
        cluster
    }

    /// Node `i`'s settings, as a member inside the test.
    pub fn builder(&self, i: usize) -> NodeBuilder {
        let Node { name, api, .. } = &self.nodes[i];
        let members = self.nodes.iter().map(|node| (node.name.clone(), node.peer.address));
        let builder = onceward::Node::builder(self.path(name)).name(name).members(members).api(api.address);
        builder.token(TOKEN.parse().unwrap()).cluster_secret(SECRET.parse().unwrap())
    }

    /// Starts node `i` inside the test.
    pub async fn launch(&mut self, i: usize) {
        self.nodes[i].embedded = Some(self.builder(i).start().await.unwrap());
    }

    pub fn store(&self, i: usize) -> Store {
        self.nodes[i].embedded.as_ref().expect("the node is embedded").store()
    }

    pub async fn remote(&self) -> Store {
        Store::connect(self.nodes.iter().map(|node| node.api.address), TOKEN).await.unwrap()
    }

    /// Names one more node, and reserves its ports.
    pub fn plan_node(&mut self) -> usize {
        let name = format!("n{}", self.nodes.len() + 1);
        self.nodes.push(Node {
            name,
            api: Port::any(),
            peer: Port::any(),
            gateway: Port::any(),
            process: None,
            embedded: None,
        });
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

    /// A clean shutdown, by SIGTERM if the node is a process.
    pub async fn stop(&mut self, i: usize) {
        if let Some(node) = self.nodes[i].embedded.take() {
            return node.shutdown().await;
        }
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

    pub fn api_address(&self, i: usize) -> SocketAddr {
        self.nodes[i].api.address
    }

    pub async fn status(&self, i: usize) -> Value {
        self.api(i).get("/v1/status").await.unwrap()
    }

    pub fn running(&self) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&i| self.nodes[i].process.is_some() || self.nodes[i].embedded.is_some()).collect()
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
