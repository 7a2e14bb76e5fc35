//! Connections that can all be closed from outside, as when the secret that let them in is retired.

use std::io;
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

#[derive(Default)]
struct Switch {
    is_revoked: AtomicBool,
    reader: AtomicWaker,
}

#[derive(Default)]
pub(super) struct Connections(Mutex<Vec<Weak<Switch>>>);

impl Connections {
    pub fn track(&self, socket: TcpStream) -> Revocable {
        let (switch, mut all) = (Arc::default(), self.0.lock());
        all.retain(|switch| switch.strong_count() > 0);
        all.push(Arc::downgrade(&switch));
        Revocable { socket, switch }
    }

    pub fn revoke_all(&self) {
        for switch in self.0.lock().drain(..).filter_map(|switch| switch.upgrade()) {
            switch.is_revoked.store(true, SeqCst);
            switch.reader.wake();
        }
    }
}

pub(super) struct Revocable {
    socket: TcpStream,
    switch: Arc<Switch>,
}

impl Revocable {
    fn socket(&mut self) -> io::Result<Pin<&mut TcpStream>> {
        if self.switch.is_revoked.load(SeqCst) {
            return Err(io::Error::new(io::ErrorKind::ConnectionAborted, "a cluster secret was retired"));
        }
        Ok(Pin::new(&mut self.socket))
    }
}

impl AsyncRead for Revocable {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.switch.reader.register(cx.waker());
        self.socket()?.poll_read(cx, out)
    }
}

impl AsyncWrite for Revocable {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.socket()?.poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.socket()?.poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket()?.poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
