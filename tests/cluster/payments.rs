//! A payment is retried on any node, and after any restart, but recorded once.

use std::fs;

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::harness::{Cluster, PAYMENT, pay, post, until};
use crate::load::{Load, Receipts, assert_replays, audit, pay_until_final};

#[tokio::test]
async fn a_payment_replays_on_every_node_and_misuse_is_refused() {
    let cluster = Cluster::start(3, &[]).await;
    let [n1, n2, n3] = [0, 1, 2].map(|i| cluster.gateway(i));

    let first = pay(&n1, "order-18", &[]).await.unwrap();
    assert_eq!((first.status, first.replayed()), (201, false));
    assert_eq!(
        first.body,
        r#"{"paymentId":"pay_demo_1001","status":"recorded","amount":150000,"currency":"VND","idempotencyKey":"order-18"}"#
    );
    for gateway in [&n2, &n3, &n1] {
        let replay = pay(gateway, "order-18", &[]).await.unwrap();
        assert_eq!((replay.status, replay.replayed(), &replay.body), (201, true, &first.body));
        assert_eq!(replay.header("content-type"), first.header("content-type"));
    }
    assert_eq!(cluster.runs("order-18").await, [1]);

    let other_amount = PAYMENT.replace("150000", "150001");
    let reused = post(&n2, "/v1/demo/payments", &[("idempotency-key", "order-18")], &other_amount).await.unwrap();
    assert_eq!(reused.refusal(), (422, "idempotency_key_reused"));
    let unkeyed = post(&n3, "/v1/demo/payments", &[], PAYMENT).await.unwrap();
    assert_eq!(unkeyed.refusal(), (400, "idempotency_key_required"));

    let _slow = cluster.pay_slowly(0, "slow", "10m").await;
    for gateway in [&n1, &n2, &n3] {
        let duplicate = pay(gateway, "slow", &[]).await.unwrap();
        assert_eq!((duplicate.refusal(), duplicate.header("retry-after")), ((409, "idempotency_in_flight"), "2"));
    }

    assert_eq!(pay(&n1, "flaky", &[("demo-fail", "503")]).await.unwrap().refusal(), (503, ""));
    let retry = pay(&n2, "flaky", &[]).await.unwrap();
    assert_eq!((retry.status, retry.replayed()), (201, false));

    let stranger = pay(&n3, "order-18", &[("authorization", "Bearer someone-else")]).await.unwrap();
    assert_eq!((stranger.status, stranger.replayed()), (201, false));
    assert_eq!(cluster.ledger().await.len(), 4);
}

#[tokio::test]
async fn bank_accounts_need_a_key_to_be_created_and_may_use_one_to_change() {
    let cluster = Cluster::start(1, &[]).await;
    let gateway = cluster.gateway(0);
    let (accounts, opening) = ("/v1/demo/bank-accounts", r#"{"holderName":"Demo","accountNumber":"0001"}"#);
    assert_eq!(post(&gateway, accounts, &[], opening).await.unwrap().refusal(), (400, "idempotency_key_required"));
    assert_eq!(post(&gateway, accounts, &[("idempotency-key", "open")], opening).await.unwrap().status, 201);

    let path = format!("{accounts}/ba_demo_1");
    gateway.open(http::Method::PATCH, &path, Some(&json!({ "holderName": "Renamed" }))).await.unwrap();
    for _ in 0..2 {
        let archived = post(&gateway, &format!("{path}/archive"), &[("idempotency-key", "close")], "").await.unwrap();
        let account: Value = serde_json::from_slice(&archived.body).unwrap();
        assert_eq!(
            account,
            json!({ "id": "ba_demo_1", "holderName": "Renamed", "accountNumber": "0001", "status": "archived", "version": 3 })
        );
    }
}

#[tokio::test]
async fn a_thousand_concurrent_duplicates_on_three_nodes_run_once() {
    crate::harness::process::raise_open_file_limit();
    let cluster = Cluster::start(3, &[]).await;
    let gateways = [0, 1, 2].map(|i| cluster.gateway(i));
    let answers = join_all((0..1000).map(|i| pay(&gateways[i % 3], "stampede", &[("demo-delay", "200ms")]))).await;
    let (created, refused): (Vec<_>, Vec<_>) = answers.into_iter().map(Result::unwrap).partition(|a| a.status == 201);

    assert_eq!(cluster.runs("stampede").await, [1]);
    assert_eq!(created.iter().filter(|answer| !answer.replayed()).count(), 1);
    assert!(created.iter().all(|answer| answer.body == created[0].body));
    for answer in refused {
        assert_eq!(answer.refusal(), (409, "idempotency_in_flight"));
    }
}

#[tokio::test]
async fn results_outlive_kill_9_of_the_leader_and_then_of_all() {
    let mut cluster = Cluster::start(3, &["--lease", "2s"]).await;
    let load = Load::start(&cluster).await;
    cluster.kill(cluster.leader().await).await;
    load.progress().await;
    for i in cluster.running() {
        cluster.kill(i).await;
    }
    cluster.start_all().await;
    audit(&cluster, &load.stop().await).await;
}

#[tokio::test]
async fn a_lagging_node_catches_up_by_snapshot_and_all_restart_from_one() {
    let mut cluster = Cluster::start(3, &["--memory-limit", "256KiB"]).await;
    let load = Load::start(&cluster).await;
    let status = async |cluster: &Cluster, i| cluster.api(i).get("/v1/status").await.unwrap();
    let payments = status(&cluster, 2).await["applied"].as_u64();
    // The leader keeps the log from where an absent member left off.
    until("n3 is past them", async || (status(&cluster, 2).await["applied"].as_u64() > payments).then_some(())).await;
    cluster.stop(2).await;
    fs::remove_dir_all(cluster.path("n3")).unwrap();

    // With so little memory a snapshot is taken every few payments, and the log is dropped up to the one before.
    until("the first payments are in no log", async || {
        let mut purged = Vec::new();
        for i in 0..2 {
            purged.push(status(&cluster, i).await["purged"].as_u64());
        }
        purged.iter().all(|purged| *purged > payments).then_some(())
    })
    .await;
    cluster.spawn(2);
    cluster.until_healthy(2).await;
    assert!(status(&cluster, 2).await["snapshot"].as_u64() > payments);

    let receipts = load.stop().await;
    for i in 0..3 {
        cluster.kill(i).await;
    }
    cluster.start_all().await;
    assert_eq!(audit(&cluster, &receipts).await, 0);
}

#[tokio::test]
async fn a_run_whose_node_dies_is_taken_over_and_recorded_once() {
    let mut cluster = Cluster::start(3, &["--lease", "2s"]).await;
    let slow = cluster.pay_slowly(0, "orphan", "10m").await;
    cluster.kill(0).await;
    assert!(slow.await.unwrap().is_err());

    let answer = pay_until_final(&[cluster.gateway(1), cluster.gateway(2)], 0, "orphan").await;
    assert_eq!((answer.status, answer.replayed()), (201, false));
    assert_eq!(cluster.runs("orphan").await, [2]);
}

#[tokio::test]
async fn five_nodes_work_without_two_and_only_replay_without_three() {
    let mut cluster = Cluster::start(5, &[]).await;
    for _ in 0..2 {
        cluster.kill(cluster.leader().await).await;
    }
    let survivor = cluster.running()[0];
    let gateway = [cluster.gateway(survivor)];
    let receipts = Receipts::from([("kept".to_owned(), pay_until_final(&gateway, 0, "kept").await.body)]);
    assert_replays(&cluster, &receipts).await;

    cluster.kill(cluster.running()[1]).await;
    assert_eq!(pay(&gateway[0], "new", &[]).await.unwrap().refusal(), (503, "idempotency_store_unavailable"));
    assert!(pay(&gateway[0], "kept", &[]).await.unwrap().replayed());
    assert_eq!(cluster.ledger().await.len(), 1);
}
