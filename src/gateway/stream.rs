//! A connection to an upstream that can still be read after a write has failed.
//!
//! An upstream may answer a request without reading its body, and close. Writing the rest then fails, and hyper would
//! report that in place of the answer that is waiting. So such writes are dropped, and the read tells what happened.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use hyper::rt::{Read, ReadBufCursor, Write};

pub(super) struct UpstreamSocket<T> {
    io: T,
    is_write_closed: bool,
}

impl<T: Unpin> UpstreamSocket<T> {
    pub(super) fn new(io: T) -> Self {
        Self { io, is_write_closed: false }
    }

    /// Gives `dropped` in place of the outcome of a write that the upstream no longer takes.
    fn unless_closed<R>(
        &mut self,
        dropped: R,
        write: impl FnOnce(Pin<&mut T>) -> Poll<io::Result<R>>,
    ) -> Poll<io::Result<R>> {
        if !self.is_write_closed {
            match ready!(write(Pin::new(&mut self.io))) {
                Err(error) if matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) => {
                    self.is_write_closed = true;
                }
                written => return Poll::Ready(written),
            }
        }
        Poll::Ready(Ok(dropped))
    }
}

impl<T: Read + Unpin> Read for UpstreamSocket<T> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, out: ReadBufCursor<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, out)
    }
}

impl<T: Write + Unpin> Write for UpstreamSocket<T> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.unless_closed(bytes.len(), |io| io.poll_write(cx, bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.unless_closed((), |io| io.poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.unless_closed((), |io| io.poll_shutdown(cx))
    }
}
