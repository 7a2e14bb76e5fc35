//! Three members in one process. A payment goes through one, that member stops, and the others still replay it.
//!
//!     cargo run --example embedded_cluster

use std::convert::Infallible;
use std::net::TcpListener;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Result, ensure};
use onceward::{Node, Secrets, Store};

static CHARGES: AtomicU32 = AtomicU32::new(0);

async fn pay(store: Store, key: &str) -> Result<String> {
    let charge = || async { Ok::<_, Infallible>(format!("pay_{}", 1001 + CHARGES.fetch_add(1, Ordering::SeqCst))) };
    Ok(store.once("acc_demo", key, &150_000, charge).await?)
}

#[tokio::main]
async fn main() -> Result<()> {
    let (dir, secret) = (tempfile::tempdir()?, Secrets::generate());
    let free =
        [TcpListener::bind("127.0.0.1:0")?, TcpListener::bind("127.0.0.1:0")?, TcpListener::bind("127.0.0.1:0")?];
    let members: Vec<_> = ["n1", "n2", "n3"]
        .into_iter()
        .zip(free)
        .map(|(name, port)| Ok((name, port.local_addr()?)))
        .collect::<Result<_>>()?;

    let mut nodes = Vec::new();
    for (name, _) in &members {
        let builder = Node::builder(dir.path().join(name)).name(*name).members(members.clone());
        nodes.push(builder.cluster_secret(secret.clone()).start().await?);
    }

    let first = pay(nodes[0].store(), "order-18").await?;
    println!("n1 charged order-18: {first}");
    nodes.remove(0).shutdown().await;
    println!("n1 has stopped");

    for (node, name) in nodes.iter().zip(["n2", "n3"]) {
        let again = pay(node.store(), "order-18").await?;
        println!("{name} replayed order-18: {again}");
        ensure!(again == first, "the replay differs");
    }
    println!("n2 charged order-19: {}", pay(nodes[0].store(), "order-19").await?);
    ensure!(CHARGES.load(Ordering::SeqCst) == 2, "an order was charged twice");

    for node in nodes {
        node.shutdown().await;
    }
    Ok(())
}
