//! That no caller and no route can take all the runs, all the buffer memory or all the store.

use std::io::Write;

use http_body_util::Empty;
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;

use crate::app::{live_body, status};
use crate::client::Call;
use crate::rig::{Front, Rig, until};

cases! {
    a_hung_route_leaves_runs_for_the_others,
    stalled_uploads_leave_memory_for_other_callers,
    strangers_404s_hold_at_most_half_of_the_store,
}

const OVERLOADED: &str = "idempotency_overloaded";

/// Starts runs that never end, until one is refused. Returns how many ran.
async fn hang(rig: &Rig, call: impl Fn(usize) -> Call) -> usize {
    for started in 0..100 {
        let (run, before) = (rig.app.stall(), rig.app.runs());
        let mut client = call(started).spawn();
        tokio::select! {
            () = rig.app.has_run(before + 1) => std::mem::forget(run),
            refusal = &mut client => {
                refusal.unwrap().refused(503, OVERLOADED);
                run.answer((status(201), "for the next run"));
                return started;
            }
        }
    }
    panic!("runs have no bound")
}

async fn a_hung_route_leaves_runs_for_the_others(front: Front) {
    let rig = Rig::start(front, "limits.runs = 20").await;
    let export = |n: usize| rig.call(&format!("POST /orders/{n}/export")).key(n.to_string());
    export(1000).await.ran(201);
    assert_eq!(hang(&rig, export).await, 10);
    rig.post().await.ran(201);
    assert_eq!(hang(&rig, |n| export(n).with("authorization", format!("Bearer {n}"))).await, 5);
    rig.post().key("another").await.ran(201);
    export(1000).await.replayed(201);
}

#[tokio::test]
async fn a_hung_route_without_keys_leaves_runs_for_the_others() {
    let rig = Rig::start(Front::Gateway, "limits.runs = 20").await;
    assert_eq!(hang(&rig, |_| rig.call("GET /report")).await, 15);
    rig.post().await.ran(201);
    rig.call("GET /").await.ran(201);
}

async fn stalled_uploads_leave_memory_for_other_callers(front: Front) {
    let rig = Rig::start(front, "max-request = '64KiB'\nlimits.buffer-memory = '256KiB'").await;
    let mut uploads = tokio::task::JoinSet::new();
    let mut writers = Vec::new();
    for key in 0..80 {
        let (writer, body) = live_body();
        writer.send(Ok(vec![b' '; 4096].into())).await.unwrap();
        uploads.spawn(rig.post().key(key.to_string()).stream(body));
        writers.push(writer);
    }
    for _ in 64..80 {
        assert_eq!(uploads.join_next().await.unwrap().unwrap().unwrap().status(), 503);
    }
    let bob = rig.post().with("authorization", "Bearer bob");
    bob.clone().await.ran(201);
    bob.await.replayed(201);
}

async fn strangers_404s_hold_at_most_half_of_the_store(front: Front) {
    let rig = Rig::start(front, "route = [{ path = '/hold', on-unknown = 'hold' }]").await;
    rig.clock.set_memory_limit(256 << 10);
    let stranger =
        |path: &str, n: usize| rig.call(&format!("POST {path}")).key("k").with("authorization", format!("Bearer {n}"));
    for n in 0..80 {
        rig.app.will((status(404), "x".repeat(4000)));
        stranger("/nowhere", n).await.ran(404);
    }
    stranger("/nowhere", 0).await.replayed(404);
    stranger("/nowhere", 79).await.ran(201);
    for (path, code) in [("/hold", 404), ("/pay", 402)] {
        rig.app.will(status(code));
        stranger(path, code.into()).await.ran(code);
        stranger(path, code.into()).await.replayed(code);
    }
}

/// Replays Alice's key on many HTTP/2 streams, reads none, and returns the responses that are not refusals.
async fn replay_without_reading(rig: &Rig) -> Vec<http::Response<Incoming>> {
    let mut http = hyper::client::conn::http2::Builder::new(TokioExecutor::new());
    let stream = TokioIo::new(TcpStream::connect(rig.address).await.unwrap());
    let (mut sender, connection) = http.initial_stream_window_size(1024).handshake(stream).await.unwrap();
    tokio::spawn(connection);
    let mut unread = Vec::new();
    for _ in 0..200 {
        let request = http::Request::post("http://api.test/pay").header("authorization", "Bearer alice");
        let request = request.header("idempotency-key", "k").body(Empty::<bytes::Bytes>::new()).unwrap();
        let response = sender.send_request(request).await.unwrap();
        if response.status() == 503 {
            break;
        }
        unread.push(response);
    }
    unread
}

#[tokio::test]
async fn replays_that_are_not_read_and_their_decoders_share_the_buffer_memory() {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&vec![b'a'; 20 << 20]).unwrap();
    for (coding, body) in [("identity", vec![b'a'; 250_000]), ("gzip", gzip.finish().unwrap())] {
        let rig = Rig::start(Front::Gateway, "max-request = '1MiB'\nlimits.buffer-memory = '4MiB'").await;
        let pay = rig.call("POST /pay").key("k").with("accept-encoding", "gzip");
        rig.app.will(([("content-encoding", coding)], body));
        pay.clone().await.ran(200);

        let unread = replay_without_reading(&rig).await;
        assert!((5..=16).contains(&unread.len()), "{coding}: {} replays are held", unread.len());
        pay.clone().with("authorization", "Bearer bob").await.ran(201);
        pay.clone().with("authorization", "Bearer bob").await.replayed(201);
        drop(unread);
        until(async || pay.clone().await.status == 200).await;
    }
}
