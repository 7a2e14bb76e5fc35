//! Takes this node's commands to the leader in batches, and again to the next leader if need be.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::{Addr, AsyncContext, Context};
use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use super::admission::Inbox;
use super::queue::{Delivery, MIN_SECOND_BATCH, Origin, Pending, Queue};
use super::sequencer::MAX_COMMANDS;
use super::shard::{Answered, Arrived, Shard, WaitingClaim};
use crate::node::core::Core;
use crate::raft::NodeId;
use crate::raft::peers::{self, Lane};
use crate::raft::protocol::{PeerRequest, PeerResponse};
use crate::record::{Action, Command, Fingerprint, KeyId, Outcome};
use crate::store::{Answer, NodeFailure, QUORUM_TIMEOUT};

const SHARDS: usize = 4;
/// How many batches may be on their way. Commands that come meanwhile make the next one larger.
const MAX_IN_FLIGHT: usize = 2;
const RETRY_PAUSE: Duration = Duration::from_millis(10);
const DEADLINE_CHECK: Duration = Duration::from_millis(100);

fn shard_of(key: KeyId) -> usize {
    usize::from(key.0[0]) % SHARDS
}

pub(crate) fn start(core: Arc<Core>, inbox: Inbox) {
    let queue = Rc::new(Queue::default());
    let shards = std::array::from_fn(|_| {
        let context = Context::new();
        let address = context.address();
        core.spawn("shard actor", context.into_future(Shard::new(queue.clone())));
        address
    });
    core.spawn("admission", sort_arrivals(inbox, shards.clone(), queue.clone()));
    let (in_flight, answers) = Default::default();
    core.clone().spawn("batcher", Batcher { core, queue, shards, in_flight, answers }.run());
}

/// Hands claims to their shards, many in one message, and all else straight to the queue.
async fn sort_arrivals(mut inbox: Inbox, shards: [Addr<Shard>; SHARDS], queue: Rc<Queue>) {
    let (mut arrivals, mut others) = (Vec::new(), Vec::new());
    while inbox.recv_many(&mut arrivals, MAX_COMMANDS).await > 0 {
        let deadline = Instant::now() + QUORUM_TIMEOUT - DEADLINE_CHECK;
        let mut claims: [Vec<WaitingClaim>; SHARDS] = Default::default();
        for (command, reply) in arrivals.drain(..) {
            match command.action {
                Action::Claim(ask) => {
                    claims[shard_of(command.key)].push(WaitingClaim { key: command.key, ask, reply, deadline })
                }
                _ => others.push(Pending::new(command, Origin::Caller(reply), deadline)),
            }
        }
        // The shards are woken before the batcher, so that their claims make the same batch.
        for (shard, claims) in shards.iter().zip(claims).filter(|(_, claims)| !claims.is_empty()) {
            shard.do_send(Arrived(claims));
        }
        others.drain(..).for_each(|pending| queue.push(pending));
    }
}

enum BatchResult {
    Committed(Vec<Outcome>),
    /// The batch may or may not commit.
    Lost,
    NeverSent,
}

struct Batcher {
    core: Arc<Core>,
    queue: Rc<Queue>,
    shards: [Addr<Shard>; SHARDS],
    /// The batches that are on their way, by number.
    in_flight: BTreeMap<u64, Vec<Pending>>,
    /// Outcomes for each shard, gathered into one message.
    answers: [Vec<((KeyId, Fingerprint), Delivery)>; SHARDS],
}

impl Batcher {
    async fn run(mut self) {
        let (queue, mut leadership) = (self.queue.clone(), self.core.leadership.subscribe());
        let mut results = FuturesUnordered::<LocalBoxFuture<'static, (u64, BatchResult)>>::new();
        let mut deadlines = interval(DEADLINE_CHECK);
        deadlines.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut leader, mut number) = (self.core.leader(), 0);
        loop {
            while let Some(leader) = leader
                && self.in_flight.len() < MAX_IN_FLIGHT
                && queue.pending.borrow().len() >= if self.in_flight.is_empty() { 1 } else { MIN_SECOND_BATCH }
            {
                number += 1;
                let (core, batch) = (self.core.clone(), queue.take_batch());
                let commands = batch.iter().map(|pending| pending.command.clone()).collect();
                self.in_flight.insert(number, batch);
                results.push(Box::pin(async move { (number, send_batch(&core, leader, commands).await) }));
            }
            let is_busy = !self.in_flight.is_empty() || !queue.pending.borrow().is_empty();
            tokio::select! {
                biased;
                Some((number, result)) = results.next() => self.finish_batch(number, result),
                Ok(()) = leadership.changed() => {
                    leader = self.core.leader();
                    results.clear();
                    while let Some((&number, _)) = self.in_flight.last_key_value() {
                        self.finish_batch(number, BatchResult::Lost);
                    }
                }
                _ = deadlines.tick(), if is_busy => self.refuse_overdue(),
                () = queue.has_work.notified() => {}
            }
            for (shard, answers) in self.shards.iter().zip(&mut self.answers).filter(|(_, it)| !it.is_empty()) {
                shard.do_send(Answered(std::mem::take(answers)));
            }
        }
    }

    fn finish_batch(&mut self, number: u64, result: BatchResult) {
        let batch = self.in_flight.remove(&number).unwrap_or_default();
        if let BatchResult::Committed(outcomes) = result {
            batch.into_iter().zip(outcomes).for_each(|(mut pending, outcome)| self.answer(&mut pending, Ok(outcome)));
            return;
        }
        let mut queue = self.queue.pending.borrow_mut();
        for mut pending in batch.into_iter().rev().filter(|pending| !pending.is_abandoned()) {
            pending.has_stray_copy |= matches!(result, BatchResult::Lost);
            queue.push_front(pending);
        }
    }

    fn answer(&mut self, pending: &mut Pending, answer: Answer) {
        let key = pending.command.key;
        let ask = if let Action::Claim(ask) = &pending.command.action { Some(ask) } else { None };
        let delivery = Delivery { answer, has_stray_copy: pending.has_stray_copy };
        match (std::mem::replace(&mut pending.origin, Origin::Nobody), ask) {
            (Origin::Caller(reply), _) => self.queue.deliver(key, ask.map(|ask| ask.nonce), reply, delivery),
            (Origin::Shard, Some(ask)) => self.answers[shard_of(key)].push(((key, ask.fingerprint), delivery)),
            _ => {}
        }
    }

    fn refuse_overdue(&mut self) {
        let now = Instant::now();
        let is_overdue = |pending: &Pending| pending.deadline.is_some_and(|deadline| deadline <= now);
        let mut in_flight = std::mem::take(&mut self.in_flight);
        for pending in in_flight.values_mut().flatten().filter(|pending| is_overdue(pending)) {
            pending.has_stray_copy = true;
            self.answer(pending, Err(NodeFailure::Unavailable));
        }
        self.in_flight = in_flight;
        if self.queue.pending.borrow().iter().any(is_overdue) {
            let (overdue, waiting): (VecDeque<_>, _) = self.queue.pending.take().into_iter().partition(is_overdue);
            self.queue.pending.replace(waiting);
            overdue.into_iter().for_each(|mut pending| self.answer(&mut pending, Err(NodeFailure::Unavailable)));
        }
    }
}

async fn send_batch(core: &Core, leader: NodeId, commands: Vec<Command>) -> BatchResult {
    let (began, len) = (Instant::now(), commands.len());
    let result = if leader == core.id() {
        core.sequencer.commit(commands).await.map_or(BatchResult::Lost, BatchResult::Committed)
    } else {
        forward(core, leader, commands).await.unwrap_or(BatchResult::NeverSent)
    };
    match result {
        BatchResult::Committed(outcomes) if outcomes.len() != len => BatchResult::Lost,
        BatchResult::Committed(_) => {
            core.store.metrics().commits.observe(began.elapsed());
            result
        }
        BatchResult::Lost | BatchResult::NeverSent => {
            sleep(RETRY_PAUSE).await;
            result
        }
    }
}

async fn forward(core: &Core, leader: NodeId, commands: Vec<Command>) -> Option<BatchResult> {
    let link = core.peers.link(leader, &core.address_of(leader)?, Lane::Commands).await.ok()?;
    let pending = link.call(&PeerRequest::Forward(commands)).ok()?;
    Some(match peers::answer(&link, pending, core.peers.patience * 2).await {
        Ok(PeerResponse::Forward(outcomes)) => BatchResult::Committed(outcomes),
        _ => BatchResult::Lost,
    })
}
