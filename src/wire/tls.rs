//! TLS with certificates, for every listener and client but the peer link.

use std::io;
use std::path::Path;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

/// Named every time, since the process's default provider belongs to the application.
pub(super) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

fn unusable(what: &str, file: &Path, cause: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, format!("can't use the {what} {}: {cause}", file.display()))
}

fn certificates(file: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(chain) if chain.is_empty() => Err(unusable("certificate", file, "it holds no PEM certificate")),
        chain => chain.map_err(|error| unusable("certificate", file, error)),
    }
}

/// Serves the chain and key in these PEM files, over HTTP/2 or HTTP/1.1.
#[cfg(any(feature = "node", feature = "gateway"))]
pub(crate) fn server_config(cert: &Path, key: &Path) -> io::Result<rustls::ServerConfig> {
    let chain = certificates(cert)?;
    let secret = rustls::pki_types::PrivateKeyDer::from_pem_file(key).map_err(|error| unusable("key", key, error))?;
    let mut config = rustls::ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, secret))
        .map_err(|error| unusable("key", key, error))?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(config)
}

/// Trusts the system's authorities, and those in the PEM file `extra_ca`. It offers no ALPN protocol.
pub fn client_config(extra_ca: Option<&Path>) -> io::Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if let Some(file) = extra_ca {
        for certificate in certificates(file)? {
            roots.add(certificate).map_err(|error| unusable("certificate", file, error))?;
        }
    }
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    Ok(builder.map_err(io::Error::other)?.with_root_certificates(roots).with_no_client_auth())
}
