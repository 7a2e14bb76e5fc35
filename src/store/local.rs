//! The store on a table in this process: replays come from the table, and all else goes to the log.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{Instant, timeout_at};

use super::encryption::Keyring;
use super::request::{Answer, ClaimRequest, NodeFailure, QUORUM_TIMEOUT, StoreRequest};
use crate::metrics::Metrics;
use crate::record::{
    ASK_WINDOW, Action, Ask, Command, Fingerprint, Finished, Hashing, KeyId, Nonce, Outcome, Refusal, StoredResponse,
    Terms, Time,
};
use crate::table::{KeyResult, Table};

/// How many duplicates may wait at once. The rest are told at once that the key is in flight.
const MAX_WAITERS: usize = 20_000;
/// How long a replay waits for a damaged page to be repaired.
const REPAIR_WAIT: Duration = Duration::from_secs(2);

/// What commits commands and applies them to the table.
pub(crate) trait Proposer: Send + Sync + 'static {
    /// Answers within [`QUORUM_TIMEOUT`]. A claim that is granted after that, or that nobody hears of, is withdrawn.
    fn submit(&self, command: Command) -> oneshot::Receiver<Answer>;
}

pub(crate) struct LocalStore {
    pub(super) table: Arc<Table>,
    proposer: Box<dyn Proposer>,
    pub(super) defaults: Terms,
    waiters: Semaphore,
    pub(super) metrics: Arc<Metrics>,
    keyring: Arc<RwLock<Keyring>>,
}

/// Never zero, which the rule keeps for itself.
pub(crate) fn fresh_nonce() -> Nonce {
    Nonce(rand::random::<u64>().max(1))
}

impl LocalStore {
    pub fn new(
        table: Arc<Table>,
        proposer: impl Proposer,
        defaults: Terms,
        metrics: Arc<Metrics>,
        keyring: Arc<RwLock<Keyring>>,
    ) -> Self {
        Self { table, proposer: Box::new(proposer), defaults, waiters: Semaphore::new(MAX_WAITERS), metrics, keyring }
    }

    pub(super) fn replay_now(&self, key: KeyId, fingerprint: &Fingerprint) -> Option<StoredResponse> {
        let is_live = |finished: &Finished| self.table.replay_time().is_some_and(|now| now < finished.expires);
        let (_, response) = self.table.result_at_hand(key, |it| it.fingerprint == *fingerprint && is_live(it))?;
        self.decrypt(key, response).ok().inspect(|_| _ = self.metrics.replayed.inc())
    }

    fn decrypt(&self, key: KeyId, response: StoredResponse) -> Result<StoredResponse, NodeFailure> {
        match response.encryption_key() {
            None => Ok(response),
            Some(_) => self.keyring.read().decrypt(key, response).ok_or(NodeFailure::EncryptionKeyMissing),
        }
    }

    /// A result from the table. One that can't be read is never taken for none.
    async fn result(&self, key: KeyId, wanted: impl Fn(&Finished) -> bool) -> Result<Option<KeyResult>, NodeFailure> {
        let mut failed = None;
        loop {
            let error = match self.table.result(key, &wanted).await {
                Ok(result) => return Ok(result),
                Err(error) => error,
            };
            let repair = Box::pin(self.table.snapshots.files.wait_for_repair(error));
            if failed.get_or_insert_with(Instant::now).elapsed() > REPAIR_WAIT || repair.await.is_err() {
                return Err(NodeFailure::Unavailable);
            }
        }
    }

    /// The table's answer for a key that is finished at `now`, unless the log might give another.
    async fn finished(
        &self,
        claim: &ClaimRequest,
        hashing: Option<&Hashing>,
        now: Option<Time>,
    ) -> Result<Option<Outcome>, NodeFailure> {
        let Some(now) = now else { return Ok(None) };
        let Some((finished, response)) = self.result(claim.key.id, |it| now < it.expires).await? else {
            return Ok(None);
        };
        let Some(differs) = claim.fingerprint.differs(&finished.fingerprint) else {
            return Ok(Some(Outcome::Replay(response)));
        };
        // Under another scheme, a request that seems to differ may be the same.
        let has_other_readings = |hashing: &Hashing| {
            hashing.list != self.table.scheme_version() || hashing.aliases.iter().any(|it| it.key == claim.key.id)
        };
        Ok((!hashing.is_some_and(has_other_readings)).then_some(Refusal::Reused(differs).into()))
    }

    pub(super) async fn call(&self, request: &StoreRequest) -> Answer {
        let (claim, hashing) = match request {
            StoreRequest::Command(command) => {
                let Some(command) = self.prepare(command.clone()) else { return Ok(Refusal::ClaimLost.into()) };
                return self.submit(command).await;
            }
            StoreRequest::Claim(claim) => (claim, None),
            StoreRequest::HashedClaim(claim, hashing) => (claim, Some(hashing)),
        };
        let answer = match self.finished(claim, hashing, self.table.replay_time()).await.transpose() {
            Some(answer) => answer,
            None if claim.wait().is_zero() => self.claim(claim, hashing).await,
            None => Box::pin(self.claim_and_wait(claim, hashing)).await,
        };
        let answer = match answer {
            Ok(Outcome::Replay(response)) => self.decrypt(claim.key.id, response).map(Outcome::Replay),
            answer => answer,
        };
        self.count(&answer);
        answer
    }

    /// The command as the log takes it, unless it has what only a node may set: an ask, or ciphertext.
    fn prepare(&self, mut command: Command) -> Option<Command> {
        match &mut command.action {
            Action::Claim(_) => return None,
            Action::Complete { response, .. } | Action::Settle { response: Some(response), .. } => {
                *response = self.keyring.read().encrypt(command.key, response)?;
            }
            _ => {}
        }
        Some(command)
    }

    async fn submit(&self, command: Command) -> Answer {
        self.proposer.submit(command).await.unwrap_or(Err(NodeFailure::Stopped))
    }

    async fn claim_and_wait(&self, request: &ClaimRequest, hashing: Option<&Hashing>) -> Answer {
        let until = Instant::now() + request.wait();
        let Ok(_place) = self.waiters.try_acquire() else { return self.claim(request, hashing).await };
        // Watching starts before asking, so that no ending is missed.
        let mut watch = self.table.watch(request.key.id);
        loop {
            let outcome = self.claim(request, hashing).await?;
            let Outcome::InFlight { lease_left, .. } = outcome else { return Ok(outcome) };
            let lapses = Instant::now() + lease_left.into();
            if timeout_at(until.min(lapses), watch.ended()).await.is_err() && until <= lapses {
                return Ok(outcome);
            }
            if let Some(outcome) = self.finished(request, hashing, self.table.replay_time()).await? {
                return Ok(outcome);
            }
        }
    }

    async fn claim(&self, request: &ClaimRequest, hashing: Option<&Hashing>) -> Answer {
        let (key, began) = (request.key.id, Instant::now());
        let mut seen = Time::default();
        while began.elapsed() < QUORUM_TIMEOUT {
            match self.submit(self.ask(request, hashing, seen)).await {
                Ok(Outcome::Late(now)) => seen = now,
                // If this node is behind, it asks again: the leader then sends the response along.
                Ok(Outcome::Finished(fence)) => {
                    if let Some((_, response)) = Box::pin(self.result(key, |it| it.fence == fence)).await? {
                        return Ok(Outcome::Replay(response));
                    }
                }
                Err(NodeFailure::Unavailable) => break,
                answer => return answer,
            }
        }
        Box::pin(self.without_quorum(request, hashing)).await
    }

    /// Time stands still without a quorum, so what had not expired at the last entry can be replayed.
    async fn without_quorum(&self, request: &ClaimRequest, hashing: Option<&Hashing>) -> Answer {
        let now = self.table.last_stamp();
        if let Some(outcome) = self.finished(request, hashing, Some(now)).await? {
            return Ok(outcome);
        }
        for (at, alias) in hashing.map_or(&[][..], |hashing| &hashing.aliases).iter().enumerate() {
            if self.result(alias.key, |it| now < it.expires && it.fingerprint == alias.fingerprint).await?.is_some() {
                return Ok(Outcome::UnderAlias(at));
            }
        }
        Err(NodeFailure::Unavailable)
    }

    /// The deadline counts from a time that the cluster has reached, so it is never more than the window ahead.
    fn ask(&self, request: &ClaimRequest, hashing: Option<&Hashing>, seen: Time) -> Command {
        let terms = Terms {
            lease: request.lease.unwrap_or(self.defaults.lease),
            retention: request.retention.unwrap_or(self.defaults.retention),
            remember: self.defaults.remember,
            on_unknown: request.on_unknown,
        };
        let ask = Ask {
            caller: request.key.caller,
            fingerprint: request.fingerprint,
            holder: request.holder,
            nonce: fresh_nonce(),
            terms,
            deadline: seen.max(self.table.last_stamp()) + ASK_WINDOW,
            hashing: hashing.cloned(),
        };
        Command { key: request.key.id, action: Action::Claim(ask) }
    }

    fn count(&self, answer: &Answer) {
        let metrics = &self.metrics;
        let counter = match answer {
            Ok(Outcome::StaleSchemes | Outcome::UnderAlias(_)) => return,
            Ok(Outcome::Granted(_)) => &metrics.granted,
            Ok(Outcome::Replay(_)) => &metrics.replayed,
            Ok(Outcome::InFlight { .. }) => &metrics.in_flight,
            Ok(_) => &metrics.refused,
            Err(_) => &metrics.unavailable,
        };
        counter.inc();
    }
}
