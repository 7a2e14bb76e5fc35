//! Waiting for a condition.

use std::time::{Duration, Instant};

/// How long anything may take before a test gives up on it. It is shorter than the default lease, so a key that is
/// stuck for a lease fails its test.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `check` gives something.
pub async fn until<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = check().await {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

pub async fn eventually<T>(check: impl AsyncFnMut() -> Option<T>) -> T {
    tokio::time::timeout(PATIENCE, until("the condition held", check)).await.expect("the condition never held")
}
