//! The claim guard, on the in-process store under tokio's paused clock.

use std::time::Duration;

use onceward::{ClaimOptions, Error, Fingerprint, KeyState, OnUnknown, Store};
use tokio::time::{Instant, sleep};

use crate::harness::{body, claim, claim_on, granted, key, replayed, run};

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

#[tokio::test(start_paused = true)]
async fn a_claim_that_lives_is_never_taken_over() {
    let (store, _) = Store::in_process();
    let first = granted(claim(&store, "k").await);
    sleep(seconds(3 * 3600)).await;
    assert!(first.is_live());
    assert_eq!(claim(&store, "k").await.unwrap_err(), Error::InFlight);
    first.complete(body("paid")).await.unwrap();
    assert_eq!(replayed(claim(&store, "k").await), "paid");
}

#[tokio::test(start_paused = true)]
async fn a_dropped_claim_keeps_its_key_until_the_lease_runs_out() {
    let (store, _) = Store::in_process();
    let first = granted(claim(&store, "k").await).describe();
    sleep(seconds(119)).await;
    assert_eq!(claim(&store, "k").await.unwrap_err(), Error::InFlight);
    sleep(seconds(1)).await;
    assert_eq!(store.lookup(key("k")).await.unwrap().state, KeyState::Unknown);

    let second = granted(claim(&store, "k").await);
    assert_eq!((second.id(), second.attempt()), (first.id, 2));
    assert!(second.fence() > first.fence);
}

#[tokio::test(start_paused = true)]
async fn renewal_stops_at_the_timeout() {
    for (timeout, ends) in [(120, 120), (30, 120), (200, 200), (600, 600)] {
        let (store, _) = Store::in_process();
        let first =
            granted(claim_on(&store, "k", &ClaimOptions { timeout: Some(seconds(timeout)), ..<_>::default() }).await);
        sleep(seconds(ends - 1)).await;
        assert_eq!(claim(&store, "k").await.unwrap_err(), Error::InFlight);
        sleep(seconds(2)).await;
        assert!(!first.is_live());

        let second = granted(claim(&store, "k").await);
        assert_eq!(first.complete(body("late")).await, Err(Error::ClaimLost));
        second.complete(body("second")).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiting_duplicate_gets_the_result_or_the_key_as_soon_as_the_run_ends() {
    let (store, _) = Store::in_process();
    let patient = ClaimOptions { wait: seconds(999), ..<_>::default() };
    let (first, began) = (granted(claim(&store, "k").await), Instant::now());
    assert_eq!(claim_on(&store, "k", &patient).await.unwrap_err(), Error::InFlight);
    assert_eq!(began.elapsed(), seconds(30));

    let release = async {
        sleep(seconds(5)).await;
        first.release().await.unwrap();
    };
    let second = granted(tokio::join!(claim_on(&store, "k", &patient), release).0);
    let (third, _) = tokio::join!(claim_on(&store, "k", &patient), second.complete(body("paid")));
    assert_eq!((replayed(third), began.elapsed()), ("paid".to_owned(), seconds(35)));
}

#[tokio::test(start_paused = true)]
async fn a_claim_granted_after_a_wait_longer_than_its_lease_is_live() {
    let (store, _) = Store::in_process();
    drop(granted(claim_on(&store, "k", &ClaimOptions { lease: Some(seconds(10)), ..<_>::default() }).await));
    let brief = ClaimOptions { lease: Some(seconds(2)), wait: seconds(30), ..<_>::default() };
    let second = granted(claim_on(&store, "k", &brief).await);
    assert!(second.is_live() && second.attempt() == 2);
}

#[tokio::test(start_paused = true)]
async fn a_result_that_cannot_be_stored_now_is_stored_when_the_store_is_back() {
    let (store, clock) = Store::in_process();
    run(&store, "old").await;
    let running = granted(claim(&store, "k").await);
    clock.set_available(false);
    assert_eq!(running.complete(body("paid")).await, Err(Error::Unavailable));
    assert!(claim(&store, "new").await.unwrap_err().is_retryable());
    assert_eq!(replayed(claim(&store, "old").await), "old");

    sleep(seconds(600)).await;
    clock.set_available(true);
    store.flush().await;
    assert_eq!(replayed(claim(&store, "k").await), "paid");
}

#[tokio::test]
async fn a_held_key_waits_for_its_late_holder() {
    let (store, clock) = Store::in_process();
    let hold = ClaimOptions { on_unknown: OnUnknown::Hold, ..<_>::default() };
    let late = granted(claim_on(&store, "k", &hold).await);
    clock.advance(seconds(121));
    let refusal = claim(&store, "k").await.unwrap_err();
    assert!(refusal == Error::OutcomeUnknown && !refusal.is_retryable());
    late.complete(body("paid")).await.unwrap();
    assert_eq!(replayed(claim(&store, "k").await), "paid");
}

#[tokio::test]
async fn a_key_expires_after_a_day_and_is_new_again_after_six_more() {
    let (store, clock) = Store::in_process();
    run(&store, "k").await;
    clock.advance(seconds(24 * 3600 - 60));
    assert_eq!(replayed(claim(&store, "k").await), "k");
    clock.advance(seconds(60));
    assert_eq!(store.claim(key("k"), Fingerprint::of("other"), &<_>::default()).await.unwrap_err(), Error::Expired);
    clock.advance(seconds(6 * 24 * 3600 - 60));
    assert_eq!(claim(&store, "k").await.unwrap_err(), Error::Expired);
    clock.advance(seconds(61));
    assert_eq!(granted(claim(&store, "k").await).attempt(), 1);
}
