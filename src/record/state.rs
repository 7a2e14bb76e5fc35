//! A key's record, and how it ages.

use serde::{Deserialize, Serialize};

use super::ids::{CallerTag, Fence, Fingerprint, IdempotencyId, KeyId, Nonce, Token};
use super::outcome::{KeyState, KeyStatus};
use super::scheme::SchemeId;
use super::time::{Millis, Time};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Record {
    Open(Open),
    Finished(Finished),
    /// Expired, and remembered until this time.
    Marker(Time),
}

/// A key without a result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Open {
    pub caller: CallerTag,
    pub fingerprint: Fingerprint,
    pub first_used: Time,
    pub expires: Time,
    pub remember: Millis,
    pub takeovers: u32,
    /// `None` once a key that was taken over has been released.
    pub claim: Option<Holding>,
    /// The claim that `claim` took over, which a withdrawal puts back.
    pub previous: Option<Box<Holding>>,
    /// The scheme that an HTTP request was hashed under.
    pub scheme: Option<SchemeId>,
    /// Whether it was admitted to the part of the store that is kept for small callers.
    pub in_reserve: bool,
}

/// One holder's claim.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Holding {
    pub token: Token,
    /// The asks that were answered with this grant, and have not been withdrawn.
    pub asks: Vec<Nonce>,
    pub lease: Millis,
    pub lease_ends: Time,
    /// The holder ended the lease itself, so a delayed renewal must not revive it.
    pub given_up: bool,
    pub hold: bool,
}

/// A key with a result, less the result itself. It never changes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Finished {
    pub caller: CallerTag,
    pub fingerprint: Fingerprint,
    pub expires: Time,
    pub remember: Millis,
    pub attempt: u32,
    pub fence: Fence,
}

/// Whole seconds, which is how a marker keeps it.
fn forgotten_at(expired: Time, remember: Millis) -> Time {
    if remember.0 == 0 { Time(0) } else { (expired + remember).round_up(Millis::SECOND) }
}

impl Finished {
    pub fn forgotten_at(&self) -> Time {
        forgotten_at(self.expires, self.remember)
    }

    /// When nothing is left of the key.
    pub fn gone_at(&self) -> Time {
        self.forgotten_at().max(self.expires)
    }
}

impl Open {
    pub fn attempt(&self) -> u32 {
        self.takeovers.saturating_add(1)
    }

    /// If the key has expired, when it will be forgotten. It can't expire under a live lease, nor while held.
    pub fn expiry(&self, now: Time) -> Option<Time> {
        let ends = match &self.claim {
            Some(claim) if claim.hold => return None,
            Some(claim) => self.expires.max(claim.lease_ends),
            None => self.expires,
        };
        (ends <= now).then(|| forgotten_at(ends, self.remember))
    }

    pub fn state(&self, now: Time) -> KeyState {
        match &self.claim {
            _ if self.expiry(now).is_some() => KeyState::Expired,
            Some(claim) if now < claim.lease_ends => KeyState::InFlight,
            Some(_) => KeyState::Unknown,
            None => KeyState::Absent,
        }
    }
}

impl Record {
    /// The record as it counts at `now`, however late the table sweeps it.
    pub fn at(self, now: Time) -> Option<Record> {
        let until = match &self {
            Record::Open(open) => open.expiry(now),
            Record::Finished(finished) => (finished.expires <= now).then(|| finished.forgotten_at()),
            Record::Marker(until) => Some(*until),
        };
        match until {
            None => Some(self),
            Some(until) => (now < until).then_some(Record::Marker(until)),
        }
    }

    /// Whether it is not yet forgotten.
    pub fn counts_at(&self, now: Time) -> bool {
        self.clone().at(now).is_some()
    }

    pub fn caller(&self) -> Option<CallerTag> {
        match self {
            Record::Open(open) => Some(open.caller),
            Record::Finished(finished) => Some(finished.caller),
            Record::Marker(_) => None,
        }
    }

    pub fn fingerprint(&self) -> Option<Fingerprint> {
        match self {
            Record::Open(open) => Some(open.fingerprint),
            Record::Finished(finished) => Some(finished.fingerprint),
            Record::Marker(_) => None,
        }
    }

    /// Describes a record that [`Record::at`] has aged to `now`.
    pub fn status(&self, key: KeyId, now: Time) -> KeyStatus {
        let until = |time: Time| Some((time - now).into());
        match self {
            Record::Marker(ends) => {
                KeyStatus { state: KeyState::Expired, expires_in: until(*ends), ..KeyStatus::default() }
            }
            Record::Finished(finished) => KeyStatus {
                state: KeyState::Completed,
                id: Some(IdempotencyId::new(key, &finished.fingerprint)),
                attempt: finished.attempt,
                fence: Some(finished.fence.0),
                expires_in: until(finished.expires),
                ..KeyStatus::default()
            },
            Record::Open(Open { claim: None, .. }) => KeyStatus::default(),
            Record::Open(open @ Open { claim: Some(claim), .. }) => {
                let state = open.state(now);
                let held = state == KeyState::Unknown && claim.hold;
                KeyStatus {
                    state,
                    id: Some(IdempotencyId::new(key, &open.fingerprint)),
                    attempt: open.attempt(),
                    fence: Some(claim.token.fence.0),
                    held,
                    age: Some((now - open.first_used).into()),
                    lease_left: until(claim.lease_ends).filter(|_| state == KeyState::InFlight),
                    expires_in: until(open.expires).filter(|_| !held),
                    token: Some(claim.token),
                }
            }
        }
    }
}
