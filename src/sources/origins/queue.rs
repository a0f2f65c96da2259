//! The daemon's fetches. A set's pass subscribes to its origins and takes what has been found so
//! far. The sets of one namespace that have an equal origin share its checks.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{FetchError, Fetched, Known, Origin, Origins, read_secret};
use crate::api::Key;
use crate::client::limits;
use crate::runtime::{Backoff, Hub, Next, Priority, Queue};
use crate::telemetry::metrics;

/// What one source of a set wants of its origin.
pub struct Subscription {
    pub name: String,
    pub origin: Origin,
    pub interval: Duration,
    /// What the set has stored, if that satisfies the origin.
    pub pinned: Option<Fetched>,
    /// The set has been told to refresh since it stored that.
    pub is_stale: bool,
    /// A change of either is checked at once.
    pub refresh_token: Option<String>,
    pub credentials_version: Option<String>,
}

/// What the checks have found since the subscription began or changed.
#[derive(Default)]
pub struct Findings {
    /// Of the last check that succeeded.
    pub newest: Option<Fetched>,
    /// `None` until a check has ended.
    pub last_check: Option<Result<(), FetchError>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct OriginKey {
    namespace: String,
    origin: Arc<Origin>,
}

impl fmt::Display for OriginKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Origin { kind, url, .. } = &*self.origin;
        write!(f, "{} {} for {}", kind.word(), url.site, self.namespace)
    }
}

pub struct OriginQueue {
    origins: Origins,
    hub: Arc<Hub>,
    queue: Arc<Queue<OriginKey>>,
    /// The queue of the sets that are woken when a check ends.
    set_queue: Arc<Queue<Key>>,
    state: Mutex<QueueState>,
}

#[derive(Default)]
struct QueueState {
    followed: HashMap<OriginKey, FollowedOrigin>,
    /// Each set's origins, with the name of the source.
    by_set: HashMap<Key, Vec<(OriginKey, String)>>,
}

#[derive(Default)]
struct FollowedOrigin {
    /// By set and source.
    subscribers: BTreeMap<(Key, String), Subscriber>,
    /// Both with the time at which their check began.
    newest: Option<(Instant, Fetched)>,
    last_check: Option<(Instant, Result<(), FetchError>)>,
}

struct Subscriber {
    subscription: Subscription,
    /// An earlier check has not taken its pin, its credentials or its refresh into account.
    since: Option<Instant>,
    awaits_refresh: bool,
}

impl Subscription {
    fn needs_checks(&self) -> bool {
        !self.origin.is_fixed() || self.pinned.is_none() || self.is_stale
    }
}

impl Subscriber {
    fn accepts(&self, began: Instant) -> bool {
        self.since.is_none_or(|since| began >= since)
    }
}

impl FollowedOrigin {
    /// Also returns how soon the origin must be checked, if the subscription has changed that.
    fn subscribe(&mut self, set: &Key, new: Subscription) -> (Findings, Option<Duration>) {
        let id = (set.clone(), new.name.clone());
        let before = self.subscribers.remove(&id);
        let old = before.as_ref().map(|before| &before.subscription);
        let is_refresh = old.map_or(new.is_stale, |old| {
            new.refresh_token.is_some() && old.refresh_token != new.refresh_token
        });
        let needs_own_check = match old {
            Some(old) => !old.needs_checks() || old.credentials_version != new.credentials_version,
            None => new.pinned.is_some() || !matches!(self.last_check, None | Some((_, Ok(())))),
        };
        let is_outdated = is_refresh || needs_own_check;
        let due = if !new.needs_checks() {
            None
        } else if is_outdated || (old.is_none() && self.last_check.is_none()) {
            Some(Duration::ZERO)
        } else {
            let has_new_interval = old.is_none_or(|old| old.interval != new.interval);
            (has_new_interval && !new.origin.is_fixed()).then_some(new.interval)
        };
        let subscriber = Subscriber {
            since: (is_outdated.then(Instant::now)).or(before.as_ref().and_then(|it| it.since)),
            awaits_refresh: is_refresh || before.is_some_and(|before| before.awaits_refresh),
            subscription: new,
        };
        let findings = self.findings(&subscriber);
        self.subscribers.insert(id, subscriber);
        (findings, due)
    }

    fn findings(&self, subscriber: &Subscriber) -> Findings {
        if !subscriber.subscription.needs_checks() {
            return Findings {
                newest: None,
                last_check: Some(Ok(())),
            };
        }
        let newest = self.newest.as_ref().filter(|it| subscriber.accepts(it.0));
        let last_check = self
            .last_check
            .as_ref()
            .filter(|it| subscriber.accepts(it.0));
        Findings {
            newest: newest.map(|(_, fetched)| fetched.clone()),
            last_check: last_check.map(|(_, result)| result.clone()),
        }
    }

    fn subscriptions(&self) -> impl Iterator<Item = &Subscription> {
        self.subscribers.values().map(|it| &it.subscription)
    }

    /// `None` if no subscriber needs a check.
    fn known(&self) -> Option<Known> {
        let newest = self.newest.iter().map(|(_, fetched)| fetched);
        let pinned = self.subscriptions().filter_map(|it| it.pinned.as_ref());
        (self.subscriptions().any(Subscription::needs_checks)).then(|| Known {
            fetches: newest.chain(pinned).cloned().collect(),
            is_refresh: self.subscribers.values().any(|it| it.awaits_refresh),
        })
    }

    fn record(&mut self, began: Instant, result: Result<Fetched, FetchError>) {
        let result = result.map(|fetched| {
            self.newest = Some((began, fetched));
            for subscriber in self.subscribers.values_mut() {
                subscriber.awaits_refresh &= !subscriber.accepts(began);
            }
        });
        self.last_check = Some((began, result));
    }
}

impl OriginQueue {
    pub fn new(origins: Origins, hub: Arc<Hub>, set_queue: Arc<Queue<Key>>) -> Arc<Self> {
        Arc::new(Self {
            origins,
            hub,
            queue: Queue::new("addon_set_origins", limits::SLOTS),
            set_queue,
            state: Mutex::default(),
        })
    }

    /// Checks what is subscribed to, until this future is dropped.
    pub async fn run(self: Arc<Self>) {
        let never = CancellationToken::new();
        let check = |key, _| Arc::clone(&self).check(key);
        self.queue.run(&never, check).await;
    }

    /// Makes these all of the set's subscriptions, and returns the findings of each.
    pub fn subscribe(&self, set: &Key, subscriptions: Vec<Subscription>) -> Vec<Findings> {
        let mut state = self.state.lock();
        let mut listed = Vec::new();
        let mut all_findings = Vec::new();
        for subscription in subscriptions {
            let key = OriginKey {
                namespace: set.namespace.clone(),
                origin: subscription.origin.clone().into(),
            };
            listed.push((key.clone(), subscription.name.clone()));
            let followed = state.followed.entry(key.clone()).or_default();
            let (findings, due) = followed.subscribe(set, subscription);
            match due {
                Some(Duration::ZERO) => self.queue.wake(key, Priority::Urgent),
                Some(delay) => self.queue.wake_within(key, delay),
                None => {}
            }
            all_findings.push(findings);
        }
        let before = state.by_set.remove(set).unwrap_or_default();
        for (key, name) in before.into_iter().filter(|it| !listed.contains(it)) {
            let Some(followed) = state.followed.get_mut(&key) else {
                continue;
            };
            followed.subscribers.remove(&(set.clone(), name));
            if followed.subscribers.is_empty() {
                state.followed.remove(&key);
            }
        }
        if !listed.is_empty() {
            state.by_set.insert(set.clone(), listed);
        }
        all_findings
    }

    async fn check(self: Arc<Self>, key: OriginKey) -> Next {
        let began = Instant::now();
        let known = (self.state.lock().followed.get(&key)).and_then(FollowedOrigin::known);
        let Some(known) = known else {
            return Next::Done;
        };
        let result = match known.fetches.first() {
            Some(fetched) if key.origin.is_fixed() && !known.is_refresh => Ok(fetched.clone()),
            _ => self.fetch(&key, &known).await,
        };
        let next = if result.is_ok() {
            Next::Done
        } else {
            Next::Retry(Backoff::Refused)
        };

        let mut state = self.state.lock();
        let Some(followed) = state.followed.get_mut(&key) else {
            return Next::Done;
        };
        followed.record(began, result);
        for (set, _) in followed.subscribers.keys() {
            self.set_queue.wake(set.clone(), Priority::Normal);
        }
        let interval = followed.subscriptions().map(|it| it.interval).min();
        if let Some(interval) = interval.filter(|_| !key.origin.is_fixed()) {
            self.queue.wake_within(key, interval);
        }
        next
    }

    async fn fetch(&self, key: &OriginKey, known: &Known) -> Result<Fetched, FetchError> {
        let hub = self.hub.client(Priority::Urgent);
        let credentials =
            |name| async move { read_secret(hub, &Key::new(&key.namespace, name)).await };
        let result = self.origins.fetch(&key.origin, known, credentials).await;
        let outcome = match &result {
            Ok(fetched) if known.fetches.iter().any(|it| it.found == fetched.found) => "Unchanged",
            Ok(_) => "Fetched",
            Err(error) => {
                tracing::warn!(%error, "cannot fetch a source");
                error.reason().word()
            }
        };
        let labels = [key.origin.kind.word(), outcome];
        metrics::FETCHES.with_label_values(&labels).inc();
        result
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::outfitter::addon_ledger::SourceVersion;
    use crate::payload::Values;

    fn fetched() -> Fetched {
        Fetched::new(SourceVersion::default(), Values::new())
    }

    fn subscription(version: &str, pinned: Option<Fetched>) -> Subscription {
        let entry = json!({"kind": "Chart", "name": "web", "url": "https://example.org", "version": version});
        Subscription {
            name: "web".into(),
            origin: Origin::of(&serde_json::from_value(entry).unwrap())
                .unwrap()
                .unwrap(),
            interval: Duration::from_mins(1),
            pinned,
            is_stale: false,
            refresh_token: None,
            credentials_version: None,
        }
    }

    #[test]
    fn an_earlier_check_will_do_for_a_new_set_but_could_make_a_pinned_one_step_down() {
        let mut followed = FollowedOrigin::default();
        let earlier = Instant::now().checked_sub(Duration::from_secs(1)).unwrap();
        followed.record(earlier, Ok(fetched()));
        let mut subscribe = |set, pinned| {
            let (findings, due) =
                followed.subscribe(&Key::new("n", set), subscription("1.x", pinned));
            (findings.newest.is_some(), due)
        };
        assert_eq!(subscribe("new", None), (true, Some(Duration::from_mins(1))));
        assert_eq!(
            subscribe("pinned", Some(fetched())),
            (false, Some(Duration::ZERO))
        );
        assert_eq!(subscribe("pinned", Some(fetched())), (false, None));
    }

    #[test]
    fn an_exact_version_is_fetched_again_only_once_its_stored_content_is_lost() {
        let mut followed = FollowedOrigin::default();
        let mut due = |pinned| {
            followed
                .subscribe(&Key::new("n", "s"), subscription("1.0.0", pinned))
                .1
        };
        assert_eq!(due(Some(fetched())), None);
        assert_eq!(due(None), Some(Duration::ZERO));
    }
}
