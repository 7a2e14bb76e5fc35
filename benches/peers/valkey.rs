//! A primary and two replicas under `appendfsync always`. A write waits for one replica, which syncs before it answers.

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use redis::aio::MultiplexedConnection;
use redis::{Cmd, Value, cmd};
use tokio::sync::{mpsc, oneshot};

use crate::load::{Client, FINGERPRINT, Work, measure, sharing};
use crate::process::{Process, eventually, free_addresses, port, program};
use crate::store::{CALLERS, Results};

/// Replaces the claim with the record, if the claim is still there.
const COMPLETE: &str = "if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end \
                        redis.call('SET', KEYS[1], ARGV[2], 'PX', 86400000) return 1";

/// All writes that are waiting share one pipeline and one `WAIT`, which is the most that Valkey can give.
#[derive(Clone)]
struct Valkey {
    reads: MultiplexedConnection,
    writes: mpsc::Sender<(Cmd, oneshot::Sender<Value>)>,
    script: Arc<str>,
}

impl Valkey {
    async fn connect(address: &str) -> Result<Self> {
        let config = redis::AsyncConnectionConfig::new().set_response_timeout(None);
        let client = redis::Client::open(format!("redis://{address}"))?;
        let mut link = client.get_multiplexed_async_connection_with_config(&config).await?;
        let script: String = cmd("SCRIPT").arg("LOAD").arg(COMPLETE).query_async(&mut link).await?;
        let ((writes, mut waiting), reads) = (mpsc::channel::<(Cmd, oneshot::Sender<Value>)>(4096), link.clone());
        tokio::spawn(async move {
            let mut batch = Vec::new();
            while waiting.recv_many(&mut batch, 4096).await > 0 {
                let (mut pipeline, mut replies) = (redis::pipe(), Vec::new());
                for (command, reply) in batch.drain(..) {
                    pipeline.add_command(command);
                    replies.push(reply);
                }
                let values: Vec<Value> = pipeline.cmd("WAIT").arg(1).arg(0).query_async(&mut link).await?;
                replies.into_iter().zip(values).for_each(|(reply, value)| drop(reply.send(value)));
            }
            anyhow::Ok(())
        });
        Ok(Self { reads, writes, script: script.into() })
    }

    async fn write(&self, command: Cmd) -> Result<Value> {
        let (reply, value) = oneshot::channel();
        self.writes.send((command, reply)).await.ok().context("the connection failed")?;
        Ok(value.await?)
    }
}

impl Client for Valkey {
    async fn cycle(&mut self, key: &str) -> Result<()> {
        let (mut claim, mut complete) = (cmd("SET"), cmd("EVALSHA"));
        claim.arg(key).arg(&FINGERPRINT[..]).arg("NX").arg("GET").arg("PX").arg(120_000);
        ensure!(self.write(claim).await? == Value::Nil);
        complete.arg(&*self.script).arg(1).arg(key).arg(&FINGERPRINT[..]).arg(super::record());
        ensure!(self.write(complete).await? == Value::Int(1));
        Ok(())
    }

    async fn replay(&mut self, key: &str) -> Result<()> {
        ensure!(cmd("GET").arg(key).query_async::<Vec<u8>>(&mut self.reads).await?.len() > FINGERPRINT.len());
        Ok(())
    }
}

pub async fn run() -> Result<Option<Results>> {
    let Some(server) = program("valkey-server") else { return Ok(None) };
    let (dir, addresses, mut nodes) = (tempfile::tempdir()?, free_addresses(3)?, Vec::new());
    for address in &addresses {
        let mut node = Command::new(&server);
        node.args(["--bind", "127.0.0.1", "--port", port(address), "--appendonly", "yes", "--appendfsync", "always"]);
        node.args(["--save", "", "--repl-diskless-sync-delay", "0", "--dir"]).arg(tempfile::tempdir_in(&dir)?.keep());
        if !nodes.is_empty() {
            node.args(["--replicaof", "127.0.0.1", port(&addresses[0])]);
        }
        nodes.push(Process::spawn(&mut node)?.stop_with(rustix::process::Signal::TERM));
    }
    let connections =
        [eventually(async || Valkey::connect(&addresses[0]).await).await?, Valkey::connect(&addresses[0]).await?];
    let mut admin = connections[0].reads.clone();
    let are_replicas_online = async || {
        let replication: String = cmd("INFO").arg("replication").query_async(&mut admin).await?;
        ensure!(replication.matches("state=online").count() == 2);
        Ok(())
    };
    eventually(are_replicas_online).await?;
    tokio::time::sleep(Duration::from_secs(2)).await;

    let mut results = Results { name: "Valkey", ..Results::default() };
    // Fewest callers first, while the append-only file is small and no rewrite gets in the way.
    for (figure, callers) in results.cycles.iter_mut().zip(CALLERS).rev() {
        for count in 1..=connections.len().min(callers) {
            let name = format!("Valkey: cycles, {callers} callers, {count} connections");
            *figure = figure.best(measure(&name, Work::Cycles, sharing(&connections[..count], callers)).await?);
        }
    }
    results.replays =
        measure("Valkey: pipelined GET, 512 callers", Work::Replays, sharing(&connections[..1], 512)).await?;
    Ok(Some(results))
}
