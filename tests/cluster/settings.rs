//! Flags, variables and the file; start-up errors; reloading; logs.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::harness::process::Process;
use crate::harness::{Cluster, PAYMENT, Port, TOKEN, fails, onceward, pay, post, succeeds, until};

#[tokio::test]
async fn flags_override_variables_which_override_the_file() {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir(dir.path().join("etc")).unwrap();
    let file = "\u{feff}name = 'file'\r\napi = 1\r\npeer = 'localhost:1'\r\ndata-dir = 'data'\r\n";
    fs::write(dir.path().join("etc/node.toml"), file).unwrap();
    let mut check = onceward(dir.path(), &["check", "--json", "--config", "etc/node.toml", "--name", "flag"]);
    check.envs([("ONCEWARD_NAME", "variable"), ("ONCEWARD_API", " :2 "), ("ONCEWARD_PEER", "")]);
    let node: Value = serde_json::from_str(&succeeds(&mut check).await).unwrap();
    let found = ["name", "api", "peer", "data_dir"].map(|setting| node[setting].as_str().unwrap());
    assert_eq!(found, ["flag", "127.0.0.1:2", "127.0.0.1:1", "etc/data"]);
}

#[tokio::test]
async fn a_bad_setting_is_named_with_its_line() {
    let dir = tempfile::tempdir().unwrap();
    let cases: &[(&str, &[&str])] = &[
        ("name = 'a'\r\nleese = '1s'", &["node.toml, line 2", "leese"]),
        ("\u{feff}lease = 120", &["line 1", "`lease`", "120s"]),
        ("\n\nmemory-limit = '1 bucket'", &["line 3", "`memory-limit`", "512MiB"]),
        ("lease = '2M'", &["`lease`", "minutes or months"]),
        ("[gateway]\ntimeout = '2M'", &["`timeout`", "minutes or months"]),
        ("peer = 9\n[gateway]\nlisten = '127.0.0.1:9'\nupstream = 'http://a'", &["`peer` and `gateway`"]),
        ("[gateway]\nlisten = '127.0.0.1:0'\nupstream = 'http://localhost:0'", &["the gateway itself"]),
        ("members = ['n1:7500']", &["`members`", "NAME=HOST:PORT"]),
        ("name = 'n9'\nmembers = { n1 = 'a:1', n2 = 'b:1' }", &["n9", "`members`"]),
        ("api-cert = 'cert.pem'", &["api-key"]),
        ("token-file = 'nowhere'", &["nowhere"]),
        ("[gateway]\nlisten = '127.0.0.1:0'\nupstream = 'http://127.0.0.1:1'", &["caller", "api-key", "anonymous"]),
        ("[gateway]\n[[gateway.route]]\npath = '/a'\nlevel = 'always'", &["line 4", "`level`", "required"]),
    ];
    for (file, words) in cases {
        fs::write(dir.path().join("node.toml"), file).unwrap();
        for verb in ["check", "serve"] {
            fails(&mut onceward(dir.path(), &[verb, "--config", "node.toml", "--api", "0"]), words).await;
        }
    }
    fails(onceward(dir.path(), &["serve"]).env("ONCEWARD_RETENTION", "soon"), &["ONCEWARD_RETENTION", "soon"]).await;
    fails(onceward(dir.path(), &["check"]).env("ONCEWARD_ON_UNKOWN", "hold"), &["ONCEWARD_ON_UNKNOWN"]).await;
    succeeds(onceward(dir.path(), &["check"]).envs([("ONCEWARD_API_PORT", "1"), ("ONCEWARD_RETENTION", "24H")])).await;
    fails(&mut onceward(dir.path(), &["check", "--on-unknown", "hold"]), &["`upstream`"]).await;
    fails(&mut onceward(dir.path(), &["serve", "--config", "absent.toml"]), &["absent.toml"]).await;
}

#[tokio::test]
async fn no_port_opens_without_its_secret_and_no_message_shows_one() {
    let dir = tempfile::tempdir().unwrap();
    let serve =
        || onceward(dir.path(), &["serve", "--api", "0", "--name", "a", "--members", "a=:1,b=:2", "--peer", "0"]);
    fails(&mut serve(), &["ONCEWARD_TOKEN"]).await;
    fails(serve().env("ONCEWARD_TOKEN", TOKEN), &["ONCEWARD_CLUSTER_SECRET"]).await;
    let message = fails(serve().env("ONCEWARD_TOKEN", "hunter2"), &["ONCEWARD_TOKEN", "16"]).await;
    assert!(!message.contains("hunter2"));
    fs::write(dir.path().join("node.toml"), "token = 'hunter2'").unwrap();
    assert!(!fails(serve().args(["--config", "node.toml"]), &["token-file"]).await.contains("hunter2"));
    fs::write(dir.path().join("node.toml"), "[gateway.jwt]\nsecret = 8675309").unwrap();
    assert!(!fails(serve().args(["--config", "node.toml"]), &["quotes"]).await.contains("8675309"));
}

#[tokio::test]
async fn a_port_or_directory_in_use_is_named() {
    let cluster = Cluster::start(1, &[]).await;
    let ports = ["--api", "--peer", "--gateway"];
    let mut same_directory = cluster.verb(0, &["serve", "--api", "0", "--peer", "0", "--gateway", "0"]);
    fails(&mut same_directory, &["n1", "locked"]).await;

    let taken = cluster.demo.address.to_string();
    for flag in ports {
        let mut serve = cluster.verb(0, &["serve", "--data-dir", "other"]);
        serve.args(ports.into_iter().flat_map(|port| [port, if port == flag { taken.as_str() } else { "0" }]));
        fails(&mut serve, &[&taken]).await;
    }
}

#[tokio::test]
async fn a_cluster_of_one_needs_no_settings_and_logs_json() {
    let (dir, api) = (tempfile::tempdir().unwrap(), Port::any());
    let (address, log) = (api.address.to_string(), dir.path().join("log"));
    let serve = onceward(dir.path(), &["serve", "--api", &address, "--log-format", "JSON"]);
    let mut node = Process::spawn(serve, &log).unwrap();
    let client = api.client();
    until("it is healthy", async || client.open(http::Method::GET, "/healthz", None).await.ok()).await;
    assert!(client.get("/v1/status").await.is_err());
    // With nothing else to go by, a verb finds the generated token in the default directory.
    assert!(succeeds(&mut onceward(dir.path(), &["status", "--api", &address])).await.contains("leader"));

    assert!(node.stop(crate::harness::PATIENCE).await.unwrap().success());
    let log = fs::read_to_string(log).unwrap();
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["message"] == "serving" && line["api"] == address), "{log}");
    assert!(lines.iter().all(|line| line["level"] == "INFO"), "{log}");
}

#[tokio::test]
async fn sighup_reloads_routes_and_a_bad_file_leaves_the_old_ones() {
    let cluster = Cluster::start(1, &[]).await;
    let gateway = cluster.gateway(0);
    let unkeyed = async || post(&gateway, "/v1/demo/payments", &[], PAYMENT).await.unwrap().status;
    let file = fs::read_to_string(cluster.path("n1.toml")).unwrap();
    let set_level = |level: &str| {
        let route = format!("[[gateway.route]]\npath = '/v1/demo/payments'\nlevel = '{level}'\n");
        fs::write(cluster.path("n1.toml"), format!("lease = '9s'\n{file}{route}")).unwrap();
    };
    assert_eq!(unkeyed().await, 400);

    let quiet = cluster.log(0);
    assert_eq!(pay(&gateway, "key", &[]).await.unwrap().status, 201);
    assert_eq!(cluster.log(0), quiet);

    set_level("optional");
    assert!(cluster.reload(0).await);
    assert_eq!(unkeyed().await, 201);
    assert!(cluster.log(0).contains("need a restart: lease"));

    set_level("requried");
    assert!(!cluster.reload(0).await);
    assert!(cluster.log(0).contains("requried"));
    assert_eq!(unkeyed().await, 201);
    assert!(pay(&gateway, "key", &[]).await.unwrap().replayed());
}

#[tokio::test]
async fn the_shipped_configurations_check() {
    for name in ["n1", "n2", "n3"] {
        let file = format!("cluster/{name}.toml");
        let report =
            succeeds(&mut onceward(Path::new(env!("CARGO_MANIFEST_DIR")), &["check", "--config", &file])).await;
        let payments = report.lines().find(|line| line.contains("/v1/demo/payments")).unwrap();
        assert!(payments.contains("POST") && payments.contains("required"), "{report}");
    }
}
