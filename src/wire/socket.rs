//! TCP: listening, connecting, and how many sockets the process may have.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::dns::GaiResolver;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tower::ServiceExt;

/// Binds with a backlog that takes a burst of connections. `name` is the setting, for the error.
pub(crate) fn bind(name: &str, addr: SocketAddr) -> io::Result<TcpListener> {
    let listen = |socket: TcpSocket| {
        socket.set_reuseaddr(true)?;
        socket.bind(addr)?;
        socket.listen(4096)
    };
    let socket = if addr.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() };
    let failed =
        |error: io::Error| io::Error::new(error.kind(), format!("the {name} port can't listen on {addr}: {error}"));
    socket.and_then(listen).map_err(failed)
}

/// The next connection. A shortage of file descriptors is waited out.
pub(crate) async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((socket, _)) if socket.set_nodelay(true).is_ok() => return socket,
            Ok(_) => {}
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                tracing::warn!("can't accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        }
    }
}

/// Opens connections within `timeout`, which a name's addresses share, so that a silent one doesn't hide the rest.
pub(crate) fn connector(timeout: Duration) -> HttpConnector {
    connector_with(GaiResolver::new(), timeout)
}

fn connector_with<R>(resolver: R, timeout: Duration) -> HttpConnector<R> {
    let mut tcp = HttpConnector::new_with_resolver(resolver);
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(Duration::from_secs(60)));
    tcp.set_connect_timeout(Some(timeout));
    tcp
}

/// Connects to `host:port`. A name is looked up every time, since its addresses may change.
pub(crate) async fn connect(address: &str, timeout: Duration) -> io::Result<TcpStream> {
    let uri = format!("tcp://{address}").parse().map_err(io::Error::other)?;
    match connector(timeout).oneshot(uri).await {
        Ok(socket) => Ok(socket.into_inner()),
        Err(error) => match std::error::Error::source(&error).and_then(|cause| cause.downcast_ref::<io::Error>()) {
            Some(cause) => Err(io::Error::new(cause.kind(), cause.to_string())),
            None => Err(io::Error::other(error)),
        },
    }
}

/// How many descriptors sockets may take. The rest of the process's limit is left to files and the members' links.
#[cfg(any(feature = "node", feature = "gateway"))]
pub(crate) fn descriptors_for_clients() -> usize {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    let limit = limit.and_then(|limit| usize::try_from(limit).ok()).unwrap_or(usize::MAX);
    limit - (limit / 4).min(512)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_names_next_address_is_tried_when_the_first_is_silent() {
        let live = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, silent) = (live.local_addr().unwrap().port(), TcpSocket::new_v4().unwrap());
        let addresses = [[127, 0, 0, 2], [127, 0, 0, 1]].map(|ip| SocketAddr::from((ip, port)));
        // Once its queue is full, a listener drops every SYN.
        silent.bind(addresses[0]).unwrap();
        let (_silent, _queued) = (silent.listen(0).unwrap(), TcpStream::connect(addresses[0]).await.unwrap());

        let resolver = tower::service_fn(move |_| std::future::ready(io::Result::Ok(addresses.into_iter())));
        let connecting = connector_with(resolver, Duration::from_secs(2));
        let socket = connecting.oneshot(format!("http://api.test:{port}").parse().unwrap()).await.unwrap();
        assert_eq!(socket.inner().peer_addr().unwrap(), addresses[1]);
    }
}
