//! Whom requests to a workload cluster act as.

use std::fmt;
use std::sync::Arc;

/// The user name of a service account.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Account(Arc<str>);

impl Account {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self(format!("system:serviceaccount:{namespace}:{name}").into())
    }

    pub fn user_name(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
