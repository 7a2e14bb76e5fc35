//! One scenario: a name, and a script of faults.

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use crate::chaos::bed::TestBed;
use crate::chaos::checks::ENOUGH_KEYS;

/// It is given the bed, and the node that leads.
type Script = Box<dyn for<'a> Fn(&'a TestBed, usize) -> LocalBoxFuture<'a, anyhow::Result<()>>>;

pub struct Scenario {
    pub name: String,
    pub about: String,
    /// More lines for the nodes' settings. `None` if it can be part of the mix.
    pub alone_with: Option<&'static str>,
    script: Script,
}

impl Scenario {
    pub(super) fn new(
        name: &str,
        about: &str,
        script: impl AsyncFn(&TestBed, usize) -> anyhow::Result<()> + Copy + 'static,
    ) -> Self {
        let script: Script = Box::new(move |bed, leader| async move { script(bed, leader).await }.boxed_local());
        Self { name: name.to_owned(), about: about.to_owned(), alone_with: None, script }
    }

    pub(super) fn alone_with(self, settings: &'static str) -> Self {
        Self { alone_with: Some(settings), ..self }
    }

    /// Plays it once, with traffic before and after.
    pub async fn play(&self, bed: &TestBed) -> anyhow::Result<()> {
        bed.let_finish(ENOUGH_KEYS).await?;
        self.act(bed).await?;
        bed.let_finish(ENOUGH_KEYS / 2).await
    }

    pub(super) async fn act(&self, bed: &TestBed) -> anyhow::Result<()> {
        (self.script)(bed, bed.cluster.leader().await?).await?;
        bed.traffic.let_in();
        bed.mend().await.map(drop)
    }
}
