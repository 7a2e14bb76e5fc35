//! Scripted runs in which a node must not trust its own disk, its own tasks, or its old place in the cluster.

use std::rc::Rc;

use super::clients::{self, Clients, HOUR};
use super::cluster::RunningNode;
use super::journal::{Check, Effect, pass, until};
use super::plan::{Fault, PATIENCE, Plan};
use super::run::simulate;
use super::scenarios::{assert_clean, follower, three_nodes};
use super::{faults, story};
use crate::record::{Action, KeyState, Outcome};

async fn claim_all(clients: &Clients, keys: std::ops::Range<u64>, node: Option<RunningNode>) {
    for key in keys {
        let outcome = clients.send(&clients::claim(key, 1, HOUR, HOUR, 0), node.clone()).await;
        assert!(matches!(outcome, Some(Outcome::Granted(_))), "{outcome:?}");
    }
}

#[test]
fn a_follower_on_an_older_copy_of_its_directory_stops_and_says_so() {
    let story = async |clients: &Rc<Clients>| {
        let cluster = &clients.cluster;
        story::await_whole(cluster).await;
        let victim = follower(cluster);
        let older = victim.disk.lock().medium.clone();
        claim_all(clients, 0..5, None).await;
        pass(200).await;
        victim.kill(0);
        victim.disk.lock().medium = older;
        victim.disk.lock().damaged.push("it is an older copy".into());
        story::await_whole(cluster).await;
    };
    let journal = simulate(0, three_nodes, story);
    assert_clean(&journal);
    assert_eq!(journal.effects[&Effect::DamageFound], 1);
}

/// The leader restarts too, so nobody knows what the victim had acknowledged. It still knows what was committed.
#[test]
fn an_older_copy_and_a_lagging_node_do_not_elect_each_other() {
    let story = async |clients: &Rc<Clients>| {
        let cluster = &clients.cluster;
        story::await_whole(cluster).await;
        let (leader, victim) = (cluster.leader().unwrap(), follower(cluster));
        let lagging =
            cluster.machines().into_iter().find(|it| it.name != leader.name && it.name != victim.name).unwrap();
        lagging.kill(HOUR);
        let older = victim.disk.lock().medium.clone();
        claim_all(clients, 0..5, leader.node()).await;
        pass(1500).await;
        victim.kill(HOUR);
        victim.disk.lock().medium = older;
        leader.kill(0);
        pass(1500).await;
        [victim, lagging].iter().for_each(|machine| machine.down_until.set(0));
        // The one node that has every entry is heard from, and then too slow to win.
        assert!(until(PATIENCE, || cluster.nodes().len() == 3).await);
        pass(60).await;
        faults::cut(cluster, faults::routes(cluster, |from, _| from == leader.name), 3000).await;
        let found = clients.command(4, Action::Lookup).await;
        assert!(matches!(&found, Some(Outcome::Found(it)) if it.state == KeyState::InFlight), "{found:?}");
    };
    for seed in 0..5 {
        assert_clean(&simulate(seed, three_nodes, story));
    }
}

#[test]
fn a_leader_that_restarts_does_not_depose_its_successor() {
    let story = async |clients: &Rc<Clients>| {
        let cluster = &clients.cluster;
        story::await_whole(cluster).await;
        let old = cluster.leader().unwrap();
        old.kill(HOUR);
        assert!(until(PATIENCE, || cluster.leader().is_some()).await);
        let successor = cluster.leader().unwrap().node().unwrap().core;
        let leadership = *successor.leadership.borrow();
        old.down_until.set(0);
        pass(3000).await;
        assert_eq!(*successor.leadership.borrow(), leadership);
    };
    for seed in 0..10 {
        assert_clean(&simulate(seed, three_nodes, story));
    }
}

#[test]
fn a_connected_majority_replaces_a_leader_that_reaches_only_one_of_it() {
    for seed in 0..3 {
        let amend = |plan: &mut Plan| (plan.size, plan.only) = (5, Some(Fault::PartialPartition));
        assert_clean(&simulate(seed, amend, story::random_faults));
    }
}

#[test]
fn a_task_that_panics_fails_its_node() {
    let story = async |clients: &Rc<Clients>| {
        story::await_whole(&clients.cluster).await;
        let node = clients.cluster.any_node().unwrap();
        node.core.spawn("batcher", async { panic!("on purpose") });
        assert!(until(PATIENCE, || node.process.is_dead()).await);
        assert_eq!(node.core.unreadiness(), Some("this node has failed; its log says why"));
    };
    let failures = simulate(0, three_nodes, story).failures;
    let [(Check::NoPanic, _), (Check::StopsWithCause, cause)] = &failures[..] else { panic!("{failures:?}") };
    assert!(cause.ends_with("its batcher panicked: on purpose"), "{cause}");
}
