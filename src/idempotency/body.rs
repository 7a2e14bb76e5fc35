//! Request bodies, within limits of size, time and memory.

use std::pin::Pin;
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

use super::limits::out_of_buffers;
use super::shares::Share;
use crate::{Code, Problem};

/// After its first `body-timeout`, a buffered body must keep up this many bytes a second.
const SLOWEST_RATE: u64 = 8 * 1024;

/// How long a refused request's body is still read.
const LINGER: Duration = Duration::from_secs(5);

/// Erases a body's type. An empty one costs no allocation.
pub(crate) fn boxed(body: impl HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static) -> Body {
    if body.is_end_stream() { Body::empty() } else { Body::new(body) }
}

pin_project_lite::pin_project! {
    /// A body that keeps its request's place among the runs until it has been sent.
    pub(super) struct Holding<B> {
        #[pin]
        pub(super) body: B,
        pub(super) place: Option<Share>,
    }
}

impl<B: HttpBody> HttpBody for Holding<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        self.project().body.poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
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

    /// `to_come` is how many more bytes have been announced. Room for them is set aside, and touched only as they come.
    pub(super) fn push(&mut self, chunk: Bytes, to_come: usize) {
        if self.len() == 0 {
            self.only = chunk;
        } else {
            self.all.reserve(self.only.len() + chunk.len() + to_come);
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
            return Err(out_of_buffers());
        }
        if joined.len() > 0 && start.elapsed() > timeout + Duration::from_secs(length / SLOWEST_RATE) {
            return Err(too_slow());
        }
        joined.push(chunk, body.size_hint().lower().min(most - length) as usize);
    }
    Ok(joined.into_bytes())
}

/// Reads what is left of a refused request, for a short while. Closing on a client that is still sending resets the
/// connection, and it would never see the refusal.
pub(super) fn discard(body: Body, headers: &HeaderMap) {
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
