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
    /// Says which of the node's tasks has panicked, if one has.
    pub panic: watch::Sender<Option<String>>,
}

impl Condition {
    /// Such a node takes no new work. It still carries the results of its runs to the leader.
    pub fn is_detached(&self) -> bool {
        self.is_removed.load(Relaxed) || self.has_failed.load(Relaxed)
    }

    /// Runs one of the node's own tasks. If it panics the node fails, since calls would otherwise hang.
    pub fn spawn(self: &Arc<Self>, name: &'static str, task: impl Future<Output = ()> + 'static) {
        let (condition, task) =
            (self.clone(), futures_util::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(task)));
        tokio::task::spawn_local(async move {
            if let Err(panic) = task.await {
                let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
                let cause = format!("its {name} panicked: {}", message.unwrap_or("with no message"));
                condition.panic.send_modify(|known| _ = known.get_or_insert(cause));
            }
        });
    }
}
