//! Shared watches that wake Objects, claims or composites: one for each config and kind, for as long as one of them
//! needs it. They carry only metadata, and hold nothing.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::hash::Hash;
use std::pin::pin;
use std::sync::{Arc, Weak};

use futures::StreamExt;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::{Priority, Queue};
use crate::api::selector::Labels;
use crate::api::{Key, Kind, TargetId};
use crate::client::Session;
use crate::client::watch::{Detail, WatchEvent, WatchScope, watch};

/// One kind in the cluster of one config, or on the hub.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct WatchedKind {
    pub config: Option<TargetId>,
    pub kind: Kind,
}

/// The resources of a kind that matter.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Which {
    Named(Key),
    /// Those with these labels in this namespace, or in any if that is empty.
    Labelled(String, Labels),
}

/// What may be a listener: the key of a queue.
pub trait QueueKey: Clone + Eq + Hash + Display + Send + Sync + 'static {}

impl<K: Clone + Eq + Hash + Display + Send + Sync + 'static> QueueKey for K {}

pub struct Interest {
    pub channel: WatchedKind,
    pub which: Which,
    /// `None` if a mirror follows the kind already, and reports to [`SharedWatches::notify`].
    pub session: Option<Arc<Session>>,
}

pub struct SharedWatches<K>(Arc<Registry<K>>);

struct Registry<K> {
    queue: Arc<Queue<K>>,
    state: Mutex<State<K>>,
}

struct State<K> {
    channels: HashMap<WatchedKind, Open<K>>,
    interests: HashMap<K, HashSet<(WatchedKind, Which)>>,
}

struct Open<K> {
    /// Who is interested in each resource.
    listeners: HashMap<Which, HashSet<K>>,
    /// The keys of `listeners` that go by labels.
    labelled: HashSet<Which>,
    /// The credentials that it runs on, and its task.
    running: Option<(Arc<Session>, AbortOnDropHandle<()>)>,
    /// Why it does not work at present.
    trouble: Option<String>,
}

impl<K: QueueKey> SharedWatches<K> {
    pub fn new(queue: Arc<Queue<K>>) -> Self {
        Self(Arc::new(Registry {
            queue,
            state: State {
                channels: HashMap::new(),
                interests: HashMap::new(),
            }
            .into(),
        }))
    }

    /// Replaces the interests of `object`. Says whether any is new, in which case a change may have been missed.
    pub fn set(&self, object: &K, interests: Vec<Interest>) -> bool {
        let mut state = self.0.state.lock();
        let old = state.interests.remove(object).unwrap_or_default();
        let mut new = HashSet::new();
        for Interest {
            channel,
            which: resource,
            session,
        } in interests
        {
            let open = state
                .channels
                .entry(channel.clone())
                .or_insert_with(Open::new);
            if matches!(resource, Which::Labelled(..)) {
                open.labelled.insert(resource.clone());
            }
            open.listeners
                .entry(resource.clone())
                .or_default()
                .insert(object.clone());
            let is_current = |session: &Arc<Session>| {
                open.running
                    .as_ref()
                    .is_some_and(|(it, _)| Arc::ptr_eq(it, session))
            };
            if let Some(session) = session.filter(|session| !is_current(session)) {
                let task = tokio::spawn(follow(
                    Arc::downgrade(&self.0),
                    channel.clone(),
                    Arc::clone(&session),
                ));
                open.running = Some((session, AbortOnDropHandle::new(task)));
            }
            new.insert((channel, resource));
        }
        for (channel, resource) in old.difference(&new) {
            let Some(open) = state.channels.get_mut(channel) else {
                continue;
            };
            if open
                .listeners
                .get_mut(resource)
                .is_some_and(|objects| objects.remove(object) && objects.is_empty())
            {
                open.listeners.remove(resource);
                open.labelled.remove(resource);
            }
            if open.listeners.is_empty() {
                state.channels.remove(channel);
            }
        }
        let grew = !new.is_subset(&old);
        if !new.is_empty() {
            state.interests.insert(object.clone(), new);
        }
        grew
    }

    /// Why a channel is not being followed, if it is not.
    pub fn trouble(&self, channel: &WatchedKind) -> Option<String> {
        self.0.state.lock().channels.get(channel)?.trouble.clone()
    }

    /// Reports a change that a mirror of the hub has seen.
    pub fn notify(&self, kind: &Kind, resource: &Key) {
        self.0.wake(
            &WatchedKind {
                config: None,
                kind: kind.clone(),
            },
            resource,
            Labels::new,
        );
    }
}

impl<K> Open<K> {
    fn new() -> Self {
        Self {
            listeners: HashMap::new(),
            labelled: HashSet::new(),
            running: None,
            trouble: None,
        }
    }
}

impl<K: QueueKey> Registry<K> {
    fn wake(&self, channel: &WatchedKind, resource: &Key, labels: impl FnOnce() -> Labels) {
        let state = self.state.lock();
        let Some(open) = state.channels.get(channel) else {
            return;
        };
        let (named, labels) = (
            Which::Named(resource.clone()),
            std::cell::LazyCell::new(labels),
        );
        let selects = |which: &&Which| {
            matches!(which, Which::Labelled(namespace, wanted) if (namespace.is_empty() || *namespace == resource.namespace)
                && wanted.iter().all(|(key, value)| labels.get(key) == Some(value)))
        };
        for object in open
            .labelled
            .iter()
            .filter(selects)
            .chain([&named])
            .filter_map(|it| open.listeners.get(it))
            .flatten()
        {
            self.queue.wake(object.clone(), Priority::Urgent);
        }
    }

    /// Wakes every listener after a list, which hides deletions, and when the trouble begins or ends.
    fn report(&self, channel: &WatchedKind, trouble: Option<String>, listed: bool) {
        let mut state = self.state.lock();
        let Some(open) = state.channels.get_mut(channel) else {
            return;
        };
        if listed || open.trouble.is_some() != trouble.is_some() {
            open.trouble = trouble;
            open.listeners
                .values()
                .flatten()
                .for_each(|object| self.queue.wake(object.clone(), Priority::Normal));
        }
    }
}

async fn follow<K: QueueKey>(
    registry: Weak<Registry<K>>,
    channel: WatchedKind,
    session: Arc<Session>,
) {
    let mut events = pin!(watch(
        &session.client,
        &channel.kind,
        WatchScope {
            namespace: "",
            labels: "",
            detail: Detail::Metadata
        }
    ));
    while let Some((event, registry)) = events.next().await.zip(registry.upgrade()) {
        match event {
            Ok(WatchEvent::Apply(item) | WatchEvent::Delete(item)) => {
                registry.wake(&channel, &item.key(), || {
                    item.metadata()
                        .ok()
                        .and_then(|it| it.labels)
                        .unwrap_or_default()
                })
            }
            Ok(WatchEvent::InitDone) => registry.report(&channel, None, true),
            // Anything else passes by itself, or shows in the config's condition.
            Err(error) if matches!(error.code(), Some(403..=405)) || error.is_past_a_limit() => {
                registry.report(&channel, Some(error.to_string()), false);
            }
            Ok(WatchEvent::Init | WatchEvent::InitApply(_)) | Err(_) => {}
        }
    }
}
