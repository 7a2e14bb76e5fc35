//! Which route gives a request each of its settings.

use crate::app::status;
use crate::rig::{Front, HOUR, Rig, assert_has, settings};

cases! {
    a_route_takes_what_it_lacks_from_wider_ones,
    a_route_can_undo_what_it_would_inherit,
    every_route_setting_can_stand_for_all_routes,
    hold_survives_another_reading_of_the_request,
}

const HELD: &str = "idempotency_outcome_unknown";
const NESTED: &str = "route = [
    { path = '/pay/{*rest}', on-unknown = 'hold', store-body = false, ignore = '/at', caller = 'header:x-user', release-on = 402 },
    { path = '/pay/{id}/refunds', timeout = '1m' },
    { path = '/pay/{id}/notes', on-unknown = 'rerun', store-body = true, ignore = [] },
]";

async fn a_route_takes_what_it_lacks_from_wider_ones(front: Front) {
    let rig = Rig::start(front, NESTED).await;
    let refund =
        |key, at| rig.call("POST /pay/7/refunds").with("x-user", "1").key(key).json(format!(r#"{{"at":{at}}}"#));
    refund("a", 1).await.ran(201);
    let replay = refund("a", 2).with("authorization", "Bearer refreshed").await.replayed(201);
    assert_eq!(replay.header("idempotency-body-omitted"), "true");
    for code in [402, 500] {
        rig.app.will(status(code));
        refund("b", 1).await.ran(code);
    }
    refund("b", 1).await.refused(409, HELD);
}

async fn a_route_can_undo_what_it_would_inherit(front: Front) {
    let rig = Rig::start(front, NESTED).await;
    let note = |at| rig.call("POST /pay/7/notes").with("x-user", "1").key("k").json(format!(r#"{{"at":{at}}}"#));
    for code in [500, 402] {
        rig.app.will((status(code), "why"));
        note(1).await.ran(code);
    }
    assert_eq!(note(1).await.replayed(402).body, "why");
    note(2).await.refused(422, "idempotency_key_reused");
}

async fn every_route_setting_can_stand_for_all_routes(front: Front) {
    let all = "level = 'required'\nretention = '1h'\nignore = 'at'\nrelease-on = 402\nstore-body = false\nlease = '5s'";
    let rig = Rig::start(front, &format!("{all}\nroute = [{{ path = '/pay', timeout = '1m' }}]")).await;
    for path in ["/pay", "/other"] {
        let call = |at| rig.call(&format!("POST {path}?at={at}"));
        call(1).await.refused(400, "idempotency_key_required");
        rig.app.will(status(402));
        call(1).key(path).await.ran(402);
        call(1).key(path).await.ran(201);
        assert_eq!(call(2).key(path).await.replayed(201).header("idempotency-body-omitted"), "true");
        rig.clock.advance(HOUR);
        call(1).key(path).await.refused(409, "idempotency_key_expired");
    }
}

async fn hold_survives_another_reading_of_the_request(front: Front) {
    let routes = "route = [
        { path = '/pay/{id}', method = 'POST', on-unknown = 'hold' },
        { path = '/pay/{id}', method = 'PUT', level = 'required' },
        { path = '/pay/{id}/note', level = 'required' },
    ]";
    let rig = Rig::start(front, routes).await;
    let calls = [rig.call("POST /pay/7%2Fnote"), rig.call("POST /pay/7").with("x-http-method-override", "PUT")];
    for (key, call) in calls.into_iter().enumerate() {
        rig.app.will(status(500));
        call.clone().key(key.to_string()).await.ran(500);
        call.key(key.to_string()).await.refused(409, HELD);
    }
}

#[tokio::test]
async fn the_table_shows_what_each_route_inherits() {
    let table = settings(&format!("upstream = 'http://127.0.0.1:1'\n{NESTED}")).check().await.unwrap().to_string();
    let line =
        |start: &str, path: &str| table.lines().find(|line| line.starts_with(start) && line.contains(path)).unwrap();
    let inherited = ["hold", "header:x-user", "timeout=1m", "store-body=false", "release-on=402", "ignore=/at"];
    assert_has(line("POST", "/refunds"), &inherited);
    assert_has(line("*", "(other)"), &["rerun", "api-key", "timeout=10m", "lease=node", "store-body=true"]);
}
