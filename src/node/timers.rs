//! What a member does by the clock: heartbeats, sizing its caches, and trimming the log.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use openraft::LogIdOptionExt;
use openraft::async_runtime::WatchReceiver;
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::core::Core;
use super::reports;
use crate::raft::Leadership;

/// The log is kept for a member that is down for no longer than this, since it holds responses that have expired.
const KEPT_FOR: Duration = Duration::from_secs(600);
/// In snapshots' worth, how much log the leader keeps for a member that is down, and for one that is catching up.
const KEPT_FOR_ABSENT: u64 = 4;
const KEPT_FOR_PRESENT: u64 = 64;
/// A node with more entries than this to apply is too far behind to judge expiry.
const MAX_LAG: u64 = 64;

/// Publishes each change of leader, which Raft's own metrics mix with much else.
pub(super) async fn follow_leadership(core: Arc<Core>) {
    let mut raft = core.raft.server_metrics();
    loop {
        let now = {
            let raft = raft.borrow_watched();
            // The metrics name a new leader before they show its vote.
            let vote = raft.vote.leader_id;
            raft.current_leader
                .filter(|leader| *leader == vote.node_id)
                .map(|leader| Leadership { leader, term: vote.term })
        };
        core.replica.log.set_following(now.is_some_and(|now| now.leader != core.id()));
        if core.leadership.send_if_modified(|known| std::mem::replace(known, now) != now)
            && let Some(leader) = now.and_then(|now| core.address_of(now.leader))
        {
            core.store.metrics().leader_changes.inc();
            tracing::info!("{} is the leader", leader.name);
        }
        if raft.changed().await.is_err() {
            return;
        }
    }
}

pub(super) async fn run(core: Arc<Core>) {
    let mut beats = interval(core.settings.heartbeat);
    beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let started = Instant::now();
    let mut compaction = Compaction { latest: None, previous: None, purged_at: started };
    loop {
        beats.tick().await;
        if core.leader() == Some(core.id()) && core.raft.trigger().heartbeat().await.is_err() {
            return;
        }
        core.inspect(|raft| {
            raft.replication.as_ref().map(|matched| core.replica.rollback.note_progress(matched, raft.last_applied))
        });
        let (applied, committed, membership) =
            core.inspect(|raft| (raft.last_applied, raft.cluster_committed, raft.membership_config.clone()));
        let is_behind = if core.is_in_touch() {
            committed.is_none() || committed.next_index() > applied.next_index() + MAX_LAG
        } else {
            // A node that has just started gives the leader a moment to tell it what it missed.
            started.elapsed() < core.peers.patience
        };
        core.table.set_behind(is_behind || core.condition.is_detached());
        core.sequencer.set_limits(reports::cluster_limits(&core));
        core.table.resize_caches();
        core.peers.forget_all_but(|id| membership.get_node(&id).is_some() || core.leader() == Some(id));
        compaction.step(&core).await;
    }
}

struct Compaction {
    /// The last entries of the latest two snapshots.
    latest: Option<u64>,
    previous: Option<u64>,
    purged_at: Instant,
}

impl Compaction {
    async fn step(&mut self, core: &Core) {
        let (snapshot, purged) = core.inspect(|raft| (raft.snapshot.index(), raft.purged.index()));
        if snapshot != self.latest {
            (self.latest, self.previous) = (snapshot, self.latest);
        }
        let (log, unit) = (&core.replica.log, core.settings.snapshot_bytes);
        let after = |index: Option<u64>| log.bytes_from(index.map_or(0, |index| index + 1));
        // Tells Raft of a new seal. An error means that it has stopped.
        if core.table.snapshots.current().and_then(|manifest| manifest.position.last).map(|last| last.index) > snapshot
        {
            let _ = core.raft.trigger().snapshot().await;
        }
        // The log reaches one snapshot further back than it must, so that a short absence needs no transfer.
        if self.previous > purged {
            let reserve = reports::reserve(core.replica.room.load(Relaxed));
            let members = core.overview().map(|overview| overview.members).unwrap_or_default();
            let needs = members.into_iter().filter(|(id, it)| {
                if it.is_reachable || core.peers.is_installing(*id) {
                    after(it.matched) <= (unit * KEPT_FOR_PRESENT).min(reserve / 4 * 3).max(unit)
                } else {
                    after(it.matched) <= unit * KEPT_FOR_ABSENT
                        && it.matched >= purged
                        && self.purged_at.elapsed() < KEPT_FOR
                }
            });
            let upto = needs.map(|(_, progress)| progress.matched).fold(self.previous, Option::min);
            // A member with no entries at all is better served by the snapshot.
            if let Some(upto) = upto.or(self.previous.filter(|_| purged.is_none())).filter(|upto| Some(*upto) > purged)
            {
                let _ = core.raft.trigger().purge_log(upto).await;
                self.purged_at = Instant::now();
            }
        } else {
            self.purged_at = Instant::now();
        }
    }
}
