//! Looking at the Pods of a workload that has stalled: to say why, and to replace a StatefulSet's
//! Pod that its controller never will.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::entry::Finding;
use super::health::{self, Assessment};
use super::permission::{self, Proposal};
use super::sequence::{self, Step};
use super::{Notice, Observation, PassContext, SetWork, Watched, progress};
use crate::api::builtin;
use crate::api::outfitter::addon_set::Strategy;
use crate::apply::health::{Health, HostPort, Workload};
use crate::apply::pods::{PodSummary, PodTrouble, StatefulTemplates, WorkloadPods};
use crate::apply::{Action, Change, Deletion, Dependents, LiveObject};
use crate::payload::Identity;

/// A set has stalled when it has made no progress for this long. It is also the shortest pause
/// between two reads of a workload's Pods, which then doubles.
const STALL: SignedDuration = SignedDuration::from_secs(10);
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_mins(5);

/// What is known of the Pods of a set that is not healthy.
#[derive(Default)]
pub struct PodMemory {
    diagnoses: BTreeMap<Identity, Diagnosis>,
    /// With the template that each was to get. No Pod is deleted twice for one template.
    replaced: BTreeSet<(Identity, String)>,
}

struct Diagnosis {
    /// What the workload's status said then.
    workload: Option<Workload>,
    /// `None` if no Pod is in trouble, or if they cannot be read.
    culprit: Option<String>,
    /// Some Pod fails for a reason that a free host port would not cure.
    has_own_fault: bool,
    read_at: Timestamp,
    next_read: Timestamp,
}

/// Workloads whose Pods are to be read.
pub struct PodInquiry {
    pub workloads: Vec<Identity>,
    watched: Watched,
}

/// Pods to delete, so that their StatefulSets make them anew.
pub struct StuckPods {
    pub deletions: Vec<Deletion>,
    /// For each of the `deletions`, the template that the Pod is to get.
    templates: Vec<String>,
}

/// The workloads whose Pods should be read now. It sets a timer for those that are due later.
pub fn due(
    watched: &Watched,
    assessment: &Assessment,
    work: &mut SetWork,
    now: Timestamp,
) -> Vec<Identity> {
    let last_progress = progress::last(work, now).min(now);
    let diagnoses = &mut work.memory.pods.diagnoses;
    diagnoses.retain(|_, diagnosis| work.has_read_pods || diagnosis.read_at >= last_progress);

    let state = work.draft.entry.state;
    let is_overdue = work
        .draft
        .deadline(work.plan.policy.timeout)
        .is_some_and(|time| time <= now);
    let has_failed = matches!(assessment.finding, Finding::Health(Health::Failed(_)));
    // The cause that a failure starts with goes into the set's history, so it must be fresh.
    let begins_to_fail = !state.is_failure() && (has_failed || (is_overdue && !work.has_updated));

    let mut times = Vec::new();
    for (object, live) in suspects(watched, assessment, work) {
        let is_urgent =
            state.is_failure() || (work.draft.entry.returning && is_stateful_set(object));
        let time = match work.memory.pods.diagnoses.get(object) {
            _ if begins_to_fail && !work.has_read_pods => now,
            None if is_urgent && !work.has_updated => now,
            None => last_progress + STALL,
            // After a failure, only a change of the workload's status calls for another look.
            Some(known) if state.is_failure() && known.workload.as_ref() == live.workload() => {
                continue;
            }
            Some(known) => known.next_read,
        };
        times.push((object.clone(), time));
    }
    let mut due = Vec::new();
    for (object, time) in times {
        if time <= now && !work.has_read_pods {
            due.push(object);
        } else {
            work.wake_by(time);
        }
    }
    due
}

/// The object that the set's message names, and every StatefulSet, if they lack Pods.
fn suspects<'a>(
    watched: &'a Watched,
    assessment: &'a Assessment,
    work: &'a SetWork,
) -> impl Iterator<Item = (&'a Identity, &'a LiveObject)> {
    health::judged(work).filter_map(move |(object, _)| {
        let Observation::Present(live) = watched.of(object) else {
            return None;
        };
        let has_pods = live.workload().is_some_and(|it| it.wanted > 0) || object.is("", "Pod");
        let is_named = work.failure.is_none() && assessment.subject.as_ref() == Some(object);
        let is_suspect = has_pods && live.health != Health::Healthy;
        (is_suspect && (is_named || is_stateful_set(object))).then_some((object, &**live))
    })
}

fn is_stateful_set(object: &Identity) -> bool {
    object.is("apps", "StatefulSet")
}

/// Adds what is known of the Pods to the assessment's message.
pub fn explain(assessment: &mut Assessment, memory: &PodMemory) {
    let Finding::Health(Health::Waiting(cause) | Health::Failed(cause)) = &mut assessment.finding
    else {
        return;
    };
    let Some((object, diagnosis)) =
        (assessment.subject.as_ref()).and_then(|object| memory.diagnoses.get_key_value(object))
    else {
        return;
    };
    let mut parts = vec![cause.clone()];
    if let Some(Workload { ready, wanted, .. }) = &diagnosis.workload {
        let word = if object.is("batch", "Job") {
            "succeeded"
        } else {
            "ready"
        };
        parts.push(format!("{ready} of {wanted} Pods {word}"));
    }
    parts.extend(diagnosis.culprit.clone());
    *cause = parts.join("; ");
}

impl PodInquiry {
    pub(super) fn new(workloads: Vec<Identity>, watched: Watched) -> Self {
        Self { workloads, watched }
    }

    /// Takes the Pods of each of the `workloads`, or `None` where they cannot be read.
    pub fn answered(
        self,
        answers: Vec<Option<WorkloadPods>>,
        work: &mut SetWork,
        context: PassContext<'_>,
    ) -> Step {
        let now = context.now;
        let pause = now
            .duration_since(progress::last(work, now))
            .clamp(STALL, LONGEST_PAUSE);
        let mut stuck = StuckPods {
            deletions: Vec::new(),
            templates: Vec::new(),
        };
        for (object, found) in self.workloads.into_iter().zip(answers) {
            let may_replace = permission::ask(Proposal::Update(&object), work, context)
                .is_granted()
                && work.plan.policy.spec.strategy != Strategy::ApplyOnce
                && !work.draft.is_paused(&object);
            if may_replace && let Some(found) = &found {
                stuck.add(&object, found, work);
            }
            let diagnosis = Diagnosis {
                workload: match self.watched.of(&object) {
                    Observation::Present(live) => live.workload().cloned(),
                    _ => None,
                },
                has_own_fault: (found.iter().flat_map(|found| &found.pods)).any(has_own_fault),
                culprit: found.and_then(|found| culprit(&object, &found.pods)),
                read_at: now,
                next_read: now + pause,
            };
            work.memory.pods.diagnoses.insert(object, diagnosis);
        }
        work.has_read_pods = true;
        work.watched = Some(self.watched);
        if stuck.deletions.is_empty() {
            return sequence::assess(work, context);
        }
        Step::ReplacePods(stuck)
    }
}

fn has_own_fault(pod: &PodSummary) -> bool {
    matches!(&pod.trouble, Some(PodTrouble::Reason(reason))
        if !matches!(reason.as_str(), "Unschedulable" | "NodePorts"))
}

impl PodMemory {
    /// The host ports of the workloads that have stalled, unless their Pods tell of another cause.
    pub fn wanted_host_ports(&self) -> impl Iterator<Item = &HostPort> {
        (self.diagnoses.values())
            .filter(|diagnosis| !diagnosis.has_own_fault)
            .filter_map(|diagnosis| diagnosis.workload.as_ref())
            .flat_map(|workload| &workload.host_ports)
    }
}

fn culprit(workload: &Identity, pods: &[PodSummary]) -> Option<String> {
    let (_, trouble, name) = pods
        .iter()
        .filter_map(|pod| Some((pod.terminating, pod.trouble.as_ref()?, &pod.name)))
        .min()?;
    if workload.is("", "Pod") {
        return Some(trouble.to_string());
    }
    Some(format!("Pod {name}: {trouble}"))
}

impl StuckPods {
    fn add(&mut self, stateful_set: &Identity, found: &WorkloadPods, work: &SetWork) {
        let Some(templates) = &found.templates else {
            return;
        };
        let is_down = found.pods.iter().all(|pod| pod.trouble.is_some());
        for pod in &found.pods {
            let object = Identity {
                group: String::new(),
                kind: builtin::POD.name.clone(),
                key: stateful_set.place().sibling(&pod.name),
            };
            let attempt = (object, templates.wanted.clone());
            if is_stuck(pod, templates, work.draft.entry.returning, is_down)
                && !work.memory.pods.replaced.contains(&attempt)
            {
                self.deletions.push(Deletion {
                    object: attempt.0,
                    kind: builtin::POD.clone(),
                    uid: pod.uid.clone(),
                    dependents: Dependents::Go,
                });
                self.templates.push(attempt.1);
            }
        }
    }

    /// Takes one change for each of the `deletions`, or none if the hub has not confirmed them.
    pub fn record(self, changes: &[Change], work: &mut SetWork, context: PassContext<'_>) -> Step {
        for (change, template) in changes.iter().zip(self.templates) {
            if change.action == Action::Deleted {
                work.memory
                    .pods
                    .replaced
                    .insert((change.object.clone(), template));
                work.notices
                    .push(Notice::ReplacedPod(change.object.clone()));
                work.has_updated = true;
            }
        }
        sequence::assess(work, context)
    }
}

/// A StatefulSet's controller waits for a Pod to be ready before it replaces it, even if the Pod has
/// a template that nobody wants any more. A StatefulSet is down if none of its Pods is ready.
fn is_stuck(
    pod: &PodSummary,
    templates: &StatefulTemplates,
    is_returning: bool,
    is_down: bool,
) -> bool {
    let Some(template) = &pod.template else {
        return false;
    };
    if !pod.is_controlled
        || pod.terminating
        || pod.trouble.is_none()
        || *template == templates.wanted
    {
        return false;
    }
    if *template != templates.current {
        return is_returning || !templates.updates_on_delete;
    }
    // The bad template is the current one if it was the first, or if its Pods broke only later.
    let ordinal = pod
        .name
        .rsplit('-')
        .next()
        .and_then(|ordinal| ordinal.parse::<u64>().ok());
    (is_returning || is_down)
        && !templates.updates_on_delete
        && ordinal >= Some(templates.partition)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(name: &str, template: &str) -> PodSummary {
        PodSummary {
            name: name.into(),
            uid: String::new(),
            is_controlled: true,
            template: Some(template.into()),
            terminating: false,
            trouble: Some(PodTrouble::NotReady),
        }
    }

    fn templates(updates_on_delete: bool) -> StatefulTemplates {
        StatefulTemplates {
            current: "current".into(),
            wanted: "wanted".into(),
            updates_on_delete,
            partition: 1,
        }
    }

    #[test]
    fn only_a_pod_that_is_down_on_an_unwanted_template_is_stuck() {
        let ready = PodSummary {
            trouble: None,
            ..pod("db-1", "bad")
        };
        let foreign = PodSummary {
            is_controlled: false,
            ..pod("db-1", "bad")
        };
        // In a rollback and otherwise, with rolling updates and then under OnDelete.
        for (pod, expected) in [
            (pod("db-1", "bad"), [true, true, true, false]),
            (pod("db-1", "current"), [true, false, false, false]),
            (pod("db-0", "current"), [false; 4]),
            (pod("db-1", "wanted"), [false; 4]),
            (ready, [false; 4]),
            (foreign, [false; 4]),
        ] {
            let cases = [(false, true), (false, false), (true, true), (true, false)];
            let stuck = cases.map(|(on_delete, returning)| {
                is_stuck(&pod, &templates(on_delete), returning, false)
            });
            assert_eq!(stuck, expected, "{} {:?}", pod.name, pod.template);
        }
        assert!(is_stuck(
            &pod("db-1", "current"),
            &templates(false),
            false,
            true
        ));
    }
}
