//! `dev`'s ports and files.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::bail;
use onceward::Secrets;

use crate::cli::secret::{CLUSTER_SECRET, Secret, SecretKind, TOKEN};
use crate::demo::routes::{OPENAPI, QUICK_PAYMENTS};
use crate::support::Span;

/// The lease of the route that the page uses: long enough to see the 409, short enough to wait for the takeover.
pub const QUICK_LEASE: Duration = Duration::from_secs(6);

pub struct Layout {
    pub dir: PathBuf,
    pub demo: SocketAddr,
    pub page: SocketAddr,
    pub nodes: Vec<NodeLayout>,
    pub token: Secrets,
    _lock: File,
}

/// One node's addresses and files.
#[derive(Clone)]
pub struct NodeLayout {
    pub name: String,
    pub gateway: SocketAddr,
    pub api: SocketAddr,
    peer: SocketAddr,
    pub config: PathBuf,
    pub log: PathBuf,
}

impl Layout {
    /// Locks the directory, and writes the secrets and each node's configuration into it.
    pub fn prepare(args: &DevArgs) -> anyhow::Result<Self> {
        let dir = args.data_dir.clone();
        DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
        let lock = File::create(dir.join("dev.lock"))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another `onceward dev` has locked it; give this one a --data-dir"),
            other => other?,
        }
        let port = |offset: u16| SocketAddr::from((Ipv4Addr::LOCALHOST, args.base_port + offset));
        let place = |n: u16| NodeLayout {
            name: format!("n{n}"),
            gateway: port(n),
            api: port(10 + n),
            peer: port(20 + n),
            config: dir.join(format!("n{n}.toml")),
            log: dir.join(format!("n{n}.log")),
        };
        keep_secret(&dir, &CLUSTER_SECRET)?;
        let (token, nodes) = (keep_secret(&dir, &TOKEN)?, (1..=3).map(place).collect());
        let layout = Self { dir, demo: port(10), page: port(20), nodes, token, _lock: lock };
        fs::write(layout.dir.join("demo-openapi.json"), OPENAPI)?;
        for node in &layout.nodes {
            fs::write(&node.config, layout.configuration(node, args))?;
        }
        Ok(layout)
    }

    fn configuration(&self, NodeLayout { name, gateway, api, peer, .. }: &NodeLayout, args: &DevArgs) -> String {
        let members: Vec<_> = self.nodes.iter().map(|node| format!("{}={}", node.name, node.peer)).collect();
        let lease = args.lease.map(|lease| format!("lease = \"{}\"\n", humantime::format_duration(lease.0)));
        format!(
            r#"# `onceward dev` writes this file afresh at every start.
name = "{name}"
data-dir = "{name}"
api = "{api}"
peer = "{peer}"
members = {members:?}
token-file = "{token}"
cluster-secret-file = "{secret}"
{lease}
[gateway]
listen = "{gateway}"
upstream = "http://{demo}"
openapi = "demo-openapi.json"
caller = ["api-key", "anonymous"]

[[gateway.route]]
path = "{QUICK_PAYMENTS}"
method = "POST"
lease = "{QUICK_LEASE:?}"
"#,
            token = TOKEN.generated,
            secret = CLUSTER_SECRET.generated,
            lease = lease.unwrap_or_default(),
            demo = self.demo,
        )
    }
}

impl NodeLayout {
    /// The last line of the node's log, which is where a node that cannot go on says why.
    pub fn last_words(&self) -> String {
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        let line = log.lines().next_back().unwrap_or("it logged nothing");
        line.split_once("ERROR ").map_or(line, |(_, message)| message).to_owned()
    }
}

/// The secret that the environment gives, else the last run's, else a new one. It is left in the directory.
fn keep_secret(dir: &Path, kind: &SecretKind) -> anyhow::Result<Secrets> {
    let path = dir.join(kind.generated);
    let secret = match kind.choose(None, None)? {
        Some(given) => given.read()?,
        None if path.exists() => return Secret::File(path).read(),
        None => Secrets::generate(),
    };
    writeln!(File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?, "{}", secret.first())?;
    Ok(secret)
}

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  onceward dev
  onceward dev --base-port 9000 --data-dir /tmp/onceward

Ports, all on loopback: gateways N+1..N+3, the demo N+10, API ports N+11..N+13, the page N+20, peers N+21..N+23.
Callers are told apart by their Authorization header; requests without one share the anonymous caller.")]
pub struct DevArgs {
    /// Where to keep the nodes' data, their logs and the demo's ledger between runs
    #[arg(long, value_name = "DIR", default_value = "onceward-dev")]
    pub(super) data_dir: PathBuf,
    /// The gateways listen on the three ports after this one
    #[arg(long, value_name = "N", default_value_t = 8080, value_parser = clap::value_parser!(u16).range(1..=65500))]
    base_port: u16,
    /// How long the claim of a dead node stands [default: 120s]
    #[arg(long, value_name = "DURATION")]
    lease: Option<Span>,
}
