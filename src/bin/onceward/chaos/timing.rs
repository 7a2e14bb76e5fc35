//! The durations of a run, and waiting for a condition.

use std::time::Duration;

use anyhow::Context;
use tokio::time::{sleep, timeout};

/// Short, so that a takeover takes seconds.
pub(super) const LEASE: Duration = Duration::from_secs(2);
/// How long anything may take before the run gives up on it.
pub(super) const PATIENCE: Duration = Duration::from_secs(45);
pub(super) const POLL: Duration = Duration::from_millis(15);

/// Polls until `check` gives something.
pub(super) async fn until<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> anyhow::Result<T> {
    let poll = async {
        loop {
            if let Some(found) = check().await {
                return found;
            }
            sleep(POLL).await;
        }
    };
    timeout(PATIENCE, poll).await.ok().with_context(|| format!("it gave up waiting until {what}"))
}
