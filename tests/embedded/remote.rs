//! `Store::connect`.

use futures_util::future::join_all;
use onceward::{Error, Store};

use crate::harness::{Cluster, Port, TOKEN, body, claim, eventually, granted, replayed, run};

#[tokio::test]
async fn it_says_why_it_cannot_connect() {
    let (members, closed) = (Cluster::embed(1).await, Port::any());
    assert_eq!(
        Store::connect([members.api_address(0)], "not-the-token-of-the-tests").await.unwrap_err(),
        Error::Unauthorized
    );
    let refusal = Store::connect([closed.address], TOKEN).await.unwrap_err();
    assert!(refusal.is_retryable() && refusal.to_string().contains(&closed.address.to_string()), "{refusal}");
    assert!(matches!(Store::connect(["no-port"], TOKEN).await, Err(Error::InvalidInput(_))));

    let store = Store::connect([closed.address.to_string(), format!("http://{}/", members.api_address(0))], TOKEN)
        .await
        .unwrap();
    run(&store, "k").await;
    assert_eq!(replayed(claim(&members.store(0), "k").await), "k");
}

#[tokio::test]
async fn no_call_fails_and_no_key_runs_twice_while_each_leader_in_turn_stops_abruptly() {
    let mut members = Cluster::embed(3).await;
    let (store, is_over) = (members.remote().await, std::cell::Cell::new(false));
    let held = granted(claim(&store, "held").await);
    let caller = async |caller: u32| {
        let mut keys = Vec::new();
        while !is_over.get() {
            keys.push(format!("{caller}-{}", keys.len()));
            run(&store, keys.last().unwrap()).await;
        }
        keys
    };
    let faults = async {
        for _ in 0..3 {
            let leader = members.leader().await;
            members.nodes[leader].embedded = None;
            run(&store, &format!("after-{}", members.status((leader + 1) % 3).await["applied"])).await;
            let node = eventually(async || members.builder(leader).start().await.ok()).await;
            node.wait_for_quorum().await;
            members.nodes[leader].embedded = Some(node);
        }
        is_over.set(true);
    };
    let (keys, ()) = tokio::join!(join_all((0..16).map(caller)), faults);

    held.complete(body("held")).await.unwrap();
    for key in keys.iter().flatten() {
        assert_eq!(replayed(claim(&store, key).await), *key);
    }
}

#[tokio::test]
async fn it_sends_to_the_leader() {
    let members = Cluster::embed(3).await;
    let (store, mut round) = (members.remote().await, 0);
    let granted = async |node| members.status(node).await["counters"]["granted"].as_u64();
    for node in [0, 1, 2] {
        eventually(async || {
            crate::harness::request(
                members.api_address(node),
                "POST /v1/leader",
                TOKEN,
                &format!(r#"{{"name":"{}"}}"#, members.nodes[node].name),
            )
            .await;
            let before = granted(node).await;
            round += 1;
            run(&store, &round.to_string()).await;
            (granted(node).await > before).then_some(())
        })
        .await;
    }
}

#[tokio::test]
async fn a_retired_token_cuts_its_links() {
    let members = Cluster::embed(1).await;
    let store = members.remote().await;
    run(&store, "k").await;
    members.nodes[0].embedded.as_ref().unwrap().set_token("another-token-entirely".parse().unwrap());
    assert_eq!(eventually(async || claim(&store, "k").await.err()).await, Error::Unavailable);
}
