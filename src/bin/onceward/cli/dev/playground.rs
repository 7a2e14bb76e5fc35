//! The status page as `dev` serves it, with the power to pay and to kill.
//!
//! It has a port of its own, so that it outlives any node and so that `serve` contains no way to kill one. The page
//! and its data are the nodes' own, passed through from whichever is up.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::Uri;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use bytes::Bytes;
use futures_util::future::join_all;
use onceward::{Code, IDEMPOTENCY_KEY, IDEMPOTENCY_REPLAYED, Problem, Secrets};
use serde::Deserialize;
use serde_json::{Value, json};

use super::layout::{Layout, QUICK_LEASE};
use super::supervisor::Supervisor;
use crate::demo::routes::{QUICK_PAYMENTS, SAMPLE_PAYMENT};
use crate::support::Client;

struct Playground {
    supervisors: Vec<Supervisor>,
    token: Secrets,
    /// Carries no token.
    any_node: Client,
    demo: Client,
}

type PlaygroundState = State<Arc<Playground>>;

pub fn router(layout: &Layout, supervisors: Vec<Supervisor>, client: Client) -> Router {
    let playground = Arc::new(Playground {
        any_node: client.at(layout.nodes.iter().map(|node| format!("http://{}", node.api))),
        demo: client.at([format!("http://{}", layout.demo)]),
        token: layout.token.clone(),
        supervisors,
    });
    Router::new()
        .route("/v1/status", get(status))
        .route("/dev/pay", post(pay))
        .route_layer(middleware::from_fn_with_state(playground.clone(), require_token))
        .fallback(get(pass_through))
        .with_state(playground)
}

async fn require_token(State(playground): PlaygroundState, request: Request, next: Next) -> Response {
    let given = request.headers().get(AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    if !given.is_some_and(|token| playground.token.accepts(token)) {
        return Problem::new(Code::TokenInvalid, "Open the link that `onceward dev` printed.").into_response();
    }
    next.run(request).await
}

fn unavailable(cause: impl std::fmt::Display) -> Problem {
    Problem::new(Code::StoreUnavailable, cause.to_string())
}

async fn pass_through(State(playground): PlaygroundState, request: Request) -> Result<Response, Problem> {
    let (mut head, _) = request.into_parts();
    head.uri = head.uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
    let response = playground.any_node.send(http::Request::from_parts(head, Bytes::new())).await;
    Ok(response.map_err(unavailable)?.map(Body::new))
}

/// The leader's status if there is one, with `dev` added, which is how the page learns of its powers.
async fn status(State(playground): PlaygroundState) -> Result<Json<Value>, Problem> {
    let client = playground.any_node.clone().with_timeout(Duration::from_secs(2));
    let client = client.with_token(playground.token.first()).map_err(unavailable)?;
    let ask =
        async |supervisor: &Supervisor| client.at([format!("http://{}", supervisor.node.api)]).get("/v1/status").await;
    let answers: Vec<Value> = join_all(playground.supervisors.iter().map(ask)).await.into_iter().flatten().collect();
    let best = answers.iter().find(|status| status["leader"] == status["name"]).or(answers.first());
    let mut status = best.ok_or_else(|| unavailable("Every node is down."))?.clone();
    let nodes = playground.supervisors.iter().map(|supervisor| {
        let counters =
            answers.iter().find(|answer| answer["name"] == supervisor.node.name).map(|answer| &answer["counters"]);
        json!({ "name": supervisor.node.name, "pid": supervisor.pid(), "gateway": supervisor.node.gateway, "counters": counters })
    });
    status["dev"] = json!({ "nodes": nodes.collect::<Vec<_>>(), "lease_ms": QUICK_LEASE.as_millis() });
    Ok(Json(status))
}

#[derive(Deserialize)]
struct Payment {
    node: String,
    key: String,
    amount: Option<u64>,
    /// Kill the node once the demo has recorded the payment, and before it answers.
    #[serde(default)]
    kill: bool,
}

/// Sends the sample payment through one gateway. `answer` is null if none came.
async fn pay(State(playground): PlaygroundState, Json(payment): Json<Payment>) -> Result<Json<Value>, Problem> {
    let invalid = |cause: &str| Problem::new(Code::RequestInvalid, cause);
    let supervisor = playground.supervisors.iter().find(|supervisor| supervisor.node.name == payment.node);
    let supervisor = supervisor.ok_or_else(|| invalid("There is no such node."))?;
    let mut body: Value = serde_json::from_str(SAMPLE_PAYMENT).map_err(unavailable)?;
    if let Some(amount) = payment.amount {
        body["amount"] = amount.into();
    }
    let request = http::Request::post(QUICK_PAYMENTS)
        .header(CONTENT_TYPE, "application/json")
        .header(IDEMPOTENCY_KEY, &payment.key)
        .header("demo-delay", if payment.kill { "10s" } else { "0s" })
        .body(body.to_string().into())
        .map_err(|_| invalid("The key cannot be sent in a header."))?;

    let query = form_urlencoded::Serializer::new(String::new()).append_pair("key", &payment.key).finish();
    let rows = async || playground.demo.get(&format!("/v1/demo/payments?{query}")).await.unwrap_or_default();
    let kill = async {
        while rows().await["payments"][0].is_null() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        supervisor.kill();
        std::future::pending().await
    };
    let gateway = playground.any_node.at([format!("http://{}", supervisor.node.gateway)]);
    let response = tokio::select! {
        response = gateway.send(request) => response.ok(),
        never = kill, if payment.kill => never,
    };
    let mut answer = Value::Null;
    if let Some(response) = response {
        let (status, replayed) = (response.status(), response.headers().contains_key(IDEMPOTENCY_REPLAYED));
        answer = json!({ "status": status.as_u16(), "replayed": replayed, "body": gateway.json(response).await.ok() });
    }
    Ok(Json(json!({ "answer": answer, "ledger": rows().await["payments"] })))
}
