//! The network between nodes, as a trait, so that the simulation can put its own in its place.

use std::io;

use futures_util::future::BoxFuture;

use super::io::Io;

/// Connections between nodes. Both ends of one have proved that they hold the cluster secret.
pub(crate) trait Net: Send + Sync + 'static {
    fn dial<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Io>>>;
    /// Waits for a connection, and returns its handshake, which must not hold up the next.
    fn accept(&self) -> BoxFuture<'_, Handshake>;
}

pub(crate) type Handshake = BoxFuture<'static, io::Result<Box<dyn Io>>>;
