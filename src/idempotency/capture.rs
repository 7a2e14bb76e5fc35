//! Stores a run's response and delivers it, holding no more of its body than can be stored.

use std::panic::AssertUnwindSafe;

use axum::body::Body;
use bytes::Bytes;
use futures_util::FutureExt;
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, StreamBody};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::body::{Joined, Share};
use super::headers::{self, IDEMPOTENCY_STORED};
use super::replay;
use crate::{Claim, StoredResponse};

type Piece = Result<Frame<Bytes>, axum::Error>;

/// Why reading stopped.
enum Stop {
    End,
    /// The body is whole, and these trailers follow it.
    Trailers(Frame<Bytes>),
    /// The body is too large to store, and there may be more of it.
    TooLarge,
    Broken(axum::Error),
}

pub(super) struct Capture {
    pub(super) claim: Claim,
    pub(super) share: Share,
    pub(super) deadline: Instant,
    pub(super) store_body: bool,
    pub(super) own_location: Option<String>,
}

impl Capture {
    pub(super) async fn store_and_deliver(mut self, response: Response<Body>, deliver: impl FnOnce(Response<Body>)) {
        let (mut head, mut body) = response.into_parts();
        let (status, headers, deadline) = (head.status, head.headers.clone(), self.deadline);
        if headers::media_type(&headers) == "text/event-stream" {
            let (client, live) = channel();
            deliver(Response::from_parts(head, live));
            let (start, stop) = self.read(&mut body, Some(&client)).await;
            self.store(status, headers, start, &stop).await;
            return finish(stop, body, client, deadline).await;
        }
        let (start, stop) = self.read(&mut body, None).await;
        if !self.store(status, headers, start.clone(), &stop).await {
            head.headers.insert(IDEMPOTENCY_STORED, HeaderValue::from_static("false"));
        }
        if let Stop::End = stop {
            return deliver(Response::from_parts(head, start.into()));
        }
        let (client, rest) = channel();
        let _ = client.send(Ok(Frame::data(start))).await;
        deliver(Response::from_parts(head, rest));
        finish(stop, body, client, deadline).await;
    }

    /// Reads as much as can be stored. With a `live` client it reads to the end, passing each chunk on.
    async fn read(&mut self, body: &mut Body, live: Option<&mpsc::Sender<Piece>>) -> (Bytes, Stop) {
        let mut start = Joined::default();
        let reading = async {
            loop {
                let chunk = match next(body).await.map(|piece| piece.map(Frame::into_data)) {
                    None => return Stop::End,
                    Some(Err(error)) => return Stop::Broken(error),
                    Some(Ok(Err(trailers))) => return Stop::Trailers(trailers),
                    Some(Ok(Ok(chunk))) => chunk,
                };
                if start.len() <= StoredResponse::MAX_BODY {
                    // A result is never refused. Past the budget, new requests are.
                    self.share.grow(chunk.len());
                    start.push(chunk.clone());
                }
                match live {
                    Some(client) => drop(client.send(Ok(Frame::data(chunk))).await),
                    None if start.len() > StoredResponse::MAX_BODY => return Stop::TooLarge,
                    None => {}
                }
            }
        };
        let stop = timeout_at(self.deadline, reading).await.unwrap_or_else(|late| Stop::Broken(axum::Error::new(late)));
        (start.into_bytes(), stop)
    }

    /// Says whether the result is now safe.
    async fn store(self, status: StatusCode, headers: HeaderMap, start: Bytes, stop: &Stop) -> bool {
        let is_whole = matches!(stop, Stop::End | Stop::Trailers(_)) && start.len() <= StoredResponse::MAX_BODY;
        let keep_body = is_whole && (self.store_body || start.is_empty());
        let id = self.claim.id();
        let stored = match replay::record(status, headers, start, keep_body, self.own_location.as_deref()) {
            Ok(record) => self.claim.complete(record).await.map_err(|error| error.to_string()),
            Err(error) => Err(error.to_string()),
        };
        stored.inspect_err(|error| tracing::warn!(%id, %error, "a result is delivered without being stored")).is_ok()
    }
}

fn channel() -> (mpsc::Sender<Piece>, Body) {
    let (sender, mut receiver) = mpsc::channel(1);
    (sender, Body::new(StreamBody::new(futures_util::stream::poll_fn(move |cx| receiver.poll_recv(cx)))))
}

/// A handler's body is the handler's code, and can panic too.
async fn next(body: &mut Body) -> Option<Piece> {
    if body.is_end_stream() {
        return None;
    }
    let piece = AssertUnwindSafe(body.frame()).catch_unwind().await;
    piece.unwrap_or_else(|_| Some(Err(axum::Error::new("the response's body panicked"))))
}

/// Gives the client whatever follows the part that was read.
async fn finish(stop: Stop, mut body: Body, client: mpsc::Sender<Piece>, deadline: Instant) {
    match stop {
        Stop::End => {}
        Stop::Trailers(trailers) => drop(client.send(Ok(trailers)).await),
        Stop::Broken(error) => drop(client.send(Err(error)).await),
        Stop::TooLarge => {
            // Work may go on while the body is written, so it is read to its end even if the client has gone.
            let passing = async {
                while let Some(piece) = next(&mut body).await {
                    let is_broken = piece.is_err();
                    let _ = client.send(piece).await;
                    if is_broken {
                        break;
                    }
                    tokio::task::consume_budget().await;
                }
            };
            tokio::select! {
                () = passing => {}
                () = client.closed().then(|()| sleep_until(deadline)) => {}
            }
        }
    }
}
