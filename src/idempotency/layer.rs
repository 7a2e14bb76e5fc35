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
use http::request::Parts;
use http::{HeaderValue, Request, Response};
use http_body::Body as HttpBody;
use tokio_util::task::TaskTracker;
use tower::{Layer, Service};

use super::admit::Keyed;
use super::body::{self, Holding};
use super::cors::Grant;
use super::limits::Limits;
use super::routes::Level;
use super::rules::Rules;
use super::scheme::Registry;
use super::shares::Share;
use super::{ConfigError, LayerBuilder, RouteTable, headers, key};
use crate::record::SchemeId;
use crate::{Code, Problem, Store};

/// What every request of one layer shares.
pub(super) struct Engine {
    pub(super) store: Store,
    pub(super) rules: Arc<Rules>,
    pub(super) registry: Arc<Registry>,
    pub(super) limits: Limits,
    pub(super) runs: TaskTracker,
    /// Tells other layers on the same store that this one's scheme is not an earlier edit of theirs.
    _in_use: Option<Arc<SchemeId>>,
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

    pub(crate) async fn start(store: Store, rules: Arc<Rules>) -> Result<Self, ConfigError> {
        let (registry, limits) = (rules.registry(store.clone()), Limits::new(rules.runs, rules.buffer_memory));
        registry.start().await?;
        let _in_use = (!rules.is_gateway).then(|| store.use_scheme(rules.scheme.id));
        Ok(Self { engine: Arc::new(Engine { store, rules, registry, limits, runs: TaskTracker::new(), _in_use }) })
    }

    /// A layer with other rules, which shares this one's limits and runs. It fails if the edit is not safe.
    #[cfg(feature = "gateway")]
    pub(crate) async fn with_rules(&self, rules: Arc<Rules>) -> Result<Self, ConfigError> {
        let (store, limits, runs) = (self.engine.store.clone(), self.engine.limits.clone(), self.engine.runs.clone());
        let mut registry = self.engine.registry.clone();
        if rules.scheme.id != self.engine.rules.scheme.id {
            registry = rules.registry(store.clone());
            registry.take_over_from(&self.engine.registry).await?;
        }
        Ok(Self { engine: Arc::new(Engine { store, rules, registry, limits, runs, _in_use: None }) })
    }

    /// The routes that are in force.
    pub fn routes(&self) -> RouteTable {
        self.engine.rules.table()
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
                (Some(_), _) if is_grpc(&head) => Err(Problem::new(Code::RequestInvalid, NO_GRPC)),
                (key, _) => Ok(key.map(String::from)),
            }),
        };
        let mut place = None;
        let key = key.and_then(|key| {
            if key.is_none() && engine.rules.is_gateway {
                place = Some(engine.limits.unkeyed(&head, route.template)?);
            }
            Ok(key)
        });
        let way = match key {
            Ok(None) => {
                engine.count(route.template, "unkeyed");
                Way::Unkeyed { future: inner.call(Request::from_parts(head, body)), place }
            }
            Ok(Some(key)) => {
                let (policy, template) = (engine.rules.routes.policy(&head), route.template.clone());
                let keyed = Keyed { engine: engine.clone(), policy, template, key, head };
                // The readiness belongs to this instance, so it goes with the request and its clone stays.
                let ready = std::mem::replace(inner, inner.clone());
                Way::Ours { future: Box::pin(keyed.answer(body, ready)) }
            }
            Err(problem) => {
                let mut response = engine.refuse(route.template, &problem);
                if is_grpc(&head)
                    && let Ok(message) = HeaderValue::try_from(problem.detail().replace('%', "%25"))
                {
                    // A gRPC client shows these, and not the body. The code is INVALID_ARGUMENT, or UNAVAILABLE.
                    response
                        .headers_mut()
                        .insert("grpc-status", if problem.code().is_retryable() { 14 } else { 3 }.into());
                    response.headers_mut().insert("grpc-message", message);
                }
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

const NO_GRPC: &str = "A gRPC call can't have an Idempotency-Key: its status is in trailers, which are not stored. \
                       Use Store::once inside the method instead.";

fn is_grpc(request: &Parts) -> bool {
    let rest =
        request.headers.get(http::header::CONTENT_TYPE).and_then(|it| it.as_bytes().strip_prefix(b"application/grpc"));
    rest.is_some_and(|rest| matches!(rest.first(), None | Some(b'+' | b';')))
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
        Unkeyed { #[pin] future: F, place: Option<Share> },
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
            WayProjection::Unkeyed { future, place } => ready!(future.poll(cx))?.map(|body| match place.take() {
                None => Body::new(body),
                place => body::boxed(Holding { body, place }),
            }),
            WayProjection::Ours { future } => ready!(future.as_mut().poll(cx))?,
        };
        Poll::Ready(Ok(this.grant.take().unwrap_or(Grant::Off).apply(response)))
    }
}
