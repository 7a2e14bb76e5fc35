//! What a handle asks of a node, and how a remote handle sends it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{ClaimOptions, Error};
use crate::record::{Command, Fingerprint, Hashing, Key, Millis, Nonce, OnUnknown, Outcome};

/// The `Upgrade` token of the binary protocol, with its version.
pub(crate) const PROTOCOL: &str = "onceward/2";
/// A node also serves these. A version only adds requests, and outcomes for those requests.
pub(crate) const EARLIER_PROTOCOLS: [&str; 1] = ["onceward/1"];
pub(crate) const UPGRADE_PATH: &str = "/v1/link";

const MAX_WAIT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    Claim(ClaimRequest),
    /// Any command but a claim.
    Command(Command),
    /// The claim of an HTTP request.
    HashedClaim(ClaimRequest, Hashing),
}

impl Request {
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

/// A frame from a remote handle. `R` is a [`Request`] or a reference to one.
#[derive(Serialize, Deserialize)]
pub(crate) enum Call<R = Request> {
    Ping,
    Store(R),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Answer {
    Pong(Standing),
    Outcome(Outcome),
}

/// How good a node is to send commands to, worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Standing {
    /// It is draining, or hears from no leader.
    Unwell,
    Follower,
    Leader,
}
