//! The leader's way into the log: it gathers what is waiting into one entry, and stamps it with cluster time.
//!
//! There is no timer. A lone command waits for nobody, and under load one sync serves thousands.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use openraft::impls::ProgressResponder;
use openraft::impls::leader_id_adv::LeaderId;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep_until};

use crate::raft::{Leadership, NodeId, Raft};
use crate::record::{Batch, Command, Millis, Outcome, RuleVersion, StoreLimits};
use crate::table::{Maintenance, Table};

/// An entry is closed once it has this many commands or bytes.
pub(crate) const MAX_COMMANDS: usize = 4096;
pub(crate) const MAX_WEIGHT: usize = 2 << 20;

/// How many entries may await their commit. Without a quorum no more are made, so time stands still.
const MAX_UNCOMMITTED: usize = 2;
/// One entry moves time on by no more than this, however long the leader was held up.
const MAX_ADVANCE: Millis = Millis::SECOND;
const TICK: Duration = Duration::from_millis(500);
const SWEEP: Duration = Duration::from_millis(10);

/// Commands from one node. Dropping `reply` tells it that they may or may not commit.
struct Proposal {
    commands: Vec<Command>,
    reply: OutcomeSender,
}

type OutcomeSender = oneshot::Sender<Vec<Outcome>>;

#[derive(Clone)]
pub(crate) struct Sequencer {
    proposals: mpsc::Sender<Proposal>,
    limits: Arc<Mutex<StoreLimits>>,
}

struct Worker {
    raft: Raft,
    table: Arc<Table>,
    proposals: mpsc::Receiver<Proposal>,
    limits: Arc<Mutex<StoreLimits>>,
}

impl Sequencer {
    /// Also returns the task that does the work.
    pub fn new(
        raft: Raft,
        table: Arc<Table>,
        leadership: watch::Receiver<Option<Leadership>>,
        limits: StoreLimits,
    ) -> (Self, impl Future<Output = ()>) {
        let (sender, proposals) = mpsc::channel(64);
        let limits = Arc::new(Mutex::new(limits));
        let worker = Worker { raft, table, proposals, limits: limits.clone() };
        (Self { proposals: sender, limits }, worker.run(leadership))
    }

    /// An outcome for each command. `None` if this node doesn't lead, or stopped leading before they committed.
    pub async fn commit(&self, commands: Vec<Command>) -> Option<Vec<Outcome>> {
        let (reply, outcomes) = oneshot::channel();
        self.proposals.try_send(Proposal { commands, reply }).ok()?;
        outcomes.await.ok()
    }

    pub fn limits(&self) -> StoreLimits {
        *self.limits.lock()
    }

    pub fn set_limits(&self, limits: StoreLimits) {
        *self.limits.lock() = limits;
    }
}

impl Worker {
    async fn run(mut self, mut leadership: watch::Receiver<Option<Leadership>>) {
        loop {
            let ours = leadership.borrow_and_update().filter(|it| it.leader == *self.raft.node_id());
            let work = async {
                match ours {
                    Some(Leadership { leader, term }) => self.lead(LeaderId { term, node_id: leader }).await,
                    None => while self.proposals.recv().await.is_some() {},
                }
            };
            tokio::select! {
                biased;
                Ok(()) = leadership.changed() => {}
                () = work => return,
            }
        }
    }

    async fn lead(&mut self, leader: LeaderId<u64, NodeId>) {
        // Time counts from here, which is after any earlier leader stamped an entry of this log.
        let mut stamped = Instant::now();
        let mut uncommitted = FuturesOrdered::new();
        let mut tick = std::pin::pin!(sleep_until(stamped));
        loop {
            let has_room = uncommitted.len() < MAX_UNCOMMITTED;
            let first = tokio::select! {
                biased;
                Some(()) = uncommitted.next() => continue,
                () = &mut tick, if has_room => {
                    let (maintenance, now) = (self.table.maintenance(), Instant::now());
                    let pause = if maintenance == Maintenance::Sweep { SWEEP } else { TICK };
                    let is_due = maintenance == Maintenance::Sweep || (maintenance == Maintenance::Tick && now >= stamped + TICK);
                    tick.as_mut().reset(if is_due || maintenance == Maintenance::None { now + pause } else { stamped + TICK });
                    if !is_due || (maintenance == Maintenance::Tick && !uncommitted.is_empty()) {
                        continue;
                    }
                    None
                }
                proposal = self.proposals.recv(), if has_room => match proposal {
                    Some(proposal) => Some(proposal),
                    None => return,
                },
            };
            let (commands, replies) = first.map(|first| self.gather(first)).unwrap_or_default();
            let (advance, limits) = (advance(&mut stamped), *self.limits.lock());
            let batch = Batch { rule: RuleVersion::default(), advance, limits, commands };
            let (responder, applied) = ProgressResponder::complete_only();
            if self.raft.write(Arc::new(batch)).with_leader(leader).responder(responder).await.is_err() {
                return;
            }
            uncommitted.push_back(async move {
                let Ok(Ok(applied)) = applied.await else { return };
                let mut outcomes = applied.data.into_iter();
                for (len, reply) in replies {
                    let _ = reply.send(outcomes.by_ref().take(len).collect());
                }
            });
        }
    }

    /// The commands of the proposals that are waiting, and how many belong to each.
    fn gather(&mut self, first: Proposal) -> (Vec<Command>, Vec<(usize, OutcomeSender)>) {
        let (mut commands, mut replies, mut weight) = (Vec::new(), Vec::new(), 0);
        let mut next = Some(first);
        while let Some(mut proposal) = next {
            if !proposal.reply.is_closed() {
                weight += proposal.commands.iter().map(Command::weight).sum::<usize>();
                replies.push((proposal.commands.len(), proposal.reply));
                commands.append(&mut proposal.commands);
            }
            let has_room = commands.len() < MAX_COMMANDS && weight < MAX_WEIGHT;
            next = has_room.then(|| self.proposals.try_recv().ok()).flatten();
        }
        (commands, replies)
    }
}

/// The whole milliseconds since `stamped`, by the monotonic clock. The remainder counts toward the next entry.
fn advance(stamped: &mut Instant) -> Millis {
    let elapsed = Millis(stamped.elapsed().as_millis() as u64);
    *stamped += elapsed.into();
    elapsed.min(MAX_ADVANCE)
}
