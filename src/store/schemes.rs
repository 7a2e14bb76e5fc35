//! The store's calls for the cluster's list of schemes.

use std::sync::Arc;

use super::error::Error;
use super::handle::{Backend, Store};
use super::request::StoreRequest;
use crate::record::{Action, Command, KeyId, Outcome, SchemeAction, SchemeId, SchemeList};

impl Store {
    /// Returns the list as it stands after the action.
    pub(crate) async fn schemes(&self, action: SchemeAction) -> Result<SchemeList, Error> {
        let command = Command { key: KeyId::default(), action: Action::Schemes(action) };
        match self.call(&StoreRequest::Command(command)).await? {
            Outcome::Schemes(list) => Ok(*list),
            other => Err(Error::from_outcome(other)),
        }
    }

    /// This process's own copy of the list, which may be behind. A remote handle has none.
    pub(crate) fn local_schemes(&self) -> Option<SchemeList> {
        match &self.0.backend {
            Backend::Local(local) => Some(local.table.schemes()),
            Backend::Remote(_) => None,
        }
    }

    /// Notes that a layer on this handle has the scheme, for as long as the returned value lives.
    pub(crate) fn use_scheme(&self, id: SchemeId) -> Arc<SchemeId> {
        let (id, mut in_use) = (Arc::new(id), self.0.schemes_in_use.0.lock());
        in_use.retain(|id| id.strong_count() > 0);
        in_use.push(Arc::downgrade(&id));
        id
    }

    pub(crate) fn is_using_scheme(&self, id: SchemeId) -> bool {
        self.0.schemes_in_use.0.lock().iter().any(|used| used.upgrade().is_some_and(|used| *used == id))
    }
}
