//! Every named scenario, and the mix.

use serde_json::Value;

use crate::chaos;

fn play(name: &str) {
    let report = chaos(&["--scenario", &name.replace('_', "-"), "--seed", "1", "--rate", "25"]).passes();
    assert_eq!(report["figures"]["effects"], report["figures"]["keys"]);
}

macro_rules! scenarios {
    ($($name:ident)*) => {
        $(#[test] fn $name() { play(stringify!($name)); })*
        const TESTED: &[&str] = &[$(stringify!($name)),*];
    };
}

scenarios! {
    kill_leader_before_claim kill_leader_after_claim kill_leader_during_run kill_leader_after_effect
    kill_leader_before_delivery
    kill_follower_before_claim kill_follower_after_claim kill_follower_during_run kill_follower_after_effect
    kill_follower_before_delivery
    kill_own_before_claim kill_own_after_claim kill_own_during_run kill_own_after_effect kill_own_before_delivery
    kill_majority kill_all pause_leader pause_holder restart_in_turn storm
    partition_leader partition_follower partition_one_way partition_bridge delay drop_responses drop_upstream_responses
    wipe_disk wipe_no_vote wipe_majority
    cut_log rolled_back full_disk
    edit_callers
    full_store overload_gateway overload_store junk
    hung_route
}

#[test]
fn every_listed_scenario_is_tested() {
    let list: Vec<Value> = serde_json::from_str(&chaos(&["--list", "--json"]).stdout).unwrap();
    let names: Vec<_> = list.iter().map(|scenario| scenario["name"].as_str().unwrap().replace('-', "_")).collect();
    assert_eq!(names, TESTED);
}

#[test]
fn the_default_is_a_mix_and_json_is_all_that_it_prints() {
    let mut run = chaos(&["--seed", "2", "--duration", "10s", "--json"]);
    let report = run.passes();
    assert_eq!(serde_json::from_str::<Value>(&run.stdout).unwrap(), report);
    assert_eq!((&report["scenario"], &report["seed"]), (&"mix".into(), &2.into()));
}
