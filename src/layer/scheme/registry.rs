//! Puts this node's scheme on the cluster's list if that is safe, and keeps a copy of the list.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use tokio::time::{Instant, sleep};

use super::description::{Description, Verifier};
use super::parsed::Scheme;
use crate::problem::{Code, Problem};
use crate::record::{ListVersion, Millis, SchemeAction, SchemeId, SchemeList, SchemeStatus};
use crate::setting::ConfigError;
use crate::store::{Error, Store};

/// A scheme that no claim has named for this long is taken to be on no node any more.
const QUIET: Millis = Millis(5000);

const OTHER_SERVICE: &str = "If they belong to another API on this cluster, give each API a `service` name of its own";

/// The cluster's list, as this node last saw it.
#[derive(Default)]
pub(crate) struct View {
    pub version: ListVersion,
    /// The other schemes of this node's group.
    pub others: Vec<Scheme>,
    /// One of them can't be read, as when a later release wrote it.
    pub has_unreadable: bool,
}

pub(crate) struct Registry {
    store: Store,
    own: Arc<Scheme>,
    of_format_1: Vec<Description>,
    view: RwLock<Arc<View>>,
    /// Held while the list is fetched. It keeps the last failure, and when that came.
    fetching: tokio::sync::Mutex<Option<(Instant, RegisterError)>>,
}

#[derive(Clone, thiserror::Error, Debug)]
enum RegisterError {
    #[error("`caller`, `tenant` or `ignore` can't change while the store can't say which keys are in use: {0}")]
    Store(#[from] Error),
    #[error("{0}")]
    Unsafe(String),
    /// It may be safe in a moment.
    #[error("{0}")]
    TooSoon(String),
}

fn is_listed(list: &SchemeList, id: SchemeId) -> bool {
    list.schemes.iter().any(|status| status.id == id)
}

fn how_long(status: &SchemeStatus) -> String {
    let left = humantime::format_duration(Duration::from_secs(status.keys_left.0.div_ceil(60_000).max(1) * 60));
    match status.unfinished {
        0 => format!("for {left} more"),
        count => format!("for at least {left} more, and while {count} of them are unfinished"),
    }
}

impl Registry {
    pub(crate) fn new(store: Store, own: Arc<Scheme>, of_format_1: Vec<Description>) -> Arc<Self> {
        Arc::new(Self { store, own, of_format_1, view: RwLock::default(), fetching: <_>::default() })
    }

    pub(crate) fn view(&self) -> Arc<View> {
        self.view.read().clone()
    }

    /// Refuses settings that are an unsafe edit. A node can start without a quorum, and registers once there is one.
    pub(crate) async fn start(self: &Arc<Self>) -> Result<(), ConfigError> {
        let local = self.store.local_schemes();
        let is_edit = |list: &SchemeList| !is_listed(list, self.own.id) && self.others(list).next().is_some();
        if let Some(list) = &local {
            self.adopt(list);
            if is_edit(list) {
                self.check_earlier_keys(list).map_err(|failure| ConfigError(failure.to_string()))?;
            }
        }
        if local.as_ref().is_none_or(is_edit) {
            match self.register().await {
                Err(RegisterError::Store(_)) => {}
                registered => return registered.map_err(|failure| ConfigError(failure.to_string())),
            }
        }
        let registry = Arc::downgrade(self);
        tokio::spawn(async move {
            while let Some(registry) = registry.upgrade()
                && let Err(RegisterError::Store(Error::Unavailable | Error::Overloaded)) = registry.fetch(None).await
            {
                drop(registry);
                sleep(Duration::from_millis(200)).await;
            }
        });
        Ok(())
    }

    /// Registers settings that are about to replace those of `earlier`, or refuses them.
    #[cfg(feature = "gateway")]
    pub(crate) async fn take_over_from(&self, earlier: &Self) -> Result<(), ConfigError> {
        // The keys of format 1 are counted toward the first scheme that registers, which must be the earlier one.
        if let Err(failure @ RegisterError::Store(_)) = earlier.fetch(None).await {
            return Err(ConfigError(failure.to_string()));
        }
        self.register().await.map_err(|failure| ConfigError(failure.to_string()))
    }

    /// What a start with these settings would be refused for, or else warned of. It changes nothing.
    #[cfg(feature = "gateway")]
    pub(crate) async fn preview(&self) -> Result<Vec<String>, ConfigError> {
        let preview = async {
            let list = self.store.schemes(SchemeAction::List).await?;
            if !is_listed(&list, self.own.id) {
                self.check_earlier_keys(&list).and_then(|()| self.check_other_nodes(&list))?;
            }
            Ok(self.dropped_headers(&list))
        };
        preview.await.map_err(|failure: RegisterError| ConfigError(failure.to_string()))
    }

    /// A view that is newer than `stale`. Callers that come together share one fetch.
    pub(crate) async fn refresh(&self, stale: &Arc<View>) -> Result<Arc<View>, Problem> {
        match self.fetch(Some(stale)).await {
            Ok(()) => Ok(self.view()),
            Err(RegisterError::Store(error)) => Err(error.into()),
            Err(_) => {
                let detail = "This node's settings could run a key twice, so it takes none; its log says why. Retry.";
                Err(Problem::new(Code::AuthUnavailable, detail))
            }
        }
    }

    async fn fetch(&self, stale: Option<&Arc<View>>) -> Result<(), RegisterError> {
        let asked = Instant::now();
        let mut failed = self.fetching.lock().await;
        match &*failed {
            _ if stale.is_some_and(|stale| !Arc::ptr_eq(stale, &self.view())) => return Ok(()),
            Some((at, failure)) if *at > asked => return Err(failure.clone()),
            _ => {}
        }
        let registered = self.register().await;
        if let Err(RegisterError::Unsafe(cause) | RegisterError::TooSoon(cause)) = &registered
            && !matches!(*failed, Some((_, RegisterError::Unsafe(_) | RegisterError::TooSoon(_))))
        {
            tracing::error!("requests with a key are refused: {cause}");
        }
        *failed = registered.clone().err().map(|failure| (Instant::now(), failure));
        registered
    }

    /// Fetches the list, and adds this node's scheme if it is not there.
    async fn register(&self) -> Result<(), RegisterError> {
        let patience = Instant::now() + Duration::from(QUIET) + Duration::from_secs(1);
        let mut list = self.store.schemes(SchemeAction::List).await?;
        while !is_listed(&list, self.own.id) {
            match self.check_earlier_keys(&list).and_then(|()| self.check_other_nodes(&list)) {
                Err(RegisterError::TooSoon(_)) if Instant::now() < patience => {
                    sleep(Duration::from_millis(250)).await;
                    list = self.store.schemes(SchemeAction::List).await?;
                }
                checked => {
                    checked?;
                    list = self.add_own(&list).await?;
                }
            }
        }
        self.adopt(&list);
        Ok(())
    }

    async fn add_own(&self, list: &SchemeList) -> Result<SchemeList, RegisterError> {
        let add = |description: &Description, made_unrecorded| {
            let scheme = Box::new(description.stored(&self.own.group));
            self.store.schemes(SchemeAction::Register { scheme, made_unrecorded })
        };
        if is_listed(list, SchemeId::UNRECORDED) && self.others(list).next().is_none() {
            for description in &self.of_format_1 {
                add(description, true).await?;
            }
        }
        let list = add(&self.own.description, false).await?;
        if !is_listed(&list, self.own.id) {
            let cause = "the cluster has as many schemes as it can keep; retire one with `onceward schemes retire`";
            return Err(RegisterError::Unsafe(cause.to_owned()));
        }
        self.dropped_headers(&list).iter().for_each(|warning| tracing::warn!("{warning}"));
        Ok(list)
    }

    fn adopt(&self, list: &SchemeList) {
        let (others, unreadable): (Vec<_>, Vec<_>) = self.others(list).map(|(_, it)| it).partition(Result::is_ok);
        let others = others.into_iter().flatten().collect();
        *self.view.write() = Arc::new(View { version: list.version, others, has_unreadable: !unreadable.is_empty() });
    }

    /// The other schemes of this node's group.
    fn others<'a>(
        &self,
        list: &'a SchemeList,
    ) -> impl Iterator<Item = (&'a SchemeStatus, Result<Scheme, ConfigError>)> {
        let in_group = list.schemes.iter().filter(|it| it.id != self.own.id && it.scheme.group == self.own.group);
        let read = in_group.map(|status| (status, Scheme::from_stored(&status.scheme)));
        // Another layer of this application, whose callers this one can't name, serves other routes.
        read.filter(|(status, scheme)| {
            !(self.store.is_using_scheme(status.id) && scheme.as_ref().is_ok_and(|it| self.lacks(it).is_some()))
        })
    }

    /// What this node would need in order to name callers as `other` does.
    fn lacks(&self, other: &Scheme) -> Option<Verifier> {
        Verifier::ALL.into_iter().find(|it| other.description.uses(*it) && !self.own.description.has(*it))
    }

    /// Whether this node can find every key that is in use.
    fn check_earlier_keys(&self, list: &SchemeList) -> Result<(), RegisterError> {
        for (status, other) in self.others(list).filter(|(status, _)| status.has_keys()) {
            let (id, span) = (status.id, how_long(status));
            let retire = format!("`onceward schemes retire {id}` gives those keys up, and lets them run again");
            let other = other.map_err(|error| {
                RegisterError::Unsafe(format!(
                    "this release can't read the scheme {id}, which has keys {span}: {error}. {retire}"
                ))
            })?;
            if let Some(missing) = self.lacks(&other) {
                return Err(RegisterError::Unsafe(format!(
                    "keys that are in use were made under other settings, and a retry of one would run again. Keep {} \
                     {span}; `caller` need not list it. {OTHER_SERVICE}. {retire}",
                    missing.setting()
                )));
            }
        }
        Ok(())
    }

    /// Whether the nodes that still have other settings could find this node's keys. A token they can read unverified.
    fn check_other_nodes(&self, list: &SchemeList) -> Result<(), RegisterError> {
        let in_use = self.others(list).filter(|(status, _)| {
            status.idle.is_some_and(|idle| idle < QUIET) && !self.store.is_using_scheme(status.id)
        });
        for other in in_use.filter_map(|(_, other)| other.ok()) {
            let is_missing = |it: &Verifier| self.own.description.uses(*it) && !other.description.has(*it);
            if let Some(missing) = [Verifier::AuthUrl, Verifier::Closure].into_iter().find(is_missing) {
                return Err(RegisterError::TooSoon(format!(
                    "requests are being served under settings that could not find the keys of these. First give every \
                     node {}, without changing `caller`; then change `caller`. {OTHER_SERVICE}",
                    missing.setting()
                )));
            }
        }
        Ok(())
    }

    /// A header that is no longer a source may be one that clients can now set.
    fn dropped_headers(&self, list: &SchemeList) -> Vec<String> {
        let mut warnings = Vec::new();
        for (status, other) in self.others(list).filter(|(status, _)| status.has_keys()) {
            let is_dropped =
                |name: &&str| name.starts_with("header:") && !self.own.description.sources().any(|it| it == *name);
            if let Some(source) = other.as_ref().ok().and_then(|other| other.description.sources().find(is_dropped)) {
                warnings.push(format!(
                    "earlier keys are still found by `{source}`, {}, though these settings have dropped it. If clients \
                     can set that header, run `onceward schemes retire {}`",
                    how_long(status),
                    status.id
                ));
            }
        }
        warnings
    }
}
