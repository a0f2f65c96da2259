//! Reading the resources on the hub that an Object refers to, and keeping its finalizer on them.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use futures::future::join_all;
use serde_json::Value;

use super::report::{Failure, Step};
use super::{Pass, locate, read};
use crate::api::provider_kubernetes::object::{
    CLUSTER_GROUP, REFERENCE_FINALIZER, ReferenceState, Referent, WAIT_FOR_READY_ANNOTATION,
    is_object,
};
use crate::api::source::SourceKind;
use crate::api::{Key, Kind, finalizer};
use crate::client::{Request, RequestError};
use crate::controllers::objects::references::{self, Resolution};
use crate::runtime::shared_watches::{Interest, WatchedKind, Which};

const WRITE_TRIES: usize = 10;

/// The referents that exist, and whether each has this Object's finalizer.
pub type Found = BTreeMap<Referent, bool>;

impl Pass<'_> {
    /// Reads every referent, so that all that block can be named at once.
    pub(super) async fn resolve(&mut self) -> Result<(Resolution, Found), Failure> {
        let object = Arc::clone(&self.object);
        let manifest = object
            .manifest()
            .map_err(|problem| Step::Observe.failed(problem))?;
        let this = &*self;
        let look_up = |referent| async move {
            let place = this.place(referent).await;
            let resource = match &place {
                Ok((kind, key)) => read(&this.controller.shared.hub.session, kind, key).await,
                Err(error) => Err(error.clone()),
            };
            (referent, (place.ok(), resource))
        };
        let lookups: BTreeMap<_, _> =
            join_all(references::listed(&object.spec).into_iter().map(look_up))
                .await
                .into_iter()
                .collect();
        let reading = |referent: &Referent| {
            lookups[referent]
                .1
                .as_ref()
                .map(Option::as_ref)
                .map_err(RequestError::to_string)
        };
        let waits = object.annotation(WAIT_FOR_READY_ANNOTATION) == Some("true");
        let resolution = Resolution::new(manifest, &object.spec.references, reading, waits);

        for reference in resolution
            .statuses
            .iter()
            .filter(|it| object.spec.watch || it.status != ReferenceState::Ready)
        {
            if let Some((kind, key)) = &lookups[&reference.referent].0 {
                self.listen(kind, key);
            }
        }
        self.report.references = Some(resolution.statuses.clone());
        let name = Value::from(self.reference_finalizer());
        let holds = |resource: &Value| {
            resource["metadata"]["finalizers"]
                .as_array()
                .is_some_and(|it| it.contains(&name))
        };
        let existing = lookups.iter().filter_map(|(referent, (_, resource))| {
            Some((*referent, resource.as_ref().ok()?.as_ref()?))
        });
        // An Object that held itself could never be deleted.
        let others = existing.filter(|(_, resource)| resource["metadata"]["uid"] != object.uid());
        let found = others
            .map(|(referent, resource)| (referent.clone(), holds(resource)))
            .collect();
        Ok((resolution, found))
    }

    /// Puts this Object's finalizer on a referent, or takes it off. A referent that is gone needs neither.
    pub(super) async fn hold(&self, referent: &Referent, wanted: bool) -> Result<(), Failure> {
        let failed = |error: RequestError| {
            Step::Store.failed(format_args!(
                "the finalizer on the referenced {referent}: {error}"
            ))
        };
        let (kind, key) = if wanted {
            self.place(referent).await.map_err(failed)?
        } else {
            // Our own finalizer comes off wherever it is, also where the Object may no longer look.
            let session = &self.controller.shared.hub.session;
            let kind = session
                .kind_in_any_version(self.stored_version(referent), &referent.kind)
                .await
                .map_err(failed)?;
            let Some(kind) = kind.filter(|kind| !kind.namespaced || !referent.namespace.is_empty())
            else {
                return Ok(());
            };
            (kind, referent.key())
        };
        let turns = &self.controller.referent_turns;
        let turn =
            BuildHasherDefault::<DefaultHasher>::default().hash_one(&key) % turns.len() as u64;
        let _turn = turns[usize::try_from(turn).unwrap_or_default()]
            .lock()
            .await;
        let mut tries = 1;
        loop {
            let Some(reply) = self
                .hub
                .find(Request::get(&kind, &key).metadata_only())
                .await
                .map_err(failed)?
            else {
                return Ok(());
            };
            let metadata = reply.metadata().map_err(failed)?;
            let Some(patch) = (if wanted {
                finalizer::add
            } else {
                finalizer::remove
            })(&metadata, &self.reference_finalizer()) else {
                return Ok(());
            };
            match self
                .hub
                .send(Request::merge(&kind, &key, &patch).metadata_only())
                .await
            {
                Err(error) if error.is_stale() && tries < WRITE_TRIES => tries += 1,
                result => return result.map(drop).map_err(failed),
            }
        }
    }

    fn reference_finalizer(&self) -> String {
        format!("{REFERENCE_FINALIZER}{}", self.object.uid())
    }

    /// An Object is read in its stored version, which needs no conversion and drops no field.
    fn stored_version<'r>(&'r self, referent: &'r Referent) -> &'r str {
        let objects = &self.controller.serving.objects;
        let stored = if Kind::group_of(&referent.api_version) == CLUSTER_GROUP {
            &objects.cluster
        } else {
            &objects.namespaced
        };
        let stored = stored
            .as_ref()
            .filter(|_| is_object(&referent.api_version, &referent.kind));
        stored.map_or(&referent.api_version, |kind| &kind.api_version)
    }

    /// Where a referent is on the hub, if this Object may look there.
    async fn place(&self, referent: &Referent) -> Result<(Kind, Key), RequestError> {
        let api_version = self.stored_version(referent).into();
        let (kind, key) = locate(
            &self.controller.shared.hub.session,
            &Referent {
                api_version,
                ..referent.clone()
            },
        )
        .await?;
        if self.controller.is_confined(self.key) && key.namespace != self.key.namespace {
            return Err(RequestError::Unusable(format!(
                "it is outside the namespace {}, which needs --allow-cross-namespace",
                self.key.namespace
            )));
        }
        Ok((kind, key))
    }

    fn listen(&mut self, kind: &Kind, key: &Key) {
        let hub = &self.controller.shared.hub;
        let mut mirrors = SourceKind::ALL
            .map(SourceKind::served)
            .into_iter()
            .chain(self.controller.objects.both().map(|it| &it.kind));
        let session = (!mirrors.any(|mirrored| mirrored == kind)).then(|| Arc::clone(&hub.session));
        let channel = WatchedKind {
            config: None,
            kind: kind.clone(),
        };
        let trouble = self.controller.watches.trouble(&channel);
        self.report.notes.extend(trouble.map(|cause| {
            format!(
                "{} {key} is polled, since it cannot be watched: {cause}",
                kind.name
            )
        }));
        self.interests.push(Interest {
            channel,
            which: Which::Named(key.clone()),
            session,
        });
    }
}
