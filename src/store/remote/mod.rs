//! The backend for a cluster elsewhere.
//!
//! It holds no keys: every call goes over a link to a node's API port, where `api::link` answers it. `dial` opens a
//! link, and `failover` picks the node.

mod dial;
mod failover;

pub use self::dial::ConnectOptions;
pub(crate) use self::dial::Dialer;
pub(crate) use self::failover::{Nodes, RemoteStore};
