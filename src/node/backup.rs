//! Takes a backup: the latest seal, and the entries since.

use std::io;

use openraft::LogIdOptionExt;
use tokio::time::sleep;

use super::core::Core;
use crate::raft::position::last_entry;
use crate::raft::protocol::AdminRequest;
use crate::store::QUORUM_TIMEOUT;
use crate::table::files::Archive;

impl Core {
    /// A backup with everything that was acknowledged before the call. Without a quorum, with all that this node has.
    pub async fn backup(&self) -> io::Result<Archive> {
        let leaders = self.ask_leader(AdminRequest::Describe).await.ok().and_then(|overview| overview.applied);
        let target = leaders.max(self.inspect(|raft| raft.last_applied.index()));
        if target.is_none() {
            return Err(io::Error::other("this node is not part of a cluster yet"));
        }
        let caught_up = self.raft.wait(Some(QUORUM_TIMEOUT * 6)).applied_index_at_least(target, "").await;
        caught_up.map_err(|_| io::Error::other("this node is too far behind the leader"))?;
        loop {
            let manifest = self.table.snapshots.current().unwrap_or_default();
            if manifest.is_format_1 {
                return Err(io::Error::other("this node has not finished its upgrade, for which it needs a quorum"));
            }
            let (start, end) = (last_entry(&manifest).next_index(), target.map_or(0, |target| target + 1));
            // If the entries have just been purged, there is a later seal.
            if let Some(entries) = self.replica.log.batches(start..end.max(start)).await? {
                return Ok(Archive::new(self.table.snapshots.clone(), manifest, &entries));
            }
            sleep(self.settings.heartbeat).await;
        }
    }
}
