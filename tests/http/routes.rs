//! Which requests need a key, which may have one, and which never use one.

use crate::client::Raw;
use crate::rig::{Front, Rig};

cases! {
    writes_take_a_key_and_reads_never_do,
    a_required_route_refuses_before_it_reads_the_body,
    no_spelling_gets_past_required,
    an_off_route_ignores_keys,
    the_most_specific_route_wins,
    a_route_keeps_its_settings_under_another_spelling,
    a_request_without_a_key_needs_no_store_and_is_untouched,
    a_clients_copies_of_our_headers_are_dropped,
}

async fn writes_take_a_key_and_reads_never_do(front: Front) {
    let rig = Rig::start(front, "route = [{ path = '/pay', level = 'required' }]").await;
    for method in ["POST", "PUT", "PATCH", "DELETE"] {
        let call = rig.call(&format!("{method} /other"));
        call.clone().await.ran(201);
        call.clone().key(method).await.ran(201);
        call.key(method).await.replayed(201);
        rig.call(&format!("{method} /pay")).await.refused(400, "idempotency_key_required");
    }
    for method in ["GET", "HEAD", "OPTIONS"] {
        for key in ["k", "k", "not a key"] {
            rig.call(&format!("{method} /pay")).key(key).without("authorization").await.ran(201);
        }
    }
}

async fn a_required_route_refuses_before_it_reads_the_body(front: Front) {
    let rig = Rig::start(front, "route = [{ path = '/pay', level = 'required' }]").await;
    for expect in ["", "expect: 100-continue\r\n"] {
        let request = format!("POST /pay HTTP/1.1\r\nhost: a\r\ncontent-length: 99999999\r\n{expect}\r\n");
        assert!(Raw::open(rig.address, &request).await.expect(400).await.contains("idempotency_key_required"));
    }
    assert_eq!(rig.app.runs(), 0);
}

async fn no_spelling_gets_past_required(front: Front) {
    let routes = "route = [
        { path = '/v1/{account}/pay', method = 'post', level = 'required' },
        { path = '/v1/{account}', method = 'DELETE', level = 'required' },
        { path = '/v1/test/pay', level = 'off' },
        { path = '/hooks/{*rest}', level = 'off' },
        { path = '/{*rest}', level = 'optional' },
    ]";
    let rig = Rig::start(front, routes).await;
    let targets = [
        "/v1/a/pay/",
        "//v1//a///pay",
        "/v1/./a/pay",
        "/v1/a/x/../pay",
        "/../v1/a/pay",
        "/v1/a/x/%2e%2E/pay",
        "/v1/a/%70ay",
        "/V1/a/PAY",
        "/v1/a%2Fpay",
        "/v1/a%2Fb/pay",
        "/v1/a%2Fb/Pay/",
        "/v1/../pay",
        "/v1//pay",
        "/v1\\a%5cpay",
        "/v1/a/pay;jsessionid=1",
        "/v1/a/pay?x=/y",
        "/v1/a/pay#fragment",
        "/hooks/../v1/a/pay",
        "/hooks/..;/v1/a/pay",
        "/v1/TEST/pay",
        "http://api.test/v1/a/pay",
    ];
    let lines = targets.iter().map(|target| format!("POST {target} HTTP/1.1"));
    let others = ["post /v1/a/pay HTTP/1.1", "POST /v1/a HTTP/1.1\r\nx-http-method-override: delete"];
    for line in lines.chain(others.map(String::from)) {
        let head = Raw::open(rig.address, &format!("{line}\r\nhost: a\r\n\r\n")).await.head().await;
        assert!(head.contains("idempotency_key_required"), "{line}: {head}");
    }
    assert_eq!(rig.app.runs(), 0);
    for line in ["POST /v1/test/pay", "POST /v1/a/payments", "PUT /v1/a/pay", "POST /v1/a/pay/x", "POST /hooks/a/pay"] {
        rig.call(line).await.ran(201);
    }
}

async fn an_off_route_ignores_keys(front: Front) {
    let rig = Rig::start(front, "route = [{ path = '/pay', level = 'off' }]").await;
    for key in ["k", "k", "not a key"] {
        rig.post().key(key).await.ran(201);
        assert_eq!((rig.app.got("idempotency-key").as_str(), rig.app.got("idempotency-id").as_str()), (key, ""));
    }
}

async fn the_most_specific_route_wins(front: Front) {
    let routes = "route = [
        { path = '/{*rest}', level = 'required' },
        { path = '/files/{name}', level = 'optional' },
        { path = '/files/{name}.{kind}:sign', level = 'required' },
        { path = '/files/final', lease = '1m' },
    ]";
    let rig = Rig::start(front, routes).await;
    for (path, status) in [("/", 400), ("/files/a", 201), ("/files/a.b:sign", 400), ("/files/final", 201)] {
        assert_eq!(rig.call(&format!("POST {path}")).await.status, status, "{path}");
    }
}

async fn a_route_keeps_its_settings_under_another_spelling(front: Front) {
    let rig = Rig::start(front, "route = [{ path = '/secrets', store-body = false }]").await;
    for path in ["/Secrets/", "/x/../secrets"] {
        let call = rig.call(&format!("POST {path}")).key(path);
        call.clone().await.ran(201);
        assert_eq!(call.await.replayed(201).header("idempotency-body-omitted"), "true");
    }
}

async fn a_request_without_a_key_needs_no_store_and_is_untouched(front: Front) {
    let rig = Rig::start(front, "max-request = 4").await;
    rig.clock.set_available(false);
    rig.app.will([("set-cookie", "a=1")]);
    let call = rig.call("POST /a/../b%2f?z=1&a=%41").without("authorization").with("accept-encoding", "br");
    assert_eq!(call.json("{ not json").await.ran(200).header("set-cookie"), "a=1");
    assert_eq!(rig.app.last().uri(), "/a/../b%2f?z=1&a=%41");
    assert_eq!(rig.app.last().body(), "{ not json");
    assert_eq!(rig.app.got("accept-encoding"), "br");
}

async fn a_clients_copies_of_our_headers_are_dropped(front: Front) {
    let rig = Rig::start(front, "route = [{ path = '/off', level = 'off' }]").await;
    let names = ["idempotency-id", "idempotency-attempt", "idempotency-fence", "idempotency_id"];
    for call in [rig.call("GET /"), rig.call("POST /"), rig.call("POST /off").key("k"), rig.post()] {
        names.iter().fold(call, |call, name| call.add(name, "forged").add(name, "forged")).await.ran(201);
        assert!(names.iter().all(|name| !rig.app.got(name).contains("forged")));
    }
    let id = rig.app.got("idempotency-id");
    assert!(id.len() >= 32 && id.bytes().all(|digit| digit.is_ascii_hexdigit()), "{id}");
}
