//! A kind's objects in memory, shrunk on arrival, kept current by a watch and by our own writes.

use std::collections::{BTreeMap, HashSet};
use std::pin::pin;
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::{Stream, StreamExt};
use kube::core::ObjectMeta;
use parking_lot::{Mutex, RwLock};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_util::task::AbortOnDropHandle;

use super::Latch;
use crate::api::{Key, Kind, Propagation, finalizer};
use crate::client::watch::{Detail, RawObject, WatchEvent, WatchScope, watch};
use crate::client::{Client, Request, RequestError, ServerRole};

/// Of one kind on a workload cluster, which could otherwise fill the memory.
const MAX_REMOTE_OBJECTS: usize = 50_000;

/// The part of an object that a controller needs. Only a change to that part is reported.
pub trait Mirrored: PartialEq + Send + Sync + 'static {
    type Stored: DeserializeOwned;
    const DETAIL: Detail = Detail::Whole;

    fn shrink(stored: Self::Stored) -> Self;
}

/// An object and the resource version that guards a write to it.
pub struct Versioned<T> {
    pub object: Arc<T>,
    pub version: String,
}

pub struct MirrorChange<T> {
    pub key: Key,
    pub old: Option<Arc<T>>,
    pub new: Option<Arc<T>>,
    /// The change is a write of ours.
    pub ours: bool,
    /// It came with a list.
    pub listed: bool,
}

/// What a mirror tells the one who started it.
pub enum MirrorEvent<'a, T> {
    Changed(&'a MirrorChange<T>),
    Listed,
    /// The watch has failed, and is tried again after a pause.
    Failed(&'a RequestError),
}

type Reader<T> = Box<dyn Fn(&RawObject) -> Result<Arc<T>, RequestError> + Send + Sync>;
type Listener<T> = Box<dyn Fn(MirrorEvent<'_, T>) + Send + Sync>;

pub struct Mirror<T> {
    pub kind: Kind,
    detail: Detail,
    store: Arc<Store<T>>,
    _watch: Option<AbortOnDropHandle<()>>,
}

impl<T: PartialEq + Send + Sync + 'static> Mirror<T> {
    /// Follows a kind in any cluster. `listen` must not call the mirror.
    pub fn start(
        client: &Client,
        kind: &Kind,
        scope: WatchScope<'_>,
        read: impl Fn(&RawObject) -> Result<Arc<T>, RequestError> + Send + Sync + 'static,
        listen: impl Fn(MirrorEvent<'_, T>) + Send + Sync + 'static,
    ) -> Self {
        let store = Arc::new(Store::new(Box::new(read), Box::new(listen)));
        let most = if client.role == ServerRole::Hub {
            usize::MAX
        } else {
            MAX_REMOTE_OBJECTS
        };
        let watch = tokio::spawn(Arc::clone(&store).follow(
            kind.name.clone(),
            most,
            watch(client, kind, scope),
        ));
        Self {
            kind: kind.clone(),
            detail: scope.detail,
            store,
            _watch: Some(AbortOnDropHandle::new(watch)),
        }
    }

    /// The mirror of a kind that is not installed, which stays empty.
    pub(super) fn absent(
        detail: Detail,
        read: impl Fn(&RawObject) -> Result<Arc<T>, RequestError> + Send + Sync + 'static,
    ) -> Self {
        let store = Arc::new(Store::new(Box::new(read), Box::new(|_| {})));
        store.synced.set();
        Self {
            kind: Kind::default(),
            detail,
            store,
            _watch: None,
        }
    }

    pub fn is_synced(&self) -> bool {
        self.store.synced.is_set()
    }

    /// Until this returns, a missing object means nothing.
    pub async fn synced(&self) {
        self.store.synced.wait().await;
    }

    pub fn subscribe(&self) -> UnboundedReceiver<MirrorChange<T>> {
        let (sender, receiver) = unbounded_channel();
        self.store.subscribers.lock().push(sender);
        receiver
    }

    /// Hands `handle` each object that exists, and returns the future that hands it each change.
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
        self.store
            .slots
            .read()
            .get(key)
            .map(|slot| Arc::clone(&slot.object))
    }

    pub fn versioned(&self, key: &Key) -> Option<Versioned<T>> {
        let slots = self.store.slots.read();
        slots.get(key).map(|slot| Versioned {
            object: Arc::clone(&slot.object),
            version: slot.version.clone(),
        })
    }

    pub fn keys(&self) -> Vec<Key> {
        self.store.slots.read().keys().cloned().collect()
    }

    /// The objects of one namespace that are `wanted`.
    pub fn select(&self, namespace: &str, wanted: impl Fn(&T) -> bool) -> Vec<(Key, Arc<T>)> {
        let slots = self.store.slots.read();
        let inside = slots
            .range(Key::new(namespace, "")..)
            .take_while(|(key, _)| key.namespace == namespace);
        inside
            .filter(|(_, slot)| wanted(&slot.object))
            .map(|(key, slot)| (key.clone(), Arc::clone(&slot.object)))
            .collect()
    }

    /// Like [`Self::select`], in every namespace.
    pub fn select_all(&self, wanted: impl Fn(&T) -> bool) -> Vec<(Key, Arc<T>)> {
        let slots = self.store.slots.read();
        slots
            .iter()
            .filter(|(_, slot)| wanted(&slot.object))
            .map(|(key, slot)| (key.clone(), Arc::clone(&slot.object)))
            .collect()
    }

    /// Reads the object from the server, for a decision that must not rest on a watch that lags.
    pub async fn read_live(
        &self,
        client: &Client,
        key: &Key,
    ) -> Result<Option<Versioned<T>>, RequestError> {
        let seen = self.versioned(key).map(|it| it.version);
        let Some(reply) = client.find(Request::get(&self.kind, key)).await? else {
            if let Some(version) = seen {
                self.store.update(key, &version, None, Origin::Read);
            }
            return Ok(None);
        };
        self.take(&reply.decode()?, Origin::Read).map(Some)
    }

    /// Sends a write, and shows its result at once so that the next pass does not repeat it.
    pub async fn write(
        &self,
        client: &Client,
        request: Request,
    ) -> Result<Versioned<T>, RequestError> {
        self.take_reply(&client.send(request.detail(self.detail)).await?.decode()?)
    }

    /// Adds a finalizer to the object that has this metadata, unless it has changed since.
    ///
    /// `None` if nothing was sent: the object has the finalizer already, or is being deleted.
    pub async fn add_finalizer(
        &self,
        client: &Client,
        metadata: &ObjectMeta,
        name: &str,
    ) -> Result<Option<Versioned<T>>, RequestError> {
        self.patch_finalizers(client, metadata, finalizer::add(metadata, name))
            .await
    }

    /// Removes a finalizer from the object that has this metadata, unless it has changed since.
    ///
    /// `None` if nothing was sent, since the object does not have the finalizer.
    pub async fn remove_finalizer(
        &self,
        client: &Client,
        metadata: &ObjectMeta,
        name: &str,
    ) -> Result<Option<Versioned<T>>, RequestError> {
        self.patch_finalizers(client, metadata, finalizer::remove(metadata, name))
            .await
    }

    async fn patch_finalizers(
        &self,
        client: &Client,
        metadata: &ObjectMeta,
        patch: Option<serde_json::Value>,
    ) -> Result<Option<Versioned<T>>, RequestError> {
        let Some(patch) = patch else {
            return Ok(None);
        };
        let key = Key::new(
            metadata.namespace.as_deref().unwrap_or_default(),
            metadata.name.as_deref().unwrap_or_default(),
        );
        let request = Request::merge(&self.kind, &key, &patch);
        self.write(client, request).await.map(Some)
    }

    /// Shows the result of a write that was sent by other means.
    pub fn take_reply(&self, reply: &RawObject) -> Result<Versioned<T>, RequestError> {
        self.take(reply, Origin::Write)
    }

    /// Deletes exactly this version of the object.
    pub async fn delete(
        &self,
        client: &Client,
        key: &Key,
        uid: &str,
        version: &str,
    ) -> Result<(), RequestError> {
        client
            .find(Request::delete(
                &self.kind,
                key,
                uid,
                Some(version),
                Propagation::Background,
            ))
            .await?;
        self.store.update(key, version, None, Origin::Write);
        Ok(())
    }

    fn take(&self, item: &RawObject, origin: Origin) -> Result<Versioned<T>, RequestError> {
        let object = (self.store.read)(item)?;
        self.store.update(
            &item.key(),
            item.version(),
            Some(Arc::clone(&object)),
            origin,
        );
        Ok(Versioned {
            object,
            version: item.version().into(),
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    List,
    Watch,
    Read,
    Write,
}

struct Slot<T> {
    object: Arc<T>,
    version: String,
    /// It came in a reply, and the watch has yet to catch up.
    ahead: bool,
}

struct Store<T> {
    read: Reader<T>,
    listen: Listener<T>,
    slots: RwLock<BTreeMap<Key, Slot<T>>>,
    /// The newest version that the watch has shown.
    watched: Mutex<String>,
    subscribers: Mutex<Vec<UnboundedSender<MirrorChange<T>>>>,
    synced: Latch,
}

impl<T: PartialEq> Store<T> {
    fn new(read: Reader<T>, listen: Listener<T>) -> Self {
        let (slots, watched, subscribers) = Default::default();
        Self {
            read,
            listen,
            slots,
            watched,
            subscribers,
            synced: Latch::default(),
        }
    }

    async fn follow(
        self: Arc<Self>,
        kind: String,
        most: usize,
        events: impl Stream<Item = Result<WatchEvent, RequestError>>,
    ) {
        let mut events = pin!(events);
        // During a list, what was there before it and has not come up again.
        let mut unlisted = HashSet::new();
        while let Some(event) = events.next().await {
            match event {
                Ok(WatchEvent::Init) => {
                    // A restored etcd hands out lower versions, so a list overrules whatever came before it.
                    self.watched.lock().clear();
                    let mut slots = self.slots.write();
                    slots.values_mut().for_each(|slot| slot.ahead = false);
                    unlisted = slots.keys().cloned().collect();
                }
                Ok(WatchEvent::InitApply(item)) => {
                    unlisted.remove(&item.key());
                    self.observe(&kind, &item, Origin::List);
                }
                Ok(WatchEvent::InitDone) => {
                    for key in std::mem::take(&mut unlisted) {
                        self.update(&key, "0", None, Origin::List);
                    }
                    self.synced.set();
                    (self.listen)(MirrorEvent::Listed);
                }
                Ok(WatchEvent::Apply(item)) => {
                    item.version().clone_into(&mut self.watched.lock());
                    self.observe(&kind, &item, Origin::Watch);
                }
                Ok(WatchEvent::Delete(item)) => {
                    item.version().clone_into(&mut self.watched.lock());
                    self.update(&item.key(), item.version(), None, Origin::Watch);
                }
                // An expired watch is routine, and is followed by a list.
                Err(error) if error.code() == Some(410) => {}
                Err(error) => (self.listen)(MirrorEvent::Failed(&error)),
            }
            if self.slots.read().len() > most {
                return (self.listen)(MirrorEvent::Failed(&RequestError::Unusable(format!(
                    "there are more than the limit of {most}"
                ))));
            }
        }
    }

    /// An object that does not decode keeps its last good state, and is never taken for deleted.
    fn observe(&self, kind: &str, item: &RawObject, origin: Origin) {
        match (self.read)(item) {
            Ok(object) => self.update(&item.key(), item.version(), Some(object), origin),
            Err(error) => tracing::warn!(kind, object = %item.key(), %error, "ignoring an object"),
        }
    }

    fn update(&self, key: &Key, version: &str, new: Option<Arc<T>>, origin: Origin) {
        let mut slots = self.slots.write();
        let known = slots.get(key);
        let outdated = match origin {
            Origin::List | Origin::Watch => {
                known.is_some_and(|slot| slot.ahead && is_newer(&slot.version, version))
            }
            Origin::Read | Origin::Write => {
                // Once the watch has passed a reply's version, it knows better, also of a deletion since.
                let passed = new.is_some() && is_newer(&self.watched.lock(), version);
                passed || known.is_some_and(|slot| is_newer(&slot.version, version))
            }
        };
        if outdated {
            return;
        }
        let replaced = match new {
            Some(object) => slots.insert(
                key.clone(),
                Slot {
                    object,
                    version: version.into(),
                    ahead: matches!(origin, Origin::Read | Origin::Write),
                },
            ),
            None => slots.remove(key),
        };
        let (old, new) = (
            replaced.map(|slot| slot.object),
            slots.get(key).map(|slot| Arc::clone(&slot.object)),
        );
        if old != new {
            let change = || MirrorChange {
                key: key.clone(),
                old: old.clone(),
                new: new.clone(),
                ours: origin == Origin::Write,
                listed: origin == Origin::List,
            };
            (self.listen)(MirrorEvent::Changed(&change()));
            self.subscribers
                .lock()
                .retain(|subscriber| subscriber.send(change()).is_ok());
        }
    }
}

/// The versions of one kind are growing integers.
fn is_newer(version: &str, than: &str) -> bool {
    (version.len(), version) > (than.len(), than)
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Default for Store<u8> {
        fn default() -> Self {
            let read = |object: &RawObject| {
                let whole: serde_json::Value = object.decode()?;
                Ok(serde_json::from_value(whole["value"].clone()).unwrap())
            };
            Self::new(Box::new(read), Box::new(|_| {}))
        }
    }

    fn item(version: &str, value: u8) -> RawObject {
        let json = serde_json::json!({"metadata": {"name": "a", "resourceVersion": version}, "value": value});
        serde_json::from_str(&json.to_string()).unwrap()
    }

    async fn after(
        store: &Arc<Store<u8>>,
        events: impl IntoIterator<Item = WatchEvent>,
    ) -> Option<u8> {
        Arc::clone(store)
            .follow(
                String::new(),
                usize::MAX,
                futures::stream::iter(events).map(Ok),
            )
            .await;
        store.slots.read().values().next().map(|slot| *slot.object)
    }

    fn write(store: &Store<u8>, version: &str, value: u8) {
        store.update(
            &Key::cluster_scoped("a"),
            version,
            Some(Arc::new(value)),
            Origin::Write,
        );
    }

    #[tokio::test]
    async fn a_lagging_watch_does_not_undo_our_write() {
        let store = Arc::default();
        write(&store, "10", 2);
        assert_eq!(
            after(
                &store,
                [
                    WatchEvent::Delete(item("8", 0)),
                    WatchEvent::Apply(item("9", 1))
                ]
            )
            .await,
            Some(2)
        );
        assert_eq!(
            after(&store, [WatchEvent::Apply(item("11", 3))]).await,
            Some(3)
        );
    }

    #[tokio::test]
    async fn a_late_reply_does_not_bring_back_what_was_deleted() {
        let store = Arc::default();
        after(
            &store,
            [
                WatchEvent::Apply(item("10", 1)),
                WatchEvent::Delete(item("11", 1)),
            ],
        )
        .await;
        write(&store, "10", 1);
        assert_eq!(after(&store, []).await, None);
    }

    #[tokio::test]
    async fn an_endless_list_is_given_up_past_the_limit() {
        let complaint = Arc::new(Mutex::new(String::new()));
        let heard = Arc::clone(&complaint);
        let listen = move |news: MirrorEvent<'_, u8>| {
            if let MirrorEvent::Failed(error) = news {
                *heard.lock() = error.to_string();
            }
        };
        let store = Arc::new(Store::new(Box::new(|_| Ok(0.into())), Box::new(listen)));
        let named = |number: usize| {
            serde_json::from_str(&format!(r#"{{"metadata": {{"name": "{number}"}}}}"#))
        };
        let endless = (0..).map(|number| Ok(WatchEvent::InitApply(named(number).unwrap())));
        Arc::clone(&store)
            .follow(String::new(), 3, futures::stream::iter(endless))
            .await;
        assert!(complaint.lock().contains("limit of 3") && !store.synced.is_set());
    }

    #[tokio::test]
    async fn a_list_overrules_what_came_before_it() {
        let store = Arc::default();
        write(&store, "10", 2);
        assert_eq!(
            after(
                &store,
                [
                    WatchEvent::Init,
                    WatchEvent::InitApply(item("5", 1)),
                    WatchEvent::InitDone
                ]
            )
            .await,
            Some(1)
        );
        assert_eq!(after(&store, [WatchEvent::Init]).await, Some(1));
        assert_eq!(
            after(&store, [WatchEvent::Init, WatchEvent::InitDone]).await,
            None
        );
    }
}
