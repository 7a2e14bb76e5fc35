//! HTTP plumbing that knows nothing about keys.
//!
//! `server` accepts and serves connections, for both the gateway and the API port. `outbound` opens the connections
//! that we make ourselves. `headers` and `body` are small tools for `layer` and `gateway`.

#[cfg(feature = "layer")]
pub(crate) mod body;
#[cfg(feature = "layer")]
pub(crate) mod headers;
#[cfg(feature = "layer")]
pub(crate) mod outbound;
#[cfg(any(feature = "node", feature = "gateway"))]
pub(crate) mod server;
