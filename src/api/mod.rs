//! The API port: a node's HTTP interface for SDKs, remote stores, operators and monitoring.
//!
//! `routes` lists every path. `store` has the JSON calls that the SDKs make, and `link` serves a remote `Store`.
//! `keys`, `schemes` and `cluster` are for operators, and `exposition` is the metrics. Each handler only translates:
//! the work is done by the `store` and `node` folders. `embedded` opens the port.

mod auth;
mod cluster;
mod exposition;
mod json;
mod keys;
mod link;
mod port;
mod routes;
mod schemes;
mod state;
mod store;

pub(crate) use self::port::Api;
