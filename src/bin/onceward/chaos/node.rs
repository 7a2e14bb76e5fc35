//! One `onceward serve` process, as users run it, and what it was last seen to be.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use anyhow::{bail, ensure};
use futures_util::FutureExt;
use http::StatusCode;
use onceward::Secrets;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};
use tokio::time::{sleep, timeout};

use super::history::{NodeEvent, NodeState, Recorder};
use super::timing::{PATIENCE, POLL, until};
use crate::support::process::{self, Process, Signal};
use crate::support::{Client, Refused};

/// The ports that the system gave a process, as its log tells them.
#[derive(Clone, Copy, Deserialize)]
pub struct Ports {
    pub api: SocketAddr,
    pub peer: SocketAddr,
    pub gateway: SocketAddr,
}

pub struct NodeProcess {
    pub name: String,
    pub config: PathBuf,
    pub data_dir: PathBuf,
    index: usize,
    log: PathBuf,
    secret: Secrets,
    client: Client,
    recorder: Arc<Recorder>,
    life: Mutex<Life>,
}

struct Life {
    /// Whoever means to end the process takes it out first, so one that ends in here has crashed.
    process: Option<Process>,
    ports: Option<Ports>,
    state: NodeState,
}

/// How a process ended.
pub struct Exit {
    pub status: ExitStatus,
    /// The last message in its log.
    pub message: String,
}

impl Exit {
    /// Whether the process ended by itself with an error, and this text is in its reason.
    pub fn blames(&self, text: &str) -> bool {
        self.status.code().is_some_and(|code| code != 0) && self.message.contains(text)
    }
}

pub fn name(index: usize) -> String {
    format!("n{}", index + 1)
}

fn message(line: &str) -> Option<String> {
    Some(serde_json::from_str::<Value>(line).ok()?["message"].as_str()?.to_owned())
}

impl NodeProcess {
    /// `client` presents `secret`, which guards both of the node's ports.
    pub fn new(
        index: usize,
        (scratch, logs): (&Path, &Path),
        secret: Secrets,
        client: Client,
        recorder: Arc<Recorder>,
    ) -> anyhow::Result<Arc<Self>> {
        let name = name(index);
        let (config, log) = (scratch.join(format!("{name}.toml")), logs.join(format!("{name}.log")));
        fs::write(&log, "").with_context(|| format!("cannot write {}", log.display()))?;
        let (data_dir, life) =
            (scratch.join(&name), Mutex::new(Life { process: None, ports: None, state: NodeState::Down }));
        let node = Arc::new(Self { name, config, data_dir, index, log, secret, client, recorder, life });
        tokio::spawn(node.clone().watch());
        Ok(node)
    }

    pub fn ports(&self) -> Option<Ports> {
        self.life.lock().ports
    }

    pub fn state(&self) -> NodeState {
        self.life.lock().state
    }

    pub fn token(&self) -> &str {
        self.secret.first()
    }

    pub fn api(&self) -> Client {
        self.client.at(self.ports().map(|ports| format!("http://{}", ports.api)))
    }

    /// Whether a probe such as `/healthz` answers 200.
    pub async fn passes(&self, probe: &str, within: Duration) -> bool {
        self.api().with_timeout(within).open(http::Method::GET, probe, None).await.is_ok()
    }

    /// Whether `/readyz` answers, and with 503.
    pub async fn is_unready(&self) -> bool {
        let error = self.api().open(http::Method::GET, "/readyz", None).await.err();
        error
            .and_then(|error| error.downcast::<Refused>().ok())
            .is_some_and(|it| it.status == StatusCode::SERVICE_UNAVAILABLE)
    }

    /// The process's resident memory in bytes.
    pub fn resident(&self) -> Option<u64> {
        let (pid, mut system) = (Pid::from_u32(self.life.lock().process.as_ref()?.id()), System::new().ok()?);
        let memory = ProcessRefreshKind::nothing().with_memory();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, memory);
        Some(system.process(pid)?.memory())
    }

    /// Starts the process if it is down, or wakes it if it is paused.
    pub async fn revive(&self) -> anyhow::Result<()> {
        match self.state() {
            NodeState::Down if self.start().await?.is_some() => {
                bail!("{} did not start: see {}", self.name, self.log.display())
            }
            NodeState::Paused => {
                self.signal(Signal::CONT);
                self.enter(&mut self.life.lock(), NodeState::Adrift);
            }
            _ => {}
        }
        Ok(())
    }

    /// Starts a node that is down. If the process ends instead of serving, this gives its exit.
    pub async fn start(&self) -> anyhow::Result<Option<Exit>> {
        let mut command = process::command(std::env::current_exe()?);
        command.args(["serve", "--config"]).arg(&self.config);
        command.env("ONCEWARD_TOKEN", self.token()).env("ONCEWARD_CLUSTER_SECRET", self.token());
        let logged = self.log_lines().len();
        let mut process =
            Process::spawn_piped(command, &self.log).with_context(|| format!("cannot start {}", self.name))?;
        let serving = async {
            loop {
                if let Some(ports) = self.log_lines().iter().skip(logged).find_map(|it| serde_json::from_str(it).ok()) {
                    return ports;
                }
                sleep(POLL).await;
            }
        };
        let ports = tokio::select! {
            ports = timeout(PATIENCE, serving) => ports,
            status = process.exited() => return Ok(Some(self.exit_with(status?))),
        };
        let ports = ports.with_context(|| format!("{} did not start: see {}", self.name, self.log.display()))?;
        let mut life = self.life.lock();
        (life.process, life.ports) = (Some(process), Some(ports));
        self.enter(&mut life, NodeState::Adrift);
        Ok(None)
    }

    fn log_lines(&self) -> Vec<String> {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).lines().map(str::to_owned).collect()
    }

    fn exit_with(&self, status: ExitStatus) -> Exit {
        Exit { status, message: self.log_lines().last().and_then(|line| message(line)).unwrap_or_default() }
    }

    fn signal(&self, signal: Signal) {
        self.life.lock().process.iter().for_each(|process| process.signal(signal));
    }

    /// Sends SIGHUP, and waits until the settings in the file are in force.
    pub async fn reload(&self) -> anyhow::Result<()> {
        let logged = self.log_lines().len();
        self.signal(Signal::HUP);
        let outcome = async || {
            self.log_lines().iter().skip(logged).filter_map(|line| message(line)).find(|it| it.contains("reload"))
        };
        let outcome = until("the node reloads its settings", outcome).await?;
        ensure!(outcome.starts_with("reloaded"), "{} says that {outcome}", self.name);
        Ok(())
    }

    /// Makes the process's disk take no more writes. A later process is not affected.
    pub fn fill_disk(&self) -> anyhow::Result<()> {
        let life = self.life.lock();
        let process = life.process.as_ref().with_context(|| format!("{} is down", self.name))?;
        process.fail_writes().with_context(|| format!("cannot limit the size of {}'s files", self.name))
    }

    pub fn pause(&self) {
        let mut life = self.life.lock();
        if let Some(process) = &life.process {
            process.signal(Signal::STOP);
            self.enter(&mut life, NodeState::Paused);
        }
    }

    /// Sends the signal at once. The future waits for the exit, and gives it if there was a process.
    pub fn end(&self, signal: Signal) -> impl Future<Output = Option<Exit>> {
        self.wait_for(self.life.lock().process.take().inspect(|process| process.signal(signal)))
    }

    /// From now on the process is meant to end by itself. The future waits for that, and kills one that doesn't.
    pub fn exit(&self) -> impl Future<Output = Option<Exit>> {
        self.wait_for(self.life.lock().process.take())
    }

    async fn wait_for(&self, process: Option<Process>) -> Option<Exit> {
        let status = timeout(PATIENCE, process?.exited()).await;
        self.enter(&mut self.life.lock(), NodeState::Down);
        Some(self.exit_with(status.ok()?.ok()?))
    }

    fn enter(&self, life: &mut Life, state: NodeState) {
        if state == NodeState::Down {
            // Its ports may be given to some other program now.
            (life.process, life.ports) = (None, None);
        }
        if std::mem::replace(&mut life.state, state) != state {
            self.recorder.history().states.push(NodeEvent { at: self.recorder.now(), node: self.index, state });
        }
    }

    async fn watch(self: Arc<Self>) {
        loop {
            sleep(Duration::from_millis(80)).await;
            let status = self.api().with_timeout(Duration::from_millis(1500)).get("/v1/status").await;
            let mut life = self.life.lock();
            if let Some(Ok(exit)) = life.process.as_mut().and_then(|process| process.exited().now_or_never()) {
                let what = format!("{} stays up: it ended by itself ({exit}); see {}", self.name, self.log.display());
                self.recorder.expect(false, what);
                self.enter(&mut life, NodeState::Down);
            }
            if let (Ok(status), false) = (status, matches!(life.state, NodeState::Down | NodeState::Paused)) {
                self.enter(&mut life, self.read(&status));
            }
        }
    }

    fn read(&self, status: &Value) -> NodeState {
        let is_own_learner = |member: &Value| member["name"] == self.name && member["role"] == "learner";
        match status["leader"].as_str() {
            Some(leader) if leader == self.name => NodeState::Leader,
            _ if status["draining"] == true => NodeState::Draining,
            None => NodeState::Adrift,
            Some(_) if status["members"].as_array().is_some_and(|all| all.iter().any(is_own_learner)) => {
                NodeState::Learner
            }
            Some(_) => NodeState::Follower,
        }
    }
}
