//! Every second, a node looks at its disk and asks the other members about theirs.
//!
//! That gives the cluster's limits, and shows whether the replicas still have the same files.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::join_all;
use tokio::time::sleep;

use super::core::Core;
use crate::raft::protocol::{PeerRequest, PeerResponse};
use crate::record::StoreLimits;
use crate::table::Table;

/// What a disk of this size keeps free, for the log and for merges.
pub(super) fn reserve(size: u64) -> u64 {
    (size / 4).clamp(96 << 20, 3 << 30)
}

/// What the keys could take on a disk that has this much free.
pub(super) fn room(table: &Table, free: Option<u64>) -> u64 {
    let Some(size) = free.map(|free| table.disk_used().saturating_add(free)) else { return u64::MAX };
    size.saturating_sub(reserve(size))
}

/// The smallest limits of any member, and no more disk than a majority of the members have.
///
/// One member whose disk has been filled by something else stops, and the rest go on. Were its room to count, it
/// would make the whole cluster refuse new keys.
pub(super) fn cluster_limits(core: &Core) -> StoreLimits {
    let reports = core.peers.reports(core.other_members().into_iter().map(|(id, _)| id));
    let limits = reports.iter().fold(core.replica.limits, |limits, (_, report)| limits.min(report.limits));
    let mut rooms: Vec<_> =
        reports.iter().map(|(_, report)| report.room).chain([core.replica.room.load(Relaxed)]).collect();
    rooms.sort_unstable();
    StoreLimits { disk: limits.disk.min(rooms[(rooms.len() - 1) / 2]), ..limits }
}

pub(super) async fn run(core: Arc<Core>) {
    loop {
        sleep(core.peers.patience).await;
        let folder = core.folder.clone();
        let Ok(free) = core.folder.run(move || Ok(folder.free_space())).await else { return };
        core.replica.room.store(room(&core.table, free), Relaxed);
        let others = core.other_members();
        let ask = others.iter().map(async |(id, member)| {
            if let Ok(PeerResponse::Report(report)) =
                core.peers.call(*id, member, &PeerRequest::Report, core.peers.patience).await
            {
                core.peers.note_report(*id, report);
            }
        });
        join_all(ask).await;
        compare_digests(&core);
    }
}

fn compare_digests(core: &Core) {
    let (own, reports) =
        (core.table.seal_digests(), core.peers.reports(core.other_members().into_iter().map(|(id, _)| id)));
    let mut differing = core.differing.lock();
    differing.retain(|name| reports.iter().any(|(other, _)| other == name));
    for (name, report) in reports {
        let compare =
            |(seal, digest): &(u64, u64)| Some((*seal, own.iter().find(|(own, _)| own == seal)?.1 == *digest));
        match report.digests.iter().rev().find_map(compare) {
            Some((_, true)) => _ = differing.remove(&name),
            Some((seal, false)) if differing.insert(name.clone()) => tracing::error!(
                "this node and {name} have stored different things by seal {seal}; the node that differs from the \
                 rest must be wiped, and then rebuilds from them"
            ),
            _ => {}
        }
    }
}
