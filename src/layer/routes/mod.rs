//! Finds whether a request needs a key, and the settings of its route.
//!
//! Routes come from the configuration (`route`) and from an OpenAPI document (`openapi`). `lookup` matches a request
//! against them, and finds its level (a key is required, optional or off) and its `policy` (how it is run).
//! `layer::service` calls it for every request.
//!
//! We can't know how the upstream reads a path: frameworks differ on letter case, escapes, dot segments and more. So
//! a path is looked up in each way that it could be read (`template`), and the strictest answer stands.

mod lookup;
mod openapi;
mod policy;
pub(crate) mod route;
mod table;
mod template;
mod tree;
mod trie;

pub(crate) use self::lookup::Routes;
pub(crate) use self::openapi::Document;
pub(crate) use self::policy::{DEFAULT_MAX_REQUEST, DEFAULT_TIMEOUT, Policy};
pub use self::route::{Level, Route};
pub use self::table::RouteTable;
pub(crate) use self::template::Template;
pub(crate) use self::trie::Trie;
