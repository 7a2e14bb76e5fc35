//! The layer inside an application.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::routing::post;
use http::{Request, Response};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use onceward::{Attempt, IdempotencyLayer, LayerBuilder, OnUnknown, Route, Store};
use tower::{ServiceBuilder, ServiceExt};
use tower_http::compression::CompressionLayer;
use tower_http::cors::CorsLayer;
use tower_http::timeout::TimeoutLayer;

use crate::app::{App, listen, serve, status};
use crate::client::Call;
use crate::rig::{Front, Rig};

fn builder() -> LayerBuilder {
    IdempotencyLayer::builder(Store::in_process().0).caller(|_| Some("alice"))
}

#[tokio::test]
async fn a_closure_reads_what_the_applications_auth_found() {
    #[derive(Clone)]
    struct User(String);

    let auth = async |mut request: Request<Body>| {
        let user = request.headers().get("x-login").map(|name| User(name.to_str().unwrap().to_lowercase()));
        user.map(|user| request.extensions_mut().insert(user));
        request
    };
    let layer = builder().caller(|request| request.extensions.get::<User>().map(|user| user.0.clone()));
    let router = App::default().router().layer(layer.build().await.unwrap()).layer(axum::middleware::map_request(auth));
    let call = Call::new(serve(router).await, "POST /pay").key("k");
    call.clone().with("x-login", "Alice").await.ran(201);
    call.clone().with("x-login", "ALICE").await.replayed(201);
    call.clone().with("x-login", "Bob").await.ran(201);
    call.clone().with("x-login", "").await.refused(401, "idempotency_caller_unknown");
    call.await.refused(401, "idempotency_caller_unknown");
}

#[tokio::test]
async fn a_nested_router_is_matched_and_compared_by_its_full_path() {
    let layer = builder().route(Route::post("/shops/{shop}/pay").required()).build().await.unwrap();
    let shop = Router::new().route("/pay", post(async || "paid")).layer(layer);
    let address = serve(Router::new().nest("/shops/{shop}", shop)).await;
    Call::new(address, "POST /shops/1/pay").await.refused(400, "idempotency_key_required");
    Call::new(address, "POST /shops/1/pay").key("k").await.ran(200);
    Call::new(address, "POST /shops/2/pay").key("k").await.refused(422, "idempotency_key_reused");
}

#[tokio::test]
async fn a_handler_extracts_its_attempt() {
    let needs = async |attempt: Attempt, headers: http::HeaderMap| {
        assert_eq!(headers["idempotency-id"], attempt.id.to_string());
        assert_eq!(headers["idempotency-fence"], attempt.fence.to_string());
        attempt.number.to_string()
    };
    let takes = async |attempt: Option<Attempt>| attempt.is_some().to_string();
    let router = Router::new().route("/needs", post(needs)).route("/takes", post(takes));
    let address = serve(router.layer(builder().build().await.unwrap())).await;
    assert_eq!(Call::new(address, "POST /needs").key("1").await.ran(200).body, "1");
    Call::new(address, "POST /needs").await.refused(400, "idempotency_key_required");
    assert_eq!(Call::new(address, "POST /takes").key("2").await.body, "true");
    assert_eq!(Call::new(address, "POST /takes").await.body, "false");
}

#[tokio::test]
async fn it_wraps_a_plain_hyper_service() {
    let handler = tower::service_fn(async |request: Request<Body>| {
        let attempt = request.extensions().get::<Attempt>().unwrap();
        Ok::<_, Infallible>(Response::new(attempt.fence.to_string()))
    });
    let service =
        TowerToHyperService::new(ServiceBuilder::new().layer(builder().build().await.unwrap()).service(handler));
    let (listener, address) = listen().await;
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(
                hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone()),
            );
        }
    });
    let call = Call::new(address, "POST /").key("k");
    assert_eq!(call.clone().await.ran(200).body, call.await.replayed(200).body);
}

#[tokio::test]
async fn a_panic_releases_the_key_or_holds_it() {
    let rig = Rig::start(Front::Layer, "route = [{ path = '/held', on-unknown = 'hold' }]").await;
    drop(rig.app.stall());
    rig.post().await.ran(500);
    rig.post().await.ran(201);
    drop(rig.app.stall());
    rig.call("POST /held").key("2").await.ran(500);
    rig.call("POST /held").key("2").await.refused(409, "idempotency_outcome_unknown");
}

#[tokio::test]
async fn a_services_error_is_passed_on_and_ends_the_run_as_a_panic_does() {
    let failing = tower::service_fn(async |_: Request<Body>| Err::<Response<Body>, _>("failed"));
    let request = || Request::post("/").header("idempotency-key", "k").body(String::new()).unwrap();
    for (choice, retry) in [(OnUnknown::Rerun, Err("failed")), (OnUnknown::Hold, Ok(status(409)))] {
        let service = ServiceBuilder::new().layer(builder().on_unknown(choice).build().await.unwrap()).service(failing);
        assert_eq!(service.clone().oneshot(request()).await.unwrap_err(), "failed");
        assert_eq!(service.oneshot(request()).await.map(|response| response.status()), retry);
    }
}

#[tokio::test]
async fn it_works_inside_cors_compression_and_a_timeout() {
    let stack = ServiceBuilder::new()
        .layer(CorsLayer::permissive())
        .layer(CompressionLayer::new())
        .layer(TimeoutLayer::with_status_code(status(504), Duration::from_secs(1)))
        .layer(builder().build().await.unwrap());
    let app = App::default();
    let call =
        Call::new(serve(app.router().layer(stack)).await, "POST /pay").key("k").with("origin", "https://app.test");
    let run = app.stall();
    call.clone().await.ran(504);
    let duplicate = call.clone().await.refused(409, "idempotency_in_flight");
    assert_eq!(duplicate.header("access-control-allow-origin"), "*");

    run.answer("paid ".repeat(100));
    assert_eq!(call.clone().with("prefer", "wait=30").await.replayed(200).body, "paid ".repeat(100));
    assert_eq!(call.with("accept-encoding", "gzip").await.replayed(200).header("content-encoding"), "gzip");
    assert_eq!(app.runs(), 1);
}
