//! Starts everything, prints what to try, and stops on a signal.

use std::time::Duration;

use anyhow::Context;
use anyhow::bail;
use futures_util::future::join_all;
use http::Method;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::layout::{DevArgs, Layout};
use super::playground;
use super::supervisor::{Supervisor, say};
use crate::demo::routes::{self, SAMPLE_PAYMENT};
use crate::support::{Client, StopSignals, spawn_server};

const START_TIMEOUT: Duration = Duration::from_secs(60);

pub async fn run(args: DevArgs) -> anyhow::Result<()> {
    let mut stop = StopSignals::listen()?;
    let layout = Layout::prepare(&args).with_context(|| format!("cannot use {}", args.data_dir.display()))?;
    let advice = "cannot start; if the ports are taken, choose others with --base-port";
    spawn_server(layout.demo, routes::router(&layout.dir.join("demo"))?).await.context(advice)?;

    let (mut supervising, ending) = (JoinSet::new(), CancellationToken::new());
    let supervisors = layout.nodes.iter().map(|node| Supervisor::start(node.clone(), &mut supervising, ending.clone()));
    let supervisors = supervisors.collect::<anyhow::Result<Vec<_>>>()?;
    let client = Client::new(Vec::new(), None)?;
    let serve = async {
        spawn_server(layout.page, playground::router(&layout, supervisors.clone(), client.clone()))
            .await
            .context(advice)?;
        let healthy = tokio::time::timeout(START_TIMEOUT, until_healthy(&supervisors, &client)).await;
        healthy.with_context(|| format!("the cluster did not form; its logs are in {}", layout.dir.display()))??;
        say(&banner(&layout, &supervisors));
        supervisors.iter().for_each(Supervisor::keep_alive);
        std::future::pending().await
    };
    let outcome = tokio::select! {
        outcome = serve => outcome,
        () = stop.requested() => Ok(()),
    };
    ending.cancel();
    supervising.join_all().await;
    if outcome.is_ok() {
        say(&format!("\nStopped. The data stays in {}.", layout.dir.display()));
    }
    outcome
}

async fn until_healthy(supervisors: &[Supervisor], client: &Client) -> anyhow::Result<()> {
    loop {
        if let Some(dead) = supervisors.iter().find(|supervisor| supervisor.pid().is_none()) {
            bail!("{} could not start: {}", dead.node.name, dead.node.last_words());
        }
        let probes = supervisors.iter().map(|supervisor| async {
            let [api, gateway] =
                [supervisor.node.api, supervisor.node.gateway].map(|at| client.at([format!("http://{at}")]));
            api.open(Method::GET, "/healthz", None).await.is_ok() && gateway.get("/openapi.json").await.is_ok()
        });
        if join_all(probes).await.into_iter().all(|healthy| healthy) {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

fn banner(layout: &Layout, supervisors: &[Supervisor]) -> String {
    let mut nodes = String::new();
    for supervisor in supervisors {
        let (node, pid) = (&supervisor.node, supervisor.pid().unwrap_or_default());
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
