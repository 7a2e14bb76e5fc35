//! `onceward schemes`: the earlier and present settings that keys were made under.

use std::time::Duration;

use http::Method;
use serde_json::{Value, json};

use super::target::Target;
use crate::support::output::{cell, span, table};

pub const EXAMPLES: &str = "\
Examples:
  onceward schemes list
  onceward schemes retire 5f0c6a1d9e3b7a42

A scheme is what `caller`, `tenant` and `ignore` said when a key was made. After an edit of those, a retry is also
looked for under the earlier schemes, until their keys are forgotten.";

#[derive(clap::Subcommand)]
pub enum SchemesAction {
    /// List the schemes that have keys, or are in use
    List,
    /// Stop looking for keys under a scheme. A retry of one of them then runs again
    Retire {
        /// The scheme's id, from `schemes list`
        #[arg(value_parser = id)]
        id: String,
    },
}

/// It becomes part of a URL.
fn id(text: &str) -> Result<String, &'static str> {
    u64::from_str_radix(text.trim(), 16).map(|id| format!("{id:016x}")).map_err(|_| "a scheme's id is hexadecimal")
}

pub async fn run(action: SchemesAction, target: &Target) -> anyhow::Result<()> {
    let client = target.client().await?;
    match action {
        SchemesAction::List => {
            let list = client.get("/v1/schemes").await?;
            target.output.print(&list, || listing(schemes(&list)))
        }
        SchemesAction::Retire { id } => {
            client.open(Method::DELETE, &format!("/v1/schemes/{id}"), None).await?;
            let done = "Retired. A node that still has those settings will list them again.";
            target.output.print(&json!({ "retired": id }), || done.to_owned())
        }
    }
}

pub fn schemes(list: &Value) -> &[Value] {
    list["schemes"].as_array().map_or(&[], Vec::as_slice)
}

fn listing(schemes: &[Value]) -> String {
    if schemes.is_empty() {
        return "No schemes.".to_owned();
    }
    let time = |millis: &Value| millis.as_u64().map_or_else(|| cell(millis), |it| span(Duration::from_millis(it)));
    let row = |scheme: &Value| {
        let [id, group, unfinished] = ["id", "group", "unfinished"].map(|field| cell(&scheme[field]));
        [id, group, time(&scheme["idle_ms"]), time(&scheme["keys_left_ms"]), unfinished, scheme["settings"].to_string()]
    };
    let head = ["ID", "OF", "IDLE", "KEYS LAST", "UNFINISHED", "SETTINGS"].map(String::from);
    table(std::iter::once(head).chain(schemes.iter().map(row)))
}
