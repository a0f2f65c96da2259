//! An AddonSet on the model's hub, and its pass.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::api::outfitter::addon_binding::SetEntry;
use crate::api::outfitter::addon_set::{OnLeave, Strategy};
use crate::api::{Key, TargetId};
use crate::controllers::sets::addon_sets::rollout::{self, FleetSnapshot, SetMode, Settling};
use crate::controllers::sets::addon_sets::{Member, Policy, SetPlan, StoredAddonSet};
use crate::sources::{Revision, part};
use crate::targets::{Candidate, Target, Tenancy};

pub const PRUNE_QUIET: Duration = Duration::from_secs(5);
/// The names of the objects that random histories use. [`manifest`] gives each its kind.
pub const OBJECTS: [&str; 8] = ["ns", "role", "one", "inner", "two", "three", "four", "job"];
// Values that also give an object an annotation.
pub const KEEP: u8 = 100;
pub const HELM_KEEP: u8 = 101;
pub const CONSENT: u8 = 102;

/// The objects of a source: by name, the value that each has.
pub type ModelSource = BTreeMap<&'static str, u8>;

/// What a user has written.
#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "as in the spec")]
pub struct ModelSpec {
    pub selects: bool,
    pub suspend: bool,
    pub strategy: Strategy,
    pub prune: bool,
    pub recreate: bool,
    pub on_leave: OnLeave,
    pub depends_on: Vec<&'static str>,
    /// By name. An empty source does not parse.
    pub sources: BTreeMap<&'static str, ModelSource>,
}

impl ModelSpec {
    /// A set that selects the cluster, enforces and prunes, with one source of these objects.
    pub fn of(objects: &[&'static str]) -> Self {
        Self::with_values(&objects.iter().map(|name| (*name, 0)).collect::<Vec<_>>())
    }

    pub fn with_values(objects: &[(&'static str, u8)]) -> Self {
        Self {
            selects: true,
            suspend: false,
            strategy: Strategy::Enforce,
            prune: true,
            recreate: false,
            on_leave: OnLeave::Remove,
            depends_on: Vec::new(),
            sources: [("main", objects.iter().copied().collect())].into(),
        }
    }

    pub fn lists(&self, object: &str) -> bool {
        self.selects
            && self
                .sources
                .values()
                .any(|source| source.contains_key(object))
    }
}

pub struct ModelSet {
    pub key: Key,
    pub spec: ModelSpec,
    /// It counts the edits of the sources too.
    pub generation: i64,
    /// From the set's last pass, which may be behind `spec`.
    pub plan: Option<Arc<SetPlan>>,
}

/// The model's daemon has run since 1970.
pub fn uptime(now: Timestamp) -> Duration {
    now.as_duration().unsigned_abs()
}

pub fn target() -> TargetId {
    TargetId::Cluster(Key::new("hub", "east"))
}

pub fn candidate() -> Candidate {
    let cluster = json!({"metadata": {"labels": {"zone": "east"}}});
    Candidate {
        id: target(),
        target: Target::from_cluster(cluster).into(),
        namespace_labels: None,
    }
}

pub fn manifest(name: &str, value: u8) -> Value {
    let (api_version, kind) = match name {
        "ns" => ("v1", "Namespace"),
        "role" => ("v1", "ServiceAccount"),
        "job" => ("batch/v1", "Job"),
        "agent" | "old-agent" => ("apps/v1", "DaemonSet"),
        "api" => ("apiregistration.k8s.io/v1", "APIService"),
        "service" => ("v1", "Service"),
        "hook" => (
            "admissionregistration.k8s.io/v1",
            "MutatingWebhookConfiguration",
        ),
        _ => ("v1", "ConfigMap"),
    };
    let annotations = match value {
        KEEP => json!({"outfitter.dev/prune": "false"}),
        HELM_KEEP => json!({"helm.sh/resource-policy": "keep"}),
        CONSENT => json!({"outfitter.dev/prune": "true"}),
        _ => json!({}),
    };
    let namespace = if name == "inner" { "ns" } else { "" };
    let metadata = json!({"name": name, "namespace": namespace, "annotations": annotations});
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "value": value})
}

impl ModelSet {
    /// Makes the set's plan, by the steps of the real pass. `entry` is from the stored binding.
    pub fn pass(&mut self, entry: Option<&SetEntry>, now: Timestamp) {
        let set = self.stored();
        let mut plan = SetPlan::new(
            &set,
            Policy::new(set.key(), set.spec.clone(), &Tenancy::default()).into(),
            uptime(now) + PRUNE_QUIET,
        );
        if let Some(previous) = &self.plan {
            plan.ledger = previous.ledger.clone();
            plan.revisions = previous.revisions.clone();
            if previous.generation == self.generation {
                plan.prune_from = previous.prune_from;
            }
        }

        let parts = self.spec.sources.iter().map(|(name, objects)| {
            let manifests = objects
                .iter()
                .map(|(object, value)| manifest(object, *value));
            part(
                name,
                false,
                "key",
                manifests.collect::<Value>().to_string().as_bytes(),
            )
        });
        let revision = Revision::parse(&self.key, parts.collect()).map(Arc::new);
        match revision {
            _ if self.spec.suspend => {
                plan.mode = SetMode::Suspended;
                plan.withheld = Some(revision.map_err(Into::into));
            }
            Ok(revision) => plan.adopt(revision, now),
            Err(error) => plan.problem = Some(error.into()),
        }

        let entry = entry.cloned().map(Arc::new);
        let member = Member::of_entry(&plan.policy, &candidate(), entry.as_ref());
        let mut members = BTreeMap::from_iter(member.map(|member| (target(), member)));
        // Another cluster that the set always selects keeps an edited selector from being suspect.
        let other = TargetId::Cluster(Key::new("hub", "west"));
        members.insert(
            other,
            Member {
                selected: true,
                ..Member::default()
            },
        );
        let fleet = FleetSnapshot {
            members: &members,
            approved: None,
            signals: rollout::Signals::default(),
            withdrawal_quiet: Duration::ZERO,
            now,
            uptime: uptime(now),
        };
        rollout::decide(&mut plan, &fleet, &mut Settling::default());
        // As the archive does, it keeps only what the history names.
        plan.revisions
            .retain(|id, _| plan.ledger.record(id).is_some());
        self.plan = Some(plan.into());
    }

    fn stored(&self) -> StoredAddonSet {
        let zone = if self.spec.selects { "east" } else { "west" };
        let set = json!({
            "metadata": {
                "namespace": self.key.namespace,
                "name": self.key.name,
                "generation": self.generation,
            },
            "spec": {
                "clusterSelector": {"matchLabels": {"zone": zone}},
                "strategy": self.spec.strategy,
                "prune": self.spec.prune,
                "recreate": self.spec.recreate,
                "onLeave": self.spec.on_leave,
                "dependsOn": self.spec.depends_on,
                "maxRemovals": 1000,
            },
        });
        serde_json::from_value(set).unwrap()
    }
}
