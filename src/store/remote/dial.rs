//! Opens a link: an HTTP request to a node's API port, upgraded to binary frames.

use std::error::Error as StdError;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONNECTION, HOST, UPGRADE};
use http::{HeaderValue, StatusCode, Uri};
use http_body_util::Empty;
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio_rustls::TlsConnector;

use crate::store::error::Error;
use crate::store::request::{PROTOCOL, UPGRADE_PATH};
use crate::wire::{Io, Secrets, socket, tls};

const TIMEOUT: Duration = Duration::from_secs(3);

type DialError = Box<dyn StdError + Send + Sync>;

pub(crate) struct Dialer {
    /// `host:port`.
    address: String,
    tls: Option<(TlsConnector, ServerName<'static>)>,
    authorization: HeaderValue,
}

impl Dialer {
    pub fn new(address: &str, token: &str, options: &ConnectOptions) -> Result<Self, Error> {
        let invalid =
            || Error::InvalidInput(format!("{address:?} is not a node's address; write `host:port` or a URL"));
        let uri: Uri = address.trim().parse().map_err(|_| invalid())?;
        let host = uri.host().ok_or_else(invalid)?;
        let (is_tls, port) = match uri.scheme_str() {
            Some("https") => (true, uri.port_u16().or(Some(443))),
            Some("http") => (false, uri.port_u16().or(Some(80))),
            Some(_) => return Err(invalid()),
            None => (false, uri.port_u16()),
        };
        let tls = is_tls.then(|| {
            let config = tls::client_config(options.ca_file.as_deref());
            let config = config.map_err(|error| Error::InvalidInput(error.to_string()))?;
            let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).map_err(|_| invalid())?;
            Ok::<_, Error>((Arc::new(config).into(), name))
        });
        let token: Secrets = token.parse().map_err(|error| Error::InvalidInput(format!("bad token: {error}")))?;
        let mut authorization = HeaderValue::try_from(format!("Bearer {}", token.first())).map_err(|_| invalid())?;
        authorization.set_sensitive(true);
        Ok(Self { address: format!("{host}:{}", port.ok_or_else(invalid)?), tls: tls.transpose()?, authorization })
    }

    pub async fn dial(&self) -> Result<Box<dyn Io>, Error> {
        match tokio::time::timeout(TIMEOUT, self.connect()).await {
            Ok(Ok(io)) => Ok(io),
            Ok(Err(cause)) => Err(cause.downcast().map_or_else(|cause| self.failure(cause), |error| *error)),
            Err(_) => Err(self.failure("no answer in 3 s")),
        }
    }

    pub fn failure(&self, cause: impl std::fmt::Display) -> Error {
        Error::Connect(format!("{}: {cause}", self.address))
    }

    async fn connect(&self) -> Result<Box<dyn Io>, DialError> {
        let socket = socket::connect(&self.address, TIMEOUT).await?;
        match &self.tls {
            Some((connector, name)) => self.upgrade(connector.connect(name.clone(), socket).await?).await,
            None => self.upgrade(socket).await,
        }
    }

    async fn upgrade(&self, io: impl Io) -> Result<Box<dyn Io>, DialError> {
        let request = http::Request::get(UPGRADE_PATH)
            .header(HOST, &self.address)
            .header(AUTHORIZATION, &self.authorization)
            .header(CONNECTION, "upgrade")
            .header(UPGRADE, PROTOCOL)
            .body(Empty::<Bytes>::new())?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(io)).await?;
        let exchange = async move {
            let response = sender.send_request(request).await?;
            match response.status() {
                StatusCode::SWITCHING_PROTOCOLS => Ok(hyper::upgrade::on(response).await?),
                StatusCode::UNAUTHORIZED => Err(DialError::from(Error::Unauthorized)),
                status => {
                    Err(format!("it answered {status}: not a node's API port, or it doesn't speak {PROTOCOL}").into())
                }
            }
        };
        let driver = async { connection.with_upgrades().await.map_err(DialError::from) };
        let (upgraded, ()) = tokio::try_join!(exchange, driver)?;
        Ok(Box::new(TokioIo::new(upgraded)))
    }
}

/// More settings for [`Store::connect_with`](crate::Store::connect_with).
#[derive(Clone, Debug, Default)]
pub struct ConnectOptions {
    /// A PEM file of authorities to trust for `https` addresses, beside the system's.
    pub ca_file: Option<PathBuf>,
}
