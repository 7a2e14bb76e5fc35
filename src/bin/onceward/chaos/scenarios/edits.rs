//! Edits of the settings that decide what a request hashes to, made node by node under traffic.

use anyhow::Context;
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::scenario::Scenario;
use crate::chaos::bed::TestBed;
use crate::chaos::cluster::{CALLER, IDENTITY, NODES, others};
use crate::chaos::history::{ClientAnswer, FaultKind};
use crate::chaos::tap::{ACCOUNT, Moment, NOTE, TENANT};
use crate::chaos::timing::until;
use crate::chaos::traffic::ClientBehaviour;
use crate::support::process::Signal;

/// In force throughout, so that a stall of the machine can't pass for a fault by causing a takeover.
const LONG_LEASE: &str = "gateway.lease = '10s'";

pub fn all() -> Vec<Scenario> {
    let about = "Edit `ignore`, `caller` and `tenant` node by node, and back: every key keeps its meaning";
    vec![Scenario::new("edit-callers", about, edit_callers)]
}

/// What the edit is called, and the `gateway` settings after it, as `/v1/schemes` shows them.
///
/// The first changes only a request's fingerprint, the second only its caller, and the last both.
fn edits() -> [(&'static str, Value); 3] {
    let (caller, account) = (format!("header:{CALLER}"), format!("header:{ACCOUNT}"));
    let note = NOTE.split('=').next();
    [
        ("add `ignore`", json!({ "caller": [caller], "ignore": [note] })),
        (
            "add a caller source and a tenant",
            json!({ "caller": [account, caller], "tenant": [TENANT], "ignore": [note] }),
        ),
        ("undo the edits", json!({ "caller": [caller] })),
    ]
}

/// A list of strings is written alike in JSON and TOML.
fn toml(settings: &Value) -> String {
    let lines = settings.as_object().into_iter().flatten().map(|(name, list)| format!("gateway.{name} = {list}\n"));
    lines.collect::<String>() + LONG_LEASE
}

async fn reload_all(bed: &TestBed, identity: &str) -> anyhow::Result<()> {
    for (index, node) in bed.cluster.nodes.iter().enumerate() {
        bed.cluster.configure(index, identity)?;
        node.reload().await?;
    }
    Ok(())
}

async fn edit_callers(bed: &TestBed, _leader: usize) -> anyhow::Result<()> {
    reload_all(bed, &format!("{IDENTITY}\n{LONG_LEASE}")).await?;
    let first = bed.expect_service(0, "a key is finished before any edit").await?;
    let (mut finished, mut by_restart) = (vec![first], bed.pick(&[true, false]));
    for (what, settings) in edits() {
        for node in 0..NODES {
            finished.push(edit(bed, node, what, &settings, by_restart).await?);
            by_restart = !by_restart;
            expect_replays(bed, &finished).await?;
        }
    }
    reload_all(bed, IDENTITY).await?;
    bed.expect_no_reruns(first);
    let is_refused = (bed.recorder.history().keys[first..].iter().flat_map(|key| &key.calls))
        .any(|call| call.answer == ClientAnswer::Reused && !call.is_misuse);
    bed.recorder.expect(!is_refused, "no identical retry gets 422");
    Ok(())
}

async fn expect_replays(bed: &TestBed, keys: &[usize]) -> anyhow::Result<()> {
    let asks = keys.iter().flat_map(|key| (0..NODES).map(|node| bed.ask(*key, node, ClientBehaviour::default())));
    let all_replay = try_join_all(asks).await?.iter().all(ClientAnswer::is_replay);
    bed.recorder.expect(all_replay, "finished keys replay on every node, whichever settings it has");
    Ok(())
}

/// Edits one node, between the tries of a key that failed and of one that is running. It returns a key that the node
/// has finished under its new settings.
async fn edit(bed: &TestBed, index: usize, what: &str, settings: &Value, by_restart: bool) -> anyhow::Result<usize> {
    let (node, other) = (&bed.cluster.nodes[index], others(index)[0]);
    let failed = bed.aim("its run fails before its node is edited, and it is retried after");
    bed.ask(failed, index, ClientBehaviour { fails: true, ..ClientBehaviour::default() }).await?;
    let running = bed.aim("it is running on one node while another is edited");
    let (mut run, call) = (bed.tap.trap(running, Moment::AfterEffect), bed.send(running, other));
    run.sprung().await?;

    bed.cluster.configure(index, &toml(settings))?;
    let mut outcome = Ok(());
    let apply = async {
        if by_restart {
            let has_drained = node.end(Signal::TERM).await.is_some_and(|exit| exit.status.success());
            bed.recorder.expect(has_drained, "a node that is restarted for an edit exits with 0");
        }
        outcome = if by_restart { node.revive().await } else { node.reload().await };
        outcome.is_ok()
    };
    let how = if by_restart { "a restart" } else { "SIGHUP" };
    bed.fault(FaultKind::Settings, format!("edit {}, by {how}: {what}", node.name), apply).await;
    outcome?;
    bed.mend().await?;

    let is_in_flight = bed.ask(running, index, ClientBehaviour::default()).await? == ClientAnswer::InFlight;
    drop(run);
    let is_kept = is_in_flight && call.await?.result() == Some(0);
    bed.recorder.expect(is_kept, "an edited node answers 409 for a key that is running on another");
    bed.ask(failed, index, ClientBehaviour::default()).await?;
    let ids: Vec<_> = bed.recorder.history().keys[failed].runs.iter().map(|run| run.id.clone()).collect();
    let is_same = matches!(&ids[..], [Some(before), Some(after)] if before == after);
    bed.recorder.expect(is_same, "a key that failed before an edit runs with the same Idempotency-Id after it");

    let key = bed.expect_service(index, "an edited node serves new keys").await?;
    let schemes = until("the schemes are listed", async || node.api().get("/v1/schemes").await.ok()).await?;
    let schemes = schemes["schemes"].as_array().context("/v1/schemes gave no list")?;
    let with_keys: Vec<_> = schemes.iter().filter(|it| it["keys_left_ms"] != 0).map(|it| &it["settings"]).collect();
    let what = "the edit changes the hashes: the cluster has keys under the new scheme, and under another";
    bed.recorder.expect(with_keys.len() > 1 && with_keys.contains(&settings), what);
    Ok(key)
}
