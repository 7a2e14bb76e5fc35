//! Takes a request with a key as far as its claim.

use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use http::Response;
use http::request::Parts;
use tokio::sync::Semaphore;

use super::body::{self, Share};
use super::caller::Refusal;
use super::fingerprint::fingerprint;
use super::layer::{Engine, Handler};
use super::routes::Policy;
use super::run::Job;
use super::{key, replay};
use crate::{ClaimOptions, Claimed, Code, Fingerprint, Key, Problem};

/// A larger body is fingerprinted off the runtime's threads.
const INLINE_BODY: usize = 128 * 1024;

/// Bounds the threads and working memory that large bodies take at once.
static HASHERS: Semaphore = Semaphore::const_new(4);

/// A request with a valid key, and what its route says.
pub(super) struct Keyed {
    pub(super) engine: Arc<Engine>,
    pub(super) policy: Arc<Policy>,
    pub(super) template: Arc<str>,
    pub(super) key: String,
    pub(super) head: Parts,
}

impl Keyed {
    pub(super) async fn answer<S: Handler>(self, mut body: Body, inner: S) -> Result<Response<Body>, S::Failure> {
        let mut share = Share::new(&self.engine.budget);
        let claimed = self.claim(&mut body, &mut share).await;
        let Self { engine, policy, template, head, .. } = self;
        match claimed {
            Ok((Claimed::Run(claim), body)) => {
                Job { engine, policy, template, claim, share, head, body }.start(inner).await
            }
            Ok((Claimed::Replay(stored), _)) => {
                engine.count(&template, "replay");
                Ok(replay::replay(&stored, &head))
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

    async fn claim(&self, body: &mut Body, share: &mut Share) -> Result<(Claimed, Bytes), Refusal> {
        let Self { engine, policy, head, .. } = self;
        // The caller comes first, so that a stranger can't make us hold a body.
        let caller = engine.rules.callers.identify(&policy.callers, head).await?;
        let key = Key::new(caller, &self.key).map_err(Problem::from)?;
        let body = body::read(body, policy.max_request, engine.rules.body_timeout, share).await?;
        let fingerprint = self.fingerprint(&body).await?;
        let options = ClaimOptions { wait: key::preferred_wait(&head.headers), ..policy.claim.clone() };
        Ok((engine.store.claim(key, fingerprint, &options).await.map_err(Problem::from)?, body))
    }

    async fn fingerprint(&self, body: &Bytes) -> Result<Fingerprint, Problem> {
        if body.len() <= INLINE_BODY {
            return Ok(fingerprint(&self.head, body, &self.policy.ignore));
        }
        let (head, body, policy) = (self.head.clone(), body.clone(), self.policy.clone());
        let turn = HASHERS.acquire().await;
        let hashing = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            fingerprint(&head, &body, &policy.ignore)
        });
        hashing.await.map_err(|_| Problem::new(Code::Overloaded, "The node is stopping. Retry."))
    }
}
