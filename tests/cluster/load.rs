//! Clients that pay without pause and retry as an SDK would, and the audit of what they were told.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::harness::client::Client;
use crate::harness::{Answer, Cluster, PATIENCE, pay, until};

const CLIENTS: usize = 4;

/// Each key, and the body that was acknowledged for it.
pub type Receipts = HashMap<String, Bytes>;

/// Pays under `key`, going round the gateways from `turn`, until an answer is final.
pub async fn pay_until_final(gateways: &[Client], turn: usize, key: &str) -> Answer {
    let start = Instant::now();
    for gateway in gateways.iter().cycle().skip(turn % gateways.len()) {
        match pay(gateway, key, &[]).await {
            Ok(answer) if answer.status < 500 && answer.refusal().1 != "idempotency_in_flight" => return answer,
            last => assert!(start.elapsed() < PATIENCE, "the client with the key {key} gave up on {last:?}"),
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    unreachable!("there is a gateway")
}

pub struct Load {
    clients: JoinSet<Receipts>,
    paid: Arc<AtomicUsize>,
    stop: CancellationToken,
}

impl Load {
    /// Goes to every planned node's gateway, up or not.
    pub async fn start(cluster: &Cluster) -> Self {
        let gateways: Vec<_> = (0..cluster.nodes.len()).map(|i| cluster.gateway(i)).collect();
        let mut load = Self { clients: JoinSet::new(), paid: Arc::default(), stop: CancellationToken::new() };
        for client in 0..CLIENTS {
            let (gateways, paid, stop) = (gateways.clone(), load.paid.clone(), load.stop.clone());
            load.clients.spawn(async move {
                let mut receipts = Receipts::new();
                while !stop.is_cancelled() {
                    let key = format!("load-{client}-{}", receipts.len());
                    let answer = pay_until_final(&gateways, client + receipts.len(), &key).await;
                    assert_eq!(answer.status, 201, "{key}: {answer:?}");
                    receipts.insert(key, answer.body);
                    paid.fetch_add(1, Relaxed);
                    tokio::time::sleep(Duration::from_millis(5)).await;
                }
                receipts
            });
        }
        load.progress().await;
        load
    }

    /// Waits for more payments, which shows that the cluster works as it is now.
    pub async fn progress(&self) {
        let goal = self.paid.load(Relaxed) + 10 * CLIENTS;
        until("the clients make progress", async || (self.paid.load(Relaxed) >= goal).then_some(())).await;
    }

    /// Lets every client finish its payment; fails if any failed.
    pub async fn stop(self) -> Receipts {
        self.progress().await;
        self.stop.cancel();
        self.clients.join_all().await.into_iter().flatten().collect()
    }
}

/// Every key replays its acknowledged body, on the running nodes in turn.
pub async fn assert_replays(cluster: &Cluster, receipts: &Receipts) {
    let gateways: Vec<_> = cluster.running().into_iter().map(|i| cluster.gateway(i)).collect();
    for (turn, (key, body)) in receipts.iter().enumerate() {
        let answer = pay_until_final(&gateways, turn, key).await;
        assert!(answer.replayed(), "{key} was lost: {answer:?}");
        assert_eq!((answer.status, &answer.body), (201, body), "{key}");
    }
}

/// No key is lost, and each has one ledger row. Returns how many keys ran more than once.
pub async fn audit(cluster: &Cluster, receipts: &Receipts) -> usize {
    assert_replays(cluster, receipts).await;
    let ledger = cluster.ledger().await;
    let mut paid: Vec<_> = ledger.iter().map(|row| row["idempotencyKey"].as_str().unwrap()).collect();
    let mut acknowledged: Vec<_> = receipts.keys().map(String::as_str).collect();
    paid.sort_unstable();
    acknowledged.sort_unstable();
    assert_eq!(paid, acknowledged);
    ledger.iter().filter(|row| row["runs"] != 1).count()
}
