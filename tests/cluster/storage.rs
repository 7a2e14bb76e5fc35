//! Keys on disk: replays from there, catching up, repair, and encryption.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use futures_util::{StreamExt, stream};
use onceward::{Error, Store};

use crate::harness::{Cluster, body, claim, fails, granted, onceward, pay, replayed, succeeds, until};

/// A cache of about 200 of these results, and a seal after every five.
const SMALL: [&str; 2] = ["--memory-limit", "512KiB"];

fn result(number: u32) -> String {
    format!("the result of {number};").repeat(100)
}

async fn run(store: &Store, numbers: Range<u32>) {
    let run = async |n: u32| granted(claim(store, &n.to_string()).await).complete(body(&result(n))).await.unwrap();
    stream::iter(numbers).for_each_concurrent(32, run).await;
}

async fn check(store: &Store, numbers: Range<u32>) {
    let check = async |n: u32| assert_eq!(replayed(claim(store, &n.to_string()).await), result(n));
    stream::iter(numbers).for_each_concurrent(32, check).await;
}

async fn store_of(cluster: &Cluster, i: usize) -> Store {
    Store::connect([cluster.api_address(i)], crate::harness::TOKEN).await.unwrap()
}

async fn figure(cluster: &Cluster, i: usize, pointer: &str) -> u64 {
    cluster.status(i).await.pointer(pointer).and_then(|it| it.as_u64()).unwrap_or(0)
}

fn files_in(dir: &Path) -> Vec<PathBuf> {
    let paths = dir.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

fn largest(dir: &Path, extension: &str) -> PathBuf {
    let files = files_in(dir).into_iter().filter(|path| path.extension().is_some_and(|it| it == extension));
    files.max_by_key(|path| path.metadata().map_or(0, |it| it.len())).unwrap()
}

fn flip_a_bit(path: &Path) {
    let (file, mut byte) = (fs::File::options().read(true).write(true).open(path).unwrap(), [0]);
    std::os::unix::fs::FileExt::read_exact_at(&file, &mut byte, 100).unwrap();
    std::os::unix::fs::FileExt::write_all_at(&file, &[byte[0] ^ 1], 100).unwrap();
}

async fn until_purged(cluster: &Cluster, store: &Store, nodes: &[usize], mut next: u32) -> u32 {
    let applied = figure(cluster, nodes[0], "/applied").await;
    for &i in nodes {
        while figure(cluster, i, "/purged").await <= applied {
            run(store, next..next + 20).await;
            next += 20;
        }
    }
    next
}

#[tokio::test]
async fn a_store_holds_many_times_its_memory_limit_through_a_kill_of_all() {
    let mut cluster = Cluster::start(3, &SMALL).await;
    run(&cluster.remote().await, 0..1500).await;
    for i in 0..3 {
        cluster.kill(i).await;
    }
    cluster.start_all().await;
    for i in 0..3 {
        check(&store_of(&cluster, i).await, 0..1500).await;
        assert!(figure(&cluster, i, "/counters/disk_reads").await > 1500);
        assert!(figure(&cluster, i, "/disk/used").await > 5 * figure(&cluster, i, "/memory/limit").await);
        assert!(figure(&cluster, i, "/memory/cache").await < 512 << 10);
        assert_eq!(cluster.status(i).await["disk"]["differs_from"], serde_json::json!([]));
    }
}

#[tokio::test]
async fn a_node_that_missed_some_keys_is_sent_only_those() {
    let mut cluster = Cluster::start(3, &SMALL).await;
    let store = cluster.remote().await;
    run(&store, 0..1500).await;
    let (leader, whole) = (cluster.leader().await, figure(&cluster, 0, "/disk/files").await);
    let (absent, other) = ((leader + 1) % 3, (leader + 2) % 3);
    cluster.until_healthy(absent).await;
    cluster.stop(absent).await;
    // Only a leader keeps log for a member that is down, so the other follower drops what the absent one needs.
    let keys = until_purged(&cluster, &store, &[other], 1500).await;
    succeeds(&mut cluster.verb(leader, &["leader", "transfer", &cluster.nodes[other].name])).await;

    cluster.spawn(absent);
    cluster.until_healthy(absent).await;
    let sent = until("the transfer is counted", async || {
        Some(figure(&cluster, other, "/counters/sent_bytes").await).filter(|it| *it > 0)
    })
    .await;
    assert!(sent < whole / 3, "{sent} of {whole}");
    check(&store_of(&cluster, absent).await, 0..keys).await;
}

#[tokio::test]
async fn a_leaders_damaged_files_are_repaired_while_it_rebuilds_a_wiped_follower() {
    let mut cluster = Cluster::start(3, &SMALL).await;
    let store = cluster.remote().await;
    run(&store, 0..600).await;
    let keys = until_purged(&cluster, &store, &[0, 1, 2], 600).await;
    let leader = cluster.leader().await;
    let (wiped, dir) = ((leader + 1) % 3, cluster.path(&cluster.nodes[leader].name));
    let bodies = largest(&dir, "bodies");
    let sound = fs::read(&bodies).unwrap();
    flip_a_bit(&bodies);

    cluster.kill(wiped).await;
    fs::remove_dir_all(cluster.path(&cluster.nodes[wiped].name)).unwrap();
    cluster.spawn(wiped);
    cluster.until_healthy(wiped).await;
    for i in [leader, wiped] {
        check(&store_of(&cluster, i).await, 0..keys).await;
    }
    assert!(fs::read(&bodies).unwrap().starts_with(&sound[..4096]));
    assert!(cluster.log(leader).contains("has been repaired from"), "{}", cluster.log(leader));
}

#[tokio::test]
async fn a_lone_node_refuses_the_keys_of_a_damaged_page_and_never_runs_them_again() {
    let mut cluster = Cluster::start(1, &SMALL).await;
    run(&cluster.remote().await, 0..300).await;
    cluster.stop(0).await;
    flip_a_bit(&largest(&cluster.path("n1"), "bodies"));
    cluster.start_all().await;
    until("the scrubber finds it", async || (figure(&cluster, 0, "/disk/damaged").await > 0).then_some(())).await;

    let (store, mut refused) = (cluster.remote().await, 0);
    for n in 0..300 {
        match claim(&store, &n.to_string()).await {
            Err(Error::Unavailable) => refused += 1,
            answer => assert_eq!(replayed(answer), result(n)),
        }
    }
    assert!((1..=3).contains(&refused), "{refused}");
    run(&store, 300..350).await;
    assert!(succeeds(&mut cluster.verb(0, &["status"])).await.contains("DAMAGED"));
}

#[tokio::test]
async fn encrypted_responses_are_in_no_file_and_outlast_a_change_of_key() {
    const OLD: &str = "the-first-encryption-key";
    const NEW: &str = "the-second-encryption-key";
    let mut cluster = Cluster::plan(3, &SMALL).await;
    let set_keys = |cluster: &Cluster, keys: &[&str]| fs::write(cluster.path("keys"), keys.join("\r\n")).unwrap();
    set_keys(&cluster, &[OLD]);
    (0..3).for_each(|i| cluster.edit(i, "token-file", "encryption-key-file = 'keys'\ntoken-file"));
    cluster.start_all().await;
    let (store, receipt) = (cluster.remote().await, pay(&cluster.gateway(0), "order", &[]).await.unwrap());
    run(&store, 0..100).await;

    for keys in [[OLD, NEW], [NEW, OLD]] {
        set_keys(&cluster, &keys);
        for i in 0..3 {
            assert!(cluster.reload(i).await);
        }
    }
    run(&store, 100..200).await;
    check(&store, 0..200).await;
    let replay = pay(&cluster.gateway(1), "order", &[]).await.unwrap();
    assert_eq!((replay.header("content-type"), &replay.body), ("application/json", &receipt.body));
    assert!(succeeds(&mut cluster.verb(0, &["status"])).await.contains("is needed for 23h"));

    succeeds(&mut cluster.verb(0, &["snapshot", "save", "backup"])).await;
    for path in files_in(&cluster.path("n1")).into_iter().chain([cluster.path("backup")]) {
        let bytes = fs::read(&path).unwrap_or_default();
        for secret in ["the result of", "pay_demo", "application/json"] {
            assert!(memchr::memmem::find(&bytes, secret.as_bytes()).is_none(), "{secret} is in {path:?}");
        }
    }

    set_keys(&cluster, &[NEW]);
    assert!(!cluster.reload(0).await && cluster.log(0).contains("keep that key there for"));
    check(&store_of(&cluster, 0).await, 0..10).await;
    cluster.stop(0).await;
    fails(&mut cluster.verb(0, &["serve"]), &["encrypted with the key whose id is", "encryption-key-file"]).await;

    // A restored node learns of the keys that it needs only once its cluster has formed.
    succeeds(&mut onceward(&cluster.path(""), &["snapshot", "restore", "backup", "--data-dir", "restored"])).await;
    let node =
        onceward::Node::builder(cluster.path("restored")).encryption_key(NEW.parse().unwrap()).start().await.unwrap();
    assert_eq!(claim(&node.store(), "7").await.unwrap_err(), Error::EncryptionKeyMissing);
    node.set_encryption_key(format!("{NEW} {OLD}").parse().ok()).unwrap();
    check(&node.store(), 0..200).await;
}
