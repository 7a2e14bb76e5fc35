//! The gateway beside nginx as a plain proxy. Both stand before the same nginx, under wrk.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::clients::connect;
use crate::cluster::{Cluster, Options};
use crate::load::{self, Figure, RESPONSE, WARM_UP};
use crate::process::{Process, eventually, free_addresses, program};
use crate::report::Report;

const PAYMENT: &str = r#"{"accountId":"acc_demo","amount":150000,"currency":"VND","reference":"demo-order-18"}"#;
const JWT_SECRET: &str = "a secret that is only for the benchmark";

struct Nginx {
    address: String,
    _process: Process,
    _dir: TempDir,
}

impl Nginx {
    /// `http` and `location` are lines for those blocks.
    async fn start(workers: &str, http: &str, location: &str) -> Result<Option<Self>> {
        let Some(program) = program("wrk").and(program("nginx")) else { return Ok(None) };
        let (dir, address) = (tempfile::tempdir()?, free_addresses(1)?.remove(0));
        let temporary =
            ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path {kind};"));
        // As root nginx would run as the group `nobody`, which Debian lacks.
        let user = if rustix::process::geteuid().is_root() { "user root;" } else { "" };
        let config = format!(
            "daemon off; pid nginx.pid; worker_processes {workers}; {user}
             events {{ worker_connections 30000; }}
             http {{ access_log off; keepalive_requests 100000000; client_max_body_size 0; {} {http}
                     server {{ listen {address} backlog=4096 reuseport; location / {{ {location} }} }} }}",
            temporary.concat()
        );
        std::fs::write(dir.path().join("nginx.conf"), config)?;
        let mut nginx = Command::new(program);
        nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(dir.path());
        let process = Process::spawn(&mut nginx)?.stop_with(Signal::TERM);
        eventually(async || connect(&address).await).await?;
        Ok(Some(Self { address, _process: process, _dir: dir }))
    }

    async fn upstream() -> Result<Option<Self>> {
        Self::start("1", "", &format!("return 201 '{}';", String::from_utf8_lossy(&RESPONSE))).await
    }
}

#[derive(Clone, Copy)]
enum Keys {
    None,
    Same,
    Fresh,
}

/// What wrk sends.
#[derive(Clone)]
struct Load {
    keys: Keys,
    connections: usize,
    path: &'static str,
    body: String,
    token: String,
}

impl Load {
    fn of(keys: Keys) -> Self {
        Self { keys, connections: 64, path: "/v1/payments", body: PAYMENT.into(), token: "bench".into() }
    }

    fn measure(&self, name: &str, address: &str) -> Result<Figure> {
        let script = tempfile::NamedTempFile::new()?;
        let run = |connections: usize, span: Duration, key: &str| {
            let keys = match self.keys {
                Keys::None => String::new(),
                Keys::Same => format!("wrk.headers['Idempotency-Key'] = '{key}'"),
                Keys::Fresh => format!(
                    "init = function() head, tail = wrk.format():match('^(.-\\r\\n)(.*)$') n = 0 end
                     request = function() n = n + 1 return head .. 'Idempotency-Key: {}' .. n .. '\\r\\n' .. tail end",
                    load::fresh_key()
                ),
            };
            let lua = format!(
                "wrk.method = 'POST' wrk.body = [=[{}]=] wrk.headers['Content-Type'] = 'application/json'
                 wrk.headers['Authorization'] = 'Bearer {}' {keys}
                 done = function(run, latency) local failed = run.errors
                   print(run.requests / run.duration * 1e6, latency:percentile(50), latency:percentile(99), latency.max,
                         failed.connect + failed.read + failed.write + failed.status + failed.timeout) end",
                self.body, self.token
            );
            std::fs::write(&script, lua)?;
            let mut wrk = Command::new("wrk");
            wrk.args(["-t1", "--timeout", "10s", &format!("-c{connections}"), &format!("-d{}s", span.as_secs()), "-s"]);
            let output = String::from_utf8(
                wrk.arg(script.path()).arg(format!("http://{address}{}", self.path)).output()?.stdout,
            )?;
            let numbers = output.lines().last().context("wrk printed nothing")?.split('\t').map(str::parse::<f64>);
            let [rate, p50, p99, max, failures] = numbers.collect::<Result<Vec<_>, _>>()?[..] else {
                anyhow::bail!(output)
            };
            ensure!(failures == 0.0, "{name}: {output}");
            let [p50, p99, max] = [p50, p99, max].map(|micros| Duration::from_micros(micros as u64));
            Ok(Figure { rate, p50, p99, max })
        };
        // One connection warms up, so that a key to be replayed has finished before its duplicates come.
        let key = load::fresh_key();
        run(1, WARM_UP, &key)?;
        Ok(run(self.connections, load::span(), &key)?.show(name))
    }
}

/// Three nodes, and the leader's gateway.
async fn gateway(upstream: &Nginx, settings: &str) -> Result<(Cluster, String)> {
    let config = format!("[gateway]\nlisten = '$GATEWAY'\nupstream = 'http://{}'\n{settings}", upstream.address);
    let cluster = Cluster::start(3, Options { config, ..Options::default() }).await?;
    let address = cluster.gateways[cluster.leader().await?].clone();
    eventually(async || connect(&address).await).await?;
    Ok((cluster, address))
}

pub async fn compare(report: &mut Report) -> Result<()> {
    let Some(upstream) = Nginx::upstream().await? else { return Ok(()) };
    let pool = format!("upstream api {{ server {}; keepalive 128; keepalive_requests 100000000; }}", upstream.address);
    Load::of(Keys::None).measure("nginx: the upstream alone, which no proxy can pass", &upstream.address)?;
    let mut nginx = Figure::default();
    for workers in ["1", "auto"] {
        let location = "proxy_pass http://api; proxy_http_version 1.1; proxy_set_header Connection '';";
        let proxy = Nginx::start(workers, &pool, location).await?.context("nginx is gone")?;
        nginx = nginx
            .best(Load::of(Keys::None).measure(&format!("nginx: plain proxy, workers: {workers}"), &proxy.address)?);
    }
    let (_cluster, address) = gateway(&upstream, "caller = 'api-key'").await?;
    for (work, keys) in [
        ("gateway, no key", Keys::None),
        ("gateway, replay", Keys::Same),
        ("gateway, first request with a key", Keys::Fresh),
    ] {
        report.rate(work, Load::of(keys).measure(&format!("Onceward: {work}"), &address)?.rate, "nginx", nginx.rate);
    }
    Ok(())
}

/// The gateway under other shapes of work.
pub async fn shapes() -> Result<()> {
    let Some(upstream) = Nginx::upstream().await? else { return Ok(()) };
    let both = |shape: &str, load: Load, address: &str| {
        Load { keys: Keys::Fresh, ..load.clone() }.measure(&format!("gateway, {shape}: first requests"), address)?;
        load.measure(&format!("gateway, {shape}: replays"), address)
    };
    let usual = Load::of(Keys::Same);

    let (cluster, address) = gateway(&upstream, "caller = 'api-key'").await?;
    both("the usual", usual.clone(), &address)?;
    both("on a follower", usual.clone(), &cluster.gateways[(cluster.leader().await? + 1) % 3])?;
    both("10,000 connections", Load { connections: 10_000, ..usual.clone() }, &address)?;
    for (shape, items) in [("a 100 KB JSON body", 1_150), ("a 10 MB JSON body", 115_000)] {
        let body = format!("[{}]", vec![PAYMENT; items].join(","));
        both(shape, Load { body, connections: 4, ..usual.clone() }, &address)?;
    }
    drop(cluster);

    let route = |n| format!("[[gateway.route]]\npath = '/v1/r{n}/{{id}}/refunds'\nlevel = 'required'\n");
    let (cluster, address) =
        gateway(&upstream, &format!("caller = 'api-key'\n{}", (0..1000).map(route).collect::<String>())).await?;
    both("1,000 routes", Load { path: "/v1/r999/7/refunds", ..usual.clone() }, &address)?;
    drop(cluster);

    let jwt =
        format!("[gateway.jwt]\nsecret = '{JWT_SECRET}'\nissuer = 'bench'\naudience = 'api'\nalgorithms = 'HS256'");
    let (_cluster, address) = gateway(&upstream, &format!("caller = 'jwt'\n{jwt}")).await?;
    let claims = serde_json::json!({"iss": "bench", "aud": "api", "sub": "buyer", "exp": u32::MAX});
    let key = jsonwebtoken::EncodingKey::from_secret(JWT_SECRET.as_bytes())?;
    both("JWT callers", Load { token: jsonwebtoken::encode(&Default::default(), &claims, &key)?, ..usual }, &address)
        .map(drop)
}
