//! Wakes the duplicates that wait for a key's claim to end.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::record::KeyId;

#[derive(Default)]
pub(super) struct Watchers(Mutex<BTreeMap<KeyId, watch::Sender<()>>>);

pub(crate) struct KeyWatch<'a> {
    watchers: &'a Watchers,
    key: KeyId,
    /// Taken only on drop, under the lock, so that the last one to leave sees that it is the last.
    changes: Option<watch::Receiver<()>>,
}

impl Watchers {
    pub fn watch(&self, key: KeyId) -> KeyWatch<'_> {
        KeyWatch { watchers: self, key, changes: Some(self.0.lock().entry(key).or_default().subscribe()) }
    }

    pub fn wake(&self, key: KeyId) {
        if let Some(changes) = self.0.lock().get(&key) {
            changes.send_replace(());
        }
    }

    pub fn wake_all(&self) {
        self.0.lock().values().for_each(|changes| changes.send_replace(()));
    }
}

impl KeyWatch<'_> {
    /// Returns once a claim has ended since the last call.
    pub async fn ended(&mut self) {
        if let Some(changes) = &mut self.changes {
            // The sender outlives every watch of its key.
            let _ = changes.changed().await;
        }
    }
}

impl Drop for KeyWatch<'_> {
    fn drop(&mut self) {
        let mut watchers = self.watchers.0.lock();
        self.changes = None;
        if watchers.get(&self.key).is_some_and(watch::Sender::is_closed) {
            watchers.remove(&self.key);
        }
    }
}
