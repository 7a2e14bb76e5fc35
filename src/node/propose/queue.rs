//! The commands that wait for the next batch, and the passing on of their outcomes.

use std::cell::RefCell;
use std::collections::VecDeque;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::admission::Responder;
use super::sequencer::{MAX_COMMANDS, MAX_WEIGHT};
use crate::record::{Action, Command, KeyId, Nonce, Outcome};
use crate::store::Answer;

/// A batch leaves beside another only if it is this large, since an entry costs as much as dozens of commands.
pub(super) const MIN_SECOND_BATCH: usize = 32;

/// Who waits for a command's outcome.
pub(super) enum Origin {
    Caller(Responder),
    Shard,
    /// Nobody: it is the node's own withdrawal, or it has been answered with a refusal.
    Nobody,
}

pub(super) struct Pending {
    pub(super) command: Command,
    pub(super) origin: Origin,
    /// `None` for a withdrawal, which is tried for as long as the node lives.
    pub(super) deadline: Option<Instant>,
    /// Whether a copy was sent whose outcome is not known. It may yet commit.
    pub(super) has_stray_copy: bool,
}

impl Pending {
    pub fn new(command: Command, origin: Origin, deadline: Instant) -> Self {
        Self { command, origin, deadline: Some(deadline), has_stray_copy: false }
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.deadline.is_some() && matches!(self.origin, Origin::Nobody)
    }
}

/// A command's answer, on its way back.
pub(super) struct Delivery {
    pub answer: Answer,
    /// Whether another copy of the command may yet commit.
    pub has_stray_copy: bool,
}

/// The commands that wait for the next batch.
#[derive(Default)]
pub(super) struct Queue {
    pub(super) pending: RefCell<VecDeque<Pending>>,
    pub(super) has_work: Notify,
}

impl Queue {
    pub fn push(&self, pending: Pending) {
        let mut queue = self.pending.borrow_mut();
        if queue.is_empty() || queue.len() + 1 == MIN_SECOND_BATCH {
            self.has_work.notify_one();
        }
        queue.push_back(pending);
    }

    /// Passes an answer on to the caller. `ask` names the command if it is a claim.
    ///
    /// This is the one place where a node withdraws a claim: when a grant has reached nobody, or might yet.
    pub fn deliver(&self, key: KeyId, ask: Option<Nonce>, reply: Responder, delivery: Delivery) {
        let is_granted = matches!(delivery.answer, Ok(Outcome::Granted(_)));
        let is_finished = matches!(delivery.answer, Ok(Outcome::Finished(_) | Outcome::Replay(_)));
        let was_heard = reply.send(delivery.answer);
        let must_withdraw = if is_granted { !was_heard } else { delivery.has_stray_copy && !is_finished };
        if let Some(nonce) = ask.filter(|_| must_withdraw) {
            let command = Command { key, action: Action::Withdraw { nonce } };
            self.push(Pending { command, origin: Origin::Nobody, deadline: None, has_stray_copy: false });
        }
    }

    pub(super) fn take_batch(&self) -> Vec<Pending> {
        let (mut queue, mut weight) = (self.pending.borrow_mut(), 0);
        let fits = |pending: &&Pending| {
            let had_room = weight < MAX_WEIGHT;
            weight += pending.command.weight();
            had_room
        };
        let len = queue.iter().take(MAX_COMMANDS).take_while(fits).count();
        queue.drain(..len).collect()
    }
}
