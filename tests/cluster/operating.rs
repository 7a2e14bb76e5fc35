//! What an operator does to a cluster under load fails no retrying client and loses no key.

use std::fs;

use http::Method;

use crate::harness::process::Signal;
use crate::harness::{Cluster, Port, SECRET, TOKEN, fails, onceward, pay, succeeds, until};
use crate::load::{Load, Receipts, assert_replays, audit};

/// The names of the members that vote, as node `i` sees them.
async fn voters(cluster: &Cluster, i: usize) -> Vec<String> {
    let status = cluster.ask(i, &["member", "list"]).await;
    let members = status["members"].as_array().unwrap().iter().filter(|member| member["role"] != "learner");
    let mut names: Vec<_> = members.map(|member| member["name"].as_str().unwrap().to_owned()).collect();
    names.sort();
    names
}

/// Adds node `new` as the runbook does, through node `via`.
async fn join(cluster: &mut Cluster, via: usize, new: usize) {
    cluster.configure(new, &[cluster.running(), vec![new]].concat());
    cluster.spawn(new);
    // It is refused until the new node answers.
    let mut add = cluster.verb(via, &["member", "add", &cluster.nodes[new].member()]);
    until("the new node is added", async || add.output().await.unwrap().status.success().then_some(())).await;
    assert!(voters(cluster, via).await.contains(&cluster.nodes[new].name));
    cluster.until_healthy(new).await;
}

#[tokio::test]
async fn restarting_in_turn_runs_nothing_twice() {
    let mut cluster = Cluster::start(3, &[]).await;
    let load = Load::start(&cluster).await;
    for i in 0..3 {
        cluster.stop(i).await;
        load.progress().await;
        cluster.spawn(i);
        cluster.until_healthy(i).await;
    }
    assert_eq!(audit(&cluster, &load.stop().await).await, 0);
}

#[tokio::test]
async fn sigterm_goes_unready_hands_over_and_finishes_the_run() {
    let mut cluster = Cluster::start(3, &[]).await;
    let leader = cluster.leader().await;
    let (api, other) = (cluster.api(leader), (leader + 1) % 3);
    let slow = cluster.pay_slowly(leader, "slow", "5s").await;
    cluster.nodes[leader].signal(Signal::TERM);

    until("it is alive and unready, and another node leads", async || {
        let unready = api.open(Method::GET, "/readyz", None).await.is_err();
        let status = api.get("/v1/status").await.ok()?;
        (unready && status["leader"].is_string() && status["leader"] != status["name"]).then_some(())
    })
    .await;
    let answer = slow.await.unwrap().unwrap();
    assert_eq!((answer.status, answer.header("idempotency-stored")), (201, ""));
    assert!(cluster.nodes[leader].process.take().unwrap().exited().await.unwrap().success());

    let replay = pay(&cluster.gateway(other), "slow", &[]).await.unwrap();
    assert_eq!((replay.replayed(), replay.body), (true, answer.body));
}

#[tokio::test]
async fn a_run_longer_than_the_drain_is_cut_off_and_stays_claimed() {
    let mut cluster = Cluster::start(1, &["--drain", "200ms"]).await;
    let _slow = cluster.pay_slowly(0, "slow", "10m").await;
    cluster.stop(0).await;
    assert!(cluster.log(0).contains("did not finish within `drain`"));
    cluster.start_all().await;
    assert_eq!(pay(&cluster.gateway(0), "slow", &[]).await.unwrap().refusal(), (409, "idempotency_in_flight"));
}

#[tokio::test]
async fn a_dead_node_is_replaced_by_another() {
    let mut cluster = Cluster::start(3, &["--lease", "2s"]).await;
    let new = cluster.plan_node();
    let load = Load::start(&cluster).await;
    succeeds(&mut cluster.verb(0, &["leader", "transfer", "n1"])).await;
    cluster.kill(2).await;

    // At once, before the leader has had time to miss the dead node.
    fails(&mut cluster.verb(0, &["member", "remove", "n2"]), &["too few voters"]).await;
    load.progress().await;
    succeeds(&mut cluster.verb(0, &["member", "remove", "n3"])).await;
    join(&mut cluster, 1, new).await;
    assert_eq!(voters(&cluster, new).await, ["n1", "n2", "n4"]);

    // Only a real vote of the new node can make up for this.
    cluster.kill(0).await;
    audit(&cluster, &load.stop().await).await;
}

#[tokio::test]
async fn a_node_that_lost_its_disk_rejoins_with_the_same_command() {
    let mut cluster = Cluster::start(3, &["--lease", "2s"]).await;
    let load = Load::start(&cluster).await;
    cluster.kill(0).await;
    fs::remove_dir_all(cluster.path("n1")).unwrap();
    cluster.spawn(0);
    // With no pause, since another node must be safe to stop from the very moment that this one is healthy.
    let api = cluster.api(0);
    let healthy = async { while api.open(http::Method::GET, "/healthz", None).await.is_err() {} };
    tokio::time::timeout(crate::harness::PATIENCE, healthy).await.unwrap();
    cluster.kill(1).await;
    audit(&cluster, &load.stop().await).await;
}

#[tokio::test]
async fn a_node_moves_to_another_address_under_a_host_name() {
    let mut cluster = Cluster::start(3, &[]).await;
    let load = Load::start(&cluster).await;
    cluster.stop(0).await;
    cluster.nodes[0].peer = Port::any();
    cluster.configure(0, &[0, 1, 2]);
    let file = fs::read_to_string(cluster.path("n1.toml")).unwrap();
    fs::write(cluster.path("n1.toml"), file.replace("n1=127.0.0.1", "n1=localhost")).unwrap();
    cluster.spawn(0);
    cluster.until_healthy(0).await;
    let address = format!("localhost:{}", cluster.nodes[0].peer.address.port());
    assert_eq!(cluster.ask(1, &["member", "list"]).await["members"][0]["address"], address);
    cluster.stop(1).await;
    assert_eq!(audit(&cluster, &load.stop().await).await, 0);
}

#[tokio::test]
async fn a_full_store_says_so_and_takes_keys_again_with_a_higher_limit() {
    let mut cluster = Cluster::start(1, &["--disk-limit", "16KiB"]).await;
    let (gateway, mut receipts) = (cluster.gateway(0), Receipts::new());
    let refusal = loop {
        let key = format!("key-{}", receipts.len());
        match pay(&gateway, &key, &[]).await.unwrap() {
            answer if answer.status == 201 && receipts.len() < 1000 => receipts.insert(key, answer.body),
            answer => break answer,
        };
    };
    assert_eq!(refusal.refusal(), (503, "idempotency_store_full"));
    assert!(succeeds(&mut cluster.verb(0, &["status"])).await.contains("FULL"));
    assert_replays(&cluster, &receipts).await;

    cluster.stop(0).await;
    cluster.flags = vec!["--disk-limit=1MiB".to_owned()];
    cluster.start_all().await;
    assert_eq!(pay(&gateway, "after", &[]).await.unwrap().status, 201);
}

#[tokio::test]
async fn one_node_grows_to_three_and_to_five_and_can_then_leave() {
    let mut cluster = Cluster::start(1, &[]).await;
    let newcomers = [(); 4].map(|()| cluster.plan_node());
    let load = Load::start(&cluster).await;
    for new in newcomers {
        join(&mut cluster, new - 1, new).await;
        assert_eq!(voters(&cluster, new).await.len(), new + 1);
        load.progress().await;
    }
    // The leader can be removed like any other, through itself.
    let leader = cluster.leader().await;
    let slow = cluster.pay_slowly(leader, "slow", "2s").await;
    succeeds(&mut cluster.verb(leader, &["member", "remove", &cluster.nodes[leader].name])).await;
    let slow = slow.await.unwrap().unwrap();
    assert_eq!((slow.status, slow.header("idempotency-stored")), (201, ""));
    load.progress().await;
    cluster.stop(leader).await;
    cluster.stop(cluster.leader().await).await;
    let mut receipts = load.stop().await;
    receipts.insert("slow".to_owned(), slow.body);
    assert_eq!(audit(&cluster, &receipts).await, 0);
}

#[tokio::test]
async fn both_secrets_change_without_downtime() {
    let (new_token, new_secret) = ("the-token-that-comes-next", "the-secret-that-comes-next");
    let mut cluster = Cluster::start(3, &[]).await;
    let load = Load::start(&cluster).await;
    let steps = |old: &str, new: &str| [format!("{old}\n{new}\n"), format!("{new}\n{old}\n"), format!("{new}\n")];
    for (token, secret) in steps(TOKEN, new_token).into_iter().zip(steps(SECRET, new_secret)) {
        fs::write(cluster.path("token"), token).unwrap();
        fs::write(cluster.path("secret"), secret).unwrap();
        for i in 0..3 {
            assert!(cluster.reload(i).await);
            load.progress().await;
            succeeds(&mut cluster.verb((i + 1) % 3, &["keys", "list"])).await;
        }
    }
    for i in 0..3 {
        fails(cluster.verb(i, &["status"]).env("ONCEWARD_TOKEN", TOKEN), &["401"]).await;
    }

    // A node that has only ever known the new secret gets in, and makes the quorum.
    cluster.stop(0).await;
    cluster.spawn(0);
    cluster.until_healthy(0).await;
    cluster.stop(1).await;
    assert_eq!(audit(&cluster, &load.stop().await).await, 0);
}

#[tokio::test]
async fn a_backup_restores_into_a_new_cluster() {
    let mut old = Cluster::start(3, &[]).await;
    let receipts = Load::start(&old).await.stop().await;
    let mut new = Cluster::plan(3, &[]).await;
    let (here, backup) = (new.path(""), new.path("backup"));
    let follower = (old.leader().await + 1) % 3;
    succeeds(old.verb(follower, &["snapshot", "save"]).arg(&backup)).await;

    fails(old.verb(follower, &["snapshot", "save"]).arg(&here), &["not a regular file"]).await;

    let mut damaged = fs::read(&backup).unwrap();
    let middle = damaged.len() / 2;
    damaged[middle] ^= 1;
    fs::write(new.path("damaged"), damaged).unwrap();
    fails(&mut onceward(&here, &["snapshot", "restore", "damaged", "--data-dir", "n1"]), &["damaged"]).await;
    fails(onceward(&here, &["snapshot", "restore", "backup", "--data-dir"]).arg(old.path("n1")), &["n1"]).await;

    for dir in ["n1", "n2", "n3"] {
        let report = succeeds(&mut onceward(&here, &["snapshot", "restore", "backup", "--data-dir", dir])).await;
        assert!(report.contains(&format!("{} keys", receipts.len())) && report.contains("can run again"), "{report}");
    }
    new.start_all().await;
    assert_replays(&new, &receipts).await;
    assert!(new.ledger().await.is_empty());
    assert_eq!(pay(&new.gateway(2), "after", &[]).await.unwrap().status, 201);

    // A lone survivor can still be backed up, which is the way out when a majority of disks is lost.
    old.kill((follower + 1) % 3).await;
    old.kill((follower + 2) % 3).await;
    succeeds(old.verb(follower, &["snapshot", "save"]).arg(&backup)).await;
    fs::write(here.join("again.toml"), "data-dir = 'again'").unwrap();
    let report = succeeds(&mut onceward(&here, &["snapshot", "restore", "backup", "-c", "again.toml"])).await;
    assert!(report.contains(&format!("{} keys", receipts.len())), "{report}");
}
