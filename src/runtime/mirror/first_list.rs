//! How far a mirror has come with its first list.

use crate::client::RequestError;
use crate::runtime::Latch;

/// By this a controller can start without a kind that cannot be listed. Clones share their state.
#[derive(Clone, Default)]
pub struct FirstList {
    complete: Latch,
    tried: Latch,
    answered: Latch,
}

impl FirstList {
    pub fn is_complete(&self) -> bool {
        self.complete.is_set()
    }

    pub async fn complete(&self) {
        self.complete.wait().await;
    }

    /// Returns once the list is complete, or has failed for any reason. It is then tried again.
    pub async fn tried(&self) {
        self.tried.wait().await;
    }

    /// Returns once the list is complete, or is forbidden, which no amount of waiting will change.
    pub async fn answered(&self) {
        self.answered.wait().await;
    }

    pub(super) fn record_success(&self) {
        self.complete.set();
        self.tried.set();
        self.answered.set();
    }

    pub(super) fn record_failure(&self, error: &RequestError) {
        self.tried.set();
        if error.code() == Some(403) {
            self.answered.set();
        }
    }
}
