//! How far a mirror has come with its first list.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::client::RequestError;

/// By this a controller can start without a kind that cannot be listed. Clones share their state.
///
/// A fleet has tens of thousands, and one of tokio's watch channels is several times as large.
#[derive(Clone, Default)]
pub struct FirstList(Arc<Progress>);

#[derive(Default)]
struct Progress {
    furthest: Mutex<Outcome>,
    advanced: Notify,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    #[default]
    Pending,
    Failed,
    Forbidden,
    Complete,
}

impl FirstList {
    pub fn is_complete(&self) -> bool {
        self.has_reached(Outcome::Complete)
    }

    pub async fn complete(&self) {
        self.reaching(Outcome::Complete).await;
    }

    /// Returns once the list is complete, or has failed for any reason. It is then tried again.
    pub async fn tried(&self) {
        self.reaching(Outcome::Failed).await;
    }

    /// Returns once the list is complete, or is forbidden, which no amount of waiting will change.
    pub async fn answered(&self) {
        self.reaching(Outcome::Forbidden).await;
    }

    pub(super) fn record_success(&self) {
        self.record(Outcome::Complete);
    }

    pub(super) fn record_failure(&self, error: &RequestError) {
        self.record(match error.code() {
            Some(403) => Outcome::Forbidden,
            _ => Outcome::Failed,
        });
    }

    fn record(&self, outcome: Outcome) {
        let mut furthest = self.0.furthest.lock();
        *furthest = outcome.max(*furthest);
        self.0.advanced.notify_waiters();
    }

    fn has_reached(&self, outcome: Outcome) -> bool {
        *self.0.furthest.lock() >= outcome
    }

    async fn reaching(&self, outcome: Outcome) {
        loop {
            // It is made before the check, and so misses nothing that comes after it.
            let advanced = self.0.advanced.notified();
            if self.has_reached(outcome) {
                return;
            }
            advanced.await;
        }
    }
}
