//! A full store, and the fair share.

use super::{Replica, TERMS, granted, key};
use crate::record::{Action, Caller, Key, Outcome, Refusal, RuleVersion, StoreLimits, StoredResponse};
use crate::table::stats::Maintenance;

const LIMIT: u64 = 1 << 20;

fn small_store() -> Replica {
    Replica { limits: StoreLimits { memory: LIMIT, disk: LIMIT, seal: 1 << 16 }, ..Replica::new() }
}

/// Runs new keys of this caller until one is refused. Returns the refusal, and how many ran.
fn fill(store: &Replica, caller: Caller, prefix: &str) -> (Outcome, usize) {
    for ran in 0.. {
        let key = Key::new(caller, &format!("{prefix}{ran}")).unwrap();
        match store.claim(key, 1) {
            Outcome::Granted(grant) => store.complete(key, grant.token, [0; 900]),
            refusal => return (refusal, ran),
        };
    }
    unreachable!()
}

#[test]
fn one_caller_cannot_lock_out_the_rest() {
    let store = small_store();
    assert_eq!(fill(&store, "hog".into(), "k").0, Refusal::Quota.into());
    assert!((71..=73).contains(&(store.table.stats().disk * 100 / LIMIT)));

    let (refusal, ran) = fill(&store, "second".into(), "k");
    assert_eq!((refusal, ran), (Refusal::Quota.into(), 95), "a small caller runs until it holds a tenth");
    assert_eq!(fill(&store, "third".into(), "k").0, Refusal::Full.into());
}

#[test]
fn anonymous_callers_have_a_share_only_beside_others() {
    let shared = small_store();
    granted(shared.claim(key("named"), 1));
    assert_eq!(fill(&shared, Caller::anonymous(), "k").0, Refusal::Quota.into());
    granted(shared.claim(key("another"), 1));

    let store = small_store();
    assert_eq!(fill(&store, Caller::anonymous(), "k").0, Refusal::Full.into());
    assert!(store.table.is_full());
}

#[test]
fn a_full_store_finishes_and_replays_what_it_has_and_recovers_by_itself() {
    let store = small_store();
    let keys = ["a", "b"].map(|caller| Key::new(caller, "k").unwrap());
    let running = keys.map(|key| (key, granted(store.claim(key, 1)).token));
    for caller in [Caller::anonymous(), "second".into(), "third".into()] {
        fill(&store, caller, "k");
    }
    assert!(store.table.is_full());
    for (key, token) in &running {
        assert_eq!(store.complete(*key, *token, [7; 90_000]), Outcome::Done);
    }
    assert_eq!(store.stored(running[0].0).body().len(), 90_000, "the headroom takes the first");
    assert!(store.stored(running[1].0).is_body_omitted());
    assert_eq!(store.stored(Key::new(Caller::anonymous(), "k0").unwrap()).body().len(), 900, "nothing is evicted");
    assert!(store.table.stats().disk <= LIMIT);

    store.wait(TERMS.retention.0 + 1_000);
    assert!(fill(&store, Caller::anonymous(), "later").1 > 700);
}

#[test]
fn large_results_of_one_caller_cannot_use_up_the_part_that_is_kept_for_others() {
    let large_head = StoredResponse::new(200, [("x-large", [b'x'; 60_000])], &[7; 100_000]).unwrap();
    for hog in [Caller::anonymous(), "hog".into()] {
        let store = small_store();
        let keys: Vec<_> = (0..40).map(|n| Key::new(hog, &n.to_string()).unwrap()).collect();
        let tokens: Vec<_> = keys.iter().map(|key| granted(store.claim(*key, 1)).token).collect();
        for (key, token) in keys.iter().zip(tokens) {
            assert_eq!(store.send(*key, Action::Complete { token, response: large_head.clone() }), Outcome::Done);
        }
        assert!(fill(&store, "another".into(), "k").1 > 90);
    }
}

/// These are the answers that the entries of data format 1 had, and must keep.
#[test]
fn the_first_version_of_the_rule_shares_the_store_as_it_did() {
    let store = Replica { rule: RuleVersion::V1, ..small_store() };
    let named = granted(store.claim(key("named"), 1)).token;
    assert_eq!(fill(&store, Caller::anonymous(), "k"), (Refusal::Full.into(), 943));
    assert_eq!(store.complete(key("named"), named, [7; 100_000]), Outcome::Done);
    assert_eq!(store.stored(key("named")).body().len(), 100_000);
}

#[test]
fn once_all_is_forgotten_nothing_is_left() {
    let store = small_store();
    let (_, ran) = fill(&store, "hog".into(), "k");
    granted(store.claim(key("abandoned"), 1));
    store.send(key("released"), Action::Release { token: granted(store.claim(key("released"), 1)).token });

    store.wait(TERMS.retention.0 + 1_000);
    let stats = store.table.stats();
    assert_eq!((stats.completed, stats.expired), (0, ran as u64 + 1));
    assert!(stats.disk < 33 * stats.expired);

    store.wait(TERMS.remember.0 + 2_000);
    assert_eq!((store.table.stats().disk, store.table.stats().memory), (0, 0));
    while store.table.maintenance() == Maintenance::Tick {
        store.wait(20_000);
    }
    assert_eq!(store.folder.list().unwrap(), ["manifest"]);
    assert_eq!(store.table.footprint().filters, 0);
}

#[test]
fn memory_is_full_only_of_unfinished_keys_and_filters() {
    let store = Replica::with_limits(16 << 10, 1 << 30);
    let ran = fill(&store, Caller::anonymous(), "k");
    assert_eq!(ran, (Refusal::Full.into(), 4809));
    assert_eq!(store.stored(Key::new(Caller::anonymous(), "k0").unwrap()).body().len(), 900);

    let store = Replica::with_limits(16 << 10, 1 << 30);
    assert_eq!(fill(&store, "hog".into(), "k").0, Refusal::Quota.into());
    granted(store.claim(key("another"), 1));
}
