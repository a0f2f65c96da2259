//! One cluster's watches, for drift and for health. Sets of one namespace and account share them, one
//! for each kind. Where that is forbidden, there is one for each namespace that is needed.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::api::outfitter::addon_binding::Sent;
use crate::api::{Key, Kind, TargetId, builtin};
use crate::apply::health::{Health, HealthCheck};
use crate::apply::{Detail, LiveObject, Particulars, marks};
use crate::client::watch::{RawObject, WatchScope};
use crate::client::{RequestError, Session};
use crate::controllers::sets::addon_sets::plan::{
    EntryDraft, KindObservation, Observation, Watched,
};
use crate::controllers::sets::addon_sets::{Actor, Policy};
use crate::payload::{Identity, digest};
use crate::runtime::{Mirror, MirrorEvent, Priority, Queue};
use crate::sources::runs_once;

const FORBIDDEN: u16 = 403;
/// The server's answer for a kind that cannot be watched at all.
const METHOD_NOT_ALLOWED: u16 = 405;
/// A watch that fails within this time of being opened counts as failing repeatedly.
const SHORT_LIFE: Duration = Duration::from_mins(1);
/// After this many such failures, even a transient error is reported.
const FAILURES_TO_REPORT: u32 = 3;

/// What one watch is about.
#[derive(Clone)]
struct Topic {
    id: TopicId,
    check: Option<Arc<HealthCheck>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct TopicId {
    api_version: String,
    kind: String,
    detail: Detail,
    /// A digest of the check's text.
    check: Option<String>,
    coverage: Coverage,
    actor: Arc<Actor>,
    /// Empty for all.
    namespace: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Coverage {
    /// The objects that have the label of our sets.
    Marked,
    /// Every object. That is for a kind that the set need not list.
    All,
}

impl Topic {
    /// `None` if the set's objects of this kind need no watch.
    fn new(policy: &Policy, api_version: &str, kind: &str, coverage: Coverage) -> Option<Self> {
        let detail = policy.watched_detail(api_version, kind)?;
        let check = policy
            .check(api_version, kind)
            .and_then(|check| check.compiled.clone());
        let check_digest = check.as_ref().map(|check| {
            digest::of::<16>(
                [&check.ready]
                    .into_iter()
                    .chain(&check.failed)
                    .map(|query| &query.text),
            )
        });
        let id = TopicId {
            api_version: api_version.into(),
            kind: kind.into(),
            detail,
            check: check_digest,
            coverage,
            actor: Arc::clone(&policy.actor),
            namespace: String::new(),
        };
        Some(Self { id, check })
    }

    fn storage_classes(policy: &Policy) -> Self {
        let id = TopicId {
            api_version: builtin::STORAGE_CLASS.api_version.clone(),
            kind: builtin::STORAGE_CLASS.name.clone(),
            detail: Detail::Whole,
            check: None,
            coverage: Coverage::All,
            actor: Arc::clone(&policy.actor),
            namespace: String::new(),
        };
        Self { id, check: None }
    }
}

pub struct ClusterWatches {
    session: Arc<Session>,
    queue: Arc<Queue<TargetId>>,
    target: TargetId,
    open: Mutex<HashMap<TopicId, Arc<KindWatch>>>,
    /// The topics that the running pass has asked about. The others are closed when it ends.
    used: Mutex<HashSet<TopicId>>,
    /// The topics that may not be watched in all namespaces at once.
    forbidden: Mutex<HashSet<TopicId>>,
}

struct KindWatch {
    /// `None` if the cluster did not serve the kind.
    mirror: Option<Mirror<LiveObject>>,
    /// It spans all namespaces, and could be had for each of them instead.
    is_divisible: bool,
    log: Arc<Mutex<WatchLog>>,
    opened: Instant,
    /// How often in a row it has failed soon after it was opened.
    failures: u32,
}

/// What a watch has met that its mirror does not keep.
#[derive(Default)]
struct WatchLog {
    error: Option<RequestError>,
    /// The version of each Job or Pod that has failed. It may be gone before a pass looks.
    failed_runs: HashMap<Key, String>,
}

/// What a watch can tell at present.
enum WatchView<'a> {
    Working(&'a Mirror<LiveObject>),
    /// The same holds for every object of the kind.
    Blind(Observation),
}

impl KindWatch {
    fn error(&self) -> Option<RequestError> {
        self.log.lock().error.clone()
    }

    fn must_be_divided(&self) -> bool {
        self.is_divisible && self.error().and_then(|error| error.code()) == Some(FORBIDDEN)
    }

    /// A watch that has failed is replaced, since only a new list shows that it works again.
    fn is_due_for_reopening(&self) -> bool {
        let is_broken = self.mirror.is_none() || self.error().is_some();
        is_broken && self.opened.elapsed() >= Duration::from_millis(500 << self.failures.min(5))
    }

    fn view(&self) -> WatchView<'_> {
        let Some(error) = self.error() else {
            return match &self.mirror {
                Some(mirror) => WatchView::Working(mirror),
                None => WatchView::Blind(Observation::Missing),
            };
        };
        WatchView::Blind(if error.is_not_found() {
            Observation::Missing
        } else if error.code() == Some(METHOD_NOT_ALLOWED) {
            Observation::Unwatched
        } else if self.must_be_divided()
            || (error.is_transient() && self.failures < FAILURES_TO_REPORT)
        {
            Observation::Unknown
        } else {
            Observation::Unwatchable(error.to_string())
        })
    }
}

impl WatchView<'_> {
    fn observe_at(&self, place: &Key) -> Observation {
        let mirror = match self {
            Self::Working(mirror) => mirror,
            Self::Blind(observation) => return observation.clone(),
        };
        // Read first: an object that is absent before the list ends may yet come with it.
        let is_listed = mirror.is_synced();
        let key = if mirror.kind.namespaced {
            place
        } else {
            &Key::cluster_scoped(&place.name)
        };
        match mirror.get(key) {
            Some(live) => Observation::Present(live),
            None if is_listed => Observation::Missing,
            None => Observation::Unknown,
        }
    }

    fn observe_all(self) -> KindObservation {
        match self {
            Self::Working(mirror) if mirror.is_synced() => {
                KindObservation::Listed(mirror.select_all(|_| true))
            }
            Self::Working(_) | Self::Blind(Observation::Unknown) => KindObservation::Unknown,
            Self::Blind(Observation::Unwatchable(cause)) => KindObservation::Unwatchable(cause),
            Self::Blind(_) => KindObservation::NotServed,
        }
    }
}

impl ClusterWatches {
    pub fn new(session: Arc<Session>, queue: Arc<Queue<TargetId>>, target: TargetId) -> Self {
        Self {
            session,
            queue,
            target,
            open: Mutex::default(),
            used: Mutex::default(),
            forbidden: Mutex::default(),
        }
    }

    /// Opens the watches for the objects that have landed, and reports what all of them show. The
    /// watch of a kind that has not been sent yet opens with the reply to its first write.
    pub async fn observe(&self, policy: &Policy, draft: &EntryDraft) -> Watched {
        let mut watched = Watched::default();
        let items: Vec<_> = draft.inventory.iter().collect();
        let alike = items.chunk_by(|(_, one), (_, other)| {
            (&one.api_version, &one.kind, &one.namespace)
                == (&other.api_version, &other.kind, &other.namespace)
        });
        for items in alike.collect::<Vec<_>>() {
            let (object, first) = items[0];
            let topic = Topic::new(policy, &first.api_version, &first.kind, Coverage::Marked);
            let Some(topic) = topic else { continue };
            let topic = self.as_permitted(topic, &object.place().namespace);
            if items.iter().any(|(_, item)| item.sent != Sent::Never) {
                self.open(&topic, None).await;
            }
            self.observe_objects(
                &topic,
                items.iter().map(|(object, _)| *object),
                &mut watched,
            );
        }

        self.observe_classes(policy, &mut watched).await;
        self.observe_hooks(policy, draft, &mut watched).await;

        for check in policy
            .checks
            .iter()
            .filter(|check| check.compiled.is_some())
        {
            let group = Kind::group_of(&check.api_version);
            if !draft
                .inventory
                .keys()
                .any(|object| object.is(group, &check.kind))
                && let Some(topic) =
                    Topic::new(policy, &check.api_version, &check.kind, Coverage::All)
            {
                let observation = self.observe_unlisted(&topic, draft).await;
                watched
                    .checked_kinds
                    .push((check.kind.clone(), observation));
            }
        }
        watched
    }

    /// The topic, or if that has been forbidden, its part in this namespace.
    fn as_permitted(&self, mut topic: Topic, namespace: &str) -> Topic {
        let mut forbidden = self.forbidden.lock();
        let watch = self.open.lock().get(&topic.id).cloned();
        if watch.is_some_and(|watch| watch.must_be_divided()) {
            forbidden.insert(topic.id.clone());
        }
        if !forbidden.is_empty() && forbidden.contains(&topic.id) {
            topic.id.namespace = namespace.into();
        }
        topic
    }

    /// All objects of a kind, or if that is forbidden, those in the set's namespaces.
    async fn observe_unlisted(&self, topic: &Topic, draft: &EntryDraft) -> KindObservation {
        let mut namespaces: BTreeSet<_> = draft
            .inventory
            .keys()
            .map(|it| &*it.key.namespace)
            .collect();
        namespaces.remove("");
        if namespaces.is_empty() {
            namespaces.insert("default");
        }
        let mut all = Vec::new();
        for namespace in namespaces {
            let part = self.as_permitted(topic.clone(), namespace);
            match self.open(&part, None).await.view().observe_all() {
                KindObservation::Listed(objects) if !part.id.namespace.is_empty() => {
                    all.extend(objects);
                }
                whole_or_failed => return whole_or_failed,
            }
        }
        KindObservation::Listed(all)
    }

    async fn observe_hooks(&self, policy: &Policy, draft: &EntryDraft, watched: &mut Watched) {
        let runs = draft
            .entry
            .releases
            .iter()
            .filter_map(|it| it.hooks.as_ref());
        for hook in runs.filter_map(|run| run.running.as_ref()) {
            let Some(topic) = Topic::new(policy, &hook.api_version, &hook.kind, Coverage::Marked)
            else {
                continue;
            };
            let object = Identity {
                group: Kind::group_of(&hook.api_version).into(),
                kind: hook.kind.clone(),
                key: Key::new(&hook.namespace, &hook.name),
            };
            let topic = self.as_permitted(topic, &hook.namespace);
            self.open(&topic, None).await;
            self.observe_objects(&topic, [&object].into_iter(), watched);
        }
    }

    /// Only its StorageClass tells whether a claim waits for a Pod or for a provisioner.
    async fn observe_classes(&self, policy: &Policy, watched: &mut Watched) {
        for observation in watched.objects.values() {
            if let Observation::Present(live) = observation
                && let Particulars::UnusedClaim { class } = &live.particulars
            {
                let watch = self.open(&Topic::storage_classes(policy), None).await;
                let observation = watch.view().observe_at(&Key::cluster_scoped(class));
                watched.classes.insert(class.clone(), observation);
            }
        }
    }

    fn observe_objects<'a>(
        &self,
        topic: &Topic,
        objects: impl Iterator<Item = &'a Identity>,
        watched: &mut Watched,
    ) {
        let watch = self.get(topic);
        let view = watch
            .as_ref()
            .map_or(WatchView::Blind(Observation::Unknown), |watch| watch.view());
        for object in objects {
            watched
                .objects
                .insert(object.clone(), view.observe_at(&object.place()));
            if runs_once(object)
                && let Some(watch) = &watch
                && let Some(version) = watch.log.lock().failed_runs.get(&object.place())
            {
                watched.failed_runs.insert(object.clone(), version.clone());
            }
        }
    }

    /// Shows the reply to a write at once, and not only when the watch has caught up.
    pub async fn take_reply(&self, policy: &Policy, kind: &Kind, reply: &RawObject) {
        let Some(topic) = Topic::new(policy, &kind.api_version, &kind.name, Coverage::Marked)
        else {
            return;
        };
        let topic = self.as_permitted(topic, &reply.key().namespace);
        if let Some(mirror) = &self.open(&topic, Some(kind)).await.mirror {
            // A reply that does not decode is left to the watch.
            mirror.take_reply(reply).ok();
        }
    }

    pub fn have_lost_the_cluster(&self) -> bool {
        let open = self.open.lock();
        open.values()
            .filter_map(|watch| watch.error())
            .any(|error| error.unreachable().is_some())
    }

    /// Closes the watches that the pass has not asked about.
    pub fn close_unused(&self) {
        let used = std::mem::take(&mut *self.used.lock());
        self.open.lock().retain(|id, _| used.contains(id));
    }

    pub fn need_reopening(&self) -> bool {
        self.open.lock().values().any(|watch| {
            watch.mirror.is_none()
                || watch
                    .error()
                    .is_some_and(|error| error.code() != Some(METHOD_NOT_ALLOWED))
        })
    }

    fn get(&self, topic: &Topic) -> Option<Arc<KindWatch>> {
        let mut used = self.used.lock();
        if !used.contains(&topic.id) {
            used.insert(topic.id.clone());
        }
        self.open.lock().get(&topic.id).cloned()
    }

    /// Opens the watch unless it runs. `served` is the kind if a write has just shown that the
    /// cluster serves it, which saves discovery.
    async fn open(&self, topic: &Topic, served: Option<&Kind>) -> Arc<KindWatch> {
        let mut failures = 0;
        if let Some(earlier) = self.get(topic) {
            let is_newly_served = earlier.mirror.is_none() && served.is_some();
            if !is_newly_served && !earlier.is_due_for_reopening() {
                return earlier;
            }
            if earlier.opened.elapsed() < SHORT_LIFE {
                failures = earlier.failures + 1;
            }
        }
        let kind = match served {
            Some(kind) => Ok(Some(kind.clone())),
            None => {
                self.session
                    .kind(&topic.id.api_version, &topic.id.kind)
                    .await
            }
        };
        let log = Arc::new(Mutex::new(WatchLog::default()));
        let mirror = match kind {
            Ok(kind) => kind.map(|kind| self.start(topic, &kind, Arc::clone(&log))),
            Err(error) => {
                log.lock().error = Some(error);
                None
            }
        };
        let is_namespaced = mirror.as_ref().is_some_and(|mirror| mirror.kind.namespaced);
        let watch = Arc::new(KindWatch {
            is_divisible: is_namespaced && topic.id.namespace.is_empty(),
            mirror,
            log,
            opened: Instant::now(),
            failures,
        });
        self.open
            .lock()
            .insert(topic.id.clone(), Arc::clone(&watch));
        watch
    }

    fn start(&self, topic: &Topic, kind: &Kind, log: Arc<Mutex<WatchLog>>) -> Mirror<LiveObject> {
        let actor = &topic.id.actor;
        let labels = match topic.id.coverage {
            Coverage::Marked => format!("{}={}", marks::NAMESPACE, actor.namespace),
            Coverage::All => String::new(),
        };
        let detail = topic.id.detail;
        let check = topic.check.clone();
        let watched_kind = kind.clone();
        let read = move |object: &RawObject| match &check {
            Some(check) => tokio::task::block_in_place(|| {
                LiveObject::read(&watched_kind, object, detail, Some(check))
            }),
            None => LiveObject::read(&watched_kind, object, detail, None),
        };
        let queue = Arc::clone(&self.queue);
        let target = self.target.clone();
        let listen = move |event: MirrorEvent<'_, LiveObject>| {
            let priority = log.lock().note(&event);
            if let Some(priority) = priority {
                queue.wake(target.clone(), priority);
            }
        };
        let scope = WatchScope {
            namespace: &topic.id.namespace,
            labels: &labels,
            name: "",
            detail,
        };
        let client = self.session.client.acting_as(actor.account.as_ref());
        Mirror::start(&client, kind, scope, read, listen)
    }
}

impl WatchLog {
    /// Returns how urgently the event calls for a pass, if it does.
    fn note(&mut self, event: &MirrorEvent<'_, LiveObject>) -> Option<Priority> {
        match event {
            MirrorEvent::Changed(change) => {
                match change.new.as_deref() {
                    Some(LiveObject {
                        health: Health::Failed(_),
                        version: Some(version),
                        ..
                    }) => {
                        self.failed_runs.insert(change.key.clone(), version.clone());
                    }
                    Some(_) => {
                        self.failed_runs.remove(&change.key);
                    }
                    None => {}
                }
                // What a list brings is looked at when the list ends.
                if change.ours || change.listed {
                    None
                } else {
                    Some(Priority::Urgent)
                }
            }
            MirrorEvent::Listed => Some(Priority::Normal),
            MirrorEvent::Failed(error) => {
                let earlier = self.error.replace((*error).clone());
                if earlier.is_none() {
                    Some(Priority::Normal)
                } else {
                    None
                }
            }
        }
    }
}
