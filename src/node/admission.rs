//! The way onto the node's thread. Every command under way holds a part of a budget, which bounds all the
//! queues and mailboxes behind it.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::{mpsc, oneshot};

use super::condition::Condition;
use crate::record::{Action, Command, Outcome, Refusal};
use crate::store::Log;

/// What a command costs beside its own bytes.
const BASE_COST: usize = 4 << 10;
/// New work, in bytes: about 16,000 claims and lookups.
const NEW_WORK: usize = 64 << 20;
/// Runs that are ending have a budget of their own, so that a flood of claims can't keep their results out.
const ENDINGS: usize = 256 << 20;

/// Where a command's outcome goes.
pub(super) struct Reply {
    sender: oneshot::Sender<Outcome>,
    _share: Share,
}

struct Share {
    spent: Arc<AtomicUsize>,
    cost: usize,
}

impl Drop for Share {
    fn drop(&mut self) {
        self.spent.fetch_sub(self.cost, Relaxed);
    }
}

impl Reply {
    /// Says whether anybody was still waiting.
    pub fn send(self, outcome: Outcome) -> bool {
        self.sender.send(outcome).is_ok()
    }
}

pub(super) type Inbox = mpsc::Receiver<(Command, Reply)>;

pub(super) struct Entrance {
    inbox: mpsc::Sender<(Command, Reply)>,
    new_work: Arc<AtomicUsize>,
    endings: Arc<AtomicUsize>,
    condition: Arc<Condition>,
}

pub(super) fn entrance(condition: Arc<Condition>) -> (Entrance, Inbox) {
    let (sender, inbox) = mpsc::channel((NEW_WORK + ENDINGS) / BASE_COST);
    (Entrance { inbox: sender, new_work: Arc::default(), endings: Arc::default(), condition }, inbox)
}

impl Log for Entrance {
    fn submit(&self, command: Command) -> oneshot::Receiver<Outcome> {
        let is_new_work = matches!(command.action, Action::Claim(_) | Action::Lookup | Action::Schemes(_));
        let (spent, budget) = if is_new_work { (&self.new_work, NEW_WORK) } else { (&self.endings, ENDINGS) };
        let (cost, (sender, outcome)) = (BASE_COST + command.weight(), oneshot::channel());
        let fits = spent.fetch_add(cost, Relaxed) + cost <= budget;
        let reply = Reply { sender, _share: Share { spent: spent.clone(), cost } };
        if is_new_work && self.condition.is_detached() {
            reply.send(Refusal::Stopped.into());
        } else if fits {
            // The budgets keep the inbox from filling. If the node has stopped, the dropped reply says so.
            let _ = self.inbox.try_send((command, reply));
        } else {
            reply.send(Refusal::Overloaded.into());
        }
        outcome
    }
}
