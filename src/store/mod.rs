//! The [`Store`] handle: the same calls on an embedded member, a remote cluster, or a store for tests.

mod claim;
mod error;
mod in_process;
mod local;
mod once;
mod remote;
mod request;
mod schemes;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::task::TaskTracker;

pub use self::claim::{Attempt, Claim};
pub use self::error::Error;
pub use self::in_process::Clock;
pub(crate) use self::local::{Local, Log, fresh_nonce};
pub use self::once::OnceError;
pub use self::remote::ConnectOptions;
use self::remote::Remote;
pub(crate) use self::request::{
    Answer, Call, ClaimRequest, EARLIER_PROTOCOLS, PROTOCOL, Request, Standing, UPGRADE_PATH,
};
use self::schemes::SchemesInUse;
use crate::metrics::Metrics;
use crate::record::{
    Action, Command, Fingerprint, Key, KeyId, KeyState, KeyStatus, OnUnknown, Outcome, StoredResponse, Terms,
};

/// How long a command waits for a quorum.
pub(crate) const QUORUM_TIMEOUT: Duration = Duration::from_secs(5);

/// A handle to the keys. Clones are cheap, and share one connection or member.
///
/// It comes from [`Store::connect`], from [`Store::in_process`] or, with the `node` feature, from `Node::store`.
/// Its calls need a tokio runtime with the time driver.
#[derive(Clone)]
pub struct Store(Arc<Inner>);

struct Inner {
    backend: Backend,
    metrics: Arc<Metrics>,
    /// Results and releases that are still being tried.
    errands: TaskTracker,
    schemes_in_use: SchemesInUse,
}

enum Backend {
    Local(Local),
    Remote(Remote),
}

/// The terms of one claim. The default takes the node's own lease and retention.
#[derive(Clone, Debug, Default)]
pub struct ClaimOptions {
    /// How long after its holder falls silent the claim can be taken over. The node's default is 120 s.
    pub lease: Option<Duration>,
    /// How long the key is good for, from its first use. The node's default is 24 hours.
    pub retention: Option<Duration>,
    /// What happens once the lease has run out with no result.
    pub on_unknown: OnUnknown,
    /// How long a duplicate waits for the first run before it gets [`Error::InFlight`]. At most 30 s.
    pub wait: Duration,
    /// The lease is not renewed past this time from the claim. With `None` it is renewed while the [`Claim`] lives.
    pub timeout: Option<Duration>,
}

/// What a claim comes to.
#[derive(Debug)]
#[must_use = "a dropped claim keeps its key in flight until the lease runs out"]
pub enum Claimed {
    /// The work is yours to do.
    Run(Claim),
    /// The work has been done, with this result.
    Replay(StoredResponse),
}

impl Store {
    fn new(backend: Backend, metrics: Arc<Metrics>) -> Self {
        Self(Arc::new(Inner { backend, metrics, errands: TaskTracker::new(), schemes_in_use: SchemesInUse::default() }))
    }

    pub(crate) fn local(local: Local) -> Self {
        let metrics = local.metrics.clone();
        Self::new(Backend::Local(local), metrics)
    }

    /// Claims the key for this request, or returns the result of its first run.
    ///
    /// If the call fails or is cancelled, a claim that was granted all the same is withdrawn.
    pub async fn claim(&self, key: Key, fingerprint: Fingerprint, options: &ClaimOptions) -> Result<Claimed, Error> {
        let request = Request::Claim(ClaimRequest::new(key, fingerprint, fresh_nonce(), options)?);
        match self.answer_now(&request) {
            Some(outcome) => replay(outcome),
            // Boxed, so that a replay doesn't carry the state of the slow way.
            None => Box::pin(self.ask(&request, options.timeout)).await?.map(Claimed::Run).or_else(replay),
        }
    }

    /// Sends a claim to the log. An outcome that is not a grant comes back as it is.
    pub(crate) async fn ask(
        &self,
        request: &Request,
        timeout: Option<Duration>,
    ) -> Result<Result<Claim, Outcome>, Error> {
        let (claim, _) = request.as_claim().expect("the request is a claim");
        let asked = Instant::now();
        let withdrawal = Command { key: claim.key.id, action: Action::Withdraw { nonce: claim.holder } };
        let mut unless_answered = claim::Errand::new(self, withdrawal);
        let outcome = self.call(request).await;
        let Outcome::Granted(grant) = outcome else {
            // A member withdraws its own asks. A remote one may have died before it could.
            if !Error::is_transient(&outcome) || matches!(self.0.backend, Backend::Local(_)) {
                unless_answered.cancel();
            }
            return Ok(Err(outcome));
        };
        let claim = Claim::start(self, claim, grant, asked, timeout).await?;
        unless_answered.cancel();
        Ok(Ok(claim))
    }

    /// This request's result, if this process has it at hand.
    pub(crate) fn replay_now(&self, key: Key, fingerprint: Fingerprint) -> Option<StoredResponse> {
        let Backend::Local(local) = &self.0.backend else { return None };
        let Outcome::Replay(response) = local.table.replay(key.id, &fingerprint)? else { return None };
        local.metrics.replayed.inc();
        Some(response)
    }

    /// This request's result, if it has one that can be had quickly. It starts no run.
    pub(crate) async fn result(&self, key: Key, fingerprint: Fingerprint) -> Option<StoredResponse> {
        if let Some(response) = self.replay_now(key, fingerprint) {
            return Some(response);
        }
        let status = tokio::time::timeout(QUORUM_TIMEOUT / 5, self.lookup(key)).await.ok()?.ok()?;
        if status.state != KeyState::Completed {
            return None;
        }
        match self.claim(key, fingerprint, &ClaimOptions::default()).await.ok()? {
            Claimed::Replay(response) => Some(response),
            // The key was forgotten in between.
            Claimed::Run(claim) => claim.withdraw().await.ok().and(None),
        }
    }

    /// Where a key stands, as the leader sees it.
    pub async fn lookup(&self, key: Key) -> Result<KeyStatus, Error> {
        self.lookup_id(key.id).await
    }

    pub(crate) async fn lookup_id(&self, key: KeyId) -> Result<KeyStatus, Error> {
        match self.call(&Request::Command(Command { key, action: Action::Lookup })).await {
            Outcome::Found(status) => Ok(*status),
            other => Err(Error::from_outcome(other)),
        }
    }

    /// Waits until every result that could not be stored at once has been stored or refused.
    ///
    /// Call it, under a timeout, before the process exits.
    pub async fn flush(&self) {
        self.0.errands.close();
        self.0.errands.wait().await;
    }

    /// Runs a command that has nothing to return.
    pub(crate) async fn command(&self, command: Command) -> Result<(), Error> {
        match self.call(&Request::Command(command)).await {
            Outcome::Done => Ok(()),
            other => Err(Error::from_outcome(other)),
        }
    }

    /// The answer to a claim, if this process has it at hand.
    pub(crate) fn answer_now(&self, request: &Request) -> Option<Outcome> {
        match &self.0.backend {
            Backend::Local(local) => local.answer_now(request),
            Backend::Remote(_) => None,
        }
    }

    pub(crate) async fn call(&self, request: &Request) -> Outcome {
        match &self.0.backend {
            Backend::Local(local) => local.call(request).await,
            Backend::Remote(remote) => remote.call(request).await,
        }
    }

    /// The retention of a claim that names none. A remote handle takes its nodes to have the default.
    pub(crate) fn retention(&self) -> Duration {
        match &self.0.backend {
            Backend::Local(local) => local.defaults.retention.into(),
            Backend::Remote(_) => Terms::default().retention.into(),
        }
    }

    pub(crate) fn metrics(&self) -> &Metrics {
        &self.0.metrics
    }
}

fn replay(outcome: Outcome) -> Result<Claimed, Error> {
    match outcome {
        Outcome::Replay(response) => Ok(Claimed::Replay(response)),
        other => Err(Error::from_outcome(other)),
    }
}

impl std::fmt::Debug for Store {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}
