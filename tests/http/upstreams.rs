//! How the gateway reaches its upstreams, and what it does when it can't.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use tokio::net::TcpListener;

use crate::app::{App, closed_port, listen, serve};
use crate::client::Raw;
use crate::proxying::{fixture, tls_setting};
use crate::rig::{Front, KEYED, LEASE, Rig, soon, until};

const OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";

/// The next connection, once a request's head has come on it.
async fn next_request(listener: &TcpListener) -> Raw {
    let mut connection = Raw(soon(listener.accept()).await.unwrap().0);
    soon(connection.head()).await;
    connection
}

#[tokio::test]
async fn a_request_that_was_never_sent_releases_its_key_even_on_a_hold_route() {
    let (port, address) = closed_port();
    let rig = Rig::before(address, "on-unknown = 'hold'").await;
    rig.post().await.refused(502, "upstream_unreachable");
    rig.call("GET /").await.refused(502, "upstream_unreachable");
    let app = App::default();
    tokio::spawn(axum::serve(port.listen(8).unwrap(), app.router()).into_future());
    rig.post().await.ran(201);
    assert_eq!(app.got("idempotency-attempt"), "1");
}

#[tokio::test]
async fn a_request_without_an_answer_is_not_sent_again_and_stays_claimed() {
    let ((listener, first), second) = (listen().await, App::default());
    let upstreams = format!("upstream = ['http://{first}', 'http://{}']", serve(second.router()).await);
    let rig = Rig::start(Front::Gateway, &upstreams).await;
    let client = rig.post().spawn();
    drop(next_request(&listener).await);
    client.await.unwrap().refused(502, "upstream_no_answer");
    rig.post().await.refused(409, "idempotency_in_flight");
    assert_eq!(second.runs(), 0);
    rig.clock.advance(LEASE);
    rig.post().await.ran(201);
    assert_eq!(second.got("idempotency-attempt"), "2");
}

#[tokio::test]
async fn an_answer_with_many_or_untidy_headers_is_stored() {
    let (listener, address) = listen().await;
    let rig = Rig::before(address, "").await;
    let client = rig.post().spawn();
    let many: String = (0..900).map(|n| format!("x-{n}: {n}\r\n")).collect();
    let untidy = "Bad Name: x\r\nfolded: one\r\n two\r\ncontent-length : 2";
    let mut connection = next_request(&listener).await;
    connection.send(&format!("HTTP/1.1 201 Created\r\n{many}{untidy}\r\n\r\nok")).await;
    client.await.unwrap().ran(201);
    let replay = rig.post().await.replayed(201);
    assert_eq!(["x-899", "folded"].map(|name| replay.header(name)), ["899", "one two"]);
    assert_eq!(replay.body, "ok");
}

/// Answers every GET for `/` at once, and hangs up on any other request that is not a connection's first. It counts
/// the requests that it hangs up on.
async fn serve_badly(listener: TcpListener, hung_up: Arc<AtomicUsize>) {
    while let Ok((socket, _)) = listener.accept().await {
        let (mut connection, hung_up) = (Raw(socket), hung_up.clone());
        tokio::spawn(async move {
            for served in 0.. {
                match connection.head().await {
                    head if head.is_empty() => return,
                    head if served > 0 && !head.starts_with("get / ") => {
                        hung_up.fetch_add(1, SeqCst);
                        return;
                    }
                    _ => connection.send(OK).await,
                }
            }
        });
    }
}

#[tokio::test]
async fn a_read_that_fails_on_a_used_connection_is_sent_again_and_a_write_never_is() {
    let ((listener, address), hung_up) = (listen().await, Arc::new(AtomicUsize::new(0)));
    tokio::spawn(serve_badly(listener, hung_up.clone()));
    let rig = Rig::before(address, "").await;
    for line in ["GET /again", "POST /pay"] {
        let before = hung_up.load(SeqCst);
        // A busy machine can let the connection idle out, and then this starts over.
        let reply = soon(async {
            loop {
                for _ in 0..2 {
                    rig.call("GET /").await.ran(200);
                }
                let reply = rig.call(line).await;
                if hung_up.load(SeqCst) > before {
                    return reply;
                }
            }
        });
        let reply = reply.await;
        if line.starts_with("GET") {
            reply.ran(200);
        } else {
            assert_eq!((reply.status, reply.header("idempotency-error")), (502, "upstream_no_answer".into()));
            assert_eq!((&reply.json()["retryable"], reply.header("retry-after")), (&false.into(), String::new()));
        }
    }
}

#[tokio::test]
async fn an_upstream_that_closes_after_each_answer_without_saying_so_fails_no_write() {
    let (listener, address) = listen().await;
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(async move {
                let mut connection = Raw(socket);
                connection.head().await;
                connection.send(OK).await;
                tokio::time::sleep(Duration::from_millis(2)).await;
            });
        }
    });
    let rig = Rig::before(address, "").await;
    for key in 0..100 {
        rig.call("POST /").key(key.to_string()).await.ran(200);
    }
}

#[tokio::test]
async fn an_upstream_that_keeps_connections_open_gets_writes_on_them() {
    let ((listener, address), accepted) = (listen().await, Arc::new(AtomicUsize::new(0)));
    let count = accepted.clone();
    let listener = axum::serve::ListenerExt::tap_io(listener, move |_| _ = count.fetch_add(1, SeqCst));
    tokio::spawn(axum::serve(listener, App::default().router()).into_future());
    let rig = Rig::before(address, "").await;
    until(async || {
        let before = accepted.load(SeqCst);
        rig.call("POST /").await.ran(201);
        accepted.load(SeqCst) == before
    })
    .await;
}

#[tokio::test]
async fn an_answer_that_comes_before_the_upload_is_read_reaches_the_client() {
    let (listener, address) = listen().await;
    tokio::spawn(async move {
        loop {
            next_request(&listener).await.send("HTTP/1.1 401 Unauthorized\r\ncontent-length: 2\r\n\r\nno").await;
        }
    });
    let (rig, body) = (Rig::before(address, "").await, "x".repeat(8 << 20));
    for headers in [KEYED, "host: api.test\r\n"].repeat(8) {
        let request = format!("POST /upload HTTP/1.1\r\n{headers}content-length: {}\r\n\r\n{body}", body.len());
        soon(async { Raw::open(rig.address, &request).await.expect(401).await }).await;
    }
}

#[tokio::test]
async fn an_idle_connection_is_closed_and_a_closed_one_is_not_used() {
    let (listener, address) = listen().await;
    let rig = Rig::before(address, "").await;
    for (key, upstream_closes) in [("1", true), ("2", false)] {
        let client = rig.call("POST /").key(key).spawn();
        let mut connection = next_request(&listener).await;
        connection.send(OK).await;
        client.await.unwrap().ran(200);
        if upstream_closes {
            tokio::io::AsyncWriteExt::shutdown(&mut connection.0).await.unwrap();
        }
        soon(connection.closed()).await;
    }
}

#[tokio::test]
async fn a_body_shorter_than_its_length_is_stored_without_it() {
    let (listener, address) = listen().await;
    let rig = Rig::before(address, "").await;
    let client = tokio::spawn(rig.call("POST /").key("k").attempt());
    next_request(&listener).await.send("HTTP/1.1 201 Created\r\ncontent-length: 100\r\n\r\npart").await;
    assert!(client.await.unwrap().is_err());
    assert_eq!(rig.call("POST /").key("k").await.replayed(201).header("idempotency-body-omitted"), "true");
}

#[tokio::test]
async fn upstreams_take_turns_and_a_dead_one_is_passed_over() {
    let ((_port, dead), one, other) = (closed_port(), App::default(), App::default());
    let addresses = [dead, serve(one.router()).await, serve(other.router()).await];
    let rig = Rig::start(Front::Gateway, &format!("upstream = {:?}", addresses.map(|at| format!("http://{at}")))).await;
    for key in 0..6 {
        rig.post().key(key.to_string()).await.ran(201);
    }
    assert!(one.runs() > 0 && other.runs() > 0 && one.runs() + other.runs() == 6);
}

#[tokio::test]
async fn an_https_upstream_must_be_trusted() {
    let secure = Rig::start(Front::Gateway, &tls_setting()).await;
    let upstream = format!("upstream = 'https://{}'", secure.address);
    Rig::start(Front::Gateway, &upstream).await.post().await.refused(502, "upstream_unreachable");
    let trusting = format!("{upstream}\nupstream-ca = '{}'", fixture("localhost.crt"));
    Rig::start(Front::Gateway, &trusting).await.post().await.ran(201);
    assert_eq!(secure.app.runs(), 1);
}
