//! Shard actors: they serialise the claims for a key, so that a storm of duplicates costs the log almost nothing.
//!
//! One claim of a request is in the log at a time, and its duplicates queue behind it. When it is answered, the first
//! of the queue is sent next, and the rest are answered from that one's outcome. A duplicate never gets the answer to
//! a claim that left before it came, which might be stale. Only the log grants a claim.

use std::collections::hash_map::Entry;
use std::rc::Rc;

use actix::{Actor, Context, Handler, Message};
use foldhash::HashMap;
use tokio::time::Instant;

use super::admission::Responder;
use super::queue::{Delivery, Origin, Pending, Queue};
use crate::record::{Action, Ask, Command, Fingerprint, KeyId, Outcome, Refusal};

pub(super) struct WaitingClaim {
    pub key: KeyId,
    pub ask: Ask,
    pub reply: Responder,
    pub deadline: Instant,
}

/// Claims that have just come.
pub(super) struct Arrived(pub Vec<WaitingClaim>);

/// The outcomes of claims that this shard sent.
pub(super) struct Answered(pub Vec<((KeyId, Fingerprint), Delivery)>);

impl Message for Arrived {
    type Result = ();
}

impl Message for Answered {
    type Result = ();
}

struct Round {
    sent: WaitingClaim,
    /// Those that came before `sent` left. They are answered from its outcome.
    duplicates: Vec<WaitingClaim>,
    /// Those that have come since.
    queued: Vec<WaitingClaim>,
}

pub(super) struct Shard {
    rounds: HashMap<(KeyId, Fingerprint), Round>,
    queue: Rc<Queue>,
}

impl Shard {
    pub fn new(queue: Rc<Queue>) -> Self {
        Self { rounds: HashMap::default(), queue }
    }
}

impl Actor for Shard {
    type Context = Context<Self>;
}

impl WaitingClaim {
    fn command(&self) -> Command {
        Command { key: self.key, action: Action::Claim(self.ask.clone()) }
    }
}

impl Handler<Arrived> for Shard {
    type Result = ();

    fn handle(&mut self, Arrived(waiters): Arrived, _: &mut Context<Self>) {
        for waiter in waiters {
            match self.rounds.entry((waiter.key, waiter.ask.fingerprint)) {
                Entry::Occupied(mut round) => round.get_mut().queued.push(waiter),
                Entry::Vacant(free) => {
                    self.queue.push(Pending::new(waiter.command(), Origin::Shard, waiter.deadline));
                    free.insert(Round { sent: waiter, duplicates: Vec::new(), queued: Vec::new() });
                }
            }
        }
    }
}

impl Handler<Answered> for Shard {
    type Result = ();

    fn handle(&mut self, Answered(answers): Answered, _: &mut Context<Self>) {
        for (request, delivery) in answers {
            let Some(Round { sent, duplicates, mut queued }) = self.rounds.remove(&request) else { continue };
            let outcome = if duplicates.is_empty() { None } else { delivery.answer.clone().ok() };
            // A withdrawal that this causes goes into the log ahead of the duplicates.
            self.queue.deliver(sent.key, Some(sent.ask.nonce), sent.reply, delivery);
            for claim in duplicates {
                match outcome.as_ref().and_then(|outcome| derived(outcome, &sent.ask, &claim.ask)) {
                    Some(outcome) => drop(claim.reply.send(Ok(outcome))),
                    None => self.queue.push(Pending::new(claim.command(), Origin::Caller(claim.reply), claim.deadline)),
                }
            }
            if !queued.is_empty() {
                let next = queued.remove(0);
                self.queue.push(Pending::new(next.command(), Origin::Shard, next.deadline));
                self.rounds.insert(request, Round { sent: next, duplicates: queued, queued: Vec::new() });
            }
        }
    }
}

/// What the log would have told `duplicate` just after it told `sent` this, if that is certain.
fn derived(outcome: &Outcome, sent: &Ask, duplicate: &Ask) -> Option<Outcome> {
    match outcome {
        _ if duplicate.hashing != sent.hashing => None,
        Outcome::Granted(grant) if duplicate.holder != sent.holder => {
            Some(Outcome::InFlight { holder: sent.holder, lease_left: grant.lease })
        }
        Outcome::InFlight { holder, .. } if duplicate.holder != *holder => Some(outcome.clone()),
        Outcome::Finished(_)
        | Outcome::Replay(_)
        | Outcome::UnderAlias(_)
        | Outcome::Refused(Refusal::Reused(_) | Refusal::Expired | Refusal::Full | Refusal::Quota) => {
            Some(outcome.clone())
        }
        _ => None,
    }
}
