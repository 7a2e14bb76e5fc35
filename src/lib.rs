//! `Idempotency-Key` for any HTTP API, on a replicated store with no external database.
//!
//! - [`Store`] is the handle to the keys. It comes from a member inside the application (`Node`), from a cluster
//!   elsewhere ([`Store::connect`]), or from memory for tests ([`Store::in_process`]).
//! - [`Store::once`] does typed work once for a key, and [`Store::claim`] gives full control.
//! - `IdempotencyLayer` applies the HTTP rules to an axum or hyper service, and `Gateway` to any API.
//!
//! ```
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let (store, _clock) = onceward::Store::in_process();
//! for receipt in ["first", "second"] {
//!     let pay = || async { Ok::<_, std::io::Error>(receipt.to_owned()) };
//!     assert_eq!(store.once("acc_demo", "order-18", &150_000, pay).await?, "first");
//! }
//! # Ok(()) }
//! ```
//!
//! | Feature | Adds |
//! |---|---|
//! | `node` | `Node`, with openraft and actix |
//! | `layer` | `IdempotencyLayer` |
//! | `gateway` | `Gateway` |
//! | `cli` (default) | all of those, and the `onceward` command |

#![deny(missing_docs)]
#![forbid(unsafe_code)]
// The table, the counters and the protocol are shared with the member, and parts of them serve only it.
#![cfg_attr(not(all(feature = "node", feature = "layer")), allow(dead_code, unused_imports))]

#[cfg(feature = "node")]
mod api;
mod disk;
#[cfg(feature = "node")]
mod embedded;
#[cfg(feature = "gateway")]
mod gateway;
#[cfg(any(feature = "node", feature = "layer"))]
mod http;
#[cfg(feature = "layer")]
mod layer;
mod metrics;
#[cfg(feature = "node")]
mod node;
mod problem;
#[cfg(feature = "node")]
mod raft;
mod record;
#[cfg(feature = "layer")]
mod setting;
#[cfg(all(test, feature = "node"))]
mod simulation;
mod store;
mod table;
mod wire;

#[cfg(feature = "node")]
pub use embedded::{Node, NodeBuilder, Restored, StartError, restore};
#[cfg(feature = "gateway")]
pub use gateway::{Gateway, GatewaySettings, LimitSettings, TlsSettings, Upstream};
#[cfg(feature = "layer")]
pub use layer::{
    AuthUrlSettings, CallerSource, IDEMPOTENCY_ATTEMPT, IDEMPOTENCY_BODY_OMITTED, IDEMPOTENCY_FENCE, IDEMPOTENCY_ID,
    IDEMPOTENCY_KEY, IDEMPOTENCY_REPLAYED, IDEMPOTENCY_STORED, Idempotency, IdempotencyLayer, JwtSettings,
    LayerBuilder, Level, ResponseFuture, Route, RouteTable,
};
pub use problem::{Code, IDEMPOTENCY_ERROR, Problem};
pub use record::{
    Caller, Differs, Fingerprint, IdempotencyId, InvalidKey, InvalidResponse, Key, KeyState, KeyStatus, OnUnknown,
    StoredResponse,
};
#[cfg(feature = "layer")]
pub use setting::ConfigError;
#[cfg(feature = "layer")]
#[doc(hidden)]
pub use setting::parse_duration;
pub use store::{Attempt, Claim, ClaimOptions, Claimed, Clock, ConnectOptions, Error, OnceError, Store};
#[doc(hidden)]
pub use wire::tls::client_config as tls_client_config;
pub use wire::{InvalidSecret, Secrets};

/// Compiles the manual's snippets.
#[cfg(all(doctest, feature = "node", feature = "layer"))]
#[doc = concat!(include_str!("../README.md"), include_str!("../docs/embedding.md"))]
struct Manual;
