//! Bugs that are planted to show that the checks can fail. They live here, around the node, and none is in its code.

use std::sync::Arc;

use tokio::sync::oneshot;

use crate::node::Core;
use crate::record::{Action, Batch, Command, Outcome, StoreLimits};
use crate::store::{Answer, LocalStore, Proposer, Store, StoreRequest};
use crate::table::Table;
use crate::table::files::{FileId, PAGE, Pages, Salt};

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
    /// A manifest is published before its files are synced.
    SealNotSynced,
    /// A merge leaves out the records of its inputs' first pages.
    MergeLosesPage,
    /// A shelf's responses are deleted before they expire.
    ShelfDeletedEarly,
    /// A repair is reported, and the page is left as it was.
    RepairNotWritten,
    /// A transfer leaves out the records of each file's first page.
    TransferLosesPage,
}

/// A call to the node's store, with the bug if it is one of those that sit there.
pub(super) async fn call(bug: Option<Bug>, core: &Core, request: &StoreRequest) -> Answer {
    match (bug, request) {
        (Some(Bug::GrantFromFollower), StoreRequest::Claim(_)) if core.leader().is_some_and(|it| it != core.id()) => {
            let local = LocalStore::new(
                core.table.clone(),
                OwnCopy(core.table.clone()),
                core.settings.terms,
                Arc::default(),
                Arc::default(),
            );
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

/// Takes the records out of the first page of a `keys` file, and gives it the checksum to match.
pub(super) fn empty_first_page(path: &str, offset: u64, bytes: &mut [u8]) {
    let number = path.strip_suffix(".keys").and_then(|path| path.rsplit('/').next()?.parse().ok());
    if let Some(number) = number.filter(|_| offset == 0 && bytes.len() >= PAGE) {
        bytes[..PAGE].fill(0);
        Pages::new(Salt::default(), FileId::Keys(number), 0..1).stamp(&mut bytes[..PAGE]);
    }
}

struct OwnCopy(Arc<Table>);

impl Proposer for OwnCopy {
    fn submit(&self, command: Command) -> oneshot::Receiver<Answer> {
        let (reply, outcome) = oneshot::channel();
        let batch = Batch { limits: StoreLimits::new(u64::MAX, u64::MAX), commands: vec![command], ..Batch::default() };
        let _ = reply.send(Ok(self.0.apply_blocking(&batch).unwrap_or_default().pop().unwrap_or(Outcome::Done)));
        outcome
    }
}
