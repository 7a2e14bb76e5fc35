//! Takes a request with a key as far as its claim.

use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use http::Response;
use http::request::Parts;

use super::caller::{Identifier, Refusal};
use super::hashes::{Hashed, Hashes, fingerprint_of};
use super::layer::{Engine, Handler};
use super::routes::Policy;
use super::run::{Granted, Job};
use super::shares::Share;
use super::{body, key, redirect, replay};
use crate::record::{self, Outcome};
use crate::{Caller, Code, Error, Key, Problem, StoredResponse};

/// How often a claim is made again, because the list of schemes has changed or the key is under another.
const MOST_TRIES: usize = 8;

/// A request with a valid key, and what its route says.
pub(super) struct Keyed {
    pub(super) engine: Arc<Engine>,
    pub(super) policy: Policy,
    pub(super) template: Arc<str>,
    pub(super) key: String,
    pub(super) head: Parts,
}

enum Verdict {
    Run(Box<Granted>),
    Replay(StoredResponse),
}

impl Keyed {
    pub(super) async fn answer<S: Handler>(self, mut body: Body, inner: S) -> Result<Response<Body>, S::Failure> {
        let admitted = self.admit(&mut body).await;
        let Self { engine, policy, template, head, .. } = self;
        match admitted {
            Ok((Verdict::Run(granted), body, buffers)) => {
                Job { engine, policy, template, granted: *granted, buffers, head, body }.start(inner).await
            }
            Ok((Verdict::Replay(stored), _, buffers)) => {
                let share = buffers.sibling();
                drop(buffers);
                let replay = replay::replay(&stored, &head, share).inspect(|_| engine.count(&template, "replay"));
                Ok(replay.unwrap_or_else(|problem| engine.refuse(&template, &problem)))
            }
            Err(refusal) => {
                body::discard(body, &head.headers);
                Ok(match refusal {
                    Refusal::Ours(problem) => engine.refuse(&template, &problem),
                    Refusal::Relayed(response) => {
                        engine.count(&template, Code::CallerUnknown.as_str());
                        response.map(Body::from)
                    }
                })
            }
        }
    }

    /// Also returns the body, and its share of the buffer memory.
    async fn admit(&self, body: &mut Body) -> Result<(Verdict, Bytes, Share), Refusal> {
        let Self { engine, policy, head, key, .. } = self;
        let (scheme, mut identifier) = (&*engine.rules.scheme, Identifier::new(&engine.rules.verifiers, head, key));
        let (naming, ignore) = scheme.for_request(head);
        // The caller comes first, so that a stranger can't make us hold a body.
        let caller = identifier.caller(naming, policy.retention.unwrap_or_else(|| engine.store.retention())).await?;
        let mut buffers = engine.limits.buffers(caller);
        let body = body::read(body, policy.max_request, engine.rules.body_timeout, &mut buffers).await?;
        let fingerprint = fingerprint_of(head, &body, ignore).await?;
        let own = Hashes {
            scheme: scheme.id,
            key: Key::new(caller, key).map_err(Problem::from)?,
            fingerprint,
            is_verified: true,
        };
        let verdict = match engine.store.replay_now(own.key, own.fingerprint) {
            Some(stored) => Verdict::Replay(stored),
            // Boxed, so that a replay doesn't carry the state of the slow way.
            None => Box::pin(self.claim(Hashed { own, scheme, identifier, head, key, body: &body }, caller)).await?,
        };
        Ok((verdict, body, buffers))
    }

    async fn claim(&self, mut request: Hashed<'_>, caller: Caller) -> Result<Verdict, Problem> {
        let Self { engine, policy, template, head, .. } = self;
        let (store, options) = (&engine.store, policy.claim_options(key::preferred_wait(&head.headers)));
        let mut view = engine.registry.view();
        let (mut chosen, mut others) = (request.own, request.aliases(&view).await?);
        // A place is taken before the claim, so that a refusal leaves the key as it was.
        let place = match engine.limits.run(head, template, caller) {
            Ok(place) => place,
            Err(full) => return store.result(chosen.key, chosen.fingerprint).await.map(Verdict::Replay).ok_or(full),
        };
        for _ in 0..MOST_TRIES {
            let claim = chosen.claim(&others, view.version, &options)?;
            let answer = match store.answer_now(&claim) {
                Some(outcome) => Err(outcome),
                None => store.ask(&claim, options.timeout).await?,
            };
            match answer {
                Ok(claim) => {
                    let cookies = request.scheme.for_request(head).0.session_cookies(head);
                    return Ok(Verdict::Run(Box::new(Granted {
                        claim,
                        hashes: (chosen, view.version),
                        place,
                        cookies,
                    })));
                }
                Err(Outcome::Replay(stored)) => return Ok(Verdict::Replay(stored)),
                Err(Outcome::StaleSchemes) => {
                    view = engine.registry.refresh(&view).await?;
                    (chosen, others) = (request.own, request.aliases(&view).await?);
                }
                Err(Outcome::UnderAlias(at)) => {
                    std::mem::swap(&mut chosen, others.get_mut(at).filter(|it| it.is_verified).ok_or_else(unverified)?);
                }
                Err(refusal @ Outcome::Refused(record::Refusal::Reused(differs))) if differs.in_target() => {
                    others.push(chosen);
                    let redirect = redirect::find(store, &others).await;
                    return redirect.map(Verdict::Replay).ok_or_else(|| Error::from_outcome(refusal).into());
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
