//! The store on a table in this process: replays come from the table, and all else goes to the log.

use std::sync::Arc;

use tokio::sync::{Semaphore, oneshot};
use tokio::time::{Instant, timeout_at};

use super::request::{Answer, ClaimRequest, NodeFailure, QUORUM_TIMEOUT, StoreRequest};
use crate::metrics::Metrics;
use crate::record::{
    ASK_WINDOW, Action, Alias, Ask, Command, Fingerprint, Hashing, KeyId, Nonce, Outcome, Refusal, Terms, Time,
};
use crate::table::Table;

/// How many duplicates may wait at once. The rest are told at once that the key is in flight.
const MAX_WAITERS: usize = 20_000;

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
}

type ReadFinished = fn(&Table, KeyId, &Fingerprint) -> Option<Outcome>;

/// Never zero, which the rule keeps for itself.
pub(crate) fn fresh_nonce() -> Nonce {
    Nonce(rand::random::<u64>().max(1))
}

impl LocalStore {
    pub fn new(table: Arc<Table>, proposer: impl Proposer, defaults: Terms, metrics: Arc<Metrics>) -> Self {
        Self { table, proposer: Box::new(proposer), defaults, waiters: Semaphore::new(MAX_WAITERS), metrics }
    }

    /// The table's answer for a finished key, unless the log might give another.
    fn finished(&self, claim: &ClaimRequest, hashing: Option<&Hashing>, read: ReadFinished) -> Option<Outcome> {
        let outcome = read(&self.table, claim.key.id, &claim.fingerprint)?;
        // Under another scheme, a request that seems to differ may be the same.
        let has_other_readings = |hashing: &Hashing| {
            hashing.list != self.table.scheme_version() || hashing.aliases.iter().any(|it| it.key == claim.key.id)
        };
        (matches!(outcome, Outcome::Replay(_)) || !hashing.is_some_and(has_other_readings)).then_some(outcome)
    }

    pub(super) async fn call(&self, request: &StoreRequest) -> Answer {
        let Some((claim, hashing)) = request.as_claim() else {
            return match request {
                // Only the node may set an ask's nonce and deadline.
                StoreRequest::Command(command) if !matches!(command.action, Action::Claim(_)) => {
                    self.submit(command.clone()).await
                }
                _ => Ok(Refusal::ClaimLost.into()),
            };
        };
        let answer = match self.finished(claim, hashing, Table::replay) {
            Some(outcome) => Ok(outcome),
            None if claim.wait().is_zero() => self.claim(claim, hashing).await,
            None => Box::pin(self.claim_and_wait(claim, hashing)).await,
        };
        self.count(&answer);
        answer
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
            if let Some(outcome) = self.finished(request, hashing, Table::replay) {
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
                    if let Some(response) = self.table.response(key, fence) {
                        return Ok(Outcome::Replay(response));
                    }
                }
                Err(NodeFailure::Unavailable) => break,
                answer => return answer,
            }
        }
        let finished_alias = || {
            let replay = |alias: &Alias| self.table.replay_without_quorum(alias.key, &alias.fingerprint);
            let at = hashing?.aliases.iter().position(|alias| matches!(replay(alias), Some(Outcome::Replay(_))))?;
            Some(Outcome::UnderAlias(at))
        };
        self.finished(request, hashing, Table::replay_without_quorum)
            .or_else(finished_alias)
            .ok_or(NodeFailure::Unavailable)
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
