//! Sends a command in the background until it is answered, when its caller can no longer wait.

use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::error::Error;
use super::handle::Store;
use super::request::QUORUM_TIMEOUT;
use crate::record::{Action, Command};

/// How long a result is tried for. By then nobody is waiting for it.
const RETRY_LIMIT: Duration = Duration::from_secs(24 * 3600);

/// A command that, unless it is cancelled, is sent in the background until it has an answer.
pub(super) struct BackgroundRetry<'a> {
    store: &'a Store,
    command: Option<Command>,
    /// Keeps the lease alive meanwhile.
    pub(super) renewal: Option<AbortOnDropHandle<()>>,
}

impl<'a> BackgroundRetry<'a> {
    pub fn new(store: &'a Store, command: Command) -> Self {
        Self { store, command: Some(command), renewal: None }
    }

    pub fn cancel(&mut self) {
        self.command = None;
    }
}

impl Drop for BackgroundRetry<'_> {
    fn drop(&mut self) {
        let Some(command) = self.command.take() else { return };
        let Ok(runtime) = Handle::try_current() else { return };
        let (store, renewal) = (self.store.clone(), self.renewal.take());
        // Withdrawals come with every refused claim, so they must not pile up through a long outage.
        let is_withdrawal = matches!(command.action, Action::Withdraw { .. });
        let until = Instant::now() + if is_withdrawal { 6 * QUORUM_TIMEOUT } else { RETRY_LIMIT };
        let retry = async move {
            let (_renewal, mut pause) = (renewal, Duration::from_millis(20));
            while let Err(Error::Unavailable | Error::Overloaded) = store.command(command.clone()).await
                && Instant::now() < until
            {
                sleep(pause).await;
                pause = (pause * 2).min(Duration::from_millis(500));
            }
        };
        self.store.0.retries.spawn_on(retry, &runtime);
    }
}
