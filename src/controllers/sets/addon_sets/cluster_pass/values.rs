//! The objects of a set's `valuesFrom` for one cluster. Each is read again when a watch says that
//! it has changed.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use weak_table::{PtrWeakHashSet, WeakValueHashMap};

use crate::api::source::SourceKind;
use crate::api::{Key, TargetId};
use crate::client::Session;
use crate::client::watch::{Detail, RawObject, WatchScope};
use crate::controllers::sets::addon_sets::{AddonSets, SetPlan};
use crate::runtime::{Mirror, MirrorEvent, Priority, Queue};
use crate::sources::{Unavailable, ValuePlace, ValuesRead};
use crate::targets::Candidate;

/// How often a value is read that no watch tells of, or whose read has failed.
const POLL: Duration = Duration::from_secs(15);

/// Tells one cluster that one of its values has changed.
struct Alarm {
    has_rung: AtomicBool,
    queue: Arc<Queue<TargetId>>,
    target: TargetId,
}

impl Alarm {
    fn ring(&self) {
        self.has_rung.store(true, SeqCst);
        self.queue.wake(self.target.clone(), Priority::Normal);
    }
}

type Alarms = Mutex<PtrWeakHashSet<Weak<Alarm>>>;

/// For each ConfigMap and Secret of the hub, the clusters that read it as a value.
#[derive(Default)]
pub struct HubValueReaders(Mutex<WeakValueHashMap<(SourceKind, Key), Weak<Alarms>>>);

impl HubValueReaders {
    pub fn changed(&self, kind: SourceKind, key: &Key) {
        let alarms = self.0.lock().get(&(kind, key.clone()));
        if let Some(alarms) = alarms {
            alarms.lock().iter().for_each(|alarm| alarm.ring());
        }
    }
}

/// It rings an alarm until it is dropped.
enum Follower {
    Hub { _alarms: Arc<Alarms> },
    Workload { _watch: Mirror<String> },
}

struct HeldValue {
    alarm: Arc<Alarm>,
    /// `None` while the cluster does not serve the kind.
    follower: Option<Follower>,
    found: Result<Value, Unavailable>,
}

/// What one cluster holds of one set's values.
#[derive(Default)]
pub struct LiveValues {
    /// The set's generation and the target for which the places were worked out.
    placed: Option<(i64, Arc<str>)>,
    places: Vec<ValuePlace>,
    held: HashMap<ValuePlace, HeldValue>,
    pub latest: Option<ValuesRead>,
}

/// The cluster whose values are read.
#[derive(Clone, Copy)]
pub struct ValueContext<'a> {
    pub controller: &'a AddonSets,
    pub candidate: &'a Candidate,
    pub session: &'a Session,
}

impl LiveValues {
    pub async fn read(&mut self, plan: &SetPlan, context: ValueContext<'_>) -> ValuesRead {
        let sources = plan.policy.values.clone()?;
        let document = &context.candidate.target.document;
        let placed = Some((plan.generation, Arc::clone(document)));
        if self.placed != placed {
            // Another generation may act as another account.
            if self
                .placed
                .take()
                .is_some_and(|(old, _)| old != plan.generation)
            {
                self.held.clear();
            }
            self.places = (sources.places(context.candidate.namespace(), document)).await?;
            self.held.retain(|place, _| self.places.contains(place));
            self.placed = placed;
        }

        let session = &context.session.acting_as(plan.policy.account());
        let context = ValueContext { session, ..context };
        let mut found = Vec::new();
        for place in &self.places {
            let held = self.held.entry(place.clone());
            let held = held.or_insert_with(|| HeldValue::unread(context));
            held.refresh(place, context).await;
            found.push((place, held.found.clone()));
        }
        Ok(sources.assemble(found))
    }
}

impl HeldValue {
    fn unread(context: ValueContext<'_>) -> Self {
        let alarm = Alarm {
            has_rung: true.into(),
            queue: Arc::clone(&context.controller.shell.fleet.queue),
            target: context.candidate.id.clone(),
        };
        Self {
            alarm: alarm.into(),
            follower: None,
            found: Err(Unavailable::Missing),
        }
    }

    /// The watch comes before the read, so that no change falls between them.
    async fn refresh(&mut self, place: &ValuePlace, context: ValueContext<'_>) {
        if self.follower.is_none() {
            self.follower = self.follow(place, context).await;
        }
        let alarm = &self.alarm;
        if !alarm.has_rung.swap(false, SeqCst) {
            return;
        }
        let hub = context.controller.shell.hub().client(Priority::Normal);
        self.found = Box::pin(place.read(hub, context.session)).await;
        if self.follower.is_none() || matches!(self.found, Err(Unavailable::Unreadable(_))) {
            alarm.has_rung.store(true, SeqCst);
            alarm.queue.wake_within(alarm.target.clone(), POLL);
        }
    }

    async fn follow(&self, place: &ValuePlace, context: ValueContext<'_>) -> Option<Follower> {
        let alarm = Arc::clone(&self.alarm);
        let (kind, key) = match place {
            ValuePlace::Hub(kind, key) => {
                let mut readers = context.controller.value_readers.0.lock();
                let alarms = readers
                    .entry((*kind, key.clone()))
                    .or_insert_with(Arc::default);
                alarms.lock().insert(alarm);
                return Some(Follower::Hub { _alarms: alarms });
            }
            ValuePlace::Workload {
                api_version,
                kind,
                key,
            } => (context.session.kind(api_version, kind).await.ok()??, key),
        };
        let scope = WatchScope {
            namespace: &key.namespace,
            labels: "",
            name: &key.name,
            detail: Detail::Metadata,
        };
        let version = |object: &RawObject| Ok(Arc::new(object.version().to_owned()));
        // A watch that is forbidden rings at each try, which makes it a poll.
        let listen = move |_: MirrorEvent<'_, String>| alarm.ring();
        let watch = Mirror::start(&context.session.client, &kind, scope, version, listen);
        Some(Follower::Workload { _watch: watch })
    }
}
