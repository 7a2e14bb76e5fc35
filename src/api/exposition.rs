//! `/metrics`, in the OpenMetrics text format.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::extract::State;
use axum::response::IntoResponse;
use http::header::CONTENT_TYPE;
use openraft::LogIdOptionExt;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use super::state::ApiState;
use crate::node::Core;
use crate::record::Space;
use crate::store::Standing;

type Labelled<M> = Family<[(&'static str, String); 1], M>;

fn gauges(label: &'static str, values: impl IntoIterator<Item = (impl Into<String>, u64)>) -> Labelled<Gauge> {
    let family = Labelled::<Gauge>::default();
    for (name, value) in values {
        family.get_or_create(&[(label, name.into())]).set(value as i64);
    }
    family
}

fn registry(core: &Core) -> Registry {
    let mut registry = Registry::with_prefix("onceward");
    let (metrics, keys) = (core.store.metrics(), core.table.stats());

    registry.register("requests", "HTTP requests through the gateway or layer", metrics.requests.clone());
    let claims = Labelled::<Counter>::default();
    for (outcome, counter) in metrics.claims() {
        claims.get_or_create(&[("outcome", outcome.to_owned())]).inc_by(counter.get());
    }
    registry.register("claims", "Claims that this node answered", claims);
    registry.register("takeovers", "Claims taken over in the cluster", ConstCounter::new(keys.takeovers));
    registry.register("omitted_bodies", "Results stored without their body", ConstCounter::new(keys.omitted_bodies));
    registry.register("leader_changes", "New leaders that this node has seen", metrics.leader_changes.clone());
    registry.register("commit_seconds", "Time to commit a batch from this node", metrics.commits.histogram.clone());
    registry.register("sync_seconds", "Time to write and sync the log", metrics.syncs.histogram.clone());

    let states = [
        ("in_flight", keys.in_flight),
        ("unknown", keys.unknown),
        ("completed", keys.completed),
        ("expired", keys.expired),
    ];
    registry.register("keys", "Keys by state", gauges("state", states));
    if let Ok(overview) = core.overview() {
        let members = || overview.members.values();
        let lags = members().map(|it| (it.member.name.as_str(), overview.lag(it)));
        registry.register(
            "member_lag_entries",
            "Log entries that a member lacks, on the leader",
            gauges("member", lags),
        );
        let reachable = members().map(|it| (it.member.name.as_str(), it.is_reachable.into()));
        registry.register("member_reachable", "Whether the leader hears from a member", gauges("member", reachable));
    }

    let (applied, committed) =
        core.inspect(|raft| (raft.last_applied.next_index(), raft.cluster_committed.next_index()));
    let (limits, footprint, files) = (core.limits(&keys), core.table.footprint(), &core.table.snapshots.files);
    registry.register("disk_reads", "Reads from the disk to look a key up", files.lookups.clone());
    registry.register("repairs", "Damaged parts of files that this node has repaired", files.repairs.clone());
    registry.register(
        "sent_bytes",
        "Bytes of files sent to members that were catching up",
        core.replica.sent_bytes.clone(),
    );
    let differing = core.differing.lock().len() as u64;
    for (name, help, value) in [
        ("held_keys", "Keys that wait for an operator", keys.held),
        ("memory_used_bytes", "Memory that unfinished keys and filters are charged", keys.memory),
        ("memory_capacity_bytes", "The use of memory at which new keys are refused", Space::capacity(limits.memory)),
        ("memory_limit_bytes", "The cluster's memory limit", limits.memory),
        ("filter_bytes", "Memory that this node's filters take", footprint.filters),
        ("cache_bytes", "Memory that this node's recent and hot results take", footprint.cache),
        ("disk_used_bytes", "Disk that keys are charged", keys.disk),
        ("disk_capacity_bytes", "The use of disk at which new keys are refused", Space::capacity(limits.disk)),
        ("disk_limit_bytes", "The cluster's disk limit", limits.disk),
        (
            "disk_room_bytes",
            "What keys could take on this node's disk, by its free space",
            core.replica.room.load(Relaxed),
        ),
        ("files_bytes", "The size of this node's sealed files", footprint.files),
        ("damaged_parts", "Damaged parts of files that wait for repair", files.damaged().len() as u64),
        ("differing_members", "Members that have stored other things than this node", differing),
        ("has_leader", "Whether this node leads a quorum or hears from a leader", core.is_in_touch().into()),
        ("is_leader", "Whether this node leads", (core.standing() == Standing::Leader).into()),
        ("applied_entries", "Log entries that this node has applied", applied),
        ("lag_entries", "Committed entries that this node has yet to apply", committed.saturating_sub(applied)),
    ] {
        registry.register(name, help, ConstGauge::new(i64::try_from(value).unwrap_or(i64::MAX)));
    }
    registry
}

pub(super) async fn metrics(State(state): State<Arc<ApiState>>) -> impl IntoResponse {
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry(&state.core)).expect("a string takes any text");
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}
