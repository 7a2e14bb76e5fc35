//! `onceward chaos`: its flags, and the files that it writes.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use anyhow::ensure;

use super::history::History;
use super::report::Report;
use super::run::{Plan, run_once};
use super::sample::SampleFlags;
use super::scenarios::catalogue::{self, MIX};
use crate::support::output::{self, Output};
use crate::support::{Span, process};

#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  onceward chaos
  onceward chaos --scenario kill-own-after-effect
  onceward chaos --seed 7 --duration 30m --report overnight
  onceward chaos --upstream http://127.0.0.1:3000/v1/orders --data '{"reference":"{key}"}'

It exits with 0 only if every check passes."#)]
pub struct ChaosArgs {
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
    sample: SampleFlags,
}

pub async fn run(args: ChaosArgs) -> anyhow::Result<()> {
    if args.list {
        let rows: Vec<_> = catalogue::all().into_iter().map(|scenario| [scenario.name, scenario.about]).collect();
        let json = rows.iter().map(|[name, about]| serde_json::json!({ "name": name, "about": about })).collect();
        return args.output.print(&json, || output::table(rows));
    }
    let name = args.scenario.map(|name| name.trim().to_lowercase()).filter(|name| name != MIX);
    let find = |name: String| {
        let found = catalogue::all().into_iter().find(|scenario| scenario.name == name);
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
            process::raise_open_file_limit();
            let history = run_once(&plan, sample, dir).await?;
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
