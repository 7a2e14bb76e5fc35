//! Typed work outside HTTP, done once.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::claim::{Attempt, Claimed};
use super::error::Error;
use super::handle::Store;
use super::request::ClaimOptions;
use crate::record::{Caller, Fingerprint, Key, StoredResponse};

/// Why [`Store::once`] has no result to return.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OnceError<E> {
    /// The work failed. The key was released, so a retry runs it again.
    #[error("{0}")]
    Work(E),
    /// The store refused.
    #[error(transparent)]
    Store(#[from] Error),
    /// The work was done before, but its result was too large to keep or does not decode. It is not run again.
    #[error("the work was done before, but its result can't be returned: {0}")]
    ResultLost(String),
    /// The work was done just now, and its result will never be stored. A retry may do the work again.
    #[error("the work was done, but its result is not stored, so a retry may do it again: {cause}")]
    NotStored {
        /// The work's result, as JSON. It is empty if that can't be kept.
        result: String,
        /// Why it is not stored.
        cause: Error,
    },
}

impl<E> OnceError<E> {
    /// Whether the same call may succeed later.
    pub fn is_retryable(&self) -> bool {
        match self {
            Self::Work(_) => true,
            // The result of whoever took over can still be fetched.
            Self::Store(error) => error.is_retryable() || *error == Error::ClaimLost,
            Self::ResultLost(_) | Self::NotStored { .. } => false,
        }
    }
}

impl Store {
    /// Does `work` once for this caller's key, and returns its result to every duplicate.
    ///
    /// A duplicate waits for as long as the first run lasts. Another `request` under the same key gets
    /// [`Error::Reused`]. Requests are compared, and results kept, as JSON; a result may take 256 KB.
    ///
    /// Return `Err` only if the work had no effect, since that frees the key. If the work panics or is cancelled,
    /// the key stays claimed until its lease runs out, and then runs again.
    pub async fn once<T, E, F>(
        &self,
        caller: impl Into<Caller>,
        key: &str,
        request: &(impl Serialize + ?Sized),
        work: impl FnOnce() -> F,
    ) -> Result<T, OnceError<E>>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T, E>>,
    {
        self.once_with(caller, key, request, &ClaimOptions::default(), |_| work()).await
    }

    /// [`Store::once`] on other terms, with the [`Attempt`] passed to the work. A `wait` that is not zero limits
    /// how long a duplicate waits.
    pub async fn once_with<T, E, F>(
        &self,
        caller: impl Into<Caller>,
        key: &str,
        request: &(impl Serialize + ?Sized),
        options: &ClaimOptions,
        work: impl FnOnce(Attempt) -> F,
    ) -> Result<T, OnceError<E>>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T, E>>,
    {
        let (key, fingerprint) = (Key::new(caller, key).map_err(Error::from)?, fingerprint(request)?);
        let is_patient = options.wait.is_zero();
        let options = ClaimOptions { wait: if is_patient { Duration::MAX } else { options.wait }, ..options.clone() };
        let claim = loop {
            match self.claim(key, fingerprint, &options).await {
                Ok(Claimed::Run(claim)) => break claim,
                Ok(Claimed::Replay(response)) => return decode(&response),
                Err(Error::InFlight) if is_patient => tokio::time::sleep(Duration::from_millis(100)).await,
                Err(error) => return Err(error.into()),
            }
        };
        match work(claim.describe()).await {
            Ok(value) => {
                let response = encode(&value);
                match claim.complete(response.clone()).await {
                    // If the store is down, the result is stored when it is back.
                    Ok(()) | Err(Error::Unavailable | Error::Overloaded) => Ok(value),
                    Err(Error::ClaimLost) => Err(Error::ClaimLost.into()),
                    Err(cause) => {
                        Err(OnceError::NotStored { result: String::from_utf8_lossy(&response.body()).into(), cause })
                    }
                }
            }
            Err(error) => {
                // The work's error is the one to report. A release that fails is tried again in the background.
                let _ = claim.release().await;
                Err(OnceError::Work(error))
            }
        }
    }
}

fn fingerprint(request: &(impl Serialize + ?Sized)) -> Result<Fingerprint, Error> {
    let mut json = serde_json::to_value(request)
        .map_err(|error| Error::InvalidInput(format!("the request can't be written as JSON: {error}")))?;
    // A hash map's order differs from one process to the next.
    json.sort_all_objects();
    Ok(Fingerprint::of(json.to_string()))
}

/// A result that can't be kept still finishes the key, or the work would be done twice.
fn encode(value: &impl Serialize) -> StoredResponse {
    let json = serde_json::to_vec(value).ok();
    json.and_then(|json| StoredResponse::from_body(json).ok())
        .unwrap_or_else(|| StoredResponse::from_body([]).expect("an empty body fits").without_body())
}

fn decode<T: DeserializeOwned, E>(response: &StoredResponse) -> Result<T, OnceError<E>> {
    if response.is_body_omitted() {
        return Err(OnceError::ResultLost("it was over 256 KB or not JSON, or the store was full".to_owned()));
    }
    serde_json::from_slice(&response.body()).map_err(|error| OnceError::ResultLost(error.to_string()))
}
