//! The node's end of a remote store's link.

use std::sync::Arc;

use axum::extract::State;
use axum::response::IntoResponse;
use http::StatusCode;
use http::header::{CONNECTION, UPGRADE};
use hyper_util::rt::TokioIo;

use super::Shared;
use super::json::invalid;
use super::routes::bearer;
use crate::problem::Problem;
use crate::store::{Answer, Call, EARLIER_PROTOCOLS, PROTOCOL};
use crate::wire::{self, Io, Reply};

pub(super) async fn upgrade(
    State(shared): State<Arc<Shared>>,
    request: axum::extract::Request,
) -> Result<impl IntoResponse, Problem> {
    let is_asked_for = |known: &&str| request.headers().get(UPGRADE).is_some_and(|asked| asked == known);
    let Some(protocol) = EARLIER_PROTOCOLS.into_iter().chain([PROTOCOL]).find(is_asked_for) else {
        return Err(invalid(format!("this path takes only `Upgrade: {PROTOCOL}`, or an earlier version")));
    };
    let token = bearer(request.headers()).to_vec();
    shared.connections.clone().spawn(async move {
        let link = async {
            let io = hyper::upgrade::on(request).await.ok()?;
            serve(&shared, TokioIo::new(io)).await.ok()
        };
        let mut tokens = shared.token.subscribe();
        // When the link closes, the store sends what it was waiting for to another node.
        tokio::select! {
            biased;
            _ = link => {}
            () = async { drop(tokens.wait_for(|tokens| !tokens.accepts(&token)).await) } => {}
            () = shared.finishing.cancelled() => {}
        }
    });
    Ok((StatusCode::SWITCHING_PROTOCOLS, [(CONNECTION, "upgrade"), (UPGRADE, protocol)]))
}

async fn serve(shared: &Shared, io: impl Io) -> std::io::Result<()> {
    let core = &shared.core;
    let answer = |call| match call {
        Call::Ping => Reply::Now(Answer::Pong(core.standing())),
        Call::Store(request) if let Some(outcome) = core.store.answer_now(&request) => {
            Reply::Now(Answer::Outcome(outcome))
        }
        Call::Store(request) => Reply::Later(async move { Answer::Outcome(core.store.call(&request).await) }),
    };
    wire::serve(io, answer).await
}
