//! Onceward nodes as processes, with default settings.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use onceward::{Secrets, Store};
use serde_json::Value;
use tempfile::TempDir;

use crate::clients::Http;
use crate::process::{Process, eventually, free_addresses};

#[derive(Clone, Default)]
pub struct Options {
    /// Lines for each node's configuration file. `$GATEWAY` stands for its gateway's address.
    pub config: String,
    /// Makes every sync take this many more microseconds.
    pub sync_delay: u32,
}

pub struct Cluster {
    pub nodes: Vec<Option<Process>>,
    pub apis: Vec<String>,
    pub gateways: Vec<String>,
    pub members: Vec<(String, String)>,
    pub secret: Secrets,
    options: Options,
    dir: TempDir,
}

impl Cluster {
    pub async fn start(size: usize, options: Options) -> Result<Self> {
        let mut cluster = Self::plan(size, options)?;
        (0..size).try_for_each(|node| cluster.launch(node))?;
        cluster.wait_until_healthy().await?;
        Ok(cluster)
    }

    /// Picks the addresses, and starts nothing.
    pub fn plan(size: usize, options: Options) -> Result<Self> {
        let (mut apis, dir) = (free_addresses(3 * size)?, tempfile::tempdir()?);
        let (gateways, peers) = (apis.split_off(2 * size), apis.split_off(size));
        let members = peers.into_iter().enumerate().map(|(node, peer)| (format!("n{node}"), peer)).collect();
        if options.sync_delay > 0 {
            let source = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/slow_sync.c");
            let mut cc = Command::new("cc");
            cc.args(["-shared", "-fPIC", source, &format!("-DDELAY={}", options.sync_delay), "-o"]);
            ensure!(cc.arg(dir.path().join("slow_sync.so")).status()?.success(), "cc failed");
        }
        Ok(Self {
            nodes: (0..size).map(|_| None).collect(),
            apis,
            gateways,
            members,
            secret: Secrets::generate(),
            options,
            dir,
        })
    }

    pub fn data_dir(&self, node: usize) -> PathBuf {
        self.dir.path().join(&self.members[node].0)
    }

    pub fn launch(&mut self, node: usize) -> Result<()> {
        let config = self.data_dir(node).with_extension("toml");
        std::fs::write(&config, self.options.config.replace("$GATEWAY", &self.gateways[node]))?;
        let members: Vec<_> = self.members.iter().map(|(name, peer)| format!("{name}={peer}")).collect();
        let mut serve = Command::new(env!("CARGO_BIN_EXE_onceward"));
        serve.args(["serve", "--log-level", "error", "--name", &self.members[node].0, "--api", &self.apis[node]]);
        serve
            .args(["--members", &members.join(",")])
            .arg("--config")
            .arg(config)
            .arg("--data-dir")
            .arg(self.data_dir(node));
        serve.env("ONCEWARD_TOKEN", self.secret.first()).env("ONCEWARD_CLUSTER_SECRET", self.secret.first());
        if self.options.sync_delay > 0 {
            serve.env("LD_PRELOAD", self.dir.path().join("slow_sync.so"));
        }
        self.nodes[node] = Some(Process::spawn(&mut serve)?);
        Ok(())
    }

    pub fn process(&self, node: usize) -> Result<&Process> {
        self.nodes[node].as_ref().context("the node is not running")
    }

    pub async fn http(&self, node: usize) -> Result<Http> {
        Http::connect(&self.apis[node], self.secret.first()).await
    }

    pub async fn wait_for(&self, node: usize, probe: &str) -> Result<()> {
        eventually(async || self.http(node).await?.call(probe, None).await.map(drop)).await
    }

    pub async fn wait_until_healthy(&self) -> Result<()> {
        for node in (0..self.nodes.len()).filter(|node| self.nodes[*node].is_some()) {
            self.wait_for(node, "/healthz").await?;
        }
        Ok(())
    }

    pub async fn status(&self, node: usize) -> Result<Value> {
        Ok(serde_json::from_slice(&self.http(node).await?.call("/v1/status", None).await?)?)
    }

    pub async fn leader(&self) -> Result<usize> {
        let node = self.nodes.iter().position(Option::is_some).context("no node is running")?;
        let leader = async || {
            let status = self.status(node).await?;
            self.members.iter().position(|(name, _)| status["leader"] == **name).context("there is no leader")
        };
        eventually(leader).await
    }

    /// The Raft term, which rises with every election.
    pub async fn term(&self) -> Result<u64> {
        self.status(self.leader().await?).await?["term"].as_u64().context("no term")
    }

    pub async fn store(&self) -> Result<Store> {
        Ok(Store::connect(&self.apis, self.secret.first()).await?)
    }
}
