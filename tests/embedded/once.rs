//! `Store::once`.

use std::collections::HashMap;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use onceward::{Error, KeyState, OnceError, Store};
use tokio::time::{sleep, timeout};

use crate::harness::key;

async fn once(
    store: &Store,
    work: impl Future<Output = Result<String, &'static str>>,
) -> Result<String, OnceError<&'static str>> {
    store.once("caller", "k", "request", || work).await
}

async fn never() -> Result<String, &'static str> {
    panic!("the work ran again")
}

#[tokio::test(start_paused = true)]
async fn every_duplicate_gets_the_first_result_however_long_it_takes() {
    let ((store, _), runs) = (Store::in_process(), AtomicU32::new(0));
    let slow = async || {
        let run = runs.fetch_add(1, SeqCst);
        sleep(Duration::from_secs(900)).await;
        Ok(format!("run {run}"))
    };
    let results = futures_util::future::join_all((0..50).map(|_| once(&store, slow()))).await;
    assert!(results.into_iter().all(|result| result.unwrap() == "run 0"));
    assert_eq!(runs.into_inner(), 1);
}

#[tokio::test]
async fn an_error_frees_the_key_but_a_panic_or_a_cancellation_does_not() {
    let (store, clock) = Store::in_process();
    assert!(matches!(once(&store, async { Err("declined") }).await, Err(OnceError::Work("declined"))));
    assert_eq!(store.lookup(key("k")).await.unwrap().state, KeyState::Absent);

    let panicking = store.clone();
    assert!(tokio::spawn(async move { once(&panicking, never()).await }).await.unwrap_err().is_panic());
    assert_eq!(store.lookup(key("k")).await.unwrap().state, KeyState::InFlight);

    clock.advance(Duration::from_secs(120));
    assert!(timeout(Duration::from_millis(10), once(&store, std::future::pending())).await.is_err());
    let status = store.lookup(key("k")).await.unwrap();
    assert_eq!((status.state, status.attempt), (KeyState::InFlight, 2));
}

#[tokio::test]
async fn requests_are_compared_by_value() {
    let (store, _) = Store::in_process();
    let request = |last: u32| (0..20).map(|n| (n, if n == 19 { last } else { n })).collect::<HashMap<_, _>>();
    store.once("caller", "k", &request(1), || async { Ok::<_, &str>("first".to_owned()) }).await.unwrap();
    assert_eq!(store.once("caller", "k", &request(1), never).await.unwrap(), "first");
    assert!(matches!(store.once("caller", "k", &request(2), never).await, Err(OnceError::Store(Error::Reused(_)))));
    assert!(matches!(store.once("caller", "a b", &0, never).await, Err(OnceError::Store(Error::InvalidKey(_)))));
}

#[tokio::test]
async fn work_whose_result_is_too_large_to_keep_is_not_done_again() {
    let (store, _) = Store::in_process();
    assert_eq!(once(&store, async { Ok("x".repeat(300_000)) }).await.unwrap().len(), 300_000);
    let again = once(&store, never()).await.unwrap_err();
    assert!(matches!(again, OnceError::ResultLost(_)) && !again.is_retryable());
}
