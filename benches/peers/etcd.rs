//! Three members with default settings, called over gRPC at the leader.
//!
//! The few messages are declared here, since etcd's client crates need `protoc` to build.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::{BufMut, Bytes};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::TokioExecutor;
use prost::Message;

use crate::clients::{Http, connect};
use crate::load::{self, Client, FINGERPRINT, Work, measure, sharing};
use crate::process::{Process, eventually, free_addresses, program};
use crate::store::{CALLERS, KILLS, Results, failover};

macro_rules! messages {
    ($($name:ident { $($field:ident: $type:ty = ($($layout:tt)*)),* })*) => {
        $(#[derive(Clone, Message)] struct $name { $(#[prost($($layout)*)] $field: $type),* })*
    };
}

messages! {
    Lease { ttl: i64 = (int64, tag = "1"), id: i64 = (int64, tag = "2") }
    Range { key: String = (string, tag = "1"), serializable: bool = (bool, tag = "7") }
    Put { key: String = (string, tag = "1"), value: Vec<u8> = (bytes = "vec", tag = "2"), lease: i64 = (int64, tag = "3") }
    Operation { range: Option<Range> = (message, optional, tag = "1"), put: Option<Put> = (message, optional, tag = "2") }
    Compare { target: i32 = (int32, tag = "2"), key: String = (string, tag = "3"), modified: Option<i64> = (int64, optional, tag = "6") }
    Txn {
        when: Option<Compare> = (message, optional, tag = "1"),
        then: Option<Operation> = (message, optional, tag = "2"),
        otherwise: Option<Operation> = (message, optional, tag = "3")
    }
    Header { revision: i64 = (int64, tag = "3") }
    Written { header: Option<Header> = (message, optional, tag = "1"), succeeded: bool = (bool, tag = "2") }
    Found { count: i64 = (int64, tag = "4") }
    Ignored {}
}

const LEASE: i64 = 1;
/// `Compare.target` for a key's last modification, whose revision is 0 if the key is absent.
const MODIFIED: i32 = 2;

#[derive(Clone)]
struct Etcd(SendRequest<Full<Bytes>>);

impl Etcd {
    async fn connect(address: &str) -> Result<Self> {
        let (sender, connection) = http2::handshake(TokioExecutor::new(), connect(address).await?).await?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    async fn call<T: Message + Default>(&mut self, method: &str, message: impl Message) -> Result<T> {
        let mut body = vec![0];
        body.put_u32(message.encoded_len() as u32);
        message.encode(&mut body)?;
        let request = http::Request::post(format!("http://etcd/etcdserverpb.{method}")).header("te", "trailers");
        let response =
            self.0.send_request(request.header("content-type", "application/grpc").body(body.into())?).await?;
        let body = response.into_body().collect().await?.to_bytes();
        Ok(T::decode(body.get(5..).with_context(|| format!("{method} failed"))?)?)
    }

    /// Writes the value if the key was last changed at that revision, and returns the new one.
    async fn swap(&mut self, key: &str, revision: i64, value: Vec<u8>) -> Result<i64> {
        let read = Operation { range: Some(Range { key: key.into(), serializable: false }), put: None };
        let txn = Txn {
            when: Some(Compare { target: MODIFIED, key: key.into(), modified: Some(revision) }),
            then: Some(Operation { range: None, put: Some(Put { key: key.into(), value, lease: LEASE }) }),
            otherwise: (revision == 0).then_some(read),
        };
        let written: Written = self.call("KV/Txn", txn).await?;
        Ok(written.header.filter(|_| written.succeeded).context("the comparison failed")?.revision)
    }
}

impl Client for Etcd {
    async fn cycle(&mut self, key: &str) -> Result<()> {
        let claimed = self.swap(key, 0, FINGERPRINT.into()).await?;
        self.swap(key, claimed, super::record()).await.map(drop)
    }

    async fn replay(&mut self, key: &str) -> Result<()> {
        ensure!(self.call::<Found>("KV/Range", Range { key: key.into(), serializable: true }).await?.count == 1);
        Ok(())
    }
}

async fn leader(clients: &[String]) -> Result<usize> {
    let mut leader = None;
    for (node, address) in clients.iter().enumerate() {
        let mut http = Http::connect(address, "").await?;
        http.call("/health", None).await?;
        if String::from_utf8_lossy(&http.call("/metrics", None).await?).contains("\netcd_server_is_leader 1") {
            leader = Some(node);
        }
    }
    leader.context("etcd has no leader")
}

pub async fn run() -> Result<Option<Results>> {
    let Some(server) = program("etcd") else { return Ok(None) };
    let (dir, mut clients) = (tempfile::tempdir()?, free_addresses(6)?);
    let peers = clients.split_off(3);
    let members: Vec<_> = peers.iter().enumerate().map(|(node, peer)| format!("n{node}=http://{peer}")).collect();
    let launch = |node: usize| {
        let (client, peer) = (format!("http://{}", clients[node]), format!("http://{}", peers[node]));
        let mut etcd = Command::new(&server);
        etcd.args(["--name", &format!("n{node}"), "--initial-cluster", &members.join(","), "--log-level", "error"]);
        etcd.args(["--listen-client-urls", &client, "--advertise-client-urls", &client, "--listen-peer-urls", &peer]);
        etcd.args(["--initial-advertise-peer-urls", &peer, "--quota-backend-bytes", "8000000000"]);
        Process::spawn(etcd.current_dir(&dir).stderr(Stdio::null())).map(Some)
    };
    let mut nodes = (0..3).map(launch).collect::<Result<Vec<_>>>()?;
    let first_leader = &clients[eventually(async || leader(&clients).await).await?];
    let mut connections = futures_util::future::try_join_all((0..4).map(|_| Etcd::connect(first_leader))).await?;
    connections[0].call::<Ignored>("Lease/LeaseGrant", Lease { ttl: 86_400, id: LEASE }).await?;

    let mut results = Results { name: "etcd", ..Results::default() };
    for (figure, callers) in results.cycles.iter_mut().zip(CALLERS).rev() {
        for count in [1, 4].into_iter().filter(|count| *count == 1 || callers == 512) {
            let name = format!("etcd: cycles, {callers} callers, {count} connections");
            *figure = figure.best(measure(&name, Work::Cycles, sharing(&connections[..count], callers)).await?);
        }
    }
    results.replays = measure("etcd: local reads, 512 callers", Work::Replays, sharing(&connections[..1], 512)).await?;

    let mut stalls = Vec::new();
    for _ in 0..KILLS {
        let old = eventually(async || leader(&clients).await).await?;
        let (mut survivor, killed) = (Etcd::connect(&clients[(old + 1) % 3]).await?, Instant::now());
        nodes[old] = None;
        // etcd drops a write that it forwarded to a dead leader, so a client must give up and try again.
        eventually(async || {
            tokio::time::timeout(Duration::from_millis(30), survivor.cycle(&load::fresh_key())).await?
        })
        .await?;
        stalls.push(killed.elapsed());
        nodes[old] = launch(old)?;
    }
    results.failover = failover("etcd", stalls);
    Ok(Some(results))
}
