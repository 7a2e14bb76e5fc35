//! Running the `onceward` command.

use std::path::Path;

use tokio::process::Command;

use super::process;
use super::wait::PATIENCE;

/// `onceward ARGS` in `dir`.
pub fn onceward(dir: &Path, args: &[&str]) -> Command {
    let mut command = process::command(env!("CARGO_BIN_EXE_onceward"));
    command.current_dir(dir).args(args).kill_on_drop(true);
    command
}

/// Runs a command that must succeed, and returns its standard output.
pub async fn succeeds(command: &mut Command) -> String {
    let output = tokio::time::timeout(PATIENCE, command.output()).await.expect("the command ends").unwrap();
    assert!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Runs a command that must fail with every one of `words` in its message.
pub async fn fails(command: &mut Command, words: &[&str]) -> String {
    let output = tokio::time::timeout(PATIENCE, command.output()).await.expect("the command ends").unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(matches!(output.status.code(), Some(1 | 2)), "{command:?} ended with {}: {message}", output.status);
    assert!(words.iter().all(|word| message.contains(word)), "wanted {words:?} in: {message}");
    message
}
