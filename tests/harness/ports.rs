//! Ports from the system.

use std::net::SocketAddr;

use tokio::net::TcpSocket;

use super::client::Client;
use super::wait::PATIENCE;

/// A loopback port that stays ours while its process is down. Linux gives a port that is bound but not listening to
/// nobody who asks for "any", yet lets a listener with SO_REUSEADDR ask for it by number.
pub struct Port {
    pub address: SocketAddr,
    _reservation: Option<TcpSocket>,
}

impl Port {
    pub fn any() -> Self {
        Self::reserve(0).unwrap()
    }

    pub fn reserve(number: u16) -> Option<Self> {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], number).into()).ok()?;
        socket.set_reuseaddr(true).unwrap();
        Some(Self { address: socket.local_addr().unwrap(), _reservation: cfg!(target_os = "linux").then_some(socket) })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn client(&self) -> Client {
        Client::new(vec![self.url()], None).unwrap().with_timeout(PATIENCE)
    }
}
