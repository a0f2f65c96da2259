//! Chooses one copy of each object when a set's sources give it more than once.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use super::{Identity, Manifest, digest};

/// Which copy counts when a set gives an object twice.
#[derive(Clone, Copy, Debug)]
pub enum Keep {
    First,
    Last,
}

/// What must reach a cluster for one source to count as applied.
#[derive(Debug, PartialEq)]
pub struct SourceShare {
    /// For each object that the source lists, the copy that counts. It may be another source's.
    pub objects: Vec<Arc<Manifest>>,
    /// A digest of the objects whose copy is another source's, if there are any.
    pub overridden: Option<String>,
}

/// The copy of an object that counts, and the index of the source that gave it.
struct Winner<'a> {
    source: usize,
    manifest: &'a Arc<Manifest>,
}

/// One share for each of `sources`, in order.
pub fn bundle(sources: &[&[Arc<Manifest>]], keep: Keep) -> Vec<SourceShare> {
    let cluster_scoped = cluster_scoped_kinds(sources);
    // Copies of one object can write its namespace differently: as `default` or not at all, or as a
    // stray one on a cluster-scoped kind.
    let normalised = |manifest: &Arc<Manifest>| {
        let mut identity = Identity {
            key: manifest.key(),
            ..manifest.identity.clone()
        };
        if cluster_scoped.contains(&(&identity.group, &identity.kind)) {
            identity.key.namespace.clear();
        }
        identity
    };

    let mut winners = HashMap::new();
    for (source, manifests) in sources.iter().enumerate() {
        for manifest in *manifests {
            let copy = Winner { source, manifest };
            let entry = winners.entry(normalised(manifest));
            match keep {
                Keep::First => {
                    entry.or_insert(copy);
                }
                Keep::Last => {
                    entry.insert_entry(copy);
                }
            }
        }
    }

    let mut shares = Vec::with_capacity(sources.len());
    for (source, manifests) in sources.iter().enumerate() {
        let identities: BTreeSet<Identity> = manifests.iter().map(normalised).collect();
        let mut objects = Vec::with_capacity(identities.len());
        let mut overridden_names = Vec::new();
        for identity in &identities {
            let winner = &winners[identity];
            objects.push(Arc::clone(winner.manifest));
            if winner.source != source {
                let Identity { group, kind, key } = identity;
                overridden_names.extend([group, kind, &key.namespace, &key.name]);
            }
        }
        let overridden = if overridden_names.is_empty() {
            None
        } else {
            Some(digest::of::<8>(overridden_names))
        };
        shares.push(SourceShare {
            objects,
            overridden,
        });
    }
    shares
}

/// The group and kind of each cluster-scoped kind that a CRD among the sources defines.
fn cluster_scoped_kinds<'a>(sources: &[&'a [Arc<Manifest>]]) -> HashSet<(&'a String, &'a String)> {
    sources
        .iter()
        .flat_map(|manifests| manifests.iter())
        .filter_map(|manifest| manifest.defines.as_ref())
        .filter(|defined| !defined.namespaced)
        .map(|defined| (&defined.group, &defined.kind))
        .collect()
}
