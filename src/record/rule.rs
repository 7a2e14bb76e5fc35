//! The rule: `(record, command, totals, now) → (record, outcome)`.

use super::command::{Action, Ask, Command, OnUnknown, RuleVersion};
use super::ids::{Fence, Nonce, Token};
use super::outcome::{Grant, Outcome, Refusal};
use super::response::StoredResponse;
use super::space::Space;
use super::state::{Finished, Holding, Open, Record};
use super::time::{Millis, Time};

/// An ask's deadline is at most this far ahead, so a bar of this length outlasts every delayed copy of it.
pub(crate) const ASK_WINDOW: Millis = Millis(10_000);

/// A grant that more asks than this were answered with stays until its holder or its lease ends it.
const MAX_ASKS: usize = 16;

/// A result whose body finds no room keeps headers up to this size all the same.
const SMALL_HEAD: usize = 1024;

/// All that the rule knows beside the key's own record.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RuleContext {
    pub now: Time,
    pub space: Space,
    /// The fence for a new grant.
    pub fence: Fence,
    /// Whether the command names a holder that lately released this key, or an ask that was withdrawn.
    pub barred: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) enum RecordChange {
    None,
    /// A new claim, which uses up [`RuleContext::fence`].
    Grant(Open),
    /// The claim stands, with other terms.
    Update(Open),
    /// The claim has ended with no result. This is what is left of the key.
    Vacate(Option<Open>),
    Finish(Finished, StoredResponse),
}

#[derive(Debug)]
pub(crate) struct Decision {
    pub change: RecordChange,
    pub outcome: Outcome,
    /// To be barred from this key for [`ASK_WINDOW`].
    pub bar: Option<Nonce>,
}

fn answer(outcome: impl Into<Outcome>) -> Decision {
    Decision { change: RecordChange::None, outcome: outcome.into(), bar: None }
}

fn done(change: RecordChange) -> Decision {
    Decision { change, outcome: Outcome::Done, bar: None }
}

pub(crate) fn decide(record: Option<Record>, command: &Command, context: &RuleContext) -> Decision {
    // The first completion stands. Its repeat succeeds even if the key has just expired.
    if let Some(Record::Finished(finished)) = &record
        && let Action::Complete { token, .. } | Action::Settle { token, response: Some(_), .. } = &command.action
        && finished.fence == token.fence
    {
        return answer(Outcome::Done);
    }
    let record = record.and_then(|record| record.at(context.now));
    let decided = match &command.action {
        Action::Claim(ask) => claim(record, ask, context),
        Action::Complete { token, response } => complete(record, *token, response, context),
        Action::Release { token } | Action::ReleaseFailed { token } => release(record, *token, context),
        Action::Renew { token, lease } => renew(record, *token, *lease, context.now),
        Action::GiveUp { token } => give_up(record, *token, context.now),
        Action::Withdraw { nonce } => Ok(Decision { bar: Some(*nonce), ..done(withdraw(record, *nonce)) }),
        Action::Settle { token, response, force } => match (&record, response) {
            (Some(Record::Open(Open { claim: Some(claim), .. })), _) if !force && context.now < claim.lease_ends => {
                Ok(in_flight(claim, context.now))
            }
            (_, Some(response)) => claimed_by(record, *token)
                .map(|(open, _)| finish(&with_new_retention_if_over(open, context.now), *token, response, context)),
            (_, None) => release(record, *token, context),
        },
        Action::Lookup => {
            let status = record.map(|record| record.status(command.key, context.now));
            Ok(answer(Outcome::Found(Box::new(status.unwrap_or_default()))))
        }
        Action::Schemes(_) => Ok(answer(Outcome::Done)),
    };
    decided.unwrap_or_else(answer)
}

fn in_flight(claim: &Holding, now: Time) -> Decision {
    answer(Outcome::InFlight { holder: claim.token.holder, lease_left: claim.lease_ends - now })
}

fn claim(record: Option<Record>, ask: &Ask, context: &RuleContext) -> Result<Decision, Refusal> {
    let now = context.now;
    let same_request = |known| ask.fingerprint.differs(known).map(Refusal::Reused).map_or(Ok(()), Err);
    let mut open = match record {
        Some(Record::Marker(_)) => return Err(Refusal::Expired),
        Some(Record::Finished(finished)) => {
            same_request(&finished.fingerprint)?;
            return Ok(answer(Outcome::Finished(finished.fence)));
        }
        Some(Record::Open(open)) => {
            same_request(&open.fingerprint)?;
            open
        }
        None => {
            context.space.admit(ask.caller)?;
            first_use(ask, context)
        }
    };
    let hold = ask.terms.on_unknown == OnUnknown::Hold;
    let is_repeat = open.claim.as_ref().is_some_and(|claim| claim.token.holder == ask.holder && !claim.given_up);
    match &open.claim {
        _ if is_repeat => {}
        Some(claim) if now < claim.lease_ends => return Ok(in_flight(claim, now)),
        // The route has been switched to `hold` since the claim was made.
        Some(claim) if hold && !claim.hold && context.space.rule > RuleVersion::V1 => {
            let held = Open { claim: Some(Holding { hold, ..claim.clone() }), ..open };
            return Ok(Decision { change: RecordChange::Update(held), ..answer(Refusal::Unknown) });
        }
        Some(claim) if claim.hold || hold => return Err(Refusal::Unknown),
        _ => {}
    }
    if context.barred {
        return Err(Refusal::ClaimLost);
    }
    if ask.deadline < now {
        return Ok(answer(Outcome::Late(now)));
    }

    let mut claim = match open.claim.take() {
        Some(claim) if is_repeat => claim,
        lapsed => {
            open.takeovers = open.takeovers.saturating_add(lapsed.is_some().into());
            open.previous = lapsed.map(Box::new);
            let token = Token { holder: ask.holder, fence: context.fence };
            Holding { token, asks: Vec::new(), lease: ask.terms.lease, lease_ends: now, given_up: false, hold }
        }
    };
    // A holder counts its lease from when it asked, so a repeat starts the lease afresh.
    claim.lease_ends = claim.lease_ends.max(now + claim.lease);
    if !claim.asks.contains(&ask.nonce) && !claim.asks.contains(&Nonce::default()) {
        claim.asks.push(if claim.asks.len() < MAX_ASKS { ask.nonce } else { Nonce::default() });
    }
    let outcome = Outcome::Granted(Grant { token: claim.token, attempt: open.attempt(), lease: claim.lease });
    open.claim = Some(claim);
    Ok(Decision {
        change: if is_repeat { RecordChange::Update(open) } else { RecordChange::Grant(open) },
        outcome,
        bar: None,
    })
}

fn first_use(ask: &Ask, context: &RuleContext) -> Open {
    Open {
        caller: ask.caller,
        fingerprint: ask.fingerprint,
        first_used: context.now,
        expires: context.now + ask.terms.retention,
        remember: ask.terms.remember,
        takeovers: 0,
        claim: None,
        previous: None,
        scheme: ask.hashing.as_ref().map(|hashing| hashing.scheme),
        in_reserve: context.space.rule > RuleVersion::V1 && context.space.disk.is_in_reserve(),
    }
}

/// The record with its claim taken out, if `token` still names that claim. The lease may have run out.
fn claimed_by(record: Option<Record>, token: Token) -> Result<(Open, Holding), Refusal> {
    match record {
        Some(Record::Open(mut open)) => {
            let claim = open.claim.take().filter(|claim| claim.token == token).ok_or(Refusal::ClaimLost)?;
            Ok((open, claim))
        }
        Some(Record::Marker(_)) => Err(Refusal::Expired),
        Some(Record::Finished(_)) | None => Err(Refusal::ClaimLost),
    }
}

fn complete(
    record: Option<Record>,
    token: Token,
    response: &StoredResponse,
    context: &RuleContext,
) -> Result<Decision, Refusal> {
    let (open, claim) = claimed_by(record, token)?;
    if context.space.rule == RuleVersion::V1 {
        return Ok(finish(&open, token, response, context));
    }
    // These answers say that nothing was done, so to run the request again is safe.
    let is_dispensable = matches!(response.status(), 301 | 307 | 308 | 400 | 404 | 405 | 415);
    if is_dispensable && open.scheme.is_some() && !claim.hold && context.space.has_enough_rejections() {
        return Ok(released(open, token));
    }
    Ok(finish(&with_new_retention_if_over(open, context.now), token, response, context))
}

fn finish(open: &Open, token: Token, response: &StoredResponse, context: &RuleContext) -> Decision {
    let finished = Finished {
        caller: open.caller,
        fingerprint: open.fingerprint,
        expires: open.expires.max(context.now),
        remember: open.remember,
        attempt: open.attempt(),
        fence: token.fence,
    };
    let fits = |response: &StoredResponse| context.space.fits(open, response.as_bytes().len());
    if fits(response) {
        return done(RecordChange::Finish(finished, response.clone()));
    }
    let head = response.without_body();
    let keeps_head = context.space.rule == RuleVersion::V1 || head.as_bytes().len() <= SMALL_HEAD || fits(&head);
    done(RecordChange::Finish(finished, if keeps_head { head } else { head.outline() }))
}

/// A key that gets its result only after its retention gets another, or nobody could replay that result.
fn with_new_retention_if_over(open: Open, now: Time) -> Open {
    if open.expires <= now { Open { expires: now + (open.expires - open.first_used), ..open } } else { open }
}

fn released(open: Open, token: Token) -> Decision {
    Decision { bar: Some(token.holder), ..done(vacate(Open { previous: None, ..open })) }
}

fn release(record: Option<Record>, token: Token, context: &RuleContext) -> Result<Decision, Refusal> {
    let is_repeat = context.barred || record.is_none();
    match claimed_by(record, token) {
        Ok((open, _)) => Ok(released(open, token)),
        Err(_) if is_repeat => Ok(answer(Outcome::Done)),
        Err(refusal) => Err(refusal),
    }
}

/// A key that was ever taken over keeps its fingerprint, since an earlier attempt may have had an effect.
fn vacate(open: Open) -> RecordChange {
    RecordChange::Vacate((open.claim.is_some() || open.takeovers > 0).then_some(open))
}

fn renew(record: Option<Record>, token: Token, lease: Option<Millis>, now: Time) -> Result<Decision, Refusal> {
    let (open, mut claim) = claimed_by(record, token)?;
    if claim.given_up {
        return Err(Refusal::ClaimLost);
    }
    claim.lease_ends = claim.lease_ends.max(now + lease.unwrap_or(claim.lease));
    Ok(done(RecordChange::Update(Open { claim: Some(claim), ..open })))
}

fn give_up(record: Option<Record>, token: Token, now: Time) -> Result<Decision, Refusal> {
    let (open, claim) = claimed_by(record, token)?;
    let claim = Holding { lease_ends: claim.lease_ends.min(now), given_up: true, ..claim };
    Ok(Decision { bar: Some(token.holder), ..done(RecordChange::Vacate(Some(Open { claim: Some(claim), ..open }))) })
}

fn withdraw(record: Option<Record>, nonce: Nonce) -> RecordChange {
    let Some(Record::Open(mut open)) = record else { return RecordChange::None };
    let Some(claim) = &mut open.claim else { return RecordChange::None };
    if claim.token.holder != nonce {
        if !claim.asks.contains(&nonce) {
            return RecordChange::None;
        }
        claim.asks.retain(|ask| *ask != nonce);
        if !claim.asks.is_empty() {
            return RecordChange::Update(open);
        }
    }
    open.claim = open.previous.take().map(|previous| *previous);
    open.takeovers = open.takeovers.saturating_sub(open.claim.is_some().into());
    vacate(open)
}
