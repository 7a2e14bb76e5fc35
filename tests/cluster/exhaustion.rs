//! A node whose process runs short of descriptors or memory.
#![cfg(target_os = "linux")]

use std::fs;

use futures_util::future::join_all;
use http::Method;
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use tokio::net::TcpStream;

use crate::harness::{Cluster, pay, post, until};

fn process_id(cluster: &Cluster) -> u32 {
    cluster.nodes[0].process.as_ref().unwrap().id()
}

#[tokio::test]
async fn a_node_with_no_descriptor_left_still_stores_its_runs_and_takes_snapshots() {
    // With so little memory, each payment is sealed.
    let cluster = Cluster::start(1, &["--memory-limit", "16KiB"]).await;
    let (id, api, gateway) = (process_id(&cluster), cluster.api(0), cluster.gateway(0));
    pay(&gateway, "first", &[]).await.unwrap();
    api.get("/v1/status").await.unwrap();
    let slow = cluster.pay_slowly(0, "slow", "2s").await;

    // The limits were fitted to the old number, as when an application around the node takes the rest.
    let open = || fs::read_dir(format!("/proc/{id}/fd")).unwrap().count() as u64;
    let most = open() + 20;
    prlimit(Pid::from_raw(id as i32), Resource::Nofile, Rlimit { current: Some(most), maximum: Some(most) }).unwrap();
    let _idle = join_all((0..60).map(|_| TcpStream::connect(cluster.nodes[0].gateway.address))).await;
    until("the descriptors are gone", async || (open() >= most).then_some(())).await;

    api.open(Method::GET, "/v1/snapshot", None).await.unwrap();
    assert_eq!(slow.await.unwrap().unwrap().header("idempotency-stored"), "");
}

#[tokio::test]
async fn large_json_bodies_stay_within_the_buffer_memory_and_its_margin() {
    let mut cluster = Cluster::plan(1, &["--max-request", "5MiB"]).await;
    cluster.edit(0, "[gateway]\n", "[gateway]\nlimits.buffer-memory = '128MiB'\n");
    cluster.start_all().await;
    let peak = || {
        let status = fs::read_to_string(format!("/proc/{}/status", process_id(&cluster))).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<u64>().unwrap() >> 10
    };
    let (before, gateway, body) = (peak(), cluster.gateway(0), format!("{{{}\"a\":1}}", "\"a\":1,".repeat(800_000)));
    let sent = (0..12).map(async |key| post(&gateway, "/large", &[("idempotency-key", &key.to_string())], &body).await);
    for answer in join_all(sent).await {
        assert_eq!(answer.unwrap().refusal(), (404, ""));
    }
    // The bodies themselves are 55 MiB.
    assert!(peak() - before < 55 + 128, "it grew by {} MiB", peak() - before);
}
