//! What the rule answers a command with. Every replica gives the same answer.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::ids::{Differs, Fence, IdempotencyId, Nonce, Token};
use super::response::StoredResponse;
use super::scheme::SchemeList;
use super::time::{Millis, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Outcome {
    Granted(Grant),
    /// The same request has finished under this fence. The rule leaves the response in the table.
    Finished(Fence),
    Replay(StoredResponse),
    InFlight {
        holder: Nonce,
        lease_left: Millis,
    },
    /// The ask's deadline had passed at this time. Its node asks again, if it still wants the claim.
    Late(Time),
    Done,
    Found(Box<KeyStatus>),
    Refused(Refusal),
    Schemes(Box<SchemeList>),
    /// The claim's list of schemes is out of date. It must be made again.
    StaleSchemes,
    /// The request is known by the claim's alias of this number. It must be claimed under that.
    UnderAlias(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Grant {
    pub token: Token,
    pub attempt: u32,
    pub lease: Millis,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Refusal {
    Reused(Differs),
    Expired,
    Unknown,
    ClaimLost,
    Full,
    Quota,
}

impl From<Refusal> for Outcome {
    fn from(refusal: Refusal) -> Self {
        Outcome::Refused(refusal)
    }
}

/// Where a key stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyState {
    /// Never used, released, or forgotten.
    #[default]
    Absent,
    /// Claimed, under a live lease.
    #[serde(alias = "in-flight")]
    InFlight,
    /// Claimed, and the lease ran out with no result.
    Unknown,
    /// It has a result to replay.
    Completed,
    /// Past its retention.
    Expired,
}

/// What is known about a key. Times are spans of cluster time from the moment of the lookup.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct KeyStatus {
    /// Where it stands.
    pub state: KeyState,
    /// Its `Idempotency-Id`, unless it is absent or expired.
    pub id: Option<IdempotencyId>,
    /// 1 plus the takeovers so far; 0 if it is absent or expired.
    pub attempt: u32,
    /// The fence of its latest claim.
    pub fence: Option<u64>,
    /// Whether it waits for an operator, rather than for a retry to take it over.
    pub held: bool,
    /// For an unfinished key, the time since its first use.
    pub age: Option<Duration>,
    /// For a key in flight, what is left of its lease.
    pub lease_left: Option<Duration>,
    /// The time until it expires or, if it has, until it is forgotten.
    pub expires_in: Option<Duration>,
    pub(crate) token: Option<Token>,
}
