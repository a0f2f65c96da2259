//! Shared watches that wake Objects: one for each config and kind, for as long as an Object needs it.

use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::sync::{Arc, Weak};

use futures::StreamExt;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::api::{Key, Kind, Target};
use crate::fleet::Session;
use crate::fleet::watch::{Detail, Event, Scope, watch};
use crate::hub::{Priority, Queue};

/// One kind in the cluster of one config, or on the hub.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Channel {
    pub config: Option<Target>,
    pub kind: Kind,
}

/// An Object's interest in one resource.
pub struct Interest {
    pub channel: Channel,
    pub resource: Key,
    /// `None` if a mirror follows the kind already, and reports to [`Watches::notify`].
    pub session: Option<Arc<Session>>,
}

pub struct Watches(Arc<Registry>);

struct Registry {
    queue: Arc<Queue<Key>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    channels: HashMap<Channel, Open>,
    interests: HashMap<Key, HashSet<(Channel, Key)>>,
}

#[derive(Default)]
struct Open {
    /// The Objects that are interested in each resource.
    listeners: HashMap<Key, HashSet<Key>>,
    /// The credentials that it runs on, and its task.
    running: Option<(Arc<Session>, AbortOnDropHandle<()>)>,
    /// Why it does not work at present.
    trouble: Option<String>,
}

impl Watches {
    pub fn new(queue: Arc<Queue<Key>>) -> Self {
        Self(Arc::new(Registry { queue, state: Mutex::default() }))
    }

    /// Replaces the interests of `object`. Says whether any is new, in which case a change may have been missed.
    pub fn set(&self, object: &Key, interests: Vec<Interest>) -> bool {
        let mut state = self.0.state.lock();
        let old = state.interests.remove(object).unwrap_or_default();
        let mut new = HashSet::new();
        for Interest { channel, resource, session } in interests {
            let open = state.channels.entry(channel.clone()).or_default();
            open.listeners.entry(resource.clone()).or_default().insert(object.clone());
            let is_current =
                |session: &Arc<Session>| open.running.as_ref().is_some_and(|(it, _)| Arc::ptr_eq(it, session));
            if let Some(session) = session.filter(|session| !is_current(session)) {
                let task = tokio::spawn(follow(Arc::downgrade(&self.0), channel.clone(), Arc::clone(&session)));
                open.running = Some((session, AbortOnDropHandle::new(task)));
            }
            new.insert((channel, resource));
        }
        for (channel, resource) in old.difference(&new) {
            let Some(open) = state.channels.get_mut(channel) else { continue };
            if open.listeners.get_mut(resource).is_some_and(|objects| objects.remove(object) && objects.is_empty()) {
                open.listeners.remove(resource);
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
    pub fn trouble(&self, channel: &Channel) -> Option<String> {
        self.0.state.lock().channels.get(channel)?.trouble.clone()
    }

    /// Reports a change that a mirror of the hub has seen.
    pub fn notify(&self, kind: &Kind, resource: &Key) {
        self.0.wake(&Channel { config: None, kind: kind.clone() }, resource);
    }
}

impl Registry {
    fn wake(&self, channel: &Channel, resource: &Key) {
        let state = self.state.lock();
        for object in state.channels.get(channel).and_then(|open| open.listeners.get(resource)).into_iter().flatten() {
            self.queue.wake(object.clone(), Priority::Urgent);
        }
    }

    /// Wakes every listener after a list, which hides deletions, and when the trouble begins or ends.
    fn report(&self, channel: &Channel, trouble: Option<String>, listed: bool) {
        let mut state = self.state.lock();
        let Some(open) = state.channels.get_mut(channel) else { return };
        if listed || open.trouble.is_some() != trouble.is_some() {
            open.trouble = trouble;
            open.listeners.values().flatten().for_each(|object| self.queue.wake(object.clone(), Priority::Normal));
        }
    }
}

async fn follow(registry: Weak<Registry>, channel: Channel, session: Arc<Session>) {
    let mut events =
        pin!(watch(&session.client, &channel.kind, Scope { namespace: "", labels: "", detail: Detail::Metadata }));
    while let Some((event, registry)) = events.next().await.zip(registry.upgrade()) {
        match event {
            Ok(Event::Apply(item) | Event::Delete(item)) => registry.wake(&channel, &item.key()),
            Ok(Event::InitDone) => registry.report(&channel, None, true),
            // Anything else passes by itself, or shows in the config's condition.
            Err(error) if matches!(error.code(), Some(403..=405)) => {
                registry.report(&channel, Some(error.to_string()), false);
            }
            Ok(Event::Init | Event::InitApply(_)) | Err(_) => {}
        }
    }
}
