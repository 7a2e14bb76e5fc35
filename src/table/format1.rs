//! The log's entries and a snapshot's checkpoint as format 1 encodes them. They are only read, and must never change.

use std::collections::{BTreeMap, VecDeque};

use serde::Deserialize;

use super::checkpoint::Checkpoint;
use super::shelf::ShelfTotals;
use super::shelf_id::ShelfId;
use super::state::WorkingSet;
use crate::record::{
    Action, Ask, Batch, CallerTag, Command, Fence, Fingerprint, Holding, KeyId, Millis, Nonce, Open, RuleVersion,
    Schemes, StoredResponse, Terms, Time, Token,
};

#[derive(Deserialize)]
pub(crate) struct BatchV1 {
    advance: Millis,
    memory_limit: u64,
    commands: Vec<(KeyId, ActionV1)>,
}

#[derive(Deserialize)]
enum ActionV1 {
    Claim { caller: CallerTag, fingerprint: Fingerprint, holder: Nonce, nonce: Nonce, terms: Terms, deadline: Time },
    Complete { token: Token, response: StoredResponse },
    Release { token: Token },
    Renew { token: Token, lease: Option<Millis> },
    GiveUp { token: Token },
    Withdraw { nonce: Nonce },
    Settle { token: Token, response: Option<StoredResponse>, force: bool },
    Lookup,
}

impl From<BatchV1> for Batch {
    fn from(BatchV1 { advance, memory_limit, commands }: BatchV1) -> Self {
        let commands = commands.into_iter().map(|(key, action)| Command { key, action: action.into() });
        Self { rule: RuleVersion::V1, advance, memory_limit, commands: commands.collect() }
    }
}

impl From<ActionV1> for Action {
    fn from(action: ActionV1) -> Self {
        match action {
            ActionV1::Claim { caller, fingerprint, holder, nonce, terms, deadline } => {
                Self::Claim(Ask { caller, fingerprint, holder, nonce, terms, deadline, hashing: None })
            }
            ActionV1::Complete { token, response } => Self::Complete { token, response },
            ActionV1::Release { token } => Self::Release { token },
            ActionV1::Renew { token, lease } => Self::Renew { token, lease },
            ActionV1::GiveUp { token } => Self::GiveUp { token },
            ActionV1::Withdraw { nonce } => Self::Withdraw { nonce },
            ActionV1::Settle { token, response, force } => Self::Settle { token, response, force },
            ActionV1::Lookup => Self::Lookup,
        }
    }
}

#[derive(Deserialize)]
pub(crate) struct CheckpointV1 {
    now: Time,
    limit: u64,
    fence: Fence,
    takeovers: u64,
    omitted_bodies: u64,
    open: BTreeMap<KeyId, OpenV1>,
    open_swept: Option<KeyId>,
    bars: VecDeque<(Time, KeyId, Nonce)>,
    /// Each shelf's length, how much of it is swept, and its charges.
    shelves: BTreeMap<ShelfId, (u64, u64, BTreeMap<CallerTag, u64>)>,
}

#[derive(Deserialize)]
struct OpenV1 {
    caller: CallerTag,
    fingerprint: Fingerprint,
    first_used: Time,
    expires: Time,
    remember: Millis,
    takeovers: u32,
    claim: Option<Holding>,
    previous: Option<Box<Holding>>,
}

impl From<CheckpointV1> for Checkpoint {
    fn from(checkpoint: CheckpointV1) -> Self {
        let CheckpointV1 { now, limit, fence, takeovers, omitted_bodies, open, open_swept, bars, shelves } = checkpoint;
        let open = open.into_iter().map(|(key, open)| (key, open.into())).collect();
        let (rule, schemes) = (RuleVersion::V1, Schemes::default());
        let working =
            WorkingSet { rule, now, limit, fence, takeovers, omitted_bodies, open, open_swept, bars, schemes };
        let totals = |(len, swept, charges)| ShelfTotals { len, swept, charges, ..ShelfTotals::default() };
        Self { working, shelves: shelves.into_iter().map(|(id, shelf)| (id, totals(shelf))).collect() }
    }
}

impl From<OpenV1> for Open {
    fn from(OpenV1 { caller, fingerprint, first_used, expires, remember, takeovers, claim, previous }: OpenV1) -> Self {
        let (scheme, in_reserve) = (None, false);
        Self { caller, fingerprint, first_used, expires, remember, takeovers, claim, previous, scheme, in_reserve }
    }
}
