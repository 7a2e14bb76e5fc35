//! The gateway's flags and variables, which override the file's `[gateway]` table.

use std::path::PathBuf;
use std::str::FromStr;

use anyhow::bail;
use onceward::{CallerSource, GatewaySettings, OnUnknown, TlsSettings, Upstream};

use crate::support::{Listen, Size, Span};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Gateway")]
pub struct GatewayFlags {
    /// Where the gateway listens [default: 127.0.0.1:8080, if there is an upstream]
    #[arg(id = "gateway_listen", long = "gateway", env = "ONCEWARD_GATEWAY", value_name = "ADDR")]
    listen: Option<Listen>,
    /// The API to protect; with several, a failed connection moves on to the next
    #[arg(long, env = "ONCEWARD_UPSTREAM", value_name = "URL", num_args = 1.., value_delimiter = ',', value_parser = trimmed::<Upstream>)]
    upstream: Option<Vec<Upstream>>,
    /// Names this API, where several with different callers share one cluster
    #[arg(long, env = "ONCEWARD_SERVICE", value_name = "NAME")]
    service: Option<String>,
    /// What tells callers apart: jwt, auth-url, api-key, header:NAME, cookie:NAME or anonymous
    #[arg(long, env = "ONCEWARD_CALLER", value_name = "SOURCE", num_args = 1.., value_delimiter = ',', value_parser = trimmed::<CallerSource>)]
    caller: Option<Vec<CallerSource>>,
    /// Headers that join the caller's identity, such as Host
    #[arg(long, env = "ONCEWARD_TENANT", value_name = "HEADER", num_args = 1.., value_delimiter = ',', value_parser = trimmed::<String>)]
    tenant: Option<Vec<String>>,
    /// An OpenAPI document that says which routes require a key
    #[arg(long, env = "ONCEWARD_OPENAPI", value_name = "FILE|URL")]
    openapi: Option<String>,
    /// The routes' prefix, in place of the path of the document's `servers` URL
    #[arg(long, env = "ONCEWARD_OPENAPI_PREFIX", value_name = "PATH")]
    openapi_prefix: Option<String>,
    /// What a retry does once a silent run's lease is over [default: rerun]
    #[arg(long, env = "ONCEWARD_ON_UNKNOWN", value_name = "rerun|hold", value_parser = trimmed::<OnUnknown>)]
    on_unknown: Option<OnUnknown>,
    /// How long a run may take [default: 10m]
    #[arg(long, env = "ONCEWARD_TIMEOUT", value_name = "DURATION")]
    timeout: Option<Span>,
    /// The largest body of a request with a key [default: 10MiB]
    #[arg(long, env = "ONCEWARD_MAX_REQUEST", value_name = "SIZE")]
    max_request: Option<Size>,
    /// Origins whose pages may send a key and read the gateway's answers
    #[arg(long, env = "ONCEWARD_CORS_ORIGINS", value_name = "ORIGIN", num_args = 1.., value_delimiter = ',', value_parser = trimmed::<String>)]
    cors_origins: Option<Vec<String>>,
    /// A PEM certificate authority to trust for https upstreams
    #[arg(long, env = "ONCEWARD_UPSTREAM_CA", value_name = "FILE")]
    upstream_ca: Option<PathBuf>,
    /// A PEM certificate chain, which turns TLS on for the gateway
    #[arg(long, env = "ONCEWARD_GATEWAY_CERT", value_name = "FILE", requires = "gateway_key")]
    gateway_cert: Option<PathBuf>,
    /// The PEM private key of --gateway-cert
    #[arg(long, env = "ONCEWARD_GATEWAY_KEY", value_name = "FILE", requires = "gateway_cert")]
    gateway_key: Option<PathBuf>,
}

fn trimmed<T: FromStr<Err: ToString>>(text: &str) -> Result<T, String> {
    text.trim().parse().map_err(|error: T::Err| error.to_string())
}

impl GatewayFlags {
    /// `None` if nothing asks for a gateway.
    pub fn over(&self, file: Option<GatewaySettings>) -> anyhow::Result<Option<GatewaySettings>> {
        let over = self.clone();
        if file.is_none() && over.listen.is_none() && over.upstream.is_none() {
            // Ignoring one of these would leave somebody believing in a protection that is not there.
            if over.caller.is_some() || over.openapi.is_some() || over.on_unknown.is_some() {
                bail!("`caller`, `openapi` and `on-unknown` belong to a gateway, but `upstream` is not set");
            }
            return Ok(None);
        }
        let mut gateway = file.unwrap_or_default();
        gateway.listen = over.listen.map_or(gateway.listen, |listen| listen.0);
        gateway.upstream = over.upstream.unwrap_or(gateway.upstream);
        gateway.service = over.service.or(gateway.service);
        gateway.caller = over.caller.unwrap_or(gateway.caller);
        gateway.tenant = over.tenant.unwrap_or(gateway.tenant);
        gateway.openapi = over.openapi.or(gateway.openapi);
        gateway.openapi_prefix = over.openapi_prefix.or(gateway.openapi_prefix);
        gateway.on_unknown = over.on_unknown.unwrap_or(gateway.on_unknown);
        gateway.timeout = over.timeout.map_or(gateway.timeout, |timeout| timeout.0);
        gateway.max_request = over.max_request.map_or(gateway.max_request, |size| size.0);
        gateway.cors_origins = over.cors_origins.unwrap_or(gateway.cors_origins);
        gateway.upstream_ca = over.upstream_ca.or(gateway.upstream_ca);
        gateway.tls =
            over.gateway_cert.zip(over.gateway_key).map(|(cert, key)| TlsSettings { cert, key }).or(gateway.tls);
        Ok(Some(gateway))
    }
}
