//! The `onceward` command, tested as real processes on real sockets and disks.

// The command's own client and process code serve the tests too.
#[allow(dead_code)]
#[path = "../../src/bin/onceward/cli/client.rs"]
mod client;
#[allow(dead_code)]
#[path = "../../src/bin/onceward/cli/process.rs"]
mod process;

mod harness;
mod load;

mod dev;
mod edits;
mod exhaustion;
mod operating;
mod payments;
mod settings;
mod verbs;
