//! Runs a claimed request to its end, in a task of its own, which no client can cancel.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{FromRequestParts, OptionalFromRequestParts};
use bytes::Bytes;
use futures_util::FutureExt;
use http::request::Parts;
use http::{HeaderValue, Request, Response, StatusCode};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};
use tracing::Instrument;

use super::caller::SessionCookie;
use super::capture::Capture;
use super::ending::{Ending, NoResponse};
use super::hashes::Hashes;
use super::names::{IDEMPOTENCY_ATTEMPT, IDEMPOTENCY_FENCE, IDEMPOTENCY_ID};
use super::routes::Policy;
use super::shares::Share;
use super::state::{Handler, LayerState};
use super::{key, redirect, replay};
use crate::problem::{Code, Problem};
use crate::record::ListVersion;
use crate::store::{Attempt, Claim};

/// How long after its timeout a run's result is still awaited. Storing it spares a second run, or settles a held key.
const LATE: Duration = Duration::from_secs(600);

/// Tells the handler which claim it runs under.
fn attach(attempt: Attempt, request: &mut Parts) {
    let id = HeaderValue::try_from(attempt.id.to_string()).expect("hex digits are a header value");
    request.headers.insert(IDEMPOTENCY_ID, id);
    request.headers.insert(IDEMPOTENCY_ATTEMPT, attempt.number.into());
    request.headers.insert(IDEMPOTENCY_FENCE, attempt.fence.into());
    request.extensions.insert(attempt);
}

/// Refuses a request that has no key. Take `Option<Attempt>` where the key is optional.
impl<S: Sync> FromRequestParts<S> for Attempt {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Problem> {
        request.extensions.get().copied().ok_or_else(key::key_required)
    }
}

impl<S: Sync> OptionalFromRequestParts<S> for Attempt {
    type Rejection = Infallible;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Option<Self>, Infallible> {
        Ok(request.extensions.get().copied())
    }
}

/// The way back to a client, who may have gone, or have had an answer already.
struct ClientReply<E>(Option<oneshot::Sender<Result<Response<Body>, E>>>);

impl<E> ClientReply<E> {
    fn send(&mut self, answer: Result<Response<Body>, E>) {
        if let Some(client) = self.0.take() {
            let _ = client.send(answer);
        }
    }
}

/// What a request has been given in order to run.
pub(super) struct Granted {
    pub(super) claim: Claim,
    /// What it was claimed under.
    pub(super) hashes: (Hashes, ListVersion),
    /// Its place among the runs.
    pub(super) place: Share,
    pub(super) cookies: Vec<SessionCookie>,
}

/// A request that holds its claim.
pub(super) struct Job {
    pub(super) state: Arc<LayerState>,
    pub(super) policy: Policy,
    pub(super) template: Arc<str>,
    pub(super) granted: Granted,
    /// The body's share of the buffer memory.
    pub(super) buffers: Share,
    pub(super) head: Parts,
    pub(super) body: Bytes,
}

impl Job {
    /// Starts the run. Dropping the future that is returned changes nothing for it.
    pub(super) fn start<S: Handler>(self, inner: S) -> impl Future<Output = Result<Response<Body>, S::Failure>> {
        let (reply, answer) = oneshot::channel();
        self.state.runs.clone().spawn(self.run(inner, ClientReply(Some(reply))).in_current_span());
        answer.map(|answer| answer.unwrap_or_else(|_| Ok(internal_error())))
    }

    async fn run<S: Handler>(self, inner: S, mut reply: ClientReply<S::Failure>) {
        let Self { state, policy, template, granted, buffers, mut head, body } = self;
        let Granted { claim, hashes, place, cookies } = granted;
        let attempt = claim.describe();
        let own_location = replay::own_location(&head);
        attach(attempt, &mut head);
        if !claim.is_live() {
            let _ = claim.withdraw().await;
            let problem = Problem::new(Code::StoreUnavailable, "The claim came too late to be used. Retry.");
            return reply.send(Ok(state.refuse(&template, &problem)));
        }

        let request = Request::from_parts(head, body.into());
        let mut answer = pin!(AssertUnwindSafe(inner.handle(request)).catch_unwind());
        let mut deadline = Instant::now() + policy.timeout;
        let answer = if let Ok(answer) = timeout_at(deadline, &mut answer).await {
            let made_up = answer.as_ref().ok().and_then(|answer| answer.as_ref().ok()?.extensions().get());
            state.count(&template, made_up.map_or("run", |NoResponse(code)| code.as_str()));
            answer
        } else {
            tracing::warn!(id = %attempt.id, route = &*template, "a run has passed its timeout");
            let detail = "The request was sent, and may still take effect. Retry with the same key.";
            reply.send(Ok(state.refuse(&template, &Problem::new(Code::UpstreamTimeout, detail))));
            deadline += LATE;
            let Ok(answer) = timeout_at(deadline, answer).await else { return };
            answer
        };

        let (ending, answer) = match answer {
            Ok(Ok(response)) => {
                warn_of_reissue(&state, &cookies, &response);
                (Ending::of_response(&response, &policy, state.rules.is_gateway), Ok(response))
            }
            Ok(Err(error)) => (Ending::of_failure(&policy), Err(error)),
            Err(_panic) => (Ending::of_failure(&policy), Ok(internal_error())),
        };
        if matches!(ending, Ending::Hold | Ending::Abandon) {
            tracing::warn!(id = %attempt.id, route = &*template, "a run's outcome is unknown");
        }
        // If one of these fails the store keeps trying, and the lease ends the claim at the latest.
        let _ = match ending {
            Ending::Release => claim.release().await,
            Ending::ReleaseFailed => claim.release_failed().await,
            Ending::Redirect => {
                let Ok((status, headers)) = answer.as_ref().map(|it| (it.status(), it.headers().clone())).map_err(drop)
                else {
                    return;
                };
                let options = policy.claim_options(Duration::ZERO);
                tokio::join!(claim.release(), redirect::keep(&state.store, hashes, &options, status, headers)).0
            }
            Ending::Hold => claim.hold().await,
            Ending::Withdraw => claim.withdraw().await,
            Ending::Abandon => claim.abandon().await,
            Ending::Store => {
                let Ok(response) = answer else { return };
                let (share, store_body) = (buffers.sibling(), policy.store_body);
                drop(buffers);
                let capture = Capture { claim, share, place, deadline, store_body, own_location };
                return capture.store_and_deliver(response, move |response| reply.send(Ok(response))).await;
            }
        };
        reply.send(answer);
    }
}

fn warn_of_reissue(state: &LayerState, cookies: &[SessionCookie], response: &Response<Body>) {
    if let Some(cookie) = cookies.iter().find(|cookie| cookie.is_reissued(response.headers()))
        && !state.rules.has_warned_of_cookie.swap(true, Relaxed)
    {
        tracing::warn!(
            "the application has re-issued the cookie `{}`, which `caller` lists. A client that retries with its new \
             value is another caller, and its request runs twice; unless this was a login, use `auth-url` instead",
            cookie.name
        );
    }
}

fn internal_error() -> Response<Body> {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::INTERNAL_SERVER_ERROR;
    response
}
