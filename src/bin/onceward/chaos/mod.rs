//! `onceward chaos`: real nodes under real faults, and a check of all that their clients saw.
//!
//! ```text
//! clients ─▶ relay ─▶ gateway ─▶ relay ─▶ tap ─▶ the demo, or the user's API
//!                        │
//!                      relays ─▶ the other nodes
//! ```
//!
//! The nodes are plain `onceward serve` processes with no hook in them. Every fault comes from outside: a signal, a
//! changed file, a limit on the process, or a relay. The clients and the tap write one history, and the checks judge it
//! afterwards.

mod checks;
mod cluster;
mod history;
mod node;
mod performance;
mod relay;
mod report;
mod sample;
mod scenarios;
mod stage;
mod tap;
mod traffic;

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::time::{sleep, timeout};

use self::history::History;
use self::performance::{Plan, perform};
use self::report::Report;
use self::scenarios::MIX;
use crate::cli::output::{self, Output};
use crate::cli::value::Span;

/// Short, so that a takeover takes seconds.
const LEASE: Duration = Duration::from_secs(2);
/// How long anything may take before the run gives up on it.
const PATIENCE: Duration = Duration::from_secs(45);
const POLL: Duration = Duration::from_millis(15);

#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  onceward chaos
  onceward chaos --scenario kill-own-after-effect
  onceward chaos --seed 7 --duration 30m --report overnight
  onceward chaos --upstream http://127.0.0.1:3000/v1/orders --data '{"reference":"{key}"}'

It exits with 0 only if every check passes."#)]
pub struct Args {
    /// List the scenarios
    #[arg(long)]
    list: bool,
    /// Play this scenario once [default: a random mix]
    #[arg(long, value_name = "NAME")]
    scenario: Option<String>,
    /// Repeats an earlier run's choice of faults [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// How long the mix goes on starting new faults
    #[arg(long, default_value = "60s")]
    duration: Span,
    /// New keys a second
    #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=1000))]
    rate: u32,
    /// Where to write the report, the history and the nodes' logs
    #[arg(long, value_name = "DIR", default_value = "onceward-chaos")]
    report: PathBuf,
    /// Start nothing, and check an earlier run's history.json again
    #[arg(long, value_name = "FILE", conflicts_with_all = ["scenario", "seed", "duration", "rate", "upstream"])]
    history: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    sample: sample::Flags,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    if args.list {
        let rows: Vec<_> = scenarios::all().into_iter().map(|scenario| [scenario.name, scenario.about]).collect();
        let json = rows.iter().map(|[name, about]| serde_json::json!({ "name": name, "about": about })).collect();
        return args.output.print(&json, || output::table(rows));
    }
    let name = args.scenario.map(|name| name.trim().to_lowercase()).filter(|name| name != MIX);
    let find = |name: String| {
        let found = scenarios::all().into_iter().find(|scenario| scenario.name == name);
        found.with_context(|| format!("there is no scenario {name:?}; `onceward chaos --list` names them"))
    };
    let seed = args.seed.unwrap_or_else(|| rand::random_range(0..1_000_000));
    let plan = Plan { scenario: name.map(find).transpose()?, seed, duration: args.duration.0, rate: args.rate };
    let (sample, dir) = (args.sample.read()?, &args.report);
    let unwritable = || format!("cannot write to --report {}", dir.display());
    fs::create_dir_all(dir).with_context(unwritable)?;
    let history = match &args.history {
        Some(file) => load(file).with_context(|| format!("cannot read the history {}", file.display()))?,
        None => {
            crate::cli::process::raise_open_file_limit();
            let history = perform(&plan, sample, dir).await?;
            save(&history, &dir.join("history.json")).with_context(unwritable)?;
            history
        }
    };
    let report = Report::new(&history);
    report.save(dir).with_context(unwritable)?;
    let text = || format!("\n{report}The timeline is in {}", dir.join("report.html").display());
    args.output.print(&serde_json::to_value(&report)?, text)?;
    ensure!(report.passed, "not every check passed");
    Ok(())
}

fn load(file: &Path) -> anyhow::Result<History> {
    Ok(serde_json::from_slice(&fs::read(file)?)?)
}

fn save(history: &History, file: &Path) -> anyhow::Result<()> {
    let mut file = BufWriter::new(File::create(file)?);
    serde_json::to_writer(&mut file, history)?;
    Ok(file.flush()?)
}

/// Polls until `check` gives something.
async fn until<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> anyhow::Result<T> {
    let poll = async {
        loop {
            if let Some(found) = check().await {
                return found;
            }
            sleep(POLL).await;
        }
    };
    timeout(PATIENCE, poll).await.ok().with_context(|| format!("it gave up waiting until {what}"))
}
