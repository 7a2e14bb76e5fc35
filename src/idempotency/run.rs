//! Runs a claimed request to its end, in a task of its own, which no client can cancel.

use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{FromRequestParts, OptionalFromRequestParts};
use bytes::Bytes;
use futures_util::FutureExt;
use http::header::ACCEPT_ENCODING;
use http::request::Parts;
use http::{HeaderValue, Request, Response, StatusCode};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};
use tracing::Instrument;

use super::body::Share;
use super::capture::Capture;
use super::ending::{Ending, NoResponse};
use super::headers::{IDEMPOTENCY_ATTEMPT, IDEMPOTENCY_FENCE, IDEMPOTENCY_ID};
use super::layer::{Engine, Handler};
use super::replay;
use super::routes::Policy;
use crate::{Attempt, Claim, Code, Problem};

/// How long after its timeout a run's result is still awaited. Storing it spares a second run, or settles a held key.
const LATE: Duration = Duration::from_secs(600);

/// Tells the handler which claim it runs under.
fn attach(attempt: Attempt, request: &mut Parts) {
    let id = HeaderValue::try_from(attempt.id.to_string()).expect("hex digits are a header value");
    request.headers.insert(IDEMPOTENCY_ID, id);
    request.headers.insert(IDEMPOTENCY_ATTEMPT, attempt.number.into());
    request.headers.insert(IDEMPOTENCY_FENCE, attempt.fence.into());
    // What is stored must suit a retry that takes other codings.
    request.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    request.extensions.insert(attempt);
}

/// Refuses a request that has no key. Take `Option<Attempt>` where the key is optional.
impl<S: Sync> FromRequestParts<S> for Attempt {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Problem> {
        request.extensions.get().copied().ok_or_else(super::layer::key_required)
    }
}

impl<S: Sync> OptionalFromRequestParts<S> for Attempt {
    type Rejection = Infallible;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Option<Self>, Infallible> {
        Ok(request.extensions.get().copied())
    }
}

/// The way back to a client, who may have gone, or have had an answer already.
struct Reply<E>(Option<oneshot::Sender<Result<Response<Body>, E>>>);

impl<E> Reply<E> {
    fn send(&mut self, answer: Result<Response<Body>, E>) {
        if let Some(client) = self.0.take() {
            let _ = client.send(answer);
        }
    }
}

/// A request that holds its claim.
pub(super) struct Job {
    pub(super) engine: Arc<Engine>,
    pub(super) policy: Arc<Policy>,
    pub(super) template: Arc<str>,
    pub(super) claim: Claim,
    pub(super) share: Share,
    pub(super) head: Parts,
    pub(super) body: Bytes,
}

impl Job {
    /// Starts the run. Dropping the future that is returned changes nothing for it.
    pub(super) fn start<S: Handler>(self, inner: S) -> impl Future<Output = Result<Response<Body>, S::Failure>> {
        let (reply, answer) = oneshot::channel();
        self.engine.runs.clone().spawn(self.run(inner, Reply(Some(reply))).in_current_span());
        answer.map(|answer| answer.unwrap_or_else(|_| Ok(internal_error())))
    }

    async fn run<S: Handler>(self, inner: S, mut reply: Reply<S::Failure>) {
        let Self { engine, policy, template, claim, share, mut head, body } = self;
        let attempt = claim.describe();
        let own_location = replay::own_location(&head);
        attach(attempt, &mut head);
        if !claim.is_live() {
            let _ = claim.withdraw().await;
            let problem = Problem::new(Code::StoreUnavailable, "The claim came too late to be used. Retry.");
            return reply.send(Ok(engine.refuse(&template, &problem)));
        }

        let request = Request::from_parts(head, body.into());
        let mut answer = pin!(AssertUnwindSafe(inner.handle(request)).catch_unwind());
        let mut deadline = Instant::now() + policy.timeout;
        let answer = if let Ok(answer) = timeout_at(deadline, &mut answer).await {
            let made_up = answer.as_ref().ok().and_then(|answer| answer.as_ref().ok()?.extensions().get());
            engine.count(&template, made_up.map_or("run", |NoResponse(code)| code.as_str()));
            answer
        } else {
            tracing::warn!(id = %attempt.id, route = &*template, "a run has passed its timeout");
            let detail = "The request was sent, and may still take effect. Retry with the same key.";
            reply.send(Ok(engine.refuse(&template, &Problem::new(Code::UpstreamTimeout, detail))));
            deadline += LATE;
            let Ok(answer) = timeout_at(deadline, answer).await else { return };
            answer
        };

        let (ending, answer) = match answer {
            Ok(Ok(response)) => (Ending::of_response(&response, &policy), Ok(response)),
            Ok(Err(error)) => (Ending::of_failure(&policy), Err(error)),
            Err(_panic) => (Ending::of_failure(&policy), Ok(internal_error())),
        };
        if matches!(ending, Ending::Hold | Ending::Abandon) {
            tracing::warn!(id = %attempt.id, route = &*template, "a run's outcome is unknown");
        }
        // If one of these fails the store keeps trying, and the lease ends the claim at the latest.
        let _ = match ending {
            Ending::Release => claim.release().await,
            Ending::Hold => claim.hold().await,
            Ending::Withdraw => claim.withdraw().await,
            Ending::Abandon => Ok(()),
            Ending::Store => {
                let Ok(response) = answer else { return };
                let capture = Capture { claim, share, deadline, store_body: policy.store_body, own_location };
                return capture.store_and_deliver(response, move |response| reply.send(Ok(response))).await;
            }
        };
        reply.send(answer);
    }
}

fn internal_error() -> Response<Body> {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::INTERNAL_SERVER_ERROR;
    response
}
