//! Schemes: the settings that decide what an HTTP request hashes to.
//!
//! An edit of those settings gives a retry other hashes than its first try had. So the cluster lists each scheme for
//! as long as a key made under it can live, and a claim names what its request hashes to under each of them. The rule
//! never looks inside a scheme.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::ids::{Fingerprint, KeyId};
use super::time::{Millis, Time};

/// The most schemes that a cluster lists at once.
const MAX_SCHEMES: usize = 256;
/// A scheme that has no keys stays listed for this long after its last use.
const UNUSED_FOR: Millis = Millis(60_000);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredScheme {
    /// Names the gateways or layers that serve one API. Only their schemes concern each other.
    pub group: String,
    /// The settings, as JSON.
    pub settings: String,
}

impl StoredScheme {
    pub fn id(&self) -> SchemeId {
        let hash = Sha256::new().chain_update(&self.group).chain_update([0]).chain_update(&self.settings).finalize();
        SchemeId(u64::from_le_bytes(*hash.first_chunk().expect("32 bytes")))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct SchemeId(u64);

impl SchemeId {
    /// Stands for the keys that were made under the rule's first version, which recorded no scheme.
    pub const UNRECORDED: Self = Self(1);
}

impl fmt::Display for SchemeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for SchemeId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bytes = hex::FromHex::from_hex(text.trim()).map_err(|_| "a scheme's id is 16 hexadecimal digits")?;
        Ok(Self(u64::from_be_bytes(bytes)))
    }
}

/// A checksum of which schemes are listed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ListVersion(pub u64);

/// What an HTTP request's claim says beside its key and fingerprint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Hashing {
    /// The scheme that gave the key and the fingerprint.
    pub scheme: SchemeId,
    /// The list that `aliases` follow from.
    pub list: ListVersion,
    pub aliases: Vec<Alias>,
}

/// What a request hashes to under another scheme.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Alias {
    pub key: KeyId,
    pub fingerprint: Fingerprint,
}

/// Each is answered with the list as it stands afterwards.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum SchemeAction {
    List,
    /// With `made_unrecorded`, the keys of [`SchemeId::UNRECORDED`] may have been made under this scheme.
    Register {
        scheme: Box<StoredScheme>,
        made_unrecorded: bool,
    },
    Retire(SchemeId),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SchemeList {
    pub version: ListVersion,
    pub schemes: Vec<SchemeStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SchemeStatus {
    pub id: SchemeId,
    pub scheme: StoredScheme,
    /// How many of its keys have no result yet.
    pub unfinished: u64,
    /// The time until the last of its other keys is forgotten.
    pub keys_left: Millis,
    /// The time since a claim last named it, if one has.
    pub idle: Option<Millis>,
}

impl SchemeStatus {
    pub fn has_keys(&self) -> bool {
        self.unfinished > 0 || self.keys_left > Millis(0)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct SchemeEntry {
    scheme: StoredScheme,
    unfinished: u64,
    keys_until: Time,
    made_unrecorded: bool,
    registered: Time,
    claimed: Option<Time>,
}

/// The schemes that a cluster lists.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Schemes(BTreeMap<SchemeId, SchemeEntry>);

impl Schemes {
    pub fn version(&self) -> ListVersion {
        ListVersion(self.0.keys().fold(0, |sum, id| sum ^ id.0))
    }

    pub fn list(&self, now: Time) -> SchemeList {
        let status = |(id, entry): (&SchemeId, &SchemeEntry)| {
            let (unfinished, until) = self.keys_of(entry);
            let idle = entry.claimed.map(|claimed| now - claimed);
            SchemeStatus { id: *id, scheme: entry.scheme.clone(), unfinished, keys_left: until - now, idle }
        };
        SchemeList { version: self.version(), schemes: self.0.iter().map(status).collect() }
    }

    /// How many keys of the scheme are unfinished, and when the last of the others is forgotten.
    fn keys_of(&self, entry: &SchemeEntry) -> (u64, Time) {
        match self.0.get(&SchemeId::UNRECORDED).filter(|_| entry.made_unrecorded) {
            Some(old) => (entry.unfinished + old.unfinished, entry.keys_until.max(old.keys_until)),
            None => (entry.unfinished, entry.keys_until),
        }
    }

    /// `unfinished` counts a scheme's keys that have no result. One that was retired may still have some.
    pub fn apply(&mut self, action: &SchemeAction, now: Time, unfinished: impl Fn(SchemeId) -> u64) {
        match action {
            SchemeAction::Register { scheme, made_unrecorded } if self.0.len() < MAX_SCHEMES => {
                let id = scheme.id();
                let new =
                    || SchemeEntry { scheme: *scheme.clone(), unfinished: unfinished(id), ..SchemeEntry::default() };
                let entry = self.0.entry(id).or_insert_with(new);
                entry.registered = now;
                entry.made_unrecorded |= made_unrecorded;
            }
            SchemeAction::Retire(id) => drop(self.0.remove(id)),
            SchemeAction::List | SchemeAction::Register { .. } => {}
        }
    }

    pub fn add_unrecorded(&mut self, unfinished: u64, keys_until: Time) {
        self.0.insert(SchemeId::UNRECORDED, SchemeEntry { unfinished, keys_until, ..SchemeEntry::default() });
    }

    /// Notes a claim, and says whether it was made in knowledge of every scheme.
    pub fn accept(&mut self, hashing: &Hashing, now: Time) -> bool {
        let is_current = hashing.list == self.version();
        self.0.get_mut(&hashing.scheme).map(|entry| entry.claimed = Some(now)).is_some() && is_current
    }

    pub fn key_opened(&mut self, scheme: Option<SchemeId>) {
        if let Some(entry) = scheme.and_then(|id| self.0.get_mut(&id)) {
            entry.unfinished += 1;
        }
    }

    /// An unfinished key is gone, and has left a result or a marker until this time.
    pub fn key_closed(&mut self, scheme: Option<SchemeId>, remembered_until: Time) {
        if let Some(entry) = scheme.and_then(|id| self.0.get_mut(&id)) {
            entry.unfinished = entry.unfinished.saturating_sub(1);
            entry.keys_until = entry.keys_until.max(remembered_until);
        }
    }

    /// Drops a scheme, if there is one that no key needs.
    pub fn sweep(&mut self, now: Time) {
        let is_unused = |entry: &SchemeEntry| {
            let (unfinished, until) = self.keys_of(entry);
            let last_used = entry.registered.max(entry.claimed.unwrap_or_default());
            unfinished == 0 && until.max(last_used + UNUSED_FOR) <= now
        };
        if let Some(id) = self.0.iter().find_map(|(id, entry)| is_unused(entry).then_some(*id)) {
            self.0.remove(&id);
        }
    }
}
