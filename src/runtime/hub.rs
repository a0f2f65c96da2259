//! The daemon's access to the management cluster.

use std::sync::{Arc, OnceLock};

use serde::de::DeserializeOwned;

use super::events::EventLimiter;
use super::{Mirror, MirrorEvent, Mirrored, ObjectVersion, Priority};
use crate::api::source::SourceKind;
use crate::api::{Kind, builtin};
use crate::client::watch::{Detail, RawObject, WatchScope};
use crate::client::{Client, Session, limits};

/// Three clients on one connection, each with its own limit, and the watches that controllers
/// share.
pub struct Hub {
    /// The hub as a cluster like any other, for kinds that only users name.
    pub session: Arc<Session>,
    urgent: Client,
    updates: Client,
    /// The only namespace that is served, or empty for all.
    namespace: String,
    secrets: OnceLock<Mirror<ObjectVersion>>,
    config_maps: OnceLock<Mirror<ObjectVersion>>,
    pub(super) events: EventLimiter,
}

impl Hub {
    pub fn new(client: Client, namespace: Option<String>) -> Self {
        Self {
            urgent: client.with_own_limit(limits::HUB_URGENT_IN_FLIGHT),
            updates: client.with_own_limit(limits::HUB_UPDATES_IN_FLIGHT),
            session: Arc::new(Session::new(client)),
            namespace: namespace.unwrap_or_default(),
            secrets: OnceLock::new(),
            config_maps: OnceLock::new(),
            events: EventLimiter::default(),
        }
    }

    /// The client for requests of this priority. Urgent ones do not wait behind the others.
    pub fn client(&self, priority: Priority) -> &Client {
        match priority {
            Priority::Urgent => &self.urgent,
            Priority::Normal => &self.session.client,
        }
    }

    /// Like [`Self::client`], for work that can be due on the whole fleet at once. Its updates have
    /// a much lower limit.
    pub fn fleet_client(&self, priority: Priority) -> &Client {
        match priority {
            Priority::Urgent => &self.urgent,
            Priority::Normal => &self.updates,
        }
    }

    /// Whether objects of this namespace, or cluster-scoped ones if it is empty, are ours to serve.
    pub fn watches(&self, namespace: &str) -> bool {
        self.namespace.is_empty() || self.namespace == namespace
    }

    /// Starts to follow a kind, until the mirror is dropped.
    pub fn mirror<T: Mirrored>(&self, kind: &Kind) -> Mirror<T> {
        self.mirror_if(Some(kind))
    }

    /// Like [`Self::mirror`], for a kind that may not be installed. With `None`, it stays empty.
    pub fn mirror_if<T: Mirrored>(&self, kind: Option<&Kind>) -> Mirror<T> {
        self.mirror_some(kind, "", T::DETAIL, T::shrink)
    }

    /// Like [`Self::mirror_if`], for a type that each of several kinds is read into in its own way.
    pub fn mirror_with<Whole, T>(&self, kind: Option<&Kind>, shrink: fn(Whole) -> T) -> Mirror<T>
    where
        Whole: DeserializeOwned + 'static,
        T: PartialEq + Send + Sync + 'static,
    {
        self.mirror_some(kind, "", Detail::Whole, shrink)
    }

    /// Like [`Self::mirror_with`], for only the objects that the selector `labels` matches.
    pub fn mirror_some<Whole, T>(
        &self,
        kind: Option<&Kind>,
        labels: &str,
        detail: Detail,
        shrink: impl Fn(Whole) -> T + Send + Sync + 'static,
    ) -> Mirror<T>
    where
        Whole: DeserializeOwned + 'static,
        T: PartialEq + Send + Sync + 'static,
    {
        let read = move |object: &RawObject| object.decode().map(&shrink).map(Arc::new);
        let Some(kind) = kind else {
            return Mirror::absent(detail, read);
        };
        let scope = WatchScope {
            namespace: &self.namespace,
            labels,
            name: "",
            detail,
        };
        let kind_name = kind.name.clone();
        let log_failure = move |event: MirrorEvent<'_, T>| {
            if let MirrorEvent::Failed(error) = event {
                tracing::warn!(kind = kind_name, %error, "cannot watch; retrying");
            }
        };
        Mirror::start(&self.session.client, kind, scope, read, log_failure)
    }

    /// Which Secrets or ConfigMaps exist, and in which version. Each of the two watches starts on
    /// first use, and serves every controller.
    pub fn versions(&self, kind: SourceKind) -> &Mirror<ObjectVersion> {
        match kind {
            SourceKind::Secret => self.secrets.get_or_init(|| self.mirror(&builtin::SECRET)),
            SourceKind::ConfigMap => self
                .config_maps
                .get_or_init(|| self.mirror(&builtin::CONFIG_MAP)),
        }
    }
}
