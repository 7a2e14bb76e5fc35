//! What every request of one layer shares, and the inner service that it runs.

use std::sync::Arc;

use axum::BoxError;
use axum::body::Body;
use bytes::Bytes;
use http::{Request, Response};
use http_body::Body as HttpBody;
use tokio_util::task::TaskTracker;
use tower::Service;

use super::limits::Limits;
use super::rules::Rules;
use super::scheme::Registry;
use crate::problem::Problem;
use crate::record::SchemeId;
use crate::store::Store;

/// What every request of one layer shares.
pub(super) struct LayerState {
    pub(super) store: Store,
    pub(super) rules: Arc<Rules>,
    pub(super) registry: Arc<Registry>,
    pub(super) limits: Limits,
    pub(super) runs: TaskTracker,
    /// Tells other layers on the same store that this one's scheme is not an earlier edit of theirs.
    pub(super) _in_use: Option<Arc<SchemeId>>,
}

impl LayerState {
    pub(super) fn count(&self, template: &str, outcome: &'static str) {
        self.store.metrics().count_request(template, outcome);
    }

    pub(super) fn refuse(&self, template: &str, problem: &Problem) -> Response<Body> {
        self.count(template, problem.code().as_str());
        problem.to_response()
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
