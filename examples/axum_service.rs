//! A payments service whose replicas each embed a member. Start three, then kill one in the middle of a payment.
//!
//!     export SECRET=$(openssl rand -hex 32) MEMBERS=a=127.0.0.1:7501,b=127.0.0.1:7502,c=127.0.0.1:7503
//!     cargo run --example axum_service -- a 127.0.0.1:3001 /tmp/shop &     # and b on 3002, c on 3003
//!     curl -i 127.0.0.1:3001/payments -H 'X-Account: acc_1' -H 'Idempotency-Key: order-18' -d 150000

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use onceward::{Attempt, IdempotencyLayer, Node, Route};

/// Records a payment unless its id is there already, and returns what the ledger has under that id.
///
/// A file that can be created only once stands in for a row under a unique constraint. That is what makes the
/// second attempt harmless, when a replica dies after recording a payment and before its response is stored.
fn record(ledger: &Path, attempt: Attempt, amount: &str) -> std::io::Result<String> {
    let row = ledger.join(attempt.id.to_string());
    let mut draft = tempfile::NamedTempFile::new_in(ledger.parent().unwrap_or(ledger))?;
    writeln!(draft, "paid {amount} under fence {}", attempt.fence)?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(&row) {
        Err(failed) if failed.error.kind() != ErrorKind::AlreadyExists => Err(failed.error),
        _ => std::fs::read_to_string(row),
    }
}

async fn pay(State(ledger): State<PathBuf>, attempt: Attempt, amount: String) -> (StatusCode, String) {
    let recorded = record(&ledger, attempt, &amount);
    // As slow as a bank, so that there is time to kill the process.
    tokio::time::sleep(Duration::from_secs(1)).await;
    match recorded {
        Ok(payment) => (StatusCode::CREATED, payment),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [name, address, folder] = &arguments[..] else { anyhow::bail!("usage: axum_service NAME ADDRESS FOLDER") };
    let members = std::env::var("MEMBERS").context("set MEMBERS to name=host:port,…")?;
    let ledger = Path::new(folder).join("ledger");
    std::fs::create_dir_all(&ledger)?;

    let node = Node::builder(Path::new(folder).join(name))
        .name(name)
        .members(members.split(',').filter_map(|member| member.split_once('=')))
        .cluster_secret(std::env::var("SECRET").context("set SECRET")?.parse()?)
        .lease(Duration::from_secs(3))
        .start()
        .await?;
    // A real service would take the caller from what its own authentication found.
    let layer = IdempotencyLayer::builder(node.store())
        .caller(|request| request.headers.get("x-account").cloned())
        .route(Route::post("/payments").required())
        .build()
        .await?;

    let app = axum::Router::new().route("/payments", post(pay)).with_state(ledger).layer(layer.clone());
    let server = axum::serve(tokio::net::TcpListener::bind(address).await?, app);
    let failure = tokio::select! {
        served = server.with_graceful_shutdown(async { drop(tokio::signal::ctrl_c().await) }) => served.map(|()| None)?,
        cause = node.failed() => Some(cause),
    };
    // A member that has failed still hands the results of these runs to the others.
    layer.drain(Duration::from_secs(25)).await;
    node.shutdown().await;
    failure.map_or(Ok(()), |cause| anyhow::bail!(cause))
}
