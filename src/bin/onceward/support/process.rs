//! Child processes of this program that cannot outlive their parent.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

pub use rustix::process::Signal;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, kill_process, setrlimit};
use tokio::process::{Child, ChildStdin, Command};
use tokio::task::{JoinHandle, spawn_blocking};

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
    /// Copies the child's output to its log, if that goes through a pipe.
    copier: Option<JoinHandle<io::Result<u64>>>,
}

impl Process {
    /// Starts a [`command`], appending all that it prints to `log`.
    pub fn spawn(command: Command, log: &Path) -> io::Result<Self> {
        Self::spawn_into(command, open_log(log)?.into())
    }

    /// Like [`spawn`](Self::spawn), but this process writes the log, which goes on after [`Self::fail_writes`].
    pub fn spawn_piped(command: Command, log: &Path) -> io::Result<Self> {
        let ((mut output, pipe), mut log) = (io::pipe()?, open_log(log)?);
        let process = Self::spawn_into(command, pipe.into())?;
        Ok(Self { copier: Some(spawn_blocking(move || io::copy(&mut output, &mut log))), ..process })
    }

    fn spawn_into(mut command: Command, output: OwnedFd) -> io::Result<Self> {
        command.arg("--supervised").stdin(Stdio::piped()).stdout(output.try_clone()?).stderr(output);
        // In a group of its own the child misses the terminal's Ctrl-C, which leaves the order of stopping to the
        // parent; and if it is paused when the parent dies, the kernel wakes it, as it does any orphaned group.
        let mut child = command.process_group(0).kill_on_drop(true).spawn()?;
        // `Child::wait` would close standard input.
        Ok(Self { id: child.id().unwrap_or_default(), _lifeline: child.stdin.take(), child, copier: None })
    }

    pub fn id(&self) -> u32 {
        self.id
    }

    /// `None` once the child has been waited for, since its id may be another process's by then.
    fn pid(&self) -> Option<Pid> {
        Pid::from_raw(self.child.id()?.cast_signed())
    }

    pub fn signal(&self, signal: Signal) {
        if let Some(pid) = self.pid() {
            let _ = kill_process(pid, signal);
        }
    }

    /// Makes the child's every write to a file fail, as on a full disk, by limiting its files to no bytes.
    pub fn fail_writes(&self) -> io::Result<()> {
        match self.pid() {
            #[cfg(target_os = "linux")]
            Some(pid) => {
                let nothing = Rlimit { current: Some(0), maximum: Some(0) };
                Ok(rustix::process::prlimit(Some(pid), Resource::Fsize, nothing).map(drop)?)
            }
            _ => Err(io::Error::other("that needs Linux, and a process that is running")),
        }
    }

    /// Waits until the child has ended and its log is complete. Cancel-safe.
    pub async fn exited(&mut self) -> io::Result<ExitStatus> {
        let status = self.child.wait().await?;
        if let Some(copier) = &mut self.copier {
            let _ = copier.await;
            self.copier = None;
        }
        Ok(status)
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

fn open_log(log: &Path) -> io::Result<File> {
    File::options().create(true).append(true).open(log)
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
