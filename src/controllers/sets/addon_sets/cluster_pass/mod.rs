//! The pass for one cluster: take a snapshot, plan, store the intent, execute, store the result.
//!
//! A pass never waits for health. A watch or a timer wakes the cluster again.

mod binding;
mod confirmation;
mod renderings;
mod surroundings;
mod values;
mod watches;

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;

use self::binding::{BindingWriter, OnConflict};
pub use self::confirmation::Confirmations;
use self::renderings::Renderings;
use self::surroundings::LiveSurroundings;
pub use self::values::HubValueReaders;
use self::values::{LiveValues, ValueContext};
use self::watches::ClusterWatches;
use super::plan::{self, ClusterPlan, ClusterSnapshot, Horizon, SetMemory, SetSnapshot, SetWork};
use super::standings::{self, Checked};
use super::{AddonSets, ClusterRenderer, Member, SetPlan, execute};
use crate::api::{Key, TargetId};
use crate::apply::Executor;
use crate::client::{RequestError, Unreachable};
use crate::controllers::sets::shell::{self, Access, ContactResult, Visit};
use crate::runtime::{Backoff, Next, uptime};
use crate::sources::Variables;
use crate::sources::charts::{ChartCluster, LiveCluster};
use crate::targets::{Candidate, ConnectError, Contact, Remote};

/// What one pass leaves for the next, for as long as the cluster answers.
pub struct ClusterConnection {
    remote: Arc<Remote>,
    contact: Contact,
    /// A request of the last pass found the cluster unreachable.
    was_lost: bool,
    watches: ClusterWatches,
    /// By the set, as are the values and the memories.
    renderings: HashMap<Key, Renderings>,
    values: HashMap<Key, LiveValues>,
    memories: HashMap<Key, SetMemory>,
}

enum Connecting {
    Ready(Box<ClusterConnection>),
    Unreachable(ConnectError),
    Superseded,
}

impl AddonSets {
    pub(in crate::controllers::sets) async fn visit(&self, visit: &Visit<'_>) -> Next {
        let id = visit.target;
        // Returning early drops the connection, which closes its watches.
        let connection = self
            .connections
            .remove(id)
            .map(|(_, connection)| connection);
        let Some(candidate) = self.shell.fleet.candidate(id) else {
            return Next::Done;
        };
        let target = &candidate.target;
        if target.paused || !self.has_bindings {
            return Next::Done;
        }
        let binding = BindingWriter::new(self, visit, target);
        let is_selected = || {
            let plans = standings::plans_for(self, id);
            plans
                .iter()
                .any(|plan| plan.policy.reach.selects(&candidate))
        };
        if !binding.exists() && !is_selected() {
            return Next::Done;
        }

        let mut pass = ClusterPass {
            controller: self,
            visit,
            candidate: &candidate,
            binding,
            connection,
            checked: Vec::new(),
            roll_calls: HashMap::new(),
        };
        let result = pass.run().await;
        if let Some(connection) = pass.connection {
            self.connections.insert(id.clone(), connection);
        }
        let (next, hub_failure) = match result {
            Ok(next) => (next, None),
            // Someone else has changed the binding. That wakes us, and otherwise the retry does.
            Err(error) if error.is_stale() => (Next::Retry(Backoff::Refused), None),
            Err(error) => (
                shell::after_hub_error(&error),
                Some(shell::hub_failure(&error)),
            ),
        };
        standings::end_pass(self, id, &pass.checked, hub_failure.as_deref());
        next
    }
}

struct ClusterPass<'a> {
    controller: &'a AddonSets,
    visit: &'a Visit<'a>,
    candidate: &'a Candidate,
    binding: BindingWriter<'a>,
    connection: Option<ClusterConnection>,
    checked: Vec<Checked>,
    /// By the set, the roll calls that this pass answers if the cluster does.
    roll_calls: HashMap<Key, Timestamp>,
}

impl ClusterPass<'_> {
    /// It fails only if the hub does. What goes wrong on the workload cluster is recorded.
    async fn run(&mut self) -> Result<Next, RequestError> {
        let id = self.visit.target;
        let members = self.members(standings::plans_for(self.controller, id));
        if !members
            .iter()
            .any(|(plan, member)| plan.duty(member).needs_cluster())
        {
            self.connection = None;
            self.binding.spec.unreachable = None;
            self.binding
                .store(&unplanned(id, members), OnConflict::GiveUp)
                .await?;
            return Ok(Next::Done);
        }

        // A cluster has to answer before it gets a revision, so that one which is down is passed
        // over and does not count against the rollout.
        let has_offer = members.iter().any(|(plan, member)| {
            member.selected
                && plan
                    .offer(member)
                    .is_some_and(|offer| plan.may_take(id, offer))
        });
        self.roll_calls = (members.iter())
            .filter_map(|(plan, member)| Some((plan.key.clone(), plan.roll_call_for(member)?)))
            .collect();
        let probe = if has_offer || !self.roll_calls.is_empty() {
            Probe::Always
        } else {
            Probe::IfInDoubt
        };
        match self.connect(probe).await? {
            Connecting::Ready(connection) => self.deliver(*connection).await,
            Connecting::Superseded => Ok(Next::After(Duration::ZERO)),
            Connecting::Unreachable(error) => {
                let sets = unplanned(id, self.members(standings::plans_for(self.controller, id)));
                self.lose_contact(sets, &error, OnConflict::GiveUp).await
            }
        }
    }

    fn members(&self, plans: Vec<Arc<SetPlan>>) -> Vec<(Arc<SetPlan>, Member)> {
        let with_member = |plan: Arc<SetPlan>| {
            let entry = (self.binding.spec).entry_of(&plan.key, self.candidate.namespace());
            let mut member = Member::of_entry(&plan.policy, self.candidate, entry)?;
            member.closed = plan.policy.closed(&self.candidate.target, Timestamp::now());
            Some((plan, member))
        };
        plans.into_iter().filter_map(with_member).collect()
    }

    async fn deliver(&mut self, mut connection: ClusterConnection) -> Result<Next, RequestError> {
        self.binding
            .identify(connection.contact.cluster_id.as_ref());
        self.binding.spec.unreachable = None;
        let snapshot = self.snapshot(&mut connection).await;
        let mut plan = plan::plan(snapshot, Timestamp::now());
        for work in &plan.sets {
            if let Some(renderings) = connection.renderings.get_mut(&work.plan.key) {
                renderings.keep_needed(work);
            }
        }

        let mut stored = Ok(());
        let mut lost = None;
        if plan.has_new_intent {
            stored = self.binding.store(&plan.sets, OnConflict::GiveUp).await;
        }
        if stored.is_ok() {
            lost = self.execute(&mut plan, &connection).await;
        }
        connection.watches.close_unused();
        connection.was_lost = lost.is_some();
        if let Some(unreachable) = lost {
            // New watches would wake the cluster with their lists, ahead of any back-off.
            self.connection = Some(connection);
            return self
                .lose_contact(plan.sets, &unreachable, OnConflict::Overrule)
                .await;
        }

        self.set_timers(&plan.sets);
        let next = next_pass(&plan.sets, &connection.watches);
        if stored.is_ok() {
            stored = self.binding.store(&plan.sets, OnConflict::Overrule).await;
        }
        for work in plan.sets {
            let set = work.plan.key.clone();
            if work.memory.is_checked && stored.is_ok() {
                self.checked.push(Checked {
                    set: set.clone(),
                    generation: Some(work.plan.generation),
                    roll_call: self.roll_calls.get(&set).copied(),
                });
            }
            connection.memories.insert(set, work.memory);
        }
        self.connection = Some(connection);
        stored.map(|()| next)
    }

    async fn snapshot(&self, connection: &mut ClusterConnection) -> ClusterSnapshot {
        let id = self.visit.target;
        let mut memories = std::mem::take(&mut connection.memories);
        let mut held = std::mem::take(&mut connection.renderings);
        let cluster = LiveCluster::new(&connection.contact.session);
        let renderer = &self.renderer(&cluster);
        let members = self.members(standings::begin_pass(self.controller, id));
        let mut values = std::mem::take(&mut connection.values);
        let context = ValueContext {
            controller: self.controller,
            candidate: self.candidate,
            session: &connection.contact.session,
        };
        // Side by side, since a chart waits for the cluster's answers.
        let snapshots = members.into_iter().map(|(plan, member)| {
            let mut memory = match memories.remove(&plan.key) {
                Some(memory) if plan.duty(&member).needs_cluster() => memory,
                _ => SetMemory::default(),
            };
            let mut held = held.remove(&plan.key).unwrap_or_default();
            let needs_values = !plan.policy.spec.values_from.is_empty()
                && (member.selected || plan.duty(&member).needs_cluster());
            let mut values = needs_values.then(|| values.remove(&plan.key).unwrap_or_default());
            async move {
                if let Some(values) = &mut values {
                    values.latest = Some(Box::pin(values.read(&plan, context)).await);
                }
                let renderer =
                    renderer.with_values(values.as_ref().and_then(|it| it.latest.clone()));
                let manifests = &mut memory.manifests;
                let renderings = held.render(&plan, &member, &renderer, manifests).await;
                let snapshot = SetSnapshot {
                    plan,
                    member,
                    renderings,
                    memory,
                };
                (snapshot, held, values)
            }
        });
        let mut sets = Vec::new();
        for (snapshot, held, values) in join_all(snapshots).await {
            let key = &snapshot.plan.key;
            connection.renderings.insert(key.clone(), held);
            connection
                .values
                .extend(values.map(|values| (key.clone(), values)));
            sets.push(snapshot);
        }
        ClusterSnapshot {
            target: id.clone(),
            horizon: Horizon::Now,
            sets,
            uptime: uptime(),
        }
    }

    fn renderer<'r>(&'r self, cluster: &'r LiveCluster) -> ClusterRenderer<'r> {
        ClusterRenderer {
            renderer: &self.controller.shell.fleet.shared.renderer,
            namespace: self.candidate.namespace(),
            variables: Variables::without_values(Arc::clone(&self.candidate.target.document)),
            cluster: ChartCluster::Live(cluster),
            entries: &self.binding.spec.sets,
        }
    }

    /// Runs the sets side by side. Returns the cause if the cluster stopped answering.
    async fn execute(
        &self,
        plan: &mut ClusterPlan,
        connection: &ClusterConnection,
    ) -> Option<Unreachable> {
        let session = &connection.contact.session;
        let abort = &self.controller.shell.fleet.lifecycle.abort;
        let cluster = LiveCluster::new(session);
        let renderer = self.renderer(&cluster);
        let surroundings = LiveSurroundings::new(
            self.controller,
            self.visit,
            self.candidate,
            connection,
            &renderer,
        );
        let (context, surroundings) = (&plan.cluster, &surroundings);
        let executions = plan.sets.iter_mut().map(|work| async move {
            let session = session.acting_as(work.plan.policy.account());
            let executor = Executor::new(&session, &session.client, abort);
            execute(work, context, executor, surroundings).await
        });
        join_all(executions)
            .await
            .into_iter()
            .find_map(|changes| changes.lost)
    }

    async fn lose_contact(
        &mut self,
        mut sets: Vec<SetWork>,
        cause: &(impl Display + Sync),
        on_conflict: OnConflict,
    ) -> Result<Next, RequestError> {
        self.binding.set_unreachable(plan::for_binding(cause));
        for work in &mut sets {
            work.lose_contact(Timestamp::now());
            self.checked.push(Checked {
                set: work.plan.key.clone(),
                generation: None,
                roll_call: None,
            });
        }
        self.set_timers(&sets);
        self.binding.store(&sets, on_conflict).await?;
        Ok(Next::Retry(Backoff::Unreachable))
    }

    fn set_timers(&self, sets: &[SetWork]) {
        let now = Timestamp::now();
        let wakes = sets.iter().filter_map(|work| work.next_wake(now));
        for time in wakes.chain(Renderings::next_check(sets, now)) {
            let queue = &self.controller.shell.fleet.queue;
            queue.wake_within(self.visit.target.clone(), shell::delay_until(time));
        }
    }

    /// Reuses the open connection without reading `kube-system` where that is safe, so that a drift
    /// repair takes one request. Otherwise it asks the cluster who it is.
    async fn connect(&mut self, probe: Probe) -> Result<Connecting, RequestError> {
        let access = self.visit.access(&self.candidate.target).await?;
        let remote = match &access {
            Access::Usable(remote) => remote,
            Access::Unusable(error) => {
                self.connection = None;
                return Ok(Connecting::Unreachable(error.clone()));
            }
        };
        let is_reusable = |connection: &mut ClusterConnection| {
            probe == Probe::IfInDoubt
                && !connection.was_lost
                && Arc::ptr_eq(remote, &connection.remote)
                && !connection.watches.have_lost_the_cluster()
                && !self.binding.is_of_an_earlier_target()
        };
        if let Some(connection) = self.connection.take_if(is_reusable) {
            return Ok(Connecting::Ready(connection.into()));
        }

        let contact = match self.visit.contact(&access).await {
            ContactResult::Answered(contact) => contact,
            ContactResult::Superseded => return Ok(Connecting::Superseded),
            ContactResult::Failed(error) => {
                self.connection = None;
                return Ok(Connecting::Unreachable(error));
            }
        };
        if let Some(earlier) = self.connection.as_mut().filter(|it| it.was_lost) {
            (earlier.renderings.values_mut()).for_each(Renderings::distrust);
        }
        let (renderings, memories) = match self.connection.take() {
            Some(earlier)
                if Arc::ptr_eq(&earlier.contact.session, &contact.session)
                    && earlier.contact.cluster_id == contact.cluster_id =>
            {
                return Ok(Connecting::Ready(earlier.into()));
            }
            Some(earlier) => (earlier.renderings, earlier.memories),
            None => Default::default(),
        };
        let queue = Arc::clone(&self.controller.shell.fleet.queue);
        let session = Arc::clone(&contact.session);
        Ok(Connecting::Ready(Box::new(ClusterConnection {
            remote: Arc::clone(remote),
            watches: ClusterWatches::new(session, queue, self.visit.target.clone()),
            contact,
            was_lost: false,
            renderings,
            values: HashMap::new(),
            memories,
        })))
    }
}

/// When a pass reads `kube-system` although it has an open connection.
#[derive(Clone, Copy, PartialEq)]
enum Probe {
    Always,
    IfInDoubt,
}

/// The sets' entries as they are when nothing can be, or has to be, asked of the cluster.
fn unplanned(target: &TargetId, members: Vec<(Arc<SetPlan>, Member)>) -> Vec<SetWork> {
    let work = |(plan, member)| SetWork::new(plan, target, &member, SetMemory::default());
    members.into_iter().map(work).collect()
}

fn next_pass(sets: &[SetWork], watches: &ClusterWatches) -> Next {
    if plan::calls_for_another_pass(sets) {
        Next::After(Duration::ZERO)
    } else if watches.need_reopening() {
        Next::Retry(Backoff::Unreachable)
    } else if sets.iter().any(|work| work.must_retry) {
        Next::Retry(Backoff::Refused)
    } else {
        Next::Done
    }
}
