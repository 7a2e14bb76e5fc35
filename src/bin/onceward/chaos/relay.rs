//! TCP relays, which are all of the network that faults need. A node can't tell one from a cable.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::try_join;
use tokio::io::AsyncWriteExt;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::io::ReaderStream;

/// How many chunks may be on their way in one direction of a connection, before its sender has to wait.
const WINDOW: usize = 256;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Flow {
    #[default]
    Open,
    Delayed(Duration),
    /// Nothing arrives until the flow changes, as in a partition that TCP rides out.
    Held,
    /// The bytes are lost, and their connection with them.
    Dropped,
}

/// Governs one direction of any number of connections.
#[derive(Default)]
pub struct Valve {
    flow: watch::Sender<Flow>,
    severed: Notify,
    hindered: AtomicU64,
    passed: AtomicU64,
}

impl Valve {
    pub fn set(&self, flow: Flow) {
        self.flow.send_replace(flow);
    }

    /// Closes the connections that were dialed through it.
    pub fn sever(&self) {
        self.severed.notify_waiters();
    }

    /// How many chunks have met it while it was not open.
    pub fn hindered(&self) -> u64 {
        self.hindered.load(Relaxed)
    }

    /// How many chunks have been delivered.
    pub fn passed(&self) -> u64 {
        self.passed.load(Relaxed)
    }

    async fn admit(&self, arrived: Instant) -> io::Result<()> {
        let mut flow = self.flow.subscribe();
        if *flow.borrow() != Flow::Open {
            self.hindered.fetch_add(1, Relaxed);
        }
        let flow = *flow.wait_for(|flow| *flow != Flow::Held).await.map_err(io::Error::other)?;
        match flow {
            Flow::Delayed(delay) => sleep_until(arrived + delay).await,
            Flow::Dropped => return Err(io::ErrorKind::ConnectionReset.into()),
            Flow::Open | Flow::Held => {}
        }
        Ok(())
    }

    async fn carry(&self, from: ReadHalf<'_>, mut to: WriteHalf<'_>) -> io::Result<()> {
        let (sender, mut chunks) = mpsc::channel::<(Instant, Bytes)>(WINDOW);
        let read = async move {
            let mut from = ReaderStream::with_capacity(from, 16 << 10);
            while let Some(Ok(chunk)) = from.next().await
                && sender.send((Instant::now(), chunk)).await.is_ok()
            {}
            Ok(())
        };
        let write = async {
            while let Some((arrived, chunk)) = chunks.recv().await {
                self.admit(arrived).await?;
                to.write_all(&chunk).await?;
                self.passed.fetch_add(1, Relaxed);
            }
            // The news that the sender has gone can't cross a partition either.
            let _ = self.flow.subscribe().wait_for(|flow| *flow != Flow::Held).await;
            to.shutdown().await
        };
        tokio::try_join!(read, write).map(drop)
    }
}

pub struct Relay {
    pub address: SocketAddr,
    /// From whoever dials.
    pub there: Arc<Valve>,
    pub back: Arc<Valve>,
}

impl Relay {
    /// Leads to wherever `target` says at the time. While that is nowhere, a connection is closed at once.
    pub async fn start(
        target: impl Fn() -> Option<SocketAddr> + Send + 'static,
        there: Arc<Valve>,
        back: Arc<Valve>,
    ) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let relay = Self { address: listener.local_addr()?, there: there.clone(), back: back.clone() };
        tokio::spawn(async move {
            loop {
                match (listener.accept().await, target()) {
                    (Ok((near, _)), Some(far)) => drop(tokio::spawn(join(near, far, there.clone(), back.clone()))),
                    (Ok(_), None) => {}
                    (Err(_), _) => sleep(Duration::from_millis(50)).await,
                }
            }
        });
        Ok(relay)
    }

    /// A relay with valves of its own.
    pub async fn to(target: impl Fn() -> Option<SocketAddr> + Send + 'static) -> io::Result<Self> {
        Self::start(target, Arc::default(), Arc::default()).await
    }
}

async fn join(mut near: TcpStream, far: SocketAddr, there: Arc<Valve>, back: Arc<Valve>) -> io::Result<()> {
    let severed = there.severed.notified();
    let mut far = TcpStream::connect(far).await?;
    near.set_nodelay(true)?;
    far.set_nodelay(true)?;
    let ((from_near, to_near), (from_far, to_far)) = (near.split(), far.split());
    tokio::select! {
        carried = try_join(there.carry(from_near, to_far), back.carry(from_far, to_near)) => carried.map(drop),
        () = severed => Ok(()),
    }
}
