//! An operator's view of the schemes that keys were made under, and the retiring of one.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use serde_json::{Value, json};

use super::json::{Empty, invalid};
use super::state::ApiState;
use crate::problem::{Code, Problem};
use crate::record::{SchemeAction, SchemeId, SchemeStatus};

async fn listed(state: &ApiState) -> Result<impl Iterator<Item = SchemeStatus>, Problem> {
    let list = state.core.store.schemes(SchemeAction::List).await?;
    Ok(list.schemes.into_iter().filter(|status| status.id != SchemeId::UNRECORDED))
}

pub(super) async fn list(State(state): State<Arc<ApiState>>) -> Result<Json<Value>, Problem> {
    let row = |status: SchemeStatus| {
        json!({
            "id": status.id.to_string(),
            "group": status.scheme.group,
            "settings": serde_json::from_str::<Value>(&status.scheme.settings).unwrap_or_default(),
            "unfinished": status.unfinished,
            "keys_left_ms": status.keys_left.0,
            "idle_ms": status.idle.map(|idle| idle.0),
        })
    };
    Ok(Json(json!({ "schemes": listed(&state).await?.map(row).collect::<Vec<_>>() })))
}

pub(super) async fn retire(State(state): State<Arc<ApiState>>, Path(id): Path<String>) -> Result<Json<Empty>, Problem> {
    let id: SchemeId = id.parse().map_err(invalid)?;
    if !listed(&state).await?.any(|status| status.id == id) {
        return Err(Problem::new(Code::ChangeRefused, format!("no scheme has the id {id}")));
    }
    state.core.store.schemes(SchemeAction::Retire(id)).await?;
    tracing::warn!(%id, "an operator retired a scheme; its keys are no longer looked for");
    Ok(Json(Empty {}))
}
