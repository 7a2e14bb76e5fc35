//! `onceward demo`.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Context;
use axum::serve::ListenerExt;
use tokio::net::TcpListener;

use super::logs;
use super::signals::Stop;
use super::value::Listen;

#[derive(clap::Args)]
#[command(after_help = "\
Example:
  onceward demo --listen 127.0.0.1:3000 --data-dir onceward-data/demo

Its document is at /openapi.json. A request with `Demo-Delay: 5s` is recorded and then answered late;
one with `Demo-Fail: 503` gets that status and is not recorded.")]
pub struct Args {
    /// Where to listen
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3000")]
    listen: Listen,
    /// Where to keep the ledger
    #[arg(long, value_name = "DIR", default_value = "onceward-data/demo")]
    data_dir: PathBuf,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    logs::start(logs::Format::Text, logs::Level::Info);
    let mut stop = Stop::listen()?;
    let address = spawn_server(args.listen.0, crate::demo::router(&args.data_dir)?).await?;
    tracing::info!("the demo API is on http://{address}");
    stop.requested().await;
    Ok(())
}

/// Serves `router` in the background for as long as the process runs.
pub async fn spawn_server(address: SocketAddr, router: axum::Router) -> anyhow::Result<SocketAddr> {
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    let address = listener.local_addr()?;
    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(address)
}
