//! The node's end of a remote store's link.

use std::sync::Arc;

use axum::extract::{Extension, State};
use axum::response::IntoResponse;
use http::StatusCode;
use http::header::{CONNECTION, UPGRADE};
use hyper_util::rt::TokioIo;

use super::auth::bearer;
use super::json::invalid;
use super::state::ApiState;
use crate::http::server::ConnectionSlot;
use crate::problem::Problem;
use crate::record::Outcome;
use crate::store::{EARLIER_PROTOCOLS, LinkAnswer, LinkCall, PROTOCOL, StoreRequest};
use crate::wire::{self, Io, Reply};

pub(super) async fn upgrade(
    State(state): State<Arc<ApiState>>,
    Extension(slot): Extension<Arc<ConnectionSlot>>,
    request: axum::extract::Request,
) -> Result<impl IntoResponse, Problem> {
    let is_asked_for = |known: &&str| request.headers().get(UPGRADE).is_some_and(|asked| asked == known);
    let Some(protocol) = EARLIER_PROTOCOLS.into_iter().chain([PROTOCOL]).find(is_asked_for) else {
        return Err(invalid(format!("this path takes only `Upgrade: {PROTOCOL}`, or an earlier version")));
    };
    let token = bearer(request.headers()).to_vec();
    slot.spawn_until_drained(async move {
        let link = async {
            let io = hyper::upgrade::on(request).await.ok()?;
            serve(&state, TokioIo::new(io), protocol).await.ok()
        };
        let mut tokens = state.token.subscribe();
        // When the link closes, the store sends what it was waiting for to another node.
        tokio::select! {
            biased;
            _ = link => {}
            () = async { drop(tokens.wait_for(|tokens| !tokens.accepts(&token)).await) } => {}
        }
    });
    Ok((StatusCode::SWITCHING_PROTOCOLS, [(CONNECTION, "upgrade"), (UPGRADE, protocol)]))
}

async fn serve(state: &ApiState, io: impl Io, protocol: &str) -> std::io::Result<()> {
    let core = &state.core;
    let answer = |call| match call {
        LinkCall::Ping => Reply::Now(LinkAnswer::Pong(core.standing()).encoded_for(protocol)),
        LinkCall::<StoreRequest>::Store(request) => {
            match request.as_claim().and_then(|(claim, _)| core.store.replay_now(claim.key, claim.fingerprint)) {
                Some(response) => Reply::Now(LinkAnswer::Outcome(Outcome::Replay(response)).encoded_for(protocol)),
                None => {
                    Reply::Later(async move { LinkAnswer::from(core.store.call(&request).await).encoded_for(protocol) })
                }
            }
        }
    };
    wire::serve(io, answer).await
}
