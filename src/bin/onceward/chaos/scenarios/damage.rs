//! Disks that are there but can't be trusted: a log that was cut, an older copy, and a disk that takes no more.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use anyhow::Context;
use futures_util::future::try_join_all;
use serde_json::json;
use tokio::time::sleep;

use super::scenario::Scenario;
use crate::chaos::bed::{TestBed, names};
use crate::chaos::cluster::others;
use crate::chaos::history::{FaultKind, NodeState};
use crate::chaos::node::Exit;
use crate::chaos::relay::Flow;
use crate::chaos::tap::Moment;
use crate::chaos::timing::{PATIENCE, until};
use crate::chaos::traffic::ClientBehaviour;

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
fn expect_exit(bed: &TestBed, exit: Option<Exit>, is_right: impl Fn(&Exit) -> bool, what: &str) {
    match exit {
        Some(exit) if is_right(&exit) => bed.recorder.expect(true, what),
        Some(Exit { status, message }) => bed.recorder.expect(false, format!("{what}; it said {message:?} ({status})")),
        None => bed.recorder.expect(false, format!("{what}; it went on running")),
    }
}

/// Does what the node's message advises.
async fn wipe_and_rejoin(bed: &TestBed, node: usize, finished: &[usize]) -> anyhow::Result<()> {
    bed.wipe(&[node]).await;
    bed.mend().await?;
    let is_healthy = async || bed.cluster.nodes[node].passes("/healthz", PATIENCE).await.then_some(());
    until("the emptied node is healthy", is_healthy).await?;
    let answers = try_join_all(finished.iter().map(|key| bed.ask(*key, node, ClientBehaviour::default()))).await?;
    bed.recorder.expect(answers.iter().all(|it| it.is_replay()), "emptied, it rejoins and replays what it had lost");
    Ok(())
}

fn newest_log_file(data_dir: &Path) -> anyhow::Result<PathBuf> {
    let files = fs::read_dir(data_dir.join("log"))?.filter_map(|entry| Some(entry.ok()?.path()));
    files.filter(|file| file.extension().is_some_and(|it| it == "log")).max().context("the node has no log file")
}

async fn cut_log(bed: &TestBed, leader: usize) -> anyhow::Result<()> {
    let [cut, behind] = others(leader);
    let node = &bed.cluster.nodes[cut];
    // Were the damaged node to start, it and the one that is behind would be a majority that lacks these keys.
    let what = format!("cut off {}, a follower", names(&[behind]));
    bed.hinder(&bed.cluster.between(&[behind], &others(behind)), Flow::Dropped, what).await;
    let keys = [(); 4].map(|()| bed.aim("of the two nodes that have its result, one is down and one loses its log"));
    try_join_all(keys.map(|key| bed.finish(key, leader))).await?;
    let runs = keys.map(|key| bed.attempts(key));
    bed.kill(&[leader, cut], ", which alone have the latest results").await;
    bed.reconnect();

    let file = newest_log_file(&node.data_dir)?;
    let (name, length) = (file.file_name().unwrap_or_default().to_string_lossy(), fs::metadata(&file)?.len());
    for (harm, left) in [("halve", Some(length / 2)), ("empty", Some(0)), ("delete", None)] {
        let damage = async {
            match left {
                Some(left) => fs::File::options().write(true).open(&file).and_then(|file| file.set_len(left)).is_ok(),
                None => fs::remove_file(&file).is_ok(),
            }
        };
        bed.fault(FaultKind::Disk, format!("{harm} the newest log file of {}", node.name), damage).await;
        let what = format!("{harm} a node's newest log file, and it refuses to start and names the file");
        expect_exit(bed, node.start().await?, |exit| exit.blames(&name), &what);
        if node.state() != NodeState::Down {
            // The duplicates will show what that costs.
            break;
        }
    }

    let duplicates = keys.map(|key| bed.send(key, behind));
    bed.linger().await;
    bed.cluster.nodes[leader].revive().await?;
    try_join_all(duplicates).await?;
    let what = "with the leader down meanwhile, no acknowledged key runs again";
    bed.recorder.expect(keys.map(|key| bed.attempts(key)) == runs, what);
    wipe_and_rejoin(bed, cut, &keys).await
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
async fn let_acknowledge(bed: &TestBed, follower: usize) -> anyhow::Result<()> {
    let (node, mut target) = (&bed.cluster.nodes[follower], None);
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

async fn rolled_back(bed: &TestBed, leader: usize) -> anyhow::Result<()> {
    let follower = bed.pick(&others(leader));
    let node = &bed.cluster.nodes[follower];
    let copy = node.data_dir.with_extension("copy");
    bed.kill(&[follower], ", to copy its directory").await;
    copy_folder(&node.data_dir, &copy).context("cannot copy a node's directory")?;
    bed.mend().await?;
    let key = bed.aim("its node goes back to a copy from before it");
    bed.finish(key, follower).await?;
    let_acknowledge(bed, follower).await?;

    bed.kill(&[follower], "").await;
    let put_back =
        async { fs::remove_dir_all(&node.data_dir).and_then(|()| fs::rename(&copy, &node.data_dir)).is_ok() };
    bed.fault(FaultKind::Disk, format!("roll back {}, to the older copy", node.name), put_back).await;
    // Nobody can tell it until it is serving, so that it is being asked for its health when it finds out.
    let links = bed.cluster.between(&[follower], &others(follower));
    links.iter().for_each(|valve| valve.set(Flow::Dropped));
    node.revive().await?;
    let probe = async {
        let mut was_healthy = false;
        while node.state() != NodeState::Down {
            was_healthy |= node.passes("/healthz", PATIENCE).await;
            bed.cluster.open_valves();
            sleep(Duration::from_millis(2)).await;
        }
        was_healthy
    };
    let (exit, was_healthy) = tokio::join!(node.exit(), probe);
    expect_exit(bed, exit, |exit| exit.blames(OLDER_COPY), "a node on an older copy notices, and exits with an error");
    bed.recorder.expect(!was_healthy, "it never answers 200 on /healthz");

    links.iter().for_each(|valve| valve.set(Flow::Dropped));
    let what = "it refuses a second start, with no other node to tell it";
    expect_exit(bed, node.start().await?, |exit| exit.blames(OLDER_COPY), what);
    wipe_and_rejoin(bed, follower, &[key]).await
}

async fn full_disk(bed: &TestBed, leader: usize) -> anyhow::Result<()> {
    fill_disk(bed, bed.pick(&others(leader)), "a follower").await?;
    fill_disk(bed, bed.mend().await?, "the leader").await
}

async fn fill_disk(bed: &TestBed, index: usize, role: &str) -> anyhow::Result<()> {
    let (node, other) = (&bed.cluster.nodes[index], others(index)[0]);
    let (mut keys, mut runs, mut calls) = (Vec::new(), Vec::new(), Vec::new());
    for moment in [Moment::BeforeEffect, Moment::AfterEffect].repeat(2) {
        let key = bed.aim(format!("the disk of its node, {role}, fills during the run"));
        let (mut run, call) = (bed.tap.trap(key, moment), bed.send(key, index));
        run.sprung().await?;
        keys.push(key);
        runs.push(run);
        calls.push(call);
    }
    node.fill_disk()?;
    let hand_over = async {
        let has_failed = async || (node.state() == NodeState::Down || node.is_unready().await).then_some(());
        let bites = async { until("the node fails", has_failed).await.is_ok() };
        bed.fault(FaultKind::Disk, format!("fill the disk of {}, {role}, during runs", node.name), bites).await;
        bed.expect_service(other, "the others serve while a node's disk is full").await?;
        bed.linger().await;
        bed.recorder.expect(node.is_unready().await, "a node whose disk is full goes unready, and waits for its runs");
        drop(runs);
        anyhow::Ok(try_join_all(calls).await?)
    };
    let (exit, answers) = tokio::join!(node.exit(), hand_over);
    let is_stored = answers?.iter().all(|answer| answer.result() == Some(0));
    bed.recorder.expect(is_stored, "the other members store the results of its runs");
    let names_file = |exit: &Exit| {
        exit.blames("can't write") && ["log", "snapshot"].iter().any(|it| exit.blames(&format!("{}/{it}/", node.name)))
    };
    expect_exit(bed, exit, names_file, "it then exits with an error that names the file");

    let answers = try_join_all(keys.iter().map(|key| bed.finish(*key, other))).await?;
    let is_once = answers.iter().all(|it| it.is_replay()) && keys.iter().all(|key| bed.attempts(*key) == [1]);
    bed.recorder.expect(is_once, "each of those keys runs once, and replays");
    Ok(())
}
