//! Keeps keys valid through edits of the settings.
//!
//! A scheme is the part of the settings that decides what a request hashes to: `caller`, `tenant`, `ignore`, and what
//! names the caller in a token or in the auth endpoint's answer. After an edit of those, a retry hashes to something
//! other than its first try did, and would run again.
//!
//! So the cluster lists every scheme that still has keys (`record::scheme`), and `layer::hashes` works a request out
//! under each.
//!
//! `description` is a scheme as the cluster keeps it, `parsed` is one ready for use, and `registry` keeps this node's
//! copy of the list.

mod description;
mod parsed;
mod registry;

pub(crate) use self::description::Description;
pub(crate) use self::parsed::Scheme;
pub(crate) use self::registry::{Registry, View};
