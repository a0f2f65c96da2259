//! Finding and reading a resource that a user has named: a target, a referent, or the source of a
//! connection detail.

use serde_json::Value;

use crate::api::provider_kubernetes::object::Referent;
use crate::api::{Key, Kind};
use crate::client::{Request, RequestError, Session};

/// Where a resource is in its cluster.
pub struct ResourceAddress {
    pub kind: Kind,
    pub key: Key,
}

/// Why a named resource cannot be reached.
#[derive(Debug, thiserror::Error)]
pub enum ResourceError {
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error("a {kind} needs a namespace")]
    NeedsNamespace { kind: String },
    #[error("it is outside the namespace {namespace}, which needs --allow-cross-namespace")]
    OutsideNamespace { namespace: String },
}

/// Looks the resource's kind up in the cluster. A missing namespace is never defaulted.
pub async fn locate(
    session: &Session,
    resource: &Referent,
) -> Result<ResourceAddress, ResourceError> {
    let kind = session
        .served(&resource.api_version, &resource.kind)
        .await?;
    if !kind.namespaced {
        let key = Key::cluster_scoped(&resource.name);
        return Ok(ResourceAddress { kind, key });
    }
    if resource.namespace.is_empty() {
        return Err(ResourceError::NeedsNamespace {
            kind: resource.kind.clone(),
        });
    }
    Ok(ResourceAddress {
        kind,
        key: resource.key(),
    })
}

/// `None` if the resource does not exist.
pub async fn read(
    session: &Session,
    address: &ResourceAddress,
) -> Result<Option<Value>, RequestError> {
    let request = Request::get(&address.kind, &address.key);
    match session.client.send(request).await {
        Ok(reply) => reply.decode().map(Some),
        Err(RequestError::Refused {
            code: 404, reason, ..
        }) if reason == "NotFound" => Ok(None),
        Err(error) => {
            // A 404 without the reason NotFound means that the kind is no longer served.
            if error.is_not_found() {
                session.forget_kinds(Kind::group_of(&address.kind.api_version));
            }
            Err(error)
        }
    }
}
