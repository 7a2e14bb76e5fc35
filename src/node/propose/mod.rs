//! The path of a command from `store` into the Raft log, and of its outcome back.
//!
//! 1. `admission` takes the command from any thread, or refuses it if too many are waiting.
//! 2. A claim goes to its key's `shard` actor, which holds back duplicates. Other commands skip this step.
//! 3. `queue` holds it until `batcher` sends all that is waiting to the leader. If the leader changes, the batch is
//!    sent again.
//! 4. On the leader, `sequencer` joins the batches of all nodes into one entry, and stamps it with the time.
//!
//! The outcome comes back the same way.

pub(crate) mod admission;
pub(crate) mod batcher;
mod queue;
mod sequencer;
mod shard;

pub(crate) use self::sequencer::Sequencer;
