//! The tower layer and service, which sort requests by route and key.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::BoxError;
use axum::body::Body;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body::Body as HttpBody;
use tokio_util::task::TaskTracker;
use tower::{Layer, Service};

use super::admit::Keyed;
use super::body::{self, Budget};
use super::cors::Grant;
use super::routes::Level;
use super::rules::Rules;
use super::{LayerBuilder, RouteTable, headers, key};
use crate::{Code, Problem, Store};

/// What every request of one layer shares.
pub(super) struct Engine {
    pub(super) store: Store,
    pub(super) rules: Arc<Rules>,
    pub(super) budget: Arc<Budget>,
    pub(super) runs: TaskTracker,
}

impl Engine {
    pub(super) fn count(&self, template: &str, outcome: &'static str) {
        self.store.metrics().count_request(template, outcome);
    }

    pub(super) fn refuse(&self, template: &str, problem: &Problem) -> Response<Body> {
        self.count(template, problem.code().as_str());
        problem.to_response()
    }
}

/// Makes a service's writes safe to retry with an `Idempotency-Key`.
///
#[doc = include_str!("../../docs/layer.md")]
#[derive(Clone)]
pub struct IdempotencyLayer {
    engine: Arc<Engine>,
}

impl IdempotencyLayer {
    /// Starts on a layer that keeps its keys in `store`. It must be told who the callers are.
    pub fn builder(store: Store) -> LayerBuilder {
        LayerBuilder::new(store)
    }

    pub(crate) fn new(store: Store, rules: Arc<Rules>) -> Self {
        let budget = Budget::new(rules.buffer_memory);
        Self { engine: Arc::new(Engine { store, rules, budget, runs: TaskTracker::new() }) }
    }

    /// A layer with other rules, which shares this one's memory budget and runs.
    #[cfg(feature = "gateway")]
    pub(crate) fn with_rules(&self, rules: Arc<Rules>) -> Self {
        let Engine { store, budget, runs, .. } = &*self.engine;
        Self { engine: Arc::new(Engine { store: store.clone(), rules, budget: budget.clone(), runs: runs.clone() }) }
    }

    /// The routes that are in force.
    pub fn routes(&self) -> RouteTable {
        self.engine.rules.routes.table()
    }

    /// Waits until every run has ended and been stored, also those whose client has gone, or until `deadline` has
    /// passed. Says whether they all ended. Call it once the server has stopped taking requests.
    pub async fn drain(&self, deadline: Duration) -> bool {
        self.engine.runs.close();
        let stored = self.engine.runs.wait().then(|()| self.engine.store.flush());
        tokio::time::timeout(deadline, stored).await.is_ok()
    }

    /// Answers one request. `inner` must be ready.
    pub(crate) fn call<S, R>(&self, inner: &mut S, request: Request<Body>) -> ResponseFuture<S::Future, S::Error>
    where
        S: Handler<Failure = S::Error> + Service<Request<Body>, Response = Response<R>, Error: Send> + Clone,
    {
        let engine = &self.engine;
        let (mut head, body) = request.into_parts();
        headers::remove_where(&mut head.headers, headers::is_ours_to_send);
        let grant = Some(engine.rules.cors.grant(&mut head));
        let route = engine.rules.routes.find(&head);
        let key = match route.level {
            Some(Level::Off) => Ok(None),
            level => key::find(&head.headers, route.alias).and_then(|key| match (key, level) {
                (None, Some(Level::Required)) => Err(key_required()),
                (None, None) => Err(routes_unavailable()),
                (key, _) => Ok(key.map(String::from)),
            }),
        };
        let way = match key {
            Ok(None) => {
                engine.count(route.template, "unkeyed");
                Way::Unkeyed { future: inner.call(Request::from_parts(head, body)) }
            }
            Ok(Some(key)) => {
                let (policy, template) = (route.policy.clone(), route.template.clone());
                let keyed = Keyed { engine: engine.clone(), policy, template, key, head };
                // The readiness belongs to this instance, so it goes with the request and its clone stays.
                let ready = std::mem::replace(inner, inner.clone());
                Way::Ours { future: Box::pin(keyed.answer(body, ready)) }
            }
            Err(problem) => {
                let response = engine.refuse(route.template, &problem);
                let refusal = async move {
                    body::discard(body, &head.headers);
                    Ok(response)
                };
                Way::Ours { future: Box::pin(refusal) }
            }
        };
        ResponseFuture { way, grant }
    }
}

pub(super) fn key_required() -> Problem {
    let detail = "Send an Idempotency-Key header with a new random value, such as a UUID, and keep it for retries.";
    Problem::new(Code::KeyRequired, detail)
}

fn routes_unavailable() -> Problem {
    let detail = "The API's OpenAPI document has not loaded yet, so it is unknown whether this route needs a key. \
                  Retry shortly, or send an Idempotency-Key.";
    Problem::new(Code::RoutesUnavailable, detail)
}

impl fmt::Debug for IdempotencyLayer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("IdempotencyLayer").finish_non_exhaustive()
    }
}

impl<S> Layer<S> for IdempotencyLayer {
    type Service = Idempotency<S>;

    fn layer(&self, inner: S) -> Idempotency<S> {
        Idempotency { layer: self.clone(), inner }
    }
}

/// The inner service, as a run needs it.
pub(crate) trait Handler: Send + 'static {
    type Failure: Send + 'static;

    fn handle(self, request: Request<Body>) -> impl Future<Output = Result<Response<Body>, Self::Failure>> + Send;
}

impl<S, R> Handler for S
where
    S: Service<Request<Body>, Response = Response<R>, Future: Send, Error: Send + 'static> + Send + 'static,
    R: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Failure = S::Error;

    async fn handle(mut self, request: Request<Body>) -> Result<Response<Body>, S::Error> {
        Ok(self.call(request).await?.map(Body::new))
    }
}

/// The service that [`IdempotencyLayer`] makes.
#[derive(Clone, Debug)]
pub struct Idempotency<S> {
    layer: IdempotencyLayer,
    inner: S,
}

impl<S, B, R> Service<Request<B>> for Idempotency<S>
where
    S: Service<Request<Body>, Response = Response<R>, Future: Send, Error: Send + 'static> + Clone + Send + 'static,
    B: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    R: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future, S::Error>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        self.layer.call(&mut self.inner, request.map(body::boxed))
    }
}

pin_project_lite::pin_project! {
    #[project = WayProjection]
    enum Way<F, E> {
        Unkeyed { #[pin] future: F },
        Ours { future: BoxFuture<'static, Result<Response<Body>, E>> },
    }
}

pin_project_lite::pin_project! {
    /// The future of an [`Idempotency`] service's response.
    pub struct ResponseFuture<F, E> {
        #[pin]
        way: Way<F, E>,
        grant: Option<Grant>,
    }
}

impl<F, R, E> Future for ResponseFuture<F, E>
where
    F: Future<Output = Result<Response<R>, E>>,
    R: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Output = Result<Response<Body>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let response = match this.way.project() {
            WayProjection::Unkeyed { future } => ready!(future.poll(cx))?.map(Body::new),
            WayProjection::Ours { future } => ready!(future.as_mut().poll(cx))?,
        };
        Poll::Ready(Ok(this.grant.take().unwrap_or(Grant::Off).apply(response)))
    }
}
