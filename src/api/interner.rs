//! Keeps one copy in memory of a value that thousands of clusters have in common.

use std::hash::Hash;
use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;
use weak_table::WeakHashSet;

/// A set of shared values. It holds them weakly, so a value goes when its last user does.
pub struct Interner<T>(LazyLock<Mutex<WeakHashSet<Weak<T>>>>);

impl<T: Eq + Hash> Interner<T> {
    pub const fn new() -> Self {
        Self(LazyLock::new(Mutex::default))
    }

    /// Returns an equal value that is already shared, or else starts to share this one.
    pub fn share(&self, value: Arc<T>) -> Arc<T> {
        let mut known = self.0.lock();
        known.get(&value).unwrap_or_else(|| {
            known.insert(Arc::clone(&value));
            value
        })
    }
}
