//! Values that read the same from a flag, a variable and the configuration file.

use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;

/// An address to listen on: `HOST:PORT`, or a bare port on loopback.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Listen(pub SocketAddr);

impl FromStr for Listen {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = with_host(text).to_socket_addrs();
        let found = found.map_err(|error| format!("{error}; write an address like 127.0.0.1:7400"))?;
        found.min_by_key(SocketAddr::is_ipv6).map(Self).ok_or_else(|| format!("{text} has no address"))
    }
}

/// Puts loopback in front of `7400` or `:7400`.
pub fn with_host(address: &str) -> String {
    let address = address.trim();
    match address.strip_prefix(':').unwrap_or(address).parse::<u16>() {
        Ok(port) => format!("127.0.0.1:{port}"),
        Err(_) => address.to_owned(),
    }
}
