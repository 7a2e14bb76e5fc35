//! Accepts connections and serves HTTP/1 and HTTP/2 on them, within limits, until it is told to drain.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicUsize};
use std::time::Duration;

use axum::body::Body;
use http::{Request, Response, Version};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::wire::{Io, socket};

const LARGEST_HEAD: usize = 64 * 1024;
const MOST_STREAMS: u32 = 256;
/// How long a connection past the limit is kept, to be told so.
const REFUSAL_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(crate) struct ServerLimits {
    pub connections: usize,
    /// This many connections past the limit still reach the site, which refuses their requests. Any more are closed.
    pub refusals: usize,
    /// How long a new connection may take over its first request's head.
    pub first_request: Duration,
    /// How long a connection may be idle after that.
    pub idle: Duration,
    /// How long a client may leave a response unread.
    pub stalled_write: Option<Duration>,
}

/// What a server serves.
pub(crate) trait Site: Send + Sync + 'static {
    /// What the site keeps about one connection.
    type Client: Send + Sync;

    /// The TLS settings for a new connection.
    fn tls(&self) -> Option<TlsAcceptor>;
    fn client(&self, address: SocketAddr, is_tls: bool) -> Self::Client;
    fn answer(
        &self,
        request: Request<Incoming>,
        client: &Self::Client,
        slot: &Arc<ConnectionSlot>,
    ) -> impl Future<Output = Result<Response<Body>, Infallible>> + Send + 'static + use<Self>;
}

struct ServerState {
    limits: ServerLimits,
    http: auto::Builder<TokioExecutor>,
    open: AtomicUsize,
    tasks: TaskTracker,
    draining: CancellationToken,
    closed: CancellationToken,
}

/// One connection's place under the limit. An upgraded connection keeps it after the HTTP connection has ended.
pub(crate) struct ConnectionSlot {
    server: Arc<ServerState>,
    pub is_past_limit: bool,
    /// The major HTTP version of a request since the last look, or zero.
    latest: AtomicU8,
}

impl ConnectionSlot {
    /// Resolves when the server closes every connection.
    pub async fn closed(&self) {
        self.server.closed.cancelled().await;
    }

    /// Runs a task in this connection's place, until the server drains.
    pub fn spawn_until_drained(self: Arc<Self>, task: impl Future<Output = ()> + Send + 'static) {
        self.server
            .tasks
            .clone()
            .spawn(async move { self.server.draining.child_token().run_until_cancelled(task).await });
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        self.server.open.fetch_sub(1, Relaxed);
    }
}

/// Dropping it closes the port and every connection.
pub(crate) struct Server(Arc<ServerState>);

impl Server {
    pub fn start(listener: TcpListener, limits: ServerLimits, site: impl Site) -> Self {
        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http1().timer(TokioTimer::new()).header_read_timeout(limits.idle);
        http.http1().max_buf_size(LARGEST_HEAD).writev(false);
        http.http2().timer(TokioTimer::new()).keep_alive_interval(limits.idle);
        http.http2().max_concurrent_streams(MOST_STREAMS).max_header_list_size(LARGEST_HEAD as u32);
        http.http2().max_send_buf_size(LARGEST_HEAD);
        let closed = CancellationToken::new();
        let (open, tasks, draining) = (AtomicUsize::new(0), TaskTracker::new(), closed.child_token());
        let server = Arc::new(ServerState { limits, http, open, tasks, draining, closed });
        let accepting = accept(listener, server.clone(), Arc::new(site));
        server.tasks.spawn(server.draining.clone().run_until_cancelled_owned(accepting));
        Self(server)
    }

    /// Closes the port, and waits until each connection has finished its requests, or has been closed.
    pub async fn drain(&self) {
        self.0.draining.cancel();
        self.0.tasks.close();
        self.0.tasks.wait().await;
    }

    /// Closes the port and every connection.
    pub fn close(&self) {
        self.0.closed.cancel();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.close();
    }
}

async fn accept(listener: TcpListener, server: Arc<ServerState>, site: Arc<impl Site>) {
    loop {
        let stream = socket::accept(&listener).await;
        let past_limit = server.open.fetch_add(1, Relaxed).checked_sub(server.limits.connections);
        let slot = ConnectionSlot { server: server.clone(), is_past_limit: past_limit.is_some(), latest: 0.into() };
        if past_limit.is_none_or(|refusals| refusals < server.limits.refusals) {
            server.tasks.spawn(open(stream, Arc::new(slot), site.clone()));
        }
    }
}

async fn open(stream: TcpStream, slot: Arc<ConnectionSlot>, site: Arc<impl Site>) {
    let server = &slot.server;
    let Ok(address) = stream.peer_addr() else { return };
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(&stream).set_tcp_user_timeout(server.limits.stalled_write);
    let tls = site.tls();
    let client = site.client(address, tls.is_some());
    let Some(tls) = tls else { return serve(stream, &*site, &client, &slot).await };
    let secure = async {
        let handshake = timeout(first_request(&slot), tls.accept(stream));
        if let Some(Ok(Ok(stream))) = server.draining.run_until_cancelled(handshake).await {
            serve(stream, &*site, &client, &slot).await;
        }
    };
    // Boxed, so that plain connections don't carry room for TLS.
    Box::pin(secure).await;
}

fn first_request(slot: &ConnectionSlot) -> Duration {
    if slot.is_past_limit { REFUSAL_TIME } else { slot.server.limits.first_request }
}

async fn serve<S: Site>(stream: impl Io, site: &S, client: &S::Client, slot: &Arc<ConnectionSlot>) {
    let server = &slot.server;
    let service = service_fn(|request: Request<Incoming>| {
        slot.latest.store(if request.version() == Version::HTTP_2 { 2 } else { 1 }, Relaxed);
        site.answer(request, client, slot)
    });
    let mut connection = pin!(server.http.serve_connection_with_upgrades(TokioIo::new(stream), service));
    // Polled with every request, so it is a token of its own rather than one lock for all connections.
    let draining = server.draining.child_token();
    let mut quiet = pin!(async {
        tokio::select! {
            () = draining.cancelled() => true,
            has_served = idle(slot) => has_served,
        }
    });
    let is_gentle = tokio::select! {
        biased;
        _ = &mut connection => return,
        is_gentle = &mut quiet => is_gentle,
    };
    if is_gentle {
        connection.as_mut().graceful_shutdown();
        server.closed.run_until_cancelled(connection).await;
    }
}

/// Resolves once a connection should end for lack of requests, with whether it ever had one. hyper times the heads of
/// HTTP/1, but neither the bytes that tell the version nor an idle HTTP/2 connection.
async fn idle(slot: &ConnectionSlot) -> bool {
    let mut has_served = false;
    loop {
        sleep(if has_served { slot.server.limits.idle } else { first_request(slot) }).await;
        match slot.latest.swap(0, Relaxed) {
            _ if slot.is_past_limit => return false,
            0 => return has_served,
            1 => return std::future::pending().await,
            _ => has_served = true,
        }
    }
}
