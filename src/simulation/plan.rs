//! What a seed draws before its run starts.

use super::chance;
use super::disk::Blast;
use super::planted::Bug;

/// How many milliseconds the cluster may take over anything before it counts as stuck.
pub(super) const PATIENCE: u64 = 40_000;

#[derive(Clone, Copy, Debug)]
pub(super) struct Plan {
    pub(super) size: usize,
    pub(super) has_slow_disks: bool,
    pub(super) snapshot_bytes: u64,
    pub(super) largest_result: usize,
    pub(super) memory_limit: u64,
    pub(super) disk_limit: u64,
    pub(super) bug: Option<Bug>,
    /// Makes every round this one fault.
    pub(super) only: Option<Fault>,
}

impl Plan {
    pub(super) fn draw() -> Self {
        // Large results push entries out of the log's cache, and make a snapshot of many chunks.
        let (largest_result, snapshot_bytes) = match chance::one_in(40) {
            true => (256 << 10, chance::pick(&[1 << 20, 6 << 20])),
            false => (chance::pick(&[64, 2048]), chance::pick(&[2 << 10, 6 << 10, 16 << 10])),
        };
        let size = chance::pick(&[1, 3, 3, 3, 3, 3, 5]);
        // A small store fills up during the run.
        let disk_limit =
            if chance::one_in(5) { (largest_result as u64 + 400) * chance::within(3..=12) } else { 1 << 30 };
        Self {
            size,
            has_slow_disks: chance::one_in(8),
            snapshot_bytes,
            largest_result,
            // With so little memory, most replays and merges read the disk.
            memory_limit: chance::pick(&[64 << 10, 64 << 10, 1 << 30]),
            disk_limit,
            bug: None,
            only: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    Kill,
    PowerCut,
    Blackout,
    /// A crash or a failed sync, at some step of the disk's work.
    Fuse(Blast),
    /// The same, as a node that was down catches up.
    FuseInCatchUp,
    /// A node whose disk is slower than its peers' loses power, and is back at once.
    Blink,
    Restart,
    Pause,
    PauseAll,
    HandOver,
    FullDisk,
    SlowDisk,
    /// Some reads of sealed files fail.
    FlakyReads,
    Isolate,
    OneWay,
    /// Each route is cut, or not, by chance.
    Shatter,
    Delay,
    Duplicate,
    FlipBit,
    /// A bit flips in a sealed file, and the node runs on.
    Rot,
    CutLog,
    Wipe,
    /// The one follower that has the leader's latest entries is wiped, and the leader is cut off.
    WipeWitness,
    AddMember,
    RemoveMember,
    /// One of five nodes is down, and the leader reaches only one of the rest, until those have elected another.
    PartialPartition,
}
