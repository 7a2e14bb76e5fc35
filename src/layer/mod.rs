//! The HTTP rules of `Idempotency-Key`, as a tower layer.
//!
//! `service` looks up a request's route and key. A request with no key goes straight to the inner service. For one with
//! a key, `admit` finds the caller, reads the body, takes the fingerprint and claims the key from `store`. The answer
//! is then a `replay` of the stored response, or a `run` of the inner service. How the run ends (`ending`) decides
//! what becomes of the key: usually `capture` stores the response, or the key is released.
//!
//! Settings take three forms: as they were written (`settings`), checked and loaded (`rules`), and for one request
//! (`routes::policy`). The gateway is this layer around a proxy, so every HTTP rule is here and only here.

mod admit;
mod buffer;
mod builder;
mod caller;
mod capture;
mod coding;
pub(crate) mod cors;
mod ending;
mod fingerprint;
mod hashes;
mod key;
mod limits;
mod names;
mod redirect;
mod replay;
pub(crate) mod routes;
mod rules;
mod run;
mod scheme;
mod service;
mod settings;
mod shares;
mod state;

pub use self::builder::LayerBuilder;
pub use self::caller::{AuthUrlSettings, CallerSource, JwtSettings};
pub(crate) use self::ending::NoResponse;
pub use self::names::{
    IDEMPOTENCY_ATTEMPT, IDEMPOTENCY_BODY_OMITTED, IDEMPOTENCY_FENCE, IDEMPOTENCY_ID, IDEMPOTENCY_KEY,
    IDEMPOTENCY_REPLAYED, IDEMPOTENCY_STORED,
};
pub use self::routes::{Level, Route, RouteTable};
pub(crate) use self::rules::Rules;
pub use self::service::{Idempotency, IdempotencyLayer, ResponseFuture};
pub(crate) use self::settings::LayerSettings;
