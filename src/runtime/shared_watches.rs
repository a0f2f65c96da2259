//! Watches that wake Objects, claims or composites when something that they depend on changes.
//!
//! There is one watch for each config and kind, for as long as any key of the queue needs it. The
//! watches carry only metadata, and keep no objects.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::hash::Hash;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::StreamExt;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::{Priority, Queue};
use crate::api::selector::Labels;
use crate::api::{Account, Key, Kind, TargetId};
use crate::client::watch::{Detail, RawObject, WatchEvent, WatchScope, watch};
use crate::client::{RequestError, Session};

/// One kind in one cluster.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct WatchedKind {
    /// The config that leads to the cluster, or `None` for the hub.
    pub config: Option<TargetId>,
    pub kind: Kind,
    /// For a watch as an account, which may have only a Role: it, and the one namespace to watch.
    pub within: Option<(Account, String)>,
}

impl WatchedKind {
    pub fn on_hub(kind: &Kind) -> Self {
        Self {
            config: None,
            kind: kind.clone(),
            within: None,
        }
    }
}

/// The objects of a kind that matter to a key.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Which {
    Named(Key),
    /// Those with these labels in this namespace, or in any if that is empty.
    Labelled(String, Labels),
}

/// The key of a queue.
pub trait QueueKey: Clone + Eq + Hash + Display + Send + Sync + 'static {}

impl<K: Clone + Eq + Hash + Display + Send + Sync + 'static> QueueKey for K {}

/// Objects whose changes should wake a key.
pub struct Interest {
    pub channel: WatchedKind,
    pub which: Which,
    /// The session to watch through. `None` if a mirror follows the kind already, and reports to
    /// [`SharedWatches::notify`].
    pub session: Option<Arc<Session>>,
}

#[derive(Clone)]
pub struct SharedWatches<K>(Arc<WatchRegistry<K>>);

struct WatchRegistry<K> {
    queue: Arc<Queue<K>>,
    state: Mutex<RegistryState<K>>,
}

struct RegistryState<K> {
    watches: HashMap<WatchedKind, SharedWatch<K>>,
    interests: HashMap<K, HashSet<(WatchedKind, Which)>>,
}

struct SharedWatch<K> {
    /// The keys to wake, by the objects that matter to them.
    listeners: HashMap<Which, HashSet<K>>,
    /// The entries of `listeners` that select by labels, and so must be tried for every change.
    labelled: HashSet<Which>,
    /// `None` if a mirror follows the kind.
    task: Option<WatchTask>,
    /// Why it does not work at present.
    failure: Option<RequestError>,
}

struct WatchTask {
    session: Arc<Session>,
    _handle: AbortOnDropHandle<()>,
}

impl<K: QueueKey> SharedWatches<K> {
    pub fn new(queue: Arc<Queue<K>>) -> Self {
        let state = Mutex::new(RegistryState {
            watches: HashMap::new(),
            interests: HashMap::new(),
        });
        Self(Arc::new(WatchRegistry { queue, state }))
    }

    /// Replaces the interests of `listener`. Returns whether any is new, in which case a change
    /// may have been missed.
    pub fn set(&self, listener: &K, interests: Vec<Interest>) -> bool {
        let mut state = self.0.state.lock();
        let old = state.interests.remove(listener).unwrap_or_default();
        let mut new = HashSet::new();
        for interest in interests {
            let shared = state
                .watches
                .entry(interest.channel.clone())
                .or_insert_with(SharedWatch::new);
            shared.add_listener(&interest.which, listener);
            if let Some(session) = interest.session
                && !shared.runs_on(&session)
            {
                shared.task = Some(self.spawn(&interest.channel, session));
            }
            new.insert((interest.channel, interest.which));
        }
        for (kind, which) in old.difference(&new) {
            let Some(shared) = state.watches.get_mut(kind) else {
                continue;
            };
            shared.remove_listener(which, listener);
            if shared.listeners.is_empty() {
                state.watches.remove(kind);
            }
        }
        let has_grown = !new.is_subset(&old);
        if !new.is_empty() {
            state.interests.insert(listener.clone(), new);
        }
        has_grown
    }

    /// Why the kind cannot be watched, or `None` if nothing is known to be wrong.
    pub fn trouble(&self, kind: &WatchedKind) -> Option<String> {
        let state = self.0.state.lock();
        let failure = state.watches.get(kind)?.failure.as_ref()?;
        Some(failure.to_string())
    }

    /// Reports a change that a mirror of the hub has seen.
    pub fn notify(&self, kind: &Kind, object: &Key) {
        self.0
            .object_changed(&WatchedKind::on_hub(kind), object, Labels::new);
    }

    /// Like [`Self::notify`], for the keys that name the object. Further changes within `delay`
    /// share their pass.
    pub fn notify_within(&self, kind: &Kind, object: &Key, delay: Duration) {
        let state = self.0.state.lock();
        let shared = state.watches.get(&WatchedKind::on_hub(kind));
        let listeners = shared.and_then(|it| it.listeners.get(&Which::Named(object.clone())));
        for listener in listeners.into_iter().flatten() {
            self.0.queue.wake_within(listener.clone(), delay);
        }
    }

    /// Reports that a mirror of the hub has listed its kind.
    pub fn notify_listed(&self, kind: &Kind) {
        self.0.listed(&WatchedKind::on_hub(kind));
    }

    fn spawn(&self, kind: &WatchedKind, session: Arc<Session>) -> WatchTask {
        let task = follow(Arc::downgrade(&self.0), kind.clone(), Arc::clone(&session));
        WatchTask {
            session,
            _handle: AbortOnDropHandle::new(tokio::spawn(task)),
        }
    }
}

impl<K: QueueKey> SharedWatch<K> {
    fn new() -> Self {
        Self {
            listeners: HashMap::new(),
            labelled: HashSet::new(),
            task: None,
            failure: None,
        }
    }

    fn runs_on(&self, session: &Arc<Session>) -> bool {
        let task = self.task.as_ref();
        task.is_some_and(|task| task.session.client.is_same_as(&session.client))
    }

    fn add_listener(&mut self, which: &Which, listener: &K) {
        if matches!(which, Which::Labelled(..)) {
            self.labelled.insert(which.clone());
        }
        let listeners = self.listeners.entry(which.clone()).or_default();
        listeners.insert(listener.clone());
    }

    fn remove_listener(&mut self, which: &Which, listener: &K) {
        let Some(listeners) = self.listeners.get_mut(which) else {
            return;
        };
        listeners.remove(listener);
        if listeners.is_empty() {
            self.listeners.remove(which);
            self.labelled.remove(which);
        }
    }
}

impl<K: QueueKey> WatchRegistry<K> {
    /// Wakes the keys to which the object matters. Its labels are decoded only if one needs them.
    fn object_changed(&self, kind: &WatchedKind, object: &Key, labels: impl FnOnce() -> Labels) {
        let state = self.state.lock();
        let Some(shared) = state.watches.get(kind) else {
            return;
        };
        let wake = |which: &Which| {
            for listener in shared.listeners.get(which).into_iter().flatten() {
                self.queue.wake(listener.clone(), Priority::Urgent);
            }
        };
        let labels = LazyCell::new(labels);
        for which in &shared.labelled {
            if let Which::Labelled(namespace, wanted) = which
                && (namespace.is_empty() || *namespace == object.namespace)
                && wanted
                    .iter()
                    .all(|(key, value)| labels.get(key) == Some(value))
            {
                wake(which);
            }
        }
        wake(&Which::Named(object.clone()));
    }

    /// A list does not show what was deleted before it, so every listener is woken.
    fn listed(&self, kind: &WatchedKind) {
        if let Some(shared) = self.state.lock().watches.get_mut(kind) {
            shared.failure = None;
            self.wake_all(shared);
        }
    }

    /// Only the first failure in a row is kept, and wakes the listeners.
    fn failed(&self, kind: &WatchedKind, error: RequestError) {
        if let Some(shared) = self.state.lock().watches.get_mut(kind)
            && shared.failure.is_none()
        {
            shared.failure = Some(error);
            self.wake_all(shared);
        }
    }

    fn wake_all(&self, shared: &SharedWatch<K>) {
        for listener in shared.listeners.values().flatten() {
            self.queue.wake(listener.clone(), Priority::Normal);
        }
    }
}

async fn follow<K: QueueKey>(
    registry: Weak<WatchRegistry<K>>,
    kind: WatchedKind,
    session: Arc<Session>,
) {
    let scope = WatchScope {
        namespace: kind.within.as_ref().map_or("", |(_, namespace)| namespace),
        labels: "",
        name: "",
        detail: Detail::Metadata,
    };
    let mut events = pin!(watch(&session.client, &kind.kind, scope));
    while let Some(event) = events.next().await {
        let Some(registry) = registry.upgrade() else {
            return;
        };
        match event {
            Ok(WatchEvent::Apply(object) | WatchEvent::Delete(object)) => {
                registry.object_changed(&kind, &object.key(), || labels_of(&object));
            }
            Ok(WatchEvent::InitDone) => registry.listed(&kind),
            Err(error) if is_lasting(&error) => registry.failed(&kind, error),
            Ok(WatchEvent::Init | WatchEvent::InitApply(_)) | Err(_) => {}
        }
    }
}

/// Whether the kind may not or cannot be watched. Any other failure passes by itself, or shows in
/// the config's condition.
fn is_lasting(error: &RequestError) -> bool {
    matches!(error.code(), Some(403..=405)) || error.is_past_a_limit()
}

fn labels_of(object: &RawObject) -> Labels {
    let metadata = object.metadata().unwrap_or_default();
    metadata.labels.unwrap_or_default()
}
