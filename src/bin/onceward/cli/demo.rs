//! `onceward demo`.

use std::path::PathBuf;

use super::logs::{self, LogFormat, LogLevel};
use crate::demo::routes;
use crate::support::{Listen, StopSignals, spawn_server};

#[derive(clap::Args)]
#[command(after_help = "\
Example:
  onceward demo --listen 127.0.0.1:3000 --data-dir onceward-data/demo

Its document is at /openapi.json. A request with `Demo-Delay: 5s` is recorded and then answered late;
one with `Demo-Fail: 503` gets that status and is not recorded.")]
pub struct DemoArgs {
    /// Where to listen
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3000")]
    listen: Listen,
    /// Where to keep the ledger
    #[arg(long, value_name = "DIR", default_value = "onceward-data/demo")]
    data_dir: PathBuf,
}

pub async fn run(args: DemoArgs) -> anyhow::Result<()> {
    logs::start(LogFormat::Text, LogLevel::Info);
    let mut stop = StopSignals::listen()?;
    let address = spawn_server(args.listen.0, routes::router(&args.data_dir)?).await?;
    tracing::info!("the demo API is on http://{address}");
    stop.requested().await;
    Ok(())
}
