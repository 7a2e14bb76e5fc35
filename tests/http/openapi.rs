//! Routes from OpenAPI documents.

use std::path::Path;

use crate::app::{App, closed_port};
use crate::rig::{Front, Rig, assert_has, file, settings, until};

cases! {
    the_first_source_that_speaks_wins,
    a_declared_name_is_an_alias,
    servers_give_the_prefix,
    what_no_route_uses_never_matters,
    newer_notations_keep_their_routes_required,
    a_fault_stops_start_up_and_is_named,
    a_url_that_is_down_never_means_that_nothing_is_required,
}

const DOCUMENT: &str = r##"
openapi: 3.1.0
servers: [{ url: "https://api.test/v1/" }]
x-templates:
  strict: &strict { x-dt-idempotent: required }
components:
  parameters:
    Key: { name: IDEMPOTENCY-KEY, in: header, required: true }
    Indirect: { $ref: "#/components/parameters/Key" }
  schemas:
    Tree: { maximum: .inf, items: { $ref: "#/components/schemas/Tree" } }
  pathItems:
    Shared: { post: *strict }
paths:
  /marked:
    post: { <<: *strict, responses: { 201: { description: Made } } }
    get: *strict
  /marked-optional:
    post: { x-dt-idempotent: optional, parameters: [$ref: "#/components/parameters/Key"] }
  /declared/{id}:
    parameters: [$ref: "#/components/parameters/Indirect"]
    post: {}
    put: { parameters: [{ name: Idempotency-Key, in: header }] }
  /declared/search: { post: {} }
  /alias: { post: { parameters: [{ name: x-idempotency-key, in: header, required: true }] } }
  /query: { post: { parameters: [{ name: Idempotency-Key, in: query, required: true }] } }
  /shared: { $ref: "#/components/pathItems/Shared" }
  /relaxed: { post: *strict }
  /tuned: { post: *strict }
  /versioned:
    post:
      <<: *strict
      servers:
        - url: "https://{host}/{version}"
          variables: { host: { default: api.test }, version: { default: v2, enum: [v2, v3] } }
        - url: /beta
"##;

async fn with_document(front: Front, more: &str) -> Rig {
    let path = file(format!("\u{feff}{}", DOCUMENT.replace('\n', "\r\n")));
    Rig::start(front, &format!("openapi = '{}'\n{more}", path.display())).await
}

async fn check(rig: &Rig, required: &[&str], optional: &[&str]) {
    for (lines, status) in [(required, 400), (optional, 201)] {
        for line in lines {
            assert_eq!(rig.call(line).await.status, status, "{line}");
        }
    }
}

async fn the_first_source_that_speaks_wins(front: Front) {
    let routes = "route = [{ path = '/v1/relaxed', level = 'optional' }, { path = '/v1/tuned', lease = '5s' }]";
    let required = ["POST /v1/marked", "POST /v1/declared/7", "POST /v1/alias", "POST /v1/shared", "POST /v1/tuned"];
    let optional = [
        "GET /v1/marked",
        "PUT /v1/marked",
        "POST /v1/marked-optional",
        "PUT /v1/declared/7",
        "POST /v1/declared/search",
        "POST /v1/query",
        "POST /v1/relaxed",
    ];
    check(&with_document(front, routes).await, &required, &optional).await;
}

async fn a_declared_name_is_an_alias(front: Front) {
    let rig = with_document(front, "").await;
    let call = rig.call("POST /v1/alias");
    call.clone().with("x-idempotency-key", "k").await.ran(201);
    call.clone().key("k").await.replayed(201);
    call.key("k").with("x-idempotency-key", "other").await.refused(400, "idempotency_key_invalid");
    rig.call("POST /v1/marked").with("x-idempotency-key", "k").await.refused(400, "idempotency_key_required");
}

async fn servers_give_the_prefix(front: Front) {
    let required = ["POST /v1/marked", "POST /v2/versioned", "POST /v3/versioned", "POST /beta/versioned"];
    check(&with_document(front, "").await, &required, &["POST /marked", "POST /v1/versioned"]).await;
    check(&with_document(front, "openapi-prefix = 'api/'").await, &["POST /api/marked"], &required).await;
    check(&with_document(front, "openapi-prefix = ''").await, &["POST /marked"], &required).await;
}

async fn a_fault_stops_start_up_and_is_named(front: Front) {
    let post = |operation: &str| format!("openapi: 3.0.3\npaths:\n  /pay:\n    post: {operation}\n");
    let faults: [(String, &[&str]); 11] = [
        (post("{ operationId: pay, x-dt-idempotent: always }"), &["POST /pay (pay)", "\"always\"", "`required`"]),
        (post("{ x-dt-idempotent: true }"), &["POST /pay", "true"]),
        (post("{ parameters: [$ref: '#/nothing'] }"), &["POST /pay", "#/nothing"]),
        (post("{ parameters: [$ref: 'other.yaml#/Key'] }"), &["other.yaml", "bundle"]),
        (post("{ parameters: [$ref: '#/a'] }") + "a: { $ref: '#/b' }\nb: { $ref: '#/a' }", &["cycle"]),
        (post("{ parameters: [{ name: Idempotency-Key, in: header, required: 'maybe' }] }"), &["true or false"]),
        (post("{ servers: [url: api.test/v1] }"), &["api.test/v1", "openapi-prefix"]),
        (post("*nowhere"), &["YAML", "line 4"]),
        ("{\n\"openapi\": \"3.0.0\",\n}".into(), &["JSON", "line 3"]),
        ("swagger: '2.0'\npaths: {}".into(), &["OpenAPI 3"]),
        (String::new(), &["OpenAPI 3"]),
    ];
    for (text, words) in faults {
        let path = file(text);
        let message = Rig::refusal(front, &format!("openapi = '{}'", path.display())).await;
        assert_has(&message, words);
        assert_has(&message, &[path.to_str().unwrap()]);
    }
    assert_has(&Rig::refusal(front, "openapi = 'missing.yaml'").await, &["missing.yaml"]);
}

async fn a_url_that_is_down_never_means_that_nothing_is_required(front: Front) {
    let (port, address) = closed_port();
    let config = format!("openapi = 'http://{address}/openapi'\nroute = [{{ path = '/own', level = 'optional' }}]");
    let rig = Rig::start(front, &config).await;
    rig.call("POST /v1/marked").await.refused(503, "idempotency_routes_unavailable");
    check(&rig, &[], &["GET /v1/marked", "POST /own"]).await;
    rig.post().await.ran(201);

    let server = App::default();
    server.will("<html>Starting up</html>");
    server.will(DOCUMENT);
    tokio::spawn(axum::serve(port.listen(8).unwrap(), server.router()).into_future());
    until(async || rig.call("POST /v1/marked").await.status != 503).await;
    check(&rig, &["POST /v1/marked"], &["POST /v1/query"]).await;
}

async fn what_no_route_uses_never_matters(front: Front) {
    let yaml = "openapi: 3.1.0\npaths: { /pay: { post: { x-dt-idempotent: required, x-minimum: -9223372036854775809 } } }\n\
                x-more: { 1: a, [2]: b, null: 340282366920938463463374607431768211456, c: !!binary aGk=, d: !Ref e }";
    let json = r#"{"openapi": "3.1.0", "x-huge": [1e999, "\ud800"],
                   "paths": {"/pay": {"post": {"x-dt-idempotent": "required", "x-maximum": 1e999}}}}"#;
    for document in [yaml, json].map(file) {
        check(&Rig::start(front, &format!("openapi = '{}'", document.display())).await, &["POST /pay"], &[]).await;
    }
}

async fn newer_notations_keep_their_routes_required(front: Front) {
    let document = r#"
openapi: 3.2.0
servers: [{ url: ./ }, { url: ../v2 }]
paths:
  /pay: { post: { x-dt-idempotent: required }, additionalOperations: { COPY: { x-dt-idempotent: required } } }
  /files/{proxy+}: { x-amazon-apigateway-any-method: { x-dt-idempotent: required } }
"#;
    let host = crate::app::serve(axum::Router::new().fallback(move || async move { document })).await;
    let rig = Rig::start(front, &format!("openapi = 'http://{host}/api/openapi.json'")).await;
    let required = ["POST /api/pay", "POST /v2/pay", "COPY /api/pay", "PUT /api/files/a/b"];
    check(&rig, &required, &["POST /other/pay", "GET /api/files/a"]).await;
}

async fn table(document: &Path, more: &str) -> onceward::RouteTable {
    let config = format!("upstream = 'http://127.0.0.1:1'\nopenapi = '{}'\n{more}", document.display());
    settings(&config).check().await.unwrap()
}

#[tokio::test]
async fn the_table_shows_what_a_request_would_get() {
    let routes = "route = [{ path = '/v1/relaxed', method = 'POST', level = 'off', on-unknown = 'hold' }]";
    let printed = table(&file(DOCUMENT), routes).await.to_string();
    let squeezed = printed.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    let rows = [
        "POST /v1/relaxed off configuration hold api-key\n",
        "POST /v1/marked required x-dt-idempotent rerun api-key\n",
        "PUT /v1/declared/{id} optional header parameter",
        "POST /v1/query optional default",
        "8 required, 2 optional, 1 off (12 operations",
    ];
    assert_has(&squeezed, &rows);
}

#[tokio::test]
async fn real_documents_load() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/openapi");
    if !folder.exists() {
        return eprintln!("skipped: {} is absent", folder.display());
    }
    let documents = [
        ("adyen-checkout-v71.json", (28, 0, 22), " /v71/payments "),
        ("agentic-checkout.yaml", (5, 4, 0), " /checkout_sessions "),
    ];
    for (name, counts, path) in documents {
        let table = table(&folder.join(name), "").await;
        assert_eq!((table.operations(), table.required(), table.optional()), counts, "{name}");
        assert_has(&table.to_string(), &[path]);
    }
}
