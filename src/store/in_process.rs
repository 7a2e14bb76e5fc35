//! A store for tests: the same rules and table, with no disk, no network and a clock that can be moved.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::handle::Store;
use super::local::{LocalStore, Proposer};
use super::request::{Answer, NodeFailure};
use crate::disk::MemoryFolder;
use crate::record::{Batch, Command, Millis, Outcome, StoreLimits, Terms};
use crate::table::{Maintenance, Table};

/// Controls a store from [`Store::in_process`].
#[derive(Clone)]
pub struct Clock {
    table: Arc<Table>,
    state: Arc<Mutex<ClockState>>,
}

struct ClockState {
    stamped: Instant,
    available: bool,
    memory_limit: u64,
}

impl Store {
    /// A store in memory, for tests. Its time follows tokio's clock, and the [`Clock`] moves it further.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # #[tokio::main] async fn main() {
    /// use onceward::{Error, OnceError, Store};
    ///
    /// let (store, clock) = Store::in_process();
    /// let pay = || store.once("shop", "order-18", &150_000, || async { Ok::<_, ()>("paid".to_owned()) });
    /// assert_eq!(pay().await.unwrap(), "paid");
    ///
    /// clock.advance(Duration::from_secs(25 * 3600));
    /// assert!(matches!(pay().await, Err(OnceError::Store(Error::Expired))));
    /// # }
    /// ```
    pub fn in_process() -> (Store, Clock) {
        let state = ClockState { stamped: Instant::now(), available: true, memory_limit: 1 << 30 };
        let clock = Clock {
            table: Arc::new(Table::new(Arc::new(MemoryFolder::default()))),
            state: Arc::new(Mutex::new(state)),
        };
        (
            Store::local(LocalStore::new(
                clock.table.clone(),
                clock.clone(),
                Terms::default(),
                Arc::default(),
                Arc::default(),
            )),
            clock,
        )
    }
}

impl Clock {
    /// Moves the store's time on, as if no holder had renewed its lease meanwhile.
    pub fn advance(&self, span: Duration) {
        self.apply(&mut self.state.lock(), span, Vec::new());
        self.table.wake_waiters();
    }

    /// While it is unavailable the store acts as a cluster without a quorum, but refuses at once.
    pub fn set_available(&self, available: bool) {
        let mut state = self.state.lock();
        self.apply(&mut state, Duration::ZERO, Vec::new());
        state.available = available;
    }

    /// Sets the memory limit, which starts at 1 GiB. Responses count toward it, since this store has no disk.
    pub fn set_memory_limit(&self, bytes: u64) {
        self.state.lock().memory_limit = bytes;
    }

    fn apply(&self, state: &mut ClockState, extra: Duration, commands: Vec<Command>) -> Vec<Outcome> {
        let elapsed = Millis(state.stamped.elapsed().as_millis() as u64);
        state.stamped += elapsed.into();
        let advance = (extra + if state.available { elapsed.into() } else { Duration::ZERO }).into();
        let empty = Batch { limits: StoreLimits::new(state.memory_limit, state.memory_limit), ..Batch::default() };
        self.table.apply_and_write(&Batch { advance, ..empty.clone() }).expect("files in memory can be read");
        while self.table.maintenance() == Maintenance::Sweep {
            self.table.apply_and_write(&empty).expect("files in memory can be read");
        }
        self.table.apply_and_write(&Batch { commands, ..empty }).expect("files in memory can be read")
    }
}

impl Proposer for Clock {
    fn submit(&self, command: Command) -> oneshot::Receiver<Answer> {
        let mut state = self.state.lock();
        let outcome = state.available.then(|| self.apply(&mut state, Duration::ZERO, vec![command]).pop()).flatten();
        let (reply, answer) = oneshot::channel();
        let _ = reply.send(outcome.ok_or(NodeFailure::Unavailable));
        answer
    }
}

impl std::fmt::Debug for Clock {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Clock").finish_non_exhaustive()
    }
}
