//! The faults that `chaos` can play, each as a short named script.
//!
//! A script gets the test bed, which is the cluster and its clients, and the current leader. It does its harm, and says
//! what it expects to see. `chaos::run` plays one script, or the mix from `catalogue`. The other files each hold the
//! scripts of one kind.

pub(crate) mod catalogue;
mod damage;
mod disks;
mod edits;
mod hung;
mod network;
mod points;
mod pressure;
mod processes;
mod scenario;

pub(crate) use self::scenario::Scenario;
