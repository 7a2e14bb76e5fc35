//! The [`Store`] handle: the calls that an application, the HTTP layer and the API port make on keys.
//!
//! A call becomes a request to one of two backends. `local` has a table in this process. It reads a finished key from
//! there, and hands everything else to a `Proposer`, which commits it: a node does that through Raft, and the test
//! store in `in_process` does it at once. `remote` sends the request to a node.
//!
//! A granted claim comes back as a [`Claim`], which renews its lease until the work ends.

mod claim;
mod connect;
mod encryption;
mod error;
mod handle;
mod in_process;
mod local;
mod once;
mod remote;
mod request;
mod retry;
mod schemes;

pub use self::claim::{Attempt, Claim, Claimed};
pub(crate) use self::encryption::Keyring;
pub use self::error::Error;
pub use self::handle::Store;
pub use self::in_process::Clock;
pub(crate) use self::local::{LocalStore, Proposer, fresh_nonce};
pub use self::once::OnceError;
pub use self::remote::ConnectOptions;
pub use self::request::ClaimOptions;
pub(crate) use self::request::{
    Answer, ClaimRequest, EARLIER_PROTOCOLS, LinkAnswer, LinkCall, NodeFailure, PROTOCOL, QUORUM_TIMEOUT, Standing,
    StoreRequest, UPGRADE_PATH,
};
