//! `onceward dev`: a cluster to try the product on, with nothing to set up.
//!
//! It runs three `onceward serve` processes in front of the `demo` API. `layout` chooses their ports and writes their
//! files, a `supervisor` starts each again when it is killed, and `playground` serves a page that pays and kills nodes.

pub(crate) mod command;
mod layout;
mod playground;
mod supervisor;

pub(crate) use self::layout::DevArgs;
