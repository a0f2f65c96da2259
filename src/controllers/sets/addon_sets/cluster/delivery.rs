//! Sending what one set has due on a cluster.

use std::sync::Arc;

use futures::future::join_all;

use super::Scene;
use super::assess::Topics;
use super::entry::{Finding, NOT_RECREATED};
use super::steps::{self, Facts, Judge, Need, Sight, Snag};
use super::work::Work;
use crate::api::TargetId;
use crate::apply::{
    self, Act, ApplyOptions, CLUSTER_API_MANAGER, LiveObject, Method, OnRejection, Outcome, Write,
};
use crate::client::RequestError;
use crate::client::watch::Detail;
use crate::controllers::sets::addon_sets::member::short_name;
use crate::controllers::sets::addon_sets::order::{Duty, SetPlan};
use crate::controllers::sets::addon_sets::revision::{Desired, DesiredObject};
use crate::payload::{Listing, Wave};
use crate::runtime::{EventSubject, EventType};
use crate::telemetry::{metrics, text};

/// What came of one set's writes.
#[derive(Default)]
pub struct Delivered {
    /// Why not everything has landed.
    pub trouble: Option<Finding>,
    /// Something other than a repair has landed.
    pub has_news: bool,
}

struct Step<'d> {
    wish: &'d DesiredObject,
    live: Option<Arc<LiveObject>>,
    claim: ApplyOptions,
    snag: Option<Snag>,
}

impl Work {
    pub fn due<'d>(
        &self,
        desired: &'d Desired,
        topics: &Topics,
        scene: &Scene<'_>,
        need: Need,
    ) -> Vec<&'d DesiredObject> {
        let judge = Judge::new(&self.order.key, &self.order.policy);
        let is_due = |wish: &&DesiredObject| {
            let (object, item) = (
                &wish.manifest.identity,
                self.sheet.items.get(&wish.manifest.identity),
            );
            item.is_some_and(|item| {
                judge.need(wish, item, &scene.watches.sight(topics.of(item), object)) == Some(need)
            })
        };
        desired.wishes.iter().filter(is_due).collect()
    }

    /// Repairs go first and by themselves, so that nothing else holds them back. An `Err` is the cluster's silence.
    pub async fn deliver(
        &mut self,
        desired: &Desired,
        topics: &Topics,
        scene: &Scene<'_>,
    ) -> Result<Delivered, String> {
        let mut repairs = self.due(desired, topics, scene, Need::Repair);
        for wish in repairs
            .extract_if(.., |it| {
                !self.memory.fights.wait(&it.manifest.identity).is_zero()
            })
            .collect::<Vec<_>>()
        {
            self.wake_within(self.memory.fights.wait(&wish.manifest.identity));
        }
        let repaired = self.send(repairs, Need::Repair, topics, scene).await?;
        let news = if self.duty == Duty::Deliver {
            self.due(desired, topics, scene, Need::Send)
        } else {
            Vec::new()
        };
        let sent = self.send(news, Need::Send, topics, scene).await?;
        Ok(Delivered {
            trouble: sent.trouble.or(repaired.trouble),
            has_news: sent.has_news,
        })
    }

    /// Goes round again for as long as it has deleted something that stood in the way, which each wave may have.
    async fn send(
        &mut self,
        mut wishes: Vec<&DesiredObject>,
        need: Need,
        topics: &Topics,
        scene: &Scene<'_>,
    ) -> Result<Delivered, String> {
        let (order, mut delivered) = (Arc::clone(&self.order), Delivered::default());
        let judge = Judge::new(&order.key, &order.policy);
        for round in 0..=Wave::ALL.len() {
            let looks = wishes
                .iter()
                .map(|wish| self.step(&judge, wish, topics, scene, round > 0));
            let mut steps = join_all(looks)
                .await
                .into_iter()
                .collect::<Result<Vec<_>, _>>()?;
            // A set on its way out does not contend for what another has taken.
            steps.retain(|step| self.duty == Duty::Deliver || step.snag != Some(Snag::Conflict));
            if steps.is_empty() {
                break;
            }
            let writes: Vec<_> = steps.iter().map(|step| step.write(&judge)).collect();
            let on_rejection = if need == Need::Send {
                OnRejection::HoldBack
            } else {
                OnRejection::GoOn
            };
            let abort = &scene.controller.targets.lifecycle.abort;
            let changes = apply::deliver(
                scene.session,
                &scene.session.client,
                &writes,
                on_rejection,
                abort,
            )
            .await;

            let mut results: Vec<_> = steps.iter().map(|step| step.live.clone()).collect();
            for (index, kind, reply) in &changes.replies {
                let item = self.sheet.items.get(&steps[*index].wish.manifest.identity);
                if let Some(topic) = item.and_then(|item| topics.of(item)) {
                    scene.watches.take_reply(topic, kind, reply).await;
                }
                results[*index] = LiveObject::read(kind, reply, Detail::Metadata, None).ok();
            }
            let mut rejected = Vec::new();
            wishes.clear();
            for ((step, outcome), result) in steps.iter().zip(changes.outcomes).zip(results) {
                if outcome.landed() {
                    delivered.has_news |= need == Need::Send;
                    self.land(&judge, step, result.as_deref(), need, scene);
                    continue;
                }
                wishes.push(step.wish);
                if let Outcome::Rejected(error) = outcome {
                    rejected.push((step, error));
                }
            }
            changes.lost.map_or(Ok(()), Err)?;
            let has_cleared =
                round < Wave::ALL.len() && self.clear_the_way(&judge, &mut rejected, scene).await?;
            delivered.trouble = (!wishes.is_empty()).then(|| trouble(&rejected));
            if !has_cleared {
                break;
            }
        }
        Ok(delivered)
    }

    /// Decides from what a watch has seen of the object, or else from a look at it.
    async fn step<'d>(
        &self,
        judge: &Judge<'_>,
        wish: &'d DesiredObject,
        topics: &Topics,
        scene: &Scene<'_>,
        afresh: bool,
    ) -> Result<Step<'d>, String> {
        let (manifest, object) = (&wish.manifest, &wish.manifest.identity);
        let item = self.sheet.items.get(object).cloned().unwrap_or_default();
        let look = async {
            let Some(kind) = scene
                .session
                .kind(&manifest.api_version, &object.kind)
                .await?
            else {
                return Ok((crate::payload::Scoping::Namespaced, None));
            };
            Ok((
                crate::payload::Scoping::of(&kind),
                match scene.watches.sight(topics.of(&item), object) {
                    Sight::Present(seen) if !afresh => Some(seen),
                    _ if manifest.generates_name => None,
                    _ => LiveObject::fetch(&scene.session.client, &kind, &manifest.key()).await?,
                },
            ))
        };
        let (looked, refusal) = match look.await {
            Err(RequestError::Unreachable(cause)) => return Err(cause.to_string()),
            Err(error) => ((crate::payload::Scoping::Namespaced, None), Some(error)),
            Ok(looked) => (looked, None),
        };
        let (scoping, live) = looked;
        let may_be_from_cluster_api = |seen: &Arc<LiveObject>| {
            seen.owner.is_none()
                && seen
                    .managers
                    .iter()
                    .any(|it| it.name == CLUSTER_API_MANAGER)
        };
        let from_cluster_api = live.as_ref().is_some_and(may_be_from_cluster_api)
            && (self.sheet.entry.inherited
                || scene.recorded_by_resource_sets().await.has(object, scoping));
        let rival = scene.rival(&self.order.key, object, scoping, live.as_deref());
        let (mut claim, snag) = judge.claim(
            &self.sheet,
            wish,
            &item,
            &Facts {
                live: live.as_deref(),
                rival,
                from_cluster_api,
            },
        );
        if let Some(error) = refusal {
            claim.act = Act::Refuse(error);
        }
        Ok(Step {
            wish,
            live,
            claim,
            snag,
        })
    }

    fn land(
        &mut self,
        judge: &Judge<'_>,
        step: &Step<'_>,
        result: Option<&LiveObject>,
        need: Need,
        scene: &Scene<'_>,
    ) {
        let object = &step.wish.manifest.identity;
        let Some(item) = self.sheet.items.get_mut(object) else {
            return;
        };
        item.sent = crate::api::outfitter::addon_binding::Sent::Landed(steps::fingerprint(
            &self.order.policy,
            step.wish,
        ));
        item.fields = result
            .and_then(|seen| seen.fields(&judge.manager))
            .map(Into::into);
        (item.adopted, item.confidential, item.failed) =
            (step.claim.adopted, step.wish.manifest.confidential, false);
        if need == Need::Send || step.claim.act == Act::Nothing {
            return;
        }
        let overruled = step
            .live
            .iter()
            .zip(result)
            .flat_map(|(before, after)| before.overruled(after));
        let opponent = overruled
            .filter(|name| *name != judge.manager)
            .last()
            .map(str::to_owned);
        let cause = match (&step.live, &opponent) {
            (None, _) => "was deleted".into(),
            (_, Some(manager)) => format!("was changed by the field manager {manager}"),
            // An edit of an ignored field inside an atomic list takes the whole list from us, and we now share it.
            (Some(before), None)
                if !step.claim.ignored.is_empty()
                    && result.is_some_and(|it| it.generation == before.generation) =>
            {
                return;
            }
            _ => "lost a field".to_owned(),
        };
        self.memory.fights.repaired(object, opponent);
        metrics::DRIFT_REPAIRS.inc();
        metrics::SET_REPAIRS
            .with_label_values(&[&self.order.key.namespace, &self.order.key.name])
            .inc();
        let cluster = short_name(scene.target);
        scene.tell(
            &self.order,
            EventType::Warning,
            "DriftRepaired",
            format!("{object} on {cluster} {cause}, and is put back"),
        );
    }

    /// Deletes each rejected object that has to make way for its new manifest. Says whether any went.
    async fn clear_the_way(
        &self,
        judge: &Judge<'_>,
        rejected: &mut [(&Step<'_>, RequestError)],
        scene: &Scene<'_>,
    ) -> Result<bool, String> {
        let mut has_cleared = false;
        for (step, error) in rejected {
            let is_outdated = step.snag == Some(Snag::Outdated);
            if !is_outdated && !error.is_immutable() {
                continue;
            }
            let cleared = async {
                if !is_outdated && !self.order.policy.spec.recreate {
                    return Err(RequestError::Unusable("spec.recreate is not set".into()));
                }
                apply::check_creatable(scene.session, &step.write(judge)).await?;
                self.make_way(judge, &step.wish.manifest.identity, scene)
                    .await
            };
            match cleared.await {
                Ok(()) => has_cleared = true,
                Err(RequestError::Unreachable(cause)) => return Err(cause.to_string()),
                Err(why) => {
                    let cause = text::truncated(error.to_string(), 240);
                    *error = RequestError::Unusable(format!("{cause}{NOT_RECREATED}{why}"));
                }
            }
        }
        Ok(has_cleared)
    }
}

impl Step<'_> {
    fn write<'a>(&'a self, judge: &'a Judge<'_>) -> Write<'a> {
        Write {
            manifest: &self.wish.manifest,
            manager: &judge.manager,
            method: Method::Claim(&self.claim),
        }
    }
}

/// A conflict comes first, and then a refusal that no retry will cure.
fn trouble(rejected: &[(&Step<'_>, RequestError)]) -> Finding {
    let first = rejected
        .iter()
        .min_by_key(|(step, error)| (step.snag != Some(Snag::Conflict), error.is_transient()));
    let Some((step, error)) = first else {
        return Finding::Unknown;
    };
    let others = if rejected.len() > 1 {
        format!(" and {} more", rejected.len() - 1)
    } else {
        String::new()
    };
    let objects = format!(
        "{}{others} (from {})",
        step.wish.manifest.identity, step.wish.source
    );
    match step.snag {
        Some(Snag::Conflict) => Finding::Conflict(format!("{objects}: {error}")),
        _ => Finding::Refused(objects, error.to_string(), error.is_transient()),
    }
}

impl Scene<'_> {
    async fn recorded_by_resource_sets(&self) -> &Listing {
        let read = async || match (&self.controller.resource_sets, self.target) {
            (Some(resource_sets), TargetId::Cluster(key)) => resource_sets.recorded_on(key).await,
            _ => Listing::default(),
        };
        self.recorded.get_or_init(read).await
    }

    /// An Event on the set. It is written beside the pass, which a slow hub must not keep from its next repair.
    pub fn tell(
        &self,
        order: &SetPlan,
        severity: EventType,
        reason: &'static str,
        message: String,
    ) {
        tracing::info!(set = order.key.name, reason, "{message}");
        let (shared, kind) = (
            Arc::clone(&self.controller.shared),
            self.controller.sets.kind.clone(),
        );
        let (key, uid) = (order.key.clone(), order.uid.clone());
        tokio::spawn(async move {
            shared
                .hub
                .emit_distinct(
                    EventSubject {
                        kind: &kind,
                        key: &key,
                        uid: &uid,
                    },
                    severity,
                    reason,
                    &message,
                )
                .await;
        });
    }
}
