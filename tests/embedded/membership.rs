//! What a node says of itself when it is not, or no longer, a member.

use std::time::Duration;

use onceward::{Error, Node, OnceError};

use crate::harness::{Cluster, TOKEN, body, claim, eventually, granted, replayed, request, run};

async fn probe(members: &Cluster, node: usize, path: &str) -> (u16, String) {
    let (status, body) = request(members.api_address(node), &format!("GET {path}"), "", "").await;
    (status, String::from_utf8(body).unwrap())
}

#[tokio::test]
async fn a_node_is_not_ready_until_it_has_joined() {
    let mut members = Cluster::reserve(2);
    members.launch(0).await;
    let (status, why) = probe(&members, 0, "/readyz").await;
    assert!(status == 503 && why.contains("has not joined"), "{status} {why}");
    members.launch(1).await;
    eventually(async || (probe(&members, 0, "/readyz").await.0 == 200).then_some(())).await;
}

#[tokio::test]
async fn a_removed_node_serves_no_keys_and_still_stores_its_runs() {
    let members = Cluster::embed(3).await;
    let (leader, removed) = (members.leader().await, (members.leader().await + 1) % 3);
    let store = members.store(removed);
    run(&store, "finished").await;
    let running = granted(claim(&store, "running").await);
    assert_eq!(
        request(members.api_address(leader), &format!("DELETE /v1/members/{}", members.nodes[removed].name), TOKEN, "")
            .await
            .0,
        200
    );

    eventually(async || probe(&members, removed, "/readyz").await.1.contains("was removed").then_some(())).await;
    assert_eq!(claim(&store, "finished").await.unwrap_err(), Error::Stopped);
    running.complete(body("paid")).await.unwrap();
    assert_eq!(replayed(claim(&members.store(leader), "running").await), "paid");
}

#[tokio::test]
async fn retiring_the_cluster_secret_cuts_off_a_node_that_has_only_that() {
    let members = Cluster::embed(3).await;
    let left_out = (members.leader().await + 1) % 3;
    for (_, node) in members.nodes.iter().flat_map(|node| &node.embedded).enumerate().filter(|(at, _)| *at != left_out)
    {
        node.set_cluster_secret("the-new-secret-of-the-tests".parse().unwrap());
    }
    let other = (left_out + 1) % 3;
    eventually(async || {
        let status = members.status(other).await;
        (status["leader"].is_string() && status["members"][left_out]["reachable"] == false).then_some(())
    })
    .await;
}

#[tokio::test]
async fn once_says_so_when_its_node_stops_during_the_work() {
    let dir = tempfile::tempdir().unwrap();
    let node = Node::builder(&dir).lease(Duration::from_secs(60)).start().await.unwrap();
    let (store, work) = (node.store(), async || Ok::<_, ()>((node.shutdown().await, "paid".to_owned()).1));
    let Err(error) = store.once("shop", "k", &1, work).await else { panic!("nothing was stored") };
    assert!(!error.is_retryable());
    assert!(matches!(error, OnceError::NotStored { result, cause: Error::Stopped } if result == "\"paid\""));
}
