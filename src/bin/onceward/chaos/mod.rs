//! `onceward chaos`: real nodes under real faults, and a check of all that their clients saw.
//!
//! ```text
//! clients ─▶ relay ─▶ gateway ─▶ relay ─▶ tap ─▶ the demo, or the user's API
//!                        │
//!                      relays ─▶ the other nodes
//! ```
//!
//! A relay is a TCP proxy that can cut or delay traffic. The tap is an HTTP proxy that records each run, and can hold
//! it.
//!
//! The nodes are plain `onceward serve` processes with no hook in them. Every fault comes from outside: a signal, a
//! changed file, a limit on the process, or a relay. The clients and the tap write one history, and the checks judge it
//! afterwards.

mod bed;
mod checks;
mod cluster;
mod command;
mod history;
mod node;
mod relay;
mod report;
mod run;
mod sample;
mod scenarios;
mod tap;
mod timing;
mod traffic;

pub(crate) use self::command::{ChaosArgs, run};
