//! The library as an application uses it: members in this process, the store handles, and the store API.

#[path = "../harness/mod.rs"]
mod harness;

mod api;
mod claims;
mod examples;
mod formats;
mod membership;
mod node;
mod once;
mod remote;
