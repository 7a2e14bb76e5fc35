//! Puts the gateway or the layer in front of the test application, from one configuration.

use std::net::SocketAddr;
use std::time::Duration;

use onceward::{Clock, ConfigError, Gateway, GatewaySettings, IdempotencyLayer, Store};

use crate::app::{App, serve};
use crate::client::{Call, Reply};

pub const LEASE: Duration = Duration::from_secs(120);
pub const HOUR: Duration = Duration::from_secs(3600);

/// The headers that [`Rig::post`] sends, for a raw request.
pub const KEYED: &str = "host: api.test\r\nauthorization: Bearer alice\r\nidempotency-key: k\r\n";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Front {
    Gateway,
    Layer,
}

enum Running {
    Gateway(Gateway),
    Layer(IdempotencyLayer),
}

pub struct Rig {
    pub app: App,
    pub store: Store,
    pub clock: Clock,
    pub address: SocketAddr,
    running: Running,
}

/// The settings in `toml`, on any port. Unless it names callers, they are `api-key`.
pub fn settings(toml: &str) -> GatewaySettings {
    let mut settings: GatewaySettings = toml::from_str(toml).unwrap();
    settings.listen.set_port(0);
    if settings.caller.is_empty() {
        settings.caller.push("api-key".parse().unwrap());
    }
    settings
}

impl Rig {
    pub async fn start(front: Front, toml: &str) -> Self {
        Self::try_start(front, settings(toml)).await.unwrap()
    }

    /// The message with which it refuses to start.
    pub async fn refusal(front: Front, toml: &str) -> String {
        Self::try_start(front, settings(toml)).await.err().expect("it started").to_string()
    }

    /// A gateway in front of `upstream` rather than the application.
    pub async fn before(upstream: SocketAddr, toml: &str) -> Self {
        Self::start(Front::Gateway, &format!("upstream = 'http://{upstream}'\n{toml}")).await
    }

    pub async fn try_start(front: Front, settings: GatewaySettings) -> Result<Self, ConfigError> {
        Self::start_on(front, settings, App::default(), Store::in_process()).await
    }

    /// Another node of the same cluster, before the same application, with other settings.
    pub async fn beside(&self, toml: &str) -> Result<Self, ConfigError> {
        let front = if matches!(self.running, Running::Gateway(_)) { Front::Gateway } else { Front::Layer };
        Self::start_on(front, settings(toml), self.app.clone(), (self.store.clone(), self.clock.clone())).await
    }

    async fn start_on(
        front: Front,
        mut settings: GatewaySettings,
        app: App,
        (store, clock): (Store, Clock),
    ) -> Result<Self, ConfigError> {
        let (address, running) = match front {
            Front::Gateway => {
                if settings.upstream.is_empty() {
                    settings.upstream.push(format!("http://{}", serve(app.router()).await).parse()?);
                }
                let gateway = Gateway::start(settings, store.clone()).await?;
                (gateway.local_addr(), Running::Gateway(gateway))
            }
            Front::Layer => {
                let layer = layer(settings, store.clone()).await?;
                (serve(app.router().layer(layer.clone())).await, Running::Layer(layer))
            }
        };
        Ok(Self { app, store, clock, address, running })
    }

    pub fn gateway(&self) -> &Gateway {
        let Running::Gateway(gateway) = &self.running else { panic!("this is the layer") };
        gateway
    }

    pub async fn drain(&self, deadline: Duration) -> bool {
        match &self.running {
            Running::Gateway(gateway) => gateway.drain(deadline).await,
            Running::Layer(layer) => layer.drain(deadline).await,
        }
    }

    /// A request from Alice, without a key.
    pub fn call(&self, line: &str) -> Call {
        Call::new(self.address, line).with("authorization", "Bearer alice")
    }

    /// Alice's payment, under the key `k`.
    pub fn post(&self) -> Call {
        self.call("POST /pay").key("k").json(r#"{"amount":100}"#)
    }

    /// The first answer to [`Rig::post`] that isn't "in flight".
    pub async fn settled(&self) -> Reply {
        self.post().with("prefer", "wait=30").await
    }
}

async fn layer(settings: GatewaySettings, store: Store) -> Result<IdempotencyLayer, ConfigError> {
    use onceward::LayerBuilder as B;

    let mut builder = IdempotencyLayer::builder(store)
        .on_unknown(settings.on_unknown)
        .timeout(settings.timeout)
        .max_request(settings.max_request)
        .level(settings.level)
        .store_body(settings.store_body)
        .runs(settings.limits.runs)
        .buffer_memory(settings.limits.buffer_memory)
        .body_timeout(settings.limits.body_timeout);
    builder = settings.caller.into_iter().fold(builder, B::caller_source);
    builder = settings.service.into_iter().fold(builder, B::service);
    builder = settings.lease.into_iter().fold(builder, B::lease);
    builder = settings.retention.into_iter().fold(builder, B::retention);
    builder = settings.ignore.into_iter().fold(builder, B::ignore);
    builder = settings.release_on.into_iter().fold(builder, B::release_on);
    builder = settings.tenant.into_iter().fold(builder, B::tenant);
    builder = settings.jwt.into_iter().fold(builder, B::jwt);
    builder = settings.auth_url.into_iter().fold(builder, B::auth_url);
    builder = settings.openapi.into_iter().fold(builder, B::openapi);
    builder = settings.openapi_prefix.into_iter().fold(builder, B::openapi_prefix);
    builder = settings.cors_origins.into_iter().fold(builder, B::cors_origin);
    settings.route.into_iter().fold(builder, B::route).build().await
}

/// Fails a test that would otherwise hang.
pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("it never finished")
}

pub async fn until(mut condition: impl AsyncFnMut() -> bool) {
    soon(async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
}

pub fn file(content: impl AsRef<[u8]>) -> tempfile::TempPath {
    let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    std::fs::write(&path, content).unwrap();
    path
}

#[track_caller]
pub fn assert_has(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "no `{word}` in: {text}");
    }
}
