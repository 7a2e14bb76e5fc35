//! Claims that are made once, each on a key of its own and with a lease that outlasts the run. Whatever becomes of
//! one is still there to see at the end: a grant must stand, and a refused or cancelled claim must have left nothing.

use std::cell::RefCell;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::task::{JoinHandle, spawn_local};

use super::chance;
use super::clients::{self, Clients, HOUR};
use super::cluster::RunningNode;
use super::journal::{self, Check, Effect};
use super::process::Process;
use crate::record::{Action, Fingerprint, KeyState, Outcome, Refusal};
use crate::store::ClaimOptions;

/// Above the keys that clients race for.
const FIRST_KEY: u64 = 1 << 32;

/// Who was asked, and its answer unless that was a refusal or never heard.
type ProbeResult = (Arc<Process>, Option<Outcome>);

#[derive(Default)]
pub(super) struct Probes(RefCell<Vec<JoinHandle<ProbeResult>>>);

impl Probes {
    pub fn send(&self, clients: &Rc<Clients>, node: RunningNode) {
        let (clients, mut probes) = (clients.clone(), self.0.borrow_mut());
        let number = FIRST_KEY + probes.len() as u64;
        probes.push(spawn_local(async move {
            if chance::one_in(3) {
                node.process.host(Box::pin(claim_and_hang_up(&node, number))).await;
                return (node.process, None);
            }
            let request = clients::claim(number, chance::number(), HOUR, HOUR, 0);
            (node.process.clone(), clients.send(&request, Some(node)).await)
        }));
    }

    pub async fn check(&self, clients: &Clients) {
        let checks = self.0.take().into_iter().zip(FIRST_KEY..).map(async |(probe, number)| {
            let (process, outcome) = probe.await.expect("a probe doesn't panic");
            check(clients, number, &process, outcome).await;
        });
        join_all(checks).await;
    }
}

/// Starts a claim, and drops it some time later without ever looking at its answer.
async fn claim_and_hang_up(node: &RunningNode, number: u64) {
    let options = ClaimOptions { lease: Some(Duration::from_millis(HOUR)), ..ClaimOptions::default() };
    let mut claim = pin!(node.core.store.claim(clients::key(number), Fingerprint::of("pay"), &options));
    assert!(claim.as_mut().now_or_never().is_none_or(|claimed| claimed.is_err()), "only the log grants a claim");
    journal::pass(chance::pick(&[0, 2, 20, 500])).await;
}

async fn check(clients: &Clients, number: u64, process: &Process, outcome: Option<Outcome>) {
    let look = async || match clients.command(number, Action::Lookup).await {
        Some(Outcome::Found(status)) => Some((status.state, status.fence)),
        _ => None,
    };
    match outcome.filter(|outcome| !matches!(outcome, Outcome::Refused(Refusal::Full | Refusal::Quota))) {
        Some(outcome) => {
            let (found, granted) = (look().await, if let Outcome::Granted(it) = outcome { Some(it) } else { None });
            let stands = granted.is_some_and(|grant| found == Some((KeyState::InFlight, Some(grant.token.fence.0))));
            journal::require(Check::ClaimsKept, stands, || format!("key {number} had {outcome:?}, and is {found:?}"));
        }
        // Only a node that lives can withdraw its claim.
        None if process.is_dead() => {}
        None => {
            for _ in 0..20 {
                if look().await == Some((KeyState::Absent, None)) {
                    return journal::count(Effect::RefusalWithdrawn);
                }
                journal::pass(200).await;
            }
            journal::require(Check::RefusalsWithdrawn, false, || format!("{} left key {number} claimed", process.name));
        }
    }
}
