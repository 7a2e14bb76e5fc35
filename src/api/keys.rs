//! An operator's view of keys, and the settling of those whose outcome is unknown.

use std::sync::Arc;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use serde::{Deserialize, Serialize};

use super::json::{Input, ResponseJson, StatusJson, invalid};
use super::state::ApiState;
use crate::problem::{Code, Problem};
use crate::record::{Action, Command, IdempotencyId, KeyId, KeyState, KeyStatus};
use crate::store::Error;

const MAX_PAGE: usize = 1000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Filter {
    state: KeyState,
    after: Option<String>,
    limit: Option<usize>,
}

#[derive(Serialize)]
pub(super) struct Page {
    keys: Vec<StatusJson>,
    /// The `after` of the next page.
    next: Option<String>,
}

/// Reads an `Idempotency-Id`, or its first 32 digits, which name the key whatever its request.
fn parse(id: &str) -> Result<(KeyId, Option<IdempotencyId>), Problem> {
    match hex::FromHex::from_hex(id.trim()) {
        Ok(key) => Ok((KeyId(key), None)),
        Err(_) => id.parse().map(|id: IdempotencyId| (id.key(), Some(id))).map_err(invalid),
    }
}

async fn find(state: &ApiState, id: &str) -> Result<(KeyId, KeyStatus), Problem> {
    let (key, id) = parse(id)?;
    let status = state.core.store.lookup_id(key).await?;
    let is_another_request = id.zip(status.id).is_some_and(|(asked, found)| asked != found);
    Ok((key, if is_another_request { KeyStatus::default() } else { status }))
}

/// Lists this node's copy, so that it also works without a quorum.
pub(super) async fn list(
    State(state): State<Arc<ApiState>>,
    filter: Result<Query<Filter>, QueryRejection>,
) -> Result<Json<Page>, Problem> {
    let Query(Filter { state: wanted, after, limit }) = filter.map_err(|error| invalid(error.body_text()))?;
    if !matches!(wanted, KeyState::InFlight | KeyState::Unknown) {
        return Err(invalid("`state` must be `unknown` or `in_flight`"));
    }
    let (after, limit) = (after.as_deref().map(parse).transpose()?, limit.unwrap_or(100).clamp(1, MAX_PAGE));
    state.core.catch_up().await;
    let mut keys = state.core.table.list(wanted, after.map(|(key, _)| key), limit + 1);
    let has_more = keys.len() > limit;
    keys.truncate(limit);
    let next = keys.last().and_then(|last| last.id).filter(|_| has_more).map(|id| id.to_string());
    Ok(Json(Page { keys: keys.into_iter().map(Into::into).collect(), next }))
}

pub(super) async fn show(
    State(state): State<Arc<ApiState>>,
    Path(id): Path<String>,
) -> Result<Json<StatusJson>, Problem> {
    Ok(Json(find(&state, &id).await?.1.into()))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Settlement {
    #[serde(default)]
    release: bool,
    response: Option<ResponseJson>,
    #[serde(default)]
    force: bool,
}

/// Answers with where the key stands afterwards.
pub(super) async fn settle(
    State(state): State<Arc<ApiState>>,
    Path(id): Path<String>,
    Input(Settlement { release, response, force }): Input<Settlement>,
) -> Result<Json<StatusJson>, Problem> {
    if release == response.is_some() {
        return Err(invalid("give either `release: true` or a `response`"));
    }
    let refuse = |cause: &str| Err(Problem::new(Code::ChangeRefused, cause));
    let response = response.map(TryInto::try_into).transpose()?;
    let (key, status) = find(&state, &id).await?;
    // The token ties the settlement to the claim that the operator saw, and to no later one.
    let (Some(token), Some(id)) = (status.token, status.id) else {
        return refuse(match status.state {
            KeyState::Completed => "this key has its result already, and the first result stands",
            KeyState::Expired => "this key has expired, so there is nothing to settle",
            _ => "no key with this id is claimed, so there is nothing to settle",
        });
    };
    match state.core.store.command(Command { key, action: Action::Settle { token, response, force } }).await {
        Err(Error::InFlight) => {
            return refuse("this key's lease is live, so its run may yet finish; wait, or force it");
        }
        Err(Error::ClaimLost) => return refuse("this key changed while it was being settled; look at it again"),
        settled => settled?,
    }
    tracing::warn!(%id, attempt = status.attempt, force, "an operator {} a key", if release { "released" } else { "completed" });
    Ok(Json(state.core.store.lookup_id(key).await?.into()))
}
