//! This node's connections to the others.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::protocol::{self, Hello, PeerRequest, PeerResponse, Profile, Purpose, Report, Welcome};
use super::replica::Replica;
use super::types::{Member, NodeId};
use crate::wire::{Io, Link, Net, read_message, write_message};

/// Kinds of traffic that must not queue behind each other, and so have a connection each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lane {
    /// Heartbeats, votes and operators' requests.
    Control,
    Entries,
    Commands,
}

type LinkSlot = Arc<tokio::sync::Mutex<Option<Arc<Link<PeerResponse>>>>>;

pub(crate) struct Peers {
    pub net: Arc<dyn Net>,
    /// Every connection opens with each node's description of its replica.
    replica: Arc<Replica>,
    /// The `members` setting: an address for each name.
    listed: BTreeMap<String, String>,
    /// How long a peer that is well may take over a small request.
    pub patience: Duration,
    state: Mutex<PeerState>,
}

#[derive(Default)]
struct PeerState {
    links: BTreeMap<(NodeId, Lane), LinkSlot>,
    /// The name and the last report of each node that this one has met.
    met: BTreeMap<NodeId, (String, Report)>,
    /// Why each node that can't be reached can't, so that the log says so once.
    troubles: BTreeMap<NodeId, String>,
    /// Until when each node counts as taking in a snapshot.
    installing: BTreeMap<NodeId, Instant>,
}

impl Peers {
    pub fn new(net: Arc<dyn Net>, replica: Arc<Replica>, listed: BTreeMap<String, String>, patience: Duration) -> Self {
        Self { net, replica, listed, patience, state: Mutex::default() }
    }

    pub fn profile(&self) -> Profile {
        self.replica.profile(self.listed.keys().cloned().collect())
    }

    /// Takes in what another node says of itself. It fails if that shows this node to have lost entries.
    pub fn learn(&self, profile: &Profile) -> Result<(), String> {
        self.state.lock().met.insert(profile.id, (profile.name.clone(), profile.report.clone()));
        self.replica.check_against(profile)
    }

    /// A node that this one has met, at the address in its own settings.
    pub fn introduced(&self, id: NodeId) -> Option<Member> {
        let name = self.state.lock().met.get(&id)?.0.clone();
        Some(Member { address: self.listed.get(&name)?.clone(), name })
    }

    pub fn note_report(&self, id: NodeId, report: Report) {
        self.state.lock().met.entry(id).and_modify(|(_, known)| *known = report);
    }

    /// The name and the last report of each of these members that this node has met.
    pub fn reports(&self, members: impl Iterator<Item = NodeId>) -> Vec<(String, Report)> {
        let state = self.state.lock();
        members.filter_map(|id| state.met.get(&id).cloned()).collect()
    }

    pub async fn greet(&self, address: &str, purpose: Purpose) -> io::Result<(Box<dyn Io>, Profile)> {
        // A node that is asked for a place answers only once its leader has.
        let patience = if matches!(purpose, Purpose::Join(_)) { self.patience * 10 } else { self.patience };
        let greet = async {
            let mut io = self.net.dial(address).await?;
            protocol::agree_on_version(&mut io).await?;
            write_message(&mut io, &Hello { from: self.profile(), purpose }).await?;
            let profile = read_message::<Welcome>(&mut io).await?.map_err(io::Error::other)?;
            // A node that has lost entries votes for nobody and stops, but still hands over what it has under way.
            let _ = self.learn(&profile);
            Ok((io, profile))
        };
        timeout(patience, greet).await.map_err(|_| io::Error::new(io::ErrorKind::TimedOut, "it does not answer"))?
    }

    /// Connects at the address that the cluster knows, or else at the one in this node's settings. That is safe,
    /// since only the incarnation named in `purpose` accepts.
    pub async fn connect(&self, id: NodeId, member: &Member, purpose: Purpose) -> io::Result<Box<dyn Io>> {
        let mut greeted = self.greet(&member.address, purpose.clone()).await;
        if greeted.is_err()
            && let Some(listed) = self.listed.get(&member.name).filter(|listed| **listed != member.address)
        {
            greeted = self.greet(listed, purpose).await;
        }
        let Member { name, address } = member;
        let troubles = &mut self.state.lock().troubles;
        match &greeted {
            Ok(_) if troubles.remove(&id).is_some() => tracing::info!("{name} can be reached again"),
            Err(error) if troubles.insert(id, error.to_string()) != Some(error.to_string()) => {
                tracing::warn!("can't reach {name} at {address}: {error}");
            }
            _ => {}
        }
        greeted.map(|(io, _)| io)
    }

    pub async fn link(&self, id: NodeId, member: &Member, lane: Lane) -> io::Result<Arc<Link<PeerResponse>>> {
        let slot = self.state.lock().links.entry((id, lane)).or_default().clone();
        // Callers that queue behind a dial to a silent node must not each wait for one of their own.
        let mut slot = timeout(self.patience, slot.lock()).await?;
        match slot.as_ref().filter(|link| !link.is_closed()) {
            Some(link) => Ok(link.clone()),
            None => Ok(slot.insert(Link::spawn(self.connect(id, member, Purpose::Link(id)).await?)).clone()),
        }
    }

    pub async fn call(
        &self,
        id: NodeId,
        member: &Member,
        request: &PeerRequest,
        wait: Duration,
    ) -> io::Result<PeerResponse> {
        let link = self.link(id, member, Lane::Control).await?;
        let pending = link.call(request).map_err(io::Error::other)?;
        answer(&link, pending, wait).await
    }

    /// Notes that a node is busy with a snapshot, for this long from now.
    pub fn expect_silence(&self, id: NodeId, span: Duration) {
        self.state.lock().installing.insert(id, Instant::now() + span);
    }

    /// Such a node answers no heartbeat, and yet is about to need all the log since that snapshot.
    pub fn is_installing(&self, id: NodeId) -> bool {
        self.state.lock().installing.get(&id).is_some_and(|until| Instant::now() < *until)
    }

    /// Closes the links to all but these.
    pub fn forget_all_but(&self, is_member: impl Fn(NodeId) -> bool) {
        let mut state = self.state.lock();
        state.links.retain(|(id, _), _| is_member(*id));
        state.troubles.retain(|id, _| is_member(*id));
        state.installing.retain(|id, _| is_member(*id));
    }
}

/// Waits for an answer. A link that gives none is closed, so that the next call dials afresh.
pub(crate) async fn answer(
    link: &Link<PeerResponse>,
    pending: oneshot::Receiver<PeerResponse>,
    wait: Duration,
) -> io::Result<PeerResponse> {
    timeout(wait, pending).await.inspect_err(|_| link.close())?.map_err(|_| io::Error::other("the link was closed"))
}
