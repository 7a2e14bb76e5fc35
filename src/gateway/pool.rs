//! Connections to one upstream.
//!
//! A general client repeats a request when a reused connection fails, and can't say whether any of it was sent. Both
//! matter here, so the pool only lends connections, and the proxy decides.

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

use super::{GatewaySettings, Upstream};
use crate::ConfigError;
use crate::idempotency::outbound::{self, Connector, IDLE, causes};

/// For this long after a failure to connect, the other upstreams are tried first.
const SHUNNED: Duration = Duration::from_secs(5);
const MOST_HEADERS: usize = 1000;

pub(super) struct Pool {
    upstream: Upstream,
    pub(super) host: HeaderValue,
    connector: Connector,
    connect_timeout: Duration,
    /// Each with the time that it came back, the latest last.
    idle: Mutex<Vec<(Instant, SendRequest<Body>)>>,
    /// When connecting last failed, unless it has worked since.
    failed: Mutex<Option<Instant>>,
}

impl Pool {
    pub(super) fn new(upstream: &Upstream, settings: &GatewaySettings) -> Result<Arc<Self>, ConfigError> {
        let host = upstream.0.authority().map_or("", |authority| authority.as_str());
        let pool = Arc::new(Self {
            upstream: upstream.clone(),
            host: host.parse().map_err(|error| ConfigError::at(upstream, error))?,
            connector: outbound::connector(&upstream.0, settings.upstream_ca.as_deref())?,
            connect_timeout: settings.limits.connect_timeout,
            idle: Mutex::default(),
            failed: Mutex::default(),
        });
        tokio::spawn(close_idle(Arc::downgrade(&pool)));
        Ok(pool)
    }

    pub(super) fn is_shunned(&self) -> bool {
        self.failed.lock().is_some_and(|failed| failed.elapsed() < SHUNNED)
    }

    /// The idle connection that was used last. One that is still finishing its exchange is passed over.
    pub(super) fn reuse(&self) -> Option<SendRequest<Body>> {
        let now = Instant::now();
        let mut idle = self.idle.lock();
        let at = idle.iter().rposition(|(_, connection)| connection.is_ready())?;
        (now - idle[at].0 < IDLE).then(|| idle.remove(at).1)
    }

    /// Logs only a change, since an upstream that is down fails every request.
    pub(super) async fn connect(&self) -> Option<SendRequest<Body>> {
        let opening = async {
            let stream = self.connector.clone().oneshot(self.upstream.0.clone()).await.map_err(|e| causes(&*e))?;
            let (sender, connection) = forgiving().handshake(stream).await.map_err(|error| causes(&error))?;
            tokio::spawn(connection.with_upgrades());
            Ok(sender)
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
        tokio::time::sleep(IDLE / 2).await;
        let Some(pool) = pool.upgrade() else { return };
        pool.idle.lock().retain(|(since, connection)| since.elapsed() < IDLE && !connection.is_closed());
    }
}

/// An upstream's response body, which gives its connection back when it has been read to its end.
pub(super) struct Lent {
    body: Incoming,
    loan: Option<(Arc<Pool>, SendRequest<Body>)>,
}

impl Lent {
    pub(super) fn new(body: Incoming, pool: Arc<Pool>, connection: SendRequest<Body>) -> Self {
        let mut lent = Self { body, loan: Some((pool, connection)) };
        if lent.body.is_end_stream() {
            lent.give_back();
        }
        lent
    }

    fn give_back(&mut self) {
        if let Some((pool, connection)) = self.loan.take().filter(|(_, connection)| !connection.is_closed()) {
            let now = Instant::now();
            pool.idle.lock().push((now, connection));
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
