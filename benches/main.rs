//! Onceward's benchmarks, on real processes. `benches/run` installs the peers and calls this.
//!
//! Without the peers, `cargo bench` measures Onceward alone.

mod clients;
mod cluster;
mod gateway;
mod growth;
mod load;
mod peers;
mod process;
mod report;
mod shapes;
mod store;

use anyhow::{Result, bail};

use crate::report::Report;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// One thread, for the peers and for Onceward alike.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mut parts: Vec<String> = std::env::args().skip(1).filter(|arg| !arg.starts_with("--")).collect();
    if parts.is_empty() {
        parts = vec!["store".into(), "gateway".into()];
    }
    let mut report = Report::default();
    for part in parts {
        match part.as_str() {
            "store" => store::compare(&mut report).await?,
            "alone" => _ = store::onceward().await?,
            "gateway" => gateway::compare(&mut report).await?,
            "shapes" => {
                shapes::run().await?;
                gateway::shapes().await?;
            }
            "growth" => growth::run().await?,
            other => bail!("no benchmark is named {other:?}; there are store, alone, gateway, shapes and growth"),
        }
    }
    report.finish()
}
