//! A seeded simulation of the real node code, on a simulated network, disk and clock. See docs/simulation.md.
//!
//! It finds faults that need rare timing, and repeats any run from its seed. A run has one thread and tokio's paused
//! clock, which jumps ahead whenever every task waits. `clients` make claims while `faults` crash and cut off nodes,
//! and `history` checks what the clients saw. It is built only for tests.

mod chance;
mod clients;
mod cluster;
mod disk;
mod faults;
mod guards;
mod history;
mod journal;
mod medium;
mod net;
mod plan;
mod planted;
mod probes;
mod process;
mod run;
mod scenarios;
mod story;
mod tests;
mod trust;
mod upgrade;

pub(crate) use self::process::Runtime;
