//! The cases that the model leaves out, or that deserve a name.

use super::{Replica, TERMS, granted, key};
use crate::record::{
    ASK_WINDOW, Action, Ask, KeyState, Nonce, OnUnknown, Outcome, Refusal, StoredResponse, Terms, Time,
};

#[test]
fn a_delayed_copy_of_a_claim_gets_nothing_after_its_release() {
    let (store, key) = (Replica::new(), key("k"));
    let copy = Action::Claim(store.ask(key, "request", 1));
    let grant = granted(store.send(key, copy.clone()));
    assert_eq!(store.send(key, Action::Release { token: grant.token }), Outcome::Done);

    store.wait(ASK_WINDOW.0);
    assert_eq!(store.send(key, copy.clone()), Refusal::ClaimLost.into());
    store.wait(1);
    assert!(matches!(store.send(key, copy), Outcome::Late(_)));
    assert_eq!(store.state(key), KeyState::Absent);
}

#[test]
fn a_withdrawal_that_overtakes_its_claim_still_stops_it() {
    let (store, key) = (Replica::new(), key("k"));
    let ask = store.ask(key, "request", 1);
    store.send(key, Action::Withdraw { nonce: ask.nonce });
    assert_eq!(store.send(key, Action::Claim(ask.clone())), Refusal::ClaimLost.into());
    granted(store.send(key, Action::Claim(Ask { nonce: Nonce(7), ..ask })));
}

#[test]
fn a_node_cannot_withdraw_a_grant_that_another_node_delivered() {
    let (store, key) = (Replica::new(), key("k"));
    let timed_out = store.ask(key, "request", 1);
    let delivered = Ask { nonce: Nonce(7), ..timed_out.clone() };
    let grant = granted(store.send(key, Action::Claim(timed_out.clone())));
    assert_eq!(granted(store.send(key, Action::Claim(delivered.clone()))), grant);

    store.send(key, Action::Withdraw { nonce: timed_out.nonce });
    assert_eq!(store.state(key), KeyState::InFlight);
    store.send(key, Action::Withdraw { nonce: delivered.nonce });
    assert_eq!(store.state(key), KeyState::Absent);
}

#[test]
fn withdrawing_a_takeover_puts_the_old_holder_back() {
    let (store, key) = (Replica::new(), key("k"));
    let first = granted(store.claim(key, 1));
    store.wait(TERMS.lease.0);
    assert_eq!(granted(store.claim(key, 2)).attempt, 2);
    assert_eq!(store.complete(key, first.token, "late"), Refusal::ClaimLost.into());

    store.send(key, Action::Withdraw { nonce: Nonce(2) });
    assert_eq!(store.complete(key, first.token, "late"), Outcome::Done);
    assert_eq!(store.stored(key).body(), "late");
}

#[test]
fn a_held_key_outlasts_its_retention_until_an_operator_settles_it() {
    let (store, key) = (Replica::new(), key("k"));
    let ask = Ask { terms: Terms { on_unknown: OnUnknown::Hold, ..TERMS }, ..store.ask(key, "request", 1) };
    let token = granted(store.send(key, Action::Claim(ask.clone()))).token;
    let settle = |force| store.send(key, Action::Settle { token, response: None, force });
    assert!(matches!(settle(false), Outcome::InFlight { .. }));

    store.wait(100 * TERMS.retention.0);
    assert_eq!(store.claim(key, 2), Refusal::Unknown.into());
    assert_eq!(store.table.stats().held, 1);
    assert_eq!(store.table.list(KeyState::Unknown, None, 9)[0].id, Some(key.id(&ask.fingerprint)));
    assert_eq!(settle(false), Outcome::Done);
    assert_eq!(granted(store.claim(key, 2)).attempt, 1);
}

#[test]
fn a_result_that_settles_a_key_past_its_retention_replays_for_another() {
    let (store, key) = (Replica::new(), key("k"));
    let ask = Ask { terms: Terms { on_unknown: OnUnknown::Hold, ..TERMS }, ..store.ask(key, "request", 1) };
    let token = granted(store.send(key, Action::Claim(ask))).token;
    store.wait(3 * TERMS.retention.0);
    let response = StoredResponse::from_body("paid").ok();
    assert_eq!(store.send(key, Action::Settle { token, response, force: false }), Outcome::Done);
    store.wait(TERMS.retention.0 - 1);
    assert_eq!(store.claim(key, 2), Outcome::Finished(token.fence));
    store.wait(1);
    assert_eq!(store.claim(key, 2), Refusal::Expired.into());
}

#[tokio::test(start_paused = true)]
async fn a_node_judges_expiry_by_its_own_clock_unless_it_is_behind() {
    let store = Replica::new();
    store.wait(500);
    tokio::time::advance(TERMS.retention.into()).await;
    assert_eq!((store.table.replay_time(), store.table.last_stamp()), (Some(Time(500) + TERMS.retention), Time(500)));
    store.table.set_behind(true);
    assert_eq!(store.table.replay_time(), None);
}

#[test]
fn responses_of_every_size_survive_a_restart() {
    let store = Replica::new();
    let body = |n: usize| vec![n as u8; [0, 300, 4_088, 5_000, 70_000, 262_144][n % 6]];
    let keys: Vec<_> = (0..120).map(|n| key(&n.to_string())).collect();
    for (n, key) in keys.iter().enumerate() {
        store.complete(*key, granted(store.claim(*key, 1)).token, body(n));
        if n == 59 {
            store.wait(5_000);
        }
    }
    store.wait(6_000);
    assert_eq!(store.table.stats().completed, 60);

    let restarted = store.restart();
    assert_eq!(restarted.table.digest(), store.table.digest());
    for (n, key) in keys.iter().enumerate() {
        match n {
            ..60 => assert_eq!(restarted.claim(*key, 2), Refusal::Expired.into()),
            _ => assert_eq!(restarted.stored(*key).body(), body(n)),
        }
    }
}
