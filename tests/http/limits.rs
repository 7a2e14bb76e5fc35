//! What happens past a limit.

use crate::app::live_body;
use crate::client::{Raw, Reply};
use crate::rig::{Front, KEYED, Rig, soon, until};

cases! {
    a_keyed_body_has_a_largest_size,
    a_client_that_is_still_sending_gets_its_refusal,
    a_body_that_stalls_times_out,
    a_body_that_trickles_times_out,
    buffered_bodies_share_one_budget,
}

const TOO_LARGE: &str = "idempotency_request_too_large";

async fn a_keyed_body_has_a_largest_size(front: Front) {
    let rig = Rig::start(front, "route = [{ path = '/pay', max-request = '1KiB' }]").await;
    rig.post().body("text/plain", [b'x'; 1025]).await.refused(413, TOO_LARGE).says("1.0 KiB");
    let (writer, endless) = live_body();
    writer.send(Ok(vec![b'x'; 1025].into())).await.unwrap();
    Reply::read(rig.post().stream(endless).await.unwrap()).await.unwrap().refused(413, TOO_LARGE);
    rig.post().body("text/plain", [b'x'; 1024]).await.ran(201);

    let announce =
        |length| format!("PUT /a HTTP/1.1\r\n{KEYED}expect: 100-continue\r\ncontent-length: {length}\r\n\r\n");
    Raw::open(rig.address, &announce(10 * 1024 * 1024)).await.expect(100).await;
    Raw::open(rig.address, &announce(10 * 1024 * 1024 + 1)).await.expect(413).await;
}

async fn a_client_that_is_still_sending_gets_its_refusal(front: Front) {
    let rig = Rig::start(front, "").await;
    let body = "x".repeat(20 << 20);
    let request = format!("POST /pay HTTP/1.1\r\n{KEYED}content-length: {}\r\n\r\n{body}", body.len());
    Raw::open(rig.address, &request).await.expect(413).await;
}

async fn a_body_that_stalls_times_out(front: Front) {
    let rig = Rig::start(front, "limits.body-timeout = '200ms'").await;
    let (writer, body) = live_body();
    writer.send(Ok("{".into())).await.unwrap();
    let reply = Reply::read(rig.post().stream(body).await.unwrap()).await.unwrap();
    reply.refused(408, "idempotency_request_timeout");
    rig.call("POST /pay").key("k").await.ran(201);
}

async fn a_body_that_trickles_times_out(front: Front) {
    let rig = Rig::start(front, "limits.body-timeout = '300ms'").await;
    let (writer, body) = live_body();
    tokio::spawn(async move {
        while writer.send(Ok(" ".into())).await.is_ok() {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    });
    assert_eq!(rig.post().stream(body).await.unwrap().status(), 408);
}

async fn buffered_bodies_share_one_budget(front: Front) {
    let rig = Rig::start(front, "max-request = '64KiB'\nlimits.buffer-memory = '100KiB'").await;
    let large = |key| rig.post().key(key).body("text/plain", [b'x'; 60 * 1024]);
    let (run, first) = (rig.app.stall(), large("1").spawn());
    rig.app.has_run(1).await;
    large("2").await.refused(503, "idempotency_overloaded");
    rig.post().await.ran(201);
    run.answer("done");
    first.await.unwrap().ran(200);
    large("2").await.ran(201);
}

#[tokio::test]
async fn a_connection_that_says_too_little_is_closed() {
    let rig = Rig::start(Front::Gateway, "limits = { header-timeout = '200ms', body-timeout = '200ms' }").await;
    let http2 = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
    for text in ["", "P", "POST / HTTP/1.1\r\nhost:", "GET / HTTP/1.1\r\nhost: a\r\n\r\n", http2] {
        soon(Raw::open(rig.address, text).await.closed()).await;
    }
    let unkeyed = "POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 9\r\n\r\npart";
    soon(Raw::open(rig.address, unkeyed).await.expect(408)).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_client_that_stops_reading_is_dropped() {
    let rig = Rig::start(Front::Gateway, "limits.body-timeout = '200ms'").await;
    let (writer, endless) = live_body();
    rig.app.will(endless);
    let _client = Raw::open(rig.address, "GET / HTTP/1.1\r\nhost: a\r\n\r\n").await;
    soon(async { while writer.send(Ok(vec![0; 1 << 16].into())).await.is_ok() {} }).await;
}

#[tokio::test]
async fn a_slow_run_is_not_an_idle_connection() {
    let rig = Rig::start(Front::Gateway, "limits = { header-timeout = '400ms', body-timeout = '400ms' }").await;
    let (run, first) = (rig.app.stall(), rig.post().spawn());
    rig.app.has_run(1).await;
    rig.post().with("prefer", "wait=1").await.refused(409, "idempotency_in_flight");
    run.answer("paid");
    first.await.unwrap().ran(200);
}

#[tokio::test]
async fn an_oversized_head_is_refused() {
    let rig = Rig::start(Front::Gateway, "").await;
    rig.post().with("x-large", [b'x'; 60_000]).await.ran(201);
    let refusal = rig.call("GET /").with("x-large", [b'x'; 200_000]).attempt().await;
    assert!(refusal.is_err() || refusal.unwrap().status == 431);
    assert_eq!(rig.app.runs(), 1);
}

#[tokio::test]
async fn a_connection_past_the_limit_gets_503() {
    let rig = Rig::start(Front::Gateway, "limits.connections = 1").await;
    let mut first = Raw::open(rig.address, "GET / HTTP/1.1\r\nhost: a\r\n\r\n").await;
    first.expect(201).await;
    rig.post().await.refused(503, "idempotency_overloaded");
    drop(first);
    until(async || rig.post().await.status == 201).await;
}
