//! A node's settings: flags over `ONCEWARD_*` variables over a TOML file.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use onceward::{GatewaySettings, Node, NodeBuilder, Secrets};
use serde::Deserialize;

use super::gateway_flags::GatewayFlags;
use super::logs::{self, LogFormat, LogLevel};
use super::secret::{self, Secret};
use crate::support::{Listen, MemberAddress, Members, Size, Span, like_flag};

pub const DEFAULT_API: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 7400);

/// The command line of `serve` and `check`.
#[derive(Clone, clap::Args)]
pub struct ServeFlags {
    /// A TOML file of settings; flags and variables override it
    #[arg(short, long, env = "ONCEWARD_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    node: ServeSettings,
    #[command(flatten)]
    gateway: GatewayFlags,
}

/// Both the file and the flags have this shape, so a setting has one name and one spelling everywhere.
#[derive(Clone, Default, clap::Args, Deserialize)]
#[command(next_help_heading = "Node")]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct ServeSettings {
    /// This node's name among the members [default: n1, without --members]
    #[arg(long, env = "ONCEWARD_NAME")]
    name: Option<String>,
    /// Where to keep the log and the snapshots [default: onceward-data]
    #[arg(long, env = "ONCEWARD_DATA_DIR", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// Where to serve the store API, probes, metrics and status page [default: 127.0.0.1:7400]
    #[arg(long, env = "ONCEWARD_API", value_name = "ADDR")]
    #[serde(deserialize_with = "like_flag")]
    api: Option<Listen>,
    /// Where to listen for the other members [default: this member's port, on loopback]
    #[arg(long, env = "ONCEWARD_PEER", value_name = "ADDR")]
    #[serde(deserialize_with = "like_flag")]
    peer: Option<Listen>,
    /// Every member and its peer address; without it, a cluster of one
    #[arg(long, env = "ONCEWARD_MEMBERS", value_name = "NAME=HOST:PORT,...")]
    #[serde(deserialize_with = "like_flag")]
    members: Option<Members>,
    /// How long the claim of a silent node stands [default: 120s]
    #[arg(long, env = "ONCEWARD_LEASE", value_name = "DURATION")]
    #[serde(deserialize_with = "like_flag")]
    lease: Option<Span>,
    /// How long a key replays, from its first use [default: 24h]
    #[arg(long, env = "ONCEWARD_RETENTION", value_name = "DURATION")]
    #[serde(deserialize_with = "like_flag")]
    retention: Option<Span>,
    /// How long a key is refused as expired after that [default: 6d]
    #[arg(long, env = "ONCEWARD_REMEMBER_EXPIRED", value_name = "DURATION")]
    #[serde(deserialize_with = "like_flag")]
    remember_expired: Option<Span>,
    /// The most memory that keys may take [default: half of the smallest member's]
    #[arg(long, env = "ONCEWARD_MEMORY_LIMIT", value_name = "SIZE")]
    #[serde(deserialize_with = "like_flag")]
    memory_limit: Option<Size>,
    /// The most disk that keys may take [default: most of the smallest member's free space]
    #[arg(long, env = "ONCEWARD_DISK_LIMIT", value_name = "SIZE")]
    #[serde(deserialize_with = "like_flag")]
    disk_limit: Option<Size>,
    /// How long runs may take to finish after SIGTERM [default: 25s]
    #[arg(long, env = "ONCEWARD_DRAIN", value_name = "DURATION")]
    #[serde(deserialize_with = "like_flag")]
    drain: Option<Span>,
    /// How often the leader makes itself heard; keep it above the round trip between members [default: 50ms]
    #[arg(long, env = "ONCEWARD_HEARTBEAT", value_name = "DURATION")]
    #[serde(deserialize_with = "like_flag")]
    heartbeat: Option<Span>,
    /// A file with the API port's token [env: ONCEWARD_TOKEN_FILE, or the token itself in ONCEWARD_TOKEN]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// A file with the peer port's secret [env: ONCEWARD_CLUSTER_SECRET_FILE, or itself in ONCEWARD_CLUSTER_SECRET]
    #[arg(long, value_name = "FILE")]
    cluster_secret_file: Option<PathBuf>,
    /// A file of keys that encrypt stored responses [env: ONCEWARD_ENCRYPTION_KEY_FILE, or itself in
    /// ONCEWARD_ENCRYPTION_KEY]
    #[arg(long, value_name = "FILE")]
    encryption_key_file: Option<PathBuf>,
    /// A PEM certificate chain, which turns TLS on for the API port
    #[arg(long, env = "ONCEWARD_API_CERT", value_name = "FILE")]
    pub api_cert: Option<PathBuf>,
    /// The PEM private key of --api-cert
    #[arg(long, env = "ONCEWARD_API_KEY", value_name = "FILE")]
    api_key: Option<PathBuf>,
    /// How to write the log, on standard error [default: text]
    #[arg(long, env = "ONCEWARD_LOG_FORMAT", value_name = "FORMAT", ignore_case = true)]
    log_format: Option<LogFormat>,
    /// How much to log; only trace shows Raft's own messages [default: info]
    #[arg(long, env = "ONCEWARD_LOG_LEVEL", value_name = "LEVEL", ignore_case = true)]
    log_level: Option<LogLevel>,

    #[arg(skip)]
    #[serde(skip)]
    token: Option<Secret>,
    #[arg(skip)]
    #[serde(skip)]
    cluster_secret: Option<Secret>,
    #[arg(skip)]
    #[serde(skip)]
    encryption_key: Option<Secret>,
    #[arg(skip)]
    pub gateway: Option<GatewaySettings>,
}

impl ServeFlags {
    /// Reads the file afresh, and lays the variables and flags over it.
    pub fn load(&self) -> anyhow::Result<ServeSettings> {
        let (over, file) = (self.node.clone(), ServeSettings::read(self.config.as_deref())?);
        Ok(ServeSettings {
            name: over.name.or(file.name),
            data_dir: over.data_dir.or(file.data_dir),
            api: over.api.or(file.api),
            peer: over.peer.or(file.peer),
            members: over.members.or(file.members),
            lease: over.lease.or(file.lease),
            retention: over.retention.or(file.retention),
            remember_expired: over.remember_expired.or(file.remember_expired),
            memory_limit: over.memory_limit.or(file.memory_limit),
            disk_limit: over.disk_limit.or(file.disk_limit),
            heartbeat: over.heartbeat.or(file.heartbeat),
            drain: over.drain.or(file.drain),
            api_cert: over.api_cert.or(file.api_cert),
            api_key: over.api_key.or(file.api_key),
            log_format: over.log_format.or(file.log_format),
            log_level: over.log_level.or(file.log_level),
            token: secret::TOKEN.choose(over.token_file, file.token_file)?,
            cluster_secret: secret::CLUSTER_SECRET.choose(over.cluster_secret_file, file.cluster_secret_file)?,
            encryption_key: secret::ENCRYPTION_KEY.choose(over.encryption_key_file, file.encryption_key_file)?,
            encryption_key_file: None,
            token_file: None,
            cluster_secret_file: None,
            gateway: self.gateway.over(file.gateway)?,
        })
    }
}

impl ServeSettings {
    /// The file alone. The files that it names are relative to its own folder.
    pub fn read(path: Option<&Path>) -> anyhow::Result<Self> {
        let Some(path) = path else { return Ok(Self::default()) };
        let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        let mut file: Self = toml::from_str(&text).map_err(|error| locate(&error, path, &text))?;
        let base = path.parent().unwrap_or(path);
        let Self { data_dir, token_file, cluster_secret_file, encryption_key_file, api_cert, api_key, .. } = &mut file;
        for path in
            [data_dir, token_file, cluster_secret_file, encryption_key_file, api_cert, api_key].into_iter().flatten()
        {
            *path = base.join(&path);
        }
        if let Some(gateway) = &mut file.gateway {
            gateway.resolve_paths(base);
        }
        Ok(file)
    }

    pub fn name(&self) -> &str {
        self.name.as_deref().map_or("n1", str::trim)
    }

    pub fn data_dir(&self) -> &Path {
        self.data_dir.as_deref().unwrap_or(Path::new("onceward-data"))
    }

    pub fn api(&self) -> SocketAddr {
        self.api.map_or(DEFAULT_API, |api| api.0)
    }

    pub fn drain(&self) -> Duration {
        self.drain.map_or(Duration::from_secs(25), |drain| drain.0)
    }

    pub fn start_logs(&self) {
        logs::start(self.log_format.unwrap_or_default(), self.log_level.unwrap_or_default());
    }

    /// The file that holds the token: the one that is named, else the one that a cluster of one generates.
    pub fn token_file(&self) -> PathBuf {
        self.token_file.clone().unwrap_or_else(|| self.data_dir().join(secret::TOKEN.generated))
    }

    /// The token and the cluster secret, as their files hold them now.
    pub fn secrets(&self) -> anyhow::Result<(Option<Secrets>, Option<Secrets>)> {
        Ok((
            secret::TOKEN.load(self.token.as_ref(), self.data_dir())?,
            secret::CLUSTER_SECRET.load(self.cluster_secret.as_ref(), self.data_dir())?,
        ))
    }

    pub fn encryption_key(&self) -> anyhow::Result<Option<Secrets>> {
        self.encryption_key.as_ref().map(Secret::read).transpose()
    }

    /// The variables that a node with other members lacks. One that is alone generates its secrets.
    pub fn missing_secrets(&self) -> anyhow::Result<Vec<&'static str>> {
        let (token, cluster_secret) = self.secrets()?;
        let secrets = [(secret::TOKEN, token), (secret::CLUSTER_SECRET, cluster_secret)];
        let missing = secrets.into_iter().filter(|(_, secret)| secret.is_none() && self.members().len() > 1);
        Ok(missing.map(|(kind, _)| kind.variable).collect())
    }

    fn members(&self) -> &[MemberAddress] {
        self.members.as_ref().map_or(&[], |members| &members.0)
    }

    /// Where the node listens for peers, if anywhere.
    pub fn peer(&self) -> Option<SocketAddr> {
        let own_port = self.members().iter().find(|member| member.name == self.name()).and_then(MemberAddress::port);
        self.peer.map(|peer| peer.0).or(own_port.map(|port| (Ipv4Addr::LOCALHOST, port).into()))
    }

    /// The API port's certificate and key.
    pub fn api_tls(&self) -> anyhow::Result<Option<(&Path, &Path)>> {
        ensure!(self.api_cert.is_some() == self.api_key.is_some(), "TLS needs both `api-cert` and `api-key`");
        Ok(self.api_cert.as_deref().zip(self.api_key.as_deref()))
    }

    pub fn node(&self) -> anyhow::Result<NodeBuilder> {
        fn set<T>(
            node: NodeBuilder,
            value: Option<T>,
            setter: impl FnOnce(NodeBuilder, T) -> NodeBuilder,
        ) -> NodeBuilder {
            match value {
                Some(value) => setter(node, value),
                None => node,
            }
        }
        ensure!(self.name.is_some() || self.members().len() < 2, "`name` is not set: which of `members` is this node?");
        self.check_ports()?;
        let members = self.members().iter().map(|member| (&member.name, &member.address));
        let mut node = Node::builder(self.data_dir()).name(self.name()).api(self.api()).members(members);
        node = set(node, self.peer(), NodeBuilder::peer);
        node = set(node, self.heartbeat, |node, span| node.heartbeat(span.0));
        node = set(node, self.lease, |node, span| node.lease(span.0));
        node = set(node, self.retention, |node, span| node.retention(span.0));
        node = set(node, self.remember_expired, |node, span| node.remember_expired(span.0));
        node = set(node, self.memory_limit, |node, size| node.memory_limit(size.0));
        node = set(node, self.disk_limit, |node, size| node.disk_limit(size.0));
        node = set(node, self.encryption_key()?, NodeBuilder::encryption_key);
        let (token, cluster_secret) = self.secrets()?;
        node = set(node, token, NodeBuilder::token);
        node = set(node, cluster_secret, NodeBuilder::cluster_secret);
        Ok(set(node, self.api_tls()?, |node, (cert, key)| node.api_tls(cert, key)))
    }

    fn check_ports(&self) -> anyhow::Result<()> {
        let gateway = self.gateway.as_ref().map(|gateway| gateway.listen);
        let [api, peer, gateway] = [("api", Some(self.api())), ("peer", self.peer()), ("gateway", gateway)];
        for ((one, address), (other, same)) in [(api, peer), (api, gateway), (peer, gateway)] {
            if let Some(address) = address.filter(|address| address.port() != 0 && Some(*address) == same) {
                bail!("`{one}` and `{other}` are both {address}; give each a port of its own");
            }
        }
        Ok(())
    }

    /// The settings that differ in `new`, but that a running node cannot change.
    pub fn needing_restart(&self, new: &Self) -> Vec<&'static str> {
        let listen = |settings: &Self| settings.gateway.as_ref().map(|gateway| gateway.listen);
        let changes = [
            ("name", self.name != new.name),
            ("data-dir", self.data_dir != new.data_dir),
            ("api", self.api != new.api),
            ("peer", self.peer != new.peer),
            ("members", self.members != new.members),
            ("lease", self.lease != new.lease),
            ("retention", self.retention != new.retention),
            ("remember-expired", self.remember_expired != new.remember_expired),
            ("memory-limit", self.memory_limit != new.memory_limit),
            ("disk-limit", self.disk_limit != new.disk_limit),
            ("drain", self.drain != new.drain),
            ("heartbeat", self.heartbeat != new.heartbeat),
            ("api-cert", self.api_cert.is_some() != new.api_cert.is_some()),
            ("log-format", self.log_format != new.log_format),
            ("log-level", self.log_level != new.log_level),
            ("gateway.listen", listen(self) != listen(new)),
        ];
        changes.into_iter().filter_map(|(name, changed)| changed.then_some(name)).collect()
    }
}

/// Names the file, the line and its setting. toml's own report would also print the line, which may hold a secret.
fn locate(error: &toml::de::Error, path: &Path, text: &str) -> anyhow::Error {
    let Some(before) = error.span().and_then(|span| text.get(..span.start)) else {
        return anyhow!("{}: {}", path.display(), error.message());
    };
    let line = before.matches('\n').count() + 1;
    let name = before.rsplit('\n').next().and_then(|start| start.split_once('=')).map(|(name, _)| name);
    let name = name.map(|name| name.trim_start_matches('\u{feff}').trim());
    let is_plain = |name: &&str| name.chars().all(|letter| letter.is_alphanumeric() || "-_.".contains(letter));
    let name = name.filter(is_plain).map(|name| format!(", `{name}`")).unwrap_or_default();
    // That message would quote the value.
    if name.ends_with("secret`") && error.message().starts_with("invalid type") {
        return anyhow!("{}, line {line}{name}: write it in quotes", path.display());
    }
    anyhow!("{}, line {line}{name}: {}", path.display(), error.message())
}
