//! The HTTP rules of `Idempotency-Key`, as a tower layer.
//!
//! `layer` sorts a request by its route and key. One with no key goes straight to the inner service. One with a key
//! goes through `admit` (caller, body, fingerprint, claim), and then is a `replay` or a `run`, whose `ending` decides
//! what becomes of the key. The gateway is this layer around a proxy, so every rule is here and only here.

mod admit;
pub(crate) mod body;
mod builder;
mod caller;
mod capture;
mod coding;
pub(crate) mod cors;
pub(crate) mod ending;
mod fingerprint;
mod hashes;
pub(crate) mod headers;
mod key;
mod layer;
mod limits;
pub(crate) mod outbound;
mod redirect;
mod replay;
pub(crate) mod routes;
pub(crate) mod rules;
mod run;
mod scheme;
pub(crate) mod setting;
mod shares;

pub use builder::LayerBuilder;
pub use caller::{AuthUrlSettings, CallerSource, JwtSettings};
pub use headers::{
    IDEMPOTENCY_ATTEMPT, IDEMPOTENCY_BODY_OMITTED, IDEMPOTENCY_FENCE, IDEMPOTENCY_ID, IDEMPOTENCY_KEY,
    IDEMPOTENCY_REPLAYED, IDEMPOTENCY_STORED,
};
pub use layer::{Idempotency, IdempotencyLayer, ResponseFuture};
pub use routes::{Level, Route, RouteTable};
pub use setting::ConfigError;
