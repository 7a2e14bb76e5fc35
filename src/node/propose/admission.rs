//! The way onto the node's thread. Every command under way holds a part of a budget, which bounds all the
//! queues and mailboxes behind it.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::{mpsc, oneshot};

use crate::node::condition::Condition;
use crate::record::{Action, Command};
use crate::store::{Answer, NodeFailure, Proposer};

/// What a command costs beside its own bytes.
const BASE_COST: usize = 4 << 10;
/// New work, in bytes: about 16,000 claims and lookups.
const NEW_WORK: usize = 64 << 20;
/// Runs that are ending have a budget of their own, so that a flood of claims can't keep their results out.
const ENDINGS: usize = 256 << 20;

/// Where a command's outcome goes.
pub(crate) struct Responder {
    sender: oneshot::Sender<Answer>,
    _permit: Permit,
}

struct Permit {
    spent: Arc<AtomicUsize>,
    cost: usize,
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.spent.fetch_sub(self.cost, Relaxed);
    }
}

impl Responder {
    /// Says whether anybody was still waiting.
    pub fn send(self, answer: Answer) -> bool {
        self.sender.send(answer).is_ok()
    }
}

pub(super) type Inbox = mpsc::Receiver<(Command, Responder)>;

pub(crate) struct Admission {
    inbox: mpsc::Sender<(Command, Responder)>,
    new_work: Arc<AtomicUsize>,
    endings: Arc<AtomicUsize>,
    condition: Arc<Condition>,
}

pub(crate) fn channel(condition: Arc<Condition>) -> (Admission, Inbox) {
    let (sender, inbox) = mpsc::channel((NEW_WORK + ENDINGS) / BASE_COST);
    (Admission { inbox: sender, new_work: Arc::default(), endings: Arc::default(), condition }, inbox)
}

impl Proposer for Admission {
    fn submit(&self, command: Command) -> oneshot::Receiver<Answer> {
        let is_new_work = matches!(command.action, Action::Claim(_) | Action::Lookup | Action::Schemes(_));
        let (spent, budget) = if is_new_work { (&self.new_work, NEW_WORK) } else { (&self.endings, ENDINGS) };
        let (cost, (sender, outcome)) = (BASE_COST + command.weight(), oneshot::channel());
        let fits = spent.fetch_add(cost, Relaxed) + cost <= budget;
        let reply = Responder { sender, _permit: Permit { spent: spent.clone(), cost } };
        if is_new_work && self.condition.is_detached() {
            reply.send(Err(NodeFailure::Stopped));
        } else if fits {
            // The budgets keep the inbox from filling. If the node has stopped, the dropped reply says so.
            let _ = self.inbox.try_send((command, reply));
        } else {
            reply.send(Err(NodeFailure::Overloaded));
        }
        outcome
    }
}
