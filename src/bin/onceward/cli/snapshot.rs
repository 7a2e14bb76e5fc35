//! `onceward snapshot`: backing up, and restoring.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;
use anyhow::{anyhow, ensure};
use http::Method;
use http_body_util::BodyExt;
use hyper::body::Body;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;

use super::target::Target;
use crate::support::StopSignals;
use crate::support::output::{Output, size};

pub const EXAMPLES: &str = "\
Examples:
  onceward snapshot save keys.backup --api 10.0.0.1:7400
  onceward snapshot restore keys.backup --data-dir /var/lib/onceward";

const STALL: std::time::Duration = std::time::Duration::from_secs(60);

#[derive(clap::Subcommand)]
pub enum SnapshotAction {
    /// Save a running cluster's keys to a file
    Save {
        /// Where to write the backup; a file that is there is replaced only once the new one is whole
        file: PathBuf,
    },
    /// Fill an empty data directory from a backup; do so for each node of the new cluster
    Restore {
        /// The backup, the same file on every node
        file: PathBuf,
        /// The new node's data directory [default: the one in --config]
        #[arg(long, env = "ONCEWARD_DATA_DIR", value_name = "DIR")]
        data_dir: Option<PathBuf>,
    },
}

pub async fn run(action: SnapshotAction, target: &Target) -> anyhow::Result<()> {
    match action {
        SnapshotAction::Save { file } => {
            let mut stop = StopSignals::listen()?;
            // Ctrl-C must drop the partial file, rather than leave it behind.
            let saved = tokio::select! {
                saved = save(&file, target) => saved,
                () = stop.requested() => Err(anyhow!("interrupted")),
            };
            let bytes = saved.with_context(|| format!("cannot save {}", file.display()))?;
            let report = json!({ "file": file.to_string_lossy(), "bytes": bytes });
            target.output.print(&report, || format!("Saved {} to {}.", size(bytes), file.display()))
        }
        SnapshotAction::Restore { file, data_dir } => {
            let data_dir = match data_dir {
                Some(data_dir) => data_dir,
                None => target.settings()?.data_dir.context("give --data-dir, or a --config that has `data-dir`")?,
            };
            restore(&file, &data_dir, target.output)
        }
    }
}

async fn save(file: &Path, target: &Target) -> anyhow::Result<u64> {
    ensure!(file.is_file() || !file.exists(), "it is not a regular file");
    let folder = file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    // Only its owner can read it, as suits a file of stored responses.
    let mut partial = tempfile::NamedTempFile::new_in(folder)?;
    let client = target.client().await?.with_timeout(STALL * 10);
    let mut body = client.open(Method::GET, "/v1/snapshot", None).await?.into_body();
    let progress = progress(body.size_hint().lower());
    while let Some(frame) = tokio::time::timeout(STALL, body.frame()).await.context("the download stalled")? {
        let bytes = frame.context("the download broke off")?.into_data().unwrap_or_default();
        partial.write_all(&bytes)?;
        progress.inc(bytes.len() as u64);
    }
    partial.as_file().sync_all()?;
    partial.persist(file)?;
    File::open(folder)?.sync_all()?;
    Ok(progress.position())
}

fn restore(file: &Path, data_dir: &Path, output: Output) -> anyhow::Result<()> {
    const WARNING: &str = "Keys that are newer than the backup are forgotten: a retry of one of them can run again.";
    let progress = progress(file.metadata().with_context(|| format!("cannot read {}", file.display()))?.len());
    let restored = onceward::restore(file, data_dir, |bytes| progress.set_position(bytes))?;
    progress.finish_and_clear();
    output.print(&json!({ "data_dir": data_dir.to_string_lossy(), "keys": restored.keys, "warning": WARNING }), || {
        format!(
            "Restored {} keys into {}.\n{WARNING}\nRestore the same file on every member, then start them all.",
            restored.keys,
            data_dir.display()
        )
    })
}

/// Drawn on standard error, and only if that is a terminal.
fn progress(total: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left");
    ProgressBar::new(total).with_style(style.expect("the template is valid")).with_finish(ProgressFinish::AndClear)
}
