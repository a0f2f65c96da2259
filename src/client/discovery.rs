//! Finding the plural and scope of a kind that is not built in.
//!
//! One group-version is asked for at a time, on a miss. Full discovery costs 105 KiB a cluster, and fails
//! or stalls on an aggregated API whose backend is not up yet.

use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Client, Request, RequestError};
use crate::api::{Kind, builtin};
use crate::telemetry::metrics;

/// The kinds of one cluster, by `apiVersion`.
#[derive(Default)]
pub struct Discovery(Mutex<HashMap<String, Arc<tokio::sync::Mutex<Served>>>>);

#[derive(Default)]
struct Served {
    kinds: Vec<Kind>,
    /// When the last request went out, and how it ended.
    lookup: Option<(Instant, Result<(), RequestError>)>,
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
        metrics::cache_lookup("discovery", known.is_some());
        if known.is_some() {
            return Ok(known);
        }
        // One request answers everyone who was waiting when it went out.
        if served.lookup.as_ref().is_none_or(|(sent, _)| *sent < asked) {
            let sent = Instant::now();
            let outcome = list(client, api_version)
                .await
                .map(|kinds| served.kinds = kinds);
            served.lookup = Some((sent, outcome));
        }
        served
            .lookup
            .clone()
            .map_or(Ok(()), |(_, outcome)| outcome)
            .map(|()| served.find(name))
    }

    /// Drops what is known of an API group, after a CRD in it changed or one of its kinds went missing.
    pub fn forget(&self, group: &str) {
        self.0
            .lock()
            .retain(|api_version, _| Kind::group_of(api_version) != group);
    }
}

impl Served {
    fn find(&self, name: &str) -> Option<Kind> {
        self.kinds.iter().find(|kind| kind.name == name).cloned()
    }
}

async fn list(client: &Client, api_version: &str) -> Result<Vec<Kind>, RequestError> {
    let Some(reply) = client.find(Request::discover(api_version)).await? else {
        return Ok(Vec::new());
    };
    let resources = reply
        .decode::<APIResourceList>()?
        .resources
        .into_iter()
        .filter(|it| !it.name.contains('/'));
    Ok(resources
        .map(|it| Kind {
            api_version: api_version.into(),
            name: it.kind,
            plural: it.name,
            namespaced: it.namespaced,
        })
        .collect())
}
