//! Stores a run's response and delivers it, holding no more of its body than can be stored.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use futures_util::FutureExt;
use http::{HeaderValue, Response};
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, StreamBody};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::names::IDEMPOTENCY_STORED;
use super::replay;
use super::shares::{Share, charged};
use crate::http::body::Joined;
use crate::http::headers;
use crate::problem::{Code, Problem};
use crate::record::{InvalidResponse, StoredResponse};
use crate::store::Claim;

type BodyFrame = Result<Frame<Bytes>, axum::Error>;

/// A response over this size waits for a retry if there is no buffer memory to deliver it with.
const LARGE: usize = 16 << 10;

/// Why reading stopped.
enum ReadEnd {
    End,
    /// The body is whole, and these trailers follow it.
    Trailers(Frame<Bytes>),
    /// The body is too large to store, and there may be more of it.
    TooLarge,
    Broken(axum::Error),
}

pub(super) struct Capture {
    pub(super) claim: Claim,
    /// The response's share of the buffer memory.
    pub(super) share: Share,
    /// The run's place among the runs.
    pub(super) place: Share,
    pub(super) deadline: Instant,
    pub(super) store_body: bool,
    pub(super) own_location: Option<String>,
}

impl Capture {
    pub(super) async fn store_and_deliver(self, response: Response<Body>, deliver: impl FnOnce(Response<Body>)) {
        let Self { claim, mut share, place, deadline, store_body, own_location } = self;
        let (mut head, mut body) = response.into_parts();
        let (status, headers) = (head.status, head.headers.clone());
        let is_live = headers::media_type(&headers) == "text/event-stream";
        let store = async |start: Bytes, stop: &ReadEnd| {
            let is_whole =
                matches!(stop, ReadEnd::End | ReadEnd::Trailers(_)) && start.len() <= StoredResponse::MAX_BODY;
            let keep_body = is_whole && (store_body || start.is_empty());
            complete(claim, replay::record(status, headers, start, keep_body, own_location.as_deref())).await
        };
        if is_live {
            let (client, live) = channel();
            deliver(Response::from_parts(head, live));
            let (start, stop) = read(&mut body, Some(&client), deadline).await;
            store(start, &stop).await;
            return finish(stop, body, client, deadline).await;
        }
        let (start, stop) = read(&mut body, None, deadline).await;
        // A result is stored whatever the budget says. Until then, the bound on runs is the bound on results.
        let is_stored = store(start.clone(), &stop).await;
        if !is_stored {
            head.headers.insert(IDEMPOTENCY_STORED, HeaderValue::from_static("false"));
        }
        let has_room = share.grow(start.len());
        if let ReadEnd::End = stop {
            return deliver(match has_room {
                true => Response::from_parts(head, charged(start, share).into()),
                false if is_stored && store_body && start.len() > LARGE => stored_but_not_sent().to_response(),
                false => Response::from_parts(head, charged(start, place).into()),
            });
        }
        let (client, rest) = channel();
        let place = Arc::new(place);
        let _ = client.send(Ok(Frame::data(charged(start, (share, (!has_room).then(|| place.clone())))))).await;
        deliver(Response::from_parts(head, rest));
        finish(stop, body, client, deadline).await;
    }
}

fn stored_but_not_sent() -> Problem {
    let detail = "The request ran and its response is stored, but too many responses are waiting for this caller to \
                  read them. Retry with the same key to get it.";
    Problem::new(Code::Overloaded, detail)
}

/// Reads as much as can be stored. With a `live` client it reads to the end, passing each chunk on.
async fn read(body: &mut Body, live: Option<&mpsc::Sender<BodyFrame>>, deadline: Instant) -> (Bytes, ReadEnd) {
    let mut start = Joined::default();
    let reading = async {
        loop {
            let chunk = match next(body).await.map(|piece| piece.map(Frame::into_data)) {
                None => return ReadEnd::End,
                Some(Err(error)) => return ReadEnd::Broken(error),
                Some(Ok(Err(trailers))) => return ReadEnd::Trailers(trailers),
                Some(Ok(Ok(chunk))) => chunk,
            };
            if start.len() <= StoredResponse::MAX_BODY {
                start.push(chunk.clone(), body.size_hint().lower().min(StoredResponse::MAX_BODY as u64) as usize);
            }
            match live {
                Some(client) => drop(client.send(Ok(Frame::data(chunk))).await),
                None if start.len() > StoredResponse::MAX_BODY => return ReadEnd::TooLarge,
                None => {}
            }
        }
    };
    let stop = timeout_at(deadline, reading).await.unwrap_or_else(|late| ReadEnd::Broken(axum::Error::new(late)));
    (start.into_bytes(), stop)
}

/// Says whether the result is now safe.
async fn complete(claim: Claim, record: Result<StoredResponse, InvalidResponse>) -> bool {
    let id = claim.id();
    let stored = match record {
        Ok(record) => claim.complete(record).await,
        Err(error) => Err(error.into()),
    };
    stored.inspect_err(|error| tracing::warn!(%id, %error, "a result is delivered without being stored")).is_ok()
}

fn channel() -> (mpsc::Sender<BodyFrame>, Body) {
    let (sender, mut receiver) = mpsc::channel(1);
    (sender, Body::new(StreamBody::new(futures_util::stream::poll_fn(move |cx| receiver.poll_recv(cx)))))
}

/// A handler's body is the handler's code, and can panic too.
async fn next(body: &mut Body) -> Option<BodyFrame> {
    if body.is_end_stream() {
        return None;
    }
    let piece = AssertUnwindSafe(body.frame()).catch_unwind().await;
    piece.unwrap_or_else(|_| Some(Err(axum::Error::new("the response's body panicked"))))
}

/// Gives the client whatever follows the part that was read.
async fn finish(stop: ReadEnd, mut body: Body, client: mpsc::Sender<BodyFrame>, deadline: Instant) {
    match stop {
        ReadEnd::End => {}
        ReadEnd::Trailers(trailers) => drop(client.send(Ok(trailers)).await),
        ReadEnd::Broken(error) => drop(client.send(Err(error)).await),
        ReadEnd::TooLarge => {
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
