//! Data that a release stored opens in every later one. A released format's fixture is never changed.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use onceward::{ClaimOptions, Error, KeyState, Node, OnUnknown, Store};

use crate::harness::{TOKEN, body, claim, claim_on, eventually, granted, json, key, replayed, request, run};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/embedded/fixtures").join(name)
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() { copy(&from, &to) } else { fs::write(to, fs::read(from).unwrap()).unwrap() }
    }
}

/// Leaves a key in each state, by way of each command.
async fn fill(store: &Store, part: &str) {
    let (name, brief) = (|state| format!("{part}-{state}"), Some(Duration::from_millis(300)));
    let hold = ClaimOptions { on_unknown: OnUnknown::Hold, ..<_>::default() };
    run(store, &name("completed")).await;
    drop(granted(claim(store, &name("running")).await));
    granted(claim(store, &name("released")).await).release().await.unwrap();
    granted(claim(store, &name("withdrawn")).await).withdraw().await.unwrap();
    granted(claim_on(store, &name("held"), &hold).await).hold().await.unwrap();
    granted(claim(store, &name("taken")).await).hold().await.unwrap();
    drop(granted(claim(store, &name("taken")).await));
    let expiring =
        granted(claim_on(store, &name("expired"), &ClaimOptions { lease: brief, retention: brief, ..hold }).await);
    tokio::time::sleep(Duration::from_millis(200)).await;
    expiring.complete(body("gone")).await.unwrap();
    tokio::time::sleep(Duration::from_secs(2)).await;
}

async fn check(store: &Store, part: &str) {
    let name = |state| format!("{part}-{state}");
    assert_eq!(replayed(claim(store, &name("completed")).await), name("completed"));
    assert_eq!(claim(store, &name("running")).await.unwrap_err(), Error::InFlight);
    assert_eq!(claim(store, &name("held")).await.unwrap_err(), Error::OutcomeUnknown);
    assert_eq!(claim(store, &name("expired")).await.unwrap_err(), Error::Expired);
    assert_eq!(store.lookup(key(&name("taken"))).await.unwrap().attempt, 2);
    for state in ["released", "withdrawn"] {
        assert_eq!(store.lookup(key(&name(state))).await.unwrap().state, KeyState::Absent);
    }
}

#[tokio::test]
#[ignore = "writes the fixtures of a new format into target/tmp"]
async fn write_fixtures() {
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join("format");
    let builder = Node::builder(&dir).api(([127, 0, 0, 1], 0).into()).token(TOKEN.parse().unwrap());
    let node = builder.memory_limit(64 << 10).disk_limit(1 << 30).start().await.unwrap();
    fill(&node.store(), "snapshot").await;
    let (_, backup) = request(node.api_addr().unwrap(), "GET /v1/snapshot", TOKEN, "").await;
    fs::write(dir.with_extension("backup"), backup).unwrap();
    fill(&node.store(), "log").await;
    check(&node.store(), "log").await;
    node.shutdown().await;
    fs::remove_file(dir.join("lock")).unwrap();
}

#[tokio::test]
async fn a_data_directory_of_format_1_opens_whole() {
    let dir = tempfile::tempdir().unwrap();
    copy(&fixture("format-1"), dir.path());
    for _ in ["upgraded", "restarted"] {
        let node = Node::builder(&dir).start().await.unwrap();
        check(&node.store(), "snapshot").await;
        check(&node.store(), "log").await;
        let names = || dir.path().join("snapshot").read_dir().unwrap().map(|entry| entry.unwrap().path());
        eventually(async || names().all(|path| path.extension().is_none_or(|it| it != "results")).then_some(())).await;
        node.shutdown().await;
    }
}

#[tokio::test]
async fn a_backup_of_format_1_restores_whole_and_fences_go_on_above_any_that_it_missed() {
    let dir = tempfile::tempdir().unwrap();
    assert_eq!(onceward::restore(fixture("format-1.backup"), &dir, |_| {}).unwrap().keys, 5);
    for round in ["formed", "restarted"] {
        let node = Node::builder(&dir).start().await.unwrap();
        check(&node.store(), "snapshot").await;
        assert!(granted(claim(&node.store(), round).await).fence() > 1_700_000_000_000_000);
        node.shutdown().await;
    }
}

#[tokio::test]
async fn a_directory_that_is_newer_or_has_lost_a_part_is_refused_by_name() {
    let newer = |dir: &Path| {
        let identity = fs::read_to_string(dir.join("identity")).unwrap();
        fs::write(dir.join("identity"), identity.replace("\"format\":1", "\"format\":3"))
    };
    type Damage<'a> = &'a dyn Fn(&Path) -> std::io::Result<()>;
    let damages: [(Damage, &str); 3] = [
        (&newer, "identity has data format 3, and this release reads formats 1 to 2"),
        (&|dir| fs::remove_file(dir.join("identity")), "identity is damaged: it is missing"),
        (&|dir| fs::remove_dir_all(dir.join("log")), "the log's files are missing"),
    ];
    for (damage, expected) in damages {
        let dir = tempfile::tempdir().unwrap();
        copy(&fixture("format-1"), dir.path());
        damage(dir.path()).unwrap();
        let refusal = Node::builder(&dir).start().await.unwrap_err().to_string();
        assert!(refusal.contains(expected), "{refusal}");
    }
}

#[tokio::test]
async fn a_directory_that_has_lost_its_manifest_is_refused_and_left_as_it_is() {
    let dir = tempfile::tempdir().unwrap();
    let builder =
        || Node::builder(&dir).memory_limit(16 << 10).api(([127, 0, 0, 1], 0).into()).token(TOKEN.parse().unwrap());
    let node = builder().start().await.unwrap();
    let api = node.api_addr().unwrap();
    // With so little memory each key is sealed, and the log is kept back to the last but one.
    eventually(async || {
        run(&node.store(), &rand::random::<u64>().to_string()).await;
        json(&request(api, "GET /v1/status", TOKEN, "").await.1)["purged"].as_u64()
    })
    .await;
    node.shutdown().await;

    let snapshot = dir.path().join("snapshot");
    fs::remove_file(snapshot.join("manifest")).unwrap();
    let files = snapshot.read_dir().unwrap().count();
    assert!(builder().start().await.unwrap_err().to_string().contains("manifest is damaged: it is missing"));
    assert!(files > 0 && snapshot.read_dir().unwrap().count() == files);
}

#[tokio::test]
async fn a_log_whose_newest_file_is_cut_or_deleted_is_refused_by_name() {
    for keep in [Some(2), Some(u64::MAX), None] {
        let dir = tempfile::tempdir().unwrap();
        copy(&fixture("format-1"), dir.path());
        let node = Node::builder(&dir).start().await.unwrap();
        run(&node.store(), "acknowledged").await;
        node.shutdown().await;

        let files = dir.path().join("log").read_dir().unwrap().map(|entry| entry.unwrap().path());
        let newest = files.filter(|path| path.extension().is_some_and(|it| it == "log")).max().unwrap();
        let file = fs::File::options().write(true).open(&newest).unwrap();
        match keep {
            Some(one_in) => file.set_len(file.metadata().unwrap().len() / one_in).unwrap(),
            None => fs::remove_file(&newest).unwrap(),
        }
        let refusal = Node::builder(&dir).start().await.unwrap_err().to_string();
        assert!(refusal.contains(&format!("{} is damaged", newest.display())), "{refusal}");
    }
}

#[tokio::test]
async fn no_node_starts_on_a_restore_that_was_interrupted() {
    let dir = tempfile::tempdir().unwrap();
    let interrupted =
        std::panic::catch_unwind(|| onceward::restore(fixture("format-1.backup"), dir.path(), |_| panic!()));
    assert!(interrupted.is_err());
    assert!(Node::builder(&dir).start().await.unwrap_err().to_string().contains("did not finish"));
    onceward::restore(fixture("format-1.backup"), &dir, |_| {}).unwrap();
    check(&Node::builder(&dir).start().await.unwrap().store(), "snapshot").await;
}
