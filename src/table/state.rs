//! Runs the rule on the table's records, and sweeps out the unfinished keys that have expired.

use std::sync::Arc;

use foldhash::HashMap;

use super::accounts::{Accounts, Charge};
use super::checkpoint::Checkpoint;
use super::format1::Format1;
use super::memtable::Memtable;
use super::open_keys::OpenKeys;
use super::stats::{Maintenance, Stats};
use crate::record::{
    ASK_WINDOW, Action, Ask, Batch, CallerTag, Command, Fence, Finished, KeyId, KeyState, Millis, Open, Outcome,
    Record, RecordChange, RuleContext, RuleVersion, SchemeAction, SchemeId, Space, StoredResponse, Time, choose_alias,
    decide,
};

/// However slow the traffic, there is a seal this often. It is what lets files and the log be deleted.
const SEAL_EVERY: Millis = Millis(60_000);
/// After the last response has expired, seals go on for this long.
const CLEAN_UP: Millis = Millis(6 * SEAL_EVERY.0);
/// What an entry, or a swept key, counts toward the next seal.
const ENTRY_WEIGHT: u64 = 256;

/// The records of an entry's keys that were found outside the active memtable.
pub(super) type Fetched = HashMap<KeyId, Record>;

#[derive(Default)]
pub(super) struct TableState {
    pub saved: Checkpoint,
    pub open: OpenKeys,
    pub accounts: Accounts,
    pub memtable: Arc<Memtable>,
    /// How much log has been applied since the last seal.
    pub weight: u64,
    /// While the entries are those of format 1, this does the accounts, and nothing is sealed.
    pub format1: Option<Format1>,
    /// Whether the memtable has all the keys of format 1.
    pub is_upgraded: bool,
}

impl TableState {
    pub fn now(&self) -> Time {
        self.saved.now
    }

    /// Charges the unfinished keys and the bars, which the shelves don't count.
    pub fn charge_open_keys(&mut self) {
        for caller in Vec::from_iter(self.open.all().map(|open| open.caller)) {
            self.charge(caller, Charge::OPEN);
        }
        (0..self.open.bars()).for_each(|_| self.charge(CallerTag::ANONYMOUS, Charge::BAR));
    }

    /// Also says whether a claim ended.
    pub fn apply(&mut self, command: &Command, fetched: &Fetched) -> (Outcome, bool) {
        let key = command.key;
        self.weight += command.weight() as u64;
        if let Action::Schemes(action) = &command.action {
            return (self.change_schemes(action), false);
        }
        let record = self.record(key, fetched);
        if let Action::Claim(ask) = &command.action
            && let Some(outcome) = self.check_hashing(key, ask, record.as_ref(), fetched)
        {
            return (outcome, false);
        }
        let context = self.context(command, record.as_ref());
        let decision = decide(record, command, &context);
        if let Some(nonce) = decision.bar
            && self.open.bar((self.now() + ASK_WINDOW, key, nonce))
        {
            self.charge(CallerTag::ANONYMOUS, Charge::BAR);
        }
        let ended = matches!(decision.change, RecordChange::Vacate(_) | RecordChange::Finish(..));
        match decision.change {
            RecordChange::None => {}
            RecordChange::Grant(open) => {
                self.saved.fence.0 += 1;
                self.saved.takeovers += u64::from(open.previous.is_some());
                self.put_open(key, open);
            }
            RecordChange::Update(open) | RecordChange::Vacate(Some(open)) => self.put_open(key, open),
            RecordChange::Vacate(None) if matches!(command.action, Action::ReleaseFailed { .. }) => {
                self.remember_failure(key, fetched);
            }
            RecordChange::Vacate(None) => self.remove_open(key, Time::default()),
            RecordChange::Finish(finished, response) => {
                self.saved.omitted_bodies += u64::from(response.is_body_omitted());
                self.finish(key, finished, response);
                self.remove_open(key, finished.gone_at());
            }
        }
        (decision.outcome, ended)
    }

    /// A key is used again only once it is forgotten, so at most one of its records still counts.
    fn record(&self, key: KeyId, fetched: &Fetched) -> Option<Record> {
        self.open.get(key).cloned().map(Record::Open).or_else(|| match self.format1 {
            Some(_) => self.memtable.finished(key).or_else(|| self.memtable.marker(key)),
            None => self.memtable.record(key, self.now()).or_else(|| fetched.get(&key).cloned()),
        })
    }

    fn change_schemes(&mut self, action: &SchemeAction) -> Outcome {
        let Checkpoint { schemes, now, .. } = &mut self.saved;
        schemes.apply(action, *now, |id| self.open.all().filter(|open| open.scheme == Some(id)).count() as u64);
        Outcome::Schemes(Box::new(schemes.list(*now)))
    }

    /// The answer to an HTTP request's claim, if that must be made again under other hashes.
    fn check_hashing(&mut self, key: KeyId, ask: &Ask, own: Option<&Record>, fetched: &Fetched) -> Option<Outcome> {
        let (hashing, now) = (ask.hashing.as_ref()?, self.saved.now);
        let is_repeat =
            matches!(own, Some(Record::Open(Open { claim: Some(claim), .. })) if claim.token.holder == ask.holder);
        if !self.saved.schemes.accept(hashing, now) && !is_repeat {
            return Some(Outcome::StaleSchemes);
        }
        if hashing.aliases.is_empty() {
            return None;
        }
        choose_alias(key, ask, &hashing.aliases, |key| self.record(key, fetched)?.at(now)).map(Outcome::UnderAlias)
    }

    pub fn space(&self, caller: Option<CallerTag>) -> Space {
        match &self.format1 {
            Some(format1) => format1.space(self.saved.limits.memory, caller),
            None => self.accounts.space(self.saved.limits, caller),
        }
    }

    fn context(&self, command: &Command, record: Option<&Record>) -> RuleContext {
        let is_barred = |nonce| self.open.is_barred(command.key, nonce);
        let (caller, barred) = match &command.action {
            Action::Claim(ask) => (Some(ask.caller), is_barred(ask.holder) || is_barred(ask.nonce)),
            Action::Release { token } | Action::ReleaseFailed { token } | Action::Settle { token, .. } => {
                (record.and_then(Record::caller), is_barred(token.holder))
            }
            _ => (record.and_then(Record::caller), false),
        };
        RuleContext { now: self.saved.now, space: self.space(caller), fence: Fence(self.saved.fence.0 + 1), barred }
    }

    fn charge(&mut self, caller: CallerTag, charge: Charge) {
        match &mut self.format1 {
            Some(format1) => format1.charge(caller, charge.memory),
            None => self.accounts.charge(caller, charge),
        }
    }

    fn refund(&mut self, caller: CallerTag, charge: Charge) {
        match &mut self.format1 {
            Some(format1) => format1.refund(caller, charge.memory),
            None => self.accounts.refund(caller, charge),
        }
    }

    fn put_open(&mut self, key: KeyId, open: Open) {
        self.charge(open.caller, Charge::OPEN);
        self.saved.schemes.key_opened(open.scheme);
        let old = self.open.set(key, Some(open));
        self.account_for_closing(old, Time::default());
    }

    /// The key has left a result or a marker until this time.
    fn remove_open(&mut self, key: KeyId, remembered_until: Time) {
        let old = self.open.set(key, None);
        self.account_for_closing(old, remembered_until);
    }

    fn account_for_closing(&mut self, old: Option<Open>, remembered_until: Time) {
        if let Some(old) = old {
            self.refund(old.caller, Charge::OPEN);
            self.saved.schemes.key_closed(old.scheme, remembered_until);
        }
    }

    /// Replaces an unfinished key with a marker that lets its retry find the id under which it ran.
    fn remember_failure(&mut self, key: KeyId, fetched: &Fetched) {
        let Some(open) = self.open.get(key) else { return };
        let (failure, caller, until) = (key.of_failure(&open.fingerprint), open.caller, open.expires);
        if self.record(failure, fetched).is_none() {
            self.mark(failure, caller, until.round_up(Millis::SECOND), false);
        }
        self.remove_open(key, until);
    }

    fn finish(&mut self, key: KeyId, finished: Finished, response: StoredResponse) {
        let (now, saved) = (self.now(), &mut self.saved);
        match &mut self.format1 {
            Some(format1) => format1.shelve(finished.expires.shelf(now), key, &finished, &response),
            None => self.accounts.charge_result(&finished, &response, now),
        }
        saved.active_until = saved.active_until.max(finished.expires.shelf(now) + CLEAN_UP);
        if let Some(encryption_key) = response.encryption_key() {
            let until = saved.encrypted_until.entry(encryption_key).or_default();
            *until = finished.expires.max(*until);
        }
        self.add_to_digest(key, response.as_bytes());
        self.memtable.results.insert(key, (finished, response));
    }

    fn mark(&mut self, key: KeyId, caller: CallerTag, until: Time, is_key: bool) {
        let Checkpoint { now, limits, .. } = self.saved;
        if let Some(format1) = &mut self.format1 {
            format1.mark(&self.memtable, key, caller, until, (now, limits.memory));
        } else if now < until {
            self.accounts.charge_marker(caller, until, now, is_key);
            self.add_to_digest(key, &until.0.to_le_bytes());
            self.memtable.mark(key, until);
            self.weight += ENTRY_WEIGHT;
        }
    }

    fn add_to_digest(&mut self, key: KeyId, bytes: &[u8]) {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.saved.digest);
        [&key.0, bytes].into_iter().for_each(|bytes| hasher.update(bytes));
        self.saved.digest = hasher.finalize();
    }

    /// Moves time on, and sweeps. An entry sweeps more than it can add, and never enough to stall the next.
    pub fn advance(&mut self, batch: &Batch) {
        match batch.rule {
            RuleVersion::V1 => _ = self.format1.get_or_insert_default(),
            RuleVersion::V2 if self.format1.is_some() => self.upgrade(),
            RuleVersion::V2 => {}
        }
        let now = self.now() + batch.advance;
        (self.saved.now, self.saved.limits) = (now, batch.limits);
        self.weight += ENTRY_WEIGHT;
        self.saved.schemes.sweep(now);
        self.saved.encrypted_until.retain(|_, until| now < *until);
        let budget = if batch.commands.is_empty() { 4096 } else { 16 + 2 * batch.commands.len() };
        for _ in (0..budget).take_while(|_| self.open.end_bar(now)).collect::<Vec<_>>() {
            self.refund(CallerTag::ANONYMOUS, Charge::BAR);
        }
        self.sweep_open(batch.advance.0.min(1000) as usize * 4);
        match &mut self.format1 {
            Some(format1) => format1.sweep(&self.memtable, budget, (now, batch.limits.memory)),
            None => self.accounts.expire(now),
        }
    }

    /// Takes over the keys of format 1. Replicas have the same of those that still count, in whatever order.
    fn upgrade(&mut self) {
        let (now, memtable, mut gone_at) = (self.now(), &self.memtable, Time::default());
        (self.format1, self.is_upgraded, self.weight, self.saved.digest) = (None, true, 0, 0);
        self.saved.active_until = now + CLEAN_UP;
        memtable.results.retain(|_, (finished, _)| now < finished.gone_at());
        memtable.markers.retain(|key, until| now < Time::from_seconds(*until) && !memtable.results.contains_key(key));
        for result in &memtable.results {
            let (finished, response) = &*result;
            self.accounts.charge_result(finished, response, now);
            self.saved.active_until = self.saved.active_until.max(finished.expires.shelf(now) + CLEAN_UP);
            gone_at = gone_at.max(finished.gone_at());
        }
        for until in memtable.markers.iter().map(|until| Time::from_seconds(*until)) {
            self.accounts.charge_marker(CallerTag::ANONYMOUS, until, now, true);
            gone_at = gone_at.max(until);
        }
        // Format 1 kept no schemes, so all its keys are counted under one.
        self.open.change_all(|open| open.scheme = Some(SchemeId::UNRECORDED));
        self.open.renumber_bars();
        self.saved.schemes.add_unrecorded(self.open.all().len() as u64, gone_at);
        self.charge_open_keys();
    }

    fn sweep_open(&mut self, budget: usize) {
        if budget == 0 {
            return;
        }
        let (mut expired, mut last) = (Vec::new(), None);
        for (seen, (key, open)) in self.open.after(self.saved.open_swept).take(budget).enumerate() {
            expired.extend(open.expiry(self.now()).map(|until| (*key, open.caller, until)));
            last = (seen + 1 == budget).then_some(*key);
        }
        self.saved.open_swept = last;
        for (key, caller, until) in expired {
            self.mark(key, caller, until, true);
            self.remove_open(key, until);
        }
    }

    pub fn is_seal_due(&self) -> bool {
        let is_due = self.weight >= self.saved.limits.seal || self.now() >= self.saved.sealed_at + SEAL_EVERY;
        self.format1.is_none() && self.weight > 0 && (is_due || self.is_upgraded)
    }

    pub fn maintenance(&self) -> Maintenance {
        // The files of keys that were forgotten since the last seal need one more.
        let is_active = self.now() < self.saved.active_until || !self.saved.shelves.is_empty();
        match self.accounts.total.disk {
            _ if self.format1.is_some() || self.open.has_ended_bar(self.now()) => Maintenance::Sweep,
            0 if !is_active => Maintenance::None,
            _ => Maintenance::Tick,
        }
    }

    pub fn stats(&self) -> Stats {
        let Checkpoint { takeovers, omitted_bodies, fence, limits, .. } = self.saved;
        let (completed, expired) = self.format1.as_ref().map_or_else(|| self.accounts.count(), Format1::count);
        let Space { memory, disk, .. } = self.space(None);
        let (memory, disk, fence) = (memory.used, disk.used, fence.0);
        let mut stats =
            Stats { completed, expired, takeovers, omitted_bodies, fence, memory, disk, limits, ..Stats::default() };
        for open in self.open.all() {
            let state = open.state(self.now());
            stats.in_flight += u64::from(state == KeyState::InFlight);
            stats.unknown += u64::from(state == KeyState::Unknown);
            stats.held += u64::from(state == KeyState::Unknown && open.claim.as_ref().is_some_and(|claim| claim.hold));
            stats.expired += u64::from(state == KeyState::Expired);
        }
        stats
    }
}
