//! Two applications that take turns at one key through the public [`Claim`], as embedded stores do. However their
//! renewals fare, they must never both believe that their lease is live.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join;

use super::chance;
use super::clients::{self, Clients};
use super::journal::{self, Check, Effect, pass};
use crate::record::Fingerprint;
use crate::store::{Claim, ClaimOptions, Claimed};

const KEY: u64 = u64::MAX;

pub(super) async fn take_turns(clients: Rc<Clients>) {
    let claims = [RefCell::new(None), RefCell::new(None)];
    join(work(&clients, &claims[0], &claims[1]), work(&clients, &claims[1], &claims[0])).await;
}

async fn work(clients: &Clients, own: &RefCell<Option<Claim>>, rival: &RefCell<Option<Claim>>) {
    let span = Duration::from_millis(400);
    let options = ClaimOptions { lease: Some(span), wait: span, ..ClaimOptions::default() };
    while !clients.is_stopping.get() {
        pass(chance::within(20..=200)).await;
        let Some(node) = clients.cluster.any_node() else { continue };
        let turn = async {
            let claimed = node.core.store.claim(clients::key(KEY), Fingerprint::of("pay"), &options).await;
            let Ok(Claimed::Run(claim)) = claimed else { return };
            journal::note(format_args!("a guard has the fence {}", claim.fence()));
            if let Some(rival) = &*rival.borrow() {
                journal::count(Effect::GuardReplaced);
                let are_both_live = claim.is_live() && rival.is_live();
                journal::require(Check::OneLiveGuard, !are_both_live, || format!("{claim:?} and {rival:?}"));
            }
            own.replace(Some(claim));
            pass(chance::within(0..=1200)).await;
            if let Some(claim) = own.take() {
                // If it fails, the lease runs out.
                let _ = claim.release().await;
            }
        };
        node.process.host(Box::pin(turn)).await;
        own.take();
    }
}
