//! The [`Store`] handle, and its choice of a backend.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use super::error::Error;
use super::local::LocalStore;
use super::remote::RemoteStore;
use super::request::{Answer, StoreRequest};
use crate::metrics::Metrics;
use crate::record::{Action, Command, Fingerprint, Key, KeyId, KeyStatus, Outcome, SchemeId, StoredResponse, Terms};

/// A handle to the keys. Clones are cheap, and share one connection or member.
///
/// It comes from [`Store::connect`], from [`Store::in_process`] or, with the `node` feature, from `Node::store`.
/// Its calls need a tokio runtime with the time driver.
#[derive(Clone)]
pub struct Store(pub(super) Arc<Inner>);

pub(super) struct Inner {
    pub(super) backend: Backend,
    metrics: Arc<Metrics>,
    /// Results and releases that are still being tried.
    pub(super) retries: TaskTracker,
    pub(super) schemes_in_use: SchemesInUse,
}

pub(super) enum Backend {
    Local(LocalStore),
    Remote(RemoteStore),
}

impl Store {
    pub(super) fn new(backend: Backend, metrics: Arc<Metrics>) -> Self {
        Self(Arc::new(Inner { backend, metrics, retries: TaskTracker::new(), schemes_in_use: SchemesInUse::default() }))
    }

    pub(crate) fn local(local: LocalStore) -> Self {
        let metrics = local.metrics.clone();
        Self::new(Backend::Local(local), metrics)
    }

    /// This request's result, if this process has it at hand. [`Store::call`] would give the same, at more cost.
    pub(crate) fn replay_now(&self, key: Key, fingerprint: Fingerprint) -> Option<StoredResponse> {
        let Backend::Local(local) = &self.0.backend else { return None };
        local.replay_now(key.id, &fingerprint)
    }

    /// Where a key stands, as the leader sees it.
    pub async fn lookup(&self, key: Key) -> Result<KeyStatus, Error> {
        self.lookup_id(key.id).await
    }

    pub(crate) async fn lookup_id(&self, key: KeyId) -> Result<KeyStatus, Error> {
        match self.call(&StoreRequest::Command(Command { key, action: Action::Lookup })).await? {
            Outcome::Found(status) => Ok(*status),
            other => Err(Error::from_outcome(other)),
        }
    }

    /// Waits until every result that could not be stored at once has been stored or refused.
    ///
    /// Call it, under a timeout, before the process exits.
    pub async fn flush(&self) {
        self.0.retries.close();
        self.0.retries.wait().await;
    }

    /// Runs a command that has nothing to return.
    pub(crate) async fn command(&self, command: Command) -> Result<(), Error> {
        match self.call(&StoreRequest::Command(command)).await? {
            Outcome::Done => Ok(()),
            other => Err(Error::from_outcome(other)),
        }
    }

    pub(crate) async fn call(&self, request: &StoreRequest) -> Answer {
        match &self.0.backend {
            Backend::Local(local) => local.call(request).await,
            Backend::Remote(remote) => remote.call(request).await,
        }
    }

    /// The retention of a claim that names none. A remote handle takes its nodes to have the default.
    pub(crate) fn retention(&self) -> Duration {
        match &self.0.backend {
            Backend::Local(local) => local.defaults.retention.into(),
            Backend::Remote(_) => Terms::default().retention.into(),
        }
    }

    pub(crate) fn metrics(&self) -> &Metrics {
        &self.0.metrics
    }
}

impl std::fmt::Debug for Store {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}

/// The schemes of the layers that were built on one handle.
#[derive(Default)]
pub(super) struct SchemesInUse(pub(super) Mutex<Vec<Weak<SchemeId>>>);
