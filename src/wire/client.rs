//! The calling end of a link: many calls at once on one connection, answered in any order.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::fast::FixedState;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;

use super::frame::{self, IDLE_BUFFER, ReadBuffer};
use super::io::Io;

const MAX_UNSENT: usize = 256 << 20;
const MAX_CALLS: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(crate) enum LinkError {
    #[error("the connection is closed")]
    Closed,
    #[error("too many calls are waiting")]
    Busy,
}

/// Sends requests, and receives answers `A`. Dropping the last handle closes it.
pub(crate) struct Link<A>(Arc<LinkInner<A>>);

struct LinkInner<A> {
    calls: Mutex<Calls<A>>,
    has_unsent: Notify,
    closed: CancellationToken,
    /// Set under the lock of `calls`. Cheaper to read than the token.
    is_closed: AtomicBool,
}

struct Calls<A> {
    unsent: Vec<u8>,
    /// The ids are ours, so the hash needs no secret, and calls fail in the same order in every run.
    waiting: HashMap<u32, oneshot::Sender<A>, FixedState>,
    next_id: u32,
    answered: u64,
}

impl<A: DeserializeOwned + Send + 'static> Link<A> {
    /// Runs the link in a task of its own, until the connection fails or [`Link::close`] is called.
    pub fn spawn(io: impl Io) -> Arc<Self> {
        let calls = Calls { unsent: Vec::new(), waiting: HashMap::default(), next_id: 0, answered: 0 };
        let shared = Arc::new(LinkInner {
            calls: Mutex::new(calls),
            has_unsent: Notify::new(),
            closed: CancellationToken::new(),
            is_closed: AtomicBool::new(false),
        });
        // The task has a handle of its own, so the link also closes if the task is dropped with its runtime.
        let running = Link(shared.clone());
        tokio::spawn(async move {
            let (link, (reader, writer)) = (&running, tokio::io::split(io));
            tokio::select! {
                biased;
                Err(error) = link.write(writer) => tracing::debug!(%error, "a link failed to write"),
                Err(error) = link.read(reader) => tracing::debug!(%error, "a link failed to read"),
                () = link.closed() => {}
            }
        });
        Arc::new(Link(shared))
    }

    /// Queues the request at once, so requests leave in the order of the calls. The receiver fails if the link does.
    pub fn call(&self, request: &impl Serialize) -> Result<oneshot::Receiver<A>, LinkError> {
        let (reply, answer) = oneshot::channel();
        let mut calls = self.0.calls.lock();
        if self.is_closed() {
            return Err(LinkError::Closed);
        }
        if calls.unsent.len() > MAX_UNSENT || calls.waiting.len() >= MAX_CALLS {
            return Err(LinkError::Busy);
        }
        let (id, was_idle) = (calls.next_id, calls.unsent.is_empty());
        calls.next_id = id.wrapping_add(1);
        calls.waiting.insert(id, reply);
        frame::put_frame(&(id, request), &mut calls.unsent);
        drop(calls);
        if was_idle {
            self.0.has_unsent.notify_one();
        }
        Ok(answer)
    }

    async fn write(&self, mut writer: impl AsyncWrite + Unpin) -> io::Result<()> {
        let mut sending = Vec::new();
        loop {
            self.0.has_unsent.notified().await;
            std::mem::swap(&mut sending, &mut self.0.calls.lock().unsent);
            writer.write_all(&sending).await?;
            writer.flush().await?;
            sending.clear();
            sending.shrink_to(8 * IDLE_BUFFER);
        }
    }

    async fn read(&self, mut reader: impl AsyncRead + Unpin) -> io::Result<()> {
        let mut inbox = ReadBuffer::default();
        loop {
            inbox.fill(&mut reader).await?;
            while let Some((id, answer)) = inbox.take::<(u32, A)>()? {
                let mut calls = self.0.calls.lock();
                calls.answered += 1;
                let reply = calls.waiting.remove(&id);
                drop(calls);
                // The caller may have stopped waiting.
                let _ = reply.map(|reply| reply.send(answer));
            }
        }
    }
}

impl<A> Link<A> {
    /// Fails every call that is waiting, and all later ones.
    pub fn close(&self) {
        let mut calls = self.0.calls.lock();
        self.0.is_closed.store(true, Relaxed);
        calls.unsent = Vec::new();
        calls.waiting.clear();
        self.0.closed.cancel();
    }

    pub fn is_closed(&self) -> bool {
        self.0.is_closed.load(Relaxed)
    }

    pub async fn closed(&self) {
        self.0.closed.cancelled().await;
    }

    /// How many answers have come, which tells a busy link from a dead one.
    pub fn answered(&self) -> u64 {
        self.0.calls.lock().answered
    }
}

impl<A> Drop for Link<A> {
    fn drop(&mut self) {
        self.close();
    }
}
