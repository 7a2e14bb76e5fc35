//! Edits of a running cluster's settings, the upgrade from data format 1 among them, and what the log says of them.

use std::fs;
use std::path::Path;

use http::Method;
use http_body_util::BodyExt;

use crate::harness::{Cluster, fails, pay, post, succeeds, until};

const CALLERS: &str = "caller = ['api-key', 'anonymous']";

#[tokio::test]
async fn an_operator_sees_an_earlier_scheme_and_can_retire_it() {
    let mut cluster = Cluster::plan(1, &[]).await;
    cluster.edit(0, CALLERS, "caller = 'header:x-user'");
    cluster.start_all().await;
    let alice = [("x-user", "alice"), ("authorization", "Bearer alice")];
    pay(&cluster.gateway(0), "k", &alice).await.unwrap();

    cluster.edit(0, "header:x-user", "api-key");
    let checked = succeeds(&mut cluster.verb(0, &["check"])).await;
    assert!(checked.contains("Warning: earlier keys are still found by `header:x-user`"), "{checked}");
    assert!(cluster.reload(0).await);
    assert!(pay(&cluster.gateway(0), "k", &alice).await.unwrap().replayed());
    let show = ["keys", "show", "--key", "k", "-H", "x-user: alice", "-H", "authorization: Bearer alice"];
    assert_eq!(cluster.ask(0, &show).await["state"], "completed");

    let listed = cluster.ask(0, &["schemes", "list"]).await;
    let old = listed["schemes"].as_array().unwrap().iter().find(|it| it["settings"]["caller"][0] == "header:x-user");
    let retire = ["schemes", "retire", old.unwrap()["id"].as_str().unwrap()];
    succeeds(&mut cluster.verb(0, &retire)).await;
    fails(&mut cluster.verb(0, &retire), &["no scheme has the id"]).await;
    assert!(!pay(&cluster.gateway(0), "k", &alice).await.unwrap().replayed());
}

/// The fixture's gateway had these settings. No route inherited then, and a DPoP token was an API key.
const FORMAT_1: &str = "caller = ['jwt', 'api-key']
jwt = { issuer = 'idp', audience = 'api', algorithms = 'HS256', secret = 'a secret of thirty-two characters' }
route = [
    { path = '/v1/{*rest}', caller = 'header:x-user', ignore = '/amount' },
    { path = '/v1/demo/payments', timeout = '1m' },
]";

const TOKEN: &str = "eyJhbGciOiJIUzI1NiJ9.eyJpc3MiOiJpZHAiLCJhdWQiOiJhcGkiLCJzdWIiOiJhIiwiZ\
                     XhwIjo0MDAwMDAwMDAwfQ.v-vv4czLCpPBZFR8GOMTKaRji7_XjCxTIjzsnIxligI";

#[tokio::test]
async fn keys_that_a_gateway_of_format_1_made_replay_after_the_upgrade_and_a_later_edit() {
    let mut cluster = Cluster::plan(1, &[]).await;
    cluster.edit(0, CALLERS, FORMAT_1);
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cluster/fixtures/format-1-gateway");
    fs::create_dir_all(cluster.path("n1/log")).unwrap();
    for file in ["identity", "log/00000000000000000001.log"] {
        fs::copy(fixture.join(file), cluster.path("n1").join(file)).unwrap();
    }
    for edit in ["", "tenant = 'host'\n"] {
        cluster.edit(0, "[gateway]\n", &format!("[gateway]\n{edit}"));
        cluster.start_all().await;
        for (key, credential) in [("api-key", "Bearer sk_1".to_owned()), ("dpop", format!("DPoP {TOKEN}"))] {
            let answer =
                pay(&cluster.gateway(0), key, &[("authorization", &credential), ("x-user", "1")]).await.unwrap();
            assert!(answer.replayed(), "{edit}{key}: {answer:?}");
        }
        cluster.stop(0).await;
    }
}

/// The tests' build turns on both of jsonwebtoken's providers, and the command installs neither.
#[tokio::test]
async fn tokens_are_verified_in_a_build_that_has_two_crypto_providers() {
    let mut cluster = Cluster::plan(1, &[]).await;
    cluster.edit(0, CALLERS, FORMAT_1.split("route").next().unwrap());
    cluster.start_all().await;
    let answer = pay(&cluster.gateway(0), "k", &[("authorization", &format!("Bearer {TOKEN}"))]).await;
    assert_eq!(answer.unwrap().status, 201);
}

#[tokio::test]
async fn every_node_logs_the_forming_of_its_cluster_and_each_change_of_members() {
    let cluster = Cluster::start(3, &[]).await;
    let logs = async |i: usize, words: &str| until(words, async || cluster.log(i).contains(words).then_some(())).await;
    for i in 0..3 {
        logs(i, "a new, empty cluster has formed, of n1, n2, n3").await;
    }
    succeeds(&mut cluster.verb(0, &["member", "remove", "n3"])).await;
    logs(0, "the members are now n1, n2\n").await;
    logs(1, "the members are now n1, n2\n").await;
    logs(2, "this node has been removed").await;
}

#[tokio::test]
async fn a_node_says_when_a_cookie_that_names_callers_is_reissued() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut cluster = Cluster::plan(1, &["--upstream", &format!("http://{}", listener.local_addr().unwrap())]).await;
    let app = axum::Router::new().fallback(async || ([("set-cookie", "_session=second; HttpOnly")], "{}"));
    tokio::spawn(axum::serve(listener, app).into_future());
    cluster.edit(0, CALLERS, "caller = 'cookie:_session'");
    cluster.start_all().await;
    pay(&cluster.gateway(0), "same", &[("cookie", "_session=second")]).await.unwrap();
    assert!(!cluster.log(0).contains("re-issued"));
    pay(&cluster.gateway(0), "other", &[("cookie", "_session=first")]).await.unwrap();
    assert!(cluster.log(0).contains("re-issued the cookie `_session`"));
}

#[tokio::test]
async fn a_routes_label_is_escaped_once() {
    let mut cluster = Cluster::plan(1, &[]).await;
    cluster.edit(0, CALLERS, "caller = 'api-key'\nroute = [{ path = '/a\"b\\c' }]");
    cluster.start_all().await;
    post(&cluster.gateway(0), "/a%22b%5Cc", &[], "").await.unwrap();
    let metrics = cluster.api(0).open(Method::GET, "/metrics", None).await.unwrap().into_body().collect().await;
    let metrics = String::from_utf8(metrics.unwrap().to_bytes().into()).unwrap();
    assert!(metrics.contains(r#"route="/a\"b\\c""#), "{metrics}");
}
