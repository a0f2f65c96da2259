//! A client together with what has been learnt about its cluster.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIGroupList;

use super::discovery::{CrdUpdates, Discovery};
use super::{Client, Request, RequestError};
use crate::api::{Account, Key, Kind, builtin};

/// A client, and the kinds that its cluster is known to serve.
pub struct Session {
    pub client: Client,
    pub crd_updates: Arc<CrdUpdates>,
    discovery: Arc<Discovery>,
}

impl Session {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            crd_updates: Arc::default(),
            discovery: Arc::default(),
        }
    }

    /// The same cluster and connection, as the account. With `None`, as the kubeconfig's own user.
    #[must_use]
    pub fn acting_as(&self, account: Option<&Account>) -> Self {
        Self {
            client: self.client.acting_as(account),
            crd_updates: Arc::clone(&self.crd_updates),
            discovery: Arc::clone(&self.discovery),
        }
    }

    /// The UID of `kube-system`. `None` if the server answers that we may not read it, or that it
    /// has none.
    pub async fn identify(&self) -> Result<Option<String>, RequestError> {
        let key = Key::cluster_scoped("kube-system");
        let request = Request::get(&builtin::NAMESPACE, &key).metadata_only();
        match self.client.send(request).await {
            Err(error) if error.code() == Some(403) => Ok(None),
            Err(error) if error.is_not_found() => {
                // A gateway that does not know the cluster says NotFound to everything.
                self.client.send(Request::groups()).await?;
                Ok(None)
            }
            reply => Ok(reply?.metadata()?.uid),
        }
    }

    /// The kind as it is served now, in this version or else in any other. `None` means that no
    /// version is served, and so that none of its objects is left.
    pub async fn kind_in_any_version(
        &self,
        api_version: &str,
        name: &str,
    ) -> Result<Option<Kind>, RequestError> {
        let group = Kind::group_of(api_version);
        if builtin::find(api_version, name).is_none() {
            self.forget_kinds(group);
        }
        if let Some(kind) = self.kind(api_version, name).await? {
            return Ok(Some(kind));
        }
        let served: APIGroupList = self.client.send(Request::groups()).await?.decode()?;
        for served_group in served.groups {
            if served_group.name != group {
                continue;
            }
            for version in served_group.versions {
                if let Some(kind) = self.kind(&version.group_version, name).await? {
                    return Ok(Some(kind));
                }
            }
        }
        Ok(None)
    }

    /// Like [`Self::kind`], where a kind that is not served is an error.
    pub async fn served(&self, api_version: &str, name: &str) -> Result<Kind, RequestError> {
        let kind = self.kind(api_version, name).await?;
        kind.ok_or_else(|| {
            RequestError::Unusable(format!("the cluster serves no {name} in {api_version}"))
        })
    }

    /// `None` if the cluster does not serve the kind.
    pub async fn kind(&self, api_version: &str, name: &str) -> Result<Option<Kind>, RequestError> {
        self.discovery
            .resolve(&self.client, api_version, name)
            .await
    }

    /// Drops what is known of an API group, after a CRD in it changed or a kind went missing.
    pub fn forget_kinds(&self, group: &str) {
        self.discovery.forget(group);
    }
}
