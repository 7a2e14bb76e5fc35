//! Lost disks.

use std::io::Write;

use http::Method;
use http_body_util::BodyExt;

use super::scenario::Scenario;
use crate::chaos::bed::TestBed;
use crate::chaos::cluster::others;

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("wipe-disk", "Wipe the leader's disk: it rejoins by itself, with every result", wipe_disk),
        Scenario::new("wipe-no-vote", "Wipe one node while another is down: it can't make up a quorum", wipe_no_vote),
        Scenario::new("wipe-majority", "Wipe two disks: the cluster stays down until it is restored", wipe_majority)
            .alone_with(""),
    ]
}

async fn wipe_disk(bed: &TestBed, leader: usize) -> anyhow::Result<()> {
    let key = bed.aim("it is finished on a node that then loses its disk");
    bed.finish(key, leader).await?;
    bed.wipe(&[leader]).await;
    bed.mend().await?;
    // With one of the others gone, a quorum needs the new disk.
    bed.kill(&[bed.pick(&others(leader))], ", once the wiped node votes again").await;
    bed.expect_service(leader, "a wiped node rejoins by itself, and then counts toward a quorum").await?;
    bed.recorder.expect(bed.send(key, leader).await?.is_replay(), "it replays what was finished before the wipe");
    Ok(())
}

async fn wipe_no_vote(bed: &TestBed, leader: usize) -> anyhow::Result<()> {
    let [wiped, down] = others(leader);
    bed.kill(&[down], "").await;
    bed.wipe(&[wiped]).await;
    bed.cluster.nodes[wiped].revive().await?;
    let refused = bed.expect_no_quorum(leader, "a wiped node has no vote, so the leader refuses a new key").await?;
    bed.mend().await?;
    bed.finish(refused, wiped).await.map(drop)
}

async fn wipe_majority(bed: &TestBed, leader: usize) -> anyhow::Result<()> {
    let (cluster, [wiped, _]) = (&bed.cluster, others(leader));
    // Only what the survivor has can be restored, so it is given time to get everything.
    bed.traffic.hush().await?;
    cluster.digests().await;
    bed.wipe(&others(leader)).await;
    cluster.revive().await?;
    let (at_survivor, at_wiped) = tokio::try_join!(
        bed.expect_no_quorum(leader, "with two disks lost, the survivor refuses a new key"),
        bed.expect_no_quorum(wiped, "the two empty nodes form no cluster of their own"),
    )?;

    let backup = cluster.nodes[leader].api().open(Method::GET, "/v1/snapshot", None).await?;
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(&backup.into_body().collect().await?.to_bytes())?;
    bed.wipe(&[0, 1, 2]).await;
    bed.say("restore the survivor's snapshot on all three");
    for node in &cluster.nodes {
        onceward::restore(file.path(), &node.data_dir, |_| {})?;
    }
    cluster.form().await?;
    bed.finish(at_survivor, leader).await?;
    bed.finish(at_wiped, wiped).await.map(drop)
}
