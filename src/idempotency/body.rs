//! Request bodies, within limits of size, time and memory.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::BoxError;
use axum::body::Body;
use bytes::Bytes;
use bytesize::ByteSize;
use http::HeaderMap;
use http_body::{Body as HttpBody, Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::time::{Instant, Sleep};

use crate::{Code, Problem};

/// After its first `body-timeout`, a buffered body must keep up this many bytes a second.
const SLOWEST_RATE: u64 = 8 * 1024;

/// How long a refused request's body is still read.
const LINGER: Duration = Duration::from_secs(5);

/// Erases a body's type. An empty one costs no allocation.
pub(crate) fn boxed(body: impl HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static) -> Body {
    if body.is_end_stream() { Body::empty() } else { Body::new(body) }
}

/// The memory that all buffered bodies share.
pub(super) struct Budget {
    used: AtomicU64,
    limit: u64,
}

impl Budget {
    pub(super) fn new(limit: u64) -> Arc<Self> {
        Arc::new(Self { used: AtomicU64::new(0), limit })
    }
}

/// One request's part of the [`Budget`], given back on drop.
pub(super) struct Share {
    budget: Arc<Budget>,
    bytes: u64,
}

impl Share {
    pub(super) fn new(budget: &Arc<Budget>) -> Self {
        Self { budget: budget.clone(), bytes: 0 }
    }

    /// Counts more bytes, and says whether the budget still holds.
    pub(super) fn grow(&mut self, bytes: usize) -> bool {
        let bytes = bytes as u64;
        self.bytes += bytes;
        self.budget.used.fetch_add(bytes, Relaxed) + bytes <= self.budget.limit
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, Relaxed);
    }
}

/// Joins chunks. A body that comes in one, as most do, is not copied.
#[derive(Default)]
pub(super) struct Joined {
    only: Bytes,
    all: Vec<u8>,
}

impl Joined {
    pub(super) fn len(&self) -> usize {
        self.only.len() + self.all.len()
    }

    pub(super) fn push(&mut self, chunk: Bytes) {
        if self.len() == 0 {
            self.only = chunk;
        } else {
            self.all.extend_from_slice(&std::mem::take(&mut self.only));
            self.all.extend_from_slice(&chunk);
        }
    }

    pub(super) fn into_bytes(self) -> Bytes {
        if self.all.is_empty() { self.only } else { self.all.into() }
    }
}

/// A client's body, which fails with a [`Problem`] if it breaks off or pauses for too long.
pub(crate) struct Paced<B> {
    body: B,
    longest_pause: Duration,
    /// Made only once the body keeps us waiting.
    pause: Option<Pin<Box<Sleep>>>,
}

impl<B> Paced<B> {
    pub(crate) fn new(body: B, longest_pause: Duration) -> Self {
        Self { body, longest_pause, pause: None }
    }
}

impl<B: HttpBody<Data = Bytes> + Unpin> HttpBody for Paced<B> {
    type Data = Bytes;
    type Error = Problem;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Problem>>> {
        let this = &mut *self;
        if let Poll::Ready(frame) = Pin::new(&mut this.body).poll_frame(cx) {
            this.pause = None;
            let broken = |_| Problem::new(Code::RequestInvalid, "The request's body broke off or is badly framed.");
            return Poll::Ready(frame.map(|frame| frame.map_err(broken)));
        }
        ready!(this.pause.get_or_insert_with(|| Box::pin(tokio::time::sleep(this.longest_pause))).as_mut().poll(cx));
        Poll::Ready(Some(Err(too_slow())))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

fn too_slow() -> Problem {
    Problem::new(Code::RequestTimeout, "The request's body arrived too slowly. Send it again.")
}

/// Reads a whole body. Memory is counted as it arrives, so a length that is only announced takes none from others.
pub(super) async fn read(body: &mut Body, most: u64, timeout: Duration, share: &mut Share) -> Result<Bytes, Problem> {
    let too_large = || {
        let detail = format!("A request with a key can have a body of at most {} on this route.", ByteSize(most));
        Problem::new(Code::RequestTooLarge, detail)
    };
    if body.size_hint().lower() > most {
        return Err(too_large());
    }
    let (mut body, mut joined, start) = (Paced::new(body, timeout), Joined::default(), Instant::now());
    while !body.is_end_stream()
        && let Some(frame) = body.frame().await
    {
        let Ok(chunk) = frame?.into_data() else { continue };
        let length = (joined.len() + chunk.len()) as u64;
        if length > most {
            return Err(too_large());
        }
        if !share.grow(chunk.len()) {
            return Err(Problem::new(Code::Overloaded, "Too many request bodies are being held. Retry shortly."));
        }
        if joined.len() > 0 && start.elapsed() > timeout + Duration::from_secs(length / SLOWEST_RATE) {
            return Err(too_slow());
        }
        joined.push(chunk);
    }
    Ok(joined.into_bytes())
}

/// Reads what is left of a refused request, for a short while. Closing on a client that is still sending resets the
/// connection, and it would never see the refusal.
pub(super) fn discard(mut body: Body, headers: &HeaderMap) {
    // Reading would tell a client that waits for `100 Continue` to go ahead.
    if !body.is_end_stream() && !headers.contains_key(http::header::EXPECT) {
        tokio::spawn(tokio::time::timeout(LINGER, async move { while let Some(Ok(_)) = body.frame().await {} }));
    }
}
