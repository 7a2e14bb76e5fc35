//! What a handle asks of a node, and how a remote handle sends it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::error::Error;
use crate::record::{Command, Fingerprint, Hashing, Key, Millis, Nonce, OnUnknown, Outcome};

/// The `Upgrade` token of the binary protocol, with its version.
pub(crate) const PROTOCOL: &str = "onceward/2";
/// A node also serves these.
pub(crate) const EARLIER_PROTOCOLS: [&str; 1] = ["onceward/1"];
pub(crate) const UPGRADE_PATH: &str = "/v1/link";

const MAX_WAIT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum StoreRequest {
    Claim(ClaimRequest),
    /// Any command but a claim.
    Command(Command),
    /// The claim of an HTTP request.
    HashedClaim(ClaimRequest, Hashing),
}

impl StoreRequest {
    pub fn as_claim(&self) -> Option<(&ClaimRequest, Option<&Hashing>)> {
        match self {
            Self::Claim(claim) => Some((claim, None)),
            Self::HashedClaim(claim, hashing) => Some((claim, Some(hashing))),
            Self::Command(_) => None,
        }
    }
}

/// A claim before its node has filled in the defaults and the deadline.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct ClaimRequest {
    pub key: Key,
    pub fingerprint: Fingerprint,
    pub holder: Nonce,
    pub lease: Option<Millis>,
    pub retention: Option<Millis>,
    pub on_unknown: OnUnknown,
    wait: Millis,
}

impl ClaimRequest {
    pub fn new(key: Key, fingerprint: Fingerprint, holder: Nonce, options: &ClaimOptions) -> Result<Self, Error> {
        Ok(Self {
            key,
            fingerprint,
            holder,
            lease: options.lease.map(|lease| Self::span("lease", lease)).transpose()?,
            retention: options.retention.map(|retention| Self::span("retention", retention)).transpose()?,
            on_unknown: options.on_unknown,
            wait: Millis(options.wait.min(MAX_WAIT).as_millis() as u64),
        })
    }

    /// Checks a lease or a retention.
    pub fn span(name: &str, span: Duration) -> Result<Millis, Error> {
        let span = Some(Millis::from(span)).filter(|span| (Millis(1)..=Millis::LONGEST).contains(span));
        span.ok_or_else(|| Error::InvalidInput(format!("the {name} must be from 1 ms to 10 years")))
    }

    pub fn wait(&self) -> Duration {
        Duration::from(self.wait).min(MAX_WAIT)
    }
}

/// Why one node has no outcome for a command. The command may or may not have been committed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum NodeFailure {
    /// No quorum answered in time.
    Unavailable,
    Overloaded,
    Stopped,
    EncryptionKeyMissing,
}

pub(crate) type Answer = Result<Outcome, NodeFailure>;

impl From<NodeFailure> for Error {
    fn from(failure: NodeFailure) -> Self {
        match failure {
            NodeFailure::Unavailable => Self::Unavailable,
            NodeFailure::Overloaded => Self::Overloaded,
            NodeFailure::Stopped => Self::Stopped,
            NodeFailure::EncryptionKeyMissing => Self::EncryptionKeyMissing,
        }
    }
}

/// A frame from a remote handle. `R` is a [`StoreRequest`] or a reference to one.
#[derive(Serialize, Deserialize)]
pub(crate) enum LinkCall<R = StoreRequest> {
    Ping,
    Store(R),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum LinkAnswer {
    Pong(Standing),
    Outcome(Outcome),
    Failure(NodeFailure),
}

impl From<Answer> for LinkAnswer {
    fn from(answer: Answer) -> Self {
        answer.map_or_else(Self::Failure, Self::Outcome)
    }
}

/// A [`LinkAnswer`] as one version of the protocol encodes it.
#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum EncodedAnswer {
    Current(LinkAnswer),
    /// The numbers of three nested variants.
    Variants(u32, u32, u32),
}

impl LinkAnswer {
    pub fn encoded_for(self, protocol: &str) -> EncodedAnswer {
        match self {
            Self::Failure(NodeFailure::EncryptionKeyMissing) if protocol != PROTOCOL => {
                Self::Failure(NodeFailure::Unavailable).encoded_for(protocol)
            }
            // Version 1 has a failure as an outcome (1) that is a refusal (7), numbered after the rule's six.
            Self::Failure(failure) if protocol != PROTOCOL => EncodedAnswer::Variants(1, 7, 6 + failure as u32),
            answer => EncodedAnswer::Current(answer),
        }
    }
}

/// How good a node is to send commands to, worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Standing {
    /// It is draining, or hears from no leader.
    Unwell,
    Follower,
    Leader,
}

/// How long a command waits for a quorum.
pub(crate) const QUORUM_TIMEOUT: Duration = Duration::from_secs(5);

/// The terms of one claim. The default takes the node's own lease and retention.
#[derive(Clone, Debug, Default)]
pub struct ClaimOptions {
    /// How long after its holder falls silent the claim can be taken over. The node's default is 120 s.
    pub lease: Option<Duration>,
    /// How long the key is good for, from its first use. The node's default is 24 hours.
    pub retention: Option<Duration>,
    /// What happens once the lease has run out with no result.
    pub on_unknown: OnUnknown,
    /// How long a duplicate waits for the first run before it gets [`Error::InFlight`]. At most 30 s.
    pub wait: Duration,
    /// The lease is not renewed past this time from the claim. With `None` it is renewed while the claim lives.
    pub timeout: Option<Duration>,
}
