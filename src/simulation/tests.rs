//! Random runs, and the proof that they repeat and that their checks can fail.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::journal::{Check, Effect, Journal};
use super::plan::{Fault, Plan};
use super::planted::Bug;
use super::run::simulate;
use super::story;

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.trim().parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}

fn random_run(seed: u64) -> Journal {
    let mut journal = simulate(seed, |_| {}, story::random_faults);
    if !journal.effects.keys().any(|effect| effect.is_fault()) {
        journal.failures.push((Check::FaultsFire, "no fault had an effect".to_owned()));
    }
    journal
}

#[test]
fn seeds_keep_every_promise() {
    let only = setting("SIMULATION_SEED");
    let first = only.or(setting("SIMULATION_FIRST")).unwrap_or(0);
    let count = if only.is_some() { 1 } else { setting("SIMULATION_SEEDS").unwrap_or(200) };
    let cores = || std::thread::available_parallelism().map_or(1, |cores| cores.get() as u64);
    let (next, totals) = (AtomicU64::new(0), parking_lot::Mutex::new((BTreeMap::<_, u64>::new(), Vec::new())));
    let work = || {
        while let offset = next.fetch_add(1, Relaxed)
            && offset < count
        {
            let (seed, journal) = (first + offset, random_run(first + offset));
            let (effects, failed) = &mut *totals.lock();
            journal.effects.into_iter().for_each(|(effect, times)| *effects.entry(effect).or_default() += times);
            if only.is_some() {
                println!("{}", journal.trace.join("\n"));
            }
            if let Some((check, cause)) = journal.failures.first() {
                println!("seed {seed} fails {check:?}: {cause}");
                println!(
                    "  repeat it: SIMULATION_SEED={seed} cargo test --lib seeds_keep_every_promise -- --nocapture"
                );
                failed.push(seed);
            }
        }
    };
    std::thread::scope(|threads| {
        (0..setting("SIMULATION_THREADS").unwrap_or_else(cores)).for_each(|_| drop(threads.spawn(work)))
    });
    let (effects, failed) = totals.into_inner();
    println!("{count} seeds from {first}: {effects:?}");
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
    let unseen: Vec<_> = Effect::ALL.iter().filter(|effect| !effects.contains_key(effect)).collect();
    assert!(count < 200 || unseen.is_empty(), "no seed came to {unseen:?}");
}

#[test]
#[cfg_attr(not(tokio_unstable), ignore = "RUSTFLAGS replaced `--cfg tokio_unstable`, so tokio can't be seeded")]
fn a_seed_repeats() {
    for seed in 0..setting("SIMULATION_REPEATS").unwrap_or(6) {
        // On another thread, with other addresses and other hash keys.
        let again = std::thread::spawn(move || random_run(seed));
        let (first, second) = (random_run(seed), again.join().expect("a run doesn't panic"));
        assert!(first.trace.len() > 50);
        assert_eq!(first.trace.iter().zip(&second.trace).find(|(one, other)| one != other), None, "seed {seed}");
        assert_eq!((first.trace.len(), first.effects), (second.trace.len(), second.effects), "seed {seed}");
    }
}

/// Runs with the bug and the fault that brings it out, until a client is told something that can't be true.
fn assert_caught(bug: Bug, fault: Fault) {
    assert_caught_by(&[Check::Linearizable, Check::ClaimsKept], bug, fault);
}

fn assert_caught_by(checks: &[Check], bug: Bug, fault: Fault) {
    let is_wrong = |(check, _): &(Check, String)| checks.contains(check);
    let amend = |plan: &mut Plan| (plan.bug, plan.only, plan.size) = (Some(bug), Some(fault), 3);
    let seed = (0..100).find(|seed| simulate(*seed, amend, story::random_faults).failures.iter().any(is_wrong));
    println!("{bug:?} is caught by seed {}", seed.expect("no seed caught the bug"));
}

#[test]
fn acknowledging_before_the_sync_is_caught() {
    assert_caught(Bug::AckBeforeSync, Fault::Blackout);
}

#[test]
fn granting_from_a_followers_copy_is_caught() {
    assert_caught(Bug::GrantFromFollower, Fault::Isolate);
}

#[test]
fn accepting_a_replaced_holder_is_caught() {
    assert_caught(Bug::AcceptReplacedHolder, Fault::Pause);
}

#[test]
fn a_wiped_node_that_votes_is_caught() {
    assert_caught(Bug::WipedNodeVotes, Fault::WipeWitness);
}

#[test]
fn publishing_a_seal_before_its_sync_is_caught() {
    assert_caught_by(&[Check::StopsWithCause], Bug::SealNotSynced, Fault::Blackout);
}

#[test]
fn a_merge_that_loses_keys_is_caught() {
    assert_caught(Bug::MergeLosesPage, Fault::Restart);
}

#[test]
fn deleting_responses_before_they_expire_is_caught() {
    assert_caught_by(&[Check::Progress], Bug::ShelfDeletedEarly, Fault::HandOver);
}

#[test]
fn a_repair_that_repairs_nothing_is_caught() {
    assert_caught_by(&[Check::SoundFiles], Bug::RepairNotWritten, Fault::Rot);
}

#[test]
fn a_transfer_that_loses_keys_is_caught() {
    assert_caught_by(&[Check::Linearizable, Check::EqualReplicas], Bug::TransferLosesPage, Fault::Wipe);
}

#[test]
fn a_cluster_that_answers_nobody_fails() {
    let journal = simulate(
        0,
        |_| {},
        async |clients| {
            clients.cluster.machines().iter().for_each(|machine| machine.kill(u64::MAX));
            story::under_traffic(clients, async {}).await;
        },
    );
    assert!(matches!(journal.failures[..], [(Check::Progress, _)]), "{:?}", journal.failures);
}
