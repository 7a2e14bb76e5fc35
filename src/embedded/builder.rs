//! A member's settings, and their checks.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::net::TlsNet;
use super::node::Node;
use crate::api::Api;
use crate::disk::{DataDir, Folder};
use crate::node::NodeSettings;
use crate::raft::Member;
use crate::record::{Millis, Terms};
use crate::store::ClaimRequest;
use crate::wire::{Secrets, socket, tls};

const SMALLEST_LIMIT: u64 = 16 << 10;

/// Why a member did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// A setting is wrong. The message names it.
    #[error("{0}")]
    Setting(String),
    /// A port, a file or the data directory can't be used. The message names it.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The settings of a [`Node`]. They are those of `onceward serve`.
#[derive(Debug)]
#[must_use = "call `start`"]
pub struct NodeBuilder {
    data_dir: PathBuf,
    name: String,
    api: Option<SocketAddr>,
    api_tls: Option<(PathBuf, PathBuf)>,
    peer: Option<SocketAddr>,
    members: Vec<Member>,
    token: Option<Secrets>,
    cluster_secret: Option<Secrets>,
    lease: Duration,
    retention: Duration,
    remember_expired: Duration,
    memory_limit: Option<u64>,
    disk_limit: Option<u64>,
    encryption_key: Option<Secrets>,
    heartbeat: Duration,
}

impl NodeBuilder {
    pub(super) fn new(data_dir: PathBuf) -> Self {
        let terms = Terms::default();
        Self {
            data_dir,
            name: "n1".to_owned(),
            api: None,
            api_tls: None,
            peer: None,
            members: Vec::new(),
            token: None,
            cluster_secret: None,
            lease: terms.lease.into(),
            retention: terms.retention.into(),
            remember_expired: terms.remember.into(),
            memory_limit: None,
            disk_limit: None,
            encryption_key: None,
            heartbeat: NodeSettings::HEARTBEAT,
        }
    }

    /// This member's name, `n1` by default. The data directory keeps it.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Serves the store API, probes and metrics here, on the runtime that `start` is called on. By default, nowhere.
    pub fn api(self, addr: SocketAddr) -> Self {
        Self { api: Some(addr), ..self }
    }

    /// Serves the API port over TLS, with the certificate chain and key in these PEM files.
    pub fn api_tls(self, cert: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { api_tls: Some((cert.into(), key.into())), ..self }
    }

    /// Listens for the other members here. The default is loopback, on this member's port in `members`.
    pub fn peer(self, addr: SocketAddr) -> Self {
        Self { peer: Some(addr), ..self }
    }

    /// Every member's name and peer address (`host:port`), this one's included. Without them it is a cluster of one.
    pub fn members(self, members: impl IntoIterator<Item = (impl Into<String>, impl ToString)>) -> Self {
        let member =
            |(name, address): (_, _)| Member { name: Into::into(name), address: ToString::to_string(&address) };
        Self { members: members.into_iter().map(member).collect(), ..self }
    }

    /// Guards the API port. A cluster of one generates its own into the file `token` of the data directory.
    pub fn token(self, token: Secrets) -> Self {
        Self { token: Some(token), ..self }
    }

    /// Guards the peer port. A cluster of one generates its own into the file `cluster-secret`.
    pub fn cluster_secret(self, secret: Secrets) -> Self {
        Self { cluster_secret: Some(secret), ..self }
    }

    /// The lease of a claim that names none. 120 s by default.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// How long a key is good for, unless its claim says. 24 hours by default.
    pub fn retention(self, retention: Duration) -> Self {
        Self { retention, ..self }
    }

    /// How long an expired key is refused before it is new again. 6 days by default.
    pub fn remember_expired(self, remember_expired: Duration) -> Self {
        Self { remember_expired, ..self }
    }

    /// The most memory that keys may take, in bytes. Results that don't fit are read from the disk. The default is half
    /// of what the machine or container has. The cluster keeps to the smallest limit among its members.
    pub fn memory_limit(self, bytes: u64) -> Self {
        Self { memory_limit: Some(bytes), ..self }
    }

    /// The most disk that keys may take, in bytes. The default is three quarters of the room that the disk has at the
    /// start, or all but 3 GiB if that is more. The cluster keeps to the smallest limit among its members.
    pub fn disk_limit(self, bytes: u64) -> Self {
        Self { disk_limit: Some(bytes), ..self }
    }

    /// Encrypts stored responses with the first of these keys, and decrypts them with any. Every member needs the same.
    pub fn encryption_key(self, keys: Secrets) -> Self {
        Self { encryption_key: Some(keys), ..self }
    }

    /// How often the leader makes itself heard: 50 ms by default. A dead leader is replaced after about eight
    /// heartbeats. Keep it above the round trip between members, and the same on all of them.
    pub fn heartbeat(self, heartbeat: Duration) -> Self {
        Self { heartbeat, ..self }
    }

    /// Makes the checks of [`start`](Self::start) that need no port and no data directory.
    pub fn check(&self) -> Result<(), StartError> {
        self.settings()?;
        self.api_tls.as_ref().map(|(cert, key)| tls::server_config(cert, key)).transpose()?;
        Ok(())
    }

    /// Starts the member. It returns once the state is loaded, and doesn't wait for a quorum.
    pub async fn start(self) -> Result<Node, StartError> {
        let mut settings = self.settings()?;
        let api_tls = self.api_tls.as_ref().map(|(cert, key)| tls::server_config(cert, key)).transpose()?;
        let dir = DataDir::lock(&self.data_dir)?;
        let folder = dir.blocking_folder();
        let api = self.api.map(|addr| socket::bind("API", addr)).transpose()?;
        let token = api.is_some().then(|| self.secret(&self.token, "token", &*folder)).transpose()?;

        let own_port = settings.members.get(&self.name).and_then(|address| Member::port(address));
        let peer = self.peer.or(own_port.map(|port| (Ipv4Addr::LOCALHOST, port).into()));
        let peer = peer.map(|addr| socket::bind("peer", addr)?.into_std()).transpose()?;
        let secret =
            peer.is_some().then(|| self.secret(&self.cluster_secret, "cluster-secret", &*folder)).transpose()?;
        let net = Arc::new(TlsNet::new(peer.zip(secret.as_ref()), self.heartbeat * 16)?);
        let reachable_at = net.addr().filter(|addr| !addr.ip().is_unspecified());
        settings.members.entry(self.name).or_insert(reachable_at.map(|addr| addr.to_string()).unwrap_or_default());

        let mut node = Node::spawn(dir, net, settings).await?;
        let serve = |(listener, token)| Api::start(node.core.clone(), listener, token, api_tls);
        node.api = api.zip(token).map(serve).transpose()?;
        Ok(node)
    }

    fn settings(&self) -> Result<NodeSettings, StartError> {
        let refuse = |cause: String| Err(StartError::Setting(cause));
        Member::check_name(&self.name).map_err(StartError::Setting)?;
        let mut members = BTreeMap::new();
        for member @ Member { name, address } in &self.members {
            member.check().map_err(|cause| StartError::Setting(format!("`members`: {cause}")))?;
            if members.values().any(|other| other == address) || members.insert(name.clone(), address.clone()).is_some()
            {
                return refuse(format!("`members` lists the name or the address of {name}={address} twice"));
            }
        }
        if !members.is_empty() && !members.contains_key(&self.name) {
            return refuse(format!("`members` must list this node too, whose `name` is {:?}", self.name));
        }
        let span = |name, span| ClaimRequest::span(name, span).map_err(|error| StartError::Setting(error.to_string()));
        let terms = Terms {
            lease: span("`lease`", self.lease)?,
            retention: span("`retention`", self.retention)?,
            remember: match self.remember_expired {
                Duration::ZERO => Millis(0),
                remember => span("`remember-expired`", remember)?,
            },
            ..Terms::default()
        };
        let memory_limit = self.memory_limit.map_or_else(default_memory_limit, Ok)?;
        for (name, limit) in [("memory-limit", Some(memory_limit)), ("disk-limit", self.disk_limit)] {
            if let Some(limit @ ..SMALLEST_LIMIT) = limit {
                return refuse(format!("`{name}` is {limit} bytes, and must be at least 16KiB"));
            }
        }
        if !(Duration::from_millis(10)..=Duration::from_millis(500)).contains(&self.heartbeat) {
            return refuse("`heartbeat` must be from 10ms to 500ms".to_owned());
        }
        let (name, heartbeat, snapshot_bytes) = (self.name.clone(), self.heartbeat, NodeSettings::SNAPSHOT_BYTES);
        let (disk_limit, encryption_keys) = (self.disk_limit, self.encryption_key.clone());
        Ok(NodeSettings { name, members, terms, memory_limit, disk_limit, encryption_keys, heartbeat, snapshot_bytes })
    }

    /// The secret that was given or, for a cluster of one, the one in the data directory's file of that name.
    fn secret(
        &self,
        given: &Option<Secrets>,
        name: &str,
        folder: &(dyn Folder + 'static),
    ) -> Result<Secrets, StartError> {
        if let Some(given) = given {
            return Ok(given.clone());
        }
        if self.members.len() > 1 {
            let variable = name.to_uppercase().replace('-', "_");
            return Err(StartError::Setting(format!(
                "a cluster of several needs a `{name}` (ONCEWARD_{variable}) of at least 16 characters, the same on \
                 every node; `openssl rand -hex 32` makes one"
            )));
        }
        let Some(saved) = folder.read(name)? else {
            let secret = Secrets::generate();
            folder.replace(name, format!("{}\n", secret.first()).as_bytes())?;
            return Ok(secret);
        };
        let unusable = |error| StartError::Setting(format!("can't use {}: {error}", folder.path(name)));
        String::from_utf8_lossy(&saved).parse().map_err(unusable)
    }
}

fn default_memory_limit() -> Result<u64, StartError> {
    let unknown = || StartError::Setting("can't tell how much memory this machine has; set `memory-limit`".to_owned());
    let mut system = sysinfo::System::new().map_err(|_| unknown())?;
    system.refresh_memory();
    let own = sysinfo::get_current_pid().ok().and_then(|pid| {
        system.refresh_processes_specifics(
            sysinfo::ProcessesToUpdate::Some(&[pid]),
            false,
            sysinfo::ProcessRefreshKind::nothing(),
        );
        system.process(pid)?.cgroup_limits()
    });
    let limits = [own, system.cgroup_limits()].into_iter().flatten().map(|limits| limits.total_memory);
    Some(limits.fold(system.total_memory(), u64::min) / 2).filter(|half| *half > 0).ok_or_else(unknown)
}

impl Node {
    /// The settings for a member that keeps its data in this directory.
    pub fn builder(data_dir: impl AsRef<Path>) -> NodeBuilder {
        NodeBuilder::new(data_dir.as_ref().to_owned())
    }
}
