//! Disks that are there but can't be trusted: a log that was cut, an older copy, and a disk that takes no more.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use anyhow::Context;
use futures_util::future::try_join_all;
use serde_json::json;
use tokio::time::sleep;

use super::Scenario;
use crate::chaos::cluster::others;
use crate::chaos::history::{FaultKind, State};
use crate::chaos::node::Exit;
use crate::chaos::relay::Flow;
use crate::chaos::stage::{Stage, names};
use crate::chaos::tap::Moment;
use crate::chaos::traffic::Manner;
use crate::chaos::{PATIENCE, until};

const OLDER_COPY: &str = "it is an older copy";
/// A leader notes what each member has acknowledged once a heartbeat, and shows nobody that it has. This is four.
const TO_NOTE: Duration = Duration::from_millis(200);

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("cut-log", "Cut a node's newest log file while the leader is down: it won't start", cut_log),
        Scenario::new("rolled-back", "Start a follower on an older copy of its directory: it stops", rolled_back),
        Scenario::new("full-disk", "Fill a node's disk mid-run: the others store its results, and it exits", full_disk),
    ]
}

/// Records the expectation, with what the node said if it doesn't hold.
fn expect_exit(stage: &Stage, exit: Option<Exit>, is_right: impl Fn(&Exit) -> bool, what: &str) {
    match exit {
        Some(exit) if is_right(&exit) => stage.recorder.expect(true, what),
        Some(Exit { status, message }) => {
            stage.recorder.expect(false, format!("{what}; it said {message:?} ({status})"))
        }
        None => stage.recorder.expect(false, format!("{what}; it went on running")),
    }
}

/// Does what the node's message advises.
async fn wipe_and_rejoin(stage: &Stage, node: usize, finished: &[usize]) -> anyhow::Result<()> {
    stage.wipe(&[node]).await;
    stage.mend().await?;
    let is_healthy = async || stage.cluster.nodes[node].passes("/healthz", PATIENCE).await.then_some(());
    until("the emptied node is healthy", is_healthy).await?;
    let answers = try_join_all(finished.iter().map(|key| stage.ask(*key, node, Manner::default()))).await?;
    stage.recorder.expect(answers.iter().all(|it| it.is_replay()), "emptied, it rejoins and replays what it had lost");
    Ok(())
}

fn newest_log_file(data_dir: &Path) -> anyhow::Result<PathBuf> {
    let files = fs::read_dir(data_dir.join("log"))?.filter_map(|entry| Some(entry.ok()?.path()));
    files.filter(|file| file.extension().is_some_and(|it| it == "log")).max().context("the node has no log file")
}

async fn cut_log(stage: &Stage, leader: usize) -> anyhow::Result<()> {
    let [cut, behind] = others(leader);
    let node = &stage.cluster.nodes[cut];
    // Were the damaged node to start, it and the one that is behind would be a majority that lacks these keys.
    let what = format!("cut off {}, a follower", names(&[behind]));
    stage.hinder(&stage.cluster.between(&[behind], &others(behind)), Flow::Dropped, what).await;
    let keys = [(); 4].map(|()| stage.aim("of the two nodes that have its result, one is down and one loses its log"));
    try_join_all(keys.map(|key| stage.finish(key, leader))).await?;
    let runs = keys.map(|key| stage.attempts(key));
    stage.kill(&[leader, cut], ", which alone have the latest results").await;
    stage.reconnect();

    let file = newest_log_file(&node.data_dir)?;
    let (name, length) = (file.file_name().unwrap_or_default().to_string_lossy(), fs::metadata(&file)?.len());
    for (harm, left) in [("halve", Some(length / 2)), ("empty", Some(0)), ("delete", None)] {
        let damage = async {
            match left {
                Some(left) => fs::File::options().write(true).open(&file).and_then(|file| file.set_len(left)).is_ok(),
                None => fs::remove_file(&file).is_ok(),
            }
        };
        stage.fault(FaultKind::Disk, format!("{harm} the newest log file of {}", node.name), damage).await;
        let what = format!("{harm} a node's newest log file, and it refuses to start and names the file");
        expect_exit(stage, node.start().await?, |exit| exit.blames(&name), &what);
        if node.state() != State::Down {
            // The duplicates will show what that costs.
            break;
        }
    }

    let duplicates = keys.map(|key| stage.send(key, behind));
    stage.linger().await;
    stage.cluster.nodes[leader].revive().await?;
    try_join_all(duplicates).await?;
    let what = "with the leader down meanwhile, no acknowledged key runs again";
    stage.recorder.expect(keys.map(|key| stage.attempts(key)) == runs, what);
    wipe_and_rejoin(stage, cut, &keys).await
}

fn copy_folder(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir(to)?;
    fs::read_dir(from)?.try_for_each(|entry| {
        let entry = entry?;
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if entry.file_type()?.is_dir() { copy_folder(&from, &to) } else { fs::copy(from, to).map(drop) }
    })
}

/// Waits until another node leads, and has seen this one acknowledge all that is committed by now.
async fn let_acknowledge(stage: &Stage, follower: usize) -> anyhow::Result<()> {
    let (node, mut target) = (&stage.cluster.nodes[follower], None);
    let is_seen = async || {
        let status = node.api().get("/v1/status").await.ok()?;
        if status["leader"].as_str()? == node.name {
            let _ = node.api().post("/v1/leader", &json!({ "name": names(&others(follower)[..1]) })).await;
            return None;
        }
        let members = status["members"].as_array()?;
        let committed = members.iter().filter_map(|member| member["applied"].as_u64()).max()?;
        (members.get(follower)?["applied"].as_u64()? >= *target.get_or_insert(committed)).then_some(())
    };
    until("the follower acknowledges more", is_seen).await?;
    sleep(TO_NOTE).await;
    Ok(())
}

async fn rolled_back(stage: &Stage, leader: usize) -> anyhow::Result<()> {
    let follower = stage.pick(&others(leader));
    let node = &stage.cluster.nodes[follower];
    let copy = node.data_dir.with_extension("copy");
    stage.kill(&[follower], ", to copy its directory").await;
    copy_folder(&node.data_dir, &copy).context("cannot copy a node's directory")?;
    stage.mend().await?;
    let key = stage.aim("its node goes back to a copy from before it");
    stage.finish(key, follower).await?;
    let_acknowledge(stage, follower).await?;

    stage.kill(&[follower], "").await;
    let put_back =
        async { fs::remove_dir_all(&node.data_dir).and_then(|()| fs::rename(&copy, &node.data_dir)).is_ok() };
    stage.fault(FaultKind::Disk, format!("roll back {}, to the older copy", node.name), put_back).await;
    // Nobody can tell it until it is serving, so that it is being asked for its health when it finds out.
    let links = stage.cluster.between(&[follower], &others(follower));
    links.iter().for_each(|valve| valve.set(Flow::Dropped));
    node.revive().await?;
    let probe = async {
        let mut was_healthy = false;
        while node.state() != State::Down {
            was_healthy |= node.passes("/healthz", PATIENCE).await;
            stage.cluster.open_valves();
            sleep(Duration::from_millis(2)).await;
        }
        was_healthy
    };
    let (exit, was_healthy) = tokio::join!(node.exit(), probe);
    expect_exit(
        stage,
        exit,
        |exit| exit.blames(OLDER_COPY),
        "a node on an older copy notices, and exits with an error",
    );
    stage.recorder.expect(!was_healthy, "it never answers 200 on /healthz");

    links.iter().for_each(|valve| valve.set(Flow::Dropped));
    let what = "it refuses a second start, with no other node to tell it";
    expect_exit(stage, node.start().await?, |exit| exit.blames(OLDER_COPY), what);
    wipe_and_rejoin(stage, follower, &[key]).await
}

async fn full_disk(stage: &Stage, leader: usize) -> anyhow::Result<()> {
    fill_disk(stage, stage.pick(&others(leader)), "a follower").await?;
    fill_disk(stage, stage.mend().await?, "the leader").await
}

async fn fill_disk(stage: &Stage, index: usize, role: &str) -> anyhow::Result<()> {
    let (node, other) = (&stage.cluster.nodes[index], others(index)[0]);
    let (mut keys, mut runs, mut calls) = (Vec::new(), Vec::new(), Vec::new());
    for moment in [Moment::BeforeEffect, Moment::AfterEffect].repeat(2) {
        let key = stage.aim(format!("the disk of its node, {role}, fills during the run"));
        let (mut run, call) = (stage.tap.trap(key, moment), stage.send(key, index));
        run.sprung().await?;
        keys.push(key);
        runs.push(run);
        calls.push(call);
    }
    node.fill_disk()?;
    let hand_over = async {
        let has_failed = async || (node.state() == State::Down || node.is_unready().await).then_some(());
        let bites = async { until("the node fails", has_failed).await.is_ok() };
        stage.fault(FaultKind::Disk, format!("fill the disk of {}, {role}, during runs", node.name), bites).await;
        stage.expect_service(other, "the others serve while a node's disk is full").await?;
        stage.linger().await;
        stage
            .recorder
            .expect(node.is_unready().await, "a node whose disk is full goes unready, and waits for its runs");
        drop(runs);
        anyhow::Ok(try_join_all(calls).await?)
    };
    let (exit, answers) = tokio::join!(node.exit(), hand_over);
    let is_stored = answers?.iter().all(|answer| answer.result() == Some(0));
    stage.recorder.expect(is_stored, "the other members store the results of its runs");
    let names_file = |exit: &Exit| {
        exit.blames("can't write") && ["log", "snapshot"].iter().any(|it| exit.blames(&format!("{}/{it}/", node.name)))
    };
    expect_exit(stage, exit, names_file, "it then exits with an error that names the file");

    let answers = try_join_all(keys.iter().map(|key| stage.finish(*key, other))).await?;
    let is_once = answers.iter().all(|it| it.is_replay()) && keys.iter().all(|key| stage.attempts(*key) == [1]);
    stage.recorder.expect(is_once, "each of those keys runs once, and replays");
    Ok(())
}
