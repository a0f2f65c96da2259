//! `dependsOn` that can never be met. `needs` gives a set's dependencies, or `None` if there is no such set.

use std::collections::{HashSet, VecDeque};

/// The shortest way that leads back to the set.
pub fn cycle(set: &str, needs: impl Fn(&str) -> Option<Vec<String>>) -> Option<String> {
    let (mut seen, mut paths) = (HashSet::new(), VecDeque::from([vec![set.to_owned()]]));
    while let Some(path) = paths.pop_front() {
        for next in needs(path.last()?).unwrap_or_default() {
            let longer = [&path[..], std::slice::from_ref(&next)].concat();
            if next == set {
                return Some(format!(
                    "spec.dependsOn has a cycle: {}",
                    longer.join(" -> ")
                ));
            } else if seen.insert(next) {
                paths.push_back(longer);
            }
        }
    }
    None
}

pub fn missing(set: &str, needs: impl Fn(&str) -> Option<Vec<String>>) -> Option<String> {
    let missing = needs(set)?
        .into_iter()
        .find(|other| needs(other).is_none())?;
    Some(format!(
        "spec.dependsOn names {missing}, and this namespace has no such AddonSet"
    ))
}
