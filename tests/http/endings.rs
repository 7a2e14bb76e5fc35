//! What each way for a run to end does to its key.

use std::io;
use std::time::Duration;

use http_body_util::BodyExt;

use crate::app::{live_body, status};
use crate::client::Raw;
use crate::rig::{Front, HOUR, KEYED, LEASE, Rig, until};

cases! {
    a_status_is_stored_or_releases,
    a_response_that_carries_our_error_header_releases,
    a_released_key_is_new_again,
    a_route_can_release_on_more_statuses,
    a_hold_route_holds_what_may_have_happened,
    a_proxys_timeout_keeps_the_claim_and_a_handlers_own_releases_it,
    a_retry_from_the_start_gets_its_redirect_again,
    a_takeover_that_ends_after_the_retention_still_replays,
    a_grpc_call_with_a_key_is_refused_in_words_that_its_client_shows,
    a_client_that_hangs_up_changes_nothing,
    a_request_that_never_ends_claims_nothing,
    a_run_past_its_timeout_gets_504_and_stays_claimed,
    a_result_after_the_timeout_is_stored,
    a_body_that_breaks_off_is_stored_without_it,
    a_body_that_stalls_until_the_timeout_is_stored_without_it,
    an_event_stream_is_delivered_live_and_stored_at_its_end,
    a_result_that_cannot_be_stored_is_delivered_and_stored_later,
    without_a_quorum_new_keys_are_refused_and_results_replay,
    a_full_store_refuses_its_largest_caller_first,
}

async fn a_status_is_stored_or_releases(front: Front) {
    let rig = Rig::start(front, "").await;
    for code in [200, 201, 202, 204, 302, 303, 400, 402, 404, 409, 412, 422] {
        rig.app.will(status(code));
        rig.post().key(code.to_string()).await.ran(code);
        rig.post().key(code.to_string()).await.replayed(code);
    }
    for code in [301, 304, 307, 308, 401, 403, 408, 425, 429, 500, 501, 502, 503] {
        rig.app.will(status(code));
        rig.post().key(code.to_string()).await.ran(code);
        rig.post().key(code.to_string()).await.ran(201);
        assert_eq!(rig.app.got("idempotency-attempt"), "1");
    }
}

async fn a_response_that_carries_our_error_header_releases(front: Front) {
    let rig = Rig::start(front, "").await;
    rig.app.will(onceward::Problem::new(onceward::Code::InFlight, "from a second layer"));
    rig.post().await.refused(409, "idempotency_in_flight").says("second layer");
    rig.post().await.ran(201);
}

async fn a_released_key_is_new_again(front: Front) {
    let rig = Rig::start(front, "").await;
    rig.app.will((status(500), "oops"));
    assert_eq!(rig.post().await.ran(500).body, "oops");
    rig.post().json("{}").await.ran(201);
}

async fn a_route_can_release_on_more_statuses(front: Front) {
    let rig = Rig::start(front, "route = [{ path = '/pay', release-on = [402] }]").await;
    rig.app.will(status(402));
    rig.post().await.ran(402);
    rig.post().await.ran(201);
}

async fn a_hold_route_holds_what_may_have_happened(front: Front) {
    let rig = Rig::start(front, "route = [{ path = '/pay', on-unknown = 'hold' }]").await;
    rig.app.will(status(429));
    rig.post().await.ran(429);
    rig.post().await.ran(201);
    for code in [500, 501, 502, 503, 504, 520, 524] {
        rig.app.will(status(code));
        rig.post().key(code.to_string()).await.ran(code);
        rig.post().key(code.to_string()).await.refused(409, "idempotency_outcome_unknown");
    }
    rig.clock.advance(30 * 24 * HOUR);
    rig.post().key("504").await.refused(409, "idempotency_outcome_unknown");
    assert_eq!(rig.app.runs(), 9);

    let rig = Rig::start(front, "route = [{ path = '/pay', on-unknown = 'hold', release-on = 503 }]").await;
    rig.app.will(status(503));
    rig.post().await.ran(503);
    rig.post().await.ran(201);
}

async fn a_proxys_timeout_keeps_the_claim_and_a_handlers_own_releases_it(front: Front) {
    let rig = Rig::start(front, "route = [{ path = '/own', release-on = [504] }]").await;
    for code in [504, 524] {
        let pay = rig.post().key(code.to_string());
        rig.app.will(status(code));
        pay.clone().await.ran(code);
        if front == Front::Gateway {
            rig.clock.advance(LEASE - Duration::from_secs(30));
            pay.clone().await.refused(409, "idempotency_in_flight");
            rig.clock.advance(Duration::from_secs(30));
        }
        pay.await.ran(201);
    }
    rig.app.will(status(504));
    rig.call("POST /own").key("k").await.ran(504);
    rig.call("POST /own").key("k").await.ran(201);
}

async fn a_retry_from_the_start_gets_its_redirect_again(front: Front) {
    let rig = Rig::start(front, "").await;
    for (code, from) in [(307, "/pay/"), (308, "/old?v=1")] {
        let [first, target] = [from, "/pay"].map(|path| rig.call(&format!("POST {path}")).key(code.to_string()));
        rig.app.will((status(code), [("location", "/pay")], "moved"));
        first.clone().await.ran(code);
        target.clone().await.ran(201);
        assert_eq!(first.await.replayed(code).header("location"), "/pay");
        target.await.replayed(201);
        rig.call("POST /elsewhere").key(code.to_string()).await.refused(422, "idempotency_key_reused");
    }
    assert_eq!(rig.app.runs(), 4);
}

async fn a_takeover_that_ends_after_the_retention_still_replays(front: Front) {
    let rig = Rig::start(front, "").await;
    let (_lost, _first) = (rig.app.stall(), tokio::spawn(rig.post().attempt()));
    rig.app.has_run(1).await;
    rig.clock.advance(24 * HOUR - Duration::from_secs(60));
    let (run, second) = (rig.app.stall(), rig.post().spawn());
    rig.app.has_run(2).await;
    rig.clock.advance(Duration::from_secs(90));
    run.answer("paid");
    second.await.unwrap().ran(200);
    rig.clock.advance(Duration::from_secs(60));
    rig.post().await.replayed(200);
}

async fn a_grpc_call_with_a_key_is_refused_in_words_that_its_client_shows(front: Front) {
    let rig = Rig::start(front, "").await;
    let call = rig.call("POST /shop.Payments/Pay").body("application/grpc+proto", [0; 5]);
    let refusal = call.clone().key("k").await.refused(400, "idempotency_request_invalid");
    assert_eq!(refusal.header("grpc-status"), "3");
    assert!(refusal.header("grpc-message").contains("trailers"));
    call.await.ran(201);
}

async fn a_client_that_hangs_up_changes_nothing(front: Front) {
    let rig = Rig::start(front, "").await;
    let (run, client) = (rig.app.stall(), rig.post().spawn());
    rig.app.has_run(1).await;
    client.abort();
    rig.post().with("prefer", "wait=1").await.refused(409, "idempotency_in_flight");
    run.answer("paid");
    assert_eq!(rig.settled().await.replayed(200).body, "paid");
    assert_eq!(rig.app.runs(), 1);
}

async fn a_request_that_never_ends_claims_nothing(front: Front) {
    let rig = Rig::start(front, "").await;
    let request = format!("POST /pay HTTP/1.1\r\n{KEYED}content-length: 9\r\nexpect: 100-continue\r\n\r\n");
    let mut unfinished = Raw::open(rig.address, &request).await;
    unfinished.expect(100).await;
    unfinished.send("part").await;
    rig.post().await.ran(201);
    assert_eq!(rig.app.runs(), 1);
}

async fn a_run_past_its_timeout_gets_504_and_stays_claimed(front: Front) {
    let rig = Rig::start(front, "timeout = '100ms'").await;
    let _run = rig.app.stall();
    rig.post().await.refused(504, "upstream_timeout");
    rig.app.has_run(1).await;
    rig.post().await.refused(409, "idempotency_in_flight");
    rig.clock.advance(LEASE);
    let _retry = rig.post().spawn();
    rig.app.has_run(2).await;
    assert_eq!(rig.app.got("idempotency-attempt"), "2");
}

async fn a_result_after_the_timeout_is_stored(front: Front) {
    let rig =
        Rig::start(front, "route = [{ path = '/pay', timeout = '100ms', lease = '2s', on-unknown = 'hold' }]").await;
    let run = rig.app.stall();
    rig.post().await.refused(504, "upstream_timeout");
    rig.settled().await.refused(409, "idempotency_outcome_unknown");
    run.answer("late");
    until(async || rig.post().await.status != 409).await;
    assert_eq!(rig.post().await.replayed(200).body, "late");
}

async fn a_body_that_breaks_off_is_stored_without_it(front: Front) {
    let rig = Rig::start(front, "").await;
    let (writer, body) = live_body();
    rig.app.will((status(201), [("content-type", "application/json"), ("location", "/pay/7")], body));
    writer.send(Ok(r#"{"id":7,"more":"#.into())).await.unwrap();
    let first = tokio::spawn(rig.post().attempt());
    rig.app.has_run(1).await;
    rig.post().with("prefer", "wait=1").await.refused(409, "idempotency_in_flight");
    writer.send(Err(io::Error::other("broken"))).await.unwrap();
    assert!(first.await.unwrap().is_err(), "a part of the body passed for the whole");
    assert_eq!(rig.post().await.replayed(201).body, r#"{"location":"/pay/7","id":7}"#);
}

async fn a_body_that_stalls_until_the_timeout_is_stored_without_it(front: Front) {
    let rig = Rig::start(front, "timeout = '2s'").await;
    let (_writer, body) = live_body();
    rig.app.will(body);
    assert!(rig.post().attempt().await.is_err());
    assert_eq!(rig.post().await.replayed(200).header("idempotency-body-omitted"), "true");
}

async fn an_event_stream_is_delivered_live_and_stored_at_its_end(front: Front) {
    let rig = Rig::start(front, "").await;
    let (writer, body) = live_body();
    rig.app.will(([("content-type", "Text/Event-Stream; charset=utf-8")], body));
    let mut stream = rig.post().open().await.unwrap().into_body();
    writer.send(Ok("data: 1\n\n".into())).await.unwrap();
    assert_eq!(stream.frame().await.unwrap().unwrap().into_data().unwrap(), "data: 1\n\n");
    drop(stream);
    rig.post().await.refused(409, "idempotency_in_flight");
    writer.send(Ok("data: 2\n\n".into())).await.unwrap();
    drop(writer);
    assert_eq!(rig.settled().await.replayed(200).body, "data: 1\n\ndata: 2\n\n");
}

async fn a_result_that_cannot_be_stored_is_delivered_and_stored_later(front: Front) {
    let rig = Rig::start(front, "").await;
    let (run, first) = (rig.app.stall(), rig.post().spawn());
    rig.app.has_run(1).await;
    rig.clock.set_available(false);
    run.answer("paid");
    let first = first.await.unwrap().ran(200);
    assert_eq!((first.header("idempotency-stored").as_str(), &first.body[..]), ("false", &b"paid"[..]));
    assert!(!rig.drain(Duration::ZERO).await);
    rig.clock.set_available(true);
    assert!(rig.drain(HOUR).await);
    let request = http::Request::post("/pay").header("authorization", "Bearer alice").body(()).unwrap();
    let key = crate::rig::settings("").key_for(&request.into_parts().0, "\"k\"").await.unwrap();
    assert_eq!(rig.store.lookup(key).await.unwrap().state, onceward::KeyState::Completed);
}

async fn without_a_quorum_new_keys_are_refused_and_results_replay(front: Front) {
    let rig = Rig::start(front, "").await;
    rig.post().await.ran(201);
    rig.clock.set_available(false);
    rig.post().key("new").await.refused(503, "idempotency_store_unavailable");
    rig.post().await.replayed(201);
    assert_eq!(rig.app.runs(), 1);
}

async fn a_full_store_refuses_its_largest_caller_first(front: Front) {
    let rig = Rig::start(front, "").await;
    rig.clock.set_memory_limit(1 << 20);
    for key in 0.. {
        rig.app.will("x".repeat(16 * 1024));
        let reply = rig.post().key(key.to_string()).await;
        if reply.status != 200 {
            reply.refused(429, "idempotency_quota_exceeded");
            break;
        }
    }
    rig.post().with("authorization", "Bearer bob").await.ran(200);
    rig.clock.set_memory_limit(1024);
    rig.post().with("authorization", "Bearer carol").await.refused(503, "idempotency_store_full");
    rig.post().key("0").await.replayed(200);
}
