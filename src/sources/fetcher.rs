//! Fetching sources in a queue of their own, so that no set's pass waits for one.
//!
//! A source is fetched once for each version, however many sets list it, and stays in memory for as
//! long as one of them does.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::{FetchedSource, PARSERS, Unavailable};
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

/// This cache's name in the metrics.
const CACHE: &str = "source";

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
    /// What [`Self::load`] has downloaded, and its version. Holding the lock during a download lets
    /// the passes of many clusters share one.
    loaded: tokio::sync::Mutex<HashMap<SourceId, (String, Weak<T>)>>,
}

struct SourceCache<T> {
    sources: HashMap<SourceId, CachedSource<T>>,
    listed_by: HashMap<Key, Vec<SourceId>>,
    /// Since when each set has been told that its sources are pending.
    waiting_since: HashMap<Key, Instant>,
}

struct CachedSource<T> {
    readers: BTreeSet<Key>,
    last_fetch: Option<LastFetch<T>>,
}

struct LastFetch<T> {
    began: Instant,
    /// The version that the hub's watch showed. It may lag behind the one that came.
    watched_version: String,
    fetched_version: String,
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
                waiting_since: HashMap::new(),
            }),
            fetch_ended: Notify::new(),
            loaded: tokio::sync::Mutex::default(),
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
        let now = Instant::now();
        let mut cache = self.cache.lock();
        cache.set_listed(set, &ids);
        let mut contents = Vec::new();
        for id in &ids {
            let current = self.current(&cache, id);
            if current.is_none() {
                self.queue.wake(id.clone(), Priority::Urgent);
            }
            contents.extend(current.or_else(|| cache.fetched_for(set, id)));
        }
        if contents.len() < ids.len() {
            cache.waiting_since.entry(set.clone()).or_insert(now);
            return Err(SourcesPending);
        }
        cache.waiting_since.remove(set);
        for _ in contents.iter().flatten() {
            CacheLookup::Hit.count(CACHE);
        }
        Ok(contents)
    }

    /// Lets go of all the set's sources.
    pub fn release(&self, set: &Key) {
        let mut cache = self.cache.lock();
        cache.set_listed(set, &[]);
        cache.waiting_since.remove(set);
    }

    /// Returns when the next fetch ends, also one that ends before this future is first polled.
    pub fn next_fetch(&self) -> impl Future<Output = ()> {
        self.fetch_ended.notified()
    }

    /// The content of a source in the set's namespace, whether or not any set that we serve lists
    /// it. Unlike [`Self::read`], this waits for the hub.
    pub async fn load(&self, set: &Key, source: &SourceRef) -> Content<T> {
        let id = SourceId::new(set, source);
        let watched = self
            .hub
            .versions(id.kind)
            .get(&id.key)
            .ok_or(Unavailable::Missing)?;
        let cached = self.current(&self.cache.lock(), &id);
        if let Some(Ok(content)) = cached {
            CacheLookup::Hit.count(CACHE);
            return Ok(content);
        }

        let mut loaded = self.loaded.lock().await;
        if let Some((version, content)) = loaded.get(&id)
            && *version == watched.version
            && let Some(content) = content.upgrade()
        {
            CacheLookup::Hit.count(CACHE);
            return Ok(content);
        }
        let (version, content) = self.download(&id, None).await?;
        loaded.retain(|_, (_, content)| content.strong_count() > 0);
        loaded.insert(id, (version, Arc::downgrade(&content)));
        Ok(content)
    }

    /// `None` if the version that the hub has now has not been fetched.
    fn current(&self, cache: &SourceCache<T>, id: &SourceId) -> Option<Content<T>> {
        let Some(watched) = self.hub.versions(id.kind).get(&id.key) else {
            return Some(Err(Unavailable::Missing));
        };
        let last = cache.sources.get(id)?.last_fetch.as_ref()?;
        if watched.version != last.watched_version && watched.version != last.fetched_version {
            return None;
        }
        Some(last.content.clone())
    }

    async fn fetch(self: Arc<Self>, id: SourceId) -> Next {
        let began = Instant::now();
        let watched = self.hub.versions(id.kind).get(&id.key);
        let (current, previous) = {
            let cache = self.cache.lock();
            let Some(source) = cache.sources.get(&id) else {
                drop(cache);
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
        let (fetched_version, content) = match self.download(&id, previous).await {
            Ok((version, content)) => (version, Ok(content)),
            Err(unavailable) => (watched.version.clone(), Err(unavailable)),
        };
        let result = LastFetch {
            began,
            watched_version: watched.version.clone(),
            fetched_version,
            content,
        };
        self.end_fetch(&id, Some(result))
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
        CacheLookup::Miss.count(CACHE);
        let client = self.hub.client(Priority::Urgent);
        let source = FetchedSource::fetch(client, id.kind, &id.key).await?;
        let version = source.version.clone();
        let content = PARSERS.run(|| T::from_source(source, previous)).await;
        Ok((version, content.map_err(|_| Unavailable::ParserCrashed)?))
    }
}

impl<T> SourceCache<T> {
    /// The result of a fetch that began while the set was waiting. It will do although the source
    /// has changed again, or else a source that changes faster than it is fetched would never do.
    fn fetched_for(&self, set: &Key, id: &SourceId) -> Option<Content<T>> {
        let last = self.sources.get(id)?.last_fetch.as_ref()?;
        if last.began < *self.waiting_since.get(set)? {
            return None;
        }
        Some(last.content.clone())
    }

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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::client::{Client, Endpoint, Gate, IssuedCredentials, Login, ServerRole};
    use crate::sources::SourceContent;

    #[test]
    fn an_outdated_fetch_will_do_only_for_a_set_that_was_waiting_when_it_began() {
        let began = Instant::now();
        let id = SourceId {
            kind: SourceKind::ConfigMap,
            key: Key::new("n", "source"),
        };
        let last_fetch = LastFetch {
            began,
            watched_version: "1".into(),
            fetched_version: "2".into(),
            content: Ok(Arc::new("content")),
        };
        let source = CachedSource {
            readers: BTreeSet::new(),
            last_fetch: Some(last_fetch),
        };
        let [early, late, idle] = ["early", "late", "idle"].map(|name| Key::new("n", name));
        let cache = SourceCache {
            sources: HashMap::from([(id.clone(), source)]),
            listed_by: HashMap::new(),
            waiting_since: HashMap::from([
                (early.clone(), began),
                (late.clone(), began + Duration::from_secs(1)),
            ]),
        };
        assert_eq!(cache.fetched_for(&early, &id), Some(Ok("content".into())));
        assert_eq!(cache.fetched_for(&late, &id), None);
        assert_eq!(cache.fetched_for(&idle, &id), None);
    }

    /// Nothing is sent, since the test never yields to the hub's watch.
    #[tokio::test]
    async fn the_fetch_of_a_source_that_no_set_lists_any_more_ends() {
        let endpoint = Endpoint::new("http://127.0.0.1:1".parse().unwrap());
        let login = Login::fixed(IssuedCredentials::default());
        let client = Client::new(endpoint.into(), login, ServerRole::Hub, Gate::default());
        let hub = Arc::new(Hub::new(client, None));
        let fetcher = Fetcher::<SourceContent>::new(hub, "sources", Queue::new("sets", 1));
        let id = SourceId {
            kind: SourceKind::ConfigMap,
            key: Key::new("n", "released"),
        };
        assert_eq!(fetcher.fetch(id).await, Next::Done);
    }
}
