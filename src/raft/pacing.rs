//! Spares followers the messages that only say that an entry has committed.
//!
//! openraft sends one after each commit, which doubles the messages of a busy cluster. The next entry says the same.

use std::task::{Poll, ready};
use std::time::Duration;

use futures_util::stream::poll_fn;
use futures_util::{Stream, StreamExt};
use openraft::raft::AppendEntriesRequest;
use tokio::time::{MissedTickBehavior, interval};

use super::Types;

/// At most one request without entries leaves in this time, so a follower hears of a commit at most this late.
const PACE: Duration = Duration::from_millis(2);

type Append = AppendEntriesRequest<Types>;

/// The requests of one replication stream, less those without entries that the next overtakes while they wait.
pub(super) fn pace(requests: impl Stream<Item = Append> + Unpin) -> impl Stream<Item = Append> {
    let (mut requests, mut held, mut is_first) = (requests.fuse(), None, true);
    let mut turns = interval(PACE);
    turns.set_missed_tick_behavior(MissedTickBehavior::Delay);
    poll_fn(move |cx| {
        while let Poll::Ready(next) = requests.poll_next_unpin(cx) {
            let Some(next) = next else { return Poll::Ready(held.take()) };
            // A stream's first request is a heartbeat or a probe, whose answer is awaited.
            if std::mem::take(&mut is_first) || !next.entries.is_empty() {
                held = None;
                return Poll::Ready(Some(next));
            }
            held = Some(next);
        }
        if held.is_none() {
            return Poll::Pending;
        }
        ready!(turns.poll_tick(cx));
        Poll::Ready(held.take())
    })
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;
    use openraft::EntryPayload;
    use openraft::impls::leader_id_adv::LeaderId;
    use tokio::sync::mpsc;
    use tokio::time::Instant;

    use super::*;
    use crate::raft::{Entry, LogId, NodeId, Vote};

    fn request(commit: u64, entries: u64) -> Append {
        let id = |index| LogId::new(LeaderId { term: 1, node_id: NodeId(1) }, index);
        let entries = (1..=entries).map(|at| Entry { log_id: id(commit + at), payload: EntryPayload::Blank }).collect();
        Append {
            vote: Vote::new(1, NodeId(1)),
            prev_log_id: Some(id(commit)),
            leader_commit: Some(id(commit)),
            entries,
        }
    }

    #[tokio::test(start_paused = true)]
    async fn news_of_a_commit_rides_on_the_next_entry_and_is_never_lost() {
        let (leader, mut requests) = mpsc::channel(8);
        let sent = pace(poll_fn(move |cx| requests.poll_recv(cx)));
        let mut sent = pin!(sent.map(|it| (it.leader_commit.unwrap().index, it.entries.len())));
        let began = Instant::now();
        for commit in [1, 2] {
            leader.try_send(request(commit, 0)).unwrap();
            assert_eq!(sent.next().await, Some((commit, 0)));
        }
        assert_eq!(began.elapsed(), Duration::ZERO, "a quiet stream keeps nothing waiting");

        leader.try_send(request(3, 0)).unwrap();
        assert_eq!(sent.next().now_or_never(), None);
        leader.try_send(request(3, 1)).unwrap();
        assert_eq!(sent.next().now_or_never(), Some(Some((3, 1))));

        leader.try_send(request(4, 0)).unwrap();
        assert_eq!((sent.next().await, began.elapsed()), (Some((4, 0)), PACE));

        leader.try_send(request(5, 0)).unwrap();
        drop(leader);
        assert_eq!(sent.collect::<Vec<_>>().await, [(5, 0)]);
    }
}
