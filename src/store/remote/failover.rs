//! Keeps a link to each node, sends each request to the leader, and moves to another node when one fails.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::dial::Dialer;
use crate::store::error::Error;
use crate::store::request::{Answer, LinkAnswer, LinkCall, NodeFailure, QUORUM_TIMEOUT, Standing, StoreRequest};
use crate::wire::{Link, LinkError};

const PING_EVERY: Duration = Duration::from_millis(250);
/// A node that sends nothing for this long after a ping is taken for dead, and its calls go to another.
const PING_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct RemoteStore {
    pub(crate) nodes: Arc<Nodes>,
    pub(crate) _keepers: Vec<AbortOnDropHandle<()>>,
}

/// A link, and how its node last stood.
type Connected = (Standing, Arc<Link<LinkAnswer>>);

/// A place for each address.
pub(crate) struct Nodes {
    pub(crate) links: RwLock<Vec<Option<Connected>>>,
    pub(crate) changed: Notify,
}

impl RemoteStore {
    /// Every request can be repeated, so one whose link fails is simply sent on another.
    pub async fn call(&self, request: &StoreRequest) -> Answer {
        let mut deadline = None;
        let mut tries_left = 3;
        loop {
            if let Some(link) = self.nodes.best() {
                match link.call(&LinkCall::Store(request)) {
                    Err(LinkError::Busy) => return Err(NodeFailure::Overloaded),
                    Err(LinkError::Closed) => {}
                    Ok(answer) => match answer.await {
                        Ok(LinkAnswer::Failure(NodeFailure::Unavailable | NodeFailure::Stopped)) => {
                            // The node may be cut off from a majority that is well.
                            tries_left -= 1;
                            if tries_left == 0 || !self.nodes.has_a_well_one_beside(&link) {
                                return Err(NodeFailure::Unavailable);
                            }
                            sleep(PING_EVERY).await;
                            continue;
                        }
                        Ok(LinkAnswer::Outcome(outcome)) => return Ok(outcome),
                        Ok(LinkAnswer::Failure(failure)) => return Err(failure),
                        Ok(LinkAnswer::Pong(_)) | Err(_) => link.close(),
                    },
                }
            }
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + QUORUM_TIMEOUT);
            let changed = self.nodes.changed.notified();
            if Instant::now() >= deadline
                || (self.nodes.best().is_none() && timeout_at(deadline, changed).await.is_err())
            {
                return Err(NodeFailure::Unavailable);
            }
        }
    }
}

impl Nodes {
    fn best(&self) -> Option<Arc<Link<LinkAnswer>>> {
        let links = self.links.read();
        let open = links.iter().flatten().filter(|(_, link)| !link.is_closed());
        open.max_by_key(|(standing, _)| *standing).map(|(_, link)| link.clone())
    }

    fn has_a_well_one_beside(&self, tried: &Arc<Link<LinkAnswer>>) -> bool {
        let links = self.links.read();
        links.iter().flatten().any(|(standing, link)| *standing > Standing::Unwell && !Arc::ptr_eq(link, tried))
    }

    /// Keeps one address connected for as long as the store lives.
    pub(crate) async fn keep(
        self: Arc<Self>,
        place: usize,
        dialer: Dialer,
        report: oneshot::Sender<Result<(), Error>>,
    ) {
        let mut report = Some(report);
        loop {
            let failure = match dialer.dial().await {
                Ok(io) => {
                    let link = Link::spawn(io);
                    while let Some(standing) = ping(&link).await {
                        self.links.write()[place] = Some((standing, link.clone()));
                        self.changed.notify_waiters();
                        let _ = report.take().map(|report| report.send(Ok(())));
                        let _ = timeout(PING_EVERY, link.closed()).await;
                    }
                    link.close();
                    self.links.write()[place] = None;
                    dialer.failure("it stopped answering")
                }
                Err(error) => error,
            };
            tracing::debug!(%failure, "no link to a node of the store");
            let _ = report.take().map(|report| report.send(Err(failure)));
            sleep(PING_EVERY).await;
        }
    }
}

async fn ping(link: &Link<LinkAnswer>) -> Option<Standing> {
    let mut answer = match link.call(&LinkCall::<&StoreRequest>::Ping) {
        Ok(answer) => Some(answer),
        Err(LinkError::Busy) => None,
        Err(LinkError::Closed) => return None,
    };
    loop {
        let answered = link.answered();
        let pong = async {
            match &mut answer {
                Some(answer) => answer.await,
                None => std::future::pending().await,
            }
        };
        match timeout(PING_TIMEOUT, pong).await {
            Ok(Ok(LinkAnswer::Pong(standing))) => return Some(standing),
            // The ping is queued behind other calls, and those are being answered.
            Err(_) if link.answered() > answered && answer.is_some() => {}
            Err(_) if link.answered() > answered => return Some(Standing::Follower),
            _ => return None,
        }
    }
}
