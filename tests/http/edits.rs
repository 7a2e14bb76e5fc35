//! Edits of the settings while keys are in use. A node that is started beside another stands for a restart, and for
//! the time in which the nodes disagree.

use axum::Router;
use onceward::{CallerSource, IdempotencyLayer, KeyState, Store};
use serde_json::json;

use crate::app::{App, serve, status};
use crate::client::Call;
use crate::jwt::{SECRET, Signer, config};
use crate::rig::{Front, HOUR, LEASE, Rig, assert_has, settings};

cases! {
    a_finished_key_replays_whatever_is_edited,
    an_unfinished_key_keeps_its_state_and_its_id,
    a_run_that_failed_keeps_its_id,
    a_new_tenant_parts_callers_for_new_keys,
    a_token_that_cannot_be_verified_neither_runs_twice_nor_replays,
    the_anonymous_callers_response_goes_to_nobody_with_a_cookie,
    services_with_names_ignore_each_other,
    a_lapsed_claim_is_held_once_its_route_holds,
}

/// Each changes what [`pay`] hashes to.
const EDITS: [&str; 5] = [
    "tenant = 'x-shop'",
    "caller = ['api-key', 'header:x-shop']",
    "caller = 'header:x-shop'",
    "route = [{ path = '/pay', ignore = ['/amount'] }]",
    "tenant = 'host'\nroute = [{ path = '/{*rest}', caller = 'header:x-shop', ignore = '/amount' }]",
];

fn pay(rig: &Rig, key: &str) -> Call {
    rig.post().with("x-shop", "1").key(key)
}

async fn a_finished_key_replays_whatever_is_edited(front: Front) {
    for edit in EDITS {
        let old = Rig::start(front, "").await;
        pay(&old, "before").await.ran(201);
        let new = old.beside(edit).await.unwrap();
        pay(&new, "before").await.replayed(201);
        pay(&new, "before").json("[]").await.refused(422, "idempotency_key_reused");
        for (first, second, key) in [(&new, &old, "on-new"), (&old, &new, "on-old")] {
            pay(first, key).await.ran(201);
            pay(second, key).await.replayed(201);
        }
        old.clock.advance(25 * HOUR);
        pay(&new, "before").await.refused(409, "idempotency_key_expired");
        assert_eq!(old.app.runs(), 3, "{edit}");
    }
}

async fn an_unfinished_key_keeps_its_state_and_its_id(front: Front) {
    for edit in EDITS {
        let old = Rig::start(front, "route = [{ path = '/hold', on-unknown = 'hold' }]").await;
        let held = |rig: &Rig| rig.call("POST /hold").with("x-shop", "1").key("held");
        old.app.will(status(500));
        held(&old).await.ran(500);
        let (_run, _client) = (old.app.stall(), tokio::spawn(pay(&old, "k").attempt()));
        old.app.has_run(2).await;
        let (id, new) = (old.app.got("idempotency-id"), old.beside(edit).await.unwrap());
        pay(&new, "k").await.refused(409, "idempotency_in_flight");
        old.clock.advance(LEASE);
        pay(&new, "k").await.ran(201);
        assert_eq!([old.app.got("idempotency-id"), old.app.got("idempotency-attempt")], [id.as_str(), "2"], "{edit}");
        old.clock.advance(30 * 24 * HOUR);
        held(&new).await.refused(409, "idempotency_outcome_unknown");
    }
}

async fn a_run_that_failed_keeps_its_id(front: Front) {
    for edit in EDITS {
        let old = Rig::start(front, "").await;
        old.app.will(status(500));
        pay(&old, "k").await.ran(500);
        let id = old.app.got("idempotency-id");
        pay(&old.beside(edit).await.unwrap(), "k").await.ran(201);
        assert_eq!(old.app.got("idempotency-id"), id, "{edit}");
    }
}

async fn a_new_tenant_parts_callers_for_new_keys(front: Front) {
    let old = Rig::start(front, "").await;
    pay(&old, "before").await.ran(201);
    let new = old.beside("tenant = 'x-shop'").await.unwrap();
    pay(&new, "k").await.ran(201);
    pay(&new, "k").with("x-shop", "2").await.ran(201);
}

async fn a_token_that_cannot_be_verified_neither_runs_twice_nor_replays(front: Front) {
    let (old, signer, lasting) = (Rig::start(front, "").await, Signer::shared(), json!({ "exp": 4_000_000_000_u64 }));
    signer.pay(&old, lasting.clone()).key("before").await.ran(201);
    let new = old.beside(&config("'jwt'", SECRET)).await.unwrap();
    signer.pay(&new, lasting.clone()).key("before").await.replayed(201);
    signer.pay(&new, lasting.clone()).await.ran(201);
    // Two layers of one process are not two edits of one layer.
    if front == Front::Gateway {
        signer.pay(&old, lasting.clone()).await.refused(503, "idempotency_auth_unavailable");
        signer.pay(&old, lasting).key("new").await.ran(201);
    }
}

async fn the_anonymous_callers_response_goes_to_nobody_with_a_cookie(front: Front) {
    let old = Rig::start(front, "caller = 'anonymous'").await;
    old.post().without("authorization").await.ran(201);
    let new = old.beside("caller = ['cookie:session', 'anonymous']").await.unwrap();
    let somebody = new.post().without("authorization").with("cookie", "session=1");
    somebody.clone().await.refused(503, "idempotency_auth_unavailable");
    somebody.key("another").await.ran(201);
}

async fn services_with_names_ignore_each_other(front: Front) {
    let shop = Rig::start(front, &config("'jwt'", SECRET)).await;
    Signer::shared().pay(&shop, json!({})).await.ran(201);
    pay(&shop.beside("service = 'billing'\ncaller = 'header:x-shop'").await.unwrap(), "k").await.ran(201);
    pay(&shop.beside("service = 'stock'").await.unwrap(), "k").await.ran(201);
}

async fn a_lapsed_claim_is_held_once_its_route_holds(front: Front) {
    let old = Rig::start(front, "").await;
    let (_run, _client) = (old.app.stall(), tokio::spawn(old.post().attempt()));
    old.app.has_run(1).await;
    old.clock.advance(LEASE);
    old.beside("on-unknown = 'hold'").await.unwrap().post().await.refused(409, "idempotency_outcome_unknown");
    let (request, ()) =
        http::Request::post("/pay").header("authorization", "Bearer alice").body(()).unwrap().into_parts();
    let status = old.store.lookup(settings("").key_for(&request, "k").await.unwrap()).await.unwrap();
    assert_eq!((status.state, status.held), (KeyState::Unknown, true));
}

#[tokio::test]
async fn dropping_what_finds_keys_in_use_is_refused_until_they_are_forgotten() {
    let (upstream, signer) = (serve(App::default().router()).await, Signer::shared());
    let rig = Rig::before(upstream, &config("'jwt'", SECRET)).await;
    let reload =
        async |toml: &str| rig.gateway().reload(settings(&format!("upstream = 'http://{upstream}'\n{toml}"))).await;
    let pay = signer.pay(&rig, json!({})).with("x-user", "alice");
    pay.clone().await.ran(201);

    let without_jwt = "caller = 'header:x-user'";
    let refusals = [reload(without_jwt).await.unwrap_err(), rig.beside(without_jwt).await.err().unwrap()];
    for refusal in refusals {
        assert_has(&refusal.to_string(), &["[gateway.jwt]", "7days", "onceward schemes retire"]);
    }
    reload(&config("'header:x-user'", SECRET)).await.unwrap();
    pay.await.replayed(201);
    rig.clock.advance(8 * 24 * HOUR);
    reload(without_jwt).await.unwrap();
}

#[tokio::test]
async fn an_auth_endpoint_becomes_a_source_in_two_steps_while_there_is_traffic() {
    let auth = serve(Router::new().fallback(async || [("x-user", "alice")])).await;
    let endpoint = format!("auth-url = {{ url = 'http://{auth}/', identity-header = 'x-user' }}");
    let (old, as_source) = (Rig::start(Front::Gateway, "").await, format!("caller = 'auth-url'\n{endpoint}"));
    old.post().await.ran(201);
    let traffic = async {
        for key in 0.. {
            old.post().key(key.to_string()).await.ran(201);
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    };
    tokio::select! {
        () = traffic => {}
        started = old.beside(&as_source) => assert_has(&started.err().unwrap().to_string(), &["First give every node"]),
    }
    let prepared = old.beside(&endpoint).await.unwrap();
    old.clock.advance(LEASE);
    prepared.post().key("prepared").await.ran(201);
    let new = old.beside(&as_source).await.unwrap();
    new.post().key("new").await.ran(201);
    prepared.post().key("new").await.replayed(201);
    new.post().await.replayed(201);
    old.post().key("new").await.refused(503, "idempotency_auth_unavailable");
}

#[tokio::test]
async fn a_closure_that_is_no_longer_a_source_must_stay_as_a_spare() {
    let (app, (store, _clock)) = (App::default(), Store::in_process());
    let (builder, user) = (|| IdempotencyLayer::builder(store.clone()), |_: &http::request::Parts| Some("alice"));
    let pay = async |layer: IdempotencyLayer| {
        let request = http::Request::post("/pay").header("idempotency-key", "k").header("authorization", "Bearer a");
        let response =
            tower::ServiceExt::oneshot(app.router().layer(layer.clone()), request.body(String::new()).unwrap());
        assert_eq!(response.await.unwrap().status(), 201);
        assert!(layer.drain(HOUR).await);
    };
    let first = builder().caller(user).build().await.unwrap();
    pay(first.clone()).await;
    drop(builder().caller_source(CallerSource::ApiKey).tenant("host").build().await.expect("a second layer beside it"));
    drop(first);

    let refusal = builder().caller_source(CallerSource::ApiKey).build().await.unwrap_err();
    assert_has(&refusal.to_string(), &["spare_caller"]);
    pay(builder().caller_source(CallerSource::ApiKey).spare_caller(user).build().await.unwrap()).await;
    assert_eq!(app.runs(), 1);
}
