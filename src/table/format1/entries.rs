//! The log's entries as format 1 encodes them. They are only read, and must never change.

use serde::Deserialize;

use crate::record::{
    Action, Ask, Batch, CallerTag, Command, Fingerprint, KeyId, Millis, Nonce, RuleVersion, StoreLimits,
    StoredResponse, Terms, Time, Token,
};

#[derive(Deserialize)]
pub(crate) struct BatchV1 {
    advance: Millis,
    memory_limit: u64,
    commands: Vec<(KeyId, ActionV1)>,
}

#[derive(Deserialize)]
enum ActionV1 {
    Claim { caller: CallerTag, fingerprint: Fingerprint, holder: Nonce, nonce: Nonce, terms: Terms, deadline: Time },
    Complete { token: Token, response: StoredResponse },
    Release { token: Token },
    Renew { token: Token, lease: Option<Millis> },
    GiveUp { token: Token },
    Withdraw { nonce: Nonce },
    Settle { token: Token, response: Option<StoredResponse>, force: bool },
    Lookup,
}

impl From<BatchV1> for Batch {
    fn from(BatchV1 { advance, memory_limit, commands }: BatchV1) -> Self {
        let commands = commands.into_iter().map(|(key, action)| Command { key, action: action.into() });
        Self {
            rule: RuleVersion::V1,
            advance,
            limits: StoreLimits::new(memory_limit, memory_limit),
            commands: commands.collect(),
        }
    }
}

impl From<ActionV1> for Action {
    fn from(action: ActionV1) -> Self {
        match action {
            ActionV1::Claim { caller, fingerprint, holder, nonce, terms, deadline } => {
                Self::Claim(Ask { caller, fingerprint, holder, nonce, terms, deadline, hashing: None })
            }
            ActionV1::Complete { token, response } => Self::Complete { token, response },
            ActionV1::Release { token } => Self::Release { token },
            ActionV1::Renew { token, lease } => Self::Renew { token, lease },
            ActionV1::GiveUp { token } => Self::GiveUp { token },
            ActionV1::Withdraw { nonce } => Self::Withdraw { nonce },
            ActionV1::Settle { token, response, force } => Self::Settle { token, response, force },
            ActionV1::Lookup => Self::Lookup,
        }
    }
}
