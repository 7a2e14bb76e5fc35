//! The counters of one store handle. No label is a key or a caller.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::RwLock;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

type Outcomes = Vec<(&'static str, Counter)>;

#[derive(Default)]
pub(crate) struct Metrics {
    /// By route template and outcome.
    pub requests: Family<[(&'static str, String); 2], Counter>,
    /// The same counters, found without building their labels.
    by_route: RwLock<HashMap<Box<str>, Outcomes>>,
    pub granted: Counter,
    pub replayed: Counter,
    pub in_flight: Counter,
    pub refused: Counter,
    pub unavailable: Counter,
    pub leader_changes: Counter,
    pub commits: Timing,
    pub syncs: Timing,
}

/// How long something takes. The histogram keeps its own totals private, and the status needs them.
#[derive(Clone)]
pub(crate) struct Timing {
    pub histogram: Histogram,
    pub count: Counter,
    pub seconds: Counter<f64, AtomicU64>,
}

impl Default for Timing {
    fn default() -> Self {
        let histogram = Histogram::new(exponential_buckets(0.000_125, 2.0, 16));
        Self { histogram, count: Counter::default(), seconds: Counter::default() }
    }
}

impl Timing {
    pub fn observe(&self, took: Duration) {
        self.histogram.observe(took.as_secs_f64());
        self.count.inc();
        self.seconds.inc_by(took.as_secs_f64());
    }
}

impl Metrics {
    /// The claims that this node answered, by outcome.
    pub fn claims(&self) -> [(&'static str, &Counter); 5] {
        [
            ("granted", &self.granted),
            ("replayed", &self.replayed),
            ("in_flight", &self.in_flight),
            ("refused", &self.refused),
            ("unavailable", &self.unavailable),
        ]
    }

    /// Counts an HTTP request. `route` is a template from the settings, never a path from a client.
    pub fn count_request(&self, route: &str, outcome: &'static str) {
        if let Some(counters) = self.by_route.read().get(route)
            && let Some((_, counter)) = counters.iter().find(|(known, _)| *known == outcome)
        {
            counter.inc();
            return;
        }
        let counter =
            self.requests.get_or_create_owned(&[("route", route.to_owned()), ("outcome", outcome.to_owned())]);
        counter.inc();
        self.by_route.write().entry(route.into()).or_default().push((outcome, counter));
    }
}
