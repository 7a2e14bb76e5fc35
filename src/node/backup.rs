//! Takes a snapshot for a backup.

use std::io;

use openraft::LogIdOptionExt;
use tokio::time::{sleep, timeout};

use super::core::Core;
use crate::raft::protocol::AdminRequest;
use crate::raft::snapshot::Archive;
use crate::store::QUORUM_TIMEOUT;

impl Core {
    /// A snapshot with everything that was acknowledged before the call. Without a quorum, with all that this node has.
    pub async fn backup(&self) -> io::Result<Archive> {
        let leaders = self.ask_leader(AdminRequest::Describe).await.ok().and_then(|overview| overview.applied);
        let target = leaders.max(self.inspect(|raft| raft.last_applied.index()));
        if target.is_none() {
            return Err(io::Error::other("this node is not part of a cluster yet"));
        }
        let take = async {
            loop {
                match self.replica.snapshots.current().filter(|it| it.meta.last_log_id.index() >= target) {
                    Some(manifest) => return Archive::open(&self.replica.snapshots, manifest).await,
                    None => self.raft.trigger().snapshot().await.map_err(io::Error::other)?,
                }
                sleep(self.settings.heartbeat).await;
            }
        };
        timeout(QUORUM_TIMEOUT * 6, take)
            .await
            .map_err(|_| io::Error::other("this node is too far behind the leader"))?
    }
}
