//! The API port: the store's JSON calls, the binary link, operators' calls, probes, metrics and the status page.

mod cluster;
mod exposition;
mod json;
mod keys;
mod link;
mod routes;
mod schemes;
mod store;

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::Router;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use parking_lot::RwLock;
use rustls::ServerConfig;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::node::Core;
use crate::wire::{Io, Secrets, socket};

/// Past this many, or half of the descriptors, new connections are closed at once.
const MAX_CONNECTIONS: usize = 20_000;
/// How long a new connection may take over its first request's head.
const GREETING: Duration = Duration::from_secs(10);
/// Longer than clients keep an idle connection, so that they are the ones to close it.
const IDLE: Duration = Duration::from_secs(120);

pub(crate) struct Api {
    addr: SocketAddr,
    shared: Arc<Shared>,
    _close: DropGuard,
}

/// What every connection and handler can reach.
struct Shared {
    core: Arc<Core>,
    token: watch::Sender<Secrets>,
    tls: RwLock<Option<TlsAcceptor>>,
    /// Bytes of request bodies that may be held at once.
    buffers: Semaphore,
    connections: TaskTracker,
    /// Connections finish their requests, and take no more.
    finishing: CancellationToken,
    closed: CancellationToken,
}

impl Api {
    pub fn start(
        core: Arc<Core>,
        listener: TcpListener,
        token: Secrets,
        tls: Option<ServerConfig>,
    ) -> io::Result<Self> {
        let (addr, closed) = (listener.local_addr()?, CancellationToken::new());
        let shared = Arc::new(Shared {
            core,
            token: watch::Sender::new(token),
            tls: RwLock::new(tls.map(|config| Arc::new(config).into())),
            buffers: Semaphore::new(256 << 20),
            connections: TaskTracker::new(),
            finishing: closed.child_token(),
            closed: closed.clone(),
        });
        shared.connections.spawn(shared.finishing.clone().run_until_cancelled_owned(accept(listener, shared.clone())));
        Ok(Self { addr, shared, _close: closed.drop_guard() })
    }

    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    pub fn set_token(&self, token: Secrets) {
        self.shared.token.send_replace(token);
    }

    pub fn set_tls(&self, config: ServerConfig) {
        *self.shared.tls.write() = Some(Arc::new(config).into());
    }

    /// Closes the port, and waits for the requests under way.
    pub async fn finish(&self) {
        self.shared.finishing.cancel();
        self.shared.connections.close();
        self.shared.connections.wait().await;
    }

    /// Closes every connection.
    pub async fn stop(self) {
        self.shared.closed.cancel();
        self.finish().await;
    }
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    let router = routes::router(shared.clone());
    let most = MAX_CONNECTIONS.min(socket::descriptors_for_clients() / 2);
    loop {
        let socket = socket::accept(&listener).await;
        if shared.connections.len() <= most {
            let connection = open(socket, router.clone(), shared.clone());
            shared.connections.spawn(shared.closed.clone().run_until_cancelled_owned(connection));
        }
    }
}

async fn open(socket: TcpStream, router: Router, shared: Arc<Shared>) {
    let tls = shared.tls.read().clone();
    let io: Box<dyn Io> = match tls {
        None => Box::new(socket),
        Some(tls) => match Box::pin(timeout(GREETING, tls.accept(socket))).await {
            Ok(Ok(secured)) => Box::new(secured),
            _ => return,
        },
    };
    let (router, has_asked) = (TowerToHyperService::new(router), AtomicBool::new(false));
    let service = service_fn(|request| {
        has_asked.store(true, Relaxed);
        router.call(request)
    });
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1().timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(64 << 10).writev(false);
    http.http2().timer(TokioTimer::new()).keep_alive_interval(IDLE);
    let mut connection = pin!(http.serve_connection_with_upgrades(TokioIo::new(io), service));
    // hyper times each head of HTTP/1, but not the bytes that tell the version.
    let silent = async {
        sleep(GREETING).await;
        if has_asked.load(Relaxed) {
            std::future::pending::<()>().await;
        }
    };
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = silent => return,
        () = shared.finishing.cancelled() => {}
    }
    connection.as_mut().graceful_shutdown();
    let _ = connection.await;
}
