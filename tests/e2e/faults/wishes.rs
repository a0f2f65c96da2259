//! What the users ask for: as objects on the hub, and as what each cluster should then have.

use std::ops::Range;

use crate::case::*;
use lab::simulator::GROUP;

pub const NS: &str = "default";
pub const CLUSTERS: [&str; 4] = ["c0", "c1", "c2", "c3"];
/// So few that an edit often goes back to what a cluster has had before.
pub const VALUES: [&str; 3] = ["a", "b", "c"];
pub const CLAIMS: &str = "faults.example.org";
/// An enforced object that users delete.
pub const DRIFTING: &str = "drifting";

const PROGRAM: &str = r#"
oxr = option("params").oxr
items = [{
    apiVersion = "kubernetes.crossplane.io/v1alpha2"
    kind = "Object"
    metadata.name = oxr.metadata.name
    spec.providerConfigRef.name = "c1"
    spec.forProvider.manifest = {
        apiVersion = "v1"
        kind = "ConfigMap"
        metadata = {name = "claimed-${oxr.spec.claimRef.name}", namespace = "default"}
        data.key = oxr.spec.note
    }
}]
"#;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    ResourceSet,
    AddonSet,
    Object,
    Claim,
}

impl Kind {
    pub const ALL: [Self; 4] = [Self::ResourceSet, Self::AddonSet, Self::Object, Self::Claim];

    pub fn is_set(self) -> bool {
        matches!(self, Self::ResourceSet | Self::AddonSet)
    }

    /// What says `value` on the hub: a source, the Objects, or the claim.
    pub fn edited(self, value: &str) -> Vec<Value> {
        let source = |name| {
            vec![source(
                NS,
                name,
                &Vec::from_iter(&self.delivered(value, "")),
            )]
        };
        match self {
            Self::ResourceSet => source("reconciled"),
            Self::AddonSet => source("enforced"),
            Self::Object => CLUSTERS
                .map(|cluster| watched(cluster, cluster, &item("object", value)))
                .into(),
            Self::Claim => vec![claim("lasting", value)],
        }
    }

    /// What a cluster then has. A set's objects span three waves.
    pub fn delivered(self, value: &str, cluster: &str) -> Vec<Value> {
        let waves = |name| {
            let widget = object(&format!("{GROUP}/v1"), "Widget", name, name)
                .with(json!({"spec": {"key": value}}));
            vec![
                namespace(name),
                config_map(name, name, json!({"key": value})),
                widget,
            ]
        };
        match self {
            Self::ResourceSet => waves("reconciled"),
            Self::AddonSet => [
                waves("enforced"),
                vec![item(DRIFTING, "same"), pruned(value)],
            ]
            .concat(),
            Self::Object => vec![item("object", value)],
            Self::Claim => {
                Vec::from_iter((cluster == "c1").then(|| item("claimed-lasting", value)))
            }
        }
    }

    /// One of the kind that comes and goes.
    pub fn passing(self) -> Value {
        let source = self.passing_source();
        match self {
            Self::ResourceSet => resource_set(NS, "passing", RECONCILE, &[&source]),
            Self::AddonSet => addon_set(
                NS,
                "passing",
                &[&source],
                json!({"onLeave": "Remove", "maxRemovals": 1000}),
            ),
            Self::Object => watched("passing", "c0", &self.passing_item()),
            Self::Claim => claim("passing", "same"),
        }
    }

    pub fn passing_source(self) -> Value {
        source(
            NS,
            &format!("passing-{}", self as usize),
            &[&self.passing_item()],
        )
    }

    pub fn passing_item(self) -> Value {
        item(
            ["left-behind", "withdrawn", "managed", "claimed-passing"][self as usize],
            "same",
        )
    }

    fn passes_through(self, cluster: &str) -> bool {
        self.is_set() || cluster == if self == Self::Object { "c0" } else { "c1" }
    }
}

pub struct Wishes {
    /// By kind.
    pub values: [&'static str; 4],
    /// By kind, whether the passing one is wanted.
    pub passing: [bool; 4],
    /// The sources that the ApplyOnce set lists.
    pub once: Range<usize>,
    /// The value that the chart gets.
    pub chart: &'static str,
}

impl Wishes {
    pub fn present(&self, cluster: &str) -> Vec<Value> {
        let lasting = Kind::ALL
            .into_iter()
            .flat_map(|kind| kind.delivered(self.values[kind as usize], cluster));
        let passing = Kind::ALL
            .into_iter()
            .filter(|it| self.passing[*it as usize] && it.passes_through(cluster));
        lasting
            .chain(passing.map(Kind::passing_item))
            .chain(self.once.clone().flat_map(once_objects))
            .chain(super::chart::delivered(self.chart))
            .collect()
    }

    /// The only objects that may be deleted now.
    pub fn absent(&self) -> Vec<Value> {
        let stale = VALUES
            .into_iter()
            .filter(|value| *value != self.values[Kind::AddonSet as usize])
            .map(pruned);
        let gone = Kind::ALL
            .into_iter()
            .filter(|kind| *kind != Kind::ResourceSet && !self.passing[*kind as usize]);
        stale.chain(gone.map(Kind::passing_item)).collect()
    }

    /// The three sets of manifests that always exist.
    pub fn sets(&self) -> [Value; 3] {
        let once: Vec<_> = self.once.clone().map(once_source).collect();
        let canary = json!({"name": "canary", "selector": {"matchLabels": {"name": "c0"}}});
        let spec = json!({"strategy": "Enforce", "prune": true, "rollout": {"stages": [canary], "maxConcurrent": 2}});
        [
            resource_set(NS, "once", ONCE, &Vec::from_iter(&once)),
            resource_set(
                NS,
                "reconciled",
                RECONCILE,
                &[&source(NS, "reconciled", &[])],
            ),
            addon_set(NS, "enforced", &[&source(NS, "enforced", &[])], spec),
        ]
    }
}

pub fn once_objects(number: usize) -> [Value; 2] {
    let name = format!("once{number}");
    [
        namespace(&name),
        config_map(&name, &name, json!({"key": "same"})),
    ]
}

pub fn once_source(number: usize) -> Value {
    source(
        NS,
        &format!("once{number}"),
        &once_objects(number).each_ref(),
    )
}

pub fn platform() -> Vec<Value> {
    [xrd(CLAIMS), composition(CLAIMS, "faults", PROGRAM, "")]
        .into_iter()
        .chain(functions(""))
        .collect()
}

/// It observes one Namespace.
pub fn collection() -> Value {
    let observed = json!({"apiVersion": "v1", "kind": "Namespace", "selector": {"matchLabels": {"kubernetes.io/metadata.name": NS}}});
    let spec = json!({"observeObjects": observed, "providerConfigRef": {"name": "c2"}});
    object(CLUSTER_SCOPED, "ObservedObjectCollection", "", "observed").with(json!({"spec": spec}))
}

pub fn item(name: &str, value: &str) -> Value {
    config_map(NS, name, json!({"key": value}))
}

fn pruned(value: &str) -> Value {
    item(&format!("pruned-{value}"), value)
}

fn watched(name: &str, cluster: &str, manifest: &Value) -> Value {
    managed(name, cluster, manifest).with(json!({"spec": {"watch": true}}))
}

fn claim(name: &str, note: &str) -> Value {
    object(&format!("{CLAIMS}/v1"), "Bundle", NS, name).with(json!({"spec": {"note": note}}))
}

pub fn composite(name: &str) -> Value {
    object(&format!("{CLAIMS}/v1"), "XBundle", "", name)
}
