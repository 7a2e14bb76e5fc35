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
use super::buffer::BodyWithShare;
use super::cors::CorsGrant;
use super::key::{self, key_required};
use super::limits::Limits;
use super::names;
use super::routes::RouteTable;
use super::routes::route::Level;
use super::rules::Rules;
use super::shares::Share;
use super::state::{Handler, LayerState};
use crate::http::{body, headers};
use crate::problem::{Code, Problem};
use crate::setting::ConfigError;
use crate::store::Store;

/// Makes a service's writes safe to retry with an `Idempotency-Key`.
///
#[doc = include_str!("../../docs/layer.md")]
#[derive(Clone)]
pub struct IdempotencyLayer {
    state: Arc<LayerState>,
}

impl IdempotencyLayer {
    pub(crate) async fn start(store: Store, rules: Arc<Rules>) -> Result<Self, ConfigError> {
        let (registry, limits) = (rules.registry(store.clone()), Limits::new(rules.runs, rules.buffer_memory));
        registry.start().await?;
        let _in_use = (!rules.is_gateway).then(|| store.use_scheme(rules.scheme.id));
        Ok(Self { state: Arc::new(LayerState { store, rules, registry, limits, runs: TaskTracker::new(), _in_use }) })
    }

    /// A layer with other rules, which shares this one's limits and runs. It fails if the edit is not safe.
    #[cfg(feature = "gateway")]
    pub(crate) async fn with_rules(&self, rules: Arc<Rules>) -> Result<Self, ConfigError> {
        let (store, limits, runs) = (self.state.store.clone(), self.state.limits.clone(), self.state.runs.clone());
        let mut registry = self.state.registry.clone();
        if rules.scheme.id != self.state.rules.scheme.id {
            registry = rules.registry(store.clone());
            registry.take_over_from(&self.state.registry).await?;
        }
        Ok(Self { state: Arc::new(LayerState { store, rules, registry, limits, runs, _in_use: None }) })
    }

    /// The routes that are in force.
    pub fn routes(&self) -> RouteTable {
        self.state.rules.table()
    }

    /// Waits until every run has ended and been stored, also those whose client has gone, or until `deadline` has
    /// passed. Says whether they all ended. Call it once the server has stopped taking requests.
    pub async fn drain(&self, deadline: Duration) -> bool {
        self.state.runs.close();
        let stored = self.state.runs.wait().then(|()| self.state.store.flush());
        tokio::time::timeout(deadline, stored).await.is_ok()
    }

    /// Answers one request. `inner` must be ready.
    pub(crate) fn call<S, R>(&self, inner: &mut S, request: Request<Body>) -> ResponseFuture<S::Future, S::Error>
    where
        S: Handler<Failure = S::Error> + Service<Request<Body>, Response = Response<R>, Error: Send> + Clone,
    {
        let state = &self.state;
        let (mut head, body) = request.into_parts();
        headers::remove_where(&mut head.headers, names::is_ours_to_send);
        let grant = Some(state.rules.cors.grant(&mut head));
        let route = state.rules.routes.find(&head);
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
            if key.is_none() && state.rules.is_gateway {
                place = Some(state.limits.unkeyed(&head, route.template)?);
            }
            Ok(key)
        });
        let dispatch = match key {
            Ok(None) => {
                state.count(route.template, "unkeyed");
                Dispatch::Unkeyed { future: inner.call(Request::from_parts(head, body)), place }
            }
            Ok(Some(key)) => {
                let (policy, template) = (state.rules.routes.policy(&head), route.template.clone());
                let keyed = Keyed { state: state.clone(), policy, template, key, head };
                // The readiness belongs to this instance, so it goes with the request and its clone stays.
                let ready = std::mem::replace(inner, inner.clone());
                Dispatch::Ours { future: Box::pin(keyed.answer(body, ready)) }
            }
            Err(problem) => {
                let mut response = state.refuse(route.template, &problem);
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
                Dispatch::Ours { future: Box::pin(refusal) }
            }
        };
        ResponseFuture { dispatch, grant }
    }
}

const NO_GRPC: &str = "A gRPC call can't have an Idempotency-Key: its status is in trailers, which are not stored. \
                       Use Store::once inside the method instead.";

fn is_grpc(request: &Parts) -> bool {
    let rest =
        request.headers.get(http::header::CONTENT_TYPE).and_then(|it| it.as_bytes().strip_prefix(b"application/grpc"));
    rest.is_some_and(|rest| matches!(rest.first(), None | Some(b'+' | b';')))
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
    #[project = DispatchProjection]
    enum Dispatch<F, E> {
        Unkeyed { #[pin] future: F, place: Option<Share> },
        Ours { future: BoxFuture<'static, Result<Response<Body>, E>> },
    }
}

pin_project_lite::pin_project! {
    /// The future of an [`Idempotency`] service's response.
    pub struct ResponseFuture<F, E> {
        #[pin]
        dispatch: Dispatch<F, E>,
        grant: Option<CorsGrant>,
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
        let response = match this.dispatch.project() {
            DispatchProjection::Unkeyed { future, place } => ready!(future.poll(cx))?.map(|body| match place.take() {
                None => Body::new(body),
                place => body::boxed(BodyWithShare { body, place }),
            }),
            DispatchProjection::Ours { future } => ready!(future.as_mut().poll(cx))?,
        };
        Poll::Ready(Ok(this.grant.take().unwrap_or(CorsGrant::Off).apply(response)))
    }
}
