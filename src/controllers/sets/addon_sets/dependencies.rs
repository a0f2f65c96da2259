//! `dependsOn` that can never be met.
//!
//! Each function takes `needs`, which gives a set's dependencies, or `None` if there is no such
//! set.

use std::collections::{HashSet, VecDeque};

use crate::api::Key;
use crate::targets::Reach;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum DependencyError {
    #[error("spec.dependsOn has a cycle: {}", .0.join(" -> "))]
    Cycle(Vec<String>),
    #[error("spec.dependsOn names {0}, and this namespace has no such AddonSet")]
    Missing(String),
    #[error("spec.dependsOn names {0}, and there is no such fleet set")]
    NoFleetSet(String),
}

/// For a set of `namespace`, the `needs` that `find` amounts to. That gives a set's reach and its
/// `dependsOn`. Of other namespaces, only the fleet sets count.
pub fn seen_from(
    namespace: &str,
    find: impl Fn(&Key) -> Option<(Reach, Vec<String>)>,
) -> impl Fn(&str) -> Option<Vec<String>> {
    move |name| {
        let set = Key::new(namespace, "").resolve(name);
        let (reach, depends_on) = find(&set)?;
        let respelled = |name: &String| set.resolve(name).seen_from(namespace).into_owned();
        (set.namespace == namespace || reach.is_fleet_set())
            .then(|| depends_on.iter().map(respelled).collect())
    }
}

/// Whether a set waits for a dependent to go before it does. A tenant cannot hold a fleet set so.
pub fn holds_up(dependent: &Reach, set: &Key) -> bool {
    dependent.set.namespace == set.namespace || dependent.is_fleet_set()
}

/// A cycle, or else a missing dependency.
pub fn find_error(
    set: &str,
    needs: impl Fn(&str) -> Option<Vec<String>>,
) -> Option<DependencyError> {
    cycle(set, &needs).or_else(|| missing(set, &needs))
}

/// The shortest chain of dependencies that leads back to the set.
pub fn cycle(set: &str, needs: impl Fn(&str) -> Option<Vec<String>>) -> Option<DependencyError> {
    let mut seen = HashSet::new();
    let mut chains = VecDeque::from([vec![set.to_owned()]]);
    while let Some(chain) = chains.pop_front() {
        for next in needs(chain.last()?).unwrap_or_default() {
            let mut longer = chain.clone();
            longer.push(next.clone());
            if next == set {
                return Some(DependencyError::Cycle(longer));
            }
            if seen.insert(next) {
                chains.push_back(longer);
            }
        }
    }
    None
}

pub fn missing(set: &str, needs: impl Fn(&str) -> Option<Vec<String>>) -> Option<DependencyError> {
    let missing = needs(set)?
        .into_iter()
        .find(|other| needs(other).is_none())?;
    Some(if missing.contains('/') {
        DependencyError::NoFleetSet(missing)
    } else {
        DependencyError::Missing(missing)
    })
}
