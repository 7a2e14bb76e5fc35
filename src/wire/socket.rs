//! Listening on a TCP port.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream};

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
