//! A cluster member inside a process: the public [`Node`].
//!
//! The `node` folder knows nothing of threads, sockets or files. This one gives it a thread, the real disk and a
//! network under TLS (`net`), and opens its API port. `builder` checks the settings. `onceward serve` uses this same
//! `Node`.

mod builder;
mod net;
mod node;
mod restore;
mod revocable;

pub use self::builder::{NodeBuilder, StartError};
pub use self::node::Node;
pub use self::restore::{Restored, restore};
