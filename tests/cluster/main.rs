//! The `onceward` command, tested as real processes on real sockets and disks.

#[path = "../harness/mod.rs"]
mod harness;
mod load;

mod dev;
mod edits;
mod exhaustion;
mod operating;
mod payments;
mod settings;
mod storage;
mod verbs;
