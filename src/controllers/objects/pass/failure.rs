//! How an Object's pass can end early, and the words that the user then sees.

use std::fmt::Display;

use crate::telemetry::text;

const MAX_MESSAGE_BYTES: usize = 8192;

/// Why a pass ends early.
pub enum EarlyExit {
    /// The config has not been probed yet, or nothing is left to do. The status stays as it is, and
    /// whatever changes the situation wakes the Object.
    Idle,
    /// The Object has changed since it was read.
    Stale,
    Failed(StepFailure),
}

impl From<StepFailure> for EarlyExit {
    fn from(failure: StepFailure) -> Self {
        Self::Failed(failure)
    }
}

/// The step at which a pass stopped. The prefixes and Event reasons are provider-kubernetes'.
#[derive(Clone, Copy, PartialEq)]
pub enum ObjectStep {
    Pause,
    Policy,
    Connect,
    Observe,
    DryRun,
    Create,
    Update,
    /// Another controller keeps changing the target. provider-kubernetes has no such step.
    Repair,
    Delete,
    Publish,
    Store,
}

impl ObjectStep {
    fn message_prefix(self) -> &'static str {
        match self {
            Self::Pause => "reconciliation, deletion included, is paused: ",
            Self::Policy | Self::Repair => "",
            Self::Connect => "connect failed: ",
            Self::Observe => "observe failed: ",
            Self::DryRun => "observe failed: cannot get desired state: cannot dry run: ",
            Self::Create => "create failed: ",
            Self::Update => "update failed: ",
            Self::Delete => "delete failed: ",
            Self::Publish => "cannot publish connection details: ",
            Self::Store => "cannot write to the management cluster: ",
        }
    }

    pub fn event_reason(self) -> &'static str {
        match self {
            Self::Pause => "ReconciliationPaused",
            Self::Policy => "CannotUseInvalidManagementPolicy",
            Self::Connect => "CannotConnectToProvider",
            Self::Observe | Self::DryRun => "CannotObserveExternalResource",
            Self::Create => "CannotCreateExternalResource",
            Self::Update => "CannotUpdateExternalResource",
            Self::Repair => "Conflict",
            Self::Delete => "CannotDeleteExternalResource",
            Self::Publish => "CannotPublishConnectionDetails",
            Self::Store => "CannotUpdateManagedResource",
        }
    }

    pub fn failed(self, cause: impl Display) -> StepFailure {
        let message = format!("{}{cause}", self.message_prefix());
        StepFailure {
            step: self,
            message: text::truncated(message, MAX_MESSAGE_BYTES),
            quotes_server: false,
        }
    }
}

/// A failure as the Synced condition and an Event report it.
pub struct StepFailure {
    pub step: ObjectStep,
    pub message: String,
    /// The message has an API server's refusal in it, which may be worded differently next time.
    pub quotes_server: bool,
}

impl StepFailure {
    pub fn with_note(self, note: &str) -> Self {
        Self {
            message: format!("{}; {note}", self.message),
            ..self
        }
    }
}
