//! How a request with a key is run: a route's settings, with all that it inherits filled in.

use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;

use super::route::Route;
use crate::record::OnUnknown;
use crate::setting::{ConfigError, LONGEST};
use crate::store::ClaimOptions;

pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
pub(crate) const DEFAULT_MAX_REQUEST: u64 = 10 << 20;

/// The settings that one route gives, or several that match one request.
#[derive(Clone, Default)]
pub(super) struct PartialPolicy {
    lease: Option<Duration>,
    timeout: Option<Duration>,
    retention: Option<Duration>,
    on_unknown: Option<OnUnknown>,
    release_on: Option<Arc<[u16]>>,
    store_body: Option<bool>,
    max_request: Option<u64>,
}

impl PartialPolicy {
    pub(super) fn new(route: &Route, buffer_memory: u64) -> Result<Self, ConfigError> {
        let Route { lease, timeout, retention, on_unknown, store_body, max_request, .. } = *route;
        if let Some(status) = route.release_on.iter().flatten().find(|status| !(200..600).contains(*status)) {
            return Err(ConfigError(format!("release-on: {status} is not a status from 200 to 599")));
        }
        if [lease, retention, timeout].contains(&Some(Duration::ZERO)) {
            return Err(ConfigError("lease, retention and timeout must be above zero".into()));
        }
        if let Some(request) = max_request.filter(|request| *request > buffer_memory) {
            let (request, memory) = (ByteSize(request), ByteSize(buffer_memory));
            return Err(ConfigError(format!("max-request ({request}) is more than buffer-memory ({memory}) can hold")));
        }
        // What is safe to release depends on `on-unknown`, so a route that sets that starts afresh.
        let release_on = route.release_on.as_deref().or(on_unknown.map(|_| &[][..])).map(Arc::from);
        Ok(Self { lease, timeout, retention, on_unknown, release_on, store_body, max_request })
    }

    /// Takes what it lacks from a wider route.
    pub(super) fn inherit(self, wider: &Self) -> Self {
        Self {
            lease: self.lease.or(wider.lease),
            timeout: self.timeout.or(wider.timeout),
            retention: self.retention.or(wider.retention),
            on_unknown: self.on_unknown.or(wider.on_unknown),
            release_on: self.release_on.or_else(|| wider.release_on.clone()),
            store_body: self.store_body.or(wider.store_body),
            max_request: self.max_request.or(wider.max_request),
        }
    }
}

pub(crate) struct Policy {
    pub lease: Option<Duration>,
    pub retention: Option<Duration>,
    pub timeout: Duration,
    pub on_unknown: OnUnknown,
    pub release_on: Arc<[u16]>,
    pub store_body: bool,
    pub max_request: u64,
}

impl From<PartialPolicy> for Policy {
    fn from(given: PartialPolicy) -> Self {
        Self {
            lease: given.lease,
            retention: given.retention,
            timeout: given.timeout.unwrap_or(DEFAULT_TIMEOUT).min(LONGEST),
            on_unknown: given.on_unknown.unwrap_or_default(),
            release_on: given.release_on.unwrap_or_default(),
            store_body: given.store_body.unwrap_or(true),
            max_request: given.max_request.unwrap_or(DEFAULT_MAX_REQUEST),
        }
    }
}

impl Policy {
    /// For a request that the upstream may take for `other`'s route: whatever that route guards against still holds.
    pub(super) fn and_as_careful_as(mut self, other: Self) -> Self {
        if other.on_unknown == OnUnknown::Hold {
            self.on_unknown = OnUnknown::Hold;
            self.release_on = self.release_on.iter().copied().filter(|it| other.release_on.contains(it)).collect();
        }
        self.store_body &= other.store_body;
        self.lease = self.lease.max(other.lease);
        self.retention = self.retention.max(other.retention);
        self
    }

    pub(crate) fn claim_options(&self, wait: Duration) -> ClaimOptions {
        let Self { lease, retention, on_unknown, timeout, .. } = *self;
        ClaimOptions { lease, retention, on_unknown, wait, timeout: Some(timeout) }
    }
}
