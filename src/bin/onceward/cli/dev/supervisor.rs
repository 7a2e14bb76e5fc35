//! Keeps one of `dev`'s nodes running.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Context;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::layout::NodeLayout;
use crate::support::process::{self, Process, Signal};

/// Long enough to see the cluster carry on without the node.
const RESTART_DELAY: Duration = Duration::from_secs(3);
const STOP_GRACE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Supervisor {
    pub node: NodeLayout,
    /// Found once: after a rebuild, the running binary's own path reads "(deleted)".
    program: PathBuf,
    state: Arc<ProcessState>,
}

#[derive(Default)]
struct ProcessState {
    pid: Mutex<Option<u32>>,
    kill: Notify,
    restarts: AtomicBool,
}

impl Supervisor {
    /// Starts the node. Its task in `tasks` ends when the node has stopped, after `ending` is cancelled.
    pub fn start(node: NodeLayout, tasks: &mut JoinSet<()>, ending: CancellationToken) -> anyhow::Result<Self> {
        let supervisor = Self { node, program: std::env::current_exe()?, state: Arc::default() };
        let (kept, mut process) = (supervisor.clone(), supervisor.spawn()?);
        tasks.spawn(async move {
            ending.run_until_cancelled(kept.keep(&mut process)).await;
            let _ = process.stop(STOP_GRACE).await;
        });
        Ok(supervisor)
    }

    /// From now on the node is started again whenever it dies. Before, its death means that `dev` cannot start.
    pub fn keep_alive(&self) {
        self.state.restarts.store(true, Relaxed);
    }

    /// `None` while the node is down.
    pub fn pid(&self) -> Option<u32> {
        *self.state.pid.lock()
    }

    /// `kill -9`, if the node is up.
    pub fn kill(&self) {
        self.state.kill.notify_waiters();
    }

    fn spawn(&self) -> anyhow::Result<Process> {
        let mut command = process::command(&self.program);
        command.args(["serve", "--config"]).arg(&self.node.config);
        let process = Process::spawn(command, &self.node.log);
        let process = process.with_context(|| format!("cannot start {}", self.node.name))?;
        *self.state.pid.lock() = Some(process.id());
        Ok(process)
    }

    async fn keep(&self, process: &mut Process) {
        let name = &self.node.name;
        loop {
            let status = tokio::select! {
                status = process.exited() => status,
                () = self.state.kill.notified() => {
                    process.signal(Signal::KILL);
                    process.exited().await
                }
            };
            *self.state.pid.lock() = None;
            if !self.state.restarts.load(Relaxed) {
                return;
            }
            let cause = match status {
                Ok(status) if status.code() == Some(1) => self.node.last_words(),
                Ok(status) => status.to_string(),
                Err(error) => error.to_string(),
            };
            say(&format!("{name} (pid {}) died: {cause}. Restarting it in {RESTART_DELAY:?}.", process.id()));
            *process = loop {
                tokio::time::sleep(RESTART_DELAY).await;
                match self.spawn() {
                    Ok(process) => break process,
                    Err(error) => say(&format!("{error:#}")),
                }
            };
            say(&format!("{name} is back: pid {}", process.id()));
        }
    }
}

/// A closed terminal is no reason to panic while there are children to stop.
pub(super) fn say(text: &str) {
    let _ = writeln!(std::io::stdout(), "{text}");
}
