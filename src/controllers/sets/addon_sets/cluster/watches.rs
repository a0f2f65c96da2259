//! One cluster's watches, for drift and for health. Its sets share them, one for each kind.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::steps::{self, Sight};
use crate::api::{Key, Kind, TargetId};
use crate::apply::health::{Health, HealthCheck};
use crate::apply::{LiveObject, marks};
use crate::client::watch::{Detail, RawObject, WatchScope};
use crate::client::{RequestError, Session};
use crate::controllers::sets::addon_sets::policy::Policy;
use crate::payload::{Identity, digest};
use crate::runtime::{Mirror, MirrorEvent, Priority, Queue};

/// What one watch is about.
#[derive(Clone)]
pub struct Topic {
    name: Name,
    check: Option<Arc<HealthCheck>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Name {
    api_version: String,
    kind: String,
    detail: Detail,
    /// A digest of the check's text.
    check: Option<String>,
    /// Only a check on a kind that the set does not list looks at objects without our label.
    only_ours: bool,
}

impl Topic {
    /// `None` if the set's objects of this kind need no watch.
    pub fn of(policy: &Policy, api_version: &str, kind: &str) -> Option<Self> {
        let detail = steps::detail(policy, api_version, kind)?;
        let check = policy
            .check(api_version, kind)
            .and_then(|it| it.check.clone());
        let text = check.as_ref().map(|it| {
            digest::of::<16>(
                [&it.ready]
                    .into_iter()
                    .chain(&it.failed)
                    .map(|query| &query.text),
            )
        });
        Some(Self {
            name: Name {
                api_version: api_version.into(),
                kind: kind.into(),
                detail,
                check: text,
                only_ours: true,
            },
            check,
        })
    }

    pub fn everyones(mut self) -> Self {
        self.name.only_ours = false;
        self
    }
}

pub struct Watches {
    session: Arc<Session>,
    queue: Arc<Queue<TargetId>>,
    target: TargetId,
    channels: Mutex<HashMap<Name, Arc<Channel>>>,
    /// The topics that the running pass has asked about. The others are closed when it ends.
    used: Mutex<HashSet<Name>>,
}

struct Channel {
    /// `None` if the cluster did not serve the kind.
    mirror: Option<Mirror<LiveObject>>,
    notes: Arc<Mutex<Notes>>,
    opened: Instant,
    /// How often in a row it has failed soon after it was opened.
    failures: u32,
}

#[derive(Default)]
struct Notes {
    trouble: Option<RequestError>,
    /// The version of each Job or Pod that has failed. It may be gone before a pass looks.
    failed: HashMap<Key, String>,
}

impl Channel {
    fn trouble(&self) -> Option<RequestError> {
        self.notes.lock().trouble.clone()
    }

    /// A watch that has failed is replaced, since only a new list shows that it works again.
    fn is_due(&self) -> bool {
        let is_broken = self.mirror.is_none() || self.trouble().is_some();
        is_broken && self.opened.elapsed() >= Duration::from_millis(500 << self.failures.min(5))
    }
}

impl Watches {
    pub fn new(session: Arc<Session>, queue: Arc<Queue<TargetId>>, target: TargetId) -> Self {
        Self {
            session,
            queue,
            target,
            channels: Mutex::default(),
            used: Mutex::default(),
        }
    }

    /// Opens the watch unless it runs. `known` spares discovery, and shows that the kind is served now.
    pub async fn open(&self, topic: &Topic, known: Option<&Kind>) {
        let earlier = self.channel(topic);
        if earlier
            .as_ref()
            .is_some_and(|it| !it.is_due() && (it.mirror.is_some() || known.is_none()))
        {
            return;
        }
        let kind = match known {
            Some(kind) => Ok(Some(kind.clone())),
            None => {
                self.session
                    .kind(&topic.name.api_version, &topic.name.kind)
                    .await
            }
        };
        let notes = Arc::new(Mutex::new(Notes {
            trouble: kind.as_ref().err().cloned(),
            ..Notes::default()
        }));
        let mirror = kind
            .ok()
            .flatten()
            .map(|kind| self.start(topic, &kind, Arc::clone(&notes)));
        let failures = earlier
            .filter(|it| it.opened.elapsed() < Duration::from_mins(1))
            .map_or(0, |it| it.failures + 1);
        self.channels.lock().insert(
            topic.name.clone(),
            Channel {
                mirror,
                notes,
                opened: Instant::now(),
                failures,
            }
            .into(),
        );
    }

    fn start(&self, topic: &Topic, kind: &Kind, notes: Arc<Mutex<Notes>>) -> Mirror<LiveObject> {
        let labels = format!("{}={}", marks::NAMESPACE, self.target.key().namespace);
        let scope = WatchScope {
            namespace: "",
            labels: if topic.name.only_ours { &labels } else { "" },
            detail: topic.name.detail,
        };
        let (of, check, detail) = (kind.clone(), topic.check.clone(), topic.name.detail);
        let read = move |item: &RawObject| match &check {
            Some(check) => {
                tokio::task::block_in_place(|| LiveObject::read(&of, item, detail, Some(check)))
            }
            None => LiveObject::read(&of, item, detail, None),
        };
        let (queue, target) = (Arc::clone(&self.queue), self.target.clone());
        let listen = move |news: MirrorEvent<'_, LiveObject>| {
            let priority = match news {
                MirrorEvent::Changed(change) => {
                    if let Some(LiveObject {
                        health: Health::Failed(_),
                        version: Some(version),
                        ..
                    }) = change.new.as_deref()
                    {
                        notes
                            .lock()
                            .failed
                            .insert(change.key.clone(), version.clone());
                    } else if change.new.is_some() {
                        notes.lock().failed.remove(&change.key);
                    }
                    // What a list brings is looked at when it ends.
                    (!change.ours && !change.listed).then_some(Priority::Urgent)
                }
                MirrorEvent::Listed => Some(Priority::Normal),
                MirrorEvent::Failed(error) => notes
                    .lock()
                    .trouble
                    .replace(error.clone())
                    .is_none()
                    .then_some(Priority::Normal),
            };
            if let Some(priority) = priority {
                queue.wake(target.clone(), priority);
            }
        };
        Mirror::start(&self.session.client, kind, scope, read, listen)
    }

    fn channel(&self, topic: &Topic) -> Option<Arc<Channel>> {
        let mut used = self.used.lock();
        if !used.contains(&topic.name) {
            used.insert(topic.name.clone());
        }
        self.channels.lock().get(&topic.name).cloned()
    }

    /// Takes the reply to a write, so that a watch that lags does not make it look like drift.
    pub async fn take_reply(&self, topic: &Topic, kind: &Kind, reply: &RawObject) {
        self.open(topic, Some(kind)).await;
        drop(
            self.channel(topic)
                .as_ref()
                .and_then(|channel| channel.mirror.as_ref())
                .map(|it| it.take_reply(reply)),
        );
    }

    pub fn sight(&self, topic: Option<&Topic>, object: &Identity) -> Sight {
        let Some(topic) = topic else {
            return Sight::Unwatched;
        };
        match self.working(topic) {
            Ok(channel) => {
                let Some(mirror) = &channel.mirror else {
                    return Sight::Missing;
                };
                let absent = if mirror.is_synced() {
                    Sight::Missing
                } else {
                    Sight::Unknown
                };
                mirror
                    .get(&place(&mirror.kind, object))
                    .map_or(absent, Sight::Present)
            }
            Err(sight) => sight,
        }
    }

    /// Every object of the topic.
    pub fn all(&self, topic: &Topic) -> Result<Vec<(Key, Arc<LiveObject>)>, Sight> {
        let channel = self.working(topic)?;
        let mirror = channel.mirror.as_ref().ok_or(Sight::Missing)?;
        let found = mirror
            .keys()
            .into_iter()
            .filter_map(|key| mirror.get(&key).map(|seen| (key, seen)));
        if mirror.is_synced() {
            Ok(found.collect())
        } else {
            Err(Sight::Unknown)
        }
    }

    fn working(&self, topic: &Topic) -> Result<Arc<Channel>, Sight> {
        let channel = self.channel(topic).ok_or(Sight::Unknown)?;
        match channel.trouble() {
            None => Ok(channel),
            Some(error) if error.is_not_found() => Err(Sight::Missing),
            Some(error) if error.code() == Some(405) => Err(Sight::Unwatched),
            Some(error) if error.is_transient() && channel.failures < 3 => Err(Sight::Unknown),
            Some(error) => Err(Sight::Barred(error.to_string())),
        }
    }

    /// Whether this version of a Job or Pod was seen to fail.
    pub fn saw_fail(&self, topic: &Topic, object: &Identity, version: Option<&str>) -> bool {
        self.channel(topic).is_some_and(|it| {
            it.notes
                .lock()
                .failed
                .get(&object.place())
                .is_some_and(|it| Some(it.as_str()) == version)
        })
    }

    /// Whether a watch has lost the cluster.
    pub fn are_cut_off(&self) -> bool {
        self.channels
            .lock()
            .values()
            .any(|channel| matches!(channel.trouble(), Some(RequestError::Unreachable(_))))
    }

    /// Closes what the pass did not ask about. Says whether any watch has to be opened again.
    pub fn end_pass(&self) -> bool {
        let used = std::mem::take(&mut *self.used.lock());
        let mut channels = self.channels.lock();
        channels.retain(|name, _| used.contains(name));
        channels.values().any(|it| {
            it.mirror.is_none() || it.trouble().is_some_and(|error| error.code() != Some(405))
        })
    }
}

fn place(kind: &Kind, object: &Identity) -> Key {
    if kind.namespaced {
        object.place()
    } else {
        Key::cluster_scoped(&object.key.name)
    }
}
