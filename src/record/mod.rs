//! What is known about a key, and the rule that changes it.
//!
//! A record is one key's state: claimed, finished or expired. The rule, in `rule`, is a pure function. It takes the
//! record, a command, the store's totals and the time, and returns the new record and an outcome. Every replica runs
//! it on the same log, which is why replicas agree. So nothing here may do I/O or read a clock.
//!
//! `table` stores the records and calls the rule. `store` builds the commands and reads the outcomes.

#![deny(clippy::disallowed_types)]

mod alias;
mod command;
mod ids;
mod outcome;
mod response;
mod rule;
mod scheme;
mod space;
mod state;
#[cfg(test)]
mod tests;
mod time;

pub(crate) use self::alias::choose_alias;
pub use self::command::OnUnknown;
pub(crate) use self::command::{Action, Ask, Batch, Command, RuleVersion, StoreLimits, Terms};
pub use self::ids::{Caller, Differs, Fingerprint, IdempotencyId, InvalidKey, Key};
pub(crate) use self::ids::{CallerTag, Fence, KeyId, Nonce, Token};
pub(crate) use self::outcome::{Grant, Outcome, Refusal};
pub use self::outcome::{KeyState, KeyStatus};
pub use self::response::{InvalidResponse, StoredResponse};
pub(crate) use self::rule::{ASK_WINDOW, RecordChange, RuleContext, decide};
pub(crate) use self::scheme::{
    Alias, Hashing, ListVersion, SchemeAction, SchemeId, SchemeList, SchemeStatus, Schemes, StoredScheme,
};
pub(crate) use self::space::{Occupancy, Space};
pub(crate) use self::state::{Finished, Holding, Open, Record};
pub(crate) use self::time::{Millis, Time};
