//! Which sets may select which targets. No other place knows this rule.

use crate::api::{Key, TargetId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SetKind {
    ResourceSet,
    AddonSet,
}

/// The namespace whose sets of this kind may select the target, or `None` if no set may.
pub fn selecting_namespace(kind: SetKind, target: &TargetId) -> Option<&str> {
    let key = match (target, kind) {
        (TargetId::Cluster(key), SetKind::ResourceSet | SetKind::AddonSet)
        | (TargetId::ProviderConfig(key), SetKind::AddonSet) => key,
        (TargetId::ProviderConfig(_), SetKind::ResourceSet)
        | (TargetId::ClusterProviderConfig(_), SetKind::ResourceSet | SetKind::AddonSet) => {
            return None;
        }
    };
    // A ProviderConfig of the cluster-scoped API group has no namespace.
    if key.namespace.is_empty() {
        return None;
    }
    Some(&key.namespace)
}

/// Whether the target is within the set's reach. The set's label selector has yet to match it.
pub fn may_select(kind: SetKind, set: &Key, target: &TargetId) -> bool {
    selecting_namespace(kind, target) == Some(&set.namespace)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_stays_in_its_namespace_and_only_an_addon_set_selects_configs() {
        let set = Key::new("team", "cni");
        let cluster_scoped = Key::cluster_scoped("east");
        for (target, expected) in [
            (TargetId::Cluster(set.sibling("east")), [true, true]),
            (TargetId::Cluster(Key::new("other", "east")), [false; 2]),
            (TargetId::ProviderConfig(set.sibling("east")), [false, true]),
            (TargetId::ProviderConfig(cluster_scoped.clone()), [false; 2]),
            (TargetId::ClusterProviderConfig(cluster_scoped), [false; 2]),
        ] {
            let kinds = [SetKind::ResourceSet, SetKind::AddonSet];
            let allowed = kinds.map(|kind| may_select(kind, &set, &target));
            assert_eq!(allowed, expected, "{target}");
        }
    }
}
