//! Whether a member can do its part: it may be starting, draining, removed from its cluster, or failed.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::watch;

#[derive(Default)]
pub(super) struct Condition {
    /// It has asked the others whether it is still a member.
    pub has_checked_in: AtomicBool,
    pub is_draining: AtomicBool,
    pub is_removed: AtomicBool,
    pub has_failed: AtomicBool,
    /// Says how one of the node's own tasks has failed, if one has.
    cause: watch::Sender<Option<String>>,
}

impl Condition {
    /// Such a node takes no new work. It still carries the results of its runs to the leader.
    pub fn is_detached(&self) -> bool {
        self.is_removed.load(Relaxed) || self.has_failed.load(Relaxed)
    }

    pub fn fail(&self, cause: String) {
        self.cause.send_modify(|known| _ = known.get_or_insert(cause));
    }

    /// Waits until a task has failed, and says how.
    pub async fn failure(&self) -> String {
        reported(&self.cause).await
    }

    /// Runs one of the node's own tasks. If it panics the node fails, since calls would otherwise hang.
    pub fn spawn(self: &Arc<Self>, name: &'static str, task: impl Future<Output = ()> + 'static) {
        let (condition, task) =
            (self.clone(), futures_util::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(task)));
        tokio::task::spawn_local(async move {
            if let Err(panic) = task.await {
                let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
                condition.fail(format!("its {name} panicked: {}", message.unwrap_or("with no message")));
            }
        });
    }
}

pub(super) async fn reported(cause: &watch::Sender<Option<String>>) -> String {
    cause.subscribe().wait_for(Option::is_some).await.ok().and_then(|it| it.clone()).unwrap_or_default()
}
