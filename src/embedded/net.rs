//! The real network between nodes: TCP, under TLS keyed by the cluster secret.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::{Mutex, RwLock};
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use super::revocable::Connections;
use crate::wire::peer_tls::PeerTls;
use crate::wire::{Handshake, Io, Net, Secrets, socket};

/// With this many handshakes under way the oldest is dropped, so that idle strangers can't keep members out.
const MAX_HANDSHAKES: usize = 128;

pub(super) struct TlsNet {
    addr: Option<SocketAddr>,
    /// `None` for a cluster of one that has no peer port.
    tls: RwLock<Option<(PeerTls, Secrets)>>,
    connections: Connections,
    /// How long a name's addresses may take, all together, to accept a connection.
    connect_timeout: Duration,
    bound: Mutex<Option<std::net::TcpListener>>,
    listener: Mutex<Option<Arc<TcpListener>>>,
    handshakes: Mutex<VecDeque<oneshot::Sender<()>>>,
}

impl TlsNet {
    pub fn new(port: Option<(std::net::TcpListener, &Secrets)>, connect_timeout: Duration) -> io::Result<Self> {
        let (bound, secret) = port.unzip();
        Ok(Self {
            addr: bound.as_ref().map(std::net::TcpListener::local_addr).transpose()?,
            tls: RwLock::new(secret.map(PeerTls::new).transpose()?.zip(secret.cloned())),
            connections: Connections::default(),
            connect_timeout,
            bound: Mutex::new(bound),
            listener: Mutex::default(),
            handshakes: Mutex::default(),
        })
    }

    pub fn addr(&self) -> Option<SocketAddr> {
        self.addr
    }

    pub fn set_secret(&self, secret: &Secrets) -> io::Result<()> {
        let new = (PeerTls::new(secret)?, secret.clone());
        let old = self.tls.write().replace(new);
        if old.is_some_and(|(_, old)| secret.retires_any_of(&old)) {
            self.connections.revoke_all();
        }
        Ok(())
    }

    /// Ties the port to the current runtime.
    pub fn listen(&self) -> io::Result<()> {
        *self.listener.lock() = self.bound.lock().take().map(TcpListener::from_std).transpose()?.map(Arc::new);
        Ok(())
    }

    pub fn close(&self) {
        *self.listener.lock() = None;
    }

    fn tls(&self) -> io::Result<PeerTls> {
        let tls = self.tls.read().as_ref().map(|(tls, _)| tls.clone());
        tls.ok_or_else(|| io::Error::other("this node has no peer port; set `peer` or `members`"))
    }
}

impl Net for TlsNet {
    fn dial<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Io>>> {
        Box::pin(async move {
            let socket = self.connections.track(socket::connect(address, self.connect_timeout).await?);
            self.tls()?.connect(socket).await
        })
    }

    #[expect(clippy::async_yields_async, reason = "the caller runs the handshake in a task of its own")]
    fn accept(&self) -> BoxFuture<'_, Handshake> {
        Box::pin(async move {
            let Some(listener) = self.listener.lock().clone() else { return std::future::pending().await };
            let (socket, tls) = (self.connections.track(socket::accept(&listener).await), self.tls());
            let (place, evicted) = oneshot::channel();
            let mut handshakes = self.handshakes.lock();
            handshakes.retain(|place| !place.is_closed());
            if handshakes.len() >= MAX_HANDSHAKES {
                handshakes.pop_front();
            }
            handshakes.push_back(place);
            let handshake: Handshake = Box::pin(async move {
                let tls = tls?;
                tokio::select! {
                    io = tls.accept(socket) => io,
                    _ = evicted => Err(io::Error::other("too many handshakes are under way")),
                }
            });
            handshake
        })
    }
}
