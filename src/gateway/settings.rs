//! The gateway's settings, as they are written in a configuration file.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use serde::{Deserialize, Deserializer};
use tokio_rustls::TlsAcceptor;

use crate::http::outbound;
use crate::layer::routes::route::{self, Level, Route};
use crate::layer::routes::{DEFAULT_MAX_REQUEST, DEFAULT_TIMEOUT};
use crate::layer::{AuthUrlSettings, CallerSource, JwtSettings, LayerSettings, cors};
use crate::record::OnUnknown;
use crate::setting::{self, ConfigError};
use crate::wire::{socket, tls};

/// The settings of a [`Gateway`](crate::Gateway). Only `upstream` and `caller` have no default.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
pub struct GatewaySettings {
    /// Where to listen: `127.0.0.1:8080`.
    pub listen: SocketAddr,
    /// The API's servers, used in turn.
    #[serde(deserialize_with = "setting::list")]
    pub upstream: Vec<Upstream>,
    /// A PEM file of more authorities to trust, for upstreams and for JWKS, auth and OpenAPI URLs.
    pub upstream_ca: Option<PathBuf>,
    /// Whether the upstream gets the client's `Host`, as by default, or its own.
    pub preserve_host: bool,
    /// Whether a proxy in front sets `X-Forwarded-Proto`, `X-Forwarded-Host` and `Forwarded`. If not, a client's are
    /// replaced.
    pub trust_forwarded: bool,
    /// Serves HTTPS instead of HTTP.
    pub tls: Option<TlsSettings>,
    /// Names this API, where several with different callers share one cluster.
    pub service: Option<String>,
    /// Where a caller's identity comes from.
    #[serde(deserialize_with = "setting::list")]
    pub caller: Vec<CallerSource>,
    /// Headers that join a caller's identity, but identify nobody alone.
    #[serde(deserialize_with = "setting::header_names")]
    pub tenant: Vec<String>,
    /// For the `jwt` source.
    pub jwt: Option<JwtSettings>,
    /// For the `auth-url` source.
    pub auth_url: Option<AuthUrlSettings>,
    /// An OpenAPI document to take routes from: a file or a URL.
    pub openapi: Option<String>,
    /// Replaces the path of the document's `servers` URL.
    pub openapi_prefix: Option<String>,
    /// The origins whose pages may send a key and read our answers, or `*`.
    #[serde(deserialize_with = "origins")]
    pub cors_origins: Vec<String>,
    /// What becomes of a key whose run may or may not have done its work: it runs again.
    pub on_unknown: OnUnknown,
    /// How long a run's lease is renewed and its client is kept waiting: 10 minutes.
    #[serde(deserialize_with = "setting::duration")]
    pub timeout: Duration,
    /// The largest body of a request with a key: 10 MiB.
    #[serde(deserialize_with = "setting::size")]
    pub max_request: u64,
    /// The level of a write that no route or document gives one: optional.
    pub level: Level,
    /// How long a claim outlives a node that stopped renewing it: the node's own lease.
    #[serde(deserialize_with = "setting::duration")]
    pub lease: Option<Duration>,
    /// How long a key is good for, from its first use: the node's own retention.
    #[serde(deserialize_with = "setting::duration")]
    pub retention: Option<Duration>,
    /// The fields that are left out when requests are compared: JSON pointers, and query or form names.
    #[serde(deserialize_with = "route::ignored")]
    pub ignore: Vec<String>,
    /// More statuses that release the key instead of being stored.
    #[serde(deserialize_with = "setting::list")]
    pub release_on: Vec<u16>,
    /// Whether a response's body is stored, as by default.
    pub store_body: bool,
    /// Bounds on what clients can hold.
    pub limits: LimitSettings,
    /// Routes, which come before the document's.
    pub route: Vec<Route>,
}

impl Default for GatewaySettings {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 8080).into(),
            upstream: Vec::new(),
            upstream_ca: None,
            preserve_host: true,
            trust_forwarded: false,
            tls: None,
            caller: Vec::new(),
            tenant: Vec::new(),
            jwt: None,
            auth_url: None,
            openapi: None,
            openapi_prefix: None,
            cors_origins: Vec::new(),
            service: None,
            on_unknown: OnUnknown::Rerun,
            timeout: DEFAULT_TIMEOUT,
            max_request: DEFAULT_MAX_REQUEST,
            level: Level::Optional,
            lease: None,
            retention: None,
            ignore: Vec::new(),
            release_on: Vec::new(),
            store_body: true,
            limits: LimitSettings::default(),
            route: Vec::new(),
        }
    }
}

impl GatewaySettings {
    /// Makes every relative file name relative to `base`, such as the configuration file's folder.
    pub fn resolve_paths(&mut self, base: &Path) {
        let mut files = Vec::from_iter(&mut self.upstream_ca);
        let mut files_or_urls = Vec::from_iter(&mut self.openapi);
        if let Some(tls) = &mut self.tls {
            files.extend([&mut tls.cert, &mut tls.key]);
        }
        if let Some(jwt) = &mut self.jwt {
            files.extend(jwt.pem.iter_mut().chain(&mut jwt.secret_file));
            files_or_urls.extend(&mut jwt.jwks);
        }
        for file in files {
            *file = base.join(&file);
        }
        for file in files_or_urls.into_iter().filter(|text| !outbound::is_url(text)) {
            *file = base.join(&file).to_string_lossy().into_owned();
        }
    }

    pub(super) fn config(&self) -> LayerSettings {
        let settings = self.clone();
        let defaults = Route {
            level: Some(settings.level),
            caller: settings.caller,
            lease: settings.lease,
            timeout: Some(settings.timeout),
            retention: settings.retention,
            on_unknown: Some(settings.on_unknown),
            ignore: Some(settings.ignore),
            release_on: Some(settings.release_on),
            store_body: Some(settings.store_body),
            max_request: Some(settings.max_request),
            ..Route::default()
        };
        LayerSettings {
            is_gateway: true,
            service: settings.service,
            defaults,
            closure: None,
            lists_closure: false,
            tenant: settings.tenant,
            jwt: settings.jwt,
            auth_url: settings.auth_url,
            ca: settings.upstream_ca,
            routes: settings.route,
            openapi: settings.openapi,
            openapi_prefix: settings.openapi_prefix,
            cors_origins: settings.cors_origins,
            runs: settings.limits.runs,
            buffer_memory: settings.limits.buffer_memory,
            body_timeout: settings.limits.body_timeout,
        }
    }
}

fn origins<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    setting::checked_list(input, cors::origin)
}

/// The gateway's certificate.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TlsSettings {
    /// A PEM file with the certificate chain.
    pub cert: PathBuf,
    /// A PEM file with its private key.
    pub key: PathBuf,
}

/// Bounds on what clients can hold.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
pub struct LimitSettings {
    /// Open client connections: 10,000. One more gets 503.
    pub connections: usize,
    /// Requests at the upstream at once, with or without a key: 10,000. No caller or route can take them all.
    pub runs: usize,
    /// The memory that all buffered bodies share: 256 MiB.
    #[serde(deserialize_with = "setting::size")]
    pub buffer_memory: u64,
    /// How long a connection may be idle or take over a request's head: 75 s, which outlasts the 60 s for which load
    /// balancers commonly reuse one.
    #[serde(deserialize_with = "setting::duration")]
    pub header_timeout: Duration,
    /// How long a client may pause in sending a body, or in reading one: 60 s.
    #[serde(deserialize_with = "setting::duration")]
    pub body_timeout: Duration,
    /// How long connecting to one upstream may take: 3 s.
    #[serde(deserialize_with = "setting::duration")]
    pub connect_timeout: Duration,
}

impl Default for LimitSettings {
    fn default() -> Self {
        let LayerSettings { runs, buffer_memory, body_timeout, .. } = LayerSettings::default();
        let (header_timeout, connect_timeout) = (Duration::from_secs(75), Duration::from_secs(3));
        Self { connections: 10_000, runs, buffer_memory, header_timeout, body_timeout, connect_timeout }
    }
}

impl LimitSettings {
    /// Lowers `connections` and `runs` alike, so that their sockets fit the process's limit on open files.
    pub(super) fn within_descriptors(self) -> Self {
        // Some are for connections that are being refused, and for idle ones to the upstream.
        let available = socket::descriptors_for_clients() / 8 * 7;
        let wanted = self.connections.saturating_add(self.runs);
        if wanted <= available {
            return self;
        }
        let fit = |count: usize| ((count as u128 * available as u128 / wanted as u128) as usize).max(count.min(1));
        let (connections, runs) = (fit(self.connections), fit(self.runs));
        tracing::info!("the limit on open files allows {connections} connections and {runs} runs");
        Self { connections, runs, ..self }
    }
}

/// One of the API's servers: an http or https URL with no path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Upstream(pub(super) Uri);

impl Upstream {
    /// Whether it plainly names a listener on this machine.
    pub(super) fn is_at(&self, listener: SocketAddr) -> bool {
        let host = self.0.host().unwrap_or_default().trim_matches(['[', ']']).replace("localhost", "127.0.0.1");
        let reaches = |ip: IpAddr| ip == listener.ip() || (ip.is_loopback() && listener.ip().is_unspecified());
        self.0.port_u16() == Some(listener.port()) && host.parse().is_ok_and(reaches)
    }
}

impl FromStr for Upstream {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let url = outbound::url(text)?;
        if url.path() != "/" || url.query().is_some() {
            return Err(ConfigError(format!("the upstream `{text}` has a path; requests keep their own, so drop it")));
        }
        Ok(Self(url))
    }
}

impl fmt::Display for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.0.to_string().trim_end_matches('/'))
    }
}

impl<'de> Deserialize<'de> for Upstream {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        setting::parsed(input)
    }
}

impl GatewaySettings {
    pub(super) fn acceptor(&self) -> Result<Option<TlsAcceptor>, ConfigError> {
        let Some(TlsSettings { cert, key }) = &self.tls else { return Ok(None) };
        let config = tls::server_config(cert, key).map_err(|error| ConfigError::at("tls", error))?;
        Ok(Some(Arc::new(config).into()))
    }
}
