//! Keeping one object in step with a manifest, by server-side apply or by patching.
//!
//! Both syncers reduce an object to a *state*: a digest of the fields that the manifest sets. The
//! desired state is that of a dry run's result, so it includes the server's defaults.

use bytes::Bytes;
use serde_json::{Value, json};

use super::managed_fields::{self, Handover, InstallerFields, Predecessor};
use super::object_client::{ObjectClient, Trial};
use super::{Action, Detail, shape};
use crate::api::Kind;
use crate::client::{Client, Request, RequestError};
use crate::payload::{Manifest, Sensitivity, digest};
use crate::telemetry::metrics;

pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub enum Syncer {
    /// What these managers wrote by patching is taken over at the next sync.
    ServerSide { legacy_managers: Vec<String> },
    /// Merge patches under this manager, with the manifest in kubectl's last-applied annotation.
    Patching { manager: String },
}

/// One object to keep in step.
pub struct SyncedObject<'a> {
    pub client: &'a Client,
    pub kind: &'a Kind,
    pub manifest: &'a Manifest,
    /// The manifest as its author wrote it.
    pub written: &'a Value,
    /// The field manager for server-side apply.
    pub manager: &'a str,
    pub may_create: bool,
}

/// What is known of an object's last manifest. It saves the dry run while that stays the same.
#[derive(Clone, Default)]
pub struct Memo {
    /// A digest of the manifest and of the object's UID.
    input: String,
    desired: Option<String>,
    /// A digest of the last-applied annotation that goes with it.
    annotation: String,
    /// A digest of the manifest that the object was last seen to match. Syncing the same one again
    /// is a repair of drift.
    matched: String,
}

impl Syncer {
    /// The state of a live object; `None` if it has to be synced whatever it holds.
    pub fn observed(&self, subject: &SyncedObject<'_>, live: &Value) -> Option<String> {
        let state = match self {
            Self::ServerSide { legacy_managers } => {
                let metadata = managed_fields::metadata(live);
                let is_due = |legacy: &String| {
                    managed_fields::take_over(&metadata, legacy, subject.manager).is_some()
                };
                if legacy_managers.iter().any(is_due) {
                    return None;
                }
                managed_fields::extract(live, &metadata, subject.manager)
            }
            Self::Patching { .. } => {
                let last = last_applied(live, subject.manifest)?;
                json!([shape::project(live, &subject.manifest.object()), last])
            }
        };
        Some(digest::of::<32>([state.to_string()]))
    }

    /// The state that a sync would bring about.
    pub async fn desired(
        &self,
        subject: &SyncedObject<'_>,
        live: &Value,
        memo: &mut Memo,
    ) -> Result<Option<String>, RequestError> {
        if memo.input == input(subject, live) {
            return Ok(memo.desired.clone());
        }
        let result = match self {
            Self::ServerSide { .. } => {
                let body = subject.applied_body(Some(live))?;
                match subject.client().try_apply(body, live, None).await? {
                    Trial::Accepted(result) => result,
                    // What clashes with the manifest must go, whatever our own fields hold.
                    Trial::Remedied(_) => return Ok(None),
                }
            }
            Self::Patching { manager } => {
                let request = subject.patch(manager, Some(live), memo);
                subject.send(request.dry_run()).await?
            }
        };
        let desired = self.observed(subject, &result);
        // The annotation that is known to be ours stays known until it has been replaced.
        *memo = Memo {
            input: input(subject, live),
            desired: desired.clone(),
            ..memo.clone()
        };
        Ok(desired)
    }

    pub async fn is_in_step(
        &self,
        subject: &SyncedObject<'_>,
        live: &Value,
        memo: &mut Memo,
    ) -> Result<bool, RequestError> {
        let Some(observed) = self.observed(subject, live) else {
            return Ok(false);
        };
        let in_step = self.desired(subject, live, memo).await? == Some(observed);
        if in_step {
            memo.annotation = annotation_digest(live);
            memo.matched = digest::of::<16>([&subject.manifest.body]);
        }
        Ok(in_step)
    }

    /// Syncs the object unless it is in step, and returns it as the server has it.
    pub async fn bring_in_step(
        &self,
        subject: &SyncedObject<'_>,
        live: Option<Value>,
        memo: &mut Memo,
    ) -> Result<Value, RequestError> {
        match live {
            Some(live) if self.is_in_step(subject, &live, memo).await? => Ok(live),
            live => self.sync(subject, live.as_ref(), memo).await,
        }
    }

    /// Creates or updates the object, and returns it.
    pub async fn sync(
        &self,
        subject: &SyncedObject<'_>,
        live: Option<&Value>,
        memo: &mut Memo,
    ) -> Result<Value, RequestError> {
        let result = match self {
            Self::ServerSide { legacy_managers } => subject.apply(legacy_managers, live).await,
            Self::Patching { manager } => subject.send(subject.patch(manager, live, memo)).await,
        };
        let action = match (&result, live) {
            (Ok(_), None) => Action::Created,
            (Ok(_), Some(_)) => Action::Applied,
            (Err(RequestError::Unreachable(_)), _) => Action::Unfinished,
            (Err(error), _) => Action::Rejected(error.clone().into()),
        };
        action.count();
        let result = result?;

        let matched = digest::of::<16>([&subject.manifest.body]);
        if matched == memo.matched {
            metrics::DRIFT_REPAIRS.inc();
        }
        let desired = self.observed(subject, &result);
        *memo = Memo {
            input: input(subject, &result),
            desired,
            annotation: annotation_digest(&result),
            matched,
        };
        Ok(result)
    }
}

impl SyncedObject<'_> {
    fn client(&self) -> ObjectClient<'_> {
        ObjectClient {
            client: self.client,
            kind: self.kind,
            manifest: self.manifest,
            manager: self.manager,
        }
    }

    async fn apply(
        &self,
        legacy_managers: &[String],
        live: Option<&Value>,
    ) -> Result<Value, RequestError> {
        let body = self.applied_body(live)?;
        let object = self.client();
        if let Some(live) = live {
            let predecessors: Vec<_> = legacy_managers
                .iter()
                .map(|it| Predecessor::new(it))
                .collect();
            let handover = Handover {
                manager: self.manager,
                predecessors: &predecessors,
                installers: InstallerFields::EndShare,
                ignored: &[],
            };
            object
                .rewrite_managers(managed_fields::metadata(live), |live| {
                    handover.entries(live, self.manifest)
                })
                .await?;
        }
        object.apply(body, Detail::Whole).await
    }

    fn applied_body(&self, live: Option<&Value>) -> Result<Bytes, RequestError> {
        let mut object = self.manifest.object();
        // With a UID, an apply fails if the object has gone, and does not create it.
        if let Some(live) = live
            && !self.may_create
        {
            object["metadata"]["uid"] = live["metadata"]["uid"].clone();
        }
        self.client().appliable(object.to_string().into())
    }

    /// A create or a merge patch, as the patching syncer sends them.
    fn patch(&self, manager: &str, live: Option<&Value>, memo: &Memo) -> Request {
        let Self { kind, manifest, .. } = self;
        let mut object = manifest.object();
        let Some(live) = live else {
            let body = annotated(object, self).to_string();
            return Request::create(kind, &manifest.key().namespace, body).manager(manager);
        };
        // If someone else has written the annotation, its fields are not ours to remove.
        if let Some(last) = last_applied(live, manifest)
            && annotation_digest(live) == memo.annotation
        {
            shape::null_dropped(&mut object, &last);
        }
        Request::merge(kind, &manifest.key(), &annotated(object, self)).manager(manager)
    }

    async fn send(&self, request: Request) -> Result<Value, RequestError> {
        self.client
            .send(request.sensitivity(self.manifest.sensitivity()))
            .await?
            .decode()
    }
}

fn input(subject: &SyncedObject<'_>, live: &Value) -> String {
    digest::of::<32>([
        &subject.manifest.body,
        live["metadata"]["uid"]
            .as_str()
            .unwrap_or_default()
            .as_bytes(),
    ])
}

fn annotated(mut object: Value, subject: &SyncedObject<'_>) -> Value {
    let mut annotations = object["metadata"]["annotations"]
        .as_object()
        .cloned()
        .unwrap_or_default();
    annotations.insert(LAST_APPLIED.into(), subject.written.to_string().into());
    object["metadata"]["annotations"] = annotations.into();
    object
}

fn annotation_digest(live: &Value) -> String {
    digest::of::<16>(live["metadata"]["annotations"][LAST_APPLIED].as_str())
}

/// The annotation's manifest, named and tidied as the present one is.
fn last_applied(live: &Value, manifest: &Manifest) -> Option<Value> {
    let written =
        serde_json::from_str(live["metadata"]["annotations"][LAST_APPLIED].as_str()?).ok()?;
    Manifest::named(
        written,
        &manifest.identity.key.name,
        Sensitivity::Confidential,
    )
    .ok()
    .map(|last| last.object())
}
