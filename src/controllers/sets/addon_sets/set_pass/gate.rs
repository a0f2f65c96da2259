//! Asking Prometheus about a stage's gate. A task does that, so that no pass waits for the answer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::api::Key;
use crate::client::prometheus::NoVerdict;
use crate::controllers::sets::addon_sets::AddonSets;
use crate::controllers::sets::addon_sets::rollout::GateQuestion;
use crate::runtime::Priority;

const INTERVAL: Duration = Duration::from_secs(10);

pub type GateAnswer = (GateQuestion, Result<bool, NoVerdict>);

#[derive(Default)]
pub struct GateAsker {
    asked: Option<Asked>,
    answer: Arc<Mutex<Option<GateAnswer>>>,
}

struct Asked {
    question: GateQuestion,
    time: Instant,
    task: AbortOnDropHandle<()>,
}

impl GateAsker {
    pub fn last_answer(&self) -> Option<GateAnswer> {
        self.answer.lock().clone()
    }

    /// Asks unless it has just done so, and wakes the set for the answer and for the next turn.
    pub fn ask(&mut self, question: GateQuestion, controller: &AddonSets, set: &Key) {
        let queue = Arc::clone(&controller.shell.set_queue);
        if let Some(asked) = self.asked.as_ref().filter(|it| it.question == question) {
            let rest = INTERVAL.saturating_sub(asked.time.elapsed());
            if !rest.is_zero() || !asked.task.is_finished() {
                return queue.wake_within(set.clone(), rest.max(INTERVAL / 10));
            }
        }
        let server = controller.shell.fleet.shared.prometheus.clone();
        let (answer, set, asked) = (Arc::clone(&self.answer), set.clone(), question.clone());
        let task = tokio::spawn(async move {
            let verdict = match server {
                Some(server) => server.holds(&asked.query).await,
                None => Err(NoVerdict::NoServer),
            };
            *answer.lock() = Some((asked, verdict));
            queue.wake(set, Priority::Normal);
        });
        self.asked = Some(Asked {
            question,
            time: Instant::now(),
            task: AbortOnDropHandle::new(task),
        });
    }
}
