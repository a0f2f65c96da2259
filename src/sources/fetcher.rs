//! Fetching sources in a queue of their own, so that no set's pass waits for one.
//!
//! A source is fetched once for each version, however many sets list it, and stays in memory for as
//! long as one of them does.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::{FetchedSource, Unavailable};
use crate::api::Key;
use crate::api::source::{SourceKind, SourceRef};
use crate::client::limits;
use crate::runtime::{Backoff, Hub, Next, Priority, Queue};
use crate::telemetry::metrics::CacheLookup;

/// What one kind of set keeps of a source.
pub trait FromSource: Send + Sync + Sized + 'static {
    /// `previous` is what was made of the last version. This may block.
    fn from_source(source: FetchedSource, previous: Option<Arc<Self>>) -> Arc<Self>;
}

/// Some of a set's sources have not been fetched yet. The set is woken when they have.
#[derive(Debug)]
pub struct SourcesPending;

type Content<T> = Result<Arc<T>, Unavailable>;

#[derive(Clone, PartialEq, Eq, Hash)]
struct SourceId {
    kind: SourceKind,
    key: Key,
}

impl SourceId {
    fn new(set: &Key, source: &SourceRef) -> Self {
        Self {
            kind: source.kind,
            key: set.sibling(&source.name),
        }
    }
}

impl fmt::Display for SourceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.served().name, self.key)
    }
}

pub struct Fetcher<T> {
    hub: Arc<Hub>,
    queue: Arc<Queue<SourceId>>,
    /// The queue of the sets that are woken when a fetch ends.
    set_queue: Arc<Queue<Key>>,
    cache: Mutex<SourceCache<T>>,
    fetch_ended: Notify,
}

struct SourceCache<T> {
    sources: HashMap<SourceId, CachedSource<T>>,
    listed_by: HashMap<Key, Vec<SourceId>>,
}

struct CachedSource<T> {
    readers: BTreeSet<Key>,
    last_fetch: Option<LastFetch<T>>,
}

struct LastFetch<T> {
    /// The version that the hub's watch showed, and the one that came. The watch may lag.
    versions: [String; 2],
    content: Content<T>,
}

impl<T: FromSource> Fetcher<T> {
    pub fn new(hub: Arc<Hub>, queue_name: &'static str, set_queue: Arc<Queue<Key>>) -> Arc<Self> {
        Arc::new(Self {
            hub,
            queue: Queue::new(queue_name, limits::SLOTS),
            set_queue,
            cache: Mutex::new(SourceCache {
                sources: HashMap::new(),
                listed_by: HashMap::new(),
            }),
            fetch_ended: Notify::new(),
        })
    }

    /// Fetches what is asked for, until this future is dropped.
    pub async fn run(self: Arc<Self>) {
        let never = CancellationToken::new();
        self.queue
            .run(&never, |id, _| Arc::clone(&self).fetch(id))
            .await;
    }

    /// The present content of each source that the set lists. It starts the fetch of any that is
    /// not there yet, and lets go of those that the set no longer lists.
    pub fn read<'a>(
        &self,
        set: &Key,
        listed: impl IntoIterator<Item = &'a SourceRef>,
    ) -> Result<Vec<Content<T>>, SourcesPending> {
        let ids: Vec<_> = listed
            .into_iter()
            .map(|source| SourceId::new(set, source))
            .collect();
        let mut cache = self.cache.lock();
        cache.set_listed(set, &ids);
        let mut contents = Vec::new();
        for id in &ids {
            let content = self.current(&cache, id);
            CacheLookup::of(content.as_ref()).count("source");
            if content.is_none() {
                self.queue.wake(id.clone(), Priority::Urgent);
            }
            contents.push(content);
        }
        contents
            .into_iter()
            .collect::<Option<_>>()
            .ok_or(SourcesPending)
    }

    /// Lets go of all the set's sources.
    pub fn release(&self, set: &Key) {
        self.cache.lock().set_listed(set, &[]);
    }

    /// Returns when the next fetch ends, also one that ends before this future is first polled.
    pub fn next_fetch(&self) -> impl Future<Output = ()> {
        self.fetch_ended.notified()
    }

    /// The content of a source in the set's namespace, whether or not any set that we serve lists
    /// it. Unlike [`Self::read`], this waits for the hub.
    pub async fn load(&self, set: &Key, source: &SourceRef) -> Content<T> {
        let id = SourceId::new(set, source);
        let cached = self.current(&self.cache.lock(), &id);
        CacheLookup::of(cached.as_ref()).count("source");
        match cached {
            Some(content) if !content.as_ref().is_err_and(Unavailable::is_transient) => content,
            _ => self.download(&id, None).await.map(|(_, content)| content),
        }
    }

    /// `None` if the version that the hub has now has not been fetched.
    fn current(&self, cache: &SourceCache<T>, id: &SourceId) -> Option<Content<T>> {
        let Some(watched) = self.hub.versions(id.kind).get(&id.key) else {
            return Some(Err(Unavailable::Missing));
        };
        let last = cache.sources.get(id)?.last_fetch.as_ref()?;
        if !last.versions.contains(&watched.version) {
            return None;
        }
        Some(last.content.clone())
    }

    async fn fetch(self: Arc<Self>, id: SourceId) -> Next {
        let watched = self.hub.versions(id.kind).get(&id.key);
        let (current, previous) = {
            let cache = self.cache.lock();
            let Some(source) = cache.sources.get(&id) else {
                return self.end_fetch(&id, None);
            };
            let previous = source
                .last_fetch
                .as_ref()
                .and_then(|last| last.content.clone().ok());
            (self.current(&cache, &id), previous)
        };
        let is_settled =
            current.is_some_and(|content| !content.is_err_and(|error| error.is_transient()));
        let watched = match watched {
            Some(watched) if !is_settled => watched,
            _ => return self.end_fetch(&id, None),
        };
        let (version, content) = match self.download(&id, previous).await {
            Ok((version, content)) => (version, Ok(content)),
            Err(unavailable) => (watched.version.clone(), Err(unavailable)),
        };
        let versions = [watched.version.clone(), version];
        self.end_fetch(&id, Some(LastFetch { versions, content }))
    }

    /// Stores the result if there is one, and wakes the sets that list the source.
    fn end_fetch(&self, id: &SourceId, result: Option<LastFetch<T>>) -> Next {
        let mut next = Next::Done;
        if let Some(source) = self.cache.lock().sources.get_mut(id) {
            if let Some(result) = result {
                if result
                    .content
                    .as_ref()
                    .is_err_and(Unavailable::is_transient)
                {
                    next = Next::Retry(Backoff::Unreachable);
                }
                source.last_fetch = Some(result);
            }
            for set in &source.readers {
                self.set_queue.wake(set.clone(), Priority::Normal);
            }
        }
        self.fetch_ended.notify_waiters();
        next
    }

    /// Returns the source's version, and what was made of it.
    async fn download(
        &self,
        id: &SourceId,
        previous: Option<Arc<T>>,
    ) -> Result<(String, Arc<T>), Unavailable> {
        let client = self.hub.client(Priority::Urgent);
        let source = FetchedSource::fetch(client, id.kind, &id.key).await?;
        let version = source.version.clone();
        let content = tokio::task::spawn_blocking(|| T::from_source(source, previous)).await;
        Ok((version, content.map_err(|_| Unavailable::ParserCrashed)?))
    }
}

impl<T> SourceCache<T> {
    fn set_listed(&mut self, set: &Key, ids: &[SourceId]) {
        for id in ids {
            let new = || CachedSource {
                readers: BTreeSet::new(),
                last_fetch: None,
            };
            self.sources
                .entry(id.clone())
                .or_insert_with(new)
                .readers
                .insert(set.clone());
        }
        let before = self.listed_by.remove(set).unwrap_or_default();
        for dropped in before.iter().filter(|id| !ids.contains(id)) {
            let Some(source) = self.sources.get_mut(dropped) else {
                continue;
            };
            source.readers.remove(set);
            if source.readers.is_empty() {
                self.sources.remove(dropped);
            }
        }
        if !ids.is_empty() {
            self.listed_by.insert(set.clone(), ids.to_vec());
        }
    }
}
