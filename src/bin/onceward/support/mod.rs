//! What the verbs and `chaos` both need: an HTTP client, child processes, signals, output and the values of flags.
//!
//! Nothing here knows a verb. It is a folder of its own so that `chaos` need not import from `cli`.

mod client;
pub(crate) mod output;
pub(crate) mod process;
mod server;
mod signals;
mod value;

pub(crate) use self::client::{Client, Refused};
pub(crate) use self::server::spawn_server;
pub(crate) use self::signals::StopSignals;
pub(crate) use self::value::like_flag;
pub(crate) use self::value::{Listen, MemberAddress, Members, Size, Span, with_host};
