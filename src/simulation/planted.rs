//! Bugs that are planted to show that the checks can fail. They live here, around the node, and none is in its code.

use std::sync::Arc;

use tokio::sync::oneshot;

use crate::node::Core;
use crate::record::{Action, Batch, Command};
use crate::store::{Answer, LocalStore, Proposer, Store, StoreRequest};
use crate::table::Table;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Bug {
    /// The log goes on from its sync before that is done.
    AckBeforeSync,
    /// A follower decides a claim from its own table.
    GrantFromFollower,
    /// A result is stored whoever holds the key now.
    AcceptReplacedHolder,
    /// A node that lost its disk comes back under its old id, and so with its vote.
    WipedNodeVotes,
}

/// A call to the node's store, with the bug if it is one of those that sit there.
pub(super) async fn call(bug: Option<Bug>, core: &Core, request: &StoreRequest) -> Answer {
    match (bug, request) {
        (Some(Bug::GrantFromFollower), StoreRequest::Claim(_)) if core.leader().is_some_and(|it| it != core.id()) => {
            let local =
                LocalStore::new(core.table.clone(), OwnCopy(core.table.clone()), core.settings.terms, Arc::default());
            Store::local(local).call(request).await
        }
        (
            Some(Bug::AcceptReplacedHolder),
            StoreRequest::Command(Command { key, action: Action::Complete { token, response } }),
        ) => {
            let token = core.store.lookup_id(*key).await.ok().and_then(|status| status.token).unwrap_or(*token);
            let action = Action::Complete { token, response: response.clone() };
            core.store.call(&StoreRequest::Command(Command { key: *key, action })).await
        }
        _ => core.store.call(request).await,
    }
}

struct OwnCopy(Arc<Table>);

impl Proposer for OwnCopy {
    fn submit(&self, command: Command) -> oneshot::Receiver<Answer> {
        let (reply, outcome) = oneshot::channel();
        let batch = Batch { memory_limit: u64::MAX, commands: vec![command], ..Batch::default() };
        let _ = reply.send(Ok(self.0.apply(&batch).remove(0)));
        outcome
    }
}
