//! Who uses each config, and which configs use each Secret, as the watches show it.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use parking_lot::Mutex;

use crate::api::{Key, TargetId};

#[derive(Default)]
pub struct Users {
    /// The Objects that use each config.
    pub objects: UserIndex<TargetId, Key>,
    /// The collections that use each config.
    pub collections: UserIndex<TargetId, Key>,
    /// The configs that use each Secret for their kubeconfig.
    pub configs: UserIndex<Key, TargetId>,
    /// Those that use it for their identity.
    pub identities: UserIndex<Key, TargetId>,
}

/// The users of each `Used`. A user uses at most one.
pub struct UserIndex<Used, User>(Mutex<UserLinks<Used, User>>);

struct UserLinks<Used, User> {
    users: HashMap<Used, HashSet<User>>,
    uses: HashMap<User, Used>,
}

impl<Used, User> Default for UserIndex<Used, User> {
    fn default() -> Self {
        Self(Mutex::new(UserLinks {
            users: HashMap::new(),
            uses: HashMap::new(),
        }))
    }
}

impl<Used: Clone + Eq + Hash, User: Clone + Eq + Hash> UserIndex<Used, User> {
    /// Records what `user` uses now. Returns whatever has gained or lost a user by that.
    pub fn put(&self, user: &User, new: Option<Used>) -> Vec<Used> {
        let mut links = self.0.lock();
        if links.uses.get(user) == new.as_ref() {
            return Vec::new();
        }
        let old = links.uses.remove(user);
        if let Some(old) = &old
            && let Some(users) = links.users.get_mut(old)
        {
            users.remove(user);
            if users.is_empty() {
                links.users.remove(old);
            }
        }
        if let Some(new) = &new {
            let users = links.users.entry(new.clone()).or_default();
            users.insert(user.clone());
            links.uses.insert(user.clone(), new.clone());
        }
        old.into_iter().chain(new).collect()
    }

    pub fn of(&self, used: &Used) -> Vec<User> {
        let links = self.0.lock();
        let users = links.users.get(used);
        users.into_iter().flatten().cloned().collect()
    }

    pub fn count(&self, used: &Used) -> usize {
        self.0.lock().users.get(used).map_or(0, HashSet::len)
    }
}
