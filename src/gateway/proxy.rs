//! Sends a request to an upstream. A write is sent at most once.

use std::convert::Infallible;
use std::error::Error;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::header::{CONNECTION, CONTENT_LENGTH, EXPECT, HOST, TRANSFER_ENCODING};
use http::{HeaderValue, Method, Request, Response, StatusCode, Version};
use http_body::{Body as HttpBody, Frame, SizeHint};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tower::Service;

use super::inbound::{self, Tunnel};
use super::pool::{Connection, Lent, Pool};
use super::settings::GatewaySettings;
use crate::http::body::{self, Paced};
use crate::http::headers;
use crate::http::outbound::causes;
use crate::layer::NoResponse;
use crate::problem::{Code, Problem};
use crate::setting::ConfigError;
use crate::store::Attempt;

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
        let mut request = request.map(|body| body::boxed(Upload(Paced::new(body, self.0.body_timeout))));
        let is_read = matches!(*request.method(), Method::GET | Method::HEAD | Method::OPTIONS);
        let is_retryable = is_read || request.extensions().get::<Attempt>().is_some();
        let mut can_reuse = true;
        let tunnel = request.extensions_mut().remove::<Tunnel>();
        frame(&mut request);
        let keeps_host = self.0.preserve_host && request.headers().contains_key(HOST);
        for pool in self.0.in_turn() {
            if !keeps_host {
                request.headers_mut().insert(HOST, pool.host.clone());
            }
            loop {
                let can_resend = is_read && request.body().is_end_stream();
                let reused = can_reuse.then(|| pool.reuse(can_resend)).flatten();
                let is_new = reused.is_none();
                let connection = if is_new { Box::pin(pool.connect()).await } else { reused };
                let Some(mut connection) = connection else { break };
                let spare = (can_resend && !is_new).then(|| copy_of_head(&request));
                let answer = connection.sender.try_send_request(request).await;
                pool.note_reuse(&connection, answer.is_ok());
                let mut failure = match answer {
                    Ok(response) => return deliver(response, tunnel, pool, connection),
                    Err(failure) => failure,
                };
                // hyper gives the request back only if it has written none of it.
                request = match (failure.take_message(), spare) {
                    (Some(unsent), _) => unsent,
                    (None, Some(spare)) => {
                        can_reuse = false;
                        spare
                    }
                    (None, None) => return unanswered(&failure.into_error(), is_retryable),
                };
                if is_new {
                    break;
                }
            }
        }
        let detail = "No upstream took a connection, so the request was not sent. Retry.";
        no_response(Problem::new(Code::UpstreamUnreachable, detail))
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

/// A client's body on its way to the upstream. If that answers without reading it all, the rest is still read for a
/// while, or the client would get a reset in place of the answer.
struct Upload(Paced<Body>);

impl HttpBody for Upload {
    type Data = Bytes;
    type Error = Problem;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Problem>>> {
        let frame = Pin::new(&mut self.0).poll_frame(cx);
        if matches!(frame, Poll::Ready(None | Some(Err(_)))) {
            self.0.body = Body::empty();
        }
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        body::linger(std::mem::take(&mut self.0.body));
    }
}

fn copy_of_head(request: &Request<Body>) -> Request<Body> {
    let mut copy = Request::new(Body::empty());
    (*copy.method_mut(), *copy.uri_mut()) = (request.method().clone(), request.uri().clone());
    *copy.headers_mut() = request.headers().clone();
    copy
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
    connection: Connection,
) -> Response<Body> {
    let says = |word| headers::items(response.headers(), CONNECTION).any(|it| it.eq_ignore_ascii_case(word));
    let is_last = says("close") || (response.version() == Version::HTTP_10 && !says("keep-alive"));
    *response.version_mut() = Version::HTTP_11;
    if response.headers().contains_key(TRANSFER_ENCODING) {
        response.headers_mut().remove(CONTENT_LENGTH);
    }
    headers::remove_hop_by_hop(response.headers_mut());
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        return response.map(|body| body::boxed(Lent::new(body, (!is_last).then(|| (pool.clone(), connection)))));
    }
    let Some(Tunnel { client, slot }) = tunnel else {
        return no_response(Problem::new(
            Code::UpstreamNoAnswer,
            "The upstream switched protocols without being asked to.",
        ));
    };
    let upstream = hyper::upgrade::on(&mut response);
    tokio::spawn(async move {
        let Ok((client, upstream)) = tokio::try_join!(client, upstream) else { return };
        let (mut client, mut upstream) = (TokioIo::new(client), TokioIo::new(upstream));
        tokio::select! {
            _ = tokio::io::copy_bidirectional(&mut client, &mut upstream) => {}
            () = slot.closed() => {}
        }
    });
    inbound::ask_for_websocket(response.headers_mut());
    response.map(|_| Body::empty())
}

/// The answer when a request was sent, at least in part, and no status came.
fn unanswered(error: &hyper::Error, is_retryable: bool) -> Response<Body> {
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
    let cause = "The request was sent and no readable answer came, so it may have taken effect.";
    let problem = |advice| Problem::new(Code::UpstreamNoAnswer, format!("{cause} {advice}"));
    no_response(match is_retryable {
        true => problem("Retry it, with the same Idempotency-Key if it had one."),
        false => problem("It had no Idempotency-Key, so find out before you send it again.").not_retryable(),
    })
}

fn no_response(problem: Problem) -> Response<Body> {
    let mut response = problem.to_response();
    response.extensions_mut().insert(NoResponse(problem.code()));
    response
}
