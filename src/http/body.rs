//! Bodies that are read with a limit on pauses, joined, or thrown away.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::BoxError;
use axum::body::Body;
use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body as HttpBody, Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::time::Sleep;

use crate::problem::{Code, Problem};

/// How long a refused request's body is still read.
const LINGER: Duration = Duration::from_secs(5);

/// Erases a body's type. An empty one costs no allocation.
pub(crate) fn boxed(body: impl HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static) -> Body {
    if body.is_end_stream() { Body::empty() } else { Body::new(body) }
}

/// Joins chunks. A body that comes in one, as most do, is not copied.
#[derive(Default)]
pub(crate) struct Joined {
    only: Bytes,
    all: Vec<u8>,
}

impl Joined {
    pub(crate) fn len(&self) -> usize {
        self.only.len() + self.all.len()
    }

    /// `to_come` is how many more bytes have been announced. Room for them is set aside, and touched only as they come.
    pub(crate) fn push(&mut self, chunk: Bytes, to_come: usize) {
        if self.len() == 0 {
            self.only = chunk;
        } else {
            self.all.reserve(self.only.len() + chunk.len() + to_come);
            self.all.extend_from_slice(&std::mem::take(&mut self.only));
            self.all.extend_from_slice(&chunk);
        }
    }

    pub(crate) fn into_bytes(self) -> Bytes {
        if self.all.is_empty() { self.only } else { self.all.into() }
    }
}

/// A client's body, which fails with a [`Problem`] if it breaks off or pauses for too long.
pub(crate) struct Paced<B> {
    pub(crate) body: B,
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

pub(crate) fn too_slow() -> Problem {
    Problem::new(Code::RequestTimeout, "The request's body arrived too slowly. Send it again.")
}

/// Reads what is left of a refused request, for a short while. Closing on a client that is still sending resets the
/// connection, and it would never see the refusal.
pub(crate) fn discard(body: Body, headers: &HeaderMap) {
    // Reading would tell a client that waits for `100 Continue` to go ahead.
    if !headers.contains_key(http::header::EXPECT) {
        linger(body);
    }
}

/// Reads and drops what is left of a body, for a short while.
pub(crate) fn linger(mut body: Body) {
    if !body.is_end_stream()
        && let Ok(runtime) = tokio::runtime::Handle::try_current()
    {
        runtime.spawn(async {
            tokio::time::timeout(LINGER, async move { while let Some(Ok(_)) = body.frame().await {} }).await
        });
    }
}
