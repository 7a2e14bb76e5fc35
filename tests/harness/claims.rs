//! Claims on a [`Store`], in few words.

use onceward::{Claim, ClaimOptions, Claimed, Error, Fingerprint, Key, Store, StoredResponse};

pub fn key(name: &str) -> Key {
    Key::new("caller", name).unwrap()
}

pub async fn claim_on(store: &Store, name: &str, options: &ClaimOptions) -> Result<Claimed, Error> {
    store.claim(key(name), Fingerprint::of("request"), options).await
}

pub async fn claim(store: &Store, name: &str) -> Result<Claimed, Error> {
    claim_on(store, name, &ClaimOptions::default()).await
}

#[track_caller]
pub fn granted(claimed: Result<Claimed, Error>) -> Claim {
    let Ok(Claimed::Run(claim)) = claimed else { panic!("expected a grant, got {claimed:?}") };
    claim
}

#[track_caller]
pub fn replayed(claimed: Result<Claimed, Error>) -> String {
    let Ok(Claimed::Replay(response)) = claimed else { panic!("expected a replay, got {claimed:?}") };
    String::from_utf8(response.body().into()).unwrap()
}

pub fn body(text: &str) -> StoredResponse {
    StoredResponse::from_body(text).unwrap()
}

/// Runs a new key, whose result is its name.
pub async fn run(store: &Store, name: &str) {
    granted(claim(store, name).await).complete(body(name)).await.unwrap();
}
