//! `onceward dev`.

use std::fs;
use std::path::Path;

use rustix::process::{Pid, kill_process};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};

use crate::harness::process::{Process, Signal};
use crate::harness::{Port, fails, onceward, pay, succeeds, until};
use crate::load::pay_until_final;

/// The ports that `dev` uses, by their offset from the base port.
fn reserve_ports() -> Vec<Port> {
    std::iter::repeat_with(|| {
        let base = Port::any().address.port();
        (0..=23).map(|offset| Port::reserve(base.checked_add(offset)?)).collect()
    })
    .find_map(|ports| ports)
    .unwrap()
}

fn command(dir: &Path, ports: &[Port]) -> tokio::process::Command {
    onceward(dir, &["dev", "--base-port", &ports[0].address.port().to_string()])
}

async fn until_said(dir: &Path, words: &str) -> String {
    until(&format!("dev says `{words}`"), async || {
        fs::read_to_string(dir.join("output")).ok().filter(|output| output.contains(words))
    })
    .await
}

/// Returns the process and its banner.
async fn start(dir: &Path, ports: &[Port]) -> (Process, String) {
    fs::write(dir.join("output"), "").unwrap();
    let dev = Process::spawn(command(dir, ports), &dir.join("output")).unwrap();
    (dev, until_said(dir, "Ctrl-C").await)
}

async fn all_closed(ports: &[Port]) -> bool {
    for port in ports {
        if TcpStream::connect(port.address).await.is_ok() {
            return false;
        }
    }
    true
}

#[tokio::test]
async fn it_revives_a_node_keeps_its_data_and_leaves_nothing_behind() {
    let (dir, ports) = (tempfile::tempdir().unwrap(), reserve_ports());
    let dir = dir.path();
    let (mut dev, banner) = start(dir, &ports).await;
    let first = pay(&ports[1].client(), "kept", &[]).await.unwrap();
    assert_eq!(first.status, 201);
    fails(&mut command(dir, &reserve_ports()), &["onceward-dev", "locked"]).await;
    assert!(succeeds(&mut onceward(dir, &["status", "--config", "onceward-dev/n1.toml"])).await.contains("n3"));

    let pids: Vec<i32> = banner.lines().filter_map(|line| line.split_once("  pid ")?.1.parse().ok()).collect();
    assert_eq!(pids.len(), 3, "{banner}");
    kill_process(Pid::from_raw(pids[1]).unwrap(), Signal::KILL).unwrap();
    assert!(until_said(dir, "n2 is back").await.contains(&format!("n2 (pid {}) died", pids[1])));
    assert!(pay_until_final(&[ports[2].client()], 0, "kept").await.replayed());

    dev.signal(Signal::INT);
    assert!(dev.exited().await.unwrap().success());
    assert!(all_closed(&ports).await);

    let ports = reserve_ports();
    let (dev, _) = start(dir, &ports).await;
    let replay = pay(&ports[3].client(), "kept", &[]).await.unwrap();
    assert_eq!((replay.replayed(), replay.body), (true, first.body));

    dev.signal(Signal::KILL);
    until("the nodes follow their parent", async || all_closed(&ports).await.then_some(())).await;
}

#[tokio::test]
async fn only_its_own_page_can_kill_and_only_with_the_token() {
    let (dir, ports) = (tempfile::tempdir().unwrap(), reserve_ports());
    let _dev = start(dir.path(), &ports).await;
    let token = fs::read_to_string(dir.path().join("onceward-dev/token")).unwrap();
    let order = json!({ "node": "n1", "key": "k", "kill": true });
    let ask = async |port: usize, token: &str| ports[port].client().with_token(token)?.post("/dev/pay", &order).await;

    assert!(ask(20, "not-the-token-of-this-cluster").await.unwrap_err().to_string().contains("401"));
    assert!(ask(11, token.trim()).await.unwrap_err().to_string().contains("404"));
    let outcome = ask(20, token.trim()).await.unwrap();
    assert_eq!((outcome["answer"].is_null(), &outcome["ledger"][0]["runs"]), (true, &json!(1)));
    until_said(dir.path(), "died").await;
}

#[tokio::test]
async fn a_port_in_use_stops_it_with_the_cause() {
    let (dir, ports) = (tempfile::tempdir().unwrap(), reserve_ports());
    let squatter = TcpListener::bind(ports[2].address).await.unwrap();
    fails(&mut command(dir.path(), &ports), &["n2", &ports[2].address.to_string()]).await;
    drop(squatter);
    assert!(all_closed(&ports).await);
}
