//! A reverse proxy that gives any HTTP API the idempotency layer.
//!
//! `listener` takes each request from `http::server`. `inbound` turns it into the request that the upstream will see,
//! `layer` applies its rules to that, and `proxy` sends it, once, on a connection from `pool`. No rule about keys is
//! here.

mod check;
mod handle;
mod inbound;
mod listener;
mod pool;
mod proxy;
mod settings;
mod stack;
mod stream;

pub use self::handle::Gateway;
pub use self::settings::{GatewaySettings, LimitSettings, TlsSettings, Upstream};
