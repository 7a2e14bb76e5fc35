//! The store of a cluster elsewhere. It keeps a link to each node, sends to the leader, and fails over.

mod dial;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::RwLock;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use self::dial::Dialer;
use super::{Answer, Backend, Call, Error, QUORUM_TIMEOUT, Request, Standing, Store};
use crate::record::{Outcome, Refusal};
use crate::wire::{Link, LinkError};

const PING_EVERY: Duration = Duration::from_millis(250);
/// A node that sends nothing for this long after a ping is taken for dead, and its calls go to another.
const PING_TIMEOUT: Duration = Duration::from_secs(2);

/// More settings for [`Store::connect_with`].
#[derive(Clone, Debug, Default)]
pub struct ConnectOptions {
    /// A PEM file of authorities to trust for `https` addresses, beside the system's.
    pub ca_file: Option<PathBuf>,
}

pub(super) struct Remote {
    nodes: Arc<Nodes>,
    _keepers: Vec<AbortOnDropHandle<()>>,
}

/// A link, and how its node last stood.
type Connected = (Standing, Arc<Link<Answer>>);

/// A place for each address.
struct Nodes {
    links: RwLock<Vec<Option<Connected>>>,
    changed: Notify,
}

impl Store {
    /// Connects to a running cluster by its nodes' API addresses: `host:port`, or an `http` or `https` URL.
    ///
    /// It returns once one node has taken the token. From then on it follows the leader and reconnects by itself,
    /// on the runtime that it was called on.
    pub async fn connect(addresses: impl IntoIterator<Item = impl ToString>, token: &str) -> Result<Store, Error> {
        Self::connect_with(addresses, token, &ConnectOptions::default()).await
    }

    /// [`Store::connect`] with more settings.
    pub async fn connect_with(
        addresses: impl IntoIterator<Item = impl ToString>,
        token: &str,
        options: &ConnectOptions,
    ) -> Result<Store, Error> {
        let dialer = |address: _| Dialer::new(&ToString::to_string(&address), token, options);
        let dialers = addresses.into_iter().map(dialer).collect::<Result<Vec<_>, _>>()?;
        if dialers.is_empty() {
            return Err(Error::InvalidInput("give the API address of at least one node".to_owned()));
        }
        let nodes = Arc::new(Nodes { links: RwLock::new(vec![None; dialers.len()]), changed: Notify::new() });
        let (mut keepers, mut first_tries) = (Vec::new(), FuturesUnordered::new());
        for (place, dialer) in dialers.into_iter().enumerate() {
            let (report, first_try) = oneshot::channel();
            keepers.push(AbortOnDropHandle::new(tokio::spawn(nodes.clone().keep(place, dialer, report))));
            first_tries.push(first_try);
        }
        let mut failures = Vec::new();
        while let Some(first_try) = first_tries.next().await {
            match first_try.unwrap_or(Err(Error::Stopped)) {
                Ok(()) => return Ok(Store::new(Backend::Remote(Remote { nodes, _keepers: keepers }), Arc::default())),
                Err(Error::Connect(cause)) => failures.push(cause),
                Err(error) => failures.push(error.to_string()),
            }
        }
        let refused = Error::Unauthorized.to_string();
        Err(if failures.contains(&refused) { Error::Unauthorized } else { Error::Connect(failures.join("; ")) })
    }
}

impl Remote {
    /// Every request can be repeated, so one whose link fails is simply sent on another.
    pub async fn call(&self, request: &Request) -> Outcome {
        let mut deadline = None;
        let mut tries_left = 3;
        loop {
            if let Some(link) = self.nodes.best() {
                match link.call(&Call::Store(request)) {
                    Err(LinkError::Busy) => return Refusal::Overloaded.into(),
                    Err(LinkError::Closed) => {}
                    Ok(answer) => match answer.await {
                        Ok(Answer::Outcome(Outcome::Refused(Refusal::Unavailable | Refusal::Stopped))) => {
                            // The node may be cut off from a majority that is well.
                            tries_left -= 1;
                            if tries_left == 0 || !self.nodes.has_a_well_one_beside(&link) {
                                return Refusal::Unavailable.into();
                            }
                            sleep(PING_EVERY).await;
                            continue;
                        }
                        Ok(Answer::Outcome(outcome)) => return outcome,
                        Ok(Answer::Pong(_)) | Err(_) => link.close(),
                    },
                }
            }
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + QUORUM_TIMEOUT);
            let changed = self.nodes.changed.notified();
            if Instant::now() >= deadline
                || (self.nodes.best().is_none() && timeout_at(deadline, changed).await.is_err())
            {
                return Refusal::Unavailable.into();
            }
        }
    }
}

impl Nodes {
    fn best(&self) -> Option<Arc<Link<Answer>>> {
        let links = self.links.read();
        let open = links.iter().flatten().filter(|(_, link)| !link.is_closed());
        open.max_by_key(|(standing, _)| *standing).map(|(_, link)| link.clone())
    }

    fn has_a_well_one_beside(&self, tried: &Arc<Link<Answer>>) -> bool {
        let links = self.links.read();
        links.iter().flatten().any(|(standing, link)| *standing > Standing::Unwell && !Arc::ptr_eq(link, tried))
    }

    /// Keeps one address connected for as long as the store lives.
    async fn keep(self: Arc<Self>, place: usize, dialer: Dialer, report: oneshot::Sender<Result<(), Error>>) {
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

async fn ping(link: &Link<Answer>) -> Option<Standing> {
    let mut answer = match link.call(&Call::<&Request>::Ping) {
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
            Ok(Ok(Answer::Pong(standing))) => return Some(standing),
            // The ping is queued behind other calls, and those are being answered.
            Err(_) if link.answered() > answered && answer.is_some() => {}
            Err(_) if link.answered() > answered => return Some(Standing::Follower),
            _ => return None,
        }
    }
}
