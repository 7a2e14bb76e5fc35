//! The gateway's port: its limits, and the way of each request to the layer.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::Body;
use futures_util::future::{Either, ready};
use http::header::CONNECTION;
use http::{HeaderValue, Request, Response};
use hyper::body::Incoming;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::inbound::{self, ClientAddress};
use super::settings::LimitSettings;
use super::stack::Current;
use crate::http::body;
use crate::http::server::{ConnectionSlot, Server, ServerLimits, Site};
use crate::problem::{Code, Problem};
use crate::wire::socket;

/// This many connections past the limit are told 503. Any more are closed.
const MOST_REFUSALS: usize = 256;

pub(super) fn start(listener: TcpListener, limits: LimitSettings, current: Current) -> Server {
    let limits = ServerLimits {
        connections: limits.connections,
        refusals: MOST_REFUSALS.min(socket::descriptors_for_clients() / 16),
        first_request: limits.header_timeout,
        idle: limits.header_timeout,
        stalled_write: Some(limits.body_timeout),
    };
    Server::start(listener, limits, GatewaySite(current))
}

struct GatewaySite(Current);

impl Site for GatewaySite {
    type Client = ClientAddress;

    fn tls(&self) -> Option<TlsAcceptor> {
        self.0.read().tls.clone()
    }

    fn client(&self, address: SocketAddr, is_tls: bool) -> ClientAddress {
        ClientAddress::new(address, is_tls)
    }

    fn answer(
        &self,
        request: Request<Incoming>,
        client: &ClientAddress,
        slot: &Arc<ConnectionSlot>,
    ) -> impl Future<Output = Result<Response<Body>, Infallible>> + use<> {
        let stack = self.0.read().clone();
        let (mut head, body) = request.into_parts();
        let prepared = match slot.is_past_limit {
            true => Err(Problem::new(Code::Overloaded, "The gateway has too many connections. Retry shortly.")),
            false => inbound::prepare(&mut head, client, slot, stack.trust_forwarded),
        };
        if let Err(problem) = prepared {
            let mut response = problem.to_response();
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            return Either::Left(ready(Ok(response)));
        }
        let request = Request::from_parts(head, body::boxed(body));
        Either::Right(stack.layer.call(&mut stack.proxy.clone(), request))
    }
}
