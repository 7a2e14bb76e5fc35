//! `onceward dev`: three node processes, the demo API, and a page to play with them.

mod keeper;
mod layout;
mod playground;

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use futures_util::future::join_all;
use http::Method;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use self::keeper::Keeper;
use self::layout::Layout;
use super::client::Client;
use super::demo::spawn_server;
use super::signals::Stop;
use super::value::Span;
use crate::demo::SAMPLE_PAYMENT;

const START_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  onceward dev
  onceward dev --base-port 9000 --data-dir /tmp/onceward

Ports, all on loopback: gateways N+1..N+3, the demo N+10, API ports N+11..N+13, the page N+20, peers N+21..N+23.
Callers are told apart by their Authorization header; requests without one share the anonymous caller.")]
pub struct Args {
    /// Where to keep the nodes' data, their logs and the demo's ledger between runs
    #[arg(long, value_name = "DIR", default_value = "onceward-dev")]
    data_dir: PathBuf,
    /// The gateways listen on the three ports after this one
    #[arg(long, value_name = "N", default_value_t = 8080, value_parser = clap::value_parser!(u16).range(1..=65500))]
    base_port: u16,
    /// How long the claim of a dead node stands [default: 120s]
    #[arg(long, value_name = "DURATION")]
    lease: Option<Span>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let mut stop = Stop::listen()?;
    let layout = Layout::prepare(&args).with_context(|| format!("cannot use {}", args.data_dir.display()))?;
    let advice = "cannot start; if the ports are taken, choose others with --base-port";
    spawn_server(layout.demo, crate::demo::router(&layout.dir.join("demo"))?).await.context(advice)?;

    let (mut keeping, ending) = (JoinSet::new(), CancellationToken::new());
    let keepers = layout.nodes.iter().map(|node| Keeper::start(node.clone(), &mut keeping, ending.clone()));
    let keepers = keepers.collect::<anyhow::Result<Vec<_>>>()?;
    let client = Client::new(Vec::new(), None)?;
    let serve = async {
        spawn_server(layout.page, playground::router(&layout, keepers.clone(), client.clone()))
            .await
            .context(advice)?;
        let healthy = tokio::time::timeout(START_TIMEOUT, until_healthy(&keepers, &client)).await;
        healthy.with_context(|| format!("the cluster did not form; its logs are in {}", layout.dir.display()))??;
        say(&banner(&layout, &keepers));
        keepers.iter().for_each(Keeper::keep_alive);
        std::future::pending().await
    };
    let outcome = tokio::select! {
        outcome = serve => outcome,
        () = stop.requested() => Ok(()),
    };
    ending.cancel();
    keeping.join_all().await;
    if outcome.is_ok() {
        say(&format!("\nStopped. The data stays in {}.", layout.dir.display()));
    }
    outcome
}

async fn until_healthy(keepers: &[Keeper], client: &Client) -> anyhow::Result<()> {
    loop {
        if let Some(dead) = keepers.iter().find(|keeper| keeper.pid().is_none()) {
            bail!("{} could not start: {}", dead.node.name, dead.node.last_words());
        }
        let probes = keepers.iter().map(|keeper| async {
            let [api, gateway] = [keeper.node.api, keeper.node.gateway].map(|at| client.at([format!("http://{at}")]));
            api.open(Method::GET, "/healthz", None).await.is_ok() && gateway.get("/openapi.json").await.is_ok()
        });
        if join_all(probes).await.into_iter().all(|healthy| healthy) {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

fn banner(layout: &Layout, keepers: &[Keeper]) -> String {
    let mut nodes = String::new();
    for keeper in keepers {
        let (node, pid) = (&keeper.node, keeper.pid().unwrap_or_default());
        nodes += &format!("  {}  gateway http://{}  api http://{}  pid {pid}\n", node.name, node.gateway, node.api);
    }
    // A key that an earlier run used would replay, and spoil the first step.
    let key = format!("order-{:06x}", rand::random::<u32>() >> 8);
    let curl = |node: usize, body: &str| {
        format!(
            "  curl -i http://{}/v1/demo/payments -H 'Idempotency-Key: {key}' -H 'Content-Type: application/json' \\\n    \
             -d '{body}'",
            layout.nodes[node].gateway
        )
    };
    format!(
        "\
Onceward is ready: three nodes in front of the demo API (http://{demo}).

{nodes}
Watch it, pay, and kill a node mid-request:
  http://{page}/#token={token}

Or pay here:
{pay}
Retry on another node, and get the same answer with `Idempotency-Replayed: true`:
{retry}
Change the amount, and get 422:
{alter}
The ledger has the payment once:
  curl http://{gateway}/v1/demo/payments

Add -H 'Demo-Delay: 5s' to make a payment slow, or -H 'Demo-Fail: 503' to make it fail.
`kill -9` any pid above, and the node comes back. `onceward status --config {config}` shows the cluster.
Data, logs and the API token are in {dir}. Ctrl-C stops everything.",
        demo = layout.demo,
        page = layout.page,
        token = form_urlencoded::byte_serialize(layout.token.first().as_bytes()).collect::<String>(),
        pay = curl(0, SAMPLE_PAYMENT),
        retry = curl(1, SAMPLE_PAYMENT),
        alter = curl(2, &SAMPLE_PAYMENT.replace("150000", "999000")),
        gateway = layout.nodes[0].gateway,
        config = layout.nodes[0].config.display(),
        dir = layout.dir.display(),
    )
}

/// A closed terminal is no reason to panic while there are children to stop.
fn say(text: &str) {
    let _ = writeln!(std::io::stdout(), "{text}");
}
