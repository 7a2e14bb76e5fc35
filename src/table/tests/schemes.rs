//! The list of schemes, and what the rule does only for the keys of HTTP requests.

use super::{Replica, TERMS, granted, key};
use crate::record::{
    Action, Alias, Ask, Hashing, Key, KeyState, Millis, OnUnknown, Outcome, Refusal, RuleVersion, SchemeAction,
    SchemeId, Space, StoredResponse, StoredScheme,
};

impl Replica {
    fn register(&self, settings: &str, made_unrecorded: bool) -> SchemeId {
        let scheme = Box::new(StoredScheme { group: "gateway".into(), settings: settings.into() });
        let id = scheme.id();
        self.send(key("any"), Action::Schemes(SchemeAction::Register { scheme, made_unrecorded }));
        id
    }

    fn claim_under(&self, scheme: SchemeId, key: Key, holder: u64, aliases: &[Key]) -> Outcome {
        let ask = self.ask(key, "request", holder);
        let aliases = aliases.iter().map(|alias| Alias { key: alias.id, fingerprint: ask.fingerprint }).collect();
        let hashing = Some(Hashing { scheme, list: self.table.scheme_version(), aliases });
        self.send(key, Action::Claim(Ask { hashing, ..ask }))
    }

    fn lists(&self, id: SchemeId) -> bool {
        self.table.schemes().schemes.iter().any(|status| status.id == id)
    }
}

#[test]
fn a_claim_that_missed_a_scheme_is_sent_back() {
    let store = Replica::new();
    let (old, list) = (store.register("old", false), store.table.scheme_version());
    store.register("new", false);
    let hashing = Some(Hashing { scheme: old, list, aliases: Vec::new() });
    let ask = Ask { hashing, ..store.ask(key("k"), "request", 1) };
    assert_eq!(store.send(key("k"), Action::Claim(ask)), Outcome::StaleSchemes);
    granted(store.claim_under(old, key("k"), 1, &[]));
}

#[test]
fn a_scheme_is_listed_for_as_long_as_one_of_its_keys_lives() {
    let store = Replica::new();
    let scheme = store.register("old", false);
    let mut ask = store.ask(key("k"), "request", 1);
    ask.terms.on_unknown = OnUnknown::Hold;
    ask.hashing = Some(Hashing { scheme, list: store.table.scheme_version(), aliases: Vec::new() });
    let token = granted(store.send(key("k"), Action::Claim(ask))).token;
    store.wait(1_000_000);
    let store = store.restart();
    assert_eq!(store.claim_under(scheme, key("other"), 2, &[key("k")]), Outcome::UnderAlias(0));

    store.wait(100_000);
    store.complete(key("k"), token, "settled");
    store.wait(TERMS.retention.0 + TERMS.remember.0 - 1);
    assert!(store.lists(scheme));
    store.wait(2_000);
    assert!(!store.lists(scheme));
}

#[test]
fn keys_of_the_first_version_keep_the_scheme_that_stands_for_them_listed() {
    let mut store = Replica { rule: RuleVersion::V1, ..Replica::new() };
    let mut ask = store.ask(key("k"), "request", 1);
    ask.terms.retention = Millis(500_000);
    store.complete(key("k"), granted(store.send(key("k"), Action::Claim(ask))).token, "paid");
    store.rule = RuleVersion::V2;
    let (old, unused) = (store.register("old", true), store.register("unused", false));
    (0..2).for_each(|_| store.wait(250_000));
    assert_eq!((store.lists(old), store.lists(unused)), (true, false));
    (0..3).for_each(|_| store.wait(100_000));
    assert!(store.table.schemes().schemes.is_empty());
}

#[test]
fn a_run_that_failed_is_found_by_its_alias_and_is_no_expired_key() {
    let store = Replica::new();
    let scheme = store.register("old", false);
    let token = granted(store.claim_under(scheme, key("old"), 1, &[])).token;
    assert_eq!(store.send(key("old"), Action::ReleaseFailed { token }), Outcome::Done);
    assert_eq!((store.state(key("old")), store.table.stats().expired), (KeyState::Absent, 0));
    assert_eq!(store.claim_under(scheme, key("new"), 2, &[key("old")]), Outcome::UnderAlias(0));
    granted(store.claim_under(scheme, key("old"), 2, &[key("new")]));
}

#[test]
fn a_callers_own_record_comes_before_that_of_an_alias() {
    let store = Replica::new();
    let scheme = store.register("new", false);
    granted(store.send(key("own"), Action::Claim(store.ask(key("own"), "another request", 1))));
    granted(store.claim(key("shared"), 2));
    let outcome = store.claim_under(scheme, key("own"), 3, &[key("shared")]);
    assert!(matches!(outcome, Outcome::Refused(Refusal::Reused(_))), "{outcome:?}");
}

#[test]
fn rejections_hold_at_most_half_of_the_store_with_their_markers() {
    let mut store = Replica::with_limits(1 << 30, 1 << 20);
    store.limits.seal = 1 << 16;
    let scheme = store.register("api-key", false);
    let not_found = StoredResponse::new(404, [("a", "b")], &[0; 40]).unwrap();
    for stranger in 0..12_000 {
        let key = Key::new(stranger.to_string(), "k").unwrap();
        let token = granted(store.claim_under(scheme, key, 1, &[])).token;
        assert_eq!(store.send(key, Action::Complete { token, response: not_found.clone() }), Outcome::Done);
        store.apply(if stranger < 3_000 { 1 } else { 10 }, Vec::new());
        if stranger % 3_000 == 2_999 {
            store = store.restart();
        }
        let bars = store.table.state.lock().open.bars() as u64 * Space::BAR;
        assert!(store.table.stats().disk - bars < Space::capacity(1 << 20) / 2 + 1_000);
    }
}
