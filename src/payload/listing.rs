//! Which objects a set lists.

use std::collections::HashMap;

use super::{Identity, Scoping};

/// Manifests can spell one place in several ways: `default` or no namespace, or a stray one on a kind that has none.
/// A listing finds an object under any of them.
#[derive(Debug, Default)]
pub struct Listing(HashMap<String, Vec<Identity>>);

impl Listing {
    pub fn has(&self, object: &Identity, scoping: Scoping) -> bool {
        self.0
            .get(&object.key.name)
            .is_some_and(|namesakes| namesakes.iter().any(|it| it.is_same(object, scoping)))
    }

    /// Whether it has the object under this very spelling.
    pub fn has_exactly(&self, object: &Identity) -> bool {
        self.0
            .get(&object.key.name)
            .is_some_and(|namesakes| namesakes.contains(object))
    }
}

impl Extend<Identity> for Listing {
    fn extend<I: IntoIterator<Item = Identity>>(&mut self, objects: I) {
        for object in objects {
            self.0
                .entry(object.key.name.clone())
                .or_default()
                .push(object);
        }
    }
}

impl FromIterator<Identity> for Listing {
    fn from_iter<I: IntoIterator<Item = Identity>>(objects: I) -> Self {
        let mut listing = Self::default();
        listing.extend(objects);
        listing
    }
}
