//! Opens and closes the port.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use http::{Request, Response};
use hyper::body::Incoming;
use parking_lot::RwLock;
use rustls::ServerConfig;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};
use tokio_rustls::TlsAcceptor;
use tower::ServiceExt;

use super::routes;
use super::state::ApiState;
use crate::http::server::{ConnectionSlot, Server, ServerLimits, Site};
use crate::node::Core;
use crate::store::UPGRADE_PATH;
use crate::wire::{Secrets, socket};

/// Past this many, or half of the descriptors, new connections are closed at once.
const MAX_CONNECTIONS: usize = 20_000;
/// How long a new connection may take over its first request's head.
const FIRST_REQUEST: Duration = Duration::from_secs(10);
/// Longer than clients keep an idle connection, so that they are the ones to close it.
const IDLE: Duration = Duration::from_secs(120);

pub(crate) struct Api {
    addr: SocketAddr,
    state: Arc<ApiState>,
    tls: Arc<RwLock<Option<TlsAcceptor>>>,
    server: Server,
}

impl Api {
    pub fn start(
        core: Arc<Core>,
        listener: TcpListener,
        token: Secrets,
        tls: Option<ServerConfig>,
    ) -> io::Result<Self> {
        let state = Arc::new(ApiState { core, token: watch::Sender::new(token), buffers: Semaphore::new(256 << 20) });
        let tls = Arc::new(RwLock::new(tls.map(|config| Arc::new(config).into())));
        let site = ApiSite { router: routes::router(state.clone()), tls: tls.clone() };
        let connections = MAX_CONNECTIONS.min(socket::descriptors_for_clients() / 2);
        let limits =
            ServerLimits { connections, refusals: 0, first_request: FIRST_REQUEST, idle: IDLE, stalled_write: None };
        Ok(Self { addr: listener.local_addr()?, state, tls, server: Server::start(listener, limits, site) })
    }

    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    pub fn set_token(&self, token: Secrets) {
        self.state.token.send_replace(token);
    }

    pub fn set_tls(&self, config: ServerConfig) {
        *self.tls.write() = Some(Arc::new(config).into());
    }

    /// Closes the port, and waits for the requests under way.
    pub async fn finish(&self) {
        self.server.drain().await;
    }

    /// Closes every connection.
    pub async fn stop(self) {
        self.server.close();
        self.server.drain().await;
    }
}

struct ApiSite {
    router: Router,
    tls: Arc<RwLock<Option<TlsAcceptor>>>,
}

impl Site for ApiSite {
    type Client = ();

    fn tls(&self) -> Option<TlsAcceptor> {
        self.tls.read().clone()
    }

    fn client(&self, _: SocketAddr, _: bool) {}

    fn answer(
        &self,
        mut request: Request<Incoming>,
        (): &(),
        slot: &Arc<ConnectionSlot>,
    ) -> impl Future<Output = Result<Response<Body>, Infallible>> + use<> {
        if request.uri().path() == UPGRADE_PATH {
            request.extensions_mut().insert(slot.clone());
        }
        self.router.clone().oneshot(request)
    }
}
