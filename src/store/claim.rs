//! Claiming a key, and the guard for a claim that was granted.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::error::Error;
use super::handle::{Backend, Store};
use super::local::fresh_nonce;
use super::request::{ClaimOptions, ClaimRequest, QUORUM_TIMEOUT, StoreRequest};
use super::retry::BackgroundRetry;
use crate::record::{
    Action, Command, Fingerprint, Grant, IdempotencyId, Key, KeyId, KeyState, Outcome, StoredResponse, Token,
};

/// Names one run of a key, for the work's own records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attempt {
    /// The same for every attempt of one caller's key and request. Write it under a unique constraint.
    pub id: IdempotencyId,
    /// 1 plus the takeovers so far.
    pub number: u32,
    /// Rises with every claim in the cluster.
    pub fence: u64,
}

/// The right to do a key's work. Its lease is renewed while it lives.
///
/// End it with [`complete`](Claim::complete) or [`release`](Claim::release). If it is dropped instead, by
/// cancellation or a panic, the work may have been done: the key stays claimed until the lease runs out.
#[must_use = "a dropped claim keeps its key in flight until the lease runs out"]
pub struct Claim {
    lease: Arc<Lease>,
    attempt: Attempt,
    renewal: AbortOnDropHandle<()>,
}

struct Lease {
    store: Store,
    key: KeyId,
    token: Token,
    length: Duration,
    /// By this process's clock the lease lasts at least until then, since cluster time never runs fast.
    ends: Mutex<Instant>,
    /// It is not renewed past this time.
    limit: Option<Instant>,
}

impl Lease {
    async fn renew(&self, length: Duration) -> Result<(), Error> {
        let asked = Instant::now();
        let action = Action::Renew { token: self.token, lease: Some(length.into()) };
        let renewed = self.store.command(Command { key: self.key, action }).await;
        let mut ends = self.ends.lock();
        match &renewed {
            Ok(()) => *ends = ends.max(asked + length),
            Err(error) if !error.is_retryable() => *ends = asked,
            Err(_) => {}
        }
        renewed
    }

    /// How long a renewal may be for, or `None` if the lease reaches its limit already.
    fn renewable(&self) -> Option<Duration> {
        let Some(limit) = self.limit else { return Some(self.length) };
        (*self.ends.lock() < limit).then(|| limit.saturating_duration_since(Instant::now()).min(self.length))
    }

    /// Renews when a third of the lease has gone, which leaves time to outlast a failover.
    async fn keep(self: Arc<Self>) {
        while self.renewable().is_some() {
            let ends = *self.ends.lock();
            sleep_until(ends - self.length * 2 / 3).await;
            let Some(length) = self.renewable() else { return };
            match self.renew(length).await {
                Ok(()) if length < self.length => return,
                Ok(()) => {}
                Err(Error::Unavailable | Error::Overloaded) => sleep((self.length / 10).min(QUORUM_TIMEOUT / 10)).await,
                Err(_) => return,
            }
        }
    }
}

impl Claim {
    pub(super) async fn start(
        store: &Store,
        request: &ClaimRequest,
        grant: Grant,
        asked: Instant,
        timeout: Option<Duration>,
    ) -> Result<Self, Error> {
        let (length, now) = (Duration::from(grant.lease), Instant::now());
        // A timeout no longer than the lease makes the lease absolute.
        let limit = timeout.and_then(|timeout| if timeout <= length { Some(asked) } else { now.checked_add(timeout) });
        let (key, token, ends) = (request.key.id, grant.token, Mutex::new(asked + length));
        let lease = Arc::new(Lease { store: store.clone(), key, token, length, ends, limit });
        // After a long wait or a failover, little of the lease may be left that this process can be sure of.
        if now - asked > length / 2 {
            lease.renew(length).await.map_err(|error| if error.is_retryable() { error } else { Error::InFlight })?;
        }
        let attempt =
            Attempt { id: request.key.id(&request.fingerprint), number: grant.attempt, fence: grant.token.fence.0 };
        Ok(Self { renewal: AbortOnDropHandle::new(tokio::spawn(lease.clone().keep())), lease, attempt })
    }

    /// The same for every attempt of one caller's key and request. Write it under a unique constraint.
    pub fn id(&self) -> IdempotencyId {
        self.attempt.id
    }

    /// 1 plus the takeovers so far.
    pub fn attempt(&self) -> u32 {
        self.attempt.number
    }

    /// Rises with every claim in the cluster.
    pub fn fence(&self) -> u64 {
        self.attempt.fence
    }

    /// The id, attempt and fence together.
    pub fn describe(&self) -> Attempt {
        self.attempt
    }

    /// False if the lease may have run out. Check it just before a step that can't be undone.
    pub fn is_live(&self) -> bool {
        Instant::now() < *self.lease.ends.lock()
    }

    /// Stores the result that every retry will get.
    ///
    /// After [`Error::Unavailable`] or [`Error::Overloaded`], or if this call is cancelled, a background task goes
    /// on trying; [`Store::flush`] waits for it. That holds for the other ways to end a claim too.
    pub async fn complete(self, response: StoredResponse) -> Result<(), Error> {
        let token = self.lease.token;
        self.end(Action::Complete { token, response }).await
    }

    /// Frees the key, because the work failed and had no effect. A retry runs at once.
    pub async fn release(self) -> Result<(), Error> {
        let token = self.lease.token;
        self.end(Action::Release { token }).await
    }

    /// Frees the key after a run that may have had an effect. A retry gets the same id, whatever is edited meanwhile.
    pub(crate) async fn release_failed(self) -> Result<(), Error> {
        let token = self.lease.token;
        self.end(Action::ReleaseFailed { token }).await
    }

    /// Leaves the key claimed for a whole lease from now, because the work may still be going on.
    pub(crate) async fn abandon(self) -> Result<(), Error> {
        match self.lease.renewable() {
            Some(length) => self.lease.renew(length).await,
            None => Ok(()),
        }
    }

    /// Ends the lease now, because the outcome can't be known. Under [`OnUnknown::Hold`](crate::OnUnknown::Hold)
    /// the key is then held; otherwise the next retry takes it over.
    pub async fn hold(self) -> Result<(), Error> {
        let token = self.lease.token;
        self.end(Action::GiveUp { token }).await
    }

    /// Puts the key back as it was, because the work never started. An earlier holder's result may still come.
    pub async fn withdraw(self) -> Result<(), Error> {
        let nonce = self.lease.token.holder;
        self.end(Action::Withdraw { nonce }).await
    }

    async fn end(self, action: Action) -> Result<(), Error> {
        let (store, command) = (&self.lease.store, Command { key: self.lease.key, action });
        let mut retry = BackgroundRetry::new(store, command.clone());
        retry.renewal = Some(self.renewal);
        let ended = store.command(command).await;
        if !matches!(ended, Err(Error::Unavailable | Error::Overloaded)) {
            retry.cancel();
        }
        ended
    }
}

impl std::fmt::Debug for Claim {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Claim").field(&self.attempt).finish()
    }
}

impl Store {
    /// Claims the key for this request, or returns the result of its first run.
    ///
    /// If the call fails or is cancelled, a claim that was granted all the same is withdrawn.
    pub async fn claim(&self, key: Key, fingerprint: Fingerprint, options: &ClaimOptions) -> Result<Claimed, Error> {
        let request = StoreRequest::Claim(ClaimRequest::new(key, fingerprint, fresh_nonce(), options)?);
        if let Some(response) = self.replay_now(key, fingerprint) {
            return Ok(Claimed::Replay(response));
        }
        // Boxed, so that a replay doesn't carry the state of the slow way.
        match Box::pin(self.ask(&request, options.timeout)).await? {
            Ok(claim) => Ok(Claimed::Run(claim)),
            Err(Outcome::Replay(response)) => Ok(Claimed::Replay(response)),
            Err(other) => Err(Error::from_outcome(other)),
        }
    }

    /// Sends a claim to the log. An outcome that is not a grant comes back as it is.
    pub(crate) async fn ask(
        &self,
        request: &StoreRequest,
        timeout: Option<Duration>,
    ) -> Result<Result<Claim, Outcome>, Error> {
        let (claim, _) = request.as_claim().expect("the request is a claim");
        let asked = Instant::now();
        let withdrawal = Command { key: claim.key.id, action: Action::Withdraw { nonce: claim.holder } };
        let mut unless_answered = BackgroundRetry::new(self, withdrawal);
        let grant = match self.call(request).await {
            Ok(Outcome::Granted(grant)) => grant,
            // A remote node may have died before it could withdraw its own ask.
            Err(failure) if matches!(self.0.backend, Backend::Remote(_)) => return Err(failure.into()),
            answer => {
                unless_answered.cancel();
                return Ok(Err(answer?));
            }
        };
        let claim = Claim::start(self, claim, grant, asked, timeout).await?;
        unless_answered.cancel();
        Ok(Ok(claim))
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
