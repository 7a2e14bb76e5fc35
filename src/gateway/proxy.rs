//! Sends a request to an upstream, at most once.

use std::convert::Infallible;
use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::Body;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::header::{CONTENT_LENGTH, EXPECT, HOST, TRANSFER_ENCODING};
use http::{HeaderValue, Request, Response, StatusCode, Version};
use http_body::Body as _;
use hyper::body::Incoming;
use hyper::client::conn::http1::SendRequest;
use hyper_util::rt::TokioIo;
use tower::Service;

use super::GatewaySettings;
use super::inbound::{self, Tunnel};
use super::pool::{Lent, Pool};
use crate::idempotency::body::{self, Paced};
use crate::idempotency::ending::NoResponse;
use crate::idempotency::headers;
use crate::idempotency::outbound::causes;
use crate::{Code, ConfigError, Problem};

pub(super) type Forwarding = BoxFuture<'static, Result<Response<Body>, Infallible>>;

#[derive(Clone)]
pub(super) struct Proxy(Arc<Upstreams>);

struct Upstreams {
    pools: Vec<Arc<Pool>>,
    turn: AtomicUsize,
    preserve_host: bool,
    body_timeout: Duration,
}

impl Proxy {
    pub(super) fn new(settings: &GatewaySettings) -> Result<Self, ConfigError> {
        if settings.upstream.is_empty() {
            return Err(ConfigError("`upstream` is not set: give the API's URL, such as http://127.0.0.1:3000".into()));
        }
        if let Some(upstream) = settings.upstream.iter().find(|upstream| upstream.is_at(settings.listen)) {
            return Err(ConfigError(format!("the upstream {upstream} is the gateway itself; give the API's URL")));
        }
        let pools = settings.upstream.iter().map(|upstream| Pool::new(upstream, settings)).collect::<Result<_, _>>()?;
        let (preserve_host, body_timeout) = (settings.preserve_host, settings.limits.body_timeout);
        Ok(Self(Arc::new(Upstreams { pools, turn: AtomicUsize::new(0), preserve_host, body_timeout })))
    }

    async fn forward(self, request: Request<Body>) -> Response<Body> {
        let mut request = request.map(|body| body::boxed(Paced::new(body, self.0.body_timeout)));
        let tunnel = request.extensions_mut().remove::<Tunnel>();
        frame(&mut request);
        let keeps_host = self.0.preserve_host && request.headers().contains_key(HOST);
        for pool in self.0.in_turn() {
            if !keeps_host {
                request.headers_mut().insert(HOST, pool.host.clone());
            }
            loop {
                let reused = pool.reuse();
                let is_new = reused.is_none();
                let connection = if is_new { Box::pin(pool.connect()).await } else { reused };
                let Some(mut connection) = connection else { break };
                let mut failure = match connection.try_send_request(request).await {
                    Ok(response) => return deliver(response, tunnel, pool, connection),
                    Err(failure) => failure,
                };
                // hyper gives the request back only if it has written none of it.
                match failure.take_message() {
                    Some(unsent) => request = unsent,
                    None => return unanswered(&failure.into_error()),
                }
                if is_new {
                    break;
                }
            }
        }
        no_response(Code::UpstreamUnreachable, "No upstream took a connection, so the request was not sent. Retry.")
    }
}

impl Upstreams {
    /// Every upstream, from the next in turn that hasn't failed lately.
    fn in_turn(&self) -> impl Iterator<Item = &Arc<Pool>> {
        let count = self.pools.len();
        let turn = if count > 1 { self.turn.fetch_add(1, Relaxed) % count } else { 0 };
        let is_welcome = |at: &usize| count == 1 || !self.pools[at % count].is_shunned();
        let first = (turn..turn + count).find(is_welcome).unwrap_or(turn);
        (first..first + count).map(move |at| &self.pools[at % count])
    }
}

impl Service<Request<Body>> for Proxy {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Forwarding;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        Box::pin(self.clone().forward(request).map(Ok))
    }
}

/// Frames the request by the body that it really has, whatever the client's headers said.
fn frame(request: &mut Request<Body>) {
    let length = request.body().size_hint().exact();
    let has_content = matches!(request.method().as_str(), "POST" | "PUT" | "PATCH");
    let headers = request.headers_mut();
    // The client is told to continue as soon as its body is read.
    headers.remove(EXPECT);
    let had_length = headers.remove(CONTENT_LENGTH).is_some();
    match length {
        None => drop(headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"))),
        Some(0) if had_length || has_content => drop(headers.insert(CONTENT_LENGTH, HeaderValue::from_static("0"))),
        // hyper writes any other length by itself.
        Some(_) => {}
    }
}

fn deliver(
    mut response: Response<Incoming>,
    tunnel: Option<Tunnel>,
    pool: &Arc<Pool>,
    connection: SendRequest<Body>,
) -> Response<Body> {
    *response.version_mut() = Version::HTTP_11;
    if response.headers().contains_key(TRANSFER_ENCODING) {
        response.headers_mut().remove(CONTENT_LENGTH);
    }
    headers::remove_hop_by_hop(response.headers_mut());
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        return response.map(|body| body::boxed(Lent::new(body, pool.clone(), connection)));
    }
    let Some(Tunnel { client, seat }) = tunnel else {
        return no_response(Code::UpstreamNoAnswer, "The upstream switched protocols without being asked to.");
    };
    let upstream = hyper::upgrade::on(&mut response);
    tokio::spawn(async move {
        let Ok((client, upstream)) = tokio::try_join!(client, upstream) else { return };
        let (mut client, mut upstream) = (TokioIo::new(client), TokioIo::new(upstream));
        tokio::select! {
            _ = tokio::io::copy_bidirectional(&mut client, &mut upstream) => {}
            () = seat.closed() => {}
        }
    });
    inbound::ask_for_websocket(response.headers_mut());
    response.map(|_| Body::empty())
}

/// The answer when a request was sent, at least in part, and no status came.
fn unanswered(error: &hyper::Error) -> Response<Body> {
    let mut chain = std::iter::successors(error.source(), |&cause| cause.source());
    // Only the body of a request without a key is still the client's to break.
    if let Some(clients_fault) = chain.find_map(|cause| cause.downcast_ref::<Problem>()) {
        return clients_fault.to_response();
    }
    if error.is_parse() {
        tracing::warn!("an upstream's answer can't be read as HTTP/1.1: {}", causes(error));
    } else {
        tracing::debug!("an upstream did not answer: {}", causes(error));
    }
    let detail = "The request was sent and no readable answer came, so it may have taken effect. \
                  Retry a write only if it had an Idempotency-Key, and with the same one.";
    no_response(Code::UpstreamNoAnswer, detail)
}

fn no_response(code: Code, detail: &str) -> Response<Body> {
    let mut response = Problem::new(code, detail).to_response();
    response.extensions_mut().insert(NoResponse(code));
    response
}
