//! Finding a mirror's objects by something other than their key, at the same cost in any fleet.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::RwLock;

use super::Mirror;
use crate::api::Key;

/// The keys of a mirror's objects, by their terms. It never lags behind the mirror.
pub struct MirrorIndex<Term>(Arc<RwLock<BTreeSet<(Term, Key)>>>);

impl<Term: Clone + Ord + Send + Sync + 'static> MirrorIndex<Term> {
    /// `terms_of` gives all that an object is to be found by.
    pub fn of<T: PartialEq + Send + Sync + 'static>(
        mirror: &Mirror<T>,
        terms_of: impl Fn(&T) -> Vec<Term> + Send + Sync + 'static,
    ) -> Self {
        let index = Self(Arc::default());
        let entries = Arc::clone(&index.0);
        mirror.add_index(move |key, old, new| {
            let mut entries = entries.write();
            for term in old.into_iter().flat_map(&terms_of) {
                entries.remove(&(term, key.clone()));
            }
            entries.extend((new.into_iter().flat_map(&terms_of)).map(|term| (term, key.clone())));
        });
        index
    }

    pub fn find(&self, term: &Term) -> Vec<Key> {
        let entries = self.0.read();
        entries
            .range((term.clone(), Key::default())..)
            .take_while(|(found, _)| found == term)
            .map(|(_, key)| key.clone())
            .collect()
    }
}
