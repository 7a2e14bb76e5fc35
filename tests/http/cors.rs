//! What a browser on another origin may send and read.

use crate::app::status;
use crate::client::{Call, Reply};
use crate::rig::{Front, Rig, assert_has};

cases! {
    a_preflight_is_granted_where_the_application_has_no_policy,
    the_applications_policy_only_gains_our_headers,
    a_script_can_read_our_errors,
    a_replay_is_for_the_origin_that_asks,
    other_origins_get_nothing,
    a_wildcard_never_allows_cookies,
    under_a_wildcard_the_applications_denial_stands,
}

const LISTED: &str = "cors-origins = ['HTTPS://App.test:443/', 'https://admin.test']";
const APP: &str = "https://app.test";

fn preflight(rig: &Rig) -> Call {
    let call = rig.call("OPTIONS /pay").with("origin", APP).with("access-control-request-method", "PUT");
    call.with("access-control-request-headers", "content-type,Idempotency-Key,prefer")
}

/// The origin, methods and credentials that are allowed.
fn allowed(reply: &Reply) -> [String; 3] {
    ["origin", "methods", "credentials"].map(|what| reply.header(&format!("access-control-allow-{what}")))
}

async fn a_preflight_is_granted_where_the_application_has_no_policy(front: Front) {
    let rig = Rig::start(front, LISTED).await;
    rig.app.will((status(405), "no"));
    let reply = preflight(&rig).await.ran(204);
    assert_eq!(allowed(&reply), [APP, "PUT", ""]);
    assert_has(&reply.header("access-control-allow-headers"), &["content-type", "idempotency-key", "prefer"]);
}

async fn the_applications_policy_only_gains_our_headers(front: Front) {
    let rig = Rig::start(front, LISTED).await;
    rig.app.will([
        ("access-control-allow-origin", APP),
        ("access-control-allow-methods", "POST"),
        ("access-control-allow-credentials", "true"),
        ("access-control-allow-headers", "x-own"),
    ]);
    let reply = preflight(&rig).await.ran(200);
    assert_eq!(rig.app.got("access-control-request-headers"), "content-type");
    assert_eq!(allowed(&reply), [APP, "POST", "true"]);
    assert_eq!(reply.header("access-control-allow-headers"), "x-own, idempotency-key, x-idempotency-key, prefer");
}

async fn a_script_can_read_our_errors(front: Front) {
    let rig = Rig::start(front, LISTED).await;
    let (_run, _first) = (rig.app.stall(), rig.post().spawn());
    rig.app.has_run(1).await;
    let reply = rig.post().with("origin", APP).await.refused(409, "idempotency_in_flight");
    assert_eq!(allowed(&reply), [APP, "", "true"]);
    let readable = ["retry-after", "idempotency-error", "idempotency-replayed", "idempotency-stored"];
    assert_has(&reply.header("access-control-expose-headers"), &readable);
    assert_eq!(reply.header("vary"), "origin");
}

async fn a_replay_is_for_the_origin_that_asks(front: Front) {
    let rig = Rig::start(front, LISTED).await;
    rig.app.will([("access-control-allow-origin", APP), ("access-control-expose-headers", "ETag")]);
    rig.post().with("origin", APP).await.ran(200);
    let replay = rig.post().with("origin", "https://admin.test").await.replayed(200);
    assert_eq!(allowed(&replay), ["https://admin.test", "", ""]);
    assert_has(&replay.header("access-control-expose-headers"), &["ETag", "idempotency-replayed"]);
}

async fn other_origins_get_nothing(front: Front) {
    for config in [LISTED, ""] {
        let rig = Rig::start(front, config).await;
        let stranger = "https://app.test.stranger.test";
        assert_eq!(allowed(&preflight(&rig).with("origin", stranger).await.ran(201)), [""; 3]);
        assert_has(&rig.app.got("access-control-request-headers"), &["Idempotency-Key"]);
        rig.post().with("origin", APP).await.ran(201);
        assert_eq!(allowed(&rig.post().with("origin", stranger).await.replayed(201)), [""; 3]);
    }
}

async fn a_wildcard_never_allows_cookies(front: Front) {
    let rig = Rig::start(front, "cors-origins = '*'").await;
    assert_eq!(allowed(&rig.post().key("").with("origin", APP).await), [APP, "", ""]);
}

async fn under_a_wildcard_the_applications_denial_stands(front: Front) {
    let rig = Rig::start(front, "cors-origins = '*'").await;
    for denied in [preflight(&rig), rig.call("GET /").with("origin", APP), rig.post().with("origin", APP)] {
        assert_eq!(allowed(&denied.await.ran(201)), [""; 3]);
    }
    rig.app.will([("access-control-allow-origin", APP)]);
    assert_has(&preflight(&rig).await.ran(200).header("access-control-allow-headers"), &["idempotency-key"]);
}
