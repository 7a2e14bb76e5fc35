//! The test bed that a scenario works with: the cluster, the clients, the tap, and faults that record themselves.

use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures_util::future::join_all;
use indicatif::ProgressBar;
use parking_lot::Mutex;
use rand::RngExt;
use rand::rngs::StdRng;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::cluster::Cluster;
use super::history::{ClientAnswer, Fault, FaultKind, KeyHistory, Recorder};
use super::node;
use super::relay::{Flow, Valve};
use super::tap::Tap;
use super::timing::{PATIENCE, until};
use super::traffic::{ClientBehaviour, Traffic};
use crate::support::process::Signal;

pub struct TestBed {
    pub cluster: Arc<Cluster>,
    pub traffic: Arc<Traffic>,
    pub tap: Arc<Tap>,
    pub recorder: Arc<Recorder>,
    /// Only scenarios draw from it, so that a seed gives the same faults however the traffic goes.
    pub rng: Mutex<StdRng>,
    pub progress: ProgressBar,
}

/// Such as `n1 and n3`.
pub fn names(nodes: &[usize]) -> String {
    match nodes {
        [_, _, _] => "all three".to_owned(),
        _ => nodes.iter().map(|index| node::name(*index)).collect::<Vec<_>>().join(" and "),
    }
}

impl TestBed {
    pub fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.rng.lock().random_range(0..choices.len())]
    }

    /// Lets a fault last for a second or so.
    pub async fn linger(&self) {
        sleep(Duration::from_millis(self.pick(&[500, 800, 1100, 1400]))).await;
    }

    pub fn say(&self, line: &str) {
        let seconds = Duration::from_micros(self.recorder.now()).as_secs_f64();
        self.progress.suspend(|| eprintln!("{seconds:7.1}s  {line}"));
    }

    /// Records a fault, which lasts until the next [`mend`](Self::mend). `inject` says whether it was seen to bite.
    pub async fn fault(&self, kind: FaultKind, what: String, inject: impl Future<Output = bool>) {
        self.say(&what);
        let index = {
            let faults = &mut self.recorder.history().faults;
            faults.push(Fault { kind, what, start: self.recorder.now(), end: None, fired: false });
            faults.len() - 1
        };
        let fired = inject.await;
        self.recorder.history().faults[index].fired = fired;
    }

    /// `kill -9`, to all of them at once. `when` ends the fault's description.
    pub async fn kill(&self, nodes: &[usize], when: &str) {
        let kill = async {
            let exits = join_all(nodes.iter().map(|node| self.cluster.nodes[*node].end(Signal::KILL))).await;
            exits.into_iter().all(|exit| exit.and_then(|exit| exit.status.signal()) == Some(Signal::KILL.as_raw()))
        };
        self.fault(FaultKind::Process, format!("kill -9 {}{when}", names(nodes)), kill).await;
    }

    pub async fn pause(&self, node: usize, when: &str) {
        let pause = async {
            let node = &self.cluster.nodes[node];
            node.pause();
            // The threads of a process on a busy machine take a moment to stop.
            let is_frozen = async || (!node.passes("/livez", Duration::from_millis(200)).await).then_some(());
            node.ports().is_some() && until("the node freezes", is_frozen).await.is_ok()
        };
        self.fault(FaultKind::Process, format!("pause {}{when}", names(&[node])), pause).await;
    }

    /// Kills them, and deletes their data directories.
    pub async fn wipe(&self, nodes: &[usize]) {
        let wipe = async {
            let nodes = || nodes.iter().map(|node| &self.cluster.nodes[*node]);
            join_all(nodes().map(|node| node.end(Signal::KILL))).await;
            nodes().all(|node| std::fs::remove_dir_all(&node.data_dir).is_ok())
        };
        self.fault(FaultKind::Disk, format!("wipe {}", names(nodes)), wipe).await;
    }

    /// Sets the valves, and waits until some bytes have met one.
    pub async fn hinder(&self, valves: &[Arc<Valve>], flow: Flow, what: String) {
        let hinder = async {
            let hindered = || valves.iter().map(|valve| valve.hindered()).sum::<u64>();
            let before = hindered();
            valves.iter().for_each(|valve| valve.set(flow));
            until("bytes meet the fault", async || (hindered() > before).then_some(())).await.is_ok()
        };
        self.fault(FaultKind::Network, what, hinder).await;
    }

    /// Ends the faults of the network, and no others.
    pub fn reconnect(&self) {
        self.cluster.open_valves();
        let (now, mut history) = (self.recorder.now(), self.recorder.history());
        for fault in history.faults.iter_mut().filter(|fault| fault.kind == FaultKind::Network) {
            fault.end.get_or_insert(now);
        }
    }

    /// Ends every fault, waits until all three nodes vote again, and names the leader.
    pub async fn mend(&self) -> anyhow::Result<usize> {
        self.cluster.open_valves();
        self.cluster.revive().await?;
        let now = self.recorder.now();
        self.recorder.history().faults.iter_mut().for_each(|fault| fault.end = fault.end.or(Some(now)));
        self.cluster.leader().await
    }

    /// A new key that the report will show, with what was done to it.
    pub fn aim(&self, what: impl Into<String>) -> usize {
        self.traffic.new_key(Some(what.into()))
    }

    /// Sends the key's request once, by the side door, while the scenario goes on.
    pub fn send(&self, key: usize, node: usize) -> AbortOnDropHandle<ClientAnswer> {
        let (traffic, manner) =
            (self.traffic.clone(), ClientBehaviour { is_aimed: true, ..ClientBehaviour::default() });
        AbortOnDropHandle::new(tokio::spawn(async move { traffic.call(key, node, manner).await }))
    }

    /// Retries at this one node, until it says something of the key itself.
    pub async fn ask(&self, key: usize, node: usize, manner: ClientBehaviour) -> anyhow::Result<ClientAnswer> {
        let is_telling = |answer: &ClientAnswer| {
            !matches!(answer, ClientAnswer::Refused(_) | ClientAnswer::Silence | ClientAnswer::Down)
        };
        until("a node answers for a key", async || Some(self.traffic.call(key, node, manner).await).filter(is_telling))
            .await
    }

    /// Retries, starting at this node, until the key has its result.
    pub async fn finish(&self, key: usize, node: usize) -> anyhow::Result<ClientAnswer> {
        let answer = timeout(PATIENCE, self.traffic.retry(key, node, ClientBehaviour::default())).await;
        answer.with_context(|| format!("key {key} never got a result"))
    }

    /// Sends a new key to this one node, which must run it and store its result.
    pub async fn expect_service(&self, node: usize, what: &str) -> anyhow::Result<usize> {
        let key = self.traffic.new_key(None);
        self.expect_result(key, node, what).await.map(|()| key)
    }

    /// Retries at this one node, which must give the key's result.
    pub async fn expect_result(&self, key: usize, node: usize, what: &str) -> anyhow::Result<()> {
        let served = async || self.traffic.call(key, node, ClientBehaviour::default()).await.result();
        until(what, served).await?;
        self.recorder.expect(true, what);
        Ok(())
    }

    /// Sends a new key to a node that has no quorum. It must be refused and not run. The caller finishes it later.
    pub async fn expect_no_quorum(&self, node: usize, what: &str) -> anyhow::Result<usize> {
        let key = self.aim(what);
        let is_refused = self.send(key, node).await?.is_refusal(onceward::Code::StoreUnavailable);
        self.recorder.expect(is_refused && self.attempts(key).is_empty(), what);
        Ok(key)
    }

    /// The attempt that each of the key's runs was told it was.
    pub fn attempts(&self, key: usize) -> Vec<u32> {
        self.recorder.history().keys[key].runs.iter().map(|run| run.attempt).collect()
    }

    /// Expects that no key from this one on has had its work done twice.
    pub fn expect_no_reruns(&self, first_key: usize) {
        let reruns: usize = self.recorder.history().keys[first_key..].iter().map(KeyHistory::reruns).sum();
        self.recorder.expect(reruns == 0, "no key runs twice");
    }

    /// Waits until the crowd has finished this many more keys.
    pub async fn let_finish(&self, keys: usize) -> anyhow::Result<()> {
        let from = self.recorder.history().keys.len();
        let finished = || self.recorder.history().keys[from..].iter().filter_map(|key| key.first_result()).count();
        until("clients get results", async || (finished() >= keys).then_some(())).await
    }
}
