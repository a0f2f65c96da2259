//! What is held of a hub object that stands for a workload cluster.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Credentials, CredentialsError};
use crate::api::TargetId;
use crate::api::selector::Labels;
use crate::api::window::Windows;

/// A target as sets see it, whichever inventory it is from.
#[derive(Debug, PartialEq)]
pub struct Target {
    pub uid: String,
    pub labels: Labels,
    pub paused: bool,
    /// When that was last written, as far as the object's field managers tell.
    pub paused_at: Option<Timestamp>,
    pub windows: Windows,
    pub deleting: bool,
    /// How a set logs in to the cluster, or why it may not.
    pub credentials: Result<Credentials, CredentialsError>,
    /// The whole object as JSON, for templates.
    pub document: Arc<str>,
}

/// A target with all that a set selects by.
#[derive(Clone)]
pub struct Candidate {
    pub id: TargetId,
    pub target: Arc<Target>,
    /// `None` if its namespace has not been read.
    pub namespace_labels: Option<Arc<Labels>>,
}

impl Candidate {
    pub fn namespace(&self) -> &str {
        &self.id.key().namespace
    }
}

#[cfg(test)]
impl Default for Target {
    fn default() -> Self {
        Self::from_cluster(serde_json::Value::Null)
    }
}
