//! The one harness for tests that need a cluster. Its nodes are real processes, or members inside the test.

// Each test program uses a part of it.
#![allow(dead_code, unused_imports)]

// The command's own client and process code serve the tests too.
#[path = "../../src/bin/onceward/support/client.rs"]
pub mod client;
#[path = "../../src/bin/onceward/support/process.rs"]
pub mod process;

mod claims;
mod cluster;
mod command;
mod ports;
mod requests;
mod wait;

pub use self::claims::*;
pub use self::cluster::*;
pub use self::command::*;
pub use self::ports::*;
pub use self::requests::*;
pub use self::wait::*;
