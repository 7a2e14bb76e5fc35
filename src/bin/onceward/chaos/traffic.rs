//! The clients. They send duplicates, hang up, and retry on any node until they have their key's result.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Context;
use futures_util::future::join_all;
use http::header::ACCEPT_ENCODING;
use http::{HeaderValue, Response};
use http_body_util::BodyExt;
use onceward::{Code, IDEMPOTENCY_BODY_OMITTED, IDEMPOTENCY_ERROR, IDEMPOTENCY_REPLAYED, IDEMPOTENCY_STORED};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::sync::Semaphore;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::cluster::{CALLER, Cluster, NODES};
use super::history::{Call, ClientAnswer, KeyHistory, Micros, Recorder, ResponseKind};
use super::sample::Sample;
use super::tap::{self, number};
use super::timing::PATIENCE;
use crate::support::Client;

/// The most keys that the crowd has unfinished at once.
const CROWD: u32 = 128;
const CALLERS: usize = 16;

/// How one call departs from the plain request.
#[derive(Clone, Copy, Default)]
pub struct ClientBehaviour {
    /// It goes by the side door.
    pub is_aimed: bool,
    pub is_misuse: bool,
    /// If it runs, the upstream fails.
    pub fails: bool,
    /// If it runs, the upstream takes this long.
    pub delay: Option<Duration>,
    /// It asks for `Prefer: wait`.
    pub waits: bool,
    pub hangs_up_after: Option<Duration>,
}

/// Who sends a key, and where.
#[derive(Clone, Copy)]
pub struct Sender {
    pub caller: usize,
    pub is_on_side_route: bool,
}

pub struct Traffic {
    cluster: Arc<Cluster>,
    recorder: Arc<Recorder>,
    client: Client,
    sample: Sample,
    /// Begins every key. It is not from the seed, since the user's API may remember an earlier run.
    prefix: String,
    is_flowing: AtomicBool,
    crowd: Arc<Semaphore>,
    /// The keys whose sender a scenario chose.
    senders: Mutex<HashMap<usize, Sender>>,
}

impl Traffic {
    pub fn new(cluster: Arc<Cluster>, recorder: Arc<Recorder>, client: &Client, sample: Sample) -> Arc<Self> {
        let (client, prefix) = (client.clone().with_timeout(PATIENCE), format!("chaos-{:08x}-", rand::random::<u32>()));
        let (crowd, senders) = (Arc::new(Semaphore::new(CROWD as usize)), Mutex::default());
        Arc::new(Self { cluster, recorder, client, sample, prefix, is_flowing: AtomicBool::new(false), crowd, senders })
    }

    /// Starts `rate` keys a second, whenever the crowd is let in.
    pub async fn drive(self: Arc<Self>, rate: u32, seed: u64) {
        let (mut arrivals, mut rng) = (interval(Duration::from_secs(1) / rate), StdRng::seed_from_u64(!seed));
        arrivals.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            arrivals.tick().await;
            if let (Ok(place), true) = (self.crowd.clone().try_acquire_owned(), self.is_flowing.load(Relaxed)) {
                let (traffic, rng) = (self.clone(), StdRng::from_rng(&mut rng));
                tokio::spawn(async move {
                    traffic.live(traffic.new_key(None), rng).await;
                    drop(place);
                });
            }
        }
    }

    pub fn let_in(&self) {
        self.is_flowing.store(true, Relaxed);
    }

    /// Starts no more keys, and waits for those under way.
    pub async fn hush(&self) -> anyhow::Result<()> {
        self.is_flowing.store(false, Relaxed);
        timeout(PATIENCE, self.crowd.acquire_many(CROWD)).await.map(drop).context("some clients never got a result")
    }

    pub fn new_key(&self, aim: Option<String>) -> usize {
        let keys = &mut self.recorder.history().keys;
        keys.push(KeyHistory { aim, ..KeyHistory::default() });
        keys.len() - 1
    }

    pub fn new_key_from(&self, sender: Sender, aim: Option<String>) -> usize {
        let key = self.new_key(aim);
        self.senders.lock().insert(key, sender);
        key
    }

    /// The key that a row of the ledger belongs to.
    pub fn key_named(&self, name: &str) -> Option<usize> {
        name.strip_prefix(&self.prefix)?.parse().ok()
    }

    /// One key's life: up to three clients race for it, and then it may be asked for again, or misused.
    async fn live(&self, key: usize, mut rng: StdRng) {
        let millis = |rng: &mut StdRng, most| Duration::from_millis(rng.random_range(0..most));
        let clients = [1, 1, 1, 2, 2, 3][rng.random_range(0..6)];
        let race = (0..clients).map(|_| {
            let manner = ClientBehaviour {
                fails: rng.random_bool(0.08),
                delay: rng.random_bool(0.25).then(|| millis(&mut rng, 150)),
                waits: rng.random_bool(0.1),
                hangs_up_after: rng.random_bool(0.03).then(|| millis(&mut rng, 30)),
                ..ClientBehaviour::default()
            };
            self.retry(key, rng.random_range(0..NODES), manner)
        });
        let answers = join_all(race.collect::<Vec<_>>()).await;
        if answers.iter().all(|answer| answer.result().is_some()) && rng.random_bool(0.4) {
            let manner = ClientBehaviour { is_misuse: rng.random_bool(0.3), ..ClientBehaviour::default() };
            self.call(key, rng.random_range(0..NODES), manner).await;
        }
    }

    /// Calls each node in turn, from `first`, until one gives the result or says something that ends all hope.
    pub async fn retry(&self, key: usize, first: usize, mut manner: ClientBehaviour) -> ClientAnswer {
        let (mut node, mut pause) = (first, Duration::from_millis(10));
        loop {
            let answer = self.call(key, node, std::mem::take(&mut manner)).await;
            if answer.result().is_some() || matches!(answer, ClientAnswer::Reused | ClientAnswer::Strange(_)) {
                return answer;
            }
            sleep(pause).await;
            (node, pause) = ((node + 1) % NODES, (pause * 2).min(Duration::from_millis(300)));
        }
    }

    /// Sends the request once, and records what came of it.
    pub async fn call(&self, key: usize, node: usize, manner: ClientBehaviour) -> ClientAnswer {
        self.call_until(key, node, manner, sleep(manner.hangs_up_after.unwrap_or(PATIENCE))).await
    }

    /// The same, from a client that hangs up when `patience` ends.
    pub async fn call_until(
        &self,
        key: usize,
        node: usize,
        manner: ClientBehaviour,
        patience: impl Future,
    ) -> ClientAnswer {
        let call = {
            let mut history = self.recorder.history();
            // A client that is still retrying when the run ends finds the history gone.
            let Some(KeyHistory { calls, .. }) = history.keys.get_mut(key) else { return ClientAnswer::Down };
            let (start, is_misuse) = (self.recorder.now(), manner.is_misuse);
            calls.push(Call { node, start, end: Micros::MAX, is_misuse, answer: ClientAnswer::Silence });
            calls.len() - 1
        };
        let answer = if self.cluster.nodes[node].ports().is_some() {
            tokio::select! {
                biased;
                answer = self.send(key, call, node, manner) => answer.unwrap_or(ClientAnswer::Silence),
                _ = patience => ClientAnswer::Silence,
            }
        } else {
            ClientAnswer::Down
        };
        if let Some(KeyHistory { calls, .. }) = self.recorder.history().keys.get_mut(key) {
            (calls[call].end, calls[call].answer) = (self.recorder.now(), answer.clone());
        }
        answer
    }

    async fn send(
        &self,
        key: usize,
        call: usize,
        node: usize,
        manner: ClientBehaviour,
    ) -> anyhow::Result<ClientAnswer> {
        let mut request = self.sample.request(&format!("{}{key}", self.prefix), manner.is_misuse)?;
        let usual = Sender { caller: key % CALLERS, is_on_side_route: false };
        let Sender { caller, is_on_side_route } = self.senders.lock().get(&key).copied().unwrap_or(usual);
        let route = if is_on_side_route { tap::SIDE_ROUTE } else { "" };
        let separator = if request.uri().query().is_some() { '&' } else { '?' };
        *request.uri_mut() = format!("{route}{}{separator}{}", request.uri(), tap::NOTE).parse()?;
        let headers = request.headers_mut();
        let numbers = [
            (CALLER, Some(caller)),
            (tap::ACCOUNT, Some(caller)),
            (tap::TENANT, Some(caller % 2)),
            (tap::KEY, Some(key)),
            (tap::CALL, Some(call)),
            (tap::FAIL, manner.fails.then_some(1)),
            (tap::DELAY_MS, manner.delay.map(|delay| delay.as_millis() as usize)),
        ];
        for (name, value) in numbers.into_iter().filter_map(|(name, value)| Some((name, value?))) {
            headers.insert(name, value.into());
        }
        if manner.waits {
            headers.insert("prefer", HeaderValue::from_static("wait=1"));
        }
        // A replay is then never decoded, so its bytes can be compared.
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("*"));
        let door = if manner.is_aimed { &self.cluster.side_doors[node] } else { &self.cluster.fronts[node] };
        let (head, body) = self.client.at([format!("http://{}", door.address)]).send(request).await?.into_parts();
        Ok(read(key, &Response::from_parts(head, body.collect().await?.to_bytes())))
    }
}

fn read(key: usize, response: &Response<bytes::Bytes>) -> ClientAnswer {
    let (status, headers) = (response.status().as_u16(), response.headers());
    if let Some(run) = number(headers, tap::RUN) {
        if number(headers, tap::KEY) != Some(key) {
            return ClientAnswer::Strange("the response of another key".to_owned());
        }
        let delivery = match (headers.contains_key(IDEMPOTENCY_REPLAYED), headers.contains_key(IDEMPOTENCY_STORED)) {
            (true, _) => ResponseKind::Replay,
            (false, true) => ResponseKind::Unstored,
            (false, false) => ResponseKind::First,
        };
        let body = (!headers.contains_key(IDEMPOTENCY_BODY_OMITTED)).then(|| crc32fast::hash(response.body()));
        return ClientAnswer::Response { run, status, body, delivery };
    }
    match headers.get(IDEMPOTENCY_ERROR).and_then(|code| code.to_str().ok()) {
        Some(code) if code == Code::InFlight.as_str() => ClientAnswer::InFlight,
        Some(code) if code == Code::KeyReused.as_str() => ClientAnswer::Reused,
        Some(code) if status == 429 || status > 500 => ClientAnswer::Refused(code.to_owned()),
        code => ClientAnswer::Strange(format!("{status} {}", code.unwrap_or("from nobody's run"))),
    }
}
