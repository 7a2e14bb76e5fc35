//! The store on a table in this process: replays come from the table, and all else goes to the log.

use std::sync::Arc;

use tokio::sync::{Semaphore, oneshot};
use tokio::time::{Instant, timeout_at};

use super::{ClaimRequest, QUORUM_TIMEOUT, Request};
use crate::metrics::Metrics;
use crate::record::{
    ASK_WINDOW, Action, Alias, Ask, Command, Fingerprint, Hashing, KeyId, Nonce, Outcome, Refusal, Terms, Time,
};
use crate::table::Table;

/// How many duplicates may wait at once. The rest are told at once that the key is in flight.
const MAX_WAITERS: usize = 20_000;

/// What commits commands and applies them to the table.
pub(crate) trait Log: Send + Sync + 'static {
    /// Answers within [`QUORUM_TIMEOUT`]. A claim that is granted after that, or that nobody hears of, is withdrawn.
    fn submit(&self, command: Command) -> oneshot::Receiver<Outcome>;
}

pub(crate) struct Local {
    pub(super) table: Arc<Table>,
    log: Box<dyn Log>,
    pub(super) defaults: Terms,
    waiters: Semaphore,
    pub(super) metrics: Arc<Metrics>,
}

type ReadFinished = fn(&Table, KeyId, &Fingerprint) -> Option<Outcome>;

/// Never zero, which the rule keeps for itself.
pub(crate) fn fresh_nonce() -> Nonce {
    Nonce(rand::random::<u64>().max(1))
}

impl Local {
    pub fn new(table: Arc<Table>, log: impl Log, defaults: Terms, metrics: Arc<Metrics>) -> Self {
        Self { table, log: Box::new(log), defaults, waiters: Semaphore::new(MAX_WAITERS), metrics }
    }

    pub(super) fn answer_now(&self, request: &Request) -> Option<Outcome> {
        let (claim, hashing) = request.as_claim()?;
        self.replay(claim, hashing, Table::replay).inspect(|outcome| self.count(outcome))
    }

    /// The table's answer for a finished key, unless the log might give another.
    fn replay(&self, claim: &ClaimRequest, hashing: Option<&Hashing>, read: ReadFinished) -> Option<Outcome> {
        let outcome = read(&self.table, claim.key.id, &claim.fingerprint)?;
        // Under another scheme, a request that seems to differ may be the same.
        let has_other_readings = |hashing: &Hashing| {
            hashing.list != self.table.scheme_version() || hashing.aliases.iter().any(|it| it.key == claim.key.id)
        };
        (matches!(outcome, Outcome::Replay(_)) || !hashing.is_some_and(has_other_readings)).then_some(outcome)
    }

    pub(super) async fn call(&self, request: &Request) -> Outcome {
        let Some((claim, hashing)) = request.as_claim() else {
            return match request {
                // Only the node may set an ask's nonce and deadline.
                Request::Command(command) if !matches!(command.action, Action::Claim(_)) => {
                    self.submit(command.clone()).await
                }
                _ => Refusal::ClaimLost.into(),
            };
        };
        let outcome = if claim.wait().is_zero() {
            self.claim(claim, hashing).await
        } else {
            Box::pin(self.claim_and_wait(claim, hashing)).await
        };
        self.count(&outcome);
        outcome
    }

    async fn submit(&self, command: Command) -> Outcome {
        self.log.submit(command).await.unwrap_or(Refusal::Stopped.into())
    }

    async fn claim_and_wait(&self, request: &ClaimRequest, hashing: Option<&Hashing>) -> Outcome {
        let until = Instant::now() + request.wait();
        let Ok(_place) = self.waiters.try_acquire() else { return self.claim(request, hashing).await };
        // Watching starts before asking, so that no ending is missed.
        let mut watch = self.table.watch(request.key.id);
        loop {
            let outcome = self.claim(request, hashing).await;
            let Outcome::InFlight { lease_left, .. } = outcome else { return outcome };
            let lapses = Instant::now() + lease_left.into();
            if timeout_at(until.min(lapses), watch.ended()).await.is_err() && until <= lapses {
                return outcome;
            }
            if let Some(outcome) = self.replay(request, hashing, Table::replay) {
                return outcome;
            }
        }
    }

    async fn claim(&self, request: &ClaimRequest, hashing: Option<&Hashing>) -> Outcome {
        let (key, began) = (request.key.id, Instant::now());
        let mut seen = Time::default();
        let failure = loop {
            match self.submit(self.ask(request, hashing, seen)).await {
                Outcome::Late(now) => seen = now,
                // If this node is behind, it asks again: the leader then sends the response along.
                Outcome::Finished(fence) => {
                    if let Some(response) = self.table.response(key, fence) {
                        return Outcome::Replay(response);
                    }
                }
                Outcome::Refused(Refusal::Unavailable) => break Refusal::Unavailable,
                outcome => return outcome,
            }
            if began.elapsed() >= QUORUM_TIMEOUT {
                break Refusal::Unavailable;
            }
        };
        let finished_alias = || {
            let replay = |alias: &Alias| self.table.replay_without_quorum(alias.key, &alias.fingerprint);
            let at = hashing?.aliases.iter().position(|alias| matches!(replay(alias), Some(Outcome::Replay(_))))?;
            Some(Outcome::UnderAlias(at))
        };
        self.replay(request, hashing, Table::replay_without_quorum).or_else(finished_alias).unwrap_or(failure.into())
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

    fn count(&self, outcome: &Outcome) {
        let metrics = &self.metrics;
        let counter = match outcome {
            Outcome::StaleSchemes | Outcome::UnderAlias(_) => return,
            Outcome::Granted(_) => &metrics.granted,
            Outcome::Replay(_) => &metrics.replayed,
            Outcome::InFlight { .. } => &metrics.in_flight,
            other if super::Error::is_transient(other) => &metrics.unavailable,
            _ => &metrics.refused,
        };
        counter.inc();
    }
}
