//! A key's form and lifetime, and the answer in each of its states.

use std::time::Duration;

use futures_util::future::join_all;

use crate::app::status;
use crate::rig::{Front, HOUR, LEASE, Rig};

cases! {
    a_key_runs_once_and_then_replays,
    a_key_is_1_to_255_printable_characters,
    letter_case_makes_another_key,
    a_quoted_key_is_the_same_key,
    two_key_headers_must_agree,
    a_key_expires_after_24_hours_and_is_forgotten_six_days_later,
    a_route_sets_its_own_retention,
    time_without_a_quorum_does_not_count,
    a_duplicate_of_a_running_request_is_in_flight,
    concurrent_duplicates_run_once,
    a_duplicate_can_wait_for_the_first_run,
    a_wait_ends_in_409,
    a_lapsed_claim_is_taken_over_and_its_holder_is_refused,
    a_slow_run_keeps_its_lease,
    a_hold_route_is_settled_by_its_late_holder,
}

async fn a_key_runs_once_and_then_replays(front: Front) {
    let rig = Rig::start(front, "").await;
    let first = rig.post().await.ran(201);
    assert_eq!(rig.post().await.replayed(201).body, first.body);
    assert_eq!(rig.app.runs(), 1);
}

async fn a_key_is_1_to_255_printable_characters(front: Front) {
    let rig = Rig::start(front, "").await;
    let printable: Vec<u8> = (0x21..=0x7e).collect();
    for key in [&b"a"[..], &[b'a'; 255], &printable, b"\"unclosed", b"\"a\";b=1"] {
        rig.post().key(key).await.ran(201);
    }
    let bad: [(&[u8], _); 8] = [
        (b"", "empty"),
        (b"\"\"", "empty"),
        (&[b'a'; 256], "255"),
        (b"a b", "white space"),
        (b"\"a b\"", "white space"),
        (b"a\tb", "white space"),
        ("clé".as_bytes(), "ASCII"),
        (b"\xff", "ASCII"),
    ];
    for (key, rule) in bad {
        rig.post().key(key).without("authorization").await.refused(400, "idempotency_key_invalid").says(rule);
    }
    assert_eq!(rig.app.runs(), 5);
}

async fn letter_case_makes_another_key(front: Front) {
    let rig = Rig::start(front, "").await;
    rig.post().key("abc").await.ran(201);
    rig.post().key("ABC").await.ran(201);
}

async fn a_quoted_key_is_the_same_key(front: Front) {
    let rig = Rig::start(front, "").await;
    rig.post().key(r#""a\"b""#).await.ran(201);
    assert_eq!(rig.app.got("idempotency-key"), r#""a\"b""#);
    rig.post().key(r#"a"b"#).await.replayed(201);
    rig.post().key(format!("\"{}\"", "a".repeat(255))).await.ran(201);
}

async fn two_key_headers_must_agree(front: Front) {
    let rig = Rig::start(front, "").await;
    rig.post().add("idempotency-key", "other").await.refused(400, "idempotency_key_invalid").says("disagree");
    rig.post().add("idempotency-key", "\"k\"").await.ran(201);
}

async fn a_key_expires_after_24_hours_and_is_forgotten_six_days_later(front: Front) {
    let rig = Rig::start(front, "").await;
    rig.post().await.ran(201);
    rig.clock.advance(23 * HOUR);
    rig.post().await.replayed(201);
    rig.clock.advance(HOUR + Duration::from_secs(1));
    rig.post().await.refused(409, "idempotency_key_expired");
    rig.clock.advance(5 * 24 * HOUR);
    rig.post().json("{}").await.refused(409, "idempotency_key_expired");
    rig.clock.advance(2 * 24 * HOUR);
    rig.post().await.ran(201);
}

async fn a_route_sets_its_own_retention(front: Front) {
    let rig = Rig::start(front, "route = [{ path = '/pay', retention = '2s' }]").await;
    rig.post().await.ran(201);
    rig.clock.advance(Duration::from_secs(3));
    rig.post().await.refused(409, "idempotency_key_expired");
    assert_eq!(rig.app.runs(), 1);
}

async fn time_without_a_quorum_does_not_count(front: Front) {
    let rig = Rig::start(front, "route = [{ path = '/pay', retention = '5s' }]").await;
    rig.post().await.ran(201);
    rig.clock.set_available(false);
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(6)).await;
    tokio::time::resume();
    rig.clock.set_available(true);
    rig.post().await.replayed(201);
}

async fn a_duplicate_of_a_running_request_is_in_flight(front: Front) {
    let rig = Rig::start(front, "").await;
    let (run, first) = (rig.app.stall(), rig.post().spawn());
    rig.app.has_run(1).await;
    assert_eq!(rig.post().await.refused(409, "idempotency_in_flight").header("retry-after"), "2");
    rig.post().json("{}").await.refused(422, "idempotency_key_reused");
    run.answer("paid");
    first.await.unwrap().ran(200);
    assert_eq!(rig.post().await.replayed(200).body, "paid");
}

async fn concurrent_duplicates_run_once(front: Front) {
    let rig = Rig::start(front, "").await;
    let replies = join_all((0..50).map(|_| rig.settled())).await;
    assert!(replies.iter().all(|reply| reply.status == 201 && reply.body == r#"{"id":1}"#));
    assert_eq!(replies.iter().filter(|reply| reply.header("idempotency-replayed").is_empty()).count(), 1);
    assert_eq!(rig.app.runs(), 1);
}

async fn a_duplicate_can_wait_for_the_first_run(front: Front) {
    let rig = Rig::start(front, "").await;
    let (run, _first) = (rig.app.stall(), rig.post().spawn());
    rig.app.has_run(1).await;
    let spellings = ["wait=30", "respond-async, Wait = \"25\"; x", "wait=99999999999999999999"];
    let waiting = spellings.map(|prefer| rig.post().with("prefer", prefer).spawn());
    rig.post().with("prefer", "wait=soon").await.refused(409, "idempotency_in_flight");
    rig.post().with("prefer", "wait=1").await.refused(409, "idempotency_in_flight");
    run.answer("paid");
    for duplicate in waiting {
        assert_eq!(duplicate.await.unwrap().replayed(200).body, "paid");
    }
}

async fn a_wait_ends_in_409(front: Front) {
    let rig = Rig::start(front, "").await;
    let (_run, _first) = (rig.app.stall(), rig.post().spawn());
    rig.app.has_run(1).await;
    let start = std::time::Instant::now();
    rig.post().with("prefer", "wait=1").await.refused(409, "idempotency_in_flight");
    assert!(start.elapsed() > Duration::from_millis(900));
}

async fn a_lapsed_claim_is_taken_over_and_its_holder_is_refused(front: Front) {
    let rig = Rig::start(front, "").await;
    let (old, first) = (rig.app.stall(), rig.post().spawn());
    rig.app.has_run(1).await;
    let (id, fence) = (rig.app.got("idempotency-id"), rig.app.got("idempotency-fence").parse::<u64>().unwrap());
    assert_eq!(rig.app.got("idempotency-attempt"), "1");
    rig.clock.advance(LEASE / 2);
    rig.post().await.refused(409, "idempotency_in_flight");

    rig.clock.advance(LEASE / 2);
    let (new, second) = (rig.app.stall(), rig.post().spawn());
    rig.app.has_run(2).await;
    assert_eq!((rig.app.got("idempotency-id"), rig.app.got("idempotency-attempt")), (id, "2".into()));
    assert!(rig.app.got("idempotency-fence").parse::<u64>().unwrap() > fence);

    old.answer("old");
    assert_eq!(first.await.unwrap().ran(200).header("idempotency-stored"), "false");
    rig.post().await.refused(409, "idempotency_in_flight");

    // Released after a takeover, the key remembers its request and its attempts.
    new.answer(status(503));
    second.await.unwrap().ran(503);
    rig.post().json("{}").await.refused(422, "idempotency_key_reused");
    rig.post().await.ran(201);
    assert_eq!(rig.app.got("idempotency-attempt"), "2");
}

async fn a_slow_run_keeps_its_lease(front: Front) {
    let rig = Rig::start(front, "route = [{ path = '/pay', lease = '3s', retention = '1s' }]").await;
    let (run, first) = (rig.app.stall(), rig.post().spawn());
    rig.app.has_run(1).await;
    rig.post().with("prefer", "wait=4").await.refused(409, "idempotency_in_flight");
    run.answer("paid");
    assert_eq!(first.await.unwrap().ran(200).header("idempotency-stored"), "");
    assert_eq!(rig.app.runs(), 1);
}

async fn a_hold_route_is_settled_by_its_late_holder(front: Front) {
    let rig = Rig::start(front, "on-unknown = 'hold'").await;
    let (run, first) = (rig.app.stall(), rig.post().spawn());
    rig.app.has_run(1).await;
    rig.clock.advance(LEASE);
    rig.post().await.refused(409, "idempotency_outcome_unknown");
    run.answer("late");
    first.await.unwrap().ran(200);
    assert_eq!(rig.post().await.replayed(200).body, "late");
}
