//! Values that read the same from a flag, a variable and the configuration file.

use std::fmt::Display;
use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer};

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

/// A duration such as `120s` or `24h`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        onceward::parse_duration(text).map(Self)
    }
}

/// A number of bytes, such as `512MiB`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let size = text.trim().parse::<bytesize::ByteSize>();
        size.map(|size| Self(size.as_u64())).map_err(|error| format!("{error}; write a size like 512MiB or 4GiB"))
    }
}

/// `NAME=HOST:PORT`: a member, and where its peers reach it.
#[derive(Clone, Debug, PartialEq)]
pub struct MemberAddress {
    pub name: String,
    pub address: String,
}

impl MemberAddress {
    pub fn port(&self) -> Option<u16> {
        self.address.rsplit_once(':')?.1.parse().ok()
    }
}

impl FromStr for MemberAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.split_once('=')
            .map(|(name, address)| Self { name: name.trim().to_owned(), address: with_host(address) })
            .filter(|member| !member.name.is_empty() && member.port().is_some() && !member.address.contains('/'))
            .ok_or_else(|| format!("`{}` is not NAME=HOST:PORT, such as n1=10.0.0.1:7500", text.trim()))
    }
}

/// Members, separated by commas.
#[derive(Clone, Debug, PartialEq)]
pub struct Members(pub Vec<MemberAddress>);

impl FromStr for Members {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let members = text.trim().trim_end_matches(',').split(',');
        members.map(str::parse).collect::<Result<_, _>>().map(Self)
    }
}

/// Reads a setting of the file as its flag would be read. A list, or a table of `name = value`, is the flag's commas.
pub fn like_flag<'de, D, T>(deserializer: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err: Display>,
{
    fn flatten(value: toml::Value) -> String {
        let parts: Vec<String> = match value {
            toml::Value::String(text) => return text,
            toml::Value::Array(items) => items.into_iter().map(flatten).collect(),
            toml::Value::Table(table) => table.into_iter().map(|(name, value)| name + "=" + &flatten(value)).collect(),
            other => return other.to_string(),
        };
        parts.join(",")
    }
    flatten(toml::Value::deserialize(deserializer)?).parse().map(Some).map_err(serde::de::Error::custom)
}
