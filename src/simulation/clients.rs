//! Clients that race for a few keys at a time, through any node, and write down what they are told.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::cluster::{Cluster, RunningNode};
use super::history::{ClientCall, Seen};
use super::journal::{self, Effect, now, pass};
use super::plan::PATIENCE;
use super::{chance, planted};
use crate::record::{
    Action, Command, Fingerprint, Grant, Key, KeyState, Nonce, OnUnknown, Outcome, Refusal, StoredResponse, Token,
};
use crate::store::{ClaimOptions, ClaimRequest, StoreRequest};

pub(super) const HOUR: u64 = 3_600_000;

pub(super) struct Clients {
    pub cluster: Rc<Cluster>,
    pub keys: RefCell<BTreeMap<u64, Story>>,
    /// How many calls have had an answer from the store itself.
    pub answers: Cell<u64>,
    pub is_stopping: Cell<bool>,
    events: Cell<i64>,
    /// For each holder whose grant came at its first try, when its first lease may end.
    first_leases: RefCell<BTreeMap<u64, u64>>,
}

pub(super) struct Story {
    pub calls: Vec<ClientCall>,
    /// The key can't expire before this. What is seen later is left out.
    horizon: u64,
}

pub(super) fn key(number: u64) -> Key {
    Key::new("simulation", &number.to_string()).expect("digits make a key")
}

pub(super) fn claim(number: u64, holder: u64, lease: u64, retention: u64, wait: u64) -> StoreRequest {
    let [lease, retention, wait] = [lease, retention, wait].map(Duration::from_millis);
    let on_unknown = if holds(number) { OnUnknown::Hold } else { OnUnknown::Rerun };
    let options =
        ClaimOptions { lease: Some(lease), retention: Some(retention), on_unknown, wait, ..ClaimOptions::default() };
    StoreRequest::Claim(
        ClaimRequest::new(key(number), Fingerprint::of("pay"), Nonce(holder), &options).expect("sound terms"),
    )
}

/// Whether the key waits for an operator when a lease runs out.
fn holds(number: u64) -> bool {
    number % 5 == 3
}

/// The shortest that the key's claims ask for. Some keys expire during the run, and some even under their first lease.
fn retention(number: u64) -> u64 {
    [HOUR, HOUR, 3000, HOUR, 100, HOUR, 1000][number as usize % 7]
}

impl Clients {
    pub fn new(cluster: Rc<Cluster>) -> Rc<Self> {
        let (keys, answers, is_stopping, events, first_leases) = Default::default();
        Rc::new(Self { cluster, keys, answers, is_stopping, events, first_leases })
    }

    pub async fn work(self: Rc<Self>) {
        while !self.is_stopping.get() {
            pass(chance::within(0..=150)).await;
            let newest = self.answers.get() / 6;
            let number = newest.saturating_sub(chance::pick(&[0, 0, 0, 1, 1, 2, 3, 6]));
            if chance::one_in(8) {
                self.look_up(number).await;
            } else if let Some(Outcome::Granted(grant)) = self.claim(number, None).await {
                self.run(number, grant).await;
            }
        }
    }

    /// Retries until the key has a result, and then asks every node for it. Says whether it came to that.
    pub async fn finish(&self, number: u64) -> bool {
        let end = now() + PATIENCE;
        while now() < end {
            match self.claim(number, None).await {
                Some(Outcome::Granted(grant)) => {
                    self.complete(number, grant.token).await;
                    // It may be forgotten again before it can be replayed.
                    if now() >= self.keys.borrow()[&number].horizon {
                        return true;
                    }
                }
                Some(Outcome::Replay(_)) => {
                    for node in self.cluster.nodes() {
                        self.claim(number, Some(node)).await;
                    }
                    return true;
                }
                Some(Outcome::Refused(Refusal::Expired | Refusal::Full | Refusal::Quota)) => return true,
                _ => pass(200).await,
            }
        }
        false
    }

    /// One try, through this node or any that is up. `None` if the command may or may not commit.
    pub async fn send(&self, request: &StoreRequest, node: Option<RunningNode>) -> Option<Outcome> {
        let node = node.or_else(|| self.cluster.any_node())?;
        let answer = node.process.host(Box::pin(planted::call(self.cluster.plan.bug, &node.core, request))).await?;
        answer.ok().inspect(|_| self.answers.update(|answers| answers + 1))
    }

    /// Tries until there is an answer, as a holder does with its result.
    pub async fn command(&self, number: u64, action: Action) -> Option<Outcome> {
        let (request, end) = (StoreRequest::Command(Command { key: key(number).id, action }), now() + PATIENCE);
        while now() < end {
            match self.send(&request, None).await {
                None => pass(50).await,
                answer => return answer,
            }
        }
        None
    }

    async fn claim(&self, number: u64, node: Option<RunningNode>) -> Option<Outcome> {
        let (holder, lease) = (chance::number(), chance::pick(&[150, 400, 1000]));
        let request = claim(
            number,
            holder,
            lease,
            retention(number) * chance::pick(&[1, 1, 3, 40]),
            chance::pick(&[0, 0, 0, 100]),
        );
        let began = self.begin(number);
        // A remote handle asks another node, as the same holder. An embedded one gives up.
        for tries in 1..=chance::within(1..=3) {
            let safe_until = now() + lease;
            let Some(outcome) = self.send(&request, node.clone()).await else {
                pass(50).await;
                continue;
            };
            let seen = match &outcome {
                Outcome::Granted(grant) => {
                    self.first_leases.borrow_mut().extend((tries == 1).then_some((holder, safe_until)));
                    if grant.attempt > 1 {
                        journal::count(Effect::Takeover);
                    }
                    Seen::Granted { fence: grant.token.fence.0, holder, safe_until, holds: holds(number) }
                }
                Outcome::InFlight { holder, .. } => {
                    let safe_until = self.first_leases.borrow().get(&holder.0).copied().unwrap_or(0);
                    Seen::InFlight { holder: holder.0, safe_until }
                }
                Outcome::Replay(response) => self.read_result(number, response),
                Outcome::Refused(Refusal::Expired) => {
                    journal::count(Effect::Expiry);
                    Seen::Wrong
                }
                Outcome::Refused(Refusal::Unknown) if holds(number) => {
                    journal::count(Effect::Held);
                    Seen::Refused
                }
                Outcome::Refused(Refusal::Full | Refusal::Quota) if self.cluster.plan.disk_limit < 1 << 30 => {
                    journal::count(Effect::StoreFull);
                    Seen::Refused
                }
                _ => Seen::Wrong,
            };
            self.end(number, began, seen, &outcome);
            if outcome == Refusal::Unknown.into() && chance::one_in(2) {
                self.settle(number).await;
            }
            return Some(outcome);
        }
        None
    }

    /// Releases a held key, as an operator would.
    async fn settle(&self, number: u64) {
        let Some(Outcome::Found(status)) = self.command(number, Action::Lookup).await else { return };
        if let Some(token) = status.token.filter(|_| status.held) {
            let release = Action::Settle { token, response: None, force: true };
            self.act(number, token, release, Seen::Released { fence: token.fence.0 }).await;
        }
    }

    /// Does the work, now and then for longer than the lease, and ends the claim in one of the ways that a run can.
    async fn run(&self, number: u64, Grant { token, lease, .. }: Grant) {
        let fence = token.fence.0;
        pass(if chance::one_in(6) { chance::within(0..=lease.0.min(400) * 2) } else { chance::within(0..=20) }).await;
        if chance::one_in(6) {
            let renewed = Seen::Renewed { fence, safe_until: now() + lease.0 };
            self.act(number, token, Action::Renew { token, lease: None }, renewed).await;
            pass(chance::within(0..=lease.0.min(400))).await;
        }
        match chance::within(1..=10) {
            1 => {}
            2 => self.act(number, token, Action::GiveUp { token }, Seen::GaveUp { fence }).await,
            3..=5 => self.act(number, token, Action::Release { token }, Seen::Released { fence }).await,
            _ => self.complete(number, token).await,
        }
    }

    async fn complete(&self, number: u64, token: Token) {
        let action = Action::Complete { token, response: self.result(number, token.fence.0) };
        self.act(number, token, action, Seen::Completed { fence: token.fence.0 }).await;
    }

    async fn act(&self, number: u64, token: Token, action: Action, success: Seen) {
        let (began, fence) = (self.begin(number), token.fence.0);
        let outcome = self.command(number, action).await;
        let seen = match outcome {
            Some(Outcome::Done) => Some(success),
            Some(Outcome::Refused(Refusal::ClaimLost)) => {
                journal::count(Effect::ReplacedHolder);
                Some(Seen::ClaimLost { fence })
            }
            Some(_) => Some(Seen::Wrong),
            None => None,
        };
        // Unless it is known to have succeeded, a copy may still do so: a takeover that refused it can be withdrawn.
        if !seen.is_some_and(|seen| self.end(number, began, seen, &outcome) && seen == success) {
            let seen = match success {
                Seen::Completed { fence } => Seen::MayComplete { fence },
                Seen::Renewed { .. } => return,
                ending => ending,
            };
            self.write(number, ClientCall { began, ended: i64::MAX, at: now(), seen });
        }
    }

    async fn look_up(&self, number: u64) {
        let began = self.begin(number);
        let request = StoreRequest::Command(Command { key: key(number).id, action: Action::Lookup });
        let Some(Outcome::Found(status)) = self.send(&request, None).await else { return };
        let seen = match (status.state, status.fence) {
            (KeyState::Absent, None) => Seen::FoundAbsent,
            (KeyState::Completed, Some(fence)) => Seen::Replayed { fence },
            (state @ (KeyState::InFlight | KeyState::Unknown), Some(fence)) => {
                Seen::FoundClaimed { fence, is_live: state == KeyState::InFlight }
            }
            _ => Seen::Wrong,
        };
        self.end(number, began, seen, &status.state);
    }

    /// A result whose every byte follows from its key and fence.
    fn result(&self, number: u64, fence: u64) -> StoredResponse {
        let unit = [fence.to_le_bytes(), number.to_le_bytes()].concat();
        let repeats = self.cluster.plan.largest_result / unit.len() / (1 + fence as usize % 3);
        StoredResponse::new(200, [("fence", fence.to_le_bytes())], &unit.repeat(repeats)).expect("within the limit")
    }

    fn read_result(&self, number: u64, response: &StoredResponse) -> Seen {
        let fence = response.headers().find_map(|(_, value)| value.first_chunk().copied().map(u64::from_le_bytes));
        let may_lack_body = response.is_body_omitted() && self.cluster.plan.disk_limit < 1 << 30;
        if may_lack_body {
            journal::count(Effect::BodyOmitted);
        }
        let is_right = |fence: &u64| may_lack_body || *response == self.result(number, *fence);
        fence.filter(is_right).map_or(Seen::Wrong, |fence| Seen::Replayed { fence })
    }

    fn tick(&self) -> i64 {
        self.events.replace(self.events.get() + 1)
    }

    fn begin(&self, number: u64) -> i64 {
        self.keys.borrow_mut().entry(number).or_insert(Story { calls: Vec::new(), horizon: now() + retention(number) });
        self.tick()
    }

    /// Says whether the answer came before the key's horizon, and so counts.
    fn end(&self, number: u64, began: i64, seen: Seen, outcome: &dyn std::fmt::Debug) -> bool {
        let call = ClientCall { began, ended: self.tick(), at: now(), seen };
        match seen {
            Seen::Wrong => journal::note(format_args!("key {number}: {outcome:?}")),
            _ => journal::note(format_args!("key {number}: {seen:?}")),
        }
        let counts = call.at < self.keys.borrow()[&number].horizon;
        if counts {
            self.write(number, call);
        }
        counts
    }

    fn write(&self, number: u64, call: ClientCall) {
        self.keys.borrow_mut().entry(number).and_modify(|story| story.calls.push(call));
    }
}
