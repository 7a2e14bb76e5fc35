//! A closed loop of callers, the same for every store.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::task::LocalSet;

pub const FINGERPRINT: [u8; 32] = [7; 32];
pub const RESPONSE: [u8; 256] = [b'r'; 256];
pub const WARM_UP: Duration = Duration::from_secs(1);

/// How long each figure is measured for: `$SECONDS_EACH`, or 4.
pub fn span() -> Duration {
    Duration::from_secs(setting("SECONDS_EACH", 4))
}

pub fn setting(variable: &str, default: u64) -> u64 {
    std::env::var(variable).ok().and_then(|number| number.parse().ok()).unwrap_or(default)
}

pub trait Client: 'static {
    /// Claims a fresh key, and completes it.
    async fn cycle(&mut self, key: &str) -> Result<()>;
    /// Gets a finished key's response.
    async fn replay(&mut self, key: &str) -> Result<()>;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    Cycles,
    /// Each caller replays a key of its own.
    Replays,
    /// All callers replay one key.
    HotKey,
}

#[derive(Clone, Copy, Default)]
pub struct Figure {
    pub rate: f64,
    pub p50: Duration,
    pub p99: Duration,
    pub max: Duration,
}

impl Figure {
    pub fn show(self, name: &str) -> Self {
        let Self { rate, p50, p99, max } = self;
        println!("{name:52} {rate:9.0}/s   p50 {p50:9.2?}   p99 {p99:9.2?}   max {max:9.2?}");
        self
    }

    pub fn best(self, other: Self) -> Self {
        if other.rate > self.rate { other } else { self }
    }
}

/// As long as a UUID.
pub fn fresh_key() -> String {
    hex::encode(rand::random::<[u8; 18]>())
}

pub async fn measure(name: &str, work: Work, clients: Vec<impl Client>) -> Result<Figure> {
    Ok(run(work, clients, WARM_UP, span()).await.with_context(|| name.to_owned())?.show(name))
}

pub async fn run<C: Client>(work: Work, mut clients: Vec<C>, warm_up: Duration, span: Duration) -> Result<Figure> {
    let hot_key = fresh_key();
    if work == Work::HotKey {
        clients[0].cycle(&hot_key).await?;
    }
    let (callers, start) = (LocalSet::new(), Instant::now() + warm_up);
    let end = start + span;
    let caller = |mut client: C| {
        let finished = if work == Work::HotKey { hot_key.clone() } else { fresh_key() };
        callers.spawn_local(async move {
            if work == Work::Replays {
                client.cycle(&finished).await?;
            }
            let (mut times, mut began) = (Vec::new(), Instant::now());
            while began < end {
                match work {
                    Work::Cycles => client.cycle(&fresh_key()).await?,
                    Work::Replays | Work::HotKey => client.replay(&finished).await?,
                }
                let ended = Instant::now();
                if (start..end).contains(&ended) {
                    times.push(ended - began);
                }
                began = ended;
            }
            anyhow::Ok(times)
        })
    };
    let tasks: Vec<_> = clients.into_iter().map(caller).collect();
    let mut times = Vec::new();
    for task in tasks {
        times.extend(callers.run_until(task).await??);
    }
    times.sort_unstable();
    let max = *times.last().context("nothing finished in time")?;
    let (p50, p99) = (times[times.len() / 2], times[times.len() * 99 / 100]);
    Ok(Figure { rate: times.len() as f64 / span.as_secs_f64(), p50, p99, max })
}

/// Callers that share these connections evenly.
pub fn sharing<C: Clone>(connections: &[C], callers: usize) -> Vec<C> {
    connections.iter().cycle().take(callers).cloned().collect()
}

pub fn median(mut times: Vec<Duration>) -> Duration {
    times.sort_unstable();
    times[times.len() / 2]
}
