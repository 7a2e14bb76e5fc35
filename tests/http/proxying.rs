//! The gateway as a proxy for all of an API's traffic.

use std::path::Path;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use http_body_util::BodyExt;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;

use crate::app::{listen, live_body, serve, status};
use crate::client::{Raw, Reply};
use crate::rig::{Front, KEYED, Rig, assert_has, soon};

async fn gateway(toml: &str) -> Rig {
    Rig::start(Front::Gateway, toml).await
}

#[tokio::test]
async fn the_upstream_learns_who_called_and_how() {
    let names = ["host", "x-forwarded-for", "x-forwarded-proto", "x-forwarded-host", "forwarded"];
    let through = async |toml| {
        let rig = gateway(toml).await;
        let call = rig.call("GET /").add("x-forwarded-for", "a").add("x-forwarded-for", "b").with("forwarded", "for=a");
        call.with("x-forwarded-proto", "https").with("x-forwarded-host", "public.test").await.ran(201);
        names.map(|name| rig.app.got(name))
    };
    assert_eq!(through("").await, ["api.test", "a, b, 127.0.0.1", "http", "api.test", ""]);
    assert_eq!(through("trust-forwarded = true").await[2..], ["https", "public.test", "for=a"]);
    assert!(through("preserve-host = false").await[0].starts_with("127.0.0.1:"));
}

#[tokio::test]
async fn hop_by_hop_headers_go_before_the_request_is_judged() {
    let rig = gateway("").await;
    rig.app.will([("connection", "x-theirs"), ("x-theirs", "1")]);
    let call = rig.post().with("connection", "X-Mine, Idempotency-Id, content-length").with("x-mine", "1");
    assert_eq!(call.with("te", "gzip").await.ran(200).header("x-theirs"), "");
    assert_eq!(["x-mine", "te", "content-length"].map(|name| rig.app.got(name)), ["", "", "14"]);
    assert_ne!(rig.app.got("idempotency-id"), "");
    rig.post().with("connection", "authorization").await.refused(401, "idempotency_caller_unknown");
}

#[tokio::test]
async fn a_body_is_never_taken_for_a_second_request() {
    let rig = gateway("").await;
    let inner = "POST /pay HTTP/1.1\r\nhost: a\r\n\r\n";
    let chunks = format!("{:x}\r\n{inner}\r\n0\r\n\r\n", inner.len());
    let requests = [
        format!("GET / HTTP/1.1\r\nhost: a\r\ntransfer-encoding: chunked\r\n\r\n{chunks}"),
        format!(
            "GET / HTTP/1.1\r\nhost: a\r\nconnection: content-length\r\ncontent-length: {}\r\n\r\n{inner}",
            inner.len()
        ),
        format!("PUT / HTTP/1.1\r\nhost: a\r\ncontent-length: 0\r\ntransfer-encoding: chunked\r\n\r\n{chunks}"),
        format!("PUT / HTTP/1.1\r\n{KEYED}transfer-encoding: Chunked\r\n\r\n{chunks}"),
    ];
    for (earlier, request) in requests.iter().enumerate() {
        soon(Raw::open(rig.address, request).await.expect(201)).await;
        assert_eq!((rig.app.runs(), &rig.app.last().body()[..]), (earlier + 1, inner.as_bytes()));
    }
}

#[tokio::test]
async fn a_request_that_cannot_be_passed_on_faithfully_is_refused() {
    let rig = gateway("").await;
    let requests = [
        "POST / HTTP/1.1\r\nhost: a\r\ntransfer-encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        "POST / HTTP/1.1\r\nhost: a\r\nhost: b\r\n\r\n",
        &format!("CONNECT {} HTTP/1.1\r\nhost: a\r\n\r\n", rig.address),
        &format!("POST / HTTP/1.1\r\n{KEYED}transfer-encoding: chunked\r\n\r\nnot a chunk\r\n"),
    ];
    for request in requests {
        assert_has(&soon(Raw::open(rig.address, request).await.expect(400)).await, &["idempotency_request_invalid"]);
    }
    assert_eq!(rig.app.runs(), 0);
    rig.call("GET /").with("connection", "upgrade").with("upgrade", "h2c").await.ran(201);
    assert_eq!(rig.app.got("upgrade"), "");
}

#[tokio::test]
async fn a_client_that_expects_100_gets_it_once() {
    let rig = gateway("").await;
    for headers in [KEYED, "host: a\r\n"] {
        let request = format!("POST / HTTP/1.1\r\n{headers}expect: 100-continue\r\ncontent-length: 2\r\n\r\n");
        let mut client = Raw::open(rig.address, &request).await;
        soon(client.expect(100)).await;
        client.send("hi").await;
        soon(client.expect(201)).await;
        assert_eq!(rig.app.last().body(), "hi");
    }
}

#[tokio::test]
async fn responses_without_a_body_keep_the_connection_in_step() {
    let rig = gateway("").await;
    let mut client = Raw::open(rig.address, "").await;
    rig.app.will("hello");
    client.send("HEAD / HTTP/1.1\r\nhost: a\r\n\r\n").await;
    assert_has(&soon(client.expect(200)).await, &["content-length: 5"]);
    rig.app.will((status(304), [("etag", "\"1\"")]));
    client.send("GET / HTTP/1.1\r\nhost: a\r\n\r\n").await;
    assert_has(&soon(client.expect(304)).await, &["etag"]);
    rig.app.will(status(204));
    for _first_and_replay in 0..2 {
        client.send(&format!("DELETE / HTTP/1.1\r\n{KEYED}\r\n")).await;
        assert!(!soon(client.expect(204)).await.contains("transfer-encoding"));
    }
    client.send("GET / HTTP/1.0\r\n\r\n").await;
    assert_has(&soon(client.head()).await, &["http/1.0 201"]);
}

#[tokio::test]
async fn bodies_without_a_key_stream_both_ways_at_once() {
    let echo = async |request: Request| ([("content-type", "text/event-stream")], request.into_body());
    let rig = Rig::before(serve(Router::new().fallback(echo)).await, "").await;
    let (writer, upload) = live_body();
    let mut download = soon(rig.call("POST /").stream(upload)).await.unwrap().into_body();
    // Each piece has to come back before the next is sent, so nothing can be holding the whole 32 MiB.
    for byte in 0..128 {
        writer.send(Ok(vec![byte; 256 * 1024].into())).await.unwrap();
        let mut back = Vec::new();
        while back.len() < 256 * 1024 {
            back.extend_from_slice(&soon(download.frame()).await.unwrap().unwrap().into_data().unwrap());
        }
        assert!(back == vec![byte; 256 * 1024]);
    }
    drop(writer);
    assert!(soon(download.frame()).await.is_none());
}

#[tokio::test]
async fn a_websocket_passes_through() {
    let (listener, upstream) = listen().await;
    let rig = Rig::before(upstream, "").await;
    let upgrade = "connection: Upgrade\r\nupgrade: WebSocket\r\nsec-websocket-key: x\r\n\r\n";
    let mut client = Raw::open(rig.address, &format!("GET /ws HTTP/1.1\r\n{KEYED}{upgrade}")).await;
    let mut server = Raw(soon(listener.accept()).await.unwrap().0);
    assert_has(&server.head().await, &["get /ws", "connection: upgrade", "upgrade: websocket", "sec-websocket-key"]);
    server.send(&format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}A")).await;
    assert_has(&soon(client.expect(101)).await, &["connection: upgrade", "upgrade: websocket"]);
    assert_eq!(soon(client.0.read_u8()).await.unwrap(), b'A');
    client.send("B").await;
    assert_eq!(soon(server.0.read_u8()).await.unwrap(), b'B');
    drop(client);
    soon(server.closed()).await;
}

pub fn fixture(name: &str) -> String {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/http/fixtures").join(name).display().to_string()
}

pub fn tls_setting() -> String {
    format!("tls = {{ cert = '{}', key = '{}' }}", fixture("localhost.crt"), fixture("localhost.key"))
}

/// Pays over HTTP/2, with the session split over two cookie lines.
async fn pay_over_http2(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Reply {
    let handshake = hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.unwrap();
    tokio::spawn(connection);
    let request = Request::post("https://api.test/pay").header("idempotency-key", "k");
    let request = request.header("content-type", "application/json").header("cookie", "a=1").header("cookie", "sid=2");
    Reply::read(sender.send_request(request.body(Body::from(r#"{"amount":100}"#)).unwrap()).await.unwrap())
        .await
        .unwrap()
}

#[tokio::test]
async fn a_request_is_the_same_over_http_2_and_1() {
    let rig = gateway("caller = 'cookie:sid'\ntenant = 'host'").await;
    soon(pay_over_http2(TcpStream::connect(rig.address).await.unwrap())).await.ran(201);
    assert_eq!([rig.app.got("host"), rig.app.got("cookie")], ["api.test", "a=1; sid=2"]);
    assert_eq!(rig.app.last().uri(), "/pay");
    rig.post().with("cookie", "sid=2").await.replayed(201);
}

#[tokio::test]
async fn the_listener_speaks_tls_and_offers_http_2() {
    let rig = gateway(&format!("caller = 'cookie:sid'\n{}", tls_setting())).await;
    assert!(soon(rig.post().attempt()).await.is_err());
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(fixture("localhost.crt")).unwrap()).unwrap();
    let builder = rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let mut config =
        builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let (connector, stream) =
        (tokio_rustls::TlsConnector::from(Arc::new(config)), TcpStream::connect(rig.address).await);
    let stream = soon(connector.connect("localhost".try_into().unwrap(), stream.unwrap())).await.unwrap();
    assert_eq!(stream.get_ref().1.alpn_protocol(), Some(&b"h2"[..]));
    soon(pay_over_http2(stream)).await.ran(201);
    assert_eq!(rig.app.got("x-forwarded-proto"), "https");
}
