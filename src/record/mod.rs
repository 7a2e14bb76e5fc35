//! What is known about a key, and the rule that changes it.
//!
//! Everything here is pure: the rule takes a record, a command, the store's totals and the time, and returns the
//! new record and an outcome. Every replica runs it on the same log, so it may not do I/O or read a clock.

#![deny(clippy::disallowed_types)]

mod command;
mod ids;
mod outcome;
mod response;
mod rule;
mod scheme;
mod space;
mod state;
mod time;

pub use command::OnUnknown;
pub(crate) use command::{Action, Ask, Batch, Command, RuleVersion, Terms};
pub use ids::{Caller, Differs, Fingerprint, IdempotencyId, InvalidKey, Key};
pub(crate) use ids::{CallerTag, Fence, KeyId, Nonce, Token};
pub(crate) use outcome::{Grant, Outcome, Refusal};
pub use outcome::{KeyState, KeyStatus};
pub use response::{InvalidResponse, StoredResponse};
pub(crate) use rule::{ASK_WINDOW, Change, World, decide};
pub(crate) use scheme::{
    Alias, Hashing, ListVersion, Scheme, SchemeAction, SchemeId, SchemeList, SchemeStatus, Schemes, choose_alias,
};
pub(crate) use space::Space;
pub(crate) use state::{Finished, Holding, Open, Record};
pub(crate) use time::{Millis, Time};

#[cfg(test)]
mod tests;
