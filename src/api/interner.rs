//! One copy of what thousands of clusters have alike.

use std::hash::Hash;
use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;
use weak_table::WeakHashSet;

pub struct Interner<T>(LazyLock<Mutex<WeakHashSet<Weak<T>>>>);

impl<T: Eq + Hash> Interner<T> {
    pub const fn new() -> Self {
        Self(LazyLock::new(Mutex::default))
    }

    /// An equal value that is held elsewhere, or else this one.
    pub fn share(&self, value: Arc<T>) -> Arc<T> {
        let mut known = self.0.lock();
        known.get(&value).unwrap_or_else(|| {
            known.insert(Arc::clone(&value));
            value
        })
    }
}
