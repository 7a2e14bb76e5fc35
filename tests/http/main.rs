//! The HTTP rules, on real sockets. Each case in a `cases!` table runs against both the gateway and the layer.

/// Makes two tests of each `async fn(Front)`.
macro_rules! cases {
    ($($case:ident,)*) => {$(
        mod $case {
            #[tokio::test]
            async fn gateway() {
                $crate::rig::soon(super::$case($crate::rig::Front::Gateway)).await;
            }

            #[tokio::test]
            async fn layer() {
                $crate::rig::soon(super::$case($crate::rig::Front::Layer)).await;
            }
        }
    )*};
}

mod app;
mod client;
mod rig;

mod bounds;
mod callers;
mod cors;
mod edits;
mod embedding;
mod endings;
mod errors;
mod inheritance;
mod jwt;
mod keys;
mod lifecycle;
mod limits;
mod openapi;
mod proxying;
mod replays;
mod routes;
mod sameness;
mod settings;
mod upstreams;
