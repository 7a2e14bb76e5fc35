//! Each check fails on a real history that has been doctored to show what it looks for.

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::{Run, chaos};

/// A history that passes, with a takeover in it.
static REAL: LazyLock<Value> = LazyLock::new(|| {
    let mut run = chaos(&["--scenario", "kill-own-during-run", "--seed", "1"]);
    run.passes();
    run.read("history.json")
});

fn judge(doctor: impl FnOnce(&mut Value)) -> Run {
    let (mut history, file) = (REAL.clone(), tempfile::NamedTempFile::new().unwrap());
    doctor(&mut history);
    std::fs::write(&file, history.to_string()).unwrap();
    chaos(&["--history", file.path().to_str().unwrap()])
}

fn list(value: &mut Value) -> &mut Vec<Value> {
    value.as_array_mut().unwrap()
}

/// A call from one millisecond to another.
fn call(start: u64, end: u64, answer: Value) -> Value {
    json!({ "node": 0, "start": start * 1000, "end": end * 1000, "answer": answer })
}

fn response(run: usize, status: u16, delivery: &str) -> Value {
    json!({ "response": { "run": run, "status": status, "body": 7, "delivery": delivery } })
}

fn run(call: usize, attempt: u32, (start, end): (u64, u64), status: u16) -> Value {
    let ending = json!({ "at": end * 1000, "status": status, "body": 7 });
    json!({ "call": call, "attempt": attempt, "fence": 1_000_000 + start, "start": start * 1000, "ending": ending })
}

/// Adds a key, which at the end replays the run `result`. The lease is 2,000 ms.
fn with_key(calls: &[Value], runs: &[Value], result: usize) -> Run {
    judge(|history| {
        let end = history["settled"].as_u64().unwrap() / 1000 + 10_000;
        let calls = [calls, &[call(end, end + 1, response(result, 201, "replay"))]].concat();
        list(&mut history["keys"]).push(json!({ "calls": calls, "runs": runs, "rows": 1 }));
    })
}

/// A key that is run from 20 ms to 30 ms and acknowledged at 40 ms, with one more call.
fn with_call(extra: Value) -> Run {
    with_key(&[call(10, 40, response(0, 201, "first")), extra], &[run(0, 1, (20, 30), 201)], 0)
}

#[test]
fn what_the_promises_allow_passes() {
    judge(|_| {}).passes();
    with_call(call(35, 50, json!("in_flight"))).passes();
    with_call(call(15, 35, response(0, 201, "replay"))).passes();
    let released = [call(10, 40, response(0, 503, "first")), call(50, 80, response(1, 201, "first"))];
    with_key(&released, &[run(0, 1, (20, 30), 503), run(1, 1, (60, 70), 201)], 1).passes();
    let taken_over = [call(10, 40, json!("silence")), call(2050, 2080, response(1, 201, "first"))];
    with_key(&taken_over, &[run(0, 1, (20, 30), 201), run(1, 2, (2060, 2070), 201)], 1).passes();
}

#[test]
fn an_answer_from_before_its_cause_is_not_linearizable() {
    assert_eq!(with_call(call(1, 5, json!("in_flight"))).failures(), ["linearizable"]);
    assert_eq!(with_call(call(21, 25, response(0, 201, "replay"))).failures(), ["linearizable"]);
    assert_eq!(with_call(call(50, 60, json!("reused"))).failures(), ["linearizable"]);
}

#[test]
fn a_replay_to_another_request_is_not_linearizable() {
    let mut misuse = call(50, 60, response(0, 201, "replay"));
    misuse["is_misuse"] = true.into();
    assert_eq!(with_call(misuse).failures(), ["linearizable"]);
}

#[test]
fn accepting_a_replaced_holder_is_not_linearizable() {
    let calls = [call(10, 3000, response(0, 201, "first")), call(2100, 3200, response(1, 201, "unstored"))];
    let runs = [run(0, 1, (20, 2900), 201), run(1, 2, (2200, 3100), 201)];
    assert_eq!(with_key(&calls, &runs, 0).failures(), ["linearizable"]);
}

#[test]
fn a_lost_result_is_found() {
    assert_eq!(with_call(call(50, 60, json!("in_flight"))).failures(), ["linearizable", "results"]);
    let calls = [call(10, 40, response(0, 201, "first")), call(3000, 3030, response(1, 201, "first"))];
    let runs = [run(0, 1, (20, 30), 201), run(1, 2, (3010, 3020), 201)];
    assert_eq!(with_key(&calls, &runs, 1).failures(), ["linearizable", "results"]);
}

#[test]
fn a_changed_result_is_found() {
    for (field, value) in [("body", 8), ("status", 200)] {
        let mut replay = response(0, 201, "replay");
        replay["response"][field] = value.into();
        assert_eq!(with_call(call(50, 60, replay)).failures(), ["results"]);
    }
}

#[test]
fn a_takeover_within_the_lease_is_found() {
    let calls = [call(10, 40, json!("silence")), call(1900, 1930, response(1, 201, "first"))];
    assert_eq!(with_key(&calls, &[run(0, 1, (20, 30), 201), run(1, 2, (1910, 1920), 201)], 1).failures(), ["runs"]);
}

#[test]
fn a_504_keeps_the_claim_for_its_lease() {
    let (timed_out, first) = (call(10, 40, response(0, 504, "first")), run(0, 1, (20, 30), 504));
    let kept = [timed_out.clone(), call(50, 60, json!("in_flight")), call(2050, 2080, response(1, 201, "first"))];
    with_key(&kept, &[first.clone(), run(2, 2, (2060, 2070), 201)], 1).passes();
    let released = [timed_out, call(50, 80, response(1, 201, "first"))];
    assert_eq!(with_key(&released, &[first, run(1, 1, (60, 70), 201)], 1).failures(), ["linearizable", "runs"]);
}

#[test]
fn two_grants_of_one_key_are_found() {
    let calls = [call(10, 60, response(0, 201, "first")), call(11, 61, response(1, 201, "unstored"))];
    let runs = [run(0, 1, (20, 50), 201), run(1, 1, (21, 51), 201)];
    assert_eq!(with_key(&calls, &runs, 0).failures(), ["linearizable", "runs"]);
}

#[test]
fn a_fence_given_twice_is_found() {
    let doctored = judge(|it| it["keys"][1]["runs"][0]["fence"] = it["keys"][0]["runs"][0]["fence"].clone());
    assert_eq!(doctored.failures(), ["runs"]);
}

#[test]
fn an_id_that_changes_is_found_unless_nothing_was_done_under_the_first() {
    let retried_after = |status| {
        let calls = [call(10, 40, response(0, status, "first")), call(50, 80, response(1, 201, "first"))];
        let mut runs = [run(0, 1, (20, 30), status), run(1, 1, (60, 70), 201)];
        (runs[0]["id"], runs[1]["id"]) = ("0a".into(), "0b".into());
        with_key(&calls, &runs, 1)
    };
    assert_eq!(retried_after(503).failures(), ["runs"]);
    retried_after(429).passes();
    assert!(REAL["keys"][0]["runs"][0]["id"].is_string());
}

#[test]
fn a_missing_or_second_row_is_found() {
    for rows in [0, 2] {
        assert_eq!(judge(|history| history["keys"][3]["rows"] = rows.into()).failures(), ["ledger"]);
    }
}

#[test]
fn a_replica_that_differs_or_is_silent_is_found() {
    for digest in [json!("0123"), Value::Null] {
        assert_eq!(judge(|history| history["digests"][2] = digest).failures(), ["replicas"]);
    }
}

#[test]
fn a_stuck_key_is_found() {
    let stuck =
        json!({ "calls": [call(10, 20, json!("silence")), call(30, 40, json!("in_flight"))], "runs": [], "rows": 0 });
    assert_eq!(judge(|history| list(&mut history["keys"]).push(stuck)).failures(), ["finished"]);
}

#[test]
fn an_unmet_expectation_fails() {
    assert_eq!(judge(|history| history["expectations"][0]["held"] = false.into()).failures(), ["scenario"]);
}

#[test]
fn too_little_traffic_fails() {
    assert_eq!(judge(|history| list(&mut history["keys"]).truncate(19)).failures(), ["traffic"]);
    let early = json!([{ "kind": "process", "what": "before any request", "start": 0, "end": 1, "fired": true }]);
    assert_eq!(judge(|history| history["faults"] = early).failures(), ["traffic"]);
}

#[test]
fn a_fault_that_never_fired_fails() {
    assert_eq!(judge(|history| history["faults"][0]["fired"] = false.into()).failures(), ["faults"]);
}
