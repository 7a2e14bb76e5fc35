//! Finds the record of a request that was first made under another scheme.

use super::command::Ask;
use super::ids::KeyId;
use super::scheme::Alias;
use super::state::Record;

/// The alias that the claim must be made under, if its request is known by that rather than by its own hashes.
///
/// `record` gives a key's record as it counts now.
pub(crate) fn choose_alias(
    key: KeyId,
    ask: &Ask,
    aliases: &[Alias],
    record: impl Fn(KeyId) -> Option<Record>,
) -> Option<usize> {
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    enum Match {
        ThisRequest,
        ThisKey,
        /// It was released after a run that may have had an effect, so the next must have the same id.
        AsFailed,
    }

    let known = |alias: &Alias| match record(alias.key) {
        Some(record) if record.fingerprint() == Some(alias.fingerprint) => Some(Match::ThisRequest),
        Some(_) => Some(Match::ThisKey),
        None => record(alias.key.of_failure(&alias.fingerprint)).map(|_| Match::AsFailed),
    };
    let own = known(&Alias { key, fingerprint: ask.fingerprint });
    // Another scheme may take two people for one, so a record under the caller's own key comes before any other's.
    let has_own_record = own.as_ref().is_some_and(|own| *own < Match::AsFailed);
    let candidates = aliases.iter().enumerate().filter(|(_, alias)| alias.key == key || !has_own_record);
    let (best, at) = candidates.filter_map(|(at, alias)| Some((known(alias)?, at))).min()?;
    own.is_none_or(|own| best < own).then_some(at)
}
