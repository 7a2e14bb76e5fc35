//! `onceward keys`: finding keys whose outcome is unknown, and settling them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use anyhow::{bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderName, HeaderValue, Method, Request, Uri};
use onceward::{CallerSource, Key, StoredResponse};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::schemes;
use super::target::Target;
use crate::support::Client;
use crate::support::output::{cell, span, table};

pub const EXAMPLES: &str = "\
Examples:
  onceward keys list --state unknown
  onceward keys show ID
  onceward keys show --key order-18 -H 'Authorization: Bearer sk_1' --config node.toml   a gateway's key
  onceward keys show --key job-7 --caller billing                                        a store API key
  onceward keys settle ID --release                                   the work was not done: a retry runs
  onceward keys settle ID --complete payment.json --status 201        it was: a retry gets this response

ID is the Idempotency-Id that the upstream received.";

#[derive(clap::Subcommand)]
pub enum KeysAction {
    /// List the keys that have no result yet
    List(ListArgs),
    /// Show one key, by its Idempotency-Id or by caller and key
    Show(ShowArgs),
    /// Decide a key whose outcome is unknown
    Settle(SettleArgs),
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ListedState {
    /// The lease ran out with no result; held keys are among these
    Unknown,
    /// Running under a live lease
    #[value(alias = "in_flight")]
    InFlight,
}

#[derive(clap::Args)]
pub struct ListArgs {
    /// Which keys
    #[arg(long, default_value = "unknown", ignore_case = true)]
    state: ListedState,
    /// How many to a page
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..=1000))]
    limit: u16,
    /// Start after this one, the last of the page before
    #[arg(long, value_name = "ID", value_parser = id)]
    after: Option<String>,
}

#[derive(clap::Args)]
pub struct ShowArgs {
    /// The key's Idempotency-Id
    #[arg(value_parser = id, required_unless_present = "key", conflicts_with_all = ["key", "caller", "header", "source"])]
    id: Option<String>,
    /// The Idempotency-Key that the client sent
    #[arg(long, allow_hyphen_values = true)]
    key: Option<String>,
    /// The caller's name, for a key of the store API or of `once`
    #[arg(long, value_name = "NAME", conflicts_with_all = ["header", "source"])]
    caller: Option<String>,
    /// A header of the client's request, for the gateway's caller sources and tenant to read
    #[arg(short = 'H', long, value_name = "'NAME: VALUE'", value_parser = header)]
    header: Vec<(HeaderName, HeaderValue)>,
    /// The gateway's caller sources [default: those in --config]
    #[arg(long, value_delimiter = ',')]
    source: Vec<CallerSource>,
    /// The gateway's tenant headers [default: those in --config]
    #[arg(long, value_name = "HEADER", value_delimiter = ',')]
    tenant: Vec<String>,
    /// The request's method, if its route has callers of its own
    #[arg(long, default_value = "POST")]
    method: Method,
    /// The request's path, likewise
    #[arg(long, default_value = "/")]
    path: Uri,
}

#[derive(clap::Args)]
pub struct SettleArgs {
    /// The key's Idempotency-Id
    #[arg(value_parser = id)]
    id: String,
    /// The work was not done: let the next retry run
    #[arg(long, required_unless_present = "complete", conflicts_with_all = ["complete", "status"])]
    release: bool,
    /// The work was done: replay this. With --status it is the body; without, a response in the store API's JSON
    #[arg(long, value_name = "FILE")]
    complete: Option<PathBuf>,
    /// The status to replay
    #[arg(long, value_parser = clap::value_parser!(u16).range(200..600))]
    status: Option<u16>,
    /// A header to replay. A JSON body gets Content-Type: application/json unless one is given
    #[arg(short = 'H', long, value_name = "'NAME: VALUE'", value_parser = header, requires = "status")]
    header: Vec<(HeaderName, HeaderValue)>,
    /// Settle it even though its lease is live, and its run may yet finish
    #[arg(long)]
    force: bool,
}

/// The node checks the length. Digits are checked here, since they become part of a URL.
fn id(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let is_hex = !text.is_empty() && text.bytes().all(|digit| digit.is_ascii_hexdigit());
    is_hex.then(|| text.to_lowercase()).ok_or("an Idempotency-Id is hexadecimal; `keys show --key` finds a key's")
}

fn header(text: &str) -> anyhow::Result<(HeaderName, HeaderValue)> {
    let (name, value) = text.split_once(':').context("write it as 'NAME: VALUE'")?;
    Ok((name.trim().parse()?, value.trim().parse()?))
}

pub async fn run(action: KeysAction, target: &Target) -> anyhow::Result<()> {
    let client = target.client().await?;
    match action {
        KeysAction::List(ListArgs { state, limit, after }) => {
            let state = if matches!(state, ListedState::Unknown) { "unknown" } else { "in_flight" };
            let after = after.map(|id| format!("&after={id}")).unwrap_or_default();
            let page = client.get(&format!("/v1/keys?state={state}&limit={limit}{after}")).await?;
            target.output.print(&page, || listing(&page))
        }
        KeysAction::Show(show) => {
            let mut key = Value::Null;
            for id in show.find(target, &client).await? {
                key = client.get(&format!("/v1/keys/{id}")).await?;
                if key["state"] != "absent" {
                    break;
                }
            }
            target.output.print(&key, || details(&key))
        }
        KeysAction::Settle(settle) => {
            let response = settle.complete.as_deref().map(|file| settle.response(file)).transpose()?;
            let order = json!({ "release": settle.release, "response": response, "force": settle.force });
            let key = client.post(&format!("/v1/keys/{}/settle", settle.id), &order).await?;
            let done = match key["state"].as_str() {
                Some("expired") => "Released. The key has expired, so the client needs a new one.",
                _ if settle.release => "Released: the next retry runs.",
                _ => "Completed: a retry replays it.",
            };
            target.output.print(&key, || done.to_owned())
        }
    }
}

impl ShowArgs {
    /// The ids that the key may have, or as much of each as names the key. The likeliest comes first.
    async fn find(self, target: &Target, client: &Client) -> anyhow::Result<Vec<String>> {
        let Some(key) = self.key else { return Ok(vec![self.id.context("give an Idempotency-Id, or --key")?]) };
        if let Some(caller) = self.caller {
            return Ok(vec![Key::new(caller, &key)?.to_string()]);
        }
        let mut gateway = target.settings()?.gateway.unwrap_or_default();
        if !self.source.is_empty() {
            gateway.caller = self.source;
        }
        if !self.tenant.is_empty() {
            gateway.tenant = self.tenant;
        }
        ensure!(
            !gateway.caller.is_empty(),
            "whose key is it? For a gateway's, give the client's credentials with -H, and the node's --config or its \
             caller --source. For one of the store API, give --caller"
        );
        let (mut request, ()) = Request::builder().method(self.method).uri(self.path).body(())?.into_parts();
        request.headers.extend(self.header);
        let listed = client.get("/v1/schemes").await?;
        let schemes: Vec<_> = schemes::schemes(&listed).iter().map(|it| it["settings"].to_string()).collect();
        Ok(gateway.keys_for(&request, &key, &schemes).await?.iter().map(Key::to_string).collect())
    }
}

impl SettleArgs {
    fn response(&self, file: &Path) -> anyhow::Result<Value> {
        let name = file.display();
        let bytes = std::fs::read(file).with_context(|| format!("cannot read {name}"))?;
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let Some(status) = self.status else {
            match serde_json::from_slice::<Value>(json) {
                Ok(response) if response["status"].is_u64() && response["body"].is_string() => return Ok(response),
                _ => bail!(
                    "if {name} is the response's body, add its --status; else it must read like \
                     {{\"status\":201,\"headers\":[[\"content-type\",\"text/plain\"]],\"body\":\"<base64>\"}}"
                ),
            }
        };
        let mut headers = Vec::new();
        for (name, value) in &self.header {
            headers.push((name.as_str(), std::str::from_utf8(value.as_bytes())?));
        }
        // An editor's BOM is no part of a JSON body.
        let is_json = serde_json::from_slice::<IgnoredAny>(json).is_ok();
        let body = if is_json { json } else { &bytes };
        let most = StoredResponse::MAX_BODY;
        ensure!(body.len() <= most, "{name} is over the {} KB that a stored body may have", most / 1024);
        if is_json && !headers.iter().any(|(name, _)| *name == "content-type") {
            headers.push(("content-type", "application/json"));
        }
        Ok(json!({ "status": status, "headers": headers, "body": BASE64_STANDARD.encode(body) }))
    }
}

fn millis(value: &Value) -> String {
    value.as_u64().map_or_else(|| cell(value), |millis| span(Duration::from_millis(millis)))
}

fn state(key: &Value) -> String {
    cell(&key["state"]).replace('_', "-") + if key["held"] == true { " (held)" } else { "" }
}

fn listing(page: &Value) -> String {
    let Some(keys) = page["keys"].as_array().filter(|keys| !keys.is_empty()) else { return "No such keys.".into() };
    let head = ["ID", "STATE", "ATTEMPT", "AGE", "LEASE LEFT"].map(String::from);
    let row = |key: &Value| {
        [cell(&key["id"]), state(key), cell(&key["attempt"]), millis(&key["age_ms"]), millis(&key["lease_left_ms"])]
    };
    let more = page["next"].as_str().map(|_| format!("\nThere are more: add --after {}", cell(&page["next"])));
    table(std::iter::once(head).chain(keys.iter().map(row))) + &more.unwrap_or_default()
}

fn details(key: &Value) -> String {
    let mut rows = vec![["state".to_owned(), state(key)]];
    if !key["id"].is_null() {
        rows.extend(["id", "attempt", "fence"].map(|field| [field.to_owned(), cell(&key[field])]));
    }
    let ends = if key["state"] == "expired" { "forgotten in" } else { "expires in" };
    let times = [("age", "age_ms"), ("lease left", "lease_left_ms"), (ends, "expires_in_ms")];
    let times = times.into_iter().filter(|(_, field)| !key[field].is_null());
    rows.extend(times.map(|(label, field)| [label.to_owned(), millis(&key[field])]));
    table(rows)
}
