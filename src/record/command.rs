//! What the log holds. Every command can be repeated safely. The encoding is part of the stored format.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::ids::{CallerTag, Fingerprint, KeyId, Nonce, Token};
use super::response::StoredResponse;
use super::scheme::{Hashing, SchemeAction};
use super::time::{Millis, Time};

/// What happens to a key whose lease ran out before its result came.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnUnknown {
    /// The next retry takes the claim over, and runs as the next attempt.
    #[default]
    Rerun,
    /// The key is held until the late holder or an operator settles it.
    Hold,
}

impl FromStr for OnUnknown {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().to_ascii_lowercase().as_str() {
            "rerun" => Ok(Self::Rerun),
            "hold" => Ok(Self::Hold),
            _ => Err("expected `rerun` or `hold`"),
        }
    }
}

/// Which version of the rule decides an entry. An entry must always decide as it first did: one claim admitted in
/// place of refused would shift every later fence.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum RuleVersion {
    /// For the entries of data format 1.
    V1,
    #[default]
    V2,
}

/// How much the keys may take, in bytes. The cluster has the smallest limits of its members.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoreLimits {
    pub memory: u64,
    pub disk: u64,
    /// The memtable is sealed after this much log.
    pub seal: u64,
}

impl StoreLimits {
    const LARGEST_SEAL: u64 = 32 << 20;

    /// Three memtables may be in memory at once, and they fit in the tenth of the limit that new keys leave free.
    pub fn new(memory: u64, disk: u64) -> Self {
        Self { memory, disk, seal: (memory / 32).min(Self::LARGEST_SEAL) }
    }

    pub fn min(self, other: Self) -> Self {
        Self { memory: self.memory.min(other.memory), disk: self.disk.min(other.disk), seal: self.seal.min(other.seal) }
    }
}

/// One entry of the log. It carries all that the rule needs, so that no replica uses a setting of its own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Batch {
    pub rule: RuleVersion,
    /// How far the leader's monotonic clock moved since its last entry.
    pub advance: Millis,
    pub limits: StoreLimits,
    pub commands: Vec<Command>,
}

impl fmt::Display for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} commands", self.commands.len())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Command {
    pub key: KeyId,
    pub action: Action,
}

impl Command {
    /// About how many bytes it takes, for bounding queues and batches.
    pub fn weight(&self) -> usize {
        let response = match &self.action {
            Action::Complete { response, .. } | Action::Settle { response: Some(response), .. } => response.as_bytes(),
            Action::Schemes(SchemeAction::Register { scheme, .. }) => scheme.settings.as_bytes(),
            _ => &[],
        };
        128 + response.len()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Action {
    Claim(Ask),
    Complete {
        token: Token,
        response: StoredResponse,
    },
    Release {
        token: Token,
    },
    /// Without a lease, by the one that the claim was granted with.
    Renew {
        token: Token,
        lease: Option<Millis>,
    },
    /// Ends the lease now, with the outcome unknown.
    GiveUp {
        token: Token,
    },
    /// Undoes a claim that never ran. The nonce is a holder's, or that of one ask whose answer nobody got.
    Withdraw {
        nonce: Nonce,
    },
    /// An operator's completion, or release if there is no response.
    Settle {
        token: Token,
        response: Option<StoredResponse>,
        force: bool,
    },
    Lookup,
    /// A release after a run that failed at an unknown point. The store remembers under which id it ran.
    ReleaseFailed {
        token: Token,
    },
    /// The command's key means nothing.
    Schemes(SchemeAction),
}

/// One asking for a claim.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ask {
    pub caller: CallerTag,
    pub fingerprint: Fingerprint,
    pub holder: Nonce,
    /// A holder may ask several nodes. A node withdraws only its own ask, never a grant that another delivered.
    pub nonce: Nonce,
    pub terms: Terms,
    /// After this, a delayed copy is granted nothing.
    pub deadline: Time,
    /// Only an HTTP request has this.
    pub hashing: Option<Hashing>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Terms {
    pub lease: Millis,
    pub retention: Millis,
    pub remember: Millis,
    pub on_unknown: OnUnknown,
}

impl Default for Terms {
    fn default() -> Self {
        const DAY: u64 = 24 * 3600 * 1000;
        Self { lease: Millis(120_000), retention: Millis(DAY), remember: Millis(6 * DAY), on_unknown: OnUnknown::Rerun }
    }
}
