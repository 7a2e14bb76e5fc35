//! One `onceward serve` process, as users run it, and what it was last seen to be.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use futures_util::FutureExt;
use onceward::Secrets;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};
use tokio::time::{sleep, timeout};

use super::history::{Change, Recorder, State};
use super::{PATIENCE, POLL};
use crate::cli::client::Client;
use crate::cli::process::{self, Process, Signal};

/// The ports that the system gave a process, as its log tells them.
#[derive(Clone, Copy, Deserialize)]
pub struct Ports {
    pub api: SocketAddr,
    pub peer: SocketAddr,
    pub gateway: SocketAddr,
}

pub struct Node {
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
    state: State,
}

pub fn name(index: usize) -> String {
    format!("n{}", index + 1)
}

impl Node {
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
            (scratch.join(&name), Mutex::new(Life { process: None, ports: None, state: State::Down }));
        let node = Arc::new(Self { name, config, data_dir, index, log, secret, client, recorder, life });
        tokio::spawn(node.clone().watch());
        Ok(node)
    }

    pub fn ports(&self) -> Option<Ports> {
        self.life.lock().ports
    }

    pub fn state(&self) -> State {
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
            State::Down => self.start().await?,
            State::Paused => self.life.lock().process.iter().for_each(|process| process.signal(Signal::CONT)),
            _ => return Ok(()),
        }
        self.enter(&mut self.life.lock(), State::Adrift);
        Ok(())
    }

    async fn start(&self) -> anyhow::Result<()> {
        let mut command = process::command(std::env::current_exe()?);
        command.args(["serve", "--config"]).arg(&self.config);
        command.env("ONCEWARD_TOKEN", self.token()).env("ONCEWARD_CLUSTER_SECRET", self.token());
        let logged = fs::metadata(&self.log)?.len() as usize;
        let mut process = Process::spawn(command, &self.log).with_context(|| format!("cannot start {}", self.name))?;
        let serving = async {
            loop {
                let log = fs::read(&self.log).unwrap_or_default();
                let mut lines = log.get(logged..).unwrap_or_default().split(|byte| *byte == b'\n');
                if let Some(ports) = lines.find_map(|line| serde_json::from_slice::<Ports>(line).ok()) {
                    return ports;
                }
                sleep(POLL).await;
            }
        };
        let ports = tokio::select! {
            Ok(ports) = timeout(PATIENCE, serving) => Some(ports),
            _ = timeout(PATIENCE, process.exited()) => None,
        };
        if ports.is_none() {
            bail!("{} did not start: see {}", self.name, self.log.display());
        }
        let mut life = self.life.lock();
        (life.process, life.ports) = (Some(process), ports);
        Ok(())
    }

    pub fn pause(&self) {
        let mut life = self.life.lock();
        if let Some(process) = &life.process {
            process.signal(Signal::STOP);
            self.enter(&mut life, State::Paused);
        }
    }

    /// Sends the signal at once. The future waits for the exit, and gives its status if there was a process.
    pub fn end(&self, signal: Signal) -> impl Future<Output = Option<std::process::ExitStatus>> {
        let process = self.life.lock().process.take().inspect(|process| process.signal(signal));
        async move {
            let status = timeout(PATIENCE, process?.exited()).await;
            self.enter(&mut self.life.lock(), State::Down);
            status.ok()?.ok()
        }
    }

    fn enter(&self, life: &mut Life, state: State) {
        if state == State::Down {
            // Its ports may be given to some other program now.
            (life.process, life.ports) = (None, None);
        }
        if std::mem::replace(&mut life.state, state) != state {
            self.recorder.history().states.push(Change { at: self.recorder.now(), node: self.index, state });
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
                self.enter(&mut life, State::Down);
            }
            if let (Ok(status), false) = (status, matches!(life.state, State::Down | State::Paused)) {
                self.enter(&mut life, self.read(&status));
            }
        }
    }

    fn read(&self, status: &Value) -> State {
        let is_own_learner = |member: &Value| member["name"] == self.name && member["role"] == "learner";
        match status["leader"].as_str() {
            Some(leader) if leader == self.name => State::Leader,
            _ if status["draining"] == true => State::Draining,
            None => State::Adrift,
            Some(_) if status["members"].as_array().is_some_and(|all| all.iter().any(is_own_learner)) => State::Learner,
            Some(_) => State::Follower,
        }
    }
}
