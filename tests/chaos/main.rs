//! `onceward chaos`, run as users run it.

mod command;
mod doctored;
mod own_api;
mod scenarios;

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

/// One finished `onceward chaos`, and its report directory.
struct Run {
    code: Option<i32>,
    stdout: String,
    stderr: String,
    dir: TempDir,
}

fn command(dir: &TempDir, args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_onceward"));
    command.arg("chaos").args(args).arg("--report").arg(dir.path());
    command
}

fn chaos(args: &[&str]) -> Run {
    let dir = TempDir::with_prefix_in("chaos-", env!("CARGO_TARGET_TMPDIR")).unwrap();
    let output = command(&dir, args).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Run { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr), dir }
}

impl Run {
    fn read(&self, file: &str) -> Value {
        let bytes = fs::read(self.dir.path().join(file));
        serde_json::from_slice(&bytes.unwrap_or_else(|_| panic!("no {file}: {}", self.stderr))).unwrap()
    }

    /// Returns the report. If the run failed, its directory is kept.
    fn passes(&mut self) -> Value {
        self.dir.disable_cleanup(self.code != Some(0));
        assert_eq!(self.code, Some(0), "{}{}", self.stderr, self.stdout);
        let report = self.read("report.json");
        assert_eq!(report["passed"], true);
        report
    }

    /// The names of the checks that failed.
    fn failures(&self) -> Vec<String> {
        let report = self.read("report.json");
        assert_eq!((self.code, &report["passed"]), (Some(1), &false.into()), "{}", self.stdout);
        let failed = report["checks"].as_array().unwrap().iter().filter(|check| check["verdict"] == "failed");
        failed.map(|check| check["name"].as_str().unwrap().to_owned()).collect()
    }

    fn is_refused(&self, cause: &str) {
        assert!(matches!(self.code, Some(1 | 2)) && self.stderr.contains(cause), "wanted {cause:?} in {}", self.stderr);
    }
}
