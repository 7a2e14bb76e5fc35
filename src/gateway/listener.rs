//! Accepts connections and serves them, within limits, until it is told to drain.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use axum::body::Body;
use futures_util::future::{Either, Ready, ready};
use http::header::CONNECTION;
use http::{HeaderValue, Request, Response, Version};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::inbound::{self, Peer};
use super::{Current, LimitSettings, proxy};
use crate::idempotency::body;
use crate::wire::socket;
use crate::{Code, ConfigError, Problem, ResponseFuture};

const LARGEST_HEAD: usize = 64 * 1024;
const MOST_STREAMS: u32 = 256;

/// This many connections past the limit are kept, each for `REFUSAL_TIME`, to be told 503. Any more are closed.
const MOST_REFUSALS: usize = 256;
const REFUSAL_TIME: Duration = Duration::from_secs(2);

struct Shared {
    current: Current,
    limits: LimitSettings,
    http: auto::Builder<TokioExecutor>,
    open: AtomicUsize,
    tasks: TaskTracker,
    draining: CancellationToken,
    closed: CancellationToken,
}

/// One connection's place under the limit. A WebSocket keeps it after the HTTP connection has ended.
pub(super) struct Seat {
    shared: Arc<Shared>,
    is_past_limit: bool,
    /// The major HTTP version of a request since the last look, or zero.
    latest: AtomicU8,
}

impl Seat {
    /// Resolves when the gateway closes every connection.
    pub(super) async fn closed(&self) {
        self.shared.closed.cancelled().await;
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.shared.open.fetch_sub(1, Relaxed);
    }
}

pub(super) struct Listener {
    pub(super) address: SocketAddr,
    shared: Arc<Shared>,
}

impl Listener {
    pub(super) fn bind(address: SocketAddr) -> Result<(SocketAddr, TcpListener), ConfigError> {
        let bound = socket::bind("gateway", address).and_then(|listener| Ok((listener.local_addr()?, listener)));
        bound.map_err(|error| ConfigError(error.to_string()))
    }

    pub(super) fn start(
        (address, listener): (SocketAddr, TcpListener),
        limits: LimitSettings,
        current: Current,
    ) -> Self {
        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http1().timer(TokioTimer::new()).header_read_timeout(limits.header_timeout);
        http.http1().max_buf_size(LARGEST_HEAD).writev(false);
        http.http2().timer(TokioTimer::new()).keep_alive_interval(limits.header_timeout);
        http.http2().max_concurrent_streams(MOST_STREAMS).max_header_list_size(LARGEST_HEAD as u32);
        http.http2().max_send_buf_size(LARGEST_HEAD);
        let closed = CancellationToken::new();
        let (open, tasks, draining) = (AtomicUsize::new(0), TaskTracker::new(), closed.child_token());
        let shared = Arc::new(Shared { current, limits, http, open, tasks, draining, closed });
        shared.tasks.spawn(shared.draining.clone().run_until_cancelled_owned(accept(listener, shared.clone())));
        Self { address, shared }
    }

    pub(super) fn limits(&self) -> LimitSettings {
        self.shared.limits
    }

    /// Says whether every connection ended by itself within `deadline`.
    pub(super) async fn drain(&self, deadline: Duration) -> bool {
        self.shared.draining.cancel();
        self.shared.tasks.close();
        let is_idle = timeout(deadline, self.shared.tasks.wait()).await.is_ok();
        self.shared.closed.cancel();
        is_idle
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.shared.closed.cancel();
    }
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    let most_refusals = MOST_REFUSALS.min(socket::descriptors_for_clients() / 16);
    loop {
        let stream = socket::accept(&listener).await;
        let past_limit = shared.open.fetch_add(1, Relaxed).checked_sub(shared.limits.connections);
        let seat = Seat { shared: shared.clone(), is_past_limit: past_limit.is_some(), latest: AtomicU8::new(0) };
        if past_limit.is_none_or(|refusals| refusals < most_refusals) {
            shared.tasks.spawn(open(stream, Arc::new(seat)));
        }
    }
}

async fn open(stream: TcpStream, seat: Arc<Seat>) {
    let shared = &seat.shared;
    let Ok(address) = stream.peer_addr() else { return };
    // Ends a connection whose client has stopped reading.
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(shared.limits.body_timeout));
    let patience = if seat.is_past_limit { REFUSAL_TIME } else { shared.limits.header_timeout };
    let tls = shared.current.read().tls.clone();
    let peer = Peer::new(address, tls.is_some());
    let Some(tls) = tls else { return serve(stream, peer, &seat, patience).await };
    let secure = async {
        if let Some(Ok(Ok(stream))) = shared.draining.run_until_cancelled(timeout(patience, tls.accept(stream))).await {
            serve(stream, peer, &seat, patience).await;
        }
    };
    // Boxed, so that plain connections don't carry room for TLS.
    Box::pin(secure).await;
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    peer: Peer,
    seat: &Arc<Seat>,
    patience: Duration,
) {
    let shared = &seat.shared;
    let service = Front { peer, seat: seat.clone() };
    let mut connection = pin!(shared.http.serve_connection_with_upgrades(TokioIo::new(stream), service));
    // Polled with every request, so it is a token of its own rather than one lock for all connections.
    let draining = shared.draining.child_token();
    let mut quiet = pin!(async {
        tokio::select! {
            () = draining.cancelled() => true,
            has_served = idle(seat, patience) => has_served,
        }
    });
    let is_gentle = tokio::select! {
        biased;
        _ = &mut connection => return,
        is_gentle = &mut quiet => is_gentle,
    };
    if is_gentle {
        connection.as_mut().graceful_shutdown();
        shared.closed.run_until_cancelled(connection).await;
    }
}

/// The service of one connection.
struct Front {
    peer: Peer,
    seat: Arc<Seat>,
}

impl hyper::service::Service<Request<Incoming>> for Front {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Either<Ready<Result<Response<Body>, Infallible>>, ResponseFuture<proxy::Forwarding, Infallible>>;

    fn call(&self, request: Request<Incoming>) -> Self::Future {
        let Self { peer, seat } = self;
        seat.latest.store(if request.version() == Version::HTTP_2 { 2 } else { 1 }, Relaxed);
        let stack = seat.shared.current.read().clone();
        let (mut head, body) = request.into_parts();
        let prepared = match seat.is_past_limit {
            true => Err(Problem::new(Code::Overloaded, "The gateway has too many connections. Retry shortly.")),
            false => inbound::prepare(&mut head, peer, seat, stack.trust_forwarded),
        };
        if let Err(problem) = prepared {
            let mut response = problem.to_response();
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            return Either::Left(ready(Ok(response)));
        }
        let request = Request::from_parts(head, body::boxed(body));
        Either::Right(stack.layer.call(&mut stack.proxy.clone(), request))
    }
}

/// Resolves once a connection should end for lack of requests, with whether it ever had one. hyper times the heads of
/// HTTP/1, but neither the bytes that tell the version nor an idle HTTP/2 connection.
async fn idle(seat: &Seat, patience: Duration) -> bool {
    let mut has_served = false;
    loop {
        sleep(patience).await;
        match seat.latest.swap(0, Relaxed) {
            _ if seat.is_past_limit => return false,
            0 => return has_served,
            1 => return std::future::pending().await,
            _ => has_served = true,
        }
    }
}
