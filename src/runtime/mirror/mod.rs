//! A kind's objects in memory, kept current by a watch and by our own writes.
//!
//! This file has the reads, `writes` the requests that go through a mirror, and `store` decides
//! which of a watch event and a reply is the newer.

mod first_list;
mod index;
mod store;
mod writes;

use std::sync::Arc;

use futures::future::BoxFuture;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio_util::task::AbortOnDropHandle;

pub use self::first_list::FirstList;
pub use self::index::MirrorIndex;
use self::store::MirrorStore;
use crate::api::{Key, Kind};
use crate::client::watch::{Detail, RawObject, WatchScope, watch};
use crate::client::{Client, RequestError, ServerRole};

/// The most objects of one kind on a workload cluster, which could otherwise fill our memory.
const MAX_REMOTE_OBJECTS: usize = 50_000;

/// The part of an object that a controller needs. Only a change to that part is reported.
pub trait Mirrored: PartialEq + Send + Sync + 'static {
    /// What is decoded from the server's JSON.
    type Stored: DeserializeOwned;
    const DETAIL: Detail = Detail::Whole;

    /// Keeps what is needed of an object, as it arrives.
    fn shrink(stored: Self::Stored) -> Self;
}

/// An object and its resource version, with which a write can make sure that it is unchanged.
pub struct Versioned<T> {
    pub object: Arc<T>,
    pub version: String,
}

pub struct MirrorChange<T> {
    pub key: Key,
    /// `None` if the object is new.
    pub old: Option<Arc<T>>,
    /// `None` if the object is gone.
    pub new: Option<Arc<T>>,
    /// The change is a write that went through this mirror.
    pub ours: bool,
    /// The change was found by a list, and not reported by a watch.
    pub listed: bool,
}

/// What a mirror tells the one who started it.
pub enum MirrorEvent<'a, T> {
    Changed(&'a MirrorChange<T>),
    /// A list is complete.
    Listed,
    /// The watch has failed, and is tried again after a pause.
    Failed(&'a RequestError),
}

/// Dropping it ends the watch.
pub struct Mirror<T> {
    pub kind: Kind,
    detail: Detail,
    store: Arc<MirrorStore<T>>,
    _watch: Option<AbortOnDropHandle<()>>,
}

impl<T: PartialEq + Send + Sync + 'static> Mirror<T> {
    /// Follows a kind in any cluster. `read` makes what is held of each object. `listen` is called
    /// under the mirror's lock, and so must not call the mirror.
    pub fn start(
        client: &Client,
        kind: &Kind,
        scope: WatchScope<'_>,
        read: impl Fn(&RawObject) -> Result<Arc<T>, RequestError> + Send + Sync + 'static,
        listen: impl Fn(MirrorEvent<'_, T>) + Send + Sync + 'static,
    ) -> Self {
        let store = Arc::new(MirrorStore::new(
            client.role,
            Box::new(read),
            Box::new(listen),
        ));
        let max_objects = match client.role {
            ServerRole::Hub => usize::MAX,
            ServerRole::Workload => MAX_REMOTE_OBJECTS,
        };
        let events = watch(client, kind, scope);
        let task = tokio::spawn(Arc::clone(&store).follow(kind.name.clone(), max_objects, events));
        Self {
            kind: kind.clone(),
            detail: scope.detail,
            store,
            _watch: Some(AbortOnDropHandle::new(task)),
        }
    }

    /// The mirror of a kind that is not installed, which stays empty.
    pub(super) fn absent(
        detail: Detail,
        read: impl Fn(&RawObject) -> Result<Arc<T>, RequestError> + Send + Sync + 'static,
    ) -> Self {
        let store = Arc::new(MirrorStore::new(
            ServerRole::Hub,
            Box::new(read),
            Box::new(|_| {}),
        ));
        store.first_list.record_success();
        Self {
            kind: Kind::default(),
            detail,
            store,
            _watch: None,
        }
    }

    pub fn is_synced(&self) -> bool {
        self.store.first_list.is_complete()
    }

    /// Returns once the first list is complete. Until then, a missing object means nothing.
    pub async fn synced(&self) {
        self.store.first_list.complete().await;
    }

    pub fn first_list(&self) -> FirstList {
        self.store.first_list.clone()
    }

    /// The changes from this call on. They are kept until they are received, so a subscriber must
    /// not wait for another mirror before it receives them.
    pub fn subscribe(&self) -> UnboundedReceiver<MirrorChange<T>> {
        self.store.subscribe()
    }

    /// Keeps an index in step with the mirror: `update` gets the key, the old state and the new
    /// state of each object. Unlike a subscriber it never lags, because it is called under the
    /// mirror's lock. So it must not call the mirror.
    pub fn add_index(&self, update: impl Fn(&Key, Option<&T>, Option<&T>) + Send + Sync + 'static) {
        self.store.add_index(Box::new(update));
    }

    /// Calls `handle` for each object that exists now. The returned future calls it for each later
    /// change.
    pub fn route<'a>(&self, handle: impl Fn(MirrorChange<T>) + Send + 'a) -> BoxFuture<'a, ()> {
        let mut changes = self.subscribe();
        for key in self.keys() {
            handle(MirrorChange {
                new: self.get(&key),
                key,
                old: None,
                ours: false,
                listed: true,
            });
        }
        Box::pin(async move {
            while let Some(change) = changes.recv().await {
                handle(change);
            }
        })
    }

    pub fn get(&self, key: &Key) -> Option<Arc<T>> {
        let entries = self.store.entries();
        Some(Arc::clone(&entries.get(key)?.object))
    }

    pub fn versioned(&self, key: &Key) -> Option<Versioned<T>> {
        let entries = self.store.entries();
        let entry = entries.get(key)?;
        Some(Versioned {
            object: Arc::clone(&entry.object),
            version: entry.version.to_string(),
        })
    }

    pub fn keys(&self) -> Vec<Key> {
        self.store
            .entries()
            .keys()
            .map(|key| Key::clone(key))
            .collect()
    }

    /// The objects of one namespace that are `wanted`.
    pub fn select(&self, namespace: &str, wanted: impl Fn(&T) -> bool) -> Vec<(Key, Arc<T>)> {
        self.store
            .entries()
            .range::<Key, _>(Key::new(namespace, "")..)
            .take_while(|(key, _)| key.namespace == namespace)
            .filter(|(_, entry)| wanted(&entry.object))
            .map(|(key, entry)| (Key::clone(key), Arc::clone(&entry.object)))
            .collect()
    }

    /// Like [`Self::select`], in every namespace.
    pub fn select_all(&self, wanted: impl Fn(&T) -> bool) -> Vec<(Key, Arc<T>)> {
        self.store
            .entries()
            .iter()
            .filter(|(_, entry)| wanted(&entry.object))
            .map(|(key, entry)| (Key::clone(key), Arc::clone(&entry.object)))
            .collect()
    }
}
