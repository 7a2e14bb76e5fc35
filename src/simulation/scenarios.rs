//! Runs that follow a script, for what chance seldom comes to.

use std::path::Path;
use std::rc::Rc;

use super::clients::{self, Clients, HOUR, claim};
use super::cluster::{Cluster, Server};
use super::disk::{Blast, Fuse};
use super::journal::{Check, Journal, pass, require, until};
use super::plan::{PATIENCE, Plan};
use super::probes::Probes;
use super::run::simulate;
use super::{faults, story};
use crate::raft::protocol::AdminRequest;
use crate::raft::{Member, NodeId};
use crate::record::{Action, KeyState, Outcome, StoredResponse};

pub(super) fn assert_clean(journal: &Journal) {
    assert!(journal.failures.is_empty(), "{}\n{:#?}", journal.trace.join("\n"), journal.failures);
}

pub(super) fn follower(cluster: &Cluster) -> Rc<Server> {
    cluster.machines().into_iter().find(|it| it.name != cluster.leader().unwrap().name).unwrap()
}

pub(super) fn three_nodes(plan: &mut Plan) {
    (plan.size, plan.memory_limit, plan.disk_limit) = (3, 1 << 30, 1 << 30);
}

#[test]
fn slow_syncs_cause_no_election() {
    let story = async |clients: &Rc<Clients>| {
        let cluster = &clients.cluster;
        let terms = || cluster.nodes().iter().map(|it| it.core.inspect(|raft| raft.current_term)).collect::<Vec<_>>();
        story::await_whole(cluster).await;
        let before = terms();
        story::under_traffic(clients, pass(10_000)).await;
        require(Check::NoNeedlessElection, terms() == before, || format!("terms {before:?} became {:?}", terms()));
    };
    for (seed, size) in [(0, 3), (1, 3), (2, 5)] {
        assert_clean(&simulate(seed, |plan| (plan.size, plan.has_slow_disks) = (size, true), story));
    }
}

#[test]
fn time_stands_still_without_a_quorum() {
    const OUTAGE: u64 = 20_000;
    for outage in ["partition", "pause", "blackout"] {
        let story = async |clients: &Rc<Clients>| {
            let cluster = &clients.cluster;
            story::await_whole(cluster).await;
            let granted = clients.send(&clients::claim(0, 1, 5000, HOUR, 0), None).await;
            assert!(matches!(granted, Some(Outcome::Granted(_))), "{granted:?}");
            let (machines, nodes) = (cluster.machines(), cluster.nodes());
            match outage {
                "pause" => nodes.iter().for_each(|node| node.process.pause()),
                "blackout" => machines.iter().for_each(|machine| machine.cut_power(OUTAGE)),
                _ => {}
            }
            faults::cut(cluster, faults::routes(cluster, |_, _| outage == "partition"), OUTAGE).await;
            nodes.iter().for_each(|node| node.process.resume());
            for expected in [KeyState::InFlight, KeyState::Unknown] {
                let found = clients.command(0, Action::Lookup).await;
                assert!(matches!(&found, Some(Outcome::Found(it)) if it.state == expected), "{outage}: {found:?}");
                pass(6000).await;
            }
        };
        assert_clean(&simulate(0, three_nodes, story));
    }
}

#[test]
fn a_claim_that_is_granted_unheard_is_withdrawn() {
    let story = async |clients: &Rc<Clients>| {
        let (cluster, probes) = (&clients.cluster, Probes::default());
        story::await_whole(cluster).await;
        let follower = follower(cluster);
        clients.send(&clients::claim(0, 1, HOUR, HOUR, 0), follower.node()).await;
        (0..6).for_each(|_| probes.send(clients, follower.node().unwrap()));
        faults::cut(cluster, faults::routes(cluster, |_, to| to == follower.name), 6000).await;
        let grants = cluster.leader().unwrap().node().unwrap().core.table.stats().fence;
        assert!(grants > 2, "the leader granted none of the probes");
        probes.check(clients).await;
    };
    assert_clean(&simulate(0, three_nodes, story));
}

/// The wall clock can't be stepped from here, so this shows that no step could reach a lease or a retention.
#[test]
fn only_a_restore_reads_the_wall_clock() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut unread = Vec::from(["record", "table", "store", "raft", "node", "wire"].map(|part| source.join(part)));
    let mut readers = Vec::new();
    while let Some(path) = unread.pop() {
        if path.is_dir() {
            unread.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if std::fs::read_to_string(&path).unwrap().contains("SystemTime") {
            readers.push(path);
        }
    }
    assert_eq!(readers, [source.join("node/membership/formation.rs")]);
}

#[test]
fn a_frame_whose_sync_failed_leaves_no_hole_after_a_power_cut() {
    let story = async |clients: &Rc<Clients>| {
        let machine = &clients.cluster.machines()[0];
        let faults = async {
            story::await_traffic(clients).await;
            machine.disk.lock().fuse = Some(Fuse { changes_left: 0, spares_frames: false, blast: Blast::FailedSync });
            pass(1000).await;
            machine.cut_power(0);
        };
        story::under_traffic(clients, faults).await;
    };
    for seed in 0..10 {
        assert_clean(&simulate(seed, |plan| (plan.size, plan.snapshot_bytes) = (1, 1 << 20), story));
    }
}

#[test]
fn a_learner_that_loses_its_place_to_a_dead_incarnation_asks_again() {
    let story = async |clients: &Rc<Clients>| {
        let cluster = &clients.cluster;
        story::await_whole(cluster).await;
        let wiped = follower(cluster);
        cluster.wipe(&wiped, 0);
        // It is cut off once it has seen itself listed, and before its disk lets it say so.
        wiped.disk.lock().is_slow = true;
        assert!(until(PATIENCE, || wiped.node().is_some_and(|it| it.core.member(it.core.id()).is_some())).await);
        // An incarnation that was itself wiped had asked for its place, and the network delivers that only now.
        let late_request = async {
            pass(1500).await;
            let (leader, name) = (cluster.leader().unwrap().node().unwrap().core, wiped.name.clone());
            let overview =
                leader.ask_leader(AdminRequest::Join(NodeId(7), Member { address: name.clone(), name })).await.unwrap();
            assert!(!overview.members.contains_key(&wiped.node().unwrap().core.id()));
        };
        let routes = faults::routes(cluster, |from, to| from == wiped.name || to == wiped.name);
        futures_util::join!(faults::cut(cluster, routes, 2000), late_request);
        story::await_whole(cluster).await;
    };
    assert_clean(&simulate(0, three_nodes, story));
}

#[test]
fn the_log_is_kept_for_a_node_that_falls_silent_while_it_takes_in_a_snapshot() {
    let story = async |clients: &Rc<Clients>| {
        let cluster = &clients.cluster;
        story::await_whole(cluster).await;
        let (wiped, leader) = (follower(cluster), cluster.leader().unwrap().node().unwrap());
        let marks = || leader.core.inspect(|raft| (raft.purged, raft.snapshot));
        let write = async |keys: std::ops::Range<u64>| {
            for key in keys {
                clients.send(&clients::claim(key, 1, HOUR, HOUR, 0), Some(leader.clone())).await;
                pass(20).await;
            }
        };
        write(0..100).await;
        cluster.wipe(&wiped, 0);
        wiped.disk.lock().is_slow = true;
        assert!(until(PATIENCE, || wiped.node().is_some_and(|it| leader.core.peers.is_installing(it.core.id()))).await);

        let (purged, snapshot) = marks();
        let silence = faults::cut(cluster, faults::routes(cluster, |from, _| from == wiped.name), 5000);
        let traffic = async {
            write(100..200).await;
            assert!(marks().1 > snapshot, "there was too little traffic for a snapshot");
            assert_eq!(marks().0, purged);
        };
        futures_util::join!(silence, traffic);
        story::await_whole(cluster).await;
    };
    assert_clean(&simulate(
        0,
        |plan| {
            three_nodes(plan);
            (plan.has_slow_disks, plan.snapshot_bytes) = (false, 8 << 10);
        },
        story,
    ));
}

#[test]
fn an_expired_response_leaves_every_disk_of_a_quiet_cluster_within_six_minutes() {
    let story = async |clients: &Rc<Clients>| {
        let (cluster, secret) = (&clients.cluster, b"a response that must not linger");
        story::await_whole(cluster).await;
        let Some(Outcome::Granted(grant)) = clients.send(&claim(1, 1, 1000, 3000, 0), None).await else {
            panic!("no grant")
        };
        let response = StoredResponse::from_body(secret).unwrap();
        assert_eq!(clients.command(1, Action::Complete { token: grant.token, response }).await, Some(Outcome::Done));
        let copies = || {
            let has_it = |machine: &Rc<Server>| {
                let medium = &machine.disk.lock().medium;
                medium
                    .names
                    .values()
                    .any(|inode| medium.inodes[*inode].cached.windows(secret.len()).any(|it| it == secret))
            };
            cluster.machines().into_iter().filter(has_it).count()
        };
        pass(500).await;
        assert_eq!(copies(), 3);
        pass(360_000).await;
        assert_eq!(copies(), 0);
    };
    let amend = |plan: &mut Plan| {
        three_nodes(plan);
        plan.snapshot_bytes = 32 << 20;
    };
    assert_clean(&simulate(0, amend, story));
}
