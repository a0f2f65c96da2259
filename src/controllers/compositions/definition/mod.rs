//! The pass for one XRD.
//!
//! `establish` applies its CRDs and reports its conditions, `serve` starts the mirrors of its
//! kinds, and `retire` carries out its deletion.

mod establish;
mod retire;
mod serve;

use std::sync::Arc;

use serde_json::{Value, json};

use super::CompositionController;
use super::stored::Xrd;
use crate::api::crossplane::xrd::{XrdSpec, XrdStatus};
use crate::api::crossplane::xrd_crds::Side;
use crate::api::rbac::AGGREGATION_LABEL;
use crate::api::{Key, builtin};
use crate::apply::Memo;
use crate::client::{Client, Request, RequestError};
use crate::runtime::{Backoff, Next, Priority};

/// What the syncer remembers of an XRD's CRDs from one pass to the next.
#[derive(Default)]
pub struct CrdMemos {
    composite: Memo,
    claim: Memo,
}

/// The names that Crossplane uses on an XRD for one of its kinds.
struct SideNames {
    finalizer: &'static str,
    condition: &'static str,
    /// How the condition's reasons end, as in `WatchingCompositeResource`.
    reason_suffix: &'static str,
}

impl SideNames {
    fn of(side: Side) -> Self {
        match side {
            Side::Composite => Self {
                finalizer: "defined.apiextensions.crossplane.io",
                condition: "Established",
                reason_suffix: "CompositeResource",
            },
            Side::Claim => Self {
                finalizer: "offered.apiextensions.crossplane.io",
                condition: "Offered",
                reason_suffix: "CompositeResourceClaim",
            },
        }
    }
}

pub async fn run(controller: Arc<CompositionController>, key: Key) -> Next {
    let passes_filter = |xrd: &Arc<Xrd>| {
        controller
            .shared
            .passes_filter(xrd.metadata.labels.as_ref())
    };
    let Some(xrd) = controller.xrds.get(&key).filter(passes_filter) else {
        controller.served_xrds.remove(&key.name);
        controller.crd_memos.remove(&key.name);
        return Next::Done;
    };
    let mut pass = XrdPass {
        controller: &controller,
        client: controller.hub().client(Priority::Urgent),
        key: &key,
        xrd,
    };
    let outcome = if pass.xrd.is_deleting() {
        pass.retire().await
    } else {
        Box::pin(pass.establish()).await
    };
    outcome.unwrap_or_else(|error| {
        if !error.is_stale() {
            tracing::warn!(%error, "cannot update the XRD");
        }
        Next::Retry(Backoff::Unreachable)
    })
}

struct XrdPass<'a> {
    controller: &'a CompositionController,
    client: &'a Client,
    key: &'a Key,
    /// Each of our writes replaces it with the server's reply.
    xrd: Arc<Xrd>,
}

impl XrdPass<'_> {
    /// Reads a side's CRD from the hub. `None` if it does not exist, or the XRD has no such side.
    async fn read_crd(&self, side: Side) -> Result<Option<Value>, RequestError> {
        let Some(names) = self.xrd.spec.names_of(side) else {
            return Ok(None);
        };
        let key = Key::cluster_scoped(self.xrd.spec.crd_name(names));
        self.client.fetch(Request::get(&builtin::CRD, &key)).await
    }

    async fn add_finalizer(&mut self, side: Side) -> Result<(), RequestError> {
        let name = SideNames::of(side).finalizer;
        let xrds = &self.controller.xrds;
        let written = xrds.add_finalizer(self.client, &self.xrd.metadata, name);
        if let Some(written) = written.await? {
            self.xrd = written.object;
        }
        Ok(())
    }

    async fn remove_finalizer(&mut self, side: Side) -> Result<(), RequestError> {
        let name = SideNames::of(side).finalizer;
        let xrds = &self.controller.xrds;
        let written = xrds.remove_finalizer(self.client, &self.xrd.metadata, name);
        if let Some(written) = written.await? {
            self.xrd = written.object;
        }
        Ok(())
    }

    /// Writes the status, unless the XRD has it already.
    async fn write_status(&mut self, status: &XrdStatus) -> Result<(), RequestError> {
        let status = json!(status);
        if status == json!(self.xrd.status) {
            return Ok(());
        }
        let xrds = &self.controller.xrds;
        let request = Request::replace_status(&xrds.kind, self.key, self.xrd.uid(), &status);
        self.xrd = xrds.write(self.client, request).await?.object;
        Ok(())
    }
}

/// The daemon may not widen its own rights, so this message gives the ClusterRole that an
/// administrator has to apply.
fn missing_role_message(spec: &XrdSpec) -> String {
    let rule = |subresource: &str, verbs: &[&str]| {
        let resources: Vec<_> = Side::BOTH
            .iter()
            .filter_map(|side| spec.names_of(*side))
            .map(|names| format!("{}{subresource}", names.plural))
            .collect();
        json!({"apiGroups": [spec.group], "resources": resources, "verbs": verbs})
    };
    let manifest = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {
            "name": format!("outfitter:{}", spec.crd_name(&spec.names)),
            "labels": {AGGREGATION_LABEL: "true"},
        },
        "rules": [
            rule("", &["get", "list", "watch", "create", "patch", "delete"]),
            rule("/status", &["patch"]),
            rule("/finalizers", &["update"]),
        ],
    });
    format!("The daemon may not watch this kind. Apply this ClusterRole: {manifest}")
}
