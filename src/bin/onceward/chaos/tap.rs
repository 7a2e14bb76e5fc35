//! What the gateways take for their upstream. It records each run, can hold it, and passes it on to the real API.

use std::collections::HashMap;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::body::Body;
use axum::extract::{DefaultBodyLimit, State};
use axum::response::IntoResponse;
use bytes::Bytes;
use http::header::{AsHeaderName, CONNECTION, HOST, TRANSFER_ENCODING};
use http::request::Parts;
use http::{HeaderMap, Request, Response, StatusCode};
use http_body_util::BodyExt;
use onceward::{IDEMPOTENCY_ATTEMPT, IDEMPOTENCY_FENCE, IDEMPOTENCY_ID};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::cluster::CALLER;
use super::history::{Recorder, Run, RunEnd};
use super::timing::PATIENCE;
use crate::support::Client;

// Headers are no part of a request's fingerprint, so these can differ between the calls of one key.
pub const KEY: &str = "chaos-key";
pub const CALL: &str = "chaos-call";
pub const DELAY_MS: &str = "chaos-delay-ms";
pub const FAIL: &str = "chaos-fail";
// Every request has these two headers and this query parameter, so that naming them in the settings changes its hashes.
pub const ACCOUNT: &str = "chaos-account";
pub const TENANT: &str = "chaos-tenant";
pub const NOTE: &str = "chaos-note=1";
/// Before the sample's path, it makes another route for the gateways, and the same one for the real API.
pub const SIDE_ROUTE: &str = "/chaos-side";
/// Marks a response with the run that made it, since a rerun's status and body may be the same.
pub const RUN: &str = "chaos-run";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Moment {
    BeforeEffect,
    AfterEffect,
}

/// The tap's ends of a [`Trap`].
type TrapState = (oneshot::Sender<()>, oneshot::Receiver<()>);

pub struct Tap {
    api: Client,
    recorder: Arc<Recorder>,
    traps: Mutex<HashMap<(usize, Moment), TrapState>>,
    /// Why the real API last gave no answer.
    pub trouble: Mutex<Option<String>>,
}

/// Holds one run for as long as it lives.
pub struct Trap {
    sprung: oneshot::Receiver<()>,
    _open: oneshot::Sender<()>,
}

impl Trap {
    pub async fn sprung(&mut self) -> anyhow::Result<()> {
        Ok(timeout(PATIENCE, &mut self.sprung).await.context("the request never reached the upstream")??)
    }
}

pub fn number<T: FromStr>(headers: &HeaderMap, name: impl AsHeaderName) -> Option<T> {
    headers.get(name)?.to_str().ok()?.parse().ok()
}

impl Tap {
    pub fn new(api: Client, recorder: Arc<Recorder>) -> Arc<Self> {
        Arc::new(Self { api, recorder, traps: Mutex::default(), trouble: Mutex::default() })
    }

    pub fn router(self: &Arc<Self>) -> Router {
        // In a task of its own the run goes on if its gateway dies, as it would in most servers.
        let handle = async |State(tap): State<Arc<Self>>, head: Parts, body: Bytes| {
            let response = tokio::spawn(async move { tap.run(head, body).await }).await.ok().flatten();
            response.map_or(StatusCode::BAD_REQUEST.into_response(), |response| response.map(Body::from))
        };
        Router::new().fallback(handle).layer(DefaultBodyLimit::disable()).with_state(self.clone())
    }

    /// Catches the key's next run at that moment.
    pub fn trap(&self, key: usize, moment: Moment) -> Trap {
        let ((spring, sprung), (open, opened)) = (oneshot::channel(), oneshot::channel());
        self.traps.lock().insert((key, moment), (spring, opened));
        Trap { sprung, _open: open }
    }

    async fn pass(&self, key: usize, moment: Moment) {
        let Some((spring, opened)) = self.traps.lock().remove(&(key, moment)) else { return };
        let _ = spring.send(());
        let _ = opened.await;
    }

    /// `None` for a request that is not one of our clients', which the real API never sees.
    async fn run(&self, head: Parts, body: Bytes) -> Option<Response<Bytes>> {
        let (key, call): (usize, _) = number(&head.headers, KEY).zip(number(&head.headers, CALL))?;
        let attempt = number(&head.headers, IDEMPOTENCY_ATTEMPT).unwrap_or(0);
        let fence = number(&head.headers, IDEMPOTENCY_FENCE).unwrap_or(0);
        let id = number(&head.headers, IDEMPOTENCY_ID);
        let run = {
            let mut history = self.recorder.history();
            let runs = &mut history.keys.get_mut(key)?.runs;
            runs.push(Run { call, attempt, fence, id, start: self.recorder.now(), ending: None });
            runs.len() - 1
        };
        self.pass(key, Moment::BeforeEffect).await;
        if let Some(delay) = number(&head.headers, DELAY_MS) {
            sleep(Duration::from_millis(delay)).await;
        }
        let mut response = if head.headers.contains_key(FAIL) {
            failure(StatusCode::SERVICE_UNAVAILABLE)
        } else {
            self.forward(Request::from_parts(head, body)).await.unwrap_or_else(|error| {
                *self.trouble.lock() = Some(format!("{error:#}"));
                failure(StatusCode::BAD_GATEWAY)
            })
        };
        self.pass(key, Moment::AfterEffect).await;
        response.headers_mut().insert(KEY, key.into());
        response.headers_mut().insert(RUN, run.into());
        let (status, body) = (response.status().as_u16(), crc32fast::hash(response.body()));
        self.recorder.history().keys.get_mut(key)?.runs[run].ending =
            Some(RunEnd { at: self.recorder.now(), status, body });
        Some(response)
    }

    async fn forward(&self, mut request: Request<Bytes>) -> anyhow::Result<Response<Bytes>> {
        for name in [HOST.as_str(), CALLER, ACCOUNT, TENANT, KEY, CALL, DELAY_MS] {
            request.headers_mut().remove(name);
        }
        let target = request.uri().to_string();
        let target = target.strip_prefix(SIDE_ROUTE).unwrap_or(&target);
        let without_note = target.strip_suffix(NOTE).and_then(|rest| rest.strip_suffix(['?', '&']));
        *request.uri_mut() = without_note.unwrap_or(target).parse()?;
        let (mut head, body) = self.api.send(request).await?.into_parts();
        let body = timeout(PATIENCE, body.collect()).await.context("the response stalled")??.to_bytes();
        head.version = http::Version::HTTP_11;
        for name in [CONNECTION, TRANSFER_ENCODING] {
            head.headers.remove(name);
        }
        Ok(Response::from_parts(head, body))
    }
}

fn failure(status: StatusCode) -> Response<Bytes> {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}
