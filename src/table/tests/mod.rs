//! The rule and the table together, driven as the log drives them.

mod files;
mod model;
mod rules;
mod schemes;
mod space;

use std::cell::RefCell;
use std::sync::Arc;

use futures_util::FutureExt;

use super::files::{EntryId, Position};
use super::handle::Table;
use super::stats::Maintenance;
use crate::disk::{Folder, MemoryFolder};
use crate::record::{
    ASK_WINDOW, Action, Ask, Batch, Command, Fingerprint, Finished, Grant, Key, KeyState, Millis, Nonce, OnUnknown,
    Outcome, RuleVersion, StoreLimits, StoredResponse, Terms, Token,
};

const TERMS: Terms =
    Terms { lease: Millis(2_000), retention: Millis(10_000), remember: Millis(20_000), on_unknown: OnUnknown::Rerun };

/// A table, its files, and the log that it has applied.
struct Replica {
    table: Table,
    rule: RuleVersion,
    limits: StoreLimits,
    folder: Arc<dyn Folder>,
    log: RefCell<Vec<Batch>>,
}

/// There are only two prefixes, so that keys clash in the index of a file's pages.
fn key(name: &str) -> Key {
    let mut key = Key::new("caller", name).unwrap();
    key.id.0[..4].fill(name.bytes().last().unwrap() % 2);
    key
}

fn granted(outcome: Outcome) -> Grant {
    let Outcome::Granted(grant) = outcome else { panic!("expected a grant, got {outcome:?}") };
    grant
}

impl Replica {
    fn new() -> Self {
        Self::with_limits(1 << 30, 1 << 30)
    }

    /// It seals after every few commands.
    fn with_limits(memory: u64, disk: u64) -> Self {
        let (folder, limits) = (Arc::new(MemoryFolder::default()), StoreLimits { memory, disk, seal: 2048 });
        Self { table: Table::new(folder.clone()), rule: RuleVersion::default(), limits, folder, log: <_>::default() }
    }

    fn apply(&self, advance: u64, commands: Vec<Command>) -> Vec<Outcome> {
        self.apply_entry(Batch { rule: self.rule, advance: Millis(advance), limits: self.limits, commands })
    }

    fn apply_entry(&self, batch: Batch) -> Vec<Outcome> {
        let (outcomes, mut log) = (self.table.apply_blocking(&batch).unwrap(), self.log.borrow_mut());
        log.push(batch);
        if self.table.is_seal_due() {
            // One seal is always waiting to be written, as on a busy node.
            self.table.write_seal().unwrap();
            let last = Some(EntryId { term: 1, leader: 1, index: log.len() as u64 });
            self.table.seal(Position { last, ..Position::default() });
        }
        outcomes
    }

    fn send(&self, key: Key, action: Action) -> Outcome {
        self.apply(0, vec![Command { key: key.id, action }]).remove(0)
    }

    /// Moves time on, and sweeps all that is due.
    fn wait(&self, millis: u64) {
        self.apply(millis, Vec::new());
        while self.table.maintenance() == Maintenance::Sweep && self.rule == RuleVersion::V2 {
            self.apply(0, Vec::new());
        }
    }

    /// The ask's own nonce is its holder's plus 1,000.
    fn ask(&self, key: Key, request: &str, holder: u64) -> Ask {
        let (fingerprint, deadline) = (Fingerprint::of(request), self.table.last_stamp() + ASK_WINDOW);
        Ask {
            caller: key.caller,
            fingerprint,
            holder: Nonce(holder),
            nonce: Nonce(holder + 1000),
            terms: TERMS,
            deadline,
            hashing: None,
        }
    }

    fn claim(&self, key: Key, holder: u64) -> Outcome {
        self.send(key, Action::Claim(self.ask(key, "request", holder)))
    }

    fn complete(&self, key: Key, token: Token, body: impl AsRef<[u8]>) -> Outcome {
        self.send(key, Action::Complete { token, response: StoredResponse::from_body(body).unwrap() })
    }

    fn state(&self, key: Key) -> KeyState {
        let Outcome::Found(status) = self.send(key, Action::Lookup) else { panic!("a lookup always finds") };
        status.state
    }

    fn stored(&self, key: Key) -> StoredResponse {
        let Outcome::Finished(fence) = self.claim(key, 999) else { panic!("the key is not finished") };
        self.result(key, |finished| finished.fence == fence).unwrap().unwrap()
    }

    fn result(&self, key: Key, wanted: impl Fn(&Finished) -> bool) -> std::io::Result<Option<StoredResponse>> {
        let read = tokio::task::unconstrained(self.table.result(key.id, wanted)).now_or_never();
        Ok(read.expect("files in memory are read at once")?.map(|(_, response)| response))
    }

    /// A new table that has loaded the files, and applied the rest of the log. This one must apply no more.
    fn restart(&self) -> Replica {
        let (table, folder) = (Table::new(self.folder.clone()), self.folder.clone());
        table.open().unwrap();
        let sealed = table.snapshots.current().and_then(|manifest| manifest.position.last).map_or(0, |last| last.index);
        let (log, rest) = (self.log.borrow(), sealed as usize);
        let restarted = Replica { table, folder, log: log[..rest].to_vec().into(), ..*self };
        log[rest..].iter().for_each(|batch| drop(restarted.apply_entry(batch.clone())));
        restarted
    }
}
