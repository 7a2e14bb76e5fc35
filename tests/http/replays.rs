//! What a replay holds.

use std::io::Write;

use axum::response::AppendHeaders;
use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use onceward::StoredResponse;

use crate::app::status;
use crate::rig::{Front, Rig};

cases! {
    a_replay_has_the_first_status_headers_and_bytes,
    a_compressed_body_is_decoded_for_a_client_that_cannot_take_it,
    a_body_over_256_kb_is_replayed_as_a_pointer,
    a_pointer_gives_what_is_known_of_the_resource,
    a_route_can_keep_bodies_out_of_the_store,
    an_oversized_header_does_not_lose_the_result,
    a_body_that_a_full_store_dropped_is_replayed_as_a_pointer,
}

const JSON: (&str, &str) = ("content-type", "application/json");

fn gzip(text: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text).unwrap();
    encoder.finish().unwrap()
}

async fn a_replay_has_the_first_status_headers_and_bytes(front: Front) {
    let rig = Rig::start(front, "").await;
    let kept = [("location", "/pay/1"), ("link", "<b>"), ("etag", "\"1\""), ("link", "<a>"), ("link", "<b>")];
    let dropped = [
        ("set-cookie", "session=1"),
        ("www-authenticate", "Basic"),
        ("connection", "x-hop"),
        ("x-hop", "1"),
        ("keep-alive", "timeout=5"),
    ];
    let date = "Mon, 01 Jan 2001 00:00:00 GMT";
    rig.app.will((status(201), AppendHeaders(kept), dropped, [("date", date)], &b"\xff\xfe\x00"[..]));
    let first = rig.post().await.ran(201);
    assert_eq!((first.header("set-cookie"), first.header("date")), ("session=1".into(), date.into()));

    let replay = rig.post().await.replayed(201);
    assert_eq!(replay.body, &b"\xff\xfe\x00"[..]);
    let headers = ["location", "etag", "link", "content-length"].map(|name| replay.header(name));
    assert_eq!(headers, ["/pay/1", "\"1\"", "<b>|<a>|<b>", "3"]);
    assert_eq!(dropped.map(|(name, _)| replay.header(name)), [""; 5]);
    assert_ne!(replay.header("date"), date);
}

async fn a_compressed_body_is_decoded_for_a_client_that_cannot_take_it(front: Front) {
    let rig = Rig::start(front, "").await;
    let (text, long) = (&br#"{"id":7}"#[..], vec![b'a'; 1 << 20]);
    let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
    zlib.write_all(text).unwrap();
    let brotli = hex::decode("8b03807b226964223a377d03").unwrap();
    let bodies = [
        ("gzip", gzip(text), text),
        ("GZIP", gzip(&long), &long),
        ("deflate", zlib.finish().unwrap(), text),
        ("br,gzip", gzip(&brotli), text),
        ("br", brotli, text),
        ("zstd", hex::decode("28b52ffd20084100007b226964223a377d").unwrap(), text),
    ];
    for (coding, coded, plain) in bodies {
        let call = rig.post().key(coding);
        rig.app.will(([("content-encoding", coding), ("content-digest", "sha-256=:x:")], coded.clone()));
        call.clone().with("accept-encoding", coding).await.ran(200);
        assert_eq!(rig.app.got("accept-encoding"), coding);
        for accepted in [coding, "*"] {
            let replay = call.clone().with("accept-encoding", accepted).await.replayed(200);
            assert_eq!((replay.header("content-encoding").as_str(), &replay.body[..]), (coding, &coded[..]));
        }
        let refusing = call.clone().with("accept-encoding", format!("*, {coding};q=0"));
        for call in [refusing, call.clone().with("accept-encoding", "identity"), call] {
            let replay = call.await.replayed(200);
            assert!(replay.body == plain, "{coding}");
            assert_eq!([replay.header("content-encoding"), replay.header("content-digest")], ["", ""]);
        }
    }
}

async fn a_body_over_256_kb_is_replayed_as_a_pointer(front: Front) {
    let rig = Rig::start(front, "").await;
    for size in [262_144, 262_145, 5_000_000] {
        let start = r#"{"user":{"id":"u"},"id":"pay_1","rest":""#;
        let body = format!("{start}{}\"}}", "x".repeat(size - start.len() - 2));
        let headers = [("content-type", "application/a+json"), ("location", "/pay/1"), ("digest", "x"), ("x-a", "1")];
        rig.app.will((status(201), headers, body.clone()));
        assert!(rig.post().key(size.to_string()).await.ran(201).body == body);
        let replay = rig.post().key(size.to_string()).await.replayed(201);
        let headers = ["idempotency-body-omitted", "content-type", "digest", "x-a"].map(|name| replay.header(name));
        if size == 262_144 {
            assert!(replay.body == body);
            assert_eq!(headers, ["", "application/a+json", "x", "1"]);
        } else {
            assert_eq!(replay.body, r#"{"location":"/pay/1","id":"pay_1"}"#);
            assert_eq!(headers, ["true", "application/json", "", "1"]);
        }
    }
}

async fn a_pointer_gives_what_is_known_of_the_resource(front: Front) {
    let rig = Rig::start(front, "route = [{ path = '/{*all}', store-body = false }]").await;
    let cut_number = format!(r#"{{"pad":"{}","id":123456}}"#, "x".repeat(StoredResponse::MAX_BODY - 18));
    let cases = [
        ("POST /a", vec![JSON, ("content-location", "/c")], r#"{"id":1.50}"#.into(), r#""/c","id":1.50"#),
        ("PUT /a/1?q", vec![JSON], r#"[{"id":1}]"#.into(), r#""/a/1","id":null"#),
        ("PATCH /a/2", vec![JSON], r#"{"id":{"secret":1}}"#.into(), r#""/a/2","id":null"#),
        ("POST /a", vec![("content-type", "text/plain")], r#"{"id":1}"#.into(), r#"null,"id":null"#),
        ("POST /a", vec![JSON, ("content-encoding", "gzip")], gzip(br#"{"id":"z"}"#), r#"null,"id":"z""#),
        ("POST /a", vec![JSON], cut_number.into(), r#"null,"id":null"#),
    ];
    for (key, (line, headers, body, pointer)) in cases.into_iter().enumerate() {
        rig.app.will((AppendHeaders(headers), axum::body::Body::from(body)));
        let call = rig.call(line).key(key.to_string());
        call.clone().await.ran(200);
        let replay = call.await.replayed(200);
        assert_eq!(replay.body, format!(r#"{{"location":{pointer}}}"#));
        assert_eq!(replay.header("content-encoding"), "");
    }
}

async fn a_route_can_keep_bodies_out_of_the_store(front: Front) {
    let rig = Rig::start(front, "route = [{ path = '/pay', store-body = false }]").await;
    rig.app.will(([JSON], r#"{"secret":"hunter2","id":5}"#));
    assert_eq!(rig.post().await.ran(200).json()["secret"], "hunter2");
    assert_eq!(rig.post().await.replayed(200).body, r#"{"location":null,"id":5}"#);
    rig.app.will(status(204));
    rig.post().key("empty").await.ran(204);
    assert_eq!(rig.post().key("empty").await.replayed(204).header("idempotency-body-omitted"), "");
}

async fn an_oversized_header_does_not_lose_the_result(front: Front) {
    let rig = Rig::start(front, "").await;
    rig.app.will(([("x-huge", "x".repeat(70_000)), ("location", "/1".into())], "paid"));
    assert_eq!(rig.post().await.ran(200).header("x-huge").len(), 70_000);
    let replay = rig.post().await.replayed(200);
    assert_eq!([replay.header("x-huge"), replay.header("location")], ["", "/1"]);
    assert_eq!(replay.body, "paid");
}

async fn a_body_that_a_full_store_dropped_is_replayed_as_a_pointer(front: Front) {
    let rig = Rig::start(front, "").await;
    let (run, first) = (rig.app.stall(), rig.post().spawn());
    rig.app.has_run(1).await;
    rig.clock.set_memory_limit(1024);
    run.answer(([("location", "/1")], "x".repeat(200_000)));
    assert_eq!(first.await.unwrap().ran(200).body.len(), 200_000);
    let replay = rig.post().await.replayed(200);
    assert_eq!(replay.header("idempotency-body-omitted"), "true");
    assert_eq!(replay.body, r#"{"location":"/1","id":null}"#);
}
