//! Draining, reloading and stopping.

use std::time::Duration;

use tokio::net::TcpStream;

use crate::app::{App, serve};
use crate::client::Raw;
use crate::rig::{Front, HOUR, Rig, settings, soon, until};

cases! {
    draining_waits_for_a_run_whose_client_has_gone,
    draining_gives_up_at_its_deadline,
}

async fn draining_waits_for_a_run_whose_client_has_gone(front: Front) {
    let rig = Rig::start(front, "").await;
    let (run, client) = (rig.app.stall(), rig.post().spawn());
    rig.app.has_run(1).await;
    client.abort();
    let mut draining = Box::pin(rig.drain(HOUR));
    assert!(tokio::time::timeout(Duration::from_millis(200), &mut draining).await.is_err());
    run.answer("paid");
    assert!(draining.await);
}

async fn draining_gives_up_at_its_deadline(front: Front) {
    let rig = Rig::start(front, "").await;
    let (_run, _client) = (rig.app.stall(), tokio::spawn(rig.post().attempt()));
    rig.app.has_run(1).await;
    assert!(!rig.drain(Duration::from_millis(50)).await);
}

#[tokio::test]
async fn a_draining_gateway_answers_open_requests_and_takes_no_more() {
    let rig = Rig::start(Front::Gateway, "").await;
    let mut idle = Raw::open(rig.address, "GET / HTTP/1.1\r\nhost: a\r\n\r\n").await;
    idle.expect(201).await;
    let _silent = Raw::open(rig.address, "").await;
    let (run, client) = (rig.app.stall(), rig.call("GET /").spawn());
    rig.app.has_run(2).await;
    let meanwhile = async {
        idle.closed().await;
        until(async || TcpStream::connect(rig.address).await.is_err()).await;
        run.answer("done");
        assert_eq!(client.await.unwrap().ran(200).body, "done");
    };
    assert!(soon(async { tokio::join!(rig.drain(HOUR), meanwhile) }).await.0);
}

#[tokio::test]
async fn a_reload_applies_at_once_and_a_bad_one_not_at_all() {
    let app = App::default();
    let upstream = serve(app.router()).await;
    let rig = Rig::before(upstream, "caller = ['api-key', 'header:x-user']").await;
    let reload =
        async |toml: &str| rig.gateway().reload(settings(&format!("upstream = 'http://{upstream}'\n{toml}"))).await;
    let pay = rig.post().with("x-user", "1");
    let (run, first) = (app.stall(), pay.clone().spawn());
    app.has_run(1).await;
    rig.call("POST /pay").await.ran(201);

    reload("caller = ['header:X-User', 'api-key']\nroute = [{ path = '/pay', level = 'required' }]").await.unwrap();
    reload("openapi = 'missing.yaml'").await.unwrap_err();
    rig.call("POST /pay").await.refused(400, "idempotency_key_required");
    run.answer("paid");
    first.await.unwrap().ran(200);
    pay.await.replayed(200);
}

#[tokio::test]
async fn dropping_a_gateway_closes_its_connections() {
    let rig = Rig::start(Front::Gateway, "").await;
    let (_run, address) = (rig.app.stall(), rig.address);
    let mut client = Raw::open(address, "GET / HTTP/1.1\r\nhost: a\r\n\r\n").await;
    until(async || rig.app.runs() == 1).await;
    drop(rig);
    assert_eq!(soon(client.head()).await, "");
}
