//! Bytes on sockets: the binary encoding, frames, TCP and TLS, and the link.
//!
//! A link is one connection that carries many calls at once, answered in any order. `client` is its calling end and
//! `server` its answering end. Nodes use links to talk to each other (`raft`), and a remote `Store` uses one to talk
//! to a node. Nothing here knows what a message means.

mod client;
pub(crate) mod codec;
mod frame;
#[cfg(all(test, feature = "node"))]
pub(crate) mod fuzz;
mod io;
#[cfg(feature = "node")]
mod net;
#[cfg(feature = "node")]
pub(crate) mod peer_tls;
mod secrets;
#[cfg(feature = "node")]
mod server;
pub(crate) mod socket;
#[cfg(all(test, feature = "node"))]
mod tests;
pub(crate) mod tls;

pub(crate) use self::client::{Link, LinkError};
#[cfg(feature = "node")]
pub(crate) use self::frame::{put_frame, read_message, write_message};
pub(crate) use self::io::Io;
#[cfg(feature = "node")]
pub(crate) use self::net::{Handshake, Net};
pub use self::secrets::{InvalidSecret, Secrets};
#[cfg(feature = "node")]
pub(crate) use self::server::{Reply, serve};
