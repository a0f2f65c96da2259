//! The pass for one XRD: its CRDs, its controllers, its conditions and its deletion.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::Controller;
use super::offer::{Feed, Offer};
use super::stored::{Xrd, controller_of, text};
use crate::api::condition::{self, Condition};
use crate::api::crossplane::composition::TypeRef;
use crate::api::crossplane::xrd::XrdSpec;
use crate::api::crossplane::xrd_crds::Side;
use crate::api::rbac::AGGREGATION_LABEL;
use crate::api::{Key, Kind, Propagation, builtin, finalizer};
use crate::apply::health::{self, Health};
use crate::apply::{self, Memo, SyncedObject};
use crate::client::{Client, Request, RequestError};
use crate::payload::Manifest;
use crate::runtime::{Backoff, Next, Priority};

/// A side's finalizer, its condition, and how the reasons of that end.
fn words(side: Side) -> [&'static str; 3] {
    match side {
        Side::Composite => [
            "defined.apiextensions.crossplane.io",
            "Established",
            "CompositeResource",
        ],
        Side::Claim => [
            "offered.apiextensions.crossplane.io",
            "Offered",
            "CompositeResourceClaim",
        ],
    }
}

pub async fn run(controller: Arc<Controller>, key: Key) -> Next {
    let Some(xrd) = controller
        .xrds
        .get(&key)
        .filter(|it| controller.shared.passes_filter(it.metadata.labels.as_ref()))
    else {
        controller.offers.remove(&key.name);
        controller.crd_memos.remove(&key.name);
        return Next::Done;
    };
    let mut pass = Pass {
        controller: &controller,
        hub: controller.shared.hub.client(Priority::Urgent),
        key: &key,
        xrd,
    };
    let result = if pass.xrd.metadata.deletion_timestamp.is_some() {
        pass.retire().await
    } else {
        Box::pin(pass.establish()).await
    };
    result.unwrap_or_else(|error| {
        if !error.is_stale() {
            tracing::warn!(%error, "cannot update the XRD");
        }
        Next::Retry(Backoff::Unreachable)
    })
}

struct Pass<'a> {
    controller: &'a Controller,
    hub: &'a Client,
    key: &'a Key,
    xrd: Arc<Xrd>,
}

/// Why a kind is not served: a reason and a message.
type Lack = (&'static str, String);

impl Pass<'_> {
    async fn establish(&mut self) -> Result<Next, RequestError> {
        let (xrd, mut lacks) = (Arc::clone(&self.xrd), Vec::new());
        let mut memos = self
            .controller
            .crd_memos
            .remove(&self.key.name)
            .map(|(_, memos)| memos)
            .unwrap_or_default();
        for (side, memo) in Side::BOTH.into_iter().zip(&mut memos) {
            lacks.push(match (xrd.spec.validate(&self.key.name), lacks.first()) {
                (Err(problem), _) => Some(("InvalidDefinition", problem.to_string())),
                (_, Some(Some(lack))) => Some(Lack::clone(lack)),
                _ => self.define(side, memo).await.err(),
            });
        }
        self.controller
            .crd_memos
            .insert(self.key.name.clone(), memos);
        // A kind that is served goes on being served while an edit of its XRD cannot be applied.
        let offer = match lacks[..] {
            [None, ref claim] => {
                self.offer(Side::BOTH.map(|side| xrd.spec.kind(side)), claim.is_none())
            }
            _ => self
                .controller
                .offers
                .get(&self.key.name)
                .map(|offer| Arc::clone(&offer)),
        };
        let offer = offer.or_else(|| self.offer_as_before());

        let (mut status, must_retry) = (
            xrd.status.clone(),
            lacks
                .iter()
                .flatten()
                .any(|(reason, _)| *reason == "CannotApplyCRD"),
        );
        for (side, lack) in Side::BOTH
            .into_iter()
            .zip(lacks)
            .filter(|(side, _)| xrd.spec.names_of(*side).is_some())
        {
            let ([name, type_, noun], feed) = (
                words(side),
                offer.as_ref().and_then(|offer| offer.feed(side)),
            );
            let working = feed
                .filter(|feed| feed.is_working())
                .map(|feed| &feed.mirror.kind);
            // Only a daemon that can see the kind's objects can delete them, so only then does it promise to.
            if working.is_some() {
                self.set_finalizer(name, true).await?;
            }
            let condition = match lack {
                Some((reason, message)) => Condition::terse(type_, false, reason, &message, None),
                None if feed.is_some_and(Feed::is_refused) => Condition::terse(
                    type_,
                    false,
                    "WatchForbidden",
                    &missing_role(&xrd.spec),
                    None,
                ),
                None if working.is_some() => {
                    Condition::terse(type_, true, &format!("Watching{noun}"), "", None)
                }
                None => continue,
            };
            condition::set(&mut status.conditions, condition, &condition::now());
            let controllers = status.controllers.get_or_insert_default();
            let watched = if side == Side::Claim {
                &mut controllers.composite_resource_claim_type
            } else {
                &mut controllers.composite_resource_type
            };
            *watched = working.map(|kind| TypeRef {
                api_version: kind.api_version.clone(),
                kind: kind.name.clone(),
            });
        }
        self.write_status(&json!(status)).await?;
        Ok(if must_retry {
            Next::Retry(Backoff::Refused)
        } else {
            Next::Done
        })
    }

    /// Keeps one of the CRDs as the XRD has it. `Ok` once that is served, or if the XRD has no such kind.
    async fn define(&self, side: Side, memo: &mut Memo) -> Result<(), Lack> {
        let (xrd, failed) = (&self.xrd, |cause: &dyn std::fmt::Display| {
            (
                "CannotApplyCRD",
                format!("The {}'s CRD: {cause}", side.category()),
            )
        });
        let (labels, owner) = (
            xrd.metadata.labels.clone().unwrap_or_default(),
            xrd.as_controller(&self.controller.xrds.kind),
        );
        let Some(written) = xrd.spec.crd(side, &labels, &owner) else {
            return Ok(());
        };
        let manifest = Manifest::new(written.clone(), crate::payload::Sensitivity::Public)
            .map_err(|problem| failed(&problem))?;
        let mut live = self.crd(side).await.map_err(|error| failed(&error))?;
        if let Some(live) = &live {
            let was_generated = live["spec"]["names"]["categories"]
                .as_array()
                .is_some_and(|it| it.contains(&side.category().into()));
            if controller_of(live).map_or(!was_generated, |owner| owner["uid"] != xrd.uid()) {
                return Err(failed(&format_args!(
                    "{} exists and is not this XRD's, so it is left alone",
                    manifest.identity.key
                )));
            }
        }
        let (syncer, kind) = (&self.controller.syncer, &*builtin::CRD);
        let subject = SyncedObject {
            client: self.hub,
            kind,
            manifest: &manifest,
            written: &written,
            manager: "outfitter",
            may_create: true,
        };
        let applied = async {
            if !matches!(&live, Some(live) if syncer.is_in_step(&subject, live, memo).await?) {
                live = Some(syncer.sync(&subject, live.as_ref(), memo).await?);
            }
            Ok(())
        };
        applied
            .await
            .map_err(|error: RequestError| failed(&error))?;
        match health::of(kind, live.unwrap_or_default(), None) {
            Health::Healthy => Ok(()),
            Health::Waiting(cause) | Health::Failed(cause) => Err((
                "WaitingForCRD",
                format!("The {}'s CRD: {cause}", side.category()),
            )),
        }
    }

    async fn crd(&self, side: Side) -> Result<Option<Value>, RequestError> {
        let Some(names) = self.xrd.spec.names_of(side) else {
            return Ok(None);
        };
        self.hub
            .fetch(Request::get(
                &builtin::CRD,
                &Key::cluster_scoped(self.xrd.spec.crd_name(names)),
            ))
            .await
    }

    /// The kind as its CRD has it, which differs from the XRD's after an edit that could not be applied.
    async fn served(&self, side: Side) -> Result<Option<Kind>, RequestError> {
        let Some(names) = self.xrd.spec.names_of(side) else {
            return Ok(None);
        };
        let definition = self
            .controller
            .shared
            .hub
            .definition(&self.xrd.spec.crd_name(names))
            .await?;
        Ok(definition
            .map(|it| it.kind)
            .or_else(|| self.xrd.spec.kind(side)))
    }

    /// Starts the controllers, unless they run for these very versions.
    fn offer(
        &self,
        [composite, claim]: [Option<Kind>; 2],
        with_claims: bool,
    ) -> Option<Arc<Offer>> {
        let composite = composite?;
        let start = || {
            Arc::new(Offer::start(
                self.controller,
                &self.key.name,
                &composite,
                claim.as_ref().filter(|_| with_claims),
            ))
        };
        // The entry stays locked until the offer is in it, so no pass that the mirrors wake can miss it.
        let mut offer = self
            .controller
            .offers
            .entry(self.key.name.clone())
            .or_insert_with(start);
        let claims = offer.claims.as_ref().map(|feed| &feed.mirror.kind);
        if offer.composites.mirror.kind != composite || (with_claims && claims != claim.as_ref()) {
            *offer = start();
        }
        Some(Arc::clone(&offer))
    }

    /// Starts the controllers for the versions that an earlier process has served.
    fn offer_as_before(&self) -> Option<Arc<Offer>> {
        let served = self.xrd.status.controllers.as_ref()?;
        let kind = |side, served: &Option<TypeRef>| {
            let (
                TypeRef {
                    api_version,
                    kind: name,
                },
                names,
            ) = (served.clone()?, self.xrd.spec.names_of(side)?);
            Some(Kind {
                api_version,
                name,
                plural: names.plural.clone(),
                namespaced: side == Side::Claim,
            })
        };
        let composite = kind(Side::Composite, &served.composite_resource_type)?;
        let claim = kind(Side::Claim, &served.composite_resource_claim_type);
        let start = || {
            Arc::new(Offer::start(
                self.controller,
                &self.key.name,
                &composite,
                claim.as_ref(),
            ))
        };
        Some(Arc::clone(
            &self
                .controller
                .offers
                .entry(self.key.name.clone())
                .or_insert_with(start),
        ))
    }

    /// Deletes the claims, then the composites, and each CRD once its objects are gone.
    async fn retire(&mut self) -> Result<Next, RequestError> {
        let is_orphaning = self
            .xrd
            .metadata
            .finalizers
            .iter()
            .flatten()
            .any(|name| name == "orphan");
        // clusterctl's move annotation does not count on an XRD, so the guard is not shown it.
        let unannotated = kube::core::ObjectMeta {
            annotations: None,
            ..self.xrd.metadata.clone()
        };
        let is_incidental_deletion = is_orphaning
            || self
                .controller
                .shared
                .hub
                .confirm_deletion(&self.controller.xrds.kind, &unannotated)
                .await?
                .is_incidental();
        let is_ours = |crd: &Value, xrd: &Xrd| {
            controller_of(crd).is_some_and(|owner| owner["uid"] == xrd.uid())
        };
        for side in [Side::Claim, Side::Composite] {
            if let Some(crd) = self.crd(side).await?.filter(|crd| is_ours(crd, &self.xrd)) {
                let key = Key::cluster_scoped(text(&crd["metadata"]["name"]));
                if is_incidental_deletion {
                    // Otherwise the garbage collector would take the CRD, and with it every addon that was claimed.
                    let patch = json!({"metadata": {"ownerReferences": [{"$patch": "delete", "uid": self.xrd.uid()}]}});
                    self.hub
                        .find(Request::strategic_merge(&builtin::CRD, &key, &patch).metadata_only())
                        .await?;
                } else if self.clear(side).await? {
                    apply::delete_exactly(
                        self.hub,
                        &builtin::CRD,
                        &key,
                        text(&crd["metadata"]["uid"]),
                        Propagation::Background,
                    )
                    .await?;
                } else {
                    return Ok(Next::After(Duration::from_secs(1)));
                }
            }
            self.set_finalizer(words(side)[0], false).await?;
        }
        Ok(Next::Done)
    }

    /// Says whether no object of the kind is left.
    async fn clear(&mut self, side: Side) -> Result<bool, RequestError> {
        let kinds = [
            self.served(Side::Composite).await?,
            self.served(Side::Claim).await?,
        ];
        let ([name, type_, noun], offer) = (words(side), self.offer(kinds, side == Side::Claim));
        let feed = offer.as_ref().and_then(|offer| offer.feed(side));
        let Some(feed) = feed.filter(|_| finalizer::remove(&self.xrd.metadata, name).is_some())
        else {
            return Ok(true);
        };
        let (keys, mut status) = (feed.mirror.keys(), self.xrd.status.clone());
        let message = if feed.is_refused() {
            missing_role(&self.xrd.spec)
        } else {
            format!("Waiting for every {} to go", feed.mirror.kind.name)
        };
        condition::set(
            &mut status.conditions,
            Condition::terse(type_, false, &format!("Terminating{noun}"), &message, None),
            &condition::now(),
        );
        self.write_status(&json!(status)).await?;
        for (key, object) in keys
            .iter()
            .filter_map(|key| Some((key, feed.mirror.get(key)?.object())))
        {
            if object["metadata"]["deletionTimestamp"].is_null() {
                apply::delete_exactly(
                    self.hub,
                    &feed.mirror.kind,
                    key,
                    text(&object["metadata"]["uid"]),
                    Propagation::Background,
                )
                .await?;
            }
        }
        Ok(keys.is_empty() && feed.is_working())
    }

    async fn set_finalizer(&mut self, name: &str, wanted: bool) -> Result<(), RequestError> {
        let Some(patch) = (if wanted {
            finalizer::add
        } else {
            finalizer::remove
        })(&self.xrd.metadata, name) else {
            return Ok(());
        };
        let xrds = &self.controller.xrds;
        self.xrd = xrds
            .write(self.hub, Request::merge(&xrds.kind, self.key, &patch))
            .await?
            .object;
        Ok(())
    }

    async fn write_status(&mut self, status: &Value) -> Result<(), RequestError> {
        if *status != json!(self.xrd.status) {
            let xrds = &self.controller.xrds;
            self.xrd = xrds
                .write(
                    self.hub,
                    Request::replace_status(&xrds.kind, self.key, self.xrd.uid(), status),
                )
                .await?
                .object;
        }
        Ok(())
    }
}

/// The daemon may not widen its own rights, so it says what an administrator has to apply.
fn missing_role(spec: &XrdSpec) -> String {
    let plurals: Vec<_> = Side::BOTH
        .iter()
        .filter_map(|side| Some(&spec.names_of(*side)?.plural))
        .collect();
    let rule = |below: &str, verbs: &[&str]| json!({"apiGroups": [spec.group], "resources": plurals.iter().map(|it| format!("{it}{below}")).collect::<Vec<_>>(), "verbs": verbs});
    let rules = [
        rule("", &["get", "list", "watch", "create", "patch", "delete"]),
        rule("/status", &["patch"]),
        rule("/finalizers", &["update"]),
    ];
    let metadata = json!({"name": format!("outfitter:{}", spec.crd_name(&spec.names)), "labels": {AGGREGATION_LABEL: "true"}});
    let manifest = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": metadata, "rules": rules});
    format!("The daemon may not watch this kind. Apply this ClusterRole: {manifest}")
}
