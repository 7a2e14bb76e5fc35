//! `onceward check`: what `serve` would do with these settings, without doing it.

use std::time::Duration;

use onceward::{ConnectOptions, Store};
use serde_json::json;

use super::secret::Secret;
use super::settings::{ServeFlags, ServeSettings};
use super::target;
use crate::support::Client;
use crate::support::output::{Output, cell, table};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  onceward check --config cluster/n1.toml
  onceward check --upstream http://127.0.0.1:3000 --caller api-key --openapi openapi.yaml

It reads every file and URL that `serve` would, opens no port, and leaves the data directory alone. If the node
is running, it also asks whether the keys that are in use allow these settings.")]
pub struct CheckArgs {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    flags: ServeFlags,
}

pub async fn run(CheckArgs { output, flags }: CheckArgs) -> anyhow::Result<()> {
    let settings = flags.load()?;
    // A file is often checked where it is written, away from the variables that hold the secrets.
    let missing = settings.missing_secrets()?;
    settings.node()?.check()?;
    let routes = match &settings.gateway {
        Some(gateway) => Some(gateway.check().await?),
        None => None,
    };
    let warnings = match (&settings.gateway, running_node(&settings).await) {
        (Some(gateway), Some(store)) => Some(gateway.check_edit(store).await?),
        _ => None,
    };
    let report = json!({
        "name": settings.name(),
        "data_dir": settings.data_dir().to_string_lossy(),
        "api": settings.api(),
        "peer": settings.peer(),
        "gateway": settings.gateway.as_ref().map(|gateway| gateway.listen),
        "routes": routes,
        "missing_secrets": missing,
        "compared_with_keys": warnings.is_some(),
        "warnings": warnings.as_deref().unwrap_or_default(),
    });
    output.print(&report, || {
        let fields = ["name", "data_dir", "api", "peer", "gateway"];
        let mut text = table(fields.map(|field| [field.replace('_', "-"), cell(&report[field])]));
        if let Some(routes) = &routes {
            text += &format!("\n{}\n", routes.to_string().trim_end());
        }
        for warning in warnings.iter().flatten() {
            text += &format!("\nWarning: {warning}.\n");
        }
        text += "\nThe settings are valid.";
        if warnings.is_some() {
            text += " They find every key that is in use.";
        }
        if !missing.is_empty() {
            text += &format!(" `serve` will also need {}.", missing.join(" and "));
        }
        text
    })
}

/// The store of the node that has these settings' address and token, if that is up and has a quorum.
async fn running_node(settings: &ServeSettings) -> Option<Store> {
    settings.gateway.as_ref()?;
    let token = settings.secrets().ok()?.0.or_else(|| Secret::File(settings.token_file()).read().ok())?;
    let scheme = if settings.api_cert.is_some() { "https" } else { "http" };
    let url = format!("{scheme}://{}", target::reachable(settings.api()));
    let client =
        Client::new(vec![url.clone()], settings.api_cert.as_deref()).ok()?.with_timeout(Duration::from_secs(2));
    target::expect_api_port(&client, &url).await.ok()?;
    client.with_token(token.first()).ok()?.get("/v1/schemes").await.ok()?;
    Store::connect_with([url], token.first(), &ConnectOptions { ca_file: settings.api_cert.clone() }).await.ok()
}
