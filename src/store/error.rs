//! Why the store refused.

use crate::problem::{Code, Problem};
use crate::record::{Differs, InvalidKey, InvalidResponse, Outcome, Refusal};

/// Why a call to the [`Store`](super::Store) failed. [`Error::is_retryable`] says whether to try again.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The same request is running under this key.
    #[error("the first request with this key is still running; retry with the same key to get its result")]
    InFlight,
    /// The key was first used for another request.
    #[error(
        "this key was first used for a request with another {}; send that request again, or use a new key",
        .0.parts().join(" and ")
    )]
    Reused(Differs),
    /// The key is past its retention.
    #[error("this key has expired and its result is gone; check whether the work was done before you use a new key")]
    Expired,
    /// The key is held: its lease ran out, and it must not run again.
    #[error("the first request with this key may or may not have had its effect; an operator must settle the key")]
    OutcomeUnknown,
    /// The claim was taken over, settled or released.
    #[error("this claim was taken over, settled or released; claim the key again, as a new holder, to see its state")]
    ClaimLost,
    /// No quorum answered in time.
    #[error("no majority of the store's nodes answered in time; retry with the same key")]
    Unavailable,
    /// The store takes no new keys until some expire.
    #[error("the store is at its memory or disk limit, and takes new keys again as old ones expire; retry later")]
    Full,
    /// The store is nearly full, and this caller holds a large part of it.
    #[error("the store is nearly full and this caller holds over a tenth of it; retry later")]
    QuotaExceeded,
    /// A queue is at its bound.
    #[error("the node has more requests waiting than it can take; retry with the same key")]
    Overloaded,
    /// The member behind this handle has shut down, failed, or been removed from its cluster.
    #[error("this node has stopped, or is no longer a member; retry on another")]
    Stopped,
    /// The key has a result, and this node lacks the key that it is encrypted with.
    #[error(
        "this request has run, but its stored response is encrypted with a key that this node lacks; retry once the \
         operator has added that key to `encryption-key-file`"
    )]
    EncryptionKeyMissing,
    /// The key's form is wrong.
    #[error(transparent)]
    InvalidKey(#[from] InvalidKey),
    /// The response can't be stored.
    #[error(transparent)]
    InvalidResponse(#[from] InvalidResponse),
    /// An argument is wrong.
    #[error("{0}")]
    InvalidInput(String),
    /// The cluster refused the token.
    #[error("the API token is missing or wrong; send `Authorization: Bearer` with the nodes' ONCEWARD_TOKEN")]
    Unauthorized,
    /// None of the addresses could be reached.
    #[error("can't connect to the store: {0}")]
    Connect(String),
}

impl Error {
    /// The code that an HTTP client is given for it.
    pub fn code(&self) -> Code {
        match self {
            Self::InFlight => Code::InFlight,
            Self::Reused(_) => Code::KeyReused,
            Self::Expired => Code::KeyExpired,
            Self::OutcomeUnknown => Code::OutcomeUnknown,
            Self::ClaimLost => Code::ClaimLost,
            Self::Unavailable | Self::Stopped | Self::Connect(_) | Self::EncryptionKeyMissing => Code::StoreUnavailable,
            Self::Full => Code::StoreFull,
            Self::QuotaExceeded => Code::QuotaExceeded,
            Self::Overloaded => Code::Overloaded,
            Self::InvalidKey(_) => Code::KeyInvalid,
            Self::InvalidResponse(InvalidResponse::Status) | Self::InvalidInput(_) => Code::RequestInvalid,
            Self::InvalidResponse(_) => Code::RequestTooLarge,
            Self::Unauthorized => Code::TokenInvalid,
        }
    }

    /// Whether the same call may succeed later.
    pub fn is_retryable(&self) -> bool {
        self.code().is_retryable()
    }

    /// The error for an outcome that is not the one that the command hoped for.
    pub(crate) fn from_outcome(outcome: Outcome) -> Self {
        match outcome {
            Outcome::InFlight { .. } => Self::InFlight,
            Outcome::Refused(Refusal::Reused(differs)) => Self::Reused(differs),
            Outcome::Refused(Refusal::Expired) => Self::Expired,
            Outcome::Refused(Refusal::Unknown) => Self::OutcomeUnknown,
            Outcome::Refused(Refusal::ClaimLost) => Self::ClaimLost,
            Outcome::Refused(Refusal::Full) => Self::Full,
            Outcome::Refused(Refusal::Quota) => Self::QuotaExceeded,
            _ => Self::Unavailable,
        }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let problem = Problem::new(error.code(), error.to_string());
        match error {
            Error::Reused(differs) => problem.with_differs(differs.parts()),
            _ => problem,
        }
    }
}

impl From<InvalidKey> for Problem {
    fn from(error: InvalidKey) -> Self {
        Error::from(error).into()
    }
}
