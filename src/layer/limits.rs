//! The bounds on runs and on buffered bytes, and how callers and routes share them.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use http::request::Parts;

use super::shares::{Budget, Party, Share};
use crate::http::headers::original_uri;
use crate::problem::{Code, Problem};
use crate::record::Caller;

// How many times what is free each may hold. So alone, a caller can have half of the runs on one route, a caller or
// a route three quarters of them, and a caller four fifths of the buffer memory.
const CALLER_ON_ROUTE: u8 = 1;
const CALLER_OR_ROUTE: u8 = 3;
const CALLERS_BYTES: u8 = 4;

/// The segments of a path that tell one route from another, where no template does.
const TELLING_SEGMENTS: usize = 4;

#[derive(Clone)]
pub(super) struct Limits {
    runs: Arc<Budget>,
    bytes: Arc<Budget>,
}

/// A request's route, as far as it can be told.
struct RouteOf<'a> {
    request: &'a Parts,
    template: &'a str,
}

impl Hash for RouteOf<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.request.method.hash(state);
        if self.template.starts_with('/') && !self.template.contains("{*") {
            return self.template.hash(state);
        }
        // A segment with a digit is taken for an id.
        for segment in original_uri(self.request).path().split('/').skip(1).take(TELLING_SEGMENTS) {
            if segment.bytes().any(|byte| byte.is_ascii_digit()) { "" } else { segment }.hash(state);
        }
    }
}

impl Limits {
    pub(super) fn new(runs: usize, buffer_memory: u64) -> Self {
        Self { runs: Budget::new(runs as u64), bytes: Budget::new(buffer_memory) }
    }

    /// An empty share of the buffer memory.
    pub(super) fn buffers(&self, caller: Caller) -> Share {
        self.bytes.share([self.bytes.party(caller, CALLERS_BYTES)])
    }

    /// A place for the run of a request with a key.
    pub(super) fn run(&self, request: &Parts, template: &str, caller: Caller) -> Result<Share, Problem> {
        let (runs, route) = (&self.runs, RouteOf { request, template });
        let pair = runs.party((&route, caller), CALLER_ON_ROUTE);
        self.one_run([pair, runs.party(route, CALLER_OR_ROUTE), runs.party(caller, CALLER_OR_ROUTE)])
    }

    /// A place for a request without a key, which takes a connection to the upstream too.
    pub(super) fn unkeyed(&self, request: &Parts, template: &str) -> Result<Share, Problem> {
        self.one_run([self.runs.party(RouteOf { request, template }, CALLER_OR_ROUTE)])
    }

    fn one_run<const N: usize>(&self, parties: [Party; N]) -> Result<Share, Problem> {
        let mut share = self.runs.share(parties);
        let detail = "Too many requests are running on this route, or for this caller. This one did not run. Retry.";
        if share.grow(1) { Ok(share) } else { Err(Problem::new(Code::Overloaded, detail)) }
    }
}

pub(super) fn out_of_buffers() -> Problem {
    Problem::new(Code::Overloaded, "Too many bodies are being held for this caller, or for all. Retry shortly.")
}
