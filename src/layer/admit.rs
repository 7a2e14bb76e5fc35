//! Takes a request with a key as far as its claim.

use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use http::Response;
use http::request::Parts;

use super::caller::{Denial, Identifier};
use super::hashes::{Hashed, Hashes, fingerprint_of};
use super::routes::Policy;
use super::run::{Granted, Job};
use super::shares::Share;
use super::state::{Handler, LayerState};
use super::{buffer, key, redirect, replay};
use crate::http::body;
use crate::problem::{Code, Problem};
use crate::record::{Caller, Key, Outcome, Refusal, StoredResponse};
use crate::store::Error;

/// How often a claim is made again, because the list of schemes has changed or the key is under another.
const MOST_TRIES: usize = 8;

/// A request with a valid key, and what its route says.
pub(super) struct Keyed {
    pub(super) state: Arc<LayerState>,
    pub(super) policy: Policy,
    pub(super) template: Arc<str>,
    pub(super) key: String,
    pub(super) head: Parts,
}

enum Admitted {
    Run(Box<Granted>),
    Replay(StoredResponse),
}

impl Keyed {
    pub(super) async fn answer<S: Handler>(self, mut body: Body, inner: S) -> Result<Response<Body>, S::Failure> {
        let admitted = self.admit(&mut body).await;
        let Self { state, policy, template, head, .. } = self;
        match admitted {
            Ok((Admitted::Run(granted), body, buffers)) => {
                Job { state, policy, template, granted: *granted, buffers, head, body }.start(inner).await
            }
            Ok((Admitted::Replay(stored), _, buffers)) => {
                let share = buffers.sibling();
                drop(buffers);
                let replay = replay::replay(&stored, &head, share).inspect(|_| state.count(&template, "replay"));
                Ok(replay.unwrap_or_else(|problem| state.refuse(&template, &problem)))
            }
            Err(refusal) => {
                body::discard(body, &head.headers);
                Ok(match refusal {
                    Denial::Ours(problem) => state.refuse(&template, &problem),
                    Denial::Relayed(response) => {
                        state.count(&template, Code::CallerUnknown.as_str());
                        response.map(Body::from)
                    }
                })
            }
        }
    }

    /// Also returns the body, and its share of the buffer memory.
    async fn admit(&self, body: &mut Body) -> Result<(Admitted, Bytes, Share), Denial> {
        let Self { state, policy, head, key, .. } = self;
        let (scheme, mut identifier) = (&*state.rules.scheme, Identifier::new(&state.rules.verifiers, head, key));
        let (naming, ignore) = scheme.for_request(head);
        // The caller comes first, so that a stranger can't make us hold a body.
        let caller = identifier.caller(naming, policy.retention.unwrap_or_else(|| state.store.retention())).await?;
        let mut buffers = state.limits.buffers(caller);
        let body = buffer::read(body, policy.max_request, state.rules.body_timeout, &mut buffers).await?;
        let fingerprint = fingerprint_of(head, &body, ignore).await?;
        let own = Hashes {
            scheme: scheme.id,
            key: Key::new(caller, key).map_err(Problem::from)?,
            fingerprint,
            is_verified: true,
        };
        let verdict = match state.store.replay_now(own.key, own.fingerprint) {
            Some(stored) => Admitted::Replay(stored),
            // Boxed, so that a replay doesn't carry the state of the slow dispatch.
            None => Box::pin(self.claim(Hashed { own, scheme, identifier, head, key, body: &body }, caller)).await?,
        };
        Ok((verdict, body, buffers))
    }

    async fn claim(&self, mut request: Hashed<'_>, caller: Caller) -> Result<Admitted, Problem> {
        let Self { state, policy, template, head, .. } = self;
        let (store, options) = (&state.store, policy.claim_options(key::preferred_wait(&head.headers)));
        let mut view = state.registry.view();
        let (mut chosen, mut others) = (request.own, request.aliases(&view).await?);
        // A place is taken before the claim, so that a refusal leaves the key as it was.
        let place = match state.limits.run(head, template, caller) {
            Ok(place) => place,
            Err(full) => return store.result(chosen.key, chosen.fingerprint).await.map(Admitted::Replay).ok_or(full),
        };
        for _ in 0..MOST_TRIES {
            let claim = chosen.claim(&others, view.version, &options)?;
            match store.ask(&claim, options.timeout).await? {
                Ok(claim) => {
                    let cookies = request.scheme.for_request(head).0.session_cookies(head);
                    return Ok(Admitted::Run(Box::new(Granted {
                        claim,
                        hashes: (chosen, view.version),
                        place,
                        cookies,
                    })));
                }
                Err(Outcome::Replay(stored)) => return Ok(Admitted::Replay(stored)),
                Err(Outcome::StaleSchemes) => {
                    view = state.registry.refresh(&view).await?;
                    (chosen, others) = (request.own, request.aliases(&view).await?);
                }
                Err(Outcome::UnderAlias(at)) => {
                    std::mem::swap(&mut chosen, others.get_mut(at).filter(|it| it.is_verified).ok_or_else(unverified)?);
                }
                Err(refusal @ Outcome::Refused(Refusal::Reused(differs))) if differs.in_target() => {
                    others.push(chosen);
                    let redirect = redirect::find(store, &others).await;
                    return redirect.map(Admitted::Replay).ok_or_else(|| Error::from_outcome(refusal).into());
                }
                Err(other) => return Err(Error::from_outcome(other).into()),
            }
        }
        Err(Error::Unavailable.into())
    }
}

fn unverified() -> Problem {
    let detail = "This key is in use under other `caller` settings, and this node can't tell whether it was you who \
                  used it. The request did not run. Retry with the same key.";
    Problem::new(Code::AuthUnavailable, detail)
}
