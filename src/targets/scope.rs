//! Which sets may select which targets, and as whom they act there. No other place knows these rules.

use super::Candidate;
use crate::api::outfitter::addon_set::AddonSetSpec;
use crate::api::selector::LabelSelector;
use crate::api::{Account, Key, TargetId, TargetKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SetKind {
    ResourceSet,
    AddonSet,
}

impl SetKind {
    /// Whether a set of this kind can select such a target at all.
    pub fn can_select(self, target: &TargetId) -> bool {
        match self {
            Self::ResourceSet => target.kind() == TargetKind::Cluster,
            Self::AddonSet => !target.key().namespace.is_empty(),
        }
    }
}

/// The operator's rules for namespaces.
#[derive(Clone, Default)]
pub struct Tenancy {
    pub fleet_namespaces: Vec<String>,
    /// The service account of everything namespaced outside those.
    pub default_account: Option<String>,
    /// The daemon sees only one namespace, so no set can select beyond it.
    pub is_confined: bool,
}

impl Tenancy {
    /// The namespaces whose sets may have a `namespaceSelector`.
    pub fn far_reaching(&self) -> &[String] {
        if self.is_confined {
            &[]
        } else {
            &self.fleet_namespaces
        }
    }

    pub fn reaches_far(&self, namespace: &str) -> bool {
        self.far_reaching().iter().any(|it| it == namespace)
    }

    /// Whom an object of `namespace` acts as on its clusters, if not as the kubeconfig's user.
    pub fn account(&self, namespace: &str, named: Option<&str>) -> Option<Account> {
        let is_exempt =
            namespace.is_empty() || self.fleet_namespaces.iter().any(|it| it == namespace);
        let name = named.or(self.default_account.as_deref().filter(|_| !is_exempt))?;
        Some(Account::new(namespace, name))
    }
}

/// Which targets one set selects.
#[derive(Clone)]
pub struct Reach {
    pub set: Key,
    inventories: Vec<TargetKind>,
    /// `None` unless it is a *fleet set*: one that has a `namespaceSelector`, and may have one.
    namespaces: Option<LabelSelector>,
    clusters: LabelSelector,
    has_valid_selectors: bool,
}

impl Reach {
    pub fn of_resource_set(set: Key, clusters: &LabelSelector) -> Self {
        Self {
            set,
            inventories: vec![TargetKind::Cluster],
            namespaces: None,
            has_valid_selectors: clusters.validate().is_ok(),
            clusters: clusters.clone(),
        }
    }

    pub fn of_addon_set(set: Key, spec: &AddonSetSpec, tenancy: &Tenancy) -> Self {
        let namespaces = spec.namespace_selector.clone();
        let namespaces = namespaces.filter(|_| tenancy.reaches_far(&set.namespace));
        let is_valid = namespaces.iter().all(|it| it.validate_terms().is_ok());
        let within = Self::of_resource_set(set, &spec.cluster_selector);
        Self {
            inventories: spec.inventories().into(),
            namespaces,
            has_valid_selectors: is_valid && within.has_valid_selectors,
            ..within
        }
    }

    pub fn is_fleet_set(&self) -> bool {
        self.namespaces.is_some()
    }

    /// False while a fleet set cannot tell whether it selects the target. That is no departure.
    pub fn can_judge(&self, candidate: &Candidate) -> bool {
        !self.is_fleet_set() || candidate.namespace_labels.is_some()
    }

    /// Whether the target is of the set's inventories and namespaces, whatever its own labels are.
    pub fn covers(&self, candidate: &Candidate) -> bool {
        let has_namespace = match (&self.namespaces, &candidate.namespace_labels) {
            (None, _) => candidate.namespace() == self.set.namespace,
            (Some(selector), labels) => labels.as_ref().is_some_and(|it| selector.matches(it)),
        };
        has_namespace && self.inventories.contains(&candidate.id.kind())
    }

    pub fn selects(&self, candidate: &Candidate) -> bool {
        self.has_valid_selectors
            && self.covers(candidate)
            && self.clusters.matches(&candidate.target.labels)
    }

    /// What the set's status, Events and permits call the target.
    pub fn name_of(&self, target: &TargetId) -> String {
        target.seen_from(&self.set.namespace)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;

    fn tenancy() -> Tenancy {
        Tenancy {
            fleet_namespaces: vec!["platform".into()],
            default_account: Some("tenant".into()),
            is_confined: false,
        }
    }

    #[test]
    fn only_a_fleet_set_selects_beyond_its_namespace_and_none_beyond_its_inventories() {
        let candidate = |kind: TargetKind, namespace: &str| Candidate {
            id: TargetId::new(kind, Key::new(namespace, "east")),
            target: Arc::new(kind.read(json!({"metadata": {"labels": {"a": "b"}}}))),
            namespace_labels: Some(Arc::new([("name".into(), namespace.into())].into())),
        };
        let candidates = [
            candidate(TargetKind::Cluster, "platform"),
            candidate(TargetKind::Cluster, "team"),
            candidate(TargetKind::ArgoCd, "team"),
        ];
        let teams = json!({"matchLabels": {"name": "team"}});
        for (namespace, mut spec, expected) in [
            ("platform", json!({}), [true, false, false]),
            (
                "platform",
                json!({"namespaceSelector": {}}),
                [true, true, false],
            ),
            (
                "platform",
                json!({"namespaceSelector": teams}),
                [false, true, false],
            ),
            (
                "team",
                json!({"namespaceSelector": {}}),
                [false, true, false],
            ),
            (
                "team",
                json!({"inventories": ["ArgoCD"]}),
                [false, false, true],
            ),
        ] {
            spec["clusterSelector"] = json!({"matchLabels": {"a": "b"}});
            let parsed = serde_json::from_value(spec.clone()).unwrap();
            let reach = Reach::of_addon_set(Key::new(namespace, "cni"), &parsed, &tenancy());
            let found = candidates.each_ref().map(|it| reach.selects(it));
            assert_eq!(found, expected, "{namespace} {spec}");
        }
    }

    #[test]
    fn the_default_account_binds_all_but_fleet_namespaces_and_what_is_cluster_scoped() {
        for (namespace, named, expected) in [
            ("team", None, Some("tenant")),
            ("team", Some("own"), Some("own")),
            ("platform", Some("own"), Some("own")),
            ("platform", None, None),
            ("", None, None),
        ] {
            let expected = expected.map(|name| Account::new(namespace, name));
            assert_eq!(tenancy().account(namespace, named), expected);
        }
    }
}
