//! The answering end of a link.

use std::io;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, interval_at, timeout};

use super::frame::{self, IDLE_BUFFER, ReadBuffer};
use super::io::Io;

/// Past either bound the link stops reading, which slows the sender.
const MAX_UNDER_WAY: usize = 1 << 16;
const MAX_UNSENT: usize = IDLE_BUFFER / 4;

/// A connection that neither sends nor reads for this long is closed.
const SILENCE: Duration = Duration::from_secs(60);

pub(crate) enum Reply<A, F> {
    Now(A),
    Later(F),
}

/// Answers requests until the connection ends. Futures are first polled in the order of their requests.
pub(crate) async fn serve<Q, A, F>(mut io: impl Io, mut handle: impl FnMut(Q) -> Reply<A, F>) -> io::Result<()>
where
    Q: DeserializeOwned,
    A: Serialize,
    F: Future<Output = A>,
{
    let (mut inbox, mut unsent, mut under_way) = (ReadBuffer::default(), Vec::new(), FuturesUnordered::new());
    let (mut watchdog, mut heard) = (interval_at(Instant::now() + SILENCE, SILENCE), false);
    watchdog.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        while unsent.len() < MAX_UNSENT
            && under_way.len() < MAX_UNDER_WAY
            && let Some((id, request)) = inbox.take::<(u32, Q)>()?
        {
            match handle(request) {
                Reply::Now(answer) => frame::put_frame(&(id, answer), &mut unsent),
                Reply::Later(answer) => under_way.push(answer.map(move |answer| (id, answer))),
            }
        }
        // Without the task's budget, a batch of outcomes leaves in one write instead of one for each 128.
        while unsent.len() < MAX_UNSENT
            && let Some(Some(answer)) = tokio::task::coop::unconstrained(under_way.next()).now_or_never()
        {
            frame::put_frame(&answer, &mut unsent);
        }
        if !unsent.is_empty() {
            timeout(SILENCE, async { io.write_all(&unsent).await.and(io.flush().await) }).await??;
            unsent.clear();
            unsent.shrink_to(IDLE_BUFFER);
            continue;
        }
        let has_room = under_way.len() < MAX_UNDER_WAY;
        tokio::select! {
            biased;
            Some(answer) = under_way.next() => frame::put_frame(&answer, &mut unsent),
            read = inbox.fill(&mut io), if has_room => heard = read.map(|()| true)?,
            _ = watchdog.tick() => {
                if !std::mem::take(&mut heard) && under_way.is_empty() {
                    return Ok(());
                }
            }
        }
    }
}
