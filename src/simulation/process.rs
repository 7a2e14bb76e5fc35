//! One life of a node, whose tasks pause and die together.

use std::cell::RefCell;
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use openraft::AsyncRuntime;
use openraft::impls::TokioRuntime;
use parking_lot::Mutex;
use rand::SeedableRng;
use rand::rngs::SmallRng;
use tokio_util::sync::CancellationToken;

use super::chance;

#[derive(Default)]
pub(super) struct Process {
    pub name: String,
    /// Asks it to drain and stop.
    pub terminate: CancellationToken,
    killed: CancellationToken,
    /// While it is paused, the tasks that want to run.
    paused: Mutex<Option<Vec<Waker>>>,
}

thread_local! {
    static CURRENT: RefCell<Option<Arc<Process>>> = RefCell::default();
}

/// The process whose task is running.
pub(super) fn current() -> Option<Arc<Process>> {
    CURRENT.with_borrow(Clone::clone)
}

impl Process {
    pub fn new(name: &str) -> Arc<Self> {
        Arc::new(Self { name: name.to_owned(), ..Self::default() })
    }

    pub fn kill(&self) {
        self.killed.cancel();
    }

    pub fn is_dead(&self) -> bool {
        self.killed.is_cancelled()
    }

    pub fn pause(&self) {
        self.paused.lock().get_or_insert_default();
    }

    pub fn resume(&self) {
        self.paused.lock().take().into_iter().flatten().for_each(Waker::wake);
    }

    /// Runs `work` as part of this process. `None` if the process dies first.
    pub async fn host<F: Future>(self: &Arc<Self>, work: F) -> Option<F::Output> {
        let (mut work, mut killed) = (pin!(work), pin!(self.killed.cancelled()));
        poll_fn(|context| {
            if killed.as_mut().poll(context).is_ready() {
                return Poll::Ready(None);
            }
            if let Some(waiting) = &mut *self.paused.lock() {
                waiting.push(context.waker().clone());
                return Poll::Pending;
            }
            let outer = CURRENT.replace(Some(self.clone()));
            let polled = work.as_mut().poll(context);
            CURRENT.set(outer);
            polled.map(|output| (!self.is_dead()).then_some(output))
        })
        .await
    }
}

/// openraft's runtime in tests: tokio's, but its tasks belong to the process that spawns them, if there is one, and
/// its election timeouts come from the seed.
#[derive(Debug)]
pub(crate) struct Runtime(TokioRuntime);

impl AsyncRuntime for Runtime {
    type JoinError = <TokioRuntime as AsyncRuntime>::JoinError;
    type JoinHandle<T: Send + 'static> = <TokioRuntime as AsyncRuntime>::JoinHandle<T>;
    type Sleep = <TokioRuntime as AsyncRuntime>::Sleep;
    type Instant = <TokioRuntime as AsyncRuntime>::Instant;
    type TimeoutError = <TokioRuntime as AsyncRuntime>::TimeoutError;
    type Timeout<R, T: Future<Output = R> + Send> = <TokioRuntime as AsyncRuntime>::Timeout<R, T>;
    type ThreadLocalRng = SmallRng;
    type Mpsc = <TokioRuntime as AsyncRuntime>::Mpsc;
    type Watch = <TokioRuntime as AsyncRuntime>::Watch;
    type Oneshot = <TokioRuntime as AsyncRuntime>::Oneshot;
    type Mutex<T: Send + 'static> = <TokioRuntime as AsyncRuntime>::Mutex<T>;

    fn spawn<T: Future<Output: Send + 'static> + Send + 'static>(task: T) -> Self::JoinHandle<T::Output> {
        let (process, task) = (current(), Box::pin(task));
        tokio::spawn(async move {
            let Some(process) = process else { return task.await };
            let Some(output) = process.host(task).await else { return pending().await };
            output
        })
    }

    fn thread_rng() -> SmallRng {
        SmallRng::seed_from_u64(chance::number())
    }

    fn sleep(span: Duration) -> Self::Sleep {
        TokioRuntime::sleep(span)
    }

    fn sleep_until(deadline: Self::Instant) -> Self::Sleep {
        TokioRuntime::sleep_until(deadline)
    }

    fn timeout<R, F: Future<Output = R> + Send>(span: Duration, future: F) -> Self::Timeout<R, F> {
        TokioRuntime::timeout(span, future)
    }

    fn timeout_at<R, F: Future<Output = R> + Send>(deadline: Self::Instant, future: F) -> Self::Timeout<R, F> {
        TokioRuntime::timeout_at(deadline, future)
    }

    fn is_panic(error: &Self::JoinError) -> bool {
        TokioRuntime::is_panic(error)
    }

    fn new(threads: usize) -> Self {
        Self(TokioRuntime::new(threads))
    }

    fn block_on<F: Future<Output = T>, T>(&mut self, future: F) -> T {
        self.0.block_on(future)
    }
}
