//! The objects of a mirror, and the rules by which watch events and replies update them.
//!
//! The reply to a request can be newer or older than what the watch has shown so far. Resource
//! versions decide between them, so that neither undoes the other.

use std::collections::{BTreeMap, HashSet};
use std::pin::pin;
use std::sync::Arc;

use futures::{Stream, StreamExt};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::{FirstList, MirrorChange, MirrorEvent};
use crate::api::{Interner, Key};
use crate::client::watch::{RawObject, WatchEvent};
use crate::client::{RequestError, ServerRole};

type ReadObject<T> = Box<dyn Fn(&RawObject) -> Result<Arc<T>, RequestError> + Send + Sync>;
type UpdateIndex<T> = Box<dyn Fn(&Key, Option<&T>, Option<&T>) + Send + Sync>;
type MirrorListener<T> = Box<dyn Fn(MirrorEvent<'_, T>) + Send + Sync>;

/// The clusters of a fleet have objects of the same names.
static REMOTE_KEYS: Interner<Key> = Interner::new();

pub struct MirrorStore<T> {
    role: ServerRole,
    read: ReadObject<T>,
    listen: MirrorListener<T>,
    entries: RwLock<BTreeMap<Arc<Key>, MirrorEntry<T>>>,
    /// The newest resource version that the watch has shown.
    watched_version: Mutex<String>,
    subscribers: Mutex<Vec<UnboundedSender<MirrorChange<T>>>>,
    indexes: Mutex<Vec<UpdateIndex<T>>>,
    pub first_list: FirstList,
}

pub struct MirrorEntry<T> {
    pub object: Arc<T>,
    pub version: Box<str>,
    /// It came in a reply, and the watch has yet to catch up.
    is_ahead_of_watch: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum UpdateSource {
    List,
    Watch,
    /// The reply to a read of ours.
    Read,
    /// The reply to a write of ours.
    Write,
}

impl<T: PartialEq> MirrorStore<T> {
    pub fn new(role: ServerRole, read: ReadObject<T>, listen: MirrorListener<T>) -> Self {
        Self {
            role,
            read,
            listen,
            entries: RwLock::default(),
            watched_version: Mutex::default(),
            subscribers: Mutex::default(),
            indexes: Mutex::default(),
            first_list: FirstList::default(),
        }
    }

    pub fn entries(&self) -> RwLockReadGuard<'_, BTreeMap<Arc<Key>, MirrorEntry<T>>> {
        self.entries.read()
    }

    pub fn subscribe(&self) -> UnboundedReceiver<MirrorChange<T>> {
        let (sender, receiver) = unbounded_channel();
        self.subscribers.lock().push(sender);
        receiver
    }

    pub fn add_index(&self, update: UpdateIndex<T>) {
        let entries = self.entries();
        for (key, entry) in entries.iter() {
            update(key, None, Some(&entry.object));
        }
        self.indexes.lock().push(update);
    }

    /// Applies a watch's events. It gives up for good once there are more than `max_objects`.
    pub async fn follow(
        self: Arc<Self>,
        kind: String,
        max_objects: usize,
        events: impl Stream<Item = Result<WatchEvent, RequestError>>,
    ) {
        let mut events = pin!(events);
        let mut unlisted = HashSet::new();
        while let Some(event) = events.next().await {
            match event {
                Ok(event) => self.apply(&kind, event, &mut unlisted),
                // An expired watch is routine, and is followed by a list.
                Err(error) if error.code() == Some(410) => {}
                Err(error) => {
                    self.first_list.record_failure(&error);
                    (self.listen)(MirrorEvent::Failed(&error));
                }
            }
            if self.entries().len() > max_objects {
                let message = format!("there are more than the limit of {max_objects}");
                (self.listen)(MirrorEvent::Failed(&RequestError::Unusable(message)));
                return;
            }
        }
    }

    /// During a list, `unlisted` has the objects from before it that it has not brought yet.
    fn apply(&self, kind: &str, event: WatchEvent, unlisted: &mut HashSet<Arc<Key>>) {
        match event {
            WatchEvent::Init => {
                // A restored etcd hands out lower versions, so a list overrules all before it.
                self.watched_version.lock().clear();
                let mut entries = self.entries.write();
                for entry in entries.values_mut() {
                    entry.is_ahead_of_watch = false;
                }
                *unlisted = entries.keys().cloned().collect();
            }
            WatchEvent::InitApply(object) => {
                unlisted.remove(&object.key());
                self.observe(kind, &object, UpdateSource::List);
            }
            WatchEvent::InitDone => {
                // The lowest version spares an object that a reply has brought during the list.
                for key in std::mem::take(unlisted) {
                    self.update(&key, "0", None, UpdateSource::List);
                }
                self.first_list.record_success();
                (self.listen)(MirrorEvent::Listed);
            }
            WatchEvent::Apply(object) => {
                object
                    .version()
                    .clone_into(&mut self.watched_version.lock());
                self.observe(kind, &object, UpdateSource::Watch);
            }
            WatchEvent::Delete(object) => {
                object
                    .version()
                    .clone_into(&mut self.watched_version.lock());
                self.update(&object.key(), object.version(), None, UpdateSource::Watch);
            }
        }
    }

    /// An object that does not decode keeps its last good state, and is never taken for deleted.
    fn observe(&self, kind: &str, raw: &RawObject, source: UpdateSource) {
        match self.read_once(raw, source) {
            Ok(object) => self.update(&raw.key(), raw.version(), Some(object), source),
            Err(error) => tracing::warn!(kind, object = %raw.key(), %error, "ignoring an object"),
        }
    }

    /// Each write of ours comes twice, as its reply and on the watch, and is decoded only once.
    pub fn read_once(&self, raw: &RawObject, source: UpdateSource) -> Result<Arc<T>, RequestError> {
        // The reply that takes the last finalizer away has the version from before that write.
        if matches!(source, UpdateSource::Watch | UpdateSource::Write)
            && !raw.is_terminating()
            && let Some(entry) = self.entries().get(&raw.key())
            && *entry.version == *raw.version()
            && entry.is_ahead_of_watch == (source == UpdateSource::Watch)
        {
            return Ok(Arc::clone(&entry.object));
        }
        (self.read)(raw)
    }

    fn stored_key(&self, key: &Key) -> Arc<Key> {
        let key = Arc::new(key.clone());
        match self.role {
            ServerRole::Hub => key,
            ServerRole::Workload => REMOTE_KEYS.share(key),
        }
    }

    /// Stores the object, or removes it if `new` is `None`, unless something newer is known.
    pub fn update(&self, key: &Key, version: &str, new: Option<Arc<T>>, source: UpdateSource) {
        // The lock is held while the change is reported, so that changes are reported in order.
        let mut entries = self.entries.write();
        let newer_entry = entries
            .get(key)
            .filter(|entry| is_newer(&entry.version, version));
        let is_reply = matches!(source, UpdateSource::Read | UpdateSource::Write);
        let is_outdated = if is_reply {
            // A watch that has passed the reply's version may have seen the object deleted since.
            let watch_has_passed = new.is_some() && is_newer(&self.watched_version.lock(), version);
            watch_has_passed || newer_entry.is_some()
        } else {
            newer_entry.is_some_and(|entry| entry.is_ahead_of_watch)
        };
        if is_outdated {
            return;
        }
        let replaced = match &new {
            Some(object) => {
                let entry = MirrorEntry {
                    object: Arc::clone(object),
                    version: version.into(),
                    is_ahead_of_watch: is_reply,
                };
                match entries.get_mut(key) {
                    Some(stored) => Some(std::mem::replace(stored, entry)),
                    None => entries.insert(self.stored_key(key), entry),
                }
            }
            None => entries.remove(key),
        };
        let old = replaced.map(|entry| entry.object);
        if old != new {
            self.report(&MirrorChange {
                key: key.clone(),
                old,
                new,
                ours: source == UpdateSource::Write,
                listed: source == UpdateSource::List,
            });
        }
    }

    fn report(&self, change: &MirrorChange<T>) {
        for update in self.indexes.lock().iter() {
            update(&change.key, change.old.as_deref(), change.new.as_deref());
        }
        (self.listen)(MirrorEvent::Changed(change));
        self.subscribers.lock().retain(|subscriber| {
            let copy = MirrorChange {
                key: change.key.clone(),
                old: change.old.clone(),
                new: change.new.clone(),
                ..*change
            };
            subscriber.send(copy).is_ok()
        });
    }
}

/// The resource versions of one kind are growing integers, so a longer one is newer.
fn is_newer(version: &str, than: &str) -> bool {
    (version.len(), version) > (than.len(), than)
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Default for MirrorStore<u8> {
        fn default() -> Self {
            let read = |object: &RawObject| {
                let whole: serde_json::Value = object.decode()?;
                Ok(serde_json::from_value(whole["value"].clone()).unwrap())
            };
            Self::new(ServerRole::Workload, Box::new(read), Box::new(|_| {}))
        }
    }

    fn item(version: &str, value: u8) -> RawObject {
        let metadata = serde_json::json!({"name": "a", "resourceVersion": version});
        let json = serde_json::json!({"metadata": metadata, "value": value});
        serde_json::from_str(&json.to_string()).unwrap()
    }

    async fn after(
        store: &Arc<MirrorStore<u8>>,
        events: impl IntoIterator<Item = WatchEvent>,
    ) -> Option<u8> {
        Arc::clone(store)
            .follow(
                String::new(),
                usize::MAX,
                futures::stream::iter(events).map(Ok),
            )
            .await;
        store.entries().values().next().map(|entry| *entry.object)
    }

    fn write(store: &MirrorStore<u8>, version: &str, value: u8) {
        store.update(
            &Key::cluster_scoped("a"),
            version,
            Some(Arc::new(value)),
            UpdateSource::Write,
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
    async fn a_reply_of_a_known_version_is_decoded_only_if_the_object_is_terminating() {
        let store = Arc::default();
        after(&store, [WatchEvent::Apply(item("10", 1))]).await;
        let read = |reply| *store.read_once(&reply, UpdateSource::Write).unwrap();
        assert_eq!(read(item("10", 2)), 1);
        let released = r#"{"metadata": {"name": "a", "resourceVersion": "10", "deletionTimestamp": ""}, "value": 2}"#;
        assert_eq!(read(serde_json::from_str(released).unwrap()), 2);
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
        let listen = move |event: MirrorEvent<'_, u8>| {
            if let MirrorEvent::Failed(error) = event {
                *heard.lock() = error.to_string();
            }
        };
        let store = Arc::new(MirrorStore::new(
            ServerRole::Hub,
            Box::new(|_| Ok(0.into())),
            Box::new(listen),
        ));
        let named = |number: usize| {
            serde_json::from_str(&format!(r#"{{"metadata": {{"name": "{number}"}}}}"#))
        };
        let endless = (0..).map(|number| Ok(WatchEvent::InitApply(named(number).unwrap())));
        Arc::clone(&store)
            .follow(String::new(), 3, futures::stream::iter(endless))
            .await;
        assert!(complaint.lock().contains("limit of 3") && !store.first_list.is_complete());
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
