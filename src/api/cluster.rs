//! The cluster's status, its members, and backups.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, RawQuery, State};
use axum::response::IntoResponse;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use openraft::LogIdOptionExt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::json::{Empty, Input, invalid};
use super::state::ApiState;
use crate::node::Core;
use crate::problem::{Code, Problem};
use crate::raft::protocol::{AdminRequest, Declined, Overview, Progress};
use crate::raft::{Member, NodeId};
use crate::record::Space;
use crate::store::Error;

impl From<Declined> for Problem {
    fn from(declined: Declined) -> Self {
        match declined {
            Declined::Unavailable => {
                Problem::new(Code::StoreUnavailable, "this node hears from no leader with a quorum")
            }
            Declined::Refused(cause) => Problem::new(Code::ChangeRefused, cause),
        }
    }
}

/// With `?digest=true` it also hashes every unfinished key, during which the node applies nothing.
pub(super) async fn status(State(state): State<Arc<ApiState>>, RawQuery(query): RawQuery) -> Json<Value> {
    let core = &state.core;
    let overview = core.ask_leader(AdminRequest::Describe).await.ok();
    let leader = overview.as_ref().and_then(|it| it.members.get(&it.leader)).map(|leader| &leader.member.name);
    let (keys, metrics, terms) = (core.table.stats(), core.store.metrics(), core.settings.terms);
    let (term, applied, snapshot, purged) =
        core.inspect(|raft| (raft.current_term, raft.last_applied.index(), raft.snapshot.index(), raft.purged.index()));
    let (limits, footprint, files) = (core.limits(&keys), core.table.footprint(), &core.table.snapshots.files);
    let encrypts_with = core.keyring.read().ids().next().map(|id| format!("{id:08x}"));
    let needed = core
        .table
        .encryption_keys()
        .into_iter()
        .map(|(id, left)| json!({ "id": format!("{id:08x}"), "needed_ms": left.0 }));
    let mut status = json!({
        "name": core.settings.name,
        "version": env!("CARGO_PKG_VERSION"),
        "leader": leader,
        "term": term,
        "draining": core.is_draining(),
        "members": overview.as_ref().map_or_else(|| members_without_quorum(core), members),
        "applied": applied.unwrap_or(0),
        "snapshot": snapshot,
        "purged": purged,
        "keys": {
            "in_flight": keys.in_flight, "unknown": keys.unknown, "held": keys.held,
            "completed": keys.completed, "expired": keys.expired,
        },
        "memory": {
            "used": keys.memory, "limit": limits.memory, "capacity": Space::capacity(limits.memory),
            "filters": footprint.filters, "cache": footprint.cache,
        },
        "disk": {
            "used": keys.disk, "limit": limits.disk, "capacity": Space::capacity(limits.disk),
            "files": footprint.files, "runs": footprint.runs, "damaged": files.damaged().len(),
            "differs_from": *core.differing.lock(),
        },
        "encryption": { "key": encrypts_with, "keys_in_use": Vec::from_iter(needed) },
        "totals": { "fence": keys.fence, "takeovers": keys.takeovers, "omitted_bodies": keys.omitted_bodies },
        "counters": {
            "granted": metrics.granted.get(), "replayed": metrics.replayed.get(), "in_flight": metrics.in_flight.get(),
            "refused": metrics.refused.get(), "unavailable": metrics.unavailable.get(),
            "leader_changes": metrics.leader_changes.get(),
            "disk_reads": files.lookups.get(), "repairs": files.repairs.get(), "sent_bytes": core.replica.sent_bytes.get(),
            "commits": metrics.commits.count.get(), "commit_seconds": metrics.commits.seconds.get(),
            "syncs": metrics.syncs.count.get(), "sync_seconds": metrics.syncs.seconds.get(),
        },
        "lease_ms": terms.lease.0,
        "retention_ms": terms.retention.0,
        "remember_expired_ms": terms.remember.0,
    });
    if query.is_some_and(|query| query.split('&').any(|pair| matches!(pair, "digest" | "digest=true"))) {
        status["digest"] = core.table.digest().into();
    }
    Json(status)
}

fn members(overview: &Overview) -> Vec<Value> {
    let mut members = Vec::from_iter(&overview.members);
    members.sort_by_key(|(_, progress)| (&progress.member.name, !progress.is_voter));
    let row = |(id, progress): (&NodeId, &Progress)| {
        json!({
            "name": progress.member.name,
            "address": progress.member.address,
            "role": if id == &overview.leader { "leader" } else { role(overview.has_voter(*id)) },
            "reachable": progress.is_reachable,
            "applied": progress.matched.min(overview.applied),
            "lag": overview.lag(progress),
        })
    };
    members.into_iter().map(row).collect()
}

/// What this node's own log says. Only a leader knows how the others are.
fn members_without_quorum(core: &Core) -> Vec<Value> {
    let (membership, applied) = core.inspect(|raft| (raft.membership_config.clone(), raft.last_applied.index()));
    let mut members = Vec::from_iter(membership.nodes());
    members.sort_by_key(|(_, member)| &member.name);
    let row = |(id, member): (&_, &Member)| {
        let is_self = *id == core.id();
        json!({
            "name": member.name,
            "address": member.address,
            "role": role(membership.voter_ids().any(|voter| voter == *id)),
            "reachable": is_self.then_some(true),
            "applied": applied.filter(|_| is_self),
            "lag": null,
        })
    };
    members.into_iter().map(row).collect()
}

fn role(is_voter: bool) -> &'static str {
    if is_voter { "voter" } else { "learner" }
}

async fn administer(state: &ApiState, request: AdminRequest) -> Result<Json<Empty>, Problem> {
    state.core.ask_leader(request).await?;
    Ok(Json(Empty {}))
}

/// The new member is a learner until it has caught up.
pub(super) async fn add_member(
    State(state): State<Arc<ApiState>>,
    Input(member): Input<Member>,
) -> Result<Json<Empty>, Problem> {
    member.check().map_err(invalid)?;
    administer(&state, AdminRequest::Add(member)).await
}

pub(super) async fn remove_member(
    State(state): State<Arc<ApiState>>,
    Path(name): Path<String>,
) -> Result<Json<Empty>, Problem> {
    administer(&state, AdminRequest::Remove(name)).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NextLeader {
    name: String,
}

pub(super) async fn hand_over(
    State(state): State<Arc<ApiState>>,
    Input(next): Input<NextLeader>,
) -> Result<Json<Empty>, Problem> {
    administer(&state, AdminRequest::HandOver(next.name)).await
}

pub(super) async fn snapshot(State(state): State<Arc<ApiState>>) -> Result<impl IntoResponse, Problem> {
    let archive =
        state.core.backup().await.map_err(|error| Problem::new(Error::Unavailable.code(), error.to_string()))?;
    let headers = [(CONTENT_TYPE, "application/octet-stream".to_owned()), (CONTENT_LENGTH, archive.len.to_string())];
    let chunks = futures_util::stream::try_unfold(archive, async |mut archive| {
        archive.next().await.map(|chunk| chunk.map(|chunk| (chunk, archive)))
    });
    Ok((headers, Body::from_stream(chunks)))
}
