//! The network: ordered streams like TCP's, which can be held up in either direction, and can repeat a frame.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc;
use tokio::time::{Instant, Sleep, sleep};

use super::chance;
use super::journal::{self, Effect};
use super::process::Process;
use crate::raft::protocol::{Hello, Purpose};
use crate::wire::{Handshake, Io, Net, codec};

/// From one node to another, by name. A node's name is also its address.
pub(super) type Direction = (String, String);

#[derive(Default)]
pub(super) struct SimulatedNet {
    /// What is sent along these waits until they are mended.
    cut: Vec<Direction>,
    held: Vec<Waker>,
    /// Each frame may be delayed by up to this many milliseconds, and with it the rest of its stream.
    pub delay: u64,
    pub duplicates: bool,
    listeners: BTreeMap<String, mpsc::Sender<Stream>>,
}

impl SimulatedNet {
    pub fn cut(&mut self, routes: &[Direction]) {
        self.cut.extend_from_slice(routes);
    }

    pub fn mend(&mut self, routes: &[Direction]) {
        for route in routes {
            self.cut.iter().position(|cut| cut == route).map(|at| self.cut.remove(at));
        }
        self.held.drain(..).for_each(Waker::wake);
    }

    fn arrival(&self) -> Instant {
        let is_delayed = self.delay > 0 && chance::one_in(4);
        if is_delayed {
            journal::count(Effect::DelayedFrame);
        }
        Instant::now() + Duration::from_millis(chance::within(0..=if is_delayed { self.delay } else { 2 }))
    }

    fn poll_open(&mut self, route: &Direction, context: &Context<'_>) -> Poll<()> {
        if !self.cut.contains(route) {
            return Poll::Ready(());
        }
        journal::count(Effect::HeldFrame);
        self.held.push(context.waker().clone());
        Poll::Pending
    }
}

/// One process's way onto the network.
pub(super) struct Port {
    network: Arc<Mutex<SimulatedNet>>,
    process: Arc<Process>,
    arrivals: tokio::sync::Mutex<mpsc::Receiver<Stream>>,
}

impl Port {
    pub fn open(network: Arc<Mutex<SimulatedNet>>, process: Arc<Process>) -> Arc<dyn Net> {
        let (listener, arrivals) = mpsc::channel(128);
        network.lock().listeners.insert(process.name.clone(), listener);
        Arc::new(Self { network, process, arrivals: arrivals.into() })
    }
}

impl Net for Port {
    fn dial<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Io>>> {
        Box::pin(async move {
            let pipe = |from: &str, to: &str| {
                Arc::new(Mutex::new(Pipe { route: (from.to_owned(), to.to_owned()), ..Pipe::default() }))
            };
            let (there, back) = (pipe(&self.process.name, address), pipe(address, &self.process.name));
            for route in [&there, &back].map(|pipe| pipe.lock().route.clone()) {
                std::future::poll_fn(|context| self.network.lock().poll_open(&route, context)).await;
            }
            let end = |outgoing: &Arc<_>, incoming: &Arc<_>| Stream {
                network: self.network.clone(),
                outgoing: Arc::clone(outgoing),
                incoming: Arc::clone(incoming),
                timer: Box::pin(sleep(Duration::ZERO)),
                writes: 0,
                echo: None,
            };
            there.lock().writer = Some(self.process.clone());
            let listener = self.network.lock().listeners.get(address).cloned();
            listener.and_then(|it| it.try_send(end(&back, &there)).ok()).ok_or(io::ErrorKind::ConnectionRefused)?;
            Ok(Box::new(end(&there, &back)) as Box<dyn Io>)
        })
    }

    fn accept(&self) -> BoxFuture<'_, Handshake> {
        let arrival = async {
            let Some(stream) = self.arrivals.lock().await.recv().await else { return std::future::pending().await };
            stream.outgoing.lock().writer = Some(self.process.clone());
            Box::new(stream) as Box<dyn Io>
        };
        arrival.map(|io| std::future::ready(Ok(io)).boxed()).boxed()
    }
}

/// One direction of a connection.
#[derive(Default)]
struct Pipe {
    route: Direction,
    writer: Option<Arc<Process>>,
    /// Each write, with when it arrives. An empty one ends the stream.
    writes: VecDeque<(Instant, Bytes)>,
    reader: Option<Waker>,
}

impl Pipe {
    fn is_orphan(&self) -> bool {
        self.writer.as_ref().is_some_and(|writer| writer.is_dead())
    }

    fn push(&mut self, arrival: Instant, bytes: Bytes) {
        self.writes.push_back((arrival, bytes));
        self.reader.take().into_iter().for_each(Waker::wake);
    }
}

struct Stream {
    network: Arc<Mutex<SimulatedNet>>,
    outgoing: Arc<Mutex<Pipe>>,
    incoming: Arc<Mutex<Pipe>>,
    timer: Pin<Box<Sleep>>,
    writes: u64,
    /// An earlier write, to be sent again after a later one.
    echo: Option<Bytes>,
}

impl AsyncRead for Stream {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let Self { network, incoming, timer, .. } = self.get_mut();
        let pipe = &mut *incoming.lock();
        let is_orphan = pipe.is_orphan();
        let Some((arrival, bytes)) = pipe.writes.front_mut() else {
            pipe.reader = Some(context.waker().clone());
            return Poll::Pending;
        };
        if *arrival > Instant::now() {
            timer.as_mut().reset(*arrival);
            ready!(timer.as_mut().poll(context));
        }
        ready!(network.lock().poll_open(&pipe.route, context));
        let len = bytes.len().min(out.remaining());
        out.put_slice(&bytes[..len]);
        bytes.advance(len);
        if len > 0 && bytes.is_empty() {
            pipe.writes.pop_front();
            if is_orphan {
                journal::count(Effect::FrameFromTheDead);
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    /// Takes all that it is given, which is always whole frames.
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let Self { network, outgoing, writes, echo, .. } = self.get_mut();
        let (network, mut pipe) = (network.lock(), outgoing.lock());
        if !pipe.is_orphan() && !bytes.is_empty() {
            // The first two writes are the version and the greeting.
            *writes += 1;
            if *writes == 2 && matches!(codec::decode(&bytes[4..]), Ok(Hello { purpose: Purpose::Snapshot(_), .. })) {
                journal::count(Effect::SnapshotSent);
            }
            pipe.push(network.arrival(), Bytes::copy_from_slice(bytes));
            if network.duplicates && *writes > 2 && chance::one_in(4) {
                echo.get_or_insert_with(|| Bytes::copy_from_slice(bytes));
            }
            if let Some(echo) = echo.take_if(|_| chance::one_in(3)) {
                journal::count(Effect::DuplicatedFrame);
                pipe.push(network.arrival(), echo);
            }
        }
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // A machine that lost power says nothing, so its peers may learn of its death much later.
        let mut pipe = self.outgoing.lock();
        let silence = if pipe.is_orphan() { chance::pick(&[0, 0, 1500]) } else { 0 };
        pipe.push(Instant::now() + Duration::from_millis(silence), Bytes::new());
    }
}
