//! The peer link's TLS 1.3. Both ends prove that they hold an Ed25519 key (RFC 7250) derived from the cluster secret.

use std::io;
use std::num::NonZeroU32;
use std::sync::Arc;

use aws_lc_rs::pbkdf2;
use aws_lc_rs::signature::Ed25519KeyPair;
use rustls::client::AlwaysResolvesClientRawPublicKeys;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, ServerConfig, SignatureScheme};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::io::Io;
use super::secrets::Secrets;
use super::tls::provider;

/// Anyone who connects sees the public key, so each guess at a weak secret is made to cost this many hashes.
const ROUNDS: NonZeroU32 = NonZeroU32::new(100_000).expect("not zero");

#[derive(Clone)]
pub(crate) struct PeerTls {
    connector: TlsConnector,
    acceptor: TlsAcceptor,
}

impl PeerTls {
    pub fn new(secrets: &Secrets) -> io::Result<Self> {
        let keys = secrets.iter().map(derive_key).collect::<io::Result<Vec<_>>>()?;
        let verifier = Arc::new(SameSecret {
            accepted: keys.iter().flat_map(|key| key.cert.clone()).collect(),
            algorithms: provider().signature_verification_algorithms,
        });
        let mut client = (ClientConfig::builder_with_provider(provider()).with_protocol_versions(&[&TLS13]))
            .map_err(io::Error::other)?
            .dangerous()
            .with_custom_certificate_verifier(verifier.clone())
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(keys[0].clone())));
        let mut server = (ServerConfig::builder_with_provider(provider()).with_protocol_versions(&[&TLS13]))
            .map_err(io::Error::other)?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(keys[0].clone())));
        // A resumed session would outlive a retired secret.
        client.resumption = rustls::client::Resumption::disabled();
        server.send_tls13_tickets = 0;
        Ok(Self { connector: Arc::new(client).into(), acceptor: Arc::new(server).into() })
    }

    pub async fn connect(&self, io: impl Io) -> io::Result<Box<dyn Io>> {
        let name = ServerName::try_from("onceward").map_err(io::Error::other)?;
        Ok(Box::new(self.connector.connect(name, buffered(io)).await.map_err(explain)?))
    }

    pub async fn accept(&self, io: impl Io) -> io::Result<Box<dyn Io>> {
        Ok(Box::new(self.acceptor.accept(buffered(io)).await.map_err(explain)?))
    }
}

/// rustls reads 4 KiB at a time, which would be a system call for every dozen commands.
fn buffered(io: impl Io) -> impl Io {
    tokio::io::BufReader::with_capacity(64 << 10, io)
}

fn explain(error: io::Error) -> io::Error {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(Error::InvalidCertificate(_)) => {
            io::Error::new(io::ErrorKind::PermissionDenied, "it has another cluster secret")
        }
        _ => error,
    }
}

fn derive_key(secret: &str) -> io::Result<Arc<CertifiedKey>> {
    let mut seed = [0; 32];
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, b"onceward peer link 1", secret.as_bytes(), &mut seed);
    let pair = Ed25519KeyPair::from_seed_unchecked(&seed).map_err(io::Error::other)?;
    let document = PrivatePkcs8KeyDer::from(pair.to_pkcs8v1().map_err(io::Error::other)?.as_ref().to_vec());
    let key = provider().key_provider.load_private_key(document.into()).map_err(io::Error::other)?;
    let public = key.public_key().ok_or_else(|| io::Error::other("an Ed25519 key has no public half"))?.to_vec();
    Ok(Arc::new(CertifiedKey::new(vec![public.into()], key)))
}

#[derive(Debug)]
struct SameSecret {
    accepted: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl SameSecret {
    fn check(&self, key: &CertificateDer<'_>) -> Result<(), Error> {
        if self.accepted.contains(key) { Ok(()) } else { Err(CertificateError::UnknownIssuer.into()) }
    }
}

/// The methods that the two verifier traits share.
macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(rustls::PeerIncompatible::Tls12NotOfferedOrEnabled.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            key: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature_with_raw_key(message, &key.as_ref().into(), signature, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for SameSecret {
    signature_checks!();

    fn verify_server_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(key).map(|()| ServerCertVerified::assertion())
    }
}

impl ClientCertVerifier for SameSecret {
    signature_checks!();

    fn root_hint_subjects(&self) -> &[rustls::DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(key).map(|()| ClientCertVerified::assertion())
    }
}
