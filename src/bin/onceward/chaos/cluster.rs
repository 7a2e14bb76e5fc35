//! Three nodes, with a relay on every path to, from and between them.
//!
//! Each node's `members` names its own relays to the others, so a relay knows both of its ends. The address that a
//! node gives for itself leads nowhere. Peers that try it fall back on their own `members`, and so can't get round.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use futures_util::future::{join_all, try_join_all};
use onceward::Secrets;
use serde_json::Value;

use super::history::Recorder;
use super::node::{self, NodeProcess};
use super::relay::{Flow, Relay, Valve};
use super::timing::{LEASE, PATIENCE, until};
use crate::support::Client;
use crate::support::process::Signal;

pub const NODES: usize = 3;
pub const CALLER: &str = "chaos-caller";
/// The line of the settings that says who a caller is, until a scenario edits it.
pub const IDENTITY: &str = r#"gateway.caller = "header:chaos-caller""#;

pub struct Cluster {
    pub nodes: Vec<Arc<NodeProcess>>,
    /// For each node, the crowd's way to its gateway.
    pub fronts: Vec<Relay>,
    /// Another way, for the one request that a scenario aims at.
    pub side_doors: Vec<Relay>,
    /// From each node to the upstream.
    pub upstreams: Vec<Relay>,
    /// `links[a][b]` governs all that a says to b, whichever of them dialed.
    links: [[Arc<Valve>; NODES]; NODES],
    own_addresses: Vec<String>,
    /// Each node's settings, all but the [`IDENTITY`].
    fixed_settings: Vec<String>,
}

/// The two nodes beside this one.
pub fn others(node: usize) -> [usize; 2] {
    [(node + 1) % NODES, (node + 2) % NODES]
}

impl Cluster {
    /// Writes the nodes' settings, with `extra` lines of TOML, and starts nothing but the relays.
    pub async fn lay_out(
        (scratch, logs): (&Path, &Path),
        upstream: SocketAddr,
        extra: &str,
        client: &Client,
        recorder: &Arc<Recorder>,
    ) -> anyhow::Result<Self> {
        let secret = Secrets::generate();
        let client = client.clone().with_token(secret.first())?;
        let node = |index| NodeProcess::new(index, (scratch, logs), secret.clone(), client.clone(), recorder.clone());
        let nodes = (0..NODES).map(node).collect::<anyhow::Result<Vec<_>>>()?;
        let links: [[Arc<Valve>; NODES]; NODES] = Default::default();
        let (mut fronts, mut side_doors, mut upstreams, mut own_addresses) = (vec![], vec![], vec![], vec![]);
        let mut fixed_settings = Vec::new();
        for (from, node) in nodes.iter().enumerate() {
            let mut members = Vec::new();
            for (to, peer) in nodes.iter().cloned().enumerate() {
                let target = move || peer.ports().filter(|_| from != to).map(|ports| ports.peer);
                let relay = Relay::start(target, links[from][to].clone(), links[to][from].clone()).await?;
                own_addresses.extend((from == to).then(|| relay.address.to_string()));
                members.push(format!("{}={}", node::name(to), relay.address));
            }
            for doors in [&mut fronts, &mut side_doors] {
                let node = node.clone();
                doors.push(Relay::to(move || node.ports().map(|ports| ports.gateway)).await?);
            }
            let upstream = Relay::to(move || Some(upstream)).await?;
            fixed_settings.push(settings(&node.name, &members, upstream.address) + extra);
            upstreams.push(upstream);
        }
        let cluster = Self { nodes, fronts, side_doors, upstreams, links, own_addresses, fixed_settings };
        (0..NODES).try_for_each(|node| cluster.configure(node, IDENTITY))?;
        Ok(cluster)
    }

    /// Writes the node's settings, with these lines of TOML in place of the [`IDENTITY`].
    pub fn configure(&self, node: usize, identity: &str) -> std::io::Result<()> {
        fs::write(&self.nodes[node].config, format!("{}\n{identity}\n", self.fixed_settings[node]))
    }

    /// The valves on all that one of `from` says to one of `to`.
    pub fn valves(&self, from: &[usize], to: &[usize]) -> Vec<Arc<Valve>> {
        from.iter().flat_map(|&a| to.iter().filter(move |&&b| a != b).map(move |&b| self.links[a][b].clone())).collect()
    }

    /// The valves in both directions between two groups.
    pub fn between(&self, these: &[usize], those: &[usize]) -> Vec<Arc<Valve>> {
        [self.valves(these, those), self.valves(those, these)].concat()
    }

    pub fn all_links(&self) -> Vec<Arc<Valve>> {
        self.links.concat()
    }

    pub fn open_valves(&self) {
        let relays = self.fronts.iter().chain(&self.side_doors).chain(&self.upstreams);
        let valves = relays.flat_map(|relay| [&relay.there, &relay.back]).chain(self.links.iter().flatten());
        valves.for_each(|valve| valve.set(Flow::Open));
    }

    pub async fn revive(&self) -> anyhow::Result<()> {
        try_join_all(self.nodes.iter().map(|node| node.revive())).await.map(drop)
    }

    /// Starts a new cluster, and leaves no connection on a relay that is meant for another pair of nodes.
    pub async fn form(&self) -> anyhow::Result<()> {
        self.revive().await?;
        // The founder enters the others under its own relays' addresses, until they correct them.
        let is_corrected = |status: &Value| {
            let members = status["members"].as_array().map(Vec::as_slice).unwrap_or_default();
            members.iter().map(|member| member["address"].as_str()).eq(self.own_addresses.iter().map(|it| Some(&**it)))
        };
        let formed = async || self.statuses("").await.iter().all(is_corrected).then_some(());
        until("the nodes form a cluster", formed).await?;
        self.all_links().iter().for_each(|valve| valve.sever());
        self.leader().await.map(drop)
    }

    /// Waits until all three vote under one leader, and names it.
    pub async fn leader(&self) -> anyhow::Result<usize> {
        let is_voter = |member: &Value| member["role"] != "learner" && member["reachable"] == true;
        let agreed = async || {
            let statuses = self.statuses("").await;
            let leader = self.nodes.iter().position(|node| statuses.iter().all(|it| it["leader"] == node.name))?;
            let members = statuses[leader]["members"].as_array()?;
            (members.len() == NODES && members.iter().all(is_voter)).then_some(leader)
        };
        until("all three nodes vote under one leader", agreed).await
    }

    /// How many claims the cluster has granted, by this node's copy.
    pub async fn grants(&self, node: usize) -> anyhow::Result<u64> {
        self.nodes[node].api().get("/v1/status").await?["totals"]["fence"].as_u64().context("the status has no fence")
    }

    /// The replicas' digests, once they agree or it is clear that they won't.
    pub async fn digests(&self) -> Vec<Option<String>> {
        let mut digests = Vec::new();
        let agree = async || {
            let statuses = self.statuses("?digest=true").await;
            digests = statuses.iter().map(|status| status["digest"].as_str().map(str::to_owned)).collect();
            digests.iter().all(|digest| digest.is_some() && *digest == digests[0]).then_some(())
        };
        let _ = until("the replicas agree", agree).await;
        digests
    }

    async fn statuses(&self, query: &str) -> Vec<Value> {
        let path = format!("/v1/status{query}");
        let status =
            async |node: &Arc<NodeProcess>| node.api().with_timeout(PATIENCE).get(&path).await.unwrap_or_default();
        join_all(self.nodes.iter().map(status)).await
    }

    pub async fn stop(&self) {
        join_all(self.nodes.iter().map(|node| node.end(Signal::KILL))).await;
    }
}

fn settings(name: &str, members: &[String], upstream: SocketAddr) -> String {
    format!(
        r#"name = "{name}"
data-dir = "{name}"
api = "127.0.0.1:0"
peer = "127.0.0.1:0"
members = {members:?}
lease = "{LEASE:?}"
log-format = "json"
gateway.listen = "127.0.0.1:0"
gateway.upstream = "http://{upstream}"
"#
    )
}
