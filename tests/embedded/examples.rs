//! The examples, as processes. `cargo test` builds them; before `cargo test --test embedded`, run `cargo build --examples`.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use tokio::process::Command;

use crate::harness::{Port, eventually, try_request};

fn example(name: &str) -> Command {
    let mut command =
        Command::new(std::env::current_exe().unwrap().parent().unwrap().with_file_name("examples").join(name));
    command.kill_on_drop(true);
    command
}

#[tokio::test]
async fn the_examples_that_end_by_themselves_succeed() {
    for (name, says) in
        [("embedded_cluster", "n3 replayed order-18: pay_1001"), ("queue_consumer", "back on the queue")]
    {
        let output = example(name).output().await.unwrap();
        assert!(output.status.success() && String::from_utf8_lossy(&output.stdout).contains(says), "{output:?}");
    }
}

#[tokio::test]
async fn three_replicas_with_one_killed_mid_request_record_one_effect_for_each_key() {
    let (dir, ports) = (tempfile::tempdir().unwrap(), [(); 3].map(|()| [Port::any(), Port::any()]));
    let members: Vec<_> = ports.iter().enumerate().map(|(n, [_, peer])| format!("r{n}={}", peer.address)).collect();
    let start = |n: usize| {
        let mut replica = example("axum_service");
        replica.args([format!("r{n}"), ports[n][0].address.to_string()]).arg(dir.path());
        replica.env("MEMBERS", members.join(",")).env("SECRET", "the-secret-of-the-tests").spawn().unwrap()
    };
    let mut replicas = [0, 1, 2].map(start);
    let pay = async |replica: usize, key: usize| {
        let headers = format!("x-account: acc_1\r\nidempotency-key: order-{key}\r\n");
        let answer = try_request(ports[replica][0].address, "POST /payments", &headers, &key.to_string()).await;
        answer.ok().filter(|(status, _)| *status == 201).map(|(_, body)| String::from_utf8(body).unwrap())
    };
    let rows = || std::fs::read_dir(dir.path().join("ledger")).unwrap().map(|row| row.unwrap().path());
    join_all((0..3).map(|replica| eventually(async move || pay(replica, 100 + replica).await))).await;

    // Each payment is recorded, and then its replica dies before the response is stored.
    let kill = async {
        eventually(async || (rows().count() > 3).then_some(())).await;
        replicas[0].kill().await.unwrap();
    };
    let (first, ()) = tokio::join!(join_all((0..20).map(|key| pay(0, key))), kill);
    assert!(first.iter().any(Option::is_none));

    let retried = join_all((0..20).map(|key| eventually(async move || pay(1 + key % 2, key).await))).await;
    let ledger: BTreeSet<_> = rows().map(|row| std::fs::read_to_string(row).unwrap()).collect();
    assert_eq!(rows().count(), 23);
    for (key, payment) in retried.iter().enumerate() {
        assert!(payment.starts_with(&format!("paid {key} ")) && ledger.contains(payment));
        assert_eq!(pay(2 - key % 2, key).await.as_ref(), Some(payment));
    }
}
