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

/// The room that is left for new keys, and how long it lasts if memory goes on growing as it did between the two.
fn headroom(before: &Value, after: &Value, elapsed: Duration) -> Value {
    let rate = |group: &str, field: &str| {
        count(&after[group][field]).saturating_sub(count(&before[group][field])) as f64 / elapsed.as_secs_f64()
    };
    let bytes = count(&after["memory"]["capacity"]).saturating_sub(count(&after["memory"]["used"]));
    let growth = rate("memory", "used") as u64;
    json!({
        "bytes": bytes,
        "claims_per_second": rate("totals", "fence").round() as u64,
        "bytes_per_second": growth,
        "seconds": bytes.checked_div(growth),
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
    let [used, limit] = ["used", "limit"].map(|field| count(&status["memory"][field]));
    let [room, growth, claims] =
        ["bytes", "bytes_per_second", "claims_per_second"].map(|field| count(&status["headroom"][field]));
    let outlook = match status["headroom"]["seconds"].as_u64().map(Duration::from_secs) {
        // Less than this holds no key.
        _ if room < 1024 => "the store is FULL".to_owned(),
        Some(left) => format!("full in {} at {}/s, unless keys expire first", span(left), size(growth)),
        None => "memory is not growing".to_owned(),
    };
    let draining = if status["draining"] == true { ", draining" } else { "" };
    let rows = [
        ("node", format!("{}, version {}{draining}", cell(&status["name"]), cell(&status["version"]))),
        (
            "keys",
            format!("{completed} completed, {in_flight} in flight, {unknown} unknown ({held} held), {expired} expired"),
        ),
        ("rate", format!("{claims} claims/s")),
        ("memory", format!("{} of {} ({}%)", size(used), size(limit), used * 100 / limit.max(1))),
        ("headroom", format!("{}; {outlook}", size(room))),
    ];
    table(rows.map(|(label, text)| [label.to_owned(), text]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headroom_is_the_room_over_the_growth() {
        let at = |used, fence| json!({ "memory": { "used": used, "capacity": 9000 }, "totals": { "fence": fence } });
        let two_seconds = Duration::from_secs(2);
        assert_eq!(
            headroom(&at(1000, 10), &at(3000, 30), two_seconds),
            json!({ "bytes": 6000, "claims_per_second": 10, "bytes_per_second": 1000, "seconds": 6 })
        );
        assert_eq!(headroom(&at(3000, 30), &at(1000, 30), two_seconds)["seconds"], Value::Null);
    }
}
