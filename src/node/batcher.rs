//! Takes this node's commands to the leader in batches, and again to the next leader if need be.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::{Addr, AsyncContext, Context};
use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio::sync::Notify;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use super::Core;
use super::admission::{Inbox, Reply};
use super::shard::{Answered, Arrived, Shard, Waiter};
use crate::raft::NodeId;
use crate::raft::peers::{self, Lane};
use crate::raft::protocol::{Request, Response};
use crate::raft::sequencer::{MAX_COMMANDS, MAX_WEIGHT};
use crate::record::{Action, Command, KeyId, Nonce, Outcome, Refusal};
use crate::store::QUORUM_TIMEOUT;

const SHARDS: usize = 4;
/// How many batches may be on their way. Commands that come meanwhile make the next one larger.
const MAX_FLIGHTS: usize = 2;
/// A batch leaves beside another only if it is this large, since an entry costs as much as dozens of commands.
const WORTH_A_FLIGHT: usize = 32;
const RETRY_PAUSE: Duration = Duration::from_millis(10);
const DEADLINE_CHECK: Duration = Duration::from_millis(100);

/// Who waits for a command's outcome.
pub(super) enum Origin {
    Caller(Reply),
    Shard,
    /// Nobody: it is the node's own withdrawal, or it has been answered with a refusal.
    Nobody,
}

pub(super) struct Pending {
    command: Command,
    origin: Origin,
    /// `None` for a withdrawal, which is tried for as long as the node lives.
    deadline: Option<Instant>,
    /// Whether a copy was sent whose outcome is not known. It may yet commit.
    has_stray_copy: bool,
}

impl Pending {
    pub fn new(command: Command, origin: Origin, deadline: Instant) -> Self {
        Self { command, origin, deadline: Some(deadline), has_stray_copy: false }
    }

    fn is_abandoned(&self) -> bool {
        self.deadline.is_some() && matches!(self.origin, Origin::Nobody)
    }
}

/// The commands that wait for the next batch.
#[derive(Default)]
pub(super) struct Queue {
    pending: RefCell<VecDeque<Pending>>,
    has_work: Notify,
}

impl Queue {
    pub fn push(&self, pending: Pending) {
        let mut queue = self.pending.borrow_mut();
        if queue.is_empty() || queue.len() + 1 == WORTH_A_FLIGHT {
            self.has_work.notify_one();
        }
        queue.push_back(pending);
    }

    /// Passes an outcome on. A grant that nobody is left to hear of is withdrawn.
    pub fn deliver(&self, key: KeyId, ask: Option<Nonce>, reply: Reply, outcome: Outcome) {
        let granted = ask.filter(|_| matches!(outcome, Outcome::Granted(_)));
        if !reply.send(outcome)
            && let Some(nonce) = granted
        {
            self.withdraw(key, nonce);
        }
    }

    fn withdraw(&self, key: KeyId, nonce: Nonce) {
        let command = Command { key, action: Action::Withdraw { nonce } };
        self.push(Pending { command, origin: Origin::Nobody, deadline: None, has_stray_copy: false });
    }

    fn take_batch(&self) -> Vec<Pending> {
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

fn shard_of(key: KeyId) -> usize {
    usize::from(key.0[0]) % SHARDS
}

pub(super) fn start(core: Arc<Core>, inbox: Inbox) {
    let queue = Rc::new(Queue::default());
    let shards = std::array::from_fn(|_| {
        let context = Context::new();
        let address = context.address();
        core.spawn("shard actor", context.into_future(Shard::new(queue.clone())));
        address
    });
    core.spawn("admission", sort_arrivals(inbox, shards.clone(), queue.clone()));
    let (flights, answers) = Default::default();
    core.clone().spawn("batcher", Batcher { core, queue, shards, flights, answers }.run());
}

/// Hands claims to their shards, many in one message, and all else straight to the queue.
async fn sort_arrivals(mut inbox: Inbox, shards: [Addr<Shard>; SHARDS], queue: Rc<Queue>) {
    let (mut arrivals, mut others) = (Vec::new(), Vec::new());
    while inbox.recv_many(&mut arrivals, MAX_COMMANDS).await > 0 {
        let deadline = Instant::now() + QUORUM_TIMEOUT - DEADLINE_CHECK;
        let mut claims: [Vec<Waiter>; SHARDS] = Default::default();
        for (command, reply) in arrivals.drain(..) {
            match command.action {
                Action::Claim(ask) => {
                    claims[shard_of(command.key)].push(Waiter { key: command.key, ask, reply, deadline })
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

enum Landing {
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
    flights: BTreeMap<u64, Vec<Pending>>,
    /// Outcomes for each shard, gathered into one message.
    answers: [Vec<((KeyId, crate::record::Fingerprint), Outcome)>; SHARDS],
}

impl Batcher {
    async fn run(mut self) {
        let (queue, mut leadership) = (self.queue.clone(), self.core.leadership.subscribe());
        let mut landings = FuturesUnordered::<LocalBoxFuture<'static, (u64, Landing)>>::new();
        let mut deadlines = interval(DEADLINE_CHECK);
        deadlines.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut leader, mut number) = (self.core.leader(), 0);
        loop {
            while let Some(leader) = leader
                && self.flights.len() < MAX_FLIGHTS
                && queue.pending.borrow().len() >= if self.flights.is_empty() { 1 } else { WORTH_A_FLIGHT }
            {
                number += 1;
                let (core, batch) = (self.core.clone(), queue.take_batch());
                let commands = batch.iter().map(|pending| pending.command.clone()).collect();
                self.flights.insert(number, batch);
                landings.push(Box::pin(async move { (number, fly(&core, leader, commands).await) }));
            }
            let is_busy = !self.flights.is_empty() || !queue.pending.borrow().is_empty();
            tokio::select! {
                biased;
                Some((number, landing)) = landings.next() => self.land(number, landing),
                Ok(()) = leadership.changed() => {
                    leader = self.core.leader();
                    landings.clear();
                    while let Some((&number, _)) = self.flights.last_key_value() {
                        self.land(number, Landing::Lost);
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

    fn land(&mut self, number: u64, landing: Landing) {
        let batch = self.flights.remove(&number).unwrap_or_default();
        if let Landing::Committed(outcomes) = landing {
            batch.into_iter().zip(outcomes).for_each(|(mut pending, outcome)| self.answer(&mut pending, outcome));
            return;
        }
        let mut queue = self.queue.pending.borrow_mut();
        for mut pending in batch.into_iter().rev().filter(|pending| !pending.is_abandoned()) {
            pending.has_stray_copy |= matches!(landing, Landing::Lost);
            queue.push_front(pending);
        }
    }

    fn answer(&mut self, pending: &mut Pending, outcome: Outcome) {
        let key = pending.command.key;
        let ask = if let Action::Claim(ask) = &pending.command.action { Some(ask) } else { None };
        let origin = std::mem::replace(&mut pending.origin, Origin::Nobody);
        // A stray copy of a claim that is now being refused could be granted later, to nobody.
        if let Some(ask) = ask
            && pending.has_stray_copy
            && !matches!(origin, Origin::Nobody)
            && !matches!(outcome, Outcome::Granted(_) | Outcome::Finished(_) | Outcome::Replay(_))
        {
            self.queue.withdraw(key, ask.nonce);
        }
        match (origin, ask) {
            (Origin::Caller(reply), _) => self.queue.deliver(key, ask.map(|ask| ask.nonce), reply, outcome),
            (Origin::Shard, Some(ask)) => self.answers[shard_of(key)].push(((key, ask.fingerprint), outcome)),
            _ => {}
        }
    }

    fn refuse_overdue(&mut self) {
        let now = Instant::now();
        let is_overdue = |pending: &Pending| pending.deadline.is_some_and(|deadline| deadline <= now);
        let mut flights = std::mem::take(&mut self.flights);
        for pending in flights.values_mut().flatten().filter(|pending| is_overdue(pending)) {
            pending.has_stray_copy = true;
            self.answer(pending, Refusal::Unavailable.into());
        }
        self.flights = flights;
        if self.queue.pending.borrow().iter().any(is_overdue) {
            let (overdue, waiting): (VecDeque<_>, _) = self.queue.pending.take().into_iter().partition(is_overdue);
            self.queue.pending.replace(waiting);
            overdue.into_iter().for_each(|mut pending| self.answer(&mut pending, Refusal::Unavailable.into()));
        }
    }
}

async fn fly(core: &Core, leader: NodeId, commands: Vec<Command>) -> Landing {
    let (began, len) = (Instant::now(), commands.len());
    let landing = if leader == core.id() {
        core.sequencer.commit(commands).await.map_or(Landing::Lost, Landing::Committed)
    } else {
        forward(core, leader, commands).await.unwrap_or(Landing::NeverSent)
    };
    match landing {
        Landing::Committed(outcomes) if outcomes.len() != len => Landing::Lost,
        Landing::Committed(_) => {
            core.store.metrics().commits.observe(began.elapsed());
            landing
        }
        Landing::Lost | Landing::NeverSent => {
            sleep(RETRY_PAUSE).await;
            landing
        }
    }
}

async fn forward(core: &Core, leader: NodeId, commands: Vec<Command>) -> Option<Landing> {
    let link = core.peers.link(leader, &core.address_of(leader)?, Lane::Commands).await.ok()?;
    let pending = link.call(&Request::Forward(commands)).ok()?;
    Some(match peers::answer(&link, pending, core.peers.patience * 2).await {
        Ok(Response::Forward(outcomes)) => Landing::Committed(outcomes),
        _ => Landing::Lost,
    })
}
