//! The pass for one cluster: carry out the orders of all its sets, side by side, and record the result.
//!
//! `work` finds each set's revision, `delivery` sends and repairs, `assess` judges health from the `watches`, and
//! `removal` deletes. What they decide by is pure: `steps` for an object, and `entry` for a set.

mod assess;
mod delivery;
pub mod entry;
mod fight;
mod neighbours;
mod record;
mod removal;
pub mod steps;
mod watches;
mod work;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use self::assess::Topics;
use self::entry::Finding;
use self::neighbours::Holder;
use self::record::Record;
use self::watches::Watches;
use self::work::{SetMemory, Work};
use super::AddonSets;
use super::member::Member;
use super::order::{Duty, SetMode, SetPlan};
use crate::api::TargetId;
use crate::api::outfitter::addon_binding::{DeliveryState, SetEntry};
use crate::client::{Client, RequestError, Session};
use crate::controllers::sets::visit::{self, Visit};
use crate::payload::Listing;
use crate::runtime::{Backoff, Next};
use crate::targets::{Contact, Remote, Target};

/// What a pass leaves for the next.
pub struct Memory {
    remote: Arc<Remote>,
    contact: Contact,
    watches: Watches,
    sets: HashMap<String, SetMemory>,
}

/// What the work of every set in a pass can see.
struct Scene<'a> {
    controller: &'a AddonSets,
    hub: &'a Client,
    target: &'a TargetId,
    cluster: &'a Target,
    session: &'a Session,
    cluster_id: Option<String>,
    watches: &'a Watches,
    holders: Vec<Holder>,
    quiet_from: Instant,
    recorded: OnceCell<Listing>,
}

impl AddonSets {
    pub(in crate::controllers) async fn visit(&self, visit: &Visit<'_>) -> Next {
        let (target, memory) = (
            visit.target,
            self.memories.remove(visit.target).map(|(_, memory)| memory),
        );
        let Some(cluster) = self
            .targets
            .served(target)
            .filter(|it| !it.paused && self.has_bindings)
        else {
            return Next::Done;
        };
        let record = Record::new(self, visit.hub, target, &cluster);
        if record.stored().is_none()
            && !self
                .board
                .orders(target)
                .iter()
                .any(|it| it.policy.selects(&cluster.labels))
        {
            return Next::Done;
        }
        let mut pass = Pass {
            controller: self,
            visit,
            cluster: &cluster,
            record,
            memory,
            checked: Vec::new(),
        };
        let result = pass.run().await;
        if let Some(memory) = pass.memory {
            self.memories.insert(target.clone(), memory);
        }
        let error = result.as_ref().err().filter(|error| !error.is_stale());
        self.end_pass(
            target,
            &pass.checked,
            error
                .map(|it| format!("the management cluster failed a request: {it}"))
                .as_ref(),
        );
        // A binding that someone else has changed is about to wake us, and otherwise the retry does.
        result.unwrap_or_else(|error| {
            if error.is_stale() {
                Next::Retry(Backoff::Refused)
            } else {
                visit::after_hub_error(&error)
            }
        })
    }
}

struct Pass<'a> {
    controller: &'a AddonSets,
    visit: &'a Visit<'a>,
    cluster: &'a Target,
    record: Record<'a>,
    memory: Option<Memory>,
    checked: Vec<(String, Option<i64>)>,
}

impl Pass<'_> {
    /// An `Err` is the hub's; what goes wrong on the workload cluster is recorded.
    async fn run(&mut self) -> Result<Next, RequestError> {
        let (board, target) = (&self.controller.board, self.visit.target);
        let orders = board.orders(target);
        let duties: Vec<_> = orders
            .iter()
            .filter_map(|order| Some((order, self.member(order)?)))
            .collect();
        if !duties
            .iter()
            .any(|(order, member)| order.duty(member).needs_cluster())
        {
            self.memory = None;
            self.record.spec.unreachable = None;
            let works = self.works(orders);
            return self.record.store(&works, false).await.map(|()| Next::Done);
        }
        // Before a cluster gets a revision it has to answer, so that one which is down is passed over.
        let has_offer = duties.iter().any(|(it, member)| {
            member.selected
                && it
                    .offer(member)
                    .is_some_and(|offer| it.may_take(target, offer))
        });
        let mut memory = match self.connect(has_offer).await? {
            None => return Ok(Next::After(Duration::ZERO)),
            Some(Ok(memory)) => memory,
            Some(Err(cause)) => {
                let works = self.works(board.orders(target));
                return self.lose_touch(works, cause, false).await;
            }
        };
        self.record.identify(memory.contact.cluster_id.as_ref());
        let mut works = self.works(board.begin_pass(target));
        for work in works.iter_mut().filter(|work| work.duty.needs_cluster()) {
            work.memory = memory.sets.remove(&work.order.key.name).unwrap_or_default();
        }
        let result = self.work_on(&memory, &mut works).await;
        let needs_watches = memory.watches.end_pass();
        let next = self.next(&works, needs_watches);
        let result = match result {
            Ok(Err(cause)) => return self.lose_touch(works, cause, true).await,
            Ok(Ok(())) => self.record.store(&works, true).await,
            Err(error) => Err(error),
        };
        let checked = works
            .iter()
            .filter(|work| work.memory.is_checked && result.is_ok());
        self.checked = checked
            .map(|work| (work.order.key.name.clone(), Some(work.order.generation)))
            .collect();
        memory.sets = works
            .into_iter()
            .map(|work| (work.order.key.name.clone(), work.memory))
            .collect();
        self.memory = Some(memory);
        result.map(|()| next)
    }

    fn member(&self, order: &SetPlan) -> Option<Member> {
        let entry = self.record.spec.entry(&order.key.name).cloned();
        let (selected, stage) = (
            order.policy.selects(&self.cluster.labels),
            order.policy.stage(&self.cluster.labels),
        );
        (selected || entry.is_some()).then_some(Member {
            selected,
            stage,
            entry,
            ..Member::default()
        })
    }

    fn works(&self, orders: Vec<Arc<SetPlan>>) -> Vec<Work> {
        let work = |order: Arc<SetPlan>| {
            self.member(&order)
                .map(|member| Work::new(order, &member, SetMemory::default()))
        };
        orders.into_iter().filter_map(work).collect()
    }

    /// `None` if the pass must make way. A repair goes out on the standing connection, with no question before it.
    async fn connect(
        &mut self,
        must_ask: bool,
    ) -> Result<Option<Result<Memory, String>>, RequestError> {
        let access = self.visit.access(self.cluster).await?;
        let stands = |memory: &mut Memory| {
            access
                .as_ref()
                .is_ok_and(|remote| Arc::ptr_eq(remote, &memory.remote))
                && memory.contact.session.lasts()
                && !(must_ask || memory.watches.are_cut_off() || self.record.is_anothers())
        };
        if let Some(memory) = self.memory.take_if(stands) {
            return Ok(Some(Ok(memory)));
        }
        let Some(contact) = self.visit.contact(access.clone()).await else {
            return Ok(None);
        };
        let earlier = self.memory.take();
        Ok(Some(contact.map_err(|error| error.to_string()).and_then(
            |contact| {
                let is_same = |it: &Memory| {
                    Arc::ptr_eq(&it.contact.session, &contact.session)
                        && it.contact.cluster_id == contact.cluster_id
                };
                match earlier {
                    Some(memory) if is_same(&memory) => Ok(memory),
                    earlier => {
                        let queue = Arc::clone(&self.controller.targets.queue);
                        let watches = Watches::new(
                            Arc::clone(&contact.session),
                            queue,
                            self.visit.target.clone(),
                        );
                        Ok(Memory {
                            remote: access.map_err(|error| error.to_string())?,
                            contact,
                            watches,
                            sets: earlier.map(|it| it.sets).unwrap_or_default(),
                        })
                    }
                }
            },
        )))
    }

    /// The outer `Err` is the hub's, and the inner the cluster's silence.
    async fn work_on(
        &mut self,
        memory: &Memory,
        works: &mut [Work],
    ) -> Result<Result<(), String>, RequestError> {
        let (target, cluster) = (self.visit.target, self.cluster);
        let dependencies: Vec<_> = works
            .iter()
            .map(|work| work::dependency(&work.order, works, cluster))
            .collect();
        for (work, dependency) in works
            .iter_mut()
            .zip(dependencies)
            .filter(|(work, _)| work.duty.needs_cluster())
        {
            work.prepare(target, cluster, dependency).await;
        }
        self.record.spec.unreachable = None;
        // The inventory comes before the apply, so that no object is ever there without a trace.
        if works
            .iter()
            .any(|work| has_intent(self.record.spec.entry(&work.order.key.name), work))
        {
            self.record.store(works, false).await?;
        }

        let selects = |work: &&Work| {
            matches!(work.order.role, SetMode::Active | SetMode::Suspended)
                && work.member(cluster).selected
        };
        let scene = Scene {
            controller: self.controller,
            hub: self.visit.hub,
            target,
            cluster,
            session: &memory.contact.session,
            cluster_id: memory.contact.cluster_id.clone(),
            watches: &memory.watches,
            holders: works.iter().filter(selects).map(Holder::new).collect(),
            quiet_from: works
                .iter()
                .filter(selects)
                .map(|work| work.order.quiet_from)
                .max()
                .unwrap_or_else(Instant::now),
            recorded: OnceCell::new(),
        };
        let active = works.iter_mut().filter(|work| work.duty.needs_cluster());
        Ok(join_all(active.map(|work| work.carry_out(&scene)))
            .await
            .into_iter()
            .collect())
    }

    async fn lose_touch(
        &mut self,
        mut works: Vec<Work>,
        cause: String,
        has_sent: bool,
    ) -> Result<Next, RequestError> {
        self.record.spec.unreachable = Some(entry::bounded(cause));
        for work in works.iter_mut().filter(|work| work.duty == Duty::Deliver) {
            work.sheet.lose_touch(
                &work.order.ledger,
                work.order.policy.timeout,
                Timestamp::now(),
            );
        }
        self.next(&works, false);
        self.checked = works
            .iter()
            .map(|work| (work.order.key.name.clone(), None))
            .collect();
        self.record.store(&works, has_sent).await?;
        Ok(Next::Retry(Backoff::Unreachable))
    }

    /// Sets the alarms, and says what else the pass asks for.
    fn next(&self, works: &[Work], needs_watches: bool) -> Next {
        let (queue, now) = (&self.controller.targets.queue, Timestamp::now());
        for work in works.iter().filter(|work| work.duty.needs_cluster()) {
            let deadline = work
                .sheet
                .deadline(work.order.policy.timeout)
                .filter(|deadline| *deadline > now);
            let deadline = deadline.and_then(|at| Duration::try_from(at.duration_since(now)).ok());
            for delay in work.alarm.into_iter().chain(deadline) {
                queue.wake_within(
                    self.visit.target.clone(),
                    delay.min(Duration::from_hours(1)),
                );
            }
        }
        let is_outdated = |work: &Work| {
            let obstacle = work
                .sheet
                .entry
                .obstacle
                .as_ref()
                .filter(|it| it.reason.is_dependency());
            let now = || {
                work::dependency(&work.order, works, self.cluster)
                    .map(|(reason, message)| (reason, entry::bounded(message)))
            };
            work.duty == Duty::Deliver
                && obstacle.is_some_and(|it| now() != Some((it.reason, it.message.clone())))
        };
        if works.iter().any(is_outdated) {
            Next::After(Duration::ZERO)
        } else if needs_watches {
            Next::Retry(Backoff::Unreachable)
        } else if works.iter().any(|work| work.must_retry) {
            Next::Retry(Backoff::Refused)
        } else {
            Next::Done
        }
    }
}

/// Whether the work is about to bring something that its stored entry does not tell of.
fn has_intent(stored: Option<&SetEntry>, work: &Work) -> bool {
    let entry = &work.sheet.entry;
    let is_told = |it: &SetEntry| {
        (&it.revision, it.attempt, it.objects.len())
            == (&entry.revision, entry.attempt, work.sheet.items.len())
            && it.state != DeliveryState::Left
            && it
                .objects
                .iter()
                .zip(work.sheet.items.values())
                .all(|(stored, item)| stored.sent == item.sent)
    };
    work.duty == Duty::Deliver && work.sheet.held().is_some() && !stored.is_some_and(is_told)
}

impl Work {
    /// An `Err` is the cluster's silence.
    async fn carry_out(&mut self, scene: &Scene<'_>) -> Result<(), String> {
        if self.duty == Duty::Withdraw {
            self.withdraw(scene).await?;
            if self.is_over || self.order.permits(scene.target, true) {
                // Should the cluster return, it needs all that has gone.
                self.sheet.entry.spent_sources.clear();
                return Ok(());
            }
        }
        let (order, desired) = (Arc::clone(&self.order), self.desired.clone());
        if self.sheet.held().is_none() {
            return Ok(());
        }
        let topics = Topics::new(&order.policy, &self.sheet);
        topics.open(&self.sheet, scene.watches).await;
        let mut delivered = delivery::Delivered::default();
        if let Some(desired) = &desired {
            delivered = self.deliver(desired, &topics, scene).await?;
            if delivered.trouble.is_none() && self.duty == Duty::Deliver {
                self.sheet.complete(desired, &order.policy);
                self.prune(desired, scene).await?;
            }
        }
        if delivered.has_news {
            topics.open(&self.sheet, scene.watches).await;
        }
        self.must_retry |= delivered.trouble.is_some();
        let health = assess::assess(
            &order.policy,
            &mut self.sheet,
            desired.as_deref(),
            &topics,
            scene.watches,
            &self.memory.fights,
        );
        // Without its manifests, what has not landed can be neither sent nor judged.
        let is_partial =
            desired.is_none() && self.sheet.items.values().any(|item| item.sent.is_never());
        let finding =
            delivered
                .trouble
                .unwrap_or(if is_partial { Finding::Unknown } else { health });
        self.memory.is_checked |= !matches!(finding, Finding::Unknown);
        self.sheet.conclude(
            finding,
            delivered.has_news,
            &order.ledger,
            order.policy.timeout,
            Timestamp::now(),
        );

        let fight = self.memory.fights.report();
        if let Some((_, lasts)) = fight {
            self.wake_within(lasts);
        }
        self.sheet.entry.fight = fight.map(|(message, _)| entry::bounded(message));
        Ok(())
    }
}
