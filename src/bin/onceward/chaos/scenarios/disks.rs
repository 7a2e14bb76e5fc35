//! Lost disks.

use std::io::Write;

use http::Method;
use http_body_util::BodyExt;

use super::Scenario;
use crate::chaos::cluster::others;
use crate::chaos::stage::Stage;

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("wipe-disk", "Wipe the leader's disk: it rejoins by itself, with every result", wipe_disk),
        Scenario::new("wipe-no-vote", "Wipe one node while another is down: it can't make up a quorum", wipe_no_vote),
        Scenario::new("wipe-majority", "Wipe two disks: the cluster stays down until it is restored", wipe_majority)
            .alone_with(""),
    ]
}

async fn wipe_disk(stage: &Stage, leader: usize) -> anyhow::Result<()> {
    let key = stage.aim("it is finished on a node that then loses its disk");
    stage.finish(key, leader).await?;
    stage.wipe(&[leader]).await;
    stage.mend().await?;
    // With one of the others gone, a quorum needs the new disk.
    stage.kill(&[stage.pick(&others(leader))], ", once the wiped node votes again").await;
    stage.expect_service(leader, "a wiped node rejoins by itself, and then counts toward a quorum").await?;
    stage.recorder.expect(stage.send(key, leader).await?.is_replay(), "it replays what was finished before the wipe");
    Ok(())
}

async fn wipe_no_vote(stage: &Stage, leader: usize) -> anyhow::Result<()> {
    let [wiped, down] = others(leader);
    stage.kill(&[down], "").await;
    stage.wipe(&[wiped]).await;
    stage.cluster.nodes[wiped].revive().await?;
    let refused = stage.expect_no_quorum(leader, "a wiped node has no vote, so the leader refuses a new key").await?;
    stage.mend().await?;
    stage.finish(refused, wiped).await.map(drop)
}

async fn wipe_majority(stage: &Stage, leader: usize) -> anyhow::Result<()> {
    let (cluster, [wiped, _]) = (&stage.cluster, others(leader));
    // Only what the survivor has can be restored, so it is given time to get everything.
    stage.traffic.hush().await?;
    cluster.digests().await;
    stage.wipe(&others(leader)).await;
    cluster.revive().await?;
    let (at_survivor, at_wiped) = tokio::try_join!(
        stage.expect_no_quorum(leader, "with two disks lost, the survivor refuses a new key"),
        stage.expect_no_quorum(wiped, "the two empty nodes form no cluster of their own"),
    )?;

    let backup = cluster.nodes[leader].api().open(Method::GET, "/v1/snapshot", None).await?;
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(&backup.into_body().collect().await?.to_bytes())?;
    stage.wipe(&[0, 1, 2]).await;
    stage.say("restore the survivor's snapshot on all three");
    for node in &cluster.nodes {
        onceward::restore(file.path(), &node.data_dir, |_| {})?;
    }
    cluster.form().await?;
    stage.finish(at_survivor, leader).await?;
    stage.finish(at_wiped, wiped).await.map(drop)
}
