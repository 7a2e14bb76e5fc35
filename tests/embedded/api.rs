//! The store API, as JSON over a socket.

use serde_json::{Value, json};

use crate::harness::{Cluster, TOKEN, eventually, json, request};

struct Api(Cluster);

impl Api {
    async fn start(size: usize) -> Self {
        Self(Cluster::embed(size).await)
    }

    /// Sends `fields` for the caller `c`, the key `k` and the fingerprint `f`, unless it names others.
    async fn post(&self, node: usize, call: &str, fields: Value) -> (u16, Value) {
        let mut body = json!({"caller": "c", "key": "k", "fingerprint": "f"});
        body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let (status, body) =
            request(self.0.api_address(node), &format!("POST /v1/{call}"), TOKEN, &body.to_string()).await;
        (status, json(&body))
    }

    async fn ok(&self, node: usize, call: &str, fields: Value) -> Value {
        let (status, body) = self.post(node, call, fields).await;
        assert_eq!(status, 200, "{body}");
        body
    }

    async fn refusal(&self, call: &str, fields: Value) -> String {
        let (status, body) = self.post(0, call, fields).await;
        format!("{status} {}: {}", body["code"].as_str().unwrap(), body["detail"].as_str().unwrap())
    }
}

#[tokio::test]
async fn a_key_is_claimed_on_one_node_completed_on_another_and_replayed_on_the_third() {
    let api = Api::start(3).await;
    assert_eq!(api.ok(0, "lookup", json!({})).await["state"], "absent");
    let grant = api.ok(0, "claim", json!({"holder": "h1"})).await;
    assert_eq!(
        (&grant["outcome"], &grant["attempt"], &grant["lease_ms"]),
        (&json!("claimed"), &json!(1), &json!(120_000))
    );
    assert_eq!(api.ok(1, "claim", json!({"holder": "h1"})).await, grant, "the same holder gets the same grant");
    assert!(api.refusal("claim", json!({"holder": "h2"})).await.starts_with("409 idempotency_in_flight"));
    assert!(api.refusal("claim", json!({"fingerprint": "g"})).await.starts_with("422 idempotency_key_reused"));
    assert_eq!(api.ok(2, "claim", json!({"caller": "d"})).await["outcome"], "claimed");

    api.ok(2, "renew", json!({"token": grant["token"], "lease_ms": 900_000})).await;
    let status = api.ok(1, "lookup", json!({})).await;
    assert!(
        status["state"] == "in_flight"
            && status["id"] == grant["id"]
            && status["lease_left_ms"].as_u64() > Some(800_000)
    );

    let response = json!({"status": 500, "headers": [["b", "2"], ["a", "é"], ["b", "1"]], "body": "//4A"});
    assert_eq!(api.ok(1, "complete", json!({"token": grant["token"], "response": response})).await, json!({}));
    api.ok(0, "complete", json!({"token": grant["token"], "response": {"status": 200}})).await;
    assert_eq!(api.ok(2, "claim", json!({})).await, json!({"outcome": "replay", "response": response}));
}

#[tokio::test]
async fn a_replaced_holder_can_neither_complete_nor_release() {
    let api = Api::start(1).await;
    let old = api.ok(0, "claim", json!({"lease_ms": 1})).await;
    let new = api.ok(0, "claim", json!({"wait_ms": 30_000})).await;
    assert!(new["attempt"] == 2 && new["id"] == old["id"] && new["fence"].as_u64() > old["fence"].as_u64());
    for call in ["complete", "release", "renew"] {
        let refusal = api.refusal(call, json!({"token": old["token"], "response": {"status": 200}})).await;
        assert!(refusal.starts_with("409 idempotency_claim_lost"), "{refusal}");
    }
    for _ in 0..2 {
        api.ok(0, "release", json!({"token": new["token"]})).await;
    }
    assert!(api.refusal("claim", json!({"fingerprint": "g"})).await.starts_with("422"), "it was taken over once");
    assert_eq!(api.ok(0, "claim", json!({})).await["attempt"], 2);
}

#[tokio::test]
async fn an_idle_cluster_expires_a_key_and_frees_its_memory() {
    let api = Api::start(3).await;
    let grant = api.ok(0, "claim", json!({"retention_ms": 300})).await;
    api.ok(0, "complete", json!({"token": grant["token"], "response": {"status": 201}})).await;
    eventually(async || (api.0.status(1).await["keys"]["expired"] == 1).then_some(())).await;
    assert!(api.refusal("claim", json!({})).await.starts_with("409 idempotency_key_expired"));
    assert_eq!(api.0.status(1).await["keys"]["completed"], 0);
}

#[tokio::test]
async fn bad_input_is_refused_with_its_cause_and_changes_nothing() {
    let api = Api::start(1).await;
    let token = api.ok(0, "claim", json!({})).await["token"].clone();
    let complete = |response: Value| ("complete", json!({"token": token, "response": response}));
    for ((call, fields), expected) in [
        (("claim", json!({"key": "a b"})), "400 idempotency_key_invalid"),
        (("claim", json!({"caller": ""})), "`caller` is empty"),
        (("claim", json!({"holder": ""})), "`holder` is empty"),
        (("claim", json!({"fingerprint": null})), "missing field `fingerprint`"),
        (("claim", json!({"lease": 5})), "unknown field `lease`"),
        (("claim", json!({"lease_ms": 0})), "from 1 ms to 10 years"),
        (("claim", json!({"retention_ms": u64::MAX})), "from 1 ms to 10 years"),
        (("claim", json!({"on_unknown": "retry"})), "expected `rerun` or `hold`"),
        (("release", json!({"token": "nonsense"})), "409 idempotency_claim_lost"),
        (complete(json!({"status": 200, "body": "not base64"})), "`response.body` is not base64"),
        (complete(json!({"status": 200, "headers": {"a": "b"}})), "response.headers: invalid type"),
        (complete(json!({"status": 20})), "from 100 to 999"),
        (complete(json!({"status": 200, "body": "AAAA".repeat(87_382)})), "413 idempotency_request_too_large"),
        (complete(json!({"status": 200, "headers": [["a", "v".repeat(65_536)]]})), "413 idempotency_request_too_large"),
    ] {
        let refusal = api.refusal(call, fields).await;
        assert!(refusal.contains(expected), "{refusal}");
    }
    let with_bom = "\u{feff}{\"caller\": \"c\",\r\n \"key\": \"k\"}\r\n";
    assert_eq!(json(&request(api.0.api_address(0), "POST /v1/lookup", TOKEN, with_bom).await.1)["state"], "in_flight");
}

#[tokio::test]
async fn every_documented_call_exists_and_needs_the_token_unless_it_says_not() {
    let api = Api::start(1).await;
    let document = json(&request(api.0.api_address(0), "GET /openapi.json", TOKEN, "").await.1);
    let paths = document["paths"].as_object().unwrap();
    assert!(paths.len() > 15);
    for (path, methods) in paths {
        for (method, operation) in methods.as_object().unwrap() {
            let line = format!("{} {}", method.to_uppercase(), path.replace(['{', '}'], ""));
            let is_open = operation.get("security").is_some();
            assert_eq!(
                request(api.0.api_address(0), &line, "wrong", "").await.0,
                if is_open { 200 } else { 401 },
                "{line}"
            );
            assert!([200, 400, 409].contains(&request(api.0.api_address(0), &line, TOKEN, "").await.0), "{line}");
        }
    }
}
