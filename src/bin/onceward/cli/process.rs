//! Child processes of this program that cannot outlive their parent.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

pub use rustix::process::Signal;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, kill_process, setrlimit};
use tokio::process::{Child, ChildStdin, Command};

/// A command for the `onceward` binary at `program`, deaf to the parent's own `ONCEWARD_*` variables.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"ONCEWARD_")) {
        command.env_remove(name);
    }
    command
}

/// A running child. Dropping it kills the child.
pub struct Process {
    child: Child,
    id: u32,
    _lifeline: Option<ChildStdin>,
}

impl Process {
    /// Starts a [`command`], appending all that it prints to `log`.
    pub fn spawn(mut command: Command, log: &Path) -> io::Result<Self> {
        let log = File::options().create(true).append(true).open(log)?;
        command.arg("--supervised").stdin(Stdio::piped()).stdout(log.try_clone()?).stderr(log);
        // In a group of its own the child misses the terminal's Ctrl-C, which leaves the order of stopping to the
        // parent; and if it is paused when the parent dies, the kernel wakes it, as it does any orphaned group.
        let mut child = command.process_group(0).kill_on_drop(true).spawn()?;
        // `Child::wait` would close standard input.
        Ok(Self { id: child.id().unwrap_or_default(), _lifeline: child.stdin.take(), child })
    }

    pub fn id(&self) -> u32 {
        self.id
    }

    /// Does nothing once the child has been waited for, since its id may be another process's by then.
    pub fn signal(&self, signal: Signal) {
        if let Some(pid) = self.child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            let _ = kill_process(pid, signal);
        }
    }

    /// Cancel-safe.
    pub async fn exited(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }

    /// Sends SIGTERM, and SIGKILL if the child is still there after `grace`.
    pub async fn stop(&mut self, grace: Duration) -> io::Result<ExitStatus> {
        self.signal(Signal::TERM);
        if tokio::time::timeout(grace, self.exited()).await.is_err() {
            self.signal(Signal::KILL);
        }
        self.exited().await
    }
}

/// The child's half of the bargain. The parent holds the other end of standard input and never writes to it, so the
/// read ends only when the parent is gone, however it went.
pub fn exit_with_parent() {
    std::thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(1);
    });
}

/// Raises this process's soft limit on open files, often 1,024, as far as the system allows.
pub fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}
