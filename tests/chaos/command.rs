//! The command's own edges.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::{chaos, command};

#[test]
fn a_run_too_short_to_show_anything_fails() {
    let run = chaos(&["--duration", "100ms", "--rate", "1"]);
    assert_eq!(run.failures(), ["traffic", "faults"]);
    assert!(run.stdout.contains("FAILED: mix"), "{}", run.stdout);
}

#[test]
fn bad_arguments_are_named() {
    chaos(&["--scenario", "kill-everybody"]).is_refused("--list");
    chaos(&["--rate", "0"]).is_refused("--rate");
    chaos(&["--data", "{}"]).is_refused("--upstream");
    chaos(&["--history", "missing.json"]).is_refused("missing.json");
    chaos(&["--upstream", "/v1/orders"]).is_refused("is not a URL");
    // These are refused before anything is sent.
    let with_upstream = |args: [&str; 2]| chaos(&["--upstream", "http://api.invalid/orders", args[0], args[1]]);
    with_upstream(["-X", "get"]).is_refused("uses no key");
    with_upstream(["-H", "Authorization"]).is_refused("no colon");
    with_upstream(["-H", "Bad Name: 1"]).is_refused("Bad Name");
    with_upstream(["-d", "@missing.json"]).is_refused("missing.json");
}

#[test]
fn ctrl_c_ends_the_run_and_removes_the_nodes_data() {
    let dir = tempfile::tempdir().unwrap();
    let mut child = command(&dir, &["--scenario", "pause-holder"]).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("pause n")));
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    assert!(lines.any(|line| line.contains("interrupted")));
    assert_eq!(child.wait().unwrap().code(), Some(1));
    let mut left: Vec<_> = fs::read_dir(&dir).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    left.sort();
    assert_eq!(left, ["n1.log", "n2.log", "n3.log"]);
}
