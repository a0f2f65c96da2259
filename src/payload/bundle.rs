//! A set's sources side by side, with one copy of each object.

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

/// One share for each of `sources`, in order.
pub fn bundle(sources: &[&[Arc<Manifest>]], keep: Keep) -> Vec<SourceShare> {
    let all = || {
        sources
            .iter()
            .enumerate()
            .flat_map(|(index, source)| source.iter().map(move |copy| (index, copy)))
    };
    let definitions = all().filter_map(|(_, manifest)| manifest.defines.as_ref());
    let cluster_scoped: HashSet<_> = definitions
        .filter(|it| !it.namespaced)
        .map(|it| (&it.group, &it.kind))
        .collect();
    // Copies can spell their place differently: `default` or no namespace, or a stray one on a kind that has none.
    let place = |manifest: &Manifest| {
        let mut identity = Identity {
            key: manifest.key(),
            ..manifest.identity.clone()
        };
        if cluster_scoped.contains(&(&identity.group, &identity.kind)) {
            identity.key.namespace.clear();
        }
        identity
    };

    let copies = all().map(|(index, copy)| (place(copy), (index, copy)));
    let winners: HashMap<_, _> = match keep {
        Keep::First => copies.rev().collect(),
        Keep::Last => copies.collect(),
    };
    let share = |(index, source): (usize, &&[Arc<Manifest>])| {
        let places: BTreeSet<Identity> = source.iter().map(|copy| place(copy)).collect();
        let lost: Vec<_> = places
            .iter()
            .filter(|place| winners[*place].0 != index)
            .collect();
        let names = lost
            .iter()
            .flat_map(|it| [&it.group, &it.kind, &it.key.namespace, &it.key.name]);
        SourceShare {
            objects: places
                .iter()
                .map(|place| Arc::clone(winners[place].1))
                .collect(),
            overridden: (!lost.is_empty()).then(|| digest::of::<8>(names)),
        }
    };
    sources.iter().enumerate().map(share).collect()
}
