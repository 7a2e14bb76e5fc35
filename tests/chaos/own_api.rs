//! Driving an API of the user's, which here has no unique constraint.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::routing::put;
use tokio::runtime::Runtime;

use crate::chaos;

struct Api {
    url: String,
    /// The body of each order that it took.
    orders: Arc<Mutex<Vec<String>>>,
    _runtime: Runtime,
}

fn api() -> Api {
    let (runtime, orders) = (Runtime::new().unwrap(), Arc::new(Mutex::new(Vec::new())));
    let taken = orders.clone();
    let order = async move |uri: Uri, headers: HeaderMap, body: String| {
        if headers.get("authorization").is_none_or(|token| token != "Bearer s3cret") {
            return (StatusCode::UNAUTHORIZED, String::new());
        }
        // What the clients add for the gateways must not reach the API.
        if uri.query().is_some() || headers.keys().any(|name| name.as_str().starts_with("chaos-")) {
            return (StatusCode::BAD_REQUEST, String::new());
        }
        let mut taken = taken.lock().unwrap();
        taken.push(body);
        (StatusCode::CREATED, format!("order {}", taken.len()))
    };
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}/orders/{{key}}", listener.local_addr().unwrap());
    runtime.spawn(axum::serve(listener, Router::new().route("/orders/{id}", put(order))).into_future());
    Api { url, orders, _runtime: runtime }
}

#[test]
fn reruns_are_counted_and_an_api_that_repeats_its_work_is_warned_of() {
    let api = api();
    let request = ["-X", "put", "-H", "Authorization:  Bearer s3cret", "-d", "for {key}", "--upstream", &api.url];
    let mut run = chaos(&[&["--scenario", "drop-upstream-responses"], &request[..]].concat());
    let report = run.passes();
    let figure = |name: &str| report["figures"][name].as_u64().unwrap() as usize;
    let mut orders = api.orders.lock().unwrap().clone();
    assert!(figure("reruns") > 0 && figure("reruns_answered_differently") > 0);
    assert_eq!(orders.len(), figure("keys") + figure("reruns"));
    orders.sort();
    orders.dedup();
    assert_eq!(orders.len(), figure("keys"));
    assert!(report["figures"]["effects"].is_null());
    assert!(run.stdout.contains("skipped  The ledger") && run.stdout.contains("unique constraint"), "{}", run.stdout);
    for file in std::fs::read_dir(&run.dir).unwrap() {
        assert!(!std::fs::read_to_string(file.unwrap().path()).unwrap().contains("s3cret"));
    }
}

#[test]
fn a_sample_that_the_api_refuses_stops_the_run() {
    let api = api();
    chaos(&["-X", "PUT", "--upstream", &api.url]).is_refused("answered the sample request with 401");
}
