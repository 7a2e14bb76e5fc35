//! Connections to one upstream.
//!
//! A general client repeats a request when a reused connection fails, and can't say whether any of it was sent. Both
//! matter here, so the pool only lends connections, and the proxy decides.
//!
//! Some servers close each connection after one answer, without saying so, and a write that crosses that close has an
//! unknown outcome. So a write gets a used connection only once the upstream has been seen to keep one open.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http::HeaderValue;
use http_body::{Body as HttpBody, Frame, SizeHint};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use parking_lot::Mutex;
use tokio::time::Instant;
use tower::ServiceExt;

use super::settings::{GatewaySettings, Upstream};
use super::stream::UpstreamSocket;
use crate::http::outbound::{self, Connector, IDLE, causes};
use crate::setting::ConfigError;

/// For this long after a failure to connect, the other upstreams are tried first.
const SHUNNED: Duration = Duration::from_secs(5);
const MOST_HEADERS: usize = 1000;

/// How long a connection must stay open after its answer to show that the upstream keeps them: at first, and after
/// the upstream has been seen not to.
const FIRST_PROOF: Duration = Duration::from_millis(100);
const LATER_PROOF: Duration = Duration::from_millis(750);
/// How many connections are kept idle while that is in doubt.
const MOST_ON_TRIAL: usize = 32;

pub(super) struct Connection {
    pub(super) sender: SendRequest<Body>,
    /// How many answers it has carried.
    pub(super) answers: u64,
}

struct Idle {
    /// Each with the time that it came back, the latest last.
    connections: Vec<(Instant, Connection)>,
    /// `None` while the upstream is known to keep connections open.
    proof_needed: Option<Duration>,
}

impl Idle {
    /// Drops the connections that are closed or too old, and learns from them.
    fn tidy(&mut self, now: Instant) {
        for (since, connection) in &self.connections {
            if connection.sender.is_closed() && connection.answers == 1 {
                self.proof_needed = Some(LATER_PROOF);
                break;
            }
            self.proof_needed.take_if(|proof| now - *since >= *proof && connection.sender.is_ready());
        }
        self.connections.retain(|(since, connection)| now - *since < IDLE && !connection.sender.is_closed());
    }
}

pub(super) struct Pool {
    upstream: Upstream,
    pub(super) host: HeaderValue,
    connector: Connector,
    connect_timeout: Duration,
    idle: Mutex<Idle>,
    /// When connecting last failed, unless it has worked since.
    failed: Mutex<Option<Instant>>,
}

impl Pool {
    pub(super) fn new(upstream: &Upstream, settings: &GatewaySettings) -> Result<Arc<Self>, ConfigError> {
        let host = upstream.0.authority().map_or("", |authority| authority.as_str());
        let pool = Arc::new(Self {
            upstream: upstream.clone(),
            host: host.parse().map_err(|error| ConfigError::at(upstream, error))?,
            connector: outbound::connector(
                &upstream.0,
                settings.upstream_ca.as_deref(),
                settings.limits.connect_timeout,
            )?,
            connect_timeout: settings.limits.connect_timeout,
            idle: Mutex::new(Idle { connections: Vec::new(), proof_needed: Some(FIRST_PROOF) }),
            failed: Mutex::default(),
        });
        tokio::spawn(close_idle(Arc::downgrade(&pool)));
        Ok(pool)
    }

    pub(super) fn is_shunned(&self) -> bool {
        self.failed.lock().is_some_and(|failed| failed.elapsed() < SHUNNED)
    }

    /// The idle connection that was used last. One that is still finishing its exchange is passed over.
    pub(super) fn reuse(&self, can_resend: bool) -> Option<Connection> {
        let now = Instant::now();
        let mut idle = self.idle.lock();
        if idle.proof_needed.is_some() {
            idle.tidy(now);
        }
        if idle.proof_needed.is_some_and(|proof| !can_resend || proof == LATER_PROOF) {
            return None;
        }
        let at = idle.connections.iter().rposition(|(_, connection)| connection.sender.is_ready())?;
        (now - idle.connections[at].0 < IDLE).then(|| idle.connections.remove(at).1)
    }

    /// Learns from whether a connection's second request was answered.
    pub(super) fn note_reuse(&self, connection: &Connection, was_answered: bool) {
        if connection.answers == 1 {
            self.idle.lock().proof_needed = (!was_answered).then_some(LATER_PROOF);
        }
    }

    /// Logs only a change, since an upstream that is down fails every request.
    pub(super) async fn connect(&self) -> Option<Connection> {
        let opening = async {
            let stream = self.connector.clone().oneshot(self.upstream.0.clone()).await.map_err(|e| causes(&*e))?;
            let (sender, connection) =
                forgiving().handshake(UpstreamSocket::new(stream)).await.map_err(|error| causes(&error))?;
            tokio::spawn(connection.with_upgrades());
            Ok(Connection { sender, answers: 0 })
        };
        let timed_out = |_| Err(format!("no connection in {:?}", self.connect_timeout));
        let opened = tokio::time::timeout(self.connect_timeout, opening).await.unwrap_or_else(timed_out);
        let was_down = std::mem::replace(&mut *self.failed.lock(), opened.is_err().then(Instant::now)).is_some();
        match &opened {
            Ok(_) if was_down => tracing::info!("the upstream {} is back", self.upstream),
            Err(cause) if !was_down => tracing::warn!("the upstream {} can't be reached: {cause}", self.upstream),
            _ => {}
        }
        opened.ok()
    }
}

/// A response that is refused for its headers leaves a run that did its work to be run again.
fn forgiving() -> http1::Builder {
    let mut http = http1::Builder::new();
    http.writev(false).max_headers(MOST_HEADERS).ignore_invalid_headers_in_responses(true);
    http.allow_spaces_after_header_name_in_responses(true).allow_obsolete_multiline_headers_in_responses(true);
    http
}

async fn close_idle(pool: Weak<Pool>) {
    loop {
        tokio::time::sleep(IDLE / 4).await;
        let Some(pool) = pool.upgrade() else { return };
        pool.idle.lock().tidy(Instant::now());
    }
}

/// An upstream's response body, which gives its connection back when it has been read to its end.
pub(super) struct Lent {
    body: Incoming,
    loan: Option<(Arc<Pool>, Connection)>,
}

impl Lent {
    /// Without a `loan`, the connection is not used again.
    pub(super) fn new(body: Incoming, loan: Option<(Arc<Pool>, Connection)>) -> Self {
        let mut lent = Self { body, loan };
        if lent.body.is_end_stream() {
            lent.give_back();
        }
        lent
    }

    fn give_back(&mut self) {
        let Some((pool, connection)) = self.loan.take() else { return };
        let (now, mut idle) = (Instant::now(), pool.idle.lock());
        if idle.proof_needed.is_none() || idle.connections.len() < MOST_ON_TRIAL {
            idle.connections.push((now, Connection { answers: connection.answers + 1, ..connection }));
        }
    }
}

impl HttpBody for Lent {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        if frame.is_none() || self.body.is_end_stream() {
            self.give_back();
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
