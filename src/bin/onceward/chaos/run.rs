//! One run from start to end: start the cluster, play the faults, let it heal, and read everything back.

use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use anyhow::bail;
use futures_util::{StreamExt, stream};
use http::Method;
use http_body_util::BodyExt;
use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde::Deserialize;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::bed::TestBed;
use super::cluster::{Cluster, NODES};
use super::history::{ClientAnswer, History, Recorder, micros};
use super::sample::{PAYMENTS, Sample};
use super::scenarios::Scenario;
use super::scenarios::catalogue::{self, MIX};
use super::tap::Tap;
use super::timing::{self, LEASE, PATIENCE};
use super::traffic::{ClientBehaviour, Traffic};
use crate::demo::routes;
use crate::support::{Client, StopSignals, spawn_server};

/// So little memory that keys are sealed several times a second, and leave the cache within seconds.
const MOSTLY_ON_DISK: &str = r#"memory-limit = "1MiB""#;

pub struct Plan {
    /// `None` for the mix.
    pub scenario: Option<Scenario>,
    pub seed: u64,
    pub duration: Duration,
    pub rate: u32,
}

/// The nodes' logs stay in `dir`. Their data is there too, on the disk that the user chose, until the run ends.
pub async fn run_once(plan: &Plan, sample: Sample, dir: &Path) -> anyhow::Result<History> {
    let mut stop = StopSignals::listen()?;
    let scratch = tempfile::Builder::new().prefix("data-").tempdir_in(dir)?;
    let (bed, api) = set_stage(plan, sample, (scratch.path(), dir)).await?;
    let outcome = tokio::select! {
        outcome = play(plan, &bed, &api) => outcome,
        never = show_progress(&bed) => never,
        () = stop.requested() => Err(anyhow::anyhow!("interrupted, so nothing was checked")),
    };
    bed.progress.finish_and_clear();
    bed.cluster.stop().await;
    outcome.map(|()| std::mem::take(&mut *bed.recorder.history()))
}

/// Also returns a client for the real API.
async fn set_stage(plan: &Plan, sample: Sample, dirs: (&Path, &Path)) -> anyhow::Result<(TestBed, Client)> {
    let (scenario, about) = match &plan.scenario {
        Some(scenario) => (scenario.name.clone(), scenario.about.clone()),
        None => (MIX.to_owned(), "A seeded random mix of the scenarios".to_owned()),
    };
    let (seed, lease, has_ledger) = (plan.seed, micros(LEASE), sample.origin.is_none());
    let recorder = Arc::new(Recorder::new(History { scenario, about, seed, lease, has_ledger, ..History::default() }));
    let any_port = (Ipv4Addr::LOCALHOST, 0).into();
    let origin = match &sample.origin {
        Some(origin) => origin.clone(),
        None => format!("http://{}", spawn_server(any_port, routes::router(dirs.0)?).await?),
    };
    let api = Client::new(vec![origin], None)?;
    let tap = Tap::new(api.clone(), recorder.clone());
    let settings = plan.scenario.as_ref().and_then(|scenario| scenario.alone_with).unwrap_or(MOSTLY_ON_DISK);
    let upstream = spawn_server(any_port, tap.router()).await?;
    let cluster = Arc::new(Cluster::lay_out(dirs, upstream, settings, &api, &recorder).await?);
    let traffic = Traffic::new(cluster.clone(), recorder.clone(), &api, sample);
    let progress =
        ProgressBar::new_spinner().with_style(ProgressStyle::with_template("{spinner} {elapsed:>6}  {msg}")?);
    Ok((TestBed { cluster, traffic, tap, recorder, rng: Mutex::new(StdRng::seed_from_u64(seed)), progress }, api))
}

async fn play(plan: &Plan, bed: &TestBed, api: &Client) -> anyhow::Result<()> {
    bed.say(&format!("start three nodes, with a lease of {LEASE:?} and seed {}", plan.seed));
    bed.cluster.form().await?;
    try_the_sample(bed).await?;
    let crowd = AbortOnDropHandle::new(tokio::spawn(bed.traffic.clone().drive(plan.rate, plan.seed)));
    bed.traffic.let_in();
    let played = match &plan.scenario {
        Some(scenario) => scenario.play(bed).await,
        None => catalogue::mix(bed, plan.duration).await,
    };
    bed.say("heal, and let the clients finish");
    for error in [played, bed.mend().await.map(drop), bed.traffic.hush().await].into_iter().filter_map(Result::err) {
        bed.recorder.expect(false, format!("the run goes to its end, but {error:#}"));
    }
    drop(crowd);
    bed.recorder.history().settled = bed.recorder.now();

    bed.say("read every key back, and compare the replicas");
    read_back(bed).await;
    let digests = bed.cluster.digests().await;
    bed.recorder.history().digests = digests;
    let has_ledger = bed.recorder.history().has_ledger;
    if has_ledger { count_rows(bed, api).await.context("cannot read the ledger") } else { Ok(()) }
}

/// A request that the API refuses would make a run that shows nothing.
async fn try_the_sample(bed: &TestBed) -> anyhow::Result<()> {
    let key = bed.traffic.new_key(None);
    let has_run = async || match bed.traffic.call(key, 0, ClientBehaviour::default()).await {
        ClientAnswer::InFlight | ClientAnswer::Silence => None,
        answer if answer.is_refusal(onceward::Code::StoreUnavailable) => None,
        answer => Some(answer),
    };
    let answer = timing::until("the first request is answered", has_run).await?;
    match (answer, bed.tap.trouble.lock().take()) {
        (_, Some(trouble)) => bail!("the upstream gave no answer: {trouble}"),
        (ClientAnswer::Response { status: 200..=299 | 302 | 303, .. }, _) => Ok(()),
        (ClientAnswer::Response { status, .. }, _) => {
            bail!("the upstream answered the sample request with {status}; check --upstream, --header and --data")
        }
        (ClientAnswer::Strange(what) | ClientAnswer::Refused(what), _) => {
            bail!("the gateway answered the sample request with {what}")
        }
        (other, _) => bail!("the sample request got no response: {other:?}"),
    }
}

/// Asks for each key once more. It ends early if the cluster stops answering.
async fn read_back(bed: &TestBed) {
    let keys = bed.recorder.history().keys.len();
    let read = async |key: usize| {
        for node in (key..key + NODES).map(|node| node % NODES) {
            let answer = bed.traffic.call(key, node, ClientBehaviour::default()).await;
            if !matches!(answer, ClientAnswer::Refused(_) | ClientAnswer::Silence | ClientAnswer::Down) {
                return true;
            }
        }
        false
    };
    let mut reads = stream::iter(0..keys).map(read).buffer_unordered(16);
    while let Ok(Some(true)) = timeout(PATIENCE, reads.next()).await {}
}

async fn count_rows(bed: &TestBed, api: &Client) -> anyhow::Result<()> {
    #[derive(Deserialize)]
    struct Ledger {
        payments: Vec<Row>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Row {
        idempotency_key: String,
    }
    let listing = api.open(Method::GET, PAYMENTS, None).await?.into_body().collect().await?.to_bytes();
    let mut history = bed.recorder.history();
    for Row { idempotency_key } in serde_json::from_slice::<Ledger>(&listing)?.payments {
        let key = bed.traffic.key_named(&idempotency_key).and_then(|key| history.keys.get_mut(key));
        key.with_context(|| format!("it has a row for {idempotency_key:?}, which no client sent"))?.rows += 1;
    }
    Ok(())
}

async fn show_progress<T>(bed: &TestBed) -> T {
    loop {
        sleep(Duration::from_millis(100)).await;
        let history = bed.recorder.history();
        bed.progress.set_message(format!("{} keys, {} faults", history.keys.len(), history.faults.len()));
    }
}
