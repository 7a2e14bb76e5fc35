//! What clients saw of one key, and a model that says whether a single correct store could have shown it.
//!
//! The model shares no code with the rule. It knows only the grants that a client heard of, and counts a lease in true
//! time from when its holder asked, so a lease or a retention that ends early fails here too. A claim whose answer was
//! lost may hold the key unseen, but only where the model would allow a grant.

use porcupine_rs::{Model, Operation};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Seen {
    /// `safe_until` is the true time before which the lease can't have run out.
    Granted {
        fence: u64,
        holder: u64,
        safe_until: u64,
        /// The key is held when a lease runs out, so no grant may take another over.
        holds: bool,
    },
    /// Until `safe_until`, this holder can have no other grant than the one that it heard of.
    InFlight {
        holder: u64,
        safe_until: u64,
    },
    /// The result names the fence that it was stored under.
    Replayed {
        fence: u64,
    },
    Completed {
        fence: u64,
    },
    /// A completion that may commit at any later time, or never.
    MayComplete {
        fence: u64,
    },
    Released {
        fence: u64,
    },
    Renewed {
        fence: u64,
        safe_until: u64,
    },
    GaveUp {
        fence: u64,
    },
    ClaimLost {
        fence: u64,
    },
    /// Refused, since the key is held or there is no room for it. Neither is right under a live lease.
    Refused,
    FoundAbsent,
    FoundClaimed {
        fence: u64,
        is_live: bool,
    },
    /// An answer that is never right within the key's retention.
    Wrong,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct ClientCall {
    /// Places in the order of all that happened, since many things happen in one millisecond.
    pub began: i64,
    pub ended: i64,
    /// The true time of the answer.
    pub at: u64,
    pub seen: Seen,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum ModelKey {
    Free,
    Held { fence: u64, holder: u64, safe_until: u64 },
    Finished { fence: u64 },
}

#[derive(Clone)]
struct OneKey;

impl Model for OneKey {
    type State = ModelKey;
    type Op = ClientCall;
    type Metadata = ();

    fn init() -> ModelKey {
        ModelKey::Free
    }

    fn step(&key: &ModelKey, call: &ClientCall) -> (bool, ModelKey) {
        let (held, is_open) = match key {
            ModelKey::Free => (None, true),
            ModelKey::Held { fence, safe_until, .. } => (Some(fence), safe_until <= call.at),
            ModelKey::Finished { .. } => (None, false),
        };
        let with_lease = |ends: &dyn Fn(u64) -> u64| match key {
            ModelKey::Held { fence, holder, safe_until } => {
                ModelKey::Held { fence, holder, safe_until: ends(safe_until) }
            }
            other => other,
        };
        match call.seen {
            Seen::Granted { fence, holder, safe_until, holds } => (
                is_open && held < Some(fence) && !(holds && held.is_some()),
                ModelKey::Held { fence, holder, safe_until },
            ),
            Seen::InFlight { holder, safe_until } => {
                let is_known = matches!(key, ModelKey::Held { holder: known, .. } if known == holder);
                (is_known || (is_open && safe_until <= call.at), key)
            }
            Seen::Completed { fence } | Seen::MayComplete { fence } if held == Some(fence) => {
                (true, ModelKey::Finished { fence })
            }
            Seen::Replayed { fence } | Seen::Completed { fence } => (key == ModelKey::Finished { fence }, key),
            Seen::Released { fence } if held == Some(fence) => (true, ModelKey::Free),
            Seen::MayComplete { .. } | Seen::Released { .. } => (true, key),
            Seen::Renewed { fence, safe_until } => (held == Some(fence), with_lease(&|ends| ends.max(safe_until))),
            Seen::GaveUp { fence } => (true, if held == Some(fence) { with_lease(&|_| 0) } else { key }),
            Seen::ClaimLost { fence } => (key != ModelKey::Finished { fence } && (held != Some(fence) || is_open), key),
            Seen::Refused | Seen::FoundAbsent => (is_open, key),
            Seen::FoundClaimed { fence, is_live } => (is_open || (held == Some(fence) && is_live), key),
            Seen::Wrong => (false, key),
        }
    }
}

pub(super) fn is_linearizable(calls: &[ClientCall]) -> bool {
    let operation = |call: &ClientCall| Operation::<OneKey> {
        client_id: None,
        call_time: call.began,
        return_time: call.ended,
        op: *call,
        metadata: None,
    };
    porcupine_rs::check_operations(&calls.iter().map(operation).collect::<Vec<_>>())
}

/// Two grants, of any keys, that share a fence or have them in the wrong order.
pub(super) fn fences_out_of_order<'a>(calls: impl Iterator<Item = &'a ClientCall>) -> Option<(ClientCall, ClientCall)> {
    let fenced =
        |call: &ClientCall| if let Seen::Granted { fence, .. } = call.seen { Some((fence, *call)) } else { None };
    let mut grants: Vec<_> = calls.filter_map(fenced).collect();
    grants.sort_by_key(|(fence, _)| *fence);
    grants.iter().enumerate().find_map(|(at, (fence, low))| {
        let (_, high) = grants[at + 1..].iter().find(|(other, high)| other == fence || high.ended < low.began)?;
        Some((*low, *high))
    })
}
