//! A primary and two standbys, of which any one must have synced a commit.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Result, ensure};
use rustix::process::{Signal, geteuid};
use tokio_postgres::{NoTls, Statement};

use crate::load::{Client, FINGERPRINT, RESPONSE, Work, measure, sharing};
use crate::process::{Process, eventually, free_addresses, port, program};
use crate::store::{CALLERS, Results};

const NOBODY: u32 = 65534;
const TABLE: &str = r#"create table keys (key text collate "C" primary key, fingerprint bytea, response bytea,
                       created timestamptz default now()) with (fillfactor = 30)"#;

#[derive(Clone)]
struct Postgres {
    db: Arc<tokio_postgres::Client>,
    claim: Statement,
    complete: Statement,
    read: Statement,
}

async fn open(address: &str) -> Result<tokio_postgres::Client> {
    let (db, connection) = tokio_postgres::connect(&format!("postgres://bench@{address}/postgres"), NoTls).await?;
    tokio::spawn(connection);
    Ok(db)
}

impl Postgres {
    async fn connect(address: &str) -> Result<Self> {
        let db = open(address).await?;
        let claim = db.prepare("insert into keys (key, fingerprint) values ($1, $2) on conflict do nothing").await?;
        let complete = db.prepare("update keys set response = $2 where key = $1 and response is null").await?;
        let read = db.prepare("select fingerprint, response from keys where key = $1").await?;
        Ok(Self { db: Arc::new(db), claim, complete, read })
    }
}

impl Client for Postgres {
    async fn cycle(&mut self, key: &str) -> Result<()> {
        ensure!(self.db.execute(&self.claim, &[&key, &&FINGERPRINT[..]]).await? == 1);
        ensure!(self.db.execute(&self.complete, &[&key, &&RESPONSE[..]]).await? == 1);
        Ok(())
    }

    async fn replay(&mut self, key: &str) -> Result<()> {
        Ok(self.db.query_one(&self.read, &[&key]).await.map(drop)?)
    }
}

pub async fn run() -> Result<Option<Results>> {
    let Some(server) = program("postgres") else { return Ok(None) };
    let (dir, addresses) = (tempfile::tempdir()?, free_addresses(3)?);
    let command = |name: &str| {
        let mut command = Command::new(server.with_file_name(name));
        // PostgreSQL refuses to run as root.
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.current_dir(&dir).stderr(std::process::Stdio::null());
        command
    };
    let serve = |address: &str| {
        let mut node = command("postgres");
        node.args(["-D", port(address), "-p", port(address), "-h", "127.0.0.1", "-k", "", "-c", "max_connections=200"]);
        anyhow::Ok(
            Process::spawn(node.args(["-c", "shared_buffers=1GB", "-c", "max_wal_size=8GB"]))?.stop_with(Signal::QUIT),
        )
    };
    std::fs::set_permissions(&dir, PermissionsExt::from_mode(0o777))?;
    let primary = &addresses[0];
    ensure!(command("initdb").args(["-D", port(primary), "-U", "bench", "-A", "trust"]).output()?.status.success());
    let mut nodes = vec![serve(primary)?];
    let admin = eventually(async || open(primary).await).await?;
    admin.batch_execute(TABLE).await?;
    for standby in &addresses[1..] {
        let mut copy = command("pg_basebackup");
        copy.args(["-h", "127.0.0.1", "-p", port(primary), "-U", "bench", "-D", port(standby), "-R", "-c", "fast"]);
        ensure!(copy.status()?.success(), "pg_basebackup failed");
        nodes.push(serve(standby)?);
    }
    admin.batch_execute("alter system set synchronous_standby_names = 'ANY 1 (*)'").await?;
    admin.batch_execute("select pg_reload_conf()").await?;
    let are_standbys_ready = async || {
        ensure!(admin.query("select 1 from pg_stat_replication where sync_state = 'quorum'", &[]).await?.len() == 2);
        Ok(())
    };
    eventually(are_standbys_ready).await?;

    let connections = futures_util::future::try_join_all((0..128).map(|_| Postgres::connect(primary))).await?;
    let mut results = Results { name: "PostgreSQL", ..Results::default() };
    for (figure, callers) in results.cycles.iter_mut().zip(CALLERS).rev() {
        for count in [1, 64, 128].into_iter().filter(|count| (callers / 8..=callers).contains(count)) {
            let name = format!("PostgreSQL: cycles, {callers} callers, {count} connections");
            *figure = figure.best(measure(&name, Work::Cycles, sharing(&connections[..count], callers)).await?);
        }
    }
    results.replays =
        measure("PostgreSQL: selects, 512 callers", Work::Replays, sharing(&connections[..2], 512)).await?;
    Ok(Some(results))
}
