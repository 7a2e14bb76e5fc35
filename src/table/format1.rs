//! The log's entries and a snapshot's image as format 1 encodes them. They are only read, and must never change.

use std::collections::{BTreeMap, VecDeque};

use serde::Deserialize;

use super::{ShelfId, contents, shelf};
use crate::record::{
    self, CallerTag, Fence, Fingerprint, Holding, KeyId, Millis, Nonce, RuleVersion, StoredResponse, Terms, Time, Token,
};

#[derive(Deserialize)]
pub(crate) struct Batch {
    advance: Millis,
    memory_limit: u64,
    commands: Vec<(KeyId, Action)>,
}

#[derive(Deserialize)]
enum Action {
    Claim { caller: CallerTag, fingerprint: Fingerprint, holder: Nonce, nonce: Nonce, terms: Terms, deadline: Time },
    Complete { token: Token, response: StoredResponse },
    Release { token: Token },
    Renew { token: Token, lease: Option<Millis> },
    Hold { token: Token },
    Withdraw { nonce: Nonce },
    Settle { token: Token, response: Option<StoredResponse>, force: bool },
    Lookup,
}

impl From<Batch> for record::Batch {
    fn from(Batch { advance, memory_limit, commands }: Batch) -> Self {
        let commands = commands.into_iter().map(|(key, action)| record::Command { key, action: action.into() });
        Self { rule: RuleVersion::V1, advance, memory_limit, commands: commands.collect() }
    }
}

impl From<Action> for record::Action {
    fn from(action: Action) -> Self {
        match action {
            Action::Claim { caller, fingerprint, holder, nonce, terms, deadline } => {
                Self::Claim(record::Ask { caller, fingerprint, holder, nonce, terms, deadline, hashing: None })
            }
            Action::Complete { token, response } => Self::Complete { token, response },
            Action::Release { token } => Self::Release { token },
            Action::Renew { token, lease } => Self::Renew { token, lease },
            Action::Hold { token } => Self::Hold { token },
            Action::Withdraw { nonce } => Self::Withdraw { nonce },
            Action::Settle { token, response, force } => Self::Settle { token, response, force },
            Action::Lookup => Self::Lookup,
        }
    }
}

#[derive(Deserialize)]
pub(crate) struct Image {
    now: Time,
    limit: u64,
    fence: Fence,
    takeovers: u64,
    omitted_bodies: u64,
    open: BTreeMap<KeyId, Open>,
    open_swept: Option<KeyId>,
    bars: VecDeque<(Time, KeyId, Nonce)>,
    /// Each shelf's length, how much of it is swept, and its charges.
    shelves: BTreeMap<ShelfId, (u64, u64, BTreeMap<CallerTag, u64>)>,
}

#[derive(Deserialize)]
struct Open {
    caller: CallerTag,
    fingerprint: Fingerprint,
    first_used: Time,
    expires: Time,
    remember: Millis,
    takeovers: u32,
    claim: Option<Holding>,
    previous: Option<Box<Holding>>,
}

impl From<Image> for super::Image {
    fn from(image: Image) -> Self {
        let Image { now, limit, fence, takeovers, omitted_bodies, open, open_swept, bars, shelves } = image;
        let open = open.into_iter().map(|(key, open)| (key, open.into())).collect();
        let (rule, schemes) = (RuleVersion::V1, record::Schemes::default());
        let live =
            contents::Live { rule, now, limit, fence, takeovers, omitted_bodies, open, open_swept, bars, schemes };
        let ledger = |(len, swept, charges)| shelf::Ledger { len, swept, charges, ..shelf::Ledger::default() };
        Self { live, shelves: shelves.into_iter().map(|(id, shelf)| (id, ledger(shelf))).collect() }
    }
}

impl From<Open> for record::Open {
    fn from(Open { caller, fingerprint, first_used, expires, remember, takeovers, claim, previous }: Open) -> Self {
        let (scheme, in_reserve) = (None, false);
        Self { caller, fingerprint, first_used, expires, remember, takeovers, claim, previous, scheme, in_reserve }
    }
}
