//! The rule and the table together, driven as the log drives them.

mod model;
mod rules;
mod schemes;
mod space;

use super::handle::Table;
use super::piece::Piece;
use super::stats::Maintenance;
use crate::record::{
    ASK_WINDOW, Action, Ask, Batch, Command, Fingerprint, Grant, Key, KeyState, Millis, Nonce, OnUnknown, Outcome,
    RuleVersion, StoredResponse, Terms, Token,
};

const TERMS: Terms =
    Terms { lease: Millis(2_000), retention: Millis(10_000), remember: Millis(20_000), on_unknown: OnUnknown::Rerun };

/// A table, and the pieces that its snapshots have taken.
struct Replica {
    table: Table,
    rule: RuleVersion,
    limit: u64,
    saved: Vec<Piece>,
}

/// There are only two prefixes, so that keys clash in the index.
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
        Self { table: Table::default(), rule: RuleVersion::default(), limit: 1 << 30, saved: Vec::new() }
    }

    fn apply(&self, advance: u64, commands: Vec<Command>) -> Vec<Outcome> {
        self.table.apply(&Batch { rule: self.rule, advance: Millis(advance), memory_limit: self.limit, commands })
    }

    fn send(&self, key: Key, action: Action) -> Outcome {
        self.apply(0, vec![Command { key: key.id, action }]).remove(0)
    }

    /// Moves time on, and sweeps all that is due.
    fn wait(&self, millis: u64) {
        self.apply(millis, Vec::new());
        while self.table.maintenance() == Maintenance::Sweep {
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
        self.table.response(key.id, fence).unwrap()
    }

    /// Takes a snapshot, and loads it into a new table.
    fn restart(&mut self) -> Replica {
        let (checkpoint, pieces) = self.table.capture();
        self.saved.extend(pieces);
        self.saved.retain(|piece| checkpoint.shelves().any(|shelf| shelf == piece.shelf));
        let copy = || self.saved.iter().map(|piece| Piece { shelf: piece.shelf, bytes: piece.bytes.clone() });
        let table = Table::default();
        table.load(checkpoint, copy().map(Ok)).unwrap();
        Replica { table, rule: self.rule, limit: self.limit, saved: copy().collect() }
    }
}
