//! `dependsOn` that can never be met.
//!
//! Each function takes `needs`, which gives a set's dependencies, or `None` if there is no such
//! set.

use std::collections::{HashSet, VecDeque};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum DependencyError {
    #[error("spec.dependsOn has a cycle: {}", .0.join(" -> "))]
    Cycle(Vec<String>),
    #[error("spec.dependsOn names {0}, and this namespace has no such AddonSet")]
    Missing(String),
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
    Some(DependencyError::Missing(missing))
}
