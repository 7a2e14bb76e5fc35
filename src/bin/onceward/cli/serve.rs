//! `onceward serve`: one node, with or without a gateway, from start to drain.

use anyhow::bail;
use onceward::{Gateway, Node};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::Instant;
use tracing::{error, info, warn};

use super::settings::{ServeFlags, ServeSettings};
use crate::support::{StopSignals, process};

pub const EXAMPLES: &str = "\
Examples:
  A cluster of one, in front of an API:
    onceward serve --gateway 127.0.0.1:8080 --upstream http://127.0.0.1:3000 --caller api-key

  One of three, with ONCEWARD_TOKEN and ONCEWARD_CLUSTER_SECRET set:
    onceward serve --name n1 --data-dir /var/lib/onceward --api 10.0.0.1:7400 --peer 10.0.0.1:7500 \\
      --members n1=10.0.0.1:7500,n2=10.0.0.2:7500,n3=10.0.0.3:7500

  From a file:
    onceward serve --config cluster/n1.toml

SIGTERM drains the node. SIGHUP reloads the gateway's settings, the certificates and the secret files.";

pub async fn run(flags: ServeFlags) -> anyhow::Result<()> {
    let (mut stop, mut hangup) = (StopSignals::listen()?, signal(SignalKind::hangup())?);
    let settings = flags.load()?;
    settings.start_logs();
    process::raise_open_file_limit();
    // A limit on the size of files then fails a write as a full disk does, and doesn't kill the process.
    let _oversize = signal(SignalKind::from_raw(super::process::Signal::XFSZ.as_raw()))?;

    let (node, gateway) = tokio::select! {
        started = start(&settings) => started?,
        () = stop.requested() => return Ok(()),
    };

    // A reload may wait for a slow URL, and must not keep SIGTERM waiting.
    let reloads = async {
        while hangup.recv().await.is_some() {
            match reload(&flags, &settings, &node, gateway.as_ref()).await {
                Ok(()) => info!("reloaded the settings"),
                Err(cause) => error!("the reload failed, and the old routes stay in force: {cause:#}"),
            }
        }
    };
    let failure = tokio::select! {
        () = reloads => None,
        () = stop.requested() => None,
        cause = node.failed() => Some(cause),
    };
    // A node that has failed drains too: the other members store the results of its runs.
    tokio::select! {
        () = drain(&settings, node, gateway) => failure.map_or(Ok(()), |cause| bail!("exiting: {cause}")),
        () = stop.requested() => bail!("stopped without draining, on a second signal"),
    }
}

async fn start(settings: &ServeSettings) -> anyhow::Result<(Node, Option<Gateway>)> {
    let node = settings.node()?.start().await?;
    let gateway = match settings.gateway.clone() {
        Some(gateway) => Some(Gateway::start(gateway, node.store()).await?),
        None => None,
    };
    info!(
        name = %settings.name(),
        api = node.api_addr().map(display),
        peer = node.peer_addr().map(display),
        gateway = gateway.as_ref().map(|gateway| display(gateway.local_addr())),
        data_dir = %settings.data_dir().display(),
        version = %env!("CARGO_PKG_VERSION"),
        "serving"
    );
    Ok((node, gateway))
}

async fn reload(
    flags: &ServeFlags,
    running: &ServeSettings,
    node: &Node,
    gateway: Option<&Gateway>,
) -> anyhow::Result<()> {
    let new = flags.load()?;
    // Secrets go first: taking a leaked one out of use must not wait for an OpenAPI URL that is down.
    let (token, cluster_secret) = new.secrets()?;
    if let Some(token) = token {
        node.set_token(token);
    }
    if let Some(secret) = cluster_secret {
        node.set_cluster_secret(secret);
    }
    node.set_encryption_key(new.encryption_key()?)?;
    if let (Some(_), Some((cert, key))) = (running.api_tls()?, new.api_tls()?) {
        node.set_api_tls(cert, key)?;
    }
    let waiting = running.needing_restart(&new);
    if !waiting.is_empty() {
        warn!("these settings have changed, but need a restart: {}", waiting.join(", "));
    }
    if let (Some(gateway), Some(settings)) = (gateway, new.gateway) {
        gateway.reload(settings).await?;
    }
    Ok(())
}

async fn drain(settings: &ServeSettings, node: Node, gateway: Option<Gateway>) {
    info!("draining");
    let began = Instant::now();
    node.drain().await;
    if let Some(gateway) = &gateway
        && !gateway.drain(settings.drain().saturating_sub(began.elapsed())).await
    {
        warn!("some requests did not finish within `drain`; their keys stay claimed until their leases run out");
    }
    node.shutdown().await;
    info!("stopped");
}
