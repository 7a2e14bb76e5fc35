//! Child processes, and what they use.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};

/// Stopped when it is dropped.
pub struct Process {
    child: Child,
    stop_with: Signal,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        let child =
            command.stdin(Stdio::null()).stdout(Stdio::null()).spawn().with_context(|| format!("{command:?}"))?;
        Ok(Self { child, stop_with: Signal::KILL })
    }

    /// For a server that must be left to stop its own workers.
    pub fn stop_with(mut self, signal: Signal) -> Self {
        self.stop_with = signal;
        self
    }

    pub fn resident(&self) -> Result<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).context("no VmRSS")?;
        Ok(line.trim_end_matches("kB").trim().parse::<u64>()? * 1024)
    }

    /// The processor time of the threads that it has now.
    pub fn cpu(&self) -> Result<Duration> {
        let mut total = 0;
        for thread in std::fs::read_dir(format!("/proc/{}/task", self.child.id()))? {
            let stats = std::fs::read_to_string(thread?.path().join("schedstat"))?;
            total += stats.split(' ').next().context("empty schedstat")?.parse::<u64>()?;
        }
        Ok(Duration::from_nanos(total))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.child), self.stop_with);
        let _ = self.child.wait();
    }
}

/// Loopback addresses that were free a moment ago.
pub fn free_addresses(count: usize) -> Result<Vec<String>> {
    let ports: Vec<_> = (0..count).map(|_| TcpListener::bind("127.0.0.1:0")).collect::<Result<_, _>>()?;
    ports.iter().map(|port| Ok(port.local_addr()?.to_string())).collect()
}

pub fn port(address: &str) -> &str {
    address.rsplit(':').next().unwrap_or(address)
}

/// A peer's program, in `$PEERS` or on the path.
pub fn program(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::var_os("PEERS").map(PathBuf::from).into_iter().chain(std::env::split_paths(&path));
    let found = folders.map(|folder| folder.join(name)).find(|program| program.exists());
    if found.is_none() {
        println!("{name} is not installed, so what needs it is skipped; benches/run installs the peers");
    }
    found
}

pub fn disk_use(path: &Path) -> u64 {
    let size = |entry: std::fs::DirEntry| match entry.metadata() {
        Ok(folder) if folder.is_dir() => disk_use(&entry.path()),
        file => file.map_or(0, |file| file.len()),
    };
    std::fs::read_dir(path).into_iter().flatten().flatten().map(size).sum()
}

/// Tries until it succeeds, for two minutes at most.
pub async fn eventually<T>(mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match attempt().await {
            Ok(value) => return Ok(value),
            Err(error) if began.elapsed() > Duration::from_secs(120) => {
                bail!("still failing after two minutes: {error}")
            }
            Err(_) => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    }
}
