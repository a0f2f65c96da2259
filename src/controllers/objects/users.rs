//! Who uses each config, and which configs use each Secret, as the watches show it.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use parking_lot::Mutex;

use crate::api::{Key, TargetId};

#[derive(Default)]
pub struct Users {
    pub objects: Index<TargetId, Key>,
    pub collections: Index<TargetId, Key>,
    pub configs: Index<Key, TargetId>,
}

/// The users of each `Used`. A user uses at most one.
pub struct Index<Used, User>(Mutex<Links<Used, User>>);

struct Links<Used, User> {
    users: HashMap<Used, HashSet<User>>,
    uses: HashMap<User, Used>,
}

impl<Used, User> Default for Index<Used, User> {
    fn default() -> Self {
        Self(Mutex::new(Links {
            users: HashMap::new(),
            uses: HashMap::new(),
        }))
    }
}

impl<Used: Clone + Eq + Hash, User: Clone + Eq + Hash> Index<Used, User> {
    /// Notes what `user` uses now, and returns those whose users have changed.
    pub fn put(&self, user: &User, now: Option<Used>) -> Vec<Used> {
        let mut links = self.0.lock();
        if links.uses.get(user) == now.as_ref() {
            return Vec::new();
        }
        let old = links.uses.remove(user);
        if let Some(old) = &old
            && links
                .users
                .get_mut(old)
                .is_some_and(|users| users.remove(user) && users.is_empty())
        {
            links.users.remove(old);
        }
        if let Some(now) = &now {
            links
                .users
                .entry(now.clone())
                .or_default()
                .insert(user.clone());
            links.uses.insert(user.clone(), now.clone());
        }
        old.into_iter().chain(now).collect()
    }

    pub fn of(&self, used: &Used) -> Vec<User> {
        self.0
            .lock()
            .users
            .get(used)
            .into_iter()
            .flatten()
            .cloned()
            .collect()
    }

    pub fn count(&self, used: &Used) -> usize {
        self.0.lock().users.get(used).map_or(0, HashSet::len)
    }
}
