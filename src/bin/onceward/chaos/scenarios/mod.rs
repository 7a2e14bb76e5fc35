//! The named scenarios, and the mix of them.
//!
//! Each begins with a whole cluster under traffic, and may leave its faults for the next `mend`.

mod damage;
mod disks;
mod edits;
mod hung;
mod network;
mod points;
mod pressure;
mod processes;

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use rand::seq::SliceRandom;
use tokio::time::{Instant, sleep};

use super::checks::ENOUGH_KEYS;
use super::stage::Stage;

pub const MIX: &str = "mix";

/// It is given the stage, and the node that leads.
type Script = Box<dyn for<'a> Fn(&'a Stage, usize) -> LocalBoxFuture<'a, anyhow::Result<()>>>;

pub struct Scenario {
    pub name: String,
    pub about: String,
    /// More lines for the nodes' settings. `None` if it can be part of the mix.
    pub alone_with: Option<&'static str>,
    script: Script,
}

impl Scenario {
    fn new(
        name: &str,
        about: &str,
        script: impl AsyncFn(&Stage, usize) -> anyhow::Result<()> + Copy + 'static,
    ) -> Self {
        let script: Script = Box::new(move |stage, leader| async move { script(stage, leader).await }.boxed_local());
        Self { name: name.to_owned(), about: about.to_owned(), alone_with: None, script }
    }

    fn alone_with(self, settings: &'static str) -> Self {
        Self { alone_with: Some(settings), ..self }
    }

    /// Plays it once, with traffic before and after.
    pub async fn play(&self, stage: &Stage) -> anyhow::Result<()> {
        stage.let_finish(ENOUGH_KEYS).await?;
        self.act(stage).await?;
        stage.let_finish(ENOUGH_KEYS / 2).await
    }

    async fn act(&self, stage: &Stage) -> anyhow::Result<()> {
        (self.script)(stage, stage.cluster.leader().await?).await?;
        stage.traffic.let_in();
        stage.mend().await.map(drop)
    }
}

pub fn all() -> Vec<Scenario> {
    let faults = [points::all(), processes::all(), network::all(), disks::all(), damage::all(), edits::all()];
    faults.into_iter().chain([pressure::all(), hung::all()]).flatten().collect()
}

/// Deals the scenarios like cards, so that a long run has each about equally often.
pub async fn mix(stage: &Stage, duration: Duration) -> anyhow::Result<()> {
    let (began, mut deck) = (Instant::now(), Vec::new());
    loop {
        sleep(Duration::from_millis(700).min(duration)).await;
        if began.elapsed() >= duration {
            return Ok(());
        }
        if deck.is_empty() {
            deck.extend(all().into_iter().filter(|scenario| scenario.alone_with.is_none()));
            deck.shuffle(&mut stage.rng.lock());
        }
        if let Some(scenario) = deck.pop() {
            scenario.act(stage).await.map_err(|error| error.context(format!("in {}", scenario.name)))?;
        }
    }
}
