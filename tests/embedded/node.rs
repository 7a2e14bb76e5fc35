//! `Node`: its life in a process, and a cluster of them.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use onceward::{ClaimOptions, Claimed, Error, KeyState, Node, NodeBuilder};

use crate::harness::{Cluster, body, claim, claim_on, eventually, granted, key, replayed, run};

async fn refusal(builder: NodeBuilder) -> String {
    builder.start().await.unwrap_err().to_string()
}

#[test]
fn a_cluster_of_one_restarts_in_the_same_process_under_any_runtime() {
    let dir = tempfile::tempdir().unwrap();
    let runtimes = [tokio::runtime::Builder::new_current_thread(), tokio::runtime::Builder::new_multi_thread()];
    for (round, mut runtime) in runtimes.into_iter().enumerate() {
        runtime.enable_all().build().unwrap().block_on(async {
            let node = Node::builder(&dir).start().await.unwrap();
            let store = node.store();
            run(&store, &round.to_string()).await;
            assert_eq!(replayed(claim(&store, "0").await), "0");
            assert!(refusal(Node::builder(&dir)).await.contains("is locked"));
            node.shutdown().await;
            assert_eq!(claim(&store, "new").await.unwrap_err(), Error::Stopped);
        });
    }
    assert_eq!(dir.path().metadata().unwrap().permissions().mode() & 0o777, 0o700);
}

#[tokio::test]
async fn a_dropped_node_lets_go_of_its_directory_and_ports() {
    let mut members = Cluster::embed(1).await;
    run(&members.store(0), "k").await;
    members.nodes[0].embedded = None;
    let node = eventually(async || members.builder(0).start().await.ok()).await;
    assert_eq!(replayed(claim(&node.store(), "k").await), "k");
}

#[tokio::test]
async fn a_bad_setting_is_named() {
    let dir = tempfile::tempdir().unwrap();
    let pair = [("n1", "127.0.0.1:1"), ("n2", "127.0.0.1:2")];
    for (builder, named) in [
        (Node::builder(&dir).name("n 1"), "`name`"),
        (Node::builder(&dir).lease(Duration::ZERO), "`lease`"),
        (Node::builder(&dir).memory_limit(100), "`memory-limit`"),
        (Node::builder(&dir).members([("n1", "no-port")]), "\"no-port\", is not `host:port`"),
        (Node::builder(&dir).members([pair[0], pair[0]]), "twice"),
        (Node::builder(&dir).members(pair).name("n3"), "must list this node"),
        (Node::builder(&dir).members(pair).peer(([127, 0, 0, 1], 0).into()), "ONCEWARD_CLUSTER_SECRET"),
    ] {
        let message = refusal(builder).await;
        assert!(message.contains(named), "{message}");
    }
    Node::builder(&dir).start().await.unwrap().shutdown().await;
    assert!(refusal(Node::builder(&dir).name("other")).await.contains("belongs to the node \"n1\""));
}

#[tokio::test]
async fn a_storm_of_duplicates_is_granted_once_and_costs_the_log_little() {
    let members = Cluster::embed(3).await;
    let stores = [0, 1, 2].map(|node| members.store(node));
    let outcomes = join_all((0..3000).map(|n| claim(&stores[n % 3], "k"))).await;
    assert_eq!(outcomes.iter().filter(|outcome| matches!(outcome, Ok(Claimed::Run(_)))).count(), 1);
    assert_eq!(outcomes.iter().filter(|outcome| matches!(outcome, Err(Error::InFlight))).count(), 2999);

    // A claim takes about 80 bytes of the log, and none of its bytes but the padding is zero.
    let log = std::fs::read_dir(members.path("n1/log")).unwrap().map(|file| std::fs::read(file.unwrap().path()));
    let written = log.flat_map(Result::unwrap).filter(|byte| *byte != 0).count();
    assert!(written < 3000 * 80 / 4, "the log has {written} bytes");
}

#[tokio::test]
async fn a_duplicate_waits_on_one_member_for_a_run_on_another() {
    let members = Cluster::embed(3).await;
    let (first, others) = (granted(claim(&members.store(0), "k").await), [members.store(1), members.store(2)]);
    let patient = ClaimOptions { wait: Duration::from_secs(30), ..<_>::default() };
    let finish = async {
        assert_eq!(claim(&others[0], "k").await.unwrap_err(), Error::InFlight);
        first.complete(body("paid")).await.unwrap();
    };
    let (waited, ()) = tokio::join!(join_all(others.iter().map(|store| claim_on(store, "k", &patient))), finish);
    assert_eq!(waited.into_iter().map(replayed).collect::<Vec<_>>(), ["paid", "paid"]);
}

#[tokio::test]
async fn a_cancelled_claim_leaves_its_key_free() {
    let members = Cluster::embed(3).await;
    for (name, store) in [("embedded", members.store(1)), ("remote", members.remote().await)] {
        assert!(claim(&store, name).now_or_never().is_none());
        store.flush().await;
        assert_eq!(granted(claim(&store, name).await).attempt(), 1);
    }
}

#[tokio::test]
async fn without_a_quorum_time_stands_still_and_a_refused_claim_leaves_no_trace() {
    let mut members = Cluster::embed(3).await;
    let leader = members.leader().await;
    let (store, others) = (members.store(leader), [(leader + 1) % 3, (leader + 2) % 3]);
    let brief = ClaimOptions { retention: Some(Duration::from_secs(8)), ..<_>::default() };
    granted(claim_on(&store, "done", &brief).await).complete(body("paid")).await.unwrap();
    others.iter().for_each(|node| members.nodes[*node].embedded = None);

    // The first may reach the leader's log, and commit when the others are back.
    for attempt in 0..2 {
        let refused = eventually(async || claim(&store, &format!("refused-{attempt}")).await.err()).await;
        assert!(matches!(refused, Error::Unavailable | Error::InFlight), "{refused:?}");
    }
    assert_eq!(claim(&store, "new").await.unwrap_err(), Error::Unavailable);
    assert_eq!(replayed(claim(&store, "done").await), "paid");

    members.nodes[others[0]].embedded = Some(eventually(async || members.builder(others[0]).start().await.ok()).await);
    assert_eq!(eventually(async || store.lookup(key("done")).await.ok()).await.state, KeyState::Completed);
    for name in ["refused-1", "new"] {
        eventually(async || store.lookup(key(name)).await.ok().filter(|status| status.state == KeyState::Absent)).await;
    }
}

#[tokio::test]
async fn the_cluster_keeps_to_its_smallest_memory_limit() {
    let mut members = Cluster::embed(3).await;
    let small = (members.leader().await + 1) % 3;
    members.stop(small).await;
    members.nodes[small].embedded = Some(members.builder(small).memory_limit(1 << 20).start().await.unwrap());
    run(&members.store(small), "k").await;
    eventually(async || (members.status((small + 1) % 3).await["memory"]["limit"] == 1 << 20).then_some(())).await;
}
