//! Which cluster a verb talks to, and with what token.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::Context;
use anyhow::ensure;
use bytes::Bytes;
use http::Request;
use onceward::Secrets;

use super::secret::{Secret, TOKEN};
use super::settings::ServeSettings;
use crate::support::output::Output;
use crate::support::{Client, with_host};

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Target {
    /// Any node's API port, as HOST:PORT or a URL; of several, the first that is up [default: 127.0.0.1:7400]
    #[arg(long, global = true, env = "ONCEWARD_API", value_name = "ADDR", value_delimiter = ',')]
    api: Vec<String>,
    /// The API token. Other users of the machine can see a flag: prefer ONCEWARD_TOKEN
    #[arg(long, global = true, conflicts_with = "token_file")]
    token: Option<String>,
    /// A file with the API token [env: ONCEWARD_TOKEN_FILE]
    #[arg(long, global = true, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// A PEM certificate authority to trust; it makes https the default
    #[arg(long, global = true, env = "ONCEWARD_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// A node's configuration, to take the address and the token from
    #[arg(short, long, global = true, env = "ONCEWARD_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    pub output: Output,
}

impl Target {
    pub fn settings(&self) -> anyhow::Result<ServeSettings> {
        ServeSettings::read(self.config.as_deref())
    }

    pub async fn client(&self) -> anyhow::Result<Client> {
        let node = self.settings()?;
        let scheme = if self.ca_file.is_some() || node.api_cert.is_some() { "https" } else { "http" };
        let url = |address: &String| match with_host(address.trim().trim_end_matches('/')) {
            url if url.contains("://") => url,
            address => format!("{scheme}://{address}"),
        };
        let addresses = if self.api.is_empty() { vec![reachable(node.api()).to_string()] } else { self.api.clone() };
        let client = Client::new(addresses.iter().map(url).collect(), self.ca_file.as_deref())?;
        let token = self.token(&node)?;
        expect_api_port(&client, &addresses.join(",")).await?;
        client.with_token(token.first())
    }

    fn token(&self, node: &ServeSettings) -> anyhow::Result<Secrets> {
        if let Some(token) = &self.token {
            return token.parse().context("--token");
        }
        match TOKEN.choose(self.token_file.clone(), None)? {
            Some(secret) => secret.read(),
            None => Secret::File(node.token_file())
                .read()
                .context("no API token: set ONCEWARD_TOKEN, or give --token-file or the node's --config"),
        }
    }
}

/// A gateway would pass the token on to its upstream, whose answers could be taken for the cluster's.
pub async fn expect_api_port(client: &Client, address: &str) -> anyhow::Result<()> {
    let probe = client.send(Request::get("/livez").body(Bytes::new())?).await?;
    ensure!(
        probe.headers().contains_key("onceward-version"),
        "{address} is not a node's API port; give the address that `serve` has as --api"
    );
    Ok(())
}

/// A node that listens on every address is reached on loopback.
pub fn reachable(listening: SocketAddr) -> SocketAddr {
    match listening {
        SocketAddr::V4(any) if any.ip().is_unspecified() => (Ipv4Addr::LOCALHOST, any.port()).into(),
        SocketAddr::V6(any) if any.ip().is_unspecified() => (Ipv6Addr::LOCALHOST, any.port()).into(),
        address => address,
    }
}
