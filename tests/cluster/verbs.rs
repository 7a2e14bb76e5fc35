//! The verbs that look at a cluster and mend it.

use std::fs;

use serde_json::json;

use crate::harness::{Cluster, Port, TOKEN, fails, onceward, pay, succeeds, until};

/// Starts a payment on a `hold` route and lets it time out. Returns its id.
async fn hold(cluster: &Cluster, key: &str) -> String {
    let headers = [("demo-delay", "10m"), ("authorization", "Bearer sk_1")];
    assert_eq!(pay(&cluster.gateway(0), key, &headers).await.unwrap().refusal(), (504, "upstream_timeout"));
    let show = ["keys", "show", "--key", key, "-H", "Authorization: Bearer sk_1"];
    let held = until("the key is held", async || Some(cluster.ask(0, &show).await).filter(|key| key["held"] == true));
    held.await["id"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn held_keys_are_found_and_settled() {
    let cluster = Cluster::start(3, &["--on-unknown", "hold", "--lease", "2s", "--timeout", "2s"]).await;
    let (undone, done, raw) = tokio::join!(hold(&cluster, "undone"), hold(&cluster, "done"), hold(&cluster, "raw"));
    let retry = async |key| pay(&cluster.gateway(2), key, &[("authorization", "Bearer sk_1")]).await.unwrap();
    assert_eq!(retry("done").await.refusal(), (409, "idempotency_outcome_unknown"));
    assert!(cluster.ledger().await.iter().any(|row| row["idempotencyKey"] == "done" && row["idempotencyId"] == done));
    let stranger = cluster.ask(1, &["keys", "show", "--key", "done", "-H", "Authorization: Bearer sk_2"]).await;
    assert_eq!(stranger["state"], "absent");

    let first = cluster.ask(1, &["keys", "list", "--state", "unknown", "--limit", "2"]).await;
    let rest = succeeds(&mut cluster.verb(1, &["keys", "list", "--after", first["next"].as_str().unwrap()])).await;
    let mut ids = [&undone, &done, &raw];
    ids.sort();
    assert_eq!([&first["keys"][0]["id"], &first["keys"][1]["id"]], [ids[0], ids[1]]);
    assert!(rest.contains(&format!("{}  unknown (held)", ids[2])) && rest.lines().count() == 2, "{rest}");

    succeeds(&mut cluster.verb(1, &["keys", "settle", &undone.to_uppercase(), "--release"])).await;
    let rerun = retry("undone").await;
    assert_eq!((rerun.status, rerun.replayed()), (201, false));
    assert!(cluster.log(1).contains(&undone));

    fs::write(cluster.path("body.json"), "\u{feff}{\"status\":\"recorded\"}").unwrap();
    let complete = || cluster.verb(1, &["keys", "settle", &done, "--complete", "body.json"]);
    fails(&mut complete(), &["--status"]).await;
    succeeds(complete().args(["--status", "201", "-H", "Location: /p/1"])).await;
    let replay = retry("done").await;
    assert_eq!((replay.status, replay.replayed(), &*replay.body), (201, true, &br#"{"status":"recorded"}"#[..]));
    assert_eq!((replay.header("content-type"), replay.header("location")), ("application/json", "/p/1"));
    fails(&mut cluster.verb(1, &["keys", "settle", &done, "--release"]), &["first result stands"]).await;

    fs::write(cluster.path("body.json"), r#"{"status":200}"#).unwrap();
    fails(&mut cluster.verb(1, &["keys", "settle", &raw, "--complete", "body.json"]), &["--status"]).await;
    fs::write(cluster.path("response.json"), r#"{"status":202,"headers":[],"body":"b2s="}"#).unwrap();
    succeeds(&mut cluster.verb(1, &["keys", "settle", &raw, "--complete", "response.json"])).await;
    assert_eq!(retry("raw").await.body, "ok");
}

#[tokio::test]
async fn a_live_claim_is_settled_only_by_force() {
    let cluster = Cluster::start(1, &[]).await;
    let claim =
        cluster.api(0).post("/v1/claim", &json!({ "caller": "billing", "key": "job", "fingerprint": "f" })).await;
    let id = claim.unwrap()["id"].as_str().unwrap().to_owned();
    assert_eq!(cluster.ask(0, &["keys", "show", "--caller", "billing", "--key", "job"]).await["id"], id);
    assert_eq!(cluster.ask(0, &["keys", "list", "--state", "in-flight"]).await["keys"][0]["id"], id);

    fails(&mut cluster.verb(0, &["keys", "settle", &id, "--release"]), &["live"]).await;
    assert!(succeeds(&mut cluster.verb(0, &["keys", "show", &id])).await.contains("in-flight"));
    succeeds(&mut cluster.verb(0, &["keys", "settle", &id, "--release", "--force"])).await;
    assert_eq!(cluster.ask(0, &["keys", "show", &id]).await["state"], "absent");
    fails(&mut cluster.verb(0, &["keys", "show", "../status"]), &["hexadecimal"]).await;
}

#[tokio::test]
async fn status_follows_the_leader_a_dead_member_and_a_lost_quorum() {
    let mut cluster = Cluster::start(3, &["--memory-limit", "64MiB"]).await;
    pay(&cluster.gateway(0), "key", &[]).await.unwrap();
    let heir = (cluster.leader().await + 1) % 3;
    let (name, dead, last) = (cluster.nodes[heir].name.clone(), (heir + 1) % 3, (heir + 2) % 3);
    succeeds(&mut cluster.verb(dead, &["leader", "transfer", &name])).await;
    fails(&mut cluster.verb(dead, &["leader", "transfer", "n9"]), &["n9", "n1, n2, n3"]).await;
    let status = cluster.ask(last, &["status"]).await;
    assert_eq!((&status["leader"], &status["keys"]["completed"]), (&json!(name), &json!(1)));
    assert_eq!(status["memory"]["limit"], 64 << 20);
    assert!(status["headroom"]["bytes"].as_u64().unwrap() > 32 << 20);

    cluster.kill(dead).await;
    let addresses = [dead, last].map(|i| cluster.nodes[i].api.address.to_string()).join(",");
    let mut status = onceward(&cluster.path(""), &["status", "--api", &addresses, "--token-file", "token"]);
    let text =
        until("a member is down", async || Some(succeeds(&mut status).await).filter(|it| it.contains("DOWN"))).await;
    assert!(text.lines().any(|line| line.starts_with(&cluster.nodes[dead].name) && line.contains("DOWN")), "{text}");
    assert!(text.contains("1 completed") && text.contains("of 64.0 MiB"), "{text}");

    cluster.kill(heir).await;
    fails(&mut status, &["no leader"]).await;
}

#[tokio::test]
async fn a_verb_that_cannot_connect_says_why() {
    let (cluster, closed) = (Cluster::start(1, &[]).await, Port::any());
    let list = |address: &str| onceward(&cluster.path("demo"), &["member", "list", "--api", address]);
    let api = cluster.nodes[0].api.url();
    fails(&mut list(&api), &["ONCEWARD_TOKEN"]).await;
    fails(list(&api).args(["--token", "a-token-of-another-cluster"]), &["401"]).await;
    fails(list(&closed.url()).env("ONCEWARD_TOKEN", TOKEN), &[&closed.url(), "refused"]).await;
    fails(list(&cluster.demo.url()).env("ONCEWARD_TOKEN", TOKEN), &["API port"]).await;
    fails(&mut cluster.verb(0, &["status", "--api", &cluster.nodes[0].gateway.url()]), &["not a node's API"]).await;
    succeeds(list(&format!("{api}/")).env("ONCEWARD_TOKEN_FILE", "../token")).await;
}

#[tokio::test]
async fn the_api_port_speaks_tls_and_takes_a_new_certificate() {
    let mut cluster = Cluster::plan(1, &["--api-cert", "cert.pem", "--api-key", "key.pem"]).await;
    let [old, new] = ["http/fixtures/localhost", "cluster/fixtures/renewed"]
        .map(|pair| format!("{}/tests/{pair}", env!("CARGO_MANIFEST_DIR")));
    let install = |cluster: &Cluster, pair: &str| {
        fs::copy(format!("{pair}.crt"), cluster.path("cert.pem")).unwrap();
        fs::copy(format!("{pair}.key"), cluster.path("key.pem")).unwrap();
    };
    install(&cluster, &old);
    cluster.spawn(0);
    let list = |pair: &str| cluster.verb(0, &["member", "list", "--ca-file", &format!("{pair}.crt")]);
    until("it answers over TLS", async || list(&old).output().await.unwrap().status.success().then_some(())).await;
    fails(&mut cluster.verb(0, &["member", "list"]), &["https://"]).await;

    install(&cluster, &new);
    assert!(cluster.reload(0).await);
    succeeds(&mut list(&new)).await;
    fails(&mut list(&old), &["certificate"]).await;
}

#[tokio::test]
async fn every_metric_that_an_alert_reads_is_exported() {
    let cluster = Cluster::start(1, &[]).await;
    pay(&cluster.gateway(0), "a-private-key", &[("authorization", "a-private-caller")]).await.unwrap();
    let response = cluster.api(0).open(http::Method::GET, "/metrics", None).await.unwrap();
    let body = http_body_util::BodyExt::collect(response).await.unwrap().to_bytes();
    let metrics = std::str::from_utf8(&body).unwrap();
    assert!(!metrics.contains("private"));

    let words = include_str!("../../cluster/alerts.yml").split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let names: Vec<_> = words.filter(|word| word.starts_with("onceward_")).collect();
    assert!(names.len() > 5);
    for name in names {
        assert!(metrics.lines().any(|line| line.split(['{', ' ']).next() == Some(name)), "{name} is not in {metrics}");
    }
}

#[tokio::test]
async fn every_verb_has_examples_and_completions() {
    let here = std::path::Path::new(".");
    let completions = succeeds(&mut onceward(here, &["completions", "bash"])).await;
    assert!(succeeds(&mut onceward(here, &["keys", "settle", "--help"])).await.contains("settle ID --release"));
    for verb in ["dev", "serve", "check", "status", "keys", "member", "leader", "snapshot", "demo", "completions"] {
        let help = succeeds(&mut onceward(here, &[verb, "--help"])).await;
        assert!(
            help.split_once("Example").is_some_and(|(_, rest)| rest.contains(&format!("onceward {verb}"))),
            "{help}"
        );
        assert!(completions.contains(&format!("onceward,{verb})")));
    }
}
