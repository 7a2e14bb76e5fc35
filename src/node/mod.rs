//! One running member of a cluster.
//!
//! It connects `store` with `raft`: `propose` carries commands into the log, `listener` answers the other nodes,
//! `membership` manages who they are, and `timers` sends heartbeats and trims the log. `reports` compares
//! storage with the other nodes, and `repair` finds damaged pages and fetches them from there. `start` starts them all,
//! and `core` is what they share.
//!
//! All of it runs on one thread, and reaches the disk and the network only through traits. So `embedded` can run it on
//! a real machine, and `simulation` on a simulated one.

mod backup;
mod condition;
mod core;
mod directory;
mod listener;
mod membership;
mod propose;
mod repair;
mod reports;
mod settings;
mod start;
mod timers;

pub(crate) use self::core::Core;
pub(crate) use self::directory::RESTORING;
pub(crate) use self::settings::{Host, NodeSettings};
