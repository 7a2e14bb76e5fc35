//! Which files hold the finished keys and the markers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::page::FileId;
use crate::record::{KeyId, Time};

/// What the manifest says of a `keys` file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct KeysMeta {
    pub number: u64,
    /// The pages of records, which come first.
    pub record_pages: u64,
    pub pages: u64,
    pub keys: u64,
    pub last: KeyId,
    /// By then so much of it has expired that it is worth writing again.
    pub rewrite_at: Time,
    /// By then all of it is forgotten.
    pub gone_at: Time,
}

/// Files whose keys don't overlap, in the order of their keys.
pub(super) type Run = Vec<KeysMeta>;

/// Runs that are becoming one. The keys up to `after` are in `output`, and the rest are in `inputs`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Merge {
    pub size_class: u32,
    pub inputs: Vec<Run>,
    pub output: Run,
    pub after: Option<KeyId>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Layout {
    /// How many `keys` files there have been.
    pub numbered: u64,
    pub runs: Vec<Run>,
    pub(super) merges: Vec<Merge>,
    /// How many pages each shelf's file of bodies has.
    pub bodies: BTreeMap<Time, u64>,
}

impl Layout {
    /// Every run, with the key up to which it has been merged into another.
    pub fn all_runs(&self) -> impl Iterator<Item = (Option<KeyId>, &Run)> {
        let merging = self
            .merges
            .iter()
            .flat_map(|merge| merge.inputs.iter().map(|input| (merge.after, input)).chain([(None, &merge.output)]));
        self.runs.iter().map(|run| (None, run)).chain(merging)
    }

    pub fn keys_files(&self) -> impl Iterator<Item = &KeysMeta> {
        self.all_runs().flat_map(|(_, run)| run)
    }

    /// Every file, and how many pages it has.
    pub fn files(&self) -> impl Iterator<Item = (FileId, u64)> {
        let keys = self.keys_files().map(|meta| (FileId::Keys(meta.number), meta.pages));
        keys.chain(self.bodies.iter().map(|(due, pages)| (FileId::Bodies(*due), *pages)))
    }

    /// Leaves out the files that hold nothing of use at `now`.
    pub fn expire(&mut self, now: Time) {
        self.bodies.retain(|due, _| now < *due);
        let merging = self.merges.iter_mut().flat_map(|merge| merge.inputs.iter_mut().chain([&mut merge.output]));
        self.runs.iter_mut().chain(merging).for_each(|run| run.retain(|meta| now < meta.gone_at));
        self.runs.retain(|run| !run.is_empty());
    }
}
