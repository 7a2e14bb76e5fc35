//! `onceward member` and `onceward leader`.

use std::time::Duration;

use anyhow::ensure;
use http::Method;
use indicatif::{ProgressBar, ProgressFinish};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::status::{members, members_table};
use super::target::Target;
use crate::support::output::cell;
use crate::support::{Client, MemberAddress};

pub const EXAMPLES: &str = "\
Examples:
  onceward member list
  onceward member remove n3
  onceward member add n4=10.0.0.4:7500

Start a new node first, on an empty data directory, with the present members and itself in --members.";

pub const LEADER_EXAMPLES: &str = "\
Example:
  onceward leader transfer n2";

/// How long a joining node may stay out of reach before `add` stops waiting for it.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Subcommand)]
pub enum MemberAction {
    /// Show each member's role and lag
    List,
    /// Add a running node, and wait until it has caught up and votes
    Add {
        /// Its name, and the address of its peer port
        #[arg(value_name = "NAME=HOST:PORT")]
        member: MemberAddress,
        /// Return at once; the node still gets its vote when it has caught up
        #[arg(long)]
        no_wait: bool,
    },
    /// Remove a member, unless that would lose the quorum
    Remove {
        /// The member's name
        name: String,
    },
}

#[derive(clap::Subcommand)]
pub enum LeaderAction {
    /// Make another voter the leader
    Transfer {
        /// The member's name
        name: String,
    },
}

pub async fn run(action: MemberAction, target: &Target) -> anyhow::Result<()> {
    let client = target.client().await?;
    let (status, done) = match action {
        MemberAction::List => (client.get("/v1/status").await?, None),
        MemberAction::Add { member: MemberAddress { name, address }, no_wait } => {
            client.post("/v1/members", &json!({ "name": name, "address": address })).await?;
            if no_wait {
                (
                    client.get("/v1/status").await?,
                    Some(format!("{name} is added, and will vote once it has caught up.")),
                )
            } else {
                (until_voter(&client, &name).await?, Some(format!("{name} has caught up, and votes.")))
            }
        }
        MemberAction::Remove { name } => {
            let path = format!("/v1/members/{}", utf8_percent_encode(name.trim(), NON_ALPHANUMERIC));
            client.open(Method::DELETE, &path, None).await?;
            (
                client.get("/v1/status").await?,
                Some(format!("{name} is removed. Stop it, and delete its data directory.")),
            )
        }
    };
    target.output.print(&json!({ "leader": status["leader"], "members": status["members"] }), || {
        let advice = done.map(|done| format!("\n{done} Bring `members` up to date in every node's settings."));
        members_table(&status) + &advice.unwrap_or_default()
    })
}

async fn until_voter(client: &Client, name: &str) -> anyhow::Result<Value> {
    let (spinner, mut last_seen) = (ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear), Instant::now());
    loop {
        let status = client.get("/v1/status").await?;
        // A node that lost its disk is listed twice until its new self replaces the old.
        let namesakes = || members(&status).iter().filter(|member| member["name"] == name);
        let learner = namesakes().find(|member| member["role"] == "learner");
        if namesakes().any(|member| member["reachable"] == true) {
            let Some(learner) = learner else { return Ok(status) };
            spinner.set_message(format!("{name} is catching up: {} entries to go", cell(&learner["lag"])));
            last_seen = Instant::now();
        }
        ensure!(
            last_seen.elapsed() < PATIENCE,
            "{name} is added, but the leader has not heard from it for {PATIENCE:?}. It has no vote until it is back \
             and has caught up; `onceward member remove {name}` undoes the change"
        );
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

pub async fn run_leader(LeaderAction::Transfer { name }: LeaderAction, target: &Target) -> anyhow::Result<()> {
    let name = name.trim();
    target.client().await?.post("/v1/leader", &json!({ "name": name })).await?;
    target.output.print(&json!({ "leader": name }), || format!("{name} is the leader."))
}
