//! Bytes on sockets and in files: the encoding, frames, the multiplexed link, and what secures it.
//!
//! Nothing here knows what a message means.

mod client;
pub(crate) mod codec;
mod frame;
#[cfg(all(test, feature = "node"))]
pub(crate) mod fuzz;
#[cfg(feature = "node")]
pub(crate) mod peer_tls;
mod secrets;
#[cfg(feature = "node")]
mod server;
pub(crate) mod socket;
pub(crate) mod tls;

pub(crate) use client::{Link, LinkError};
#[cfg(feature = "node")]
pub(crate) use frame::{put as put_frame, read_message, write_message};
pub use secrets::{InvalidSecret, Secrets};
#[cfg(feature = "node")]
pub(crate) use server::{Reply, serve};

/// A connection of any kind.
pub(crate) trait Io: tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + Unpin + 'static {}

impl<T: tokio::io::AsyncRead + tokio::io::AsyncWrite + Send + Unpin + 'static> Io for T {}

#[cfg(all(test, feature = "node"))]
mod tests;
