//! `dev`'s ports and files.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::bail;
use onceward::Secrets;

use super::Args;
use crate::cli::secret::{CLUSTER_SECRET, Kind, Secret, TOKEN};
use crate::demo::{OPENAPI, QUICK_PAYMENTS};

/// The lease of the route that the page uses: long enough to see the 409, short enough to wait for the takeover.
pub const QUICK_LEASE: Duration = Duration::from_secs(6);

pub struct Layout {
    pub dir: PathBuf,
    pub demo: SocketAddr,
    pub page: SocketAddr,
    pub nodes: Vec<Place>,
    pub token: Secrets,
    _lock: File,
}

/// One node's addresses and files.
#[derive(Clone)]
pub struct Place {
    pub name: String,
    pub gateway: SocketAddr,
    pub api: SocketAddr,
    peer: SocketAddr,
    pub config: PathBuf,
    pub log: PathBuf,
}

impl Layout {
    /// Locks the directory, and writes the secrets and each node's configuration into it.
    pub fn prepare(args: &Args) -> anyhow::Result<Self> {
        let dir = args.data_dir.clone();
        DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
        let lock = File::create(dir.join("dev.lock"))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another `onceward dev` has locked it; give this one a --data-dir"),
            other => other?,
        }
        let port = |offset: u16| SocketAddr::from((Ipv4Addr::LOCALHOST, args.base_port + offset));
        let place = |n: u16| Place {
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

    fn configuration(&self, Place { name, gateway, api, peer, .. }: &Place, args: &Args) -> String {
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

impl Place {
    /// The last line of the node's log, which is where a node that cannot go on says why.
    pub fn last_words(&self) -> String {
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        let line = log.lines().next_back().unwrap_or("it logged nothing");
        line.split_once("ERROR ").map_or(line, |(_, message)| message).to_owned()
    }
}

/// The secret that the environment gives, else the last run's, else a new one. It is left in the directory.
fn keep_secret(dir: &Path, kind: &Kind) -> anyhow::Result<Secrets> {
    let path = dir.join(kind.generated);
    let secret = match kind.choose(None, None)? {
        Some(given) => given.read()?,
        None if path.exists() => return Secret::File(path).read(),
        None => Secrets::generate(),
    };
    writeln!(File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?, "{}", secret.first())?;
    Ok(secret)
}
