//! Makes a handle to a cluster elsewhere.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::RwLock;
use tokio::sync::{Notify, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::error::Error;
use super::handle::{Backend, Store};
use super::remote::{ConnectOptions, Dialer, Nodes, RemoteStore};

impl Store {
    /// Connects to a running cluster by its nodes' API addresses: `host:port`, or an `http` or `https` URL.
    ///
    /// It returns once one node has taken the token. From then on it follows the leader and reconnects by itself,
    /// on the runtime that it was called on.
    pub async fn connect(addresses: impl IntoIterator<Item = impl ToString>, token: &str) -> Result<Store, Error> {
        Self::connect_with(addresses, token, &ConnectOptions::default()).await
    }

    /// [`Store::connect`] with more settings.
    pub async fn connect_with(
        addresses: impl IntoIterator<Item = impl ToString>,
        token: &str,
        options: &ConnectOptions,
    ) -> Result<Store, Error> {
        let dialer = |address: _| Dialer::new(&ToString::to_string(&address), token, options);
        let dialers = addresses.into_iter().map(dialer).collect::<Result<Vec<_>, _>>()?;
        if dialers.is_empty() {
            return Err(Error::InvalidInput("give the API address of at least one node".to_owned()));
        }
        let nodes = Arc::new(Nodes { links: RwLock::new(vec![None; dialers.len()]), changed: Notify::new() });
        let (mut keepers, mut first_tries) = (Vec::new(), FuturesUnordered::new());
        for (place, dialer) in dialers.into_iter().enumerate() {
            let (report, first_try) = oneshot::channel();
            keepers.push(AbortOnDropHandle::new(tokio::spawn(nodes.clone().keep(place, dialer, report))));
            first_tries.push(first_try);
        }
        let mut failures = Vec::new();
        while let Some(first_try) = first_tries.next().await {
            match first_try.unwrap_or(Err(Error::Stopped)) {
                Ok(()) => {
                    return Ok(Store::new(Backend::Remote(RemoteStore { nodes, _keepers: keepers }), Arc::default()));
                }
                Err(Error::Connect(cause)) => failures.push(cause),
                Err(error) => failures.push(error.to_string()),
            }
        }
        let refused = Error::Unauthorized.to_string();
        Err(if failures.contains(&refused) { Error::Unauthorized } else { Error::Connect(failures.join("; ")) })
    }
}
