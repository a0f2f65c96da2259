//! Finding the plural and scope of a kind that is not built in.
//!
//! One `apiVersion` is asked for at a time, when a kind of it is not known. Full discovery costs
//! 105 KiB a cluster, and fails or stalls on an aggregated API whose backend is not up yet.

use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Client, Request, RequestError};
use crate::api::{Kind, builtin};
use crate::telemetry::metrics::CacheLookup;

/// The kinds of one cluster, by `apiVersion`.
#[derive(Default)]
pub struct Discovery(Mutex<HashMap<String, Arc<tokio::sync::Mutex<ServedKinds>>>>);

/// When a CRD of each API group was last updated through this session.
#[derive(Default)]
pub struct CrdUpdates(Mutex<Vec<(String, Instant)>>);

impl CrdUpdates {
    /// How long a loaded server, or another one behind the same address, may go on using the schema
    /// that a CRD had before.
    const LAG: std::time::Duration = std::time::Duration::from_secs(15);

    pub fn note(&self, group: &str) {
        let mut updates = self.0.lock();
        updates.retain(|(other, time)| other != group && time.elapsed() < Self::LAG);
        updates.push((group.into(), Instant::now()));
    }

    /// Whether the server may still judge objects of the group by an outdated schema.
    pub fn may_lag(&self, group: &str) -> bool {
        let updates = self.0.lock();
        (updates.iter()).any(|(other, time)| other == group && time.elapsed() < Self::LAG)
    }
}

#[derive(Default)]
struct ServedKinds {
    kinds: Vec<Kind>,
    last_request: Option<DiscoveryRequest>,
}

struct DiscoveryRequest {
    sent: Instant,
    result: Result<(), RequestError>,
}

impl Discovery {
    /// `None` if the cluster does not serve the kind.
    pub async fn resolve(
        &self,
        client: &Client,
        api_version: &str,
        name: &str,
    ) -> Result<Option<Kind>, RequestError> {
        if let Some(kind) = builtin::find(api_version, name) {
            return Ok(Some(kind.clone()));
        }
        let asked = Instant::now();
        let served = Arc::clone(self.0.lock().entry(api_version.into()).or_default());
        let mut served = served.lock().await;
        let known = served.find(name);
        CacheLookup::of(known.as_ref()).count("discovery");
        if known.is_some() {
            return Ok(known);
        }
        // One request answers everyone who was already waiting when it went out.
        if let Some(request) = &served.last_request
            && request.sent >= asked
        {
            return request.result.clone().map(|()| None);
        }
        let sent = Instant::now();
        let result = list_kinds(client, api_version).await;
        served.last_request = Some(DiscoveryRequest {
            sent,
            result: result.as_ref().map(|_| ()).map_err(RequestError::clone),
        });
        served.kinds = result?;
        Ok(served.find(name))
    }

    /// Drops what is known of an API group.
    pub fn forget(&self, group: &str) {
        self.0
            .lock()
            .retain(|api_version, _| Kind::group_of(api_version) != group);
    }
}

impl ServedKinds {
    fn find(&self, name: &str) -> Option<Kind> {
        self.kinds.iter().find(|kind| kind.name == name).cloned()
    }
}

async fn list_kinds(client: &Client, api_version: &str) -> Result<Vec<Kind>, RequestError> {
    let Some(reply) = client.find(Request::discover(api_version)).await? else {
        return Ok(Vec::new());
    };
    let list: APIResourceList = reply.decode()?;
    // Two resources can have one kind, as `templates` and `processedtemplates` do in OpenShift. The
    // one that can be applied goes first, and so is the one that is found.
    let mut resources = list.resources;
    resources.sort_by_key(|resource| {
        ["patch", "get", "create"].map(|needed| !resource.verbs.iter().any(|verb| verb == needed))
    });
    // A subresource has a name such as `deployments/status`.
    let kinds = resources
        .into_iter()
        .filter(|resource| !resource.name.contains('/'))
        .map(|resource| Kind {
            api_version: api_version.into(),
            name: resource.kind,
            plural: resource.name,
            namespaced: resource.namespaced,
        });
    Ok(kinds.collect())
}
