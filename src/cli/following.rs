//! Lists that watches keep current, for a command that shows the hub again and again.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{Notify, watch};

use crate::api::{Key, Kind};
use crate::client::watch::{RawObject, WatchScope};
use crate::client::{Client, RequestError};
use crate::runtime::{Mirror, MirrorEvent};

#[derive(Default)]
pub struct FollowedLists {
    /// By the kind's `apiVersion` and plural, the namespace and the label selector.
    lists: Mutex<HashMap<[String; 4], Arc<FollowedList>>>,
    changes: Arc<Notify>,
}

struct FollowedList {
    mirror: Mirror<Value>,
    /// `None` until the first list has ended or failed.
    outcome: watch::Receiver<Option<Result<(), RequestError>>>,
}

impl FollowedLists {
    /// The first call for a list opens its watch.
    pub async fn read(
        &self,
        client: &Client,
        kind: &Kind,
        scope: WatchScope<'_>,
    ) -> Result<Vec<(Key, Arc<Value>)>, RequestError> {
        let name = [
            &kind.api_version,
            &kind.plural,
            scope.namespace,
            scope.labels,
        ]
        .map(String::from);
        let start = || Arc::new(self.start(client, kind, scope));
        let list = Arc::clone(self.lists.lock().entry(name).or_insert_with(start));
        let mut outcome = list.outcome.clone();
        let outcome = outcome.wait_for(Option::is_some).await.ok();
        outcome.and_then(|outcome| outcome.clone()).transpose()?;
        Ok(list.mirror.select_all(|_| true))
    }

    /// Returns once any list has changed since the last call.
    pub async fn change(&self) {
        self.changes.notified().await;
    }

    fn start(&self, client: &Client, kind: &Kind, scope: WatchScope<'_>) -> FollowedList {
        let (report, outcome) = watch::channel(None);
        let changes = Arc::clone(&self.changes);
        let listen = move |event: MirrorEvent<'_, Value>| {
            match event {
                MirrorEvent::Failed(error) => drop(report.send(Some(Err(error.clone())))),
                MirrorEvent::Changed(change) if change.listed => return,
                MirrorEvent::Listed | MirrorEvent::Changed(_) => drop(report.send(Some(Ok(())))),
            }
            changes.notify_one();
        };
        let read = |object: &RawObject| Ok(Arc::new(without_bulk(object.decode()?)));
        FollowedList {
            mirror: Mirror::start(client, kind, scope, read, listen),
            outcome,
        }
    }
}

/// An AddonSetBinding's inventories are most of what a large fleet has on the hub.
fn without_bulk(mut object: Value) -> Value {
    let entries = object
        .pointer_mut("/spec/sets")
        .and_then(Value::as_array_mut);
    let entries = entries
        .into_iter()
        .flatten()
        .filter_map(Value::as_object_mut);
    let mut is_binding = false;
    for entry in entries {
        is_binding = true;
        entry.remove("objects");
    }
    if is_binding && let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.remove("managedFields");
    }
    object
}
