//! `onceward status`.

use std::time::Duration;

use anyhow::ensure;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::target::Target;
use crate::support::output::{cell, size, span, table};

pub const EXAMPLES: &str = "\
Examples:
  onceward status --api 10.0.0.1:7400,10.0.0.2:7400
  onceward status --config /etc/onceward/node.toml --json

It watches for a second to measure the rate, and exits with 1 if the node hears from no leader.";

const WATCH: Duration = Duration::from_secs(1);
/// Less room than this holds no key.
const FULL: u64 = 1024;

pub async fn run(target: &Target) -> anyhow::Result<()> {
    let client = target.client().await?;
    let mut status = client.get("/v1/status").await?;
    let (before, start) = (status.clone(), Instant::now());
    if !status["leader"].is_null() {
        tokio::time::sleep(WATCH).await;
        status = client.get("/v1/status").await?;
    }
    status["headroom"] = headroom(&before, &status, start.elapsed().max(WATCH));
    target.output.print(&status, || format!("{}\n{}", members_table(&status), summary(&status)))?;
    let name = cell(&status["name"]);
    ensure!(!status["leader"].is_null(), "{name} hears from no leader, so it refuses new keys; is a majority up?");
    Ok(())
}

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or_default()
}

/// The room that is left for new keys, and how long it lasts if their use goes on growing as it did between the two.
/// It is that of the memory or of the disk, whichever would be full first.
fn headroom(before: &Value, after: &Value, elapsed: Duration) -> Value {
    let rate = |group: &str, field: &str| {
        count(&after[group][field]).saturating_sub(count(&before[group][field])) as f64 / elapsed.as_secs_f64()
    };
    let [memory, disk] = ["memory", "disk"].map(|of| {
        let bytes = count(&after[of]["capacity"]).saturating_sub(count(&after[of]["used"]));
        let growth = rate(of, "used") as u64;
        let seconds = bytes.checked_div(growth);
        ((bytes >= FULL, seconds.unwrap_or(u64::MAX), bytes), of, growth, seconds)
    });
    let ((_, _, bytes), of, growth, seconds) = memory.min(disk);
    json!({
        "of": of,
        "bytes": bytes,
        "claims_per_second": rate("totals", "fence").round() as u64,
        "bytes_per_second": growth,
        "seconds": seconds,
    })
}

pub fn members(status: &Value) -> &[Value] {
    status["members"].as_array().map_or(&[], Vec::as_slice)
}

pub fn members_table(status: &Value) -> String {
    let row = |member: &Value| {
        let state = member["reachable"].as_bool().map_or("unknown", |up| if up { "up" } else { "DOWN" });
        let [name, address, role, applied, lag] =
            ["name", "address", "role", "applied", "lag"].map(|it| cell(&member[it]));
        [name, address, role, state.to_owned(), applied, lag]
    };
    let head = ["NAME", "PEER", "ROLE", "STATE", "APPLIED", "LAG"].map(String::from);
    table(std::iter::once(head).chain(members(status).iter().map(row)))
}

fn summary(status: &Value) -> String {
    let [in_flight, unknown, held, completed, expired] =
        ["in_flight", "unknown", "held", "completed", "expired"].map(|state| count(&status["keys"][state]));
    let usage = |of: &str| {
        let [used, limit] = ["used", "limit"].map(|field| count(&status[of][field]));
        format!("{} of {} ({}%)", size(used), size(limit), used * 100 / limit.max(1))
    };
    let [room, growth, claims] =
        ["bytes", "bytes_per_second", "claims_per_second"].map(|field| count(&status["headroom"][field]));
    let outlook = match status["headroom"]["seconds"].as_u64().map(Duration::from_secs) {
        _ if room < FULL => "the store is FULL".to_owned(),
        Some(left) => format!("full in {} at {}/s, unless keys expire first", span(left), size(growth)),
        None => "its use is not growing".to_owned(),
    };
    let draining = if status["draining"] == true { ", draining" } else { "" };
    let rows = [
        ("node", format!("{}, version {}{draining}", cell(&status["name"]), cell(&status["version"]))),
        (
            "keys",
            format!("{completed} completed, {in_flight} in flight, {unknown} unknown ({held} held), {expired} expired"),
        ),
        ("rate", format!("{claims} claims/s")),
        ("memory", format!("{}; the cache has {}", usage("memory"), size(count(&status["memory"]["cache"])))),
        ("disk", usage("disk")),
        ("headroom", format!("{} of {}; {outlook}", size(room), cell(&status["headroom"]["of"]))),
    ];
    table(rows.into_iter().chain(notes(status)).map(|(label, text)| [label.to_owned(), text]))
}

/// The rows that most nodes don't have.
fn notes(status: &Value) -> impl Iterator<Item = (&'static str, String)> {
    let list = |value: &'_ Value| value.as_array().cloned().unwrap_or_default();
    let key = |key: Value| {
        let left = span(Duration::from_millis(count(&key["needed_ms"])));
        let role = if key["id"] == status["encryption"]["key"] {
            "is in use".to_owned()
        } else {
            format!("is needed for {left} more")
        };
        ("encryption", format!("the key {} {role}", cell(&key["id"])))
    };
    let damaged = Some(count(&status["disk"]["damaged"])).filter(|parts| *parts > 0);
    let damaged =
        damaged.map(|parts| ("DAMAGED", format!("{parts} parts of files wait for repair; the log names them")));
    let differs = |name: Value| ("DIFFERS", format!("from {}; wipe the node that differs from the rest", cell(&name)));
    list(&status["encryption"]["keys_in_use"])
        .into_iter()
        .map(key)
        .chain(damaged)
        .chain(list(&status["disk"]["differs_from"]).into_iter().map(differs))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headroom_is_the_room_over_the_growth() {
        let at = |used, fence| json!({ "memory": { "used": 10, "capacity": 5000 }, "disk": { "used": used, "capacity": 9000 }, "totals": { "fence": fence } });
        let two_seconds = Duration::from_secs(2);
        assert_eq!(
            headroom(&at(1000, 10), &at(3000, 30), two_seconds),
            json!({ "of": "disk", "bytes": 6000, "claims_per_second": 10, "bytes_per_second": 1000, "seconds": 6 })
        );
        assert_eq!(headroom(&at(3000, 30), &at(1000, 30), two_seconds)["seconds"], Value::Null);
    }
}
