//! All that this node has on disk.

use std::sync::Arc;

use super::identity::Identity;
use super::log::Log;
use super::protocol::Profile;
use super::rollback::RollbackGuard;
use super::snapshot::Snapshots;

pub(crate) struct Replica {
    pub identity: Identity,
    pub log: Log,
    pub snapshots: Arc<Snapshots>,
    pub rollback: RollbackGuard,
}

impl Replica {
    /// How this node describes itself to another. `listed` and `memory_limit` come from its settings.
    pub fn profile(&self, listed: Vec<String>, memory_limit: u64) -> Profile {
        // A restored backup becomes its founder's snapshot a moment before the log has an entry. If the founder were
        // seen with neither, the next restored node would found a second cluster. So the backup is read first, and a
        // snapshot counts as formed.
        let restored = self.snapshots.restored_digest();
        Profile {
            id: self.identity.id,
            name: self.identity.name.clone(),
            cluster: self.identity.cluster(),
            is_formed: self.log.has_entries() || self.snapshots.current().is_some(),
            listed,
            restored,
            memory_limit,
            evidence: self.rollback.evidence(self.log.committed()),
        }
    }

    /// Fails if what another node says, or has said, shows that this one has lost entries.
    pub fn check_against(&self, other: &Profile) -> Result<(), String> {
        if other.cluster.is_some() && other.cluster == self.identity.cluster() {
            let last = self.log.last().max(self.snapshots.current().and_then(|manifest| manifest.meta.last_log_id));
            self.rollback.hear(&other.name, &other.evidence, self.identity.id, last);
        }
        match &*self.rollback.loss.borrow() {
            Some(_) => Err(format!("{} has lost entries that it had acknowledged", self.identity.name)),
            None => Ok(()),
        }
    }
}
