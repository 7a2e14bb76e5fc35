//! All that this node has on disk.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use prometheus_client::metrics::counter::Counter;

use super::identity::Identity;
use super::log::Log;
use super::position;
use super::protocol::{Profile, Report};
use super::rollback::RollbackGuard;
use crate::record::StoreLimits;
use crate::table::Table;

pub(crate) struct Replica {
    pub identity: Identity,
    pub log: Log,
    pub table: Arc<Table>,
    pub rollback: RollbackGuard,
    /// By its own settings.
    pub limits: StoreLimits,
    /// What the keys could take on its disk, by the free space that was last seen.
    pub room: AtomicU64,
    /// The pages that it has sent to nodes that were catching up.
    pub sent_bytes: Counter,
}

impl Replica {
    /// How this node describes itself to another. `listed` comes from its settings.
    pub fn profile(&self, listed: Vec<String>) -> Profile {
        // A restored backup becomes its founder's snapshot a moment before the log has an entry. If the founder were
        // seen with neither, the next restored node would found a second cluster. So the backup is read first, and a
        // snapshot counts as formed.
        let restored = self.table.snapshots.restored().map(|manifest| manifest.salt.0);
        Profile {
            id: self.identity.id,
            name: self.identity.name.clone(),
            cluster: self.identity.cluster(),
            is_formed: self.log.has_entries() || self.table.snapshots.current().is_some(),
            listed,
            restored,
            report: self.report(),
            evidence: self.rollback.evidence(self.log.committed()),
        }
    }

    pub fn report(&self) -> Report {
        Report { limits: self.limits, room: self.room.load(Relaxed), digests: self.table.seal_digests() }
    }

    /// Fails if what another node says, or has said, shows that this one has lost entries.
    pub fn check_against(&self, other: &Profile) -> Result<(), String> {
        if other.cluster.is_some() && other.cluster == self.identity.cluster() {
            let last = self.log.last().max(self.table.snapshots.current().as_deref().and_then(position::last_entry));
            self.rollback.hear(&other.name, &other.evidence, self.identity.id, last);
        }
        match &*self.rollback.loss.borrow() {
            Some(_) => Err(format!("{} has lost entries that it had acknowledged", self.identity.name)),
            None => Ok(()),
        }
    }
}
