//! The counters of one store handle. No label is a key or a caller.

use foldhash::HashMap;
use parking_lot::RwLock;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

pub(crate) struct Metrics {
    /// By route template and outcome.
    pub requests: Family<[(&'static str, String); 2], Counter>,
    /// The same counters, found without building their labels.
    by_route: RwLock<HashMap<Box<str>, Vec<(&'static str, Counter)>>>,
    pub granted: Counter,
    pub replayed: Counter,
    pub in_flight: Counter,
    pub refused: Counter,
    pub unavailable: Counter,
    pub leader_changes: Counter,
    pub commit_seconds: Histogram,
    pub sync_seconds: Histogram,
}

impl Default for Metrics {
    fn default() -> Self {
        let seconds = || Histogram::new(exponential_buckets(0.000_125, 2.0, 16));
        Self {
            requests: Family::default(),
            by_route: RwLock::default(),
            granted: Counter::default(),
            replayed: Counter::default(),
            in_flight: Counter::default(),
            refused: Counter::default(),
            unavailable: Counter::default(),
            leader_changes: Counter::default(),
            commit_seconds: seconds(),
            sync_seconds: seconds(),
        }
    }
}

impl Metrics {
    /// Counts an HTTP request. `route` is a template from the settings, never a path from a client.
    pub fn count_request(&self, route: &str, outcome: &'static str) {
        if let Some(counters) = self.by_route.read().get(route)
            && let Some((_, counter)) = counters.iter().find(|(known, _)| *known == outcome)
        {
            counter.inc();
            return;
        }
        // The encoder writes a label's value as it is given.
        let label = route.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        let counter = self.requests.get_or_create_owned(&[("route", label), ("outcome", outcome.to_owned())]);
        counter.inc();
        self.by_route.write().entry(route.into()).or_default().push((outcome, counter));
    }
}
