//! Reads a request's body into memory, within limits of size, time and memory.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use bytesize::ByteSize;
use http_body::{Body as HttpBody, Frame, SizeHint};
use http_body_util::BodyExt;
use tokio::time::Instant;

use super::limits::out_of_buffers;
use super::shares::Share;
use crate::http::body::{Joined, Paced, too_slow};
use crate::problem::{Code, Problem};

/// After its first `body-timeout`, a buffered body must keep up this many bytes a second.
const SLOWEST_RATE: u64 = 8 * 1024;

pin_project_lite::pin_project! {
    /// A body that keeps its request's place among the runs until it has been sent.
    pub(super) struct BodyWithShare<B> {
        #[pin]
        pub(super) body: B,
        pub(super) place: Option<Share>,
    }
}

impl<B: HttpBody> HttpBody for BodyWithShare<B> {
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
