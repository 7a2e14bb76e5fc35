//! `onceward check`: what `serve` would do with these settings, without doing it.

use serde_json::json;

use super::output::{Output, cell, table};
use super::settings::Flags;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  onceward check --config cluster/n1.toml
  onceward check --upstream http://127.0.0.1:3000 --caller api-key --openapi openapi.yaml

It reads every file and URL that `serve` would, opens no port, and leaves the data directory alone.")]
pub struct Args {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    flags: Flags,
}

pub async fn run(Args { output, flags }: Args) -> anyhow::Result<()> {
    let settings = flags.load()?;
    // A file is often checked where it is written, away from the variables that hold the secrets.
    let missing = settings.missing_secrets()?;
    settings.node()?.check()?;
    let routes = match &settings.gateway {
        Some(gateway) => Some(gateway.check().await?),
        None => None,
    };
    let report = json!({
        "name": settings.name(),
        "data_dir": settings.data_dir().to_string_lossy(),
        "api": settings.api(),
        "peer": settings.peer(),
        "gateway": settings.gateway.as_ref().map(|gateway| gateway.listen),
        "routes": routes,
        "missing_secrets": missing,
    });
    output.print(&report, || {
        let fields = ["name", "data_dir", "api", "peer", "gateway"];
        let mut text = table(fields.map(|field| [field.replace('_', "-"), cell(&report[field])]));
        if let Some(routes) = &routes {
            text += &format!("\n{}\n", routes.to_string().trim_end());
        }
        text += "\nThe settings are valid.";
        if !missing.is_empty() {
            text += &format!(" `serve` will also need {}.", missing.join(" and "));
        }
        text
    })
}
