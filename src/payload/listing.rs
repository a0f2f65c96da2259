//! Which objects a set lists.

use std::collections::HashMap;

use super::{Identity, Scoping};

/// A set of objects that can be searched however a manifest wrote their namespace: as `default` or
/// not at all, or as a stray one on a cluster-scoped kind.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    by_name: HashMap<String, Vec<Identity>>,
}

impl Listing {
    /// Whether it lists the object, in the sense of [`Identity::is_same`].
    pub fn has(&self, object: &Identity, scoping: Scoping) -> bool {
        self.named_like(object)
            .iter()
            .any(|listed| listed.is_same(object, scoping))
    }

    /// Whether it lists the object with its namespace written in exactly this way.
    pub fn has_exactly(&self, object: &Identity) -> bool {
        self.named_like(object).contains(object)
    }

    /// The first listed object, in the order of identities, that is `wanted`.
    pub fn first(&self, wanted: impl Fn(&Identity) -> bool) -> Option<&Identity> {
        self.by_name
            .values()
            .flatten()
            .filter(|object| wanted(object))
            .min()
    }

    fn named_like(&self, object: &Identity) -> &[Identity] {
        self.by_name
            .get(&object.key.name)
            .map_or(&[], Vec::as_slice)
    }
}

impl Extend<Identity> for Listing {
    fn extend<I: IntoIterator<Item = Identity>>(&mut self, objects: I) {
        for object in objects {
            self.by_name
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
