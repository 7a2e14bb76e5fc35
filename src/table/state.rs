//! Runs the rule on the table's records, and sweeps out what has expired.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Bound;

use serde::{Deserialize, Serialize};

use super::markers::{Marker, Markers};
use super::results::{Results, Stored};
use super::shelf::{BlockIds, Shelf, ShelfTotals};
use super::shelf_id::ShelfId;
use super::slot::Slot;
use super::stats::{Maintenance, Stats};
use super::usage::Usage;
use crate::record::{
    ASK_WINDOW, Action, Ask, Batch, CallerTag, Command, Fence, KeyId, KeyState, Millis, Nonce, Open, Outcome, Record,
    RecordChange, RuleContext, RuleVersion, SchemeAction, SchemeId, Schemes, Space, Time, choose_alias, decide,
};

/// The part of the table that changes, which a snapshot copies whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct WorkingSet {
    /// The version that the last entry was decided by.
    pub rule: RuleVersion,
    pub now: Time,
    pub limit: u64,
    pub fence: Fence,
    pub takeovers: u64,
    pub omitted_bodies: u64,
    pub open: BTreeMap<KeyId, Open>,
    /// The sweep has looked at the open keys up to this one.
    pub open_swept: Option<KeyId>,
    /// Released holders and withdrawn asks, each with the time at which its bar ends.
    pub bars: VecDeque<(Time, KeyId, Nonce)>,
    pub schemes: Schemes,
}

#[derive(Default)]
pub(super) struct TableState {
    pub working: WorkingSet,
    pub shelves: BTreeMap<ShelfId, Shelf>,
    // The rest is rebuilt from those two.
    pub barred: BTreeSet<(KeyId, Nonce)>,
    pub markers: Markers,
    pub usage: Usage,
    pub completed: u64,
    pub block_ids: BlockIds,
}

impl TableState {
    pub fn now(&self) -> Time {
        self.working.now
    }

    /// Also says whether a claim ended.
    pub fn apply(&mut self, command: &Command, results: &Results) -> (Outcome, bool) {
        let key = command.key;
        if let Action::Schemes(action) = &command.action {
            return (self.change_schemes(action), false);
        }
        let record = self.record(key, results);
        if let Action::Claim(ask) = &command.action
            && let Some(outcome) = self.check_hashing(key, ask, record.as_ref(), results)
        {
            return (outcome, false);
        }
        let context = self.context(command, record.as_ref());
        let decision = decide(record, command, &context);
        if let Some(nonce) = decision.bar
            && self.barred.insert((key, nonce))
        {
            self.working.bars.push_back((self.working.now + ASK_WINDOW, key, nonce));
            self.usage.charge(CallerTag::ANONYMOUS, Space::BAR);
        }
        let ended = matches!(decision.change, RecordChange::Vacate(_) | RecordChange::Finish(..));
        match decision.change {
            RecordChange::None => {}
            RecordChange::Grant(open) => {
                self.working.fence.0 += 1;
                self.working.takeovers += u64::from(open.previous.is_some());
                self.put_open(key, open);
            }
            RecordChange::Update(open) | RecordChange::Vacate(Some(open)) => self.put_open(key, open),
            RecordChange::Vacate(None) if matches!(command.action, Action::ReleaseFailed { .. }) => {
                self.remember_failure(key, results);
            }
            RecordChange::Vacate(None) => self.remove_open(key, Time::default()),
            RecordChange::Finish(finished, response) => {
                self.working.omitted_bodies += u64::from(response.is_body_omitted());
                self.shelve(&Stored { key, finished, response: response.as_bytes() }, results);
                self.remove_open(key, finished.forgotten_at().max(finished.expires));
            }
        }
        (decision.outcome, ended)
    }

    /// A key has more than one record only if all but one are forgotten, and have yet to be swept.
    fn record(&self, key: KeyId, results: &Results) -> Option<Record> {
        let counts =
            |record: &Record| self.working.rule == RuleVersion::V1 || record.clone().at(self.working.now).is_some();
        (self.working.open.get(&key).cloned().map(Record::Open))
            .or_else(|| results.read(key, |stored| Record::Finished(stored.finished)).filter(counts))
            .or_else(|| self.markers.get(key).map(Record::Marker))
    }

    fn change_schemes(&mut self, action: &SchemeAction) -> Outcome {
        let WorkingSet { schemes, open, now, .. } = &mut self.working;
        schemes.apply(action, *now, |id| open.values().filter(|open| open.scheme == Some(id)).count() as u64);
        Outcome::Schemes(Box::new(schemes.list(*now)))
    }

    /// The answer to an HTTP request's claim, if that must be made again under other hashes.
    fn check_hashing(&mut self, key: KeyId, ask: &Ask, own: Option<&Record>, results: &Results) -> Option<Outcome> {
        let (hashing, now) = (ask.hashing.as_ref()?, self.working.now);
        let is_repeat =
            matches!(own, Some(Record::Open(Open { claim: Some(claim), .. })) if claim.token.holder == ask.holder);
        if !self.working.schemes.accept(hashing, now) && !is_repeat {
            return Some(Outcome::StaleSchemes);
        }
        if hashing.aliases.is_empty() {
            return None;
        }
        choose_alias(key, ask, &hashing.aliases, |key| self.record(key, results)?.at(now)).map(Outcome::UnderAlias)
    }

    pub fn space(&self, caller: Option<CallerTag>) -> Space {
        Space {
            rule: self.working.rule,
            limit: self.working.limit,
            used: self.usage.total(),
            callers: caller.map_or(0, |caller| self.usage.of(caller)),
            rejections: self.usage.rejections,
            has_named_callers: self.usage.has_named_callers(),
        }
    }

    fn context(&self, command: &Command, record: Option<&Record>) -> RuleContext {
        let is_barred = |nonce| self.barred.contains(&(command.key, nonce));
        let (caller, barred) = match &command.action {
            Action::Claim(ask) => (Some(ask.caller), is_barred(ask.holder) || is_barred(ask.nonce)),
            Action::Release { token } | Action::ReleaseFailed { token } | Action::Settle { token, .. } => {
                (record.and_then(Record::caller), is_barred(token.holder))
            }
            _ => (record.and_then(Record::caller), false),
        };
        RuleContext { now: self.working.now, space: self.space(caller), fence: Fence(self.working.fence.0 + 1), barred }
    }

    fn put_open(&mut self, key: KeyId, open: Open) {
        self.usage.charge(open.caller, Space::OPEN);
        self.working.schemes.key_opened(open.scheme);
        let old = self.working.open.insert(key, open);
        self.account_for_closing(old, Time::default());
    }

    /// The key has left a result or a marker until this time.
    fn remove_open(&mut self, key: KeyId, remembered_until: Time) {
        let old = self.working.open.remove(&key);
        self.account_for_closing(old, remembered_until);
    }

    fn account_for_closing(&mut self, old: Option<Open>, remembered_until: Time) {
        if let Some(old) = old {
            self.usage.refund(old.caller, Space::OPEN);
            self.working.schemes.key_closed(old.scheme, remembered_until);
        }
    }

    /// Replaces an unfinished key with a marker that lets its retry find the id under which it ran.
    fn remember_failure(&mut self, key: KeyId, results: &Results) {
        let Some(open) = self.working.open.get(&key) else { return };
        let (failure, caller, until) = (key.of_failure(&open.fingerprint), open.caller, open.expires);
        if self.markers.get(failure).is_none_or(|known| known <= self.working.now)
            && let Some(totals) = self.mark(failure, caller, until.round_up(Millis::SECOND), results)
        {
            totals.failures += 1;
        }
        self.remove_open(key, until);
    }

    fn shelve(&mut self, stored: &Stored<'_>, results: &Results) {
        let id = ShelfId::new(stored.finished.expires, self.working.now, Some(stored.finished.remember));
        let room = Stored::MAX_HEAD + stored.response.len();
        let shelf = self.shelves.entry(id).or_default();
        let slot = shelf.push(id, room, &mut self.block_ids, results, |out| stored.write(id, out));
        results.publish(stored.key, slot);
        self.usage.charge_result(stored);
        self.completed += 1;
    }

    /// Returns the totals that count the marker, unless that would be forgotten already.
    fn mark(&mut self, key: KeyId, caller: CallerTag, until: Time, results: &Results) -> Option<&mut ShelfTotals> {
        if until <= self.working.now {
            return None;
        }
        let marker = Marker::new(key, until);
        self.markers.insert(marker);
        let id = ShelfId::new(until, self.working.now, None);
        let shelf = self.shelves.entry(id).or_default();
        shelf.push(id, Marker::LEN, &mut self.block_ids, results, |out| marker.write(out));
        // Only a large caller's markers count toward its share, or the totals would outgrow the markers.
        let payer = if self.usage.of(caller) >= self.working.limit / 100 { caller } else { CallerTag::ANONYMOUS };
        *shelf.totals.charges.entry(payer).or_default() += Space::MARKER;
        self.usage.charge(payer, Space::MARKER);
        Some(&mut shelf.totals)
    }

    /// Moves time on, and sweeps. An entry sweeps more than it can add, and never enough to stall the next.
    pub fn advance(&mut self, batch: &Batch, results: &Results) {
        if std::mem::replace(&mut self.working.rule, batch.rule) < batch.rule {
            self.list_unrecorded_keys();
        }
        self.working.now = self.working.now + batch.advance;
        self.working.schemes.sweep(self.working.now);
        self.working.limit = batch.memory_limit;
        let budget = if batch.commands.is_empty() { 4096 } else { 16 + 2 * batch.commands.len() };
        self.sweep_bars(budget);
        self.sweep_open(batch.advance.0.min(1000) as usize * 4, results);
        self.sweep_shelves(budget, results);
        self.markers.prune(self.working.now, budget * 64);
    }

    /// The rule's first version kept no schemes, so all its keys are counted under one.
    fn list_unrecorded_keys(&mut self) {
        self.working.open.values_mut().for_each(|open| open.scheme = Some(SchemeId::UNRECORDED));
        let forgotten = self.shelves.keys().map(|id| id.due + id.remember.unwrap_or_default() + Millis::SECOND).max();
        self.working.schemes.add_unrecorded(self.working.open.len() as u64, forgotten.unwrap_or_default());
    }

    fn sweep_bars(&mut self, budget: usize) {
        for _ in 0..budget {
            let Some((_, key, nonce)) = self.working.bars.pop_front_if(|(ends, ..)| *ends < self.working.now) else {
                break;
            };
            self.barred.remove(&(key, nonce));
            self.usage.refund(CallerTag::ANONYMOUS, Space::BAR);
        }
    }

    fn sweep_open(&mut self, budget: usize, results: &Results) {
        if budget == 0 {
            return;
        }
        let (mut expired, mut last) = (Vec::new(), None);
        for (seen, (key, open)) in self.open_after(self.working.open_swept).take(budget).enumerate() {
            expired.extend(open.expiry(self.working.now).map(|until| (*key, open.caller, until)));
            last = (seen + 1 == budget).then_some(*key);
        }
        self.working.open_swept = last;
        for (key, caller, until) in expired {
            self.mark(key, caller, until, results);
            self.remove_open(key, until);
        }
    }

    fn sweep_shelves(&mut self, mut budget: usize, results: &Results) {
        while budget > 0
            && let Some(first) = self.shelves.first_entry()
            && first.key().due <= self.working.now
        {
            let (id, mut shelf) = first.remove_entry();
            if id.remember.is_some() && self.sweep_block(id, &mut shelf, &mut budget, results) {
                shelf.free_swept(results);
                self.shelves.insert(id, shelf);
                continue;
            }
            shelf.free_all(results);
            shelf.totals.charges.iter().for_each(|(payer, bytes)| self.usage.refund(*payer, *bytes));
            self.usage.rejections -= shelf.totals.rejections * Space::MARKER;
            if id.remember.is_none() {
                self.markers.start_pruning();
            }
            budget = budget.saturating_sub(1);
        }
    }

    /// Turns the results of the shelf's next block into markers. Says whether the shelf has more.
    fn sweep_block(&mut self, id: ShelfId, shelf: &mut Shelf, budget: &mut usize, results: &Results) -> bool {
        let Some((block, bytes, start)) = shelf.next_to_sweep(results) else { return false };
        let mut rest = &bytes[start..];
        while *budget > 0 && !rest.is_empty() {
            let slot = Slot::new(block, bytes.len() - rest.len());
            let stored = Stored::read(&mut rest, id).expect("a block holds whole records");
            let is_rejection = stored.rejection_charge() > 0 && self.working.rule > RuleVersion::V1;
            let marked = self.mark(stored.key, stored.finished.caller, stored.finished.forgotten_at(), results);
            if let Some(totals) = marked.filter(|_| is_rejection) {
                totals.rejections += 1;
                self.usage.rejections += Space::MARKER;
            }
            results.index.remove(stored.key, slot);
            self.usage.refund_result(&stored);
            self.completed -= 1;
            *budget -= 1;
        }
        shelf.totals.swept += (bytes.len() - start - rest.len()) as u64;
        shelf.totals.swept < shelf.totals.len
    }

    pub fn open_after(&self, after: Option<KeyId>) -> impl Iterator<Item = (&KeyId, &Open)> {
        self.working.open.range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded))
    }

    pub fn maintenance(&self) -> Maintenance {
        let now = self.working.now;
        let is_due = self.shelves.first_key_value().is_some_and(|(id, _)| id.due <= now)
            || self.working.bars.front().is_some_and(|(ends, ..)| *ends < now);
        match self.usage.total() {
            _ if is_due || self.markers.is_pruning() => Maintenance::Sweep,
            0 => Maintenance::None,
            _ => Maintenance::Tick,
        }
    }

    pub fn stats(&self) -> Stats {
        let markers = self.shelves.iter().filter(|(id, _)| id.remember.is_none());
        let mut stats = Stats {
            completed: self.completed,
            expired: markers.map(|(_, shelf)| shelf.totals.len / Marker::LEN as u64 - shelf.totals.failures).sum(),
            takeovers: self.working.takeovers,
            omitted_bodies: self.working.omitted_bodies,
            fence: self.working.fence.0,
            used: self.usage.total(),
            limit: self.working.limit,
            ..Stats::default()
        };
        for open in self.working.open.values() {
            let state = open.state(self.working.now);
            stats.in_flight += u64::from(state == KeyState::InFlight);
            stats.unknown += u64::from(state == KeyState::Unknown);
            stats.held += u64::from(state == KeyState::Unknown && open.claim.as_ref().is_some_and(|claim| claim.hold));
            stats.expired += u64::from(state == KeyState::Expired);
        }
        stats
    }
}
