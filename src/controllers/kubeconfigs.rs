//! Finding a target's kubeconfig in a Secret on the hub.

use k8s_openapi::api::core::v1::Secret;

use super::Shared;
use crate::api::source::SourceKind;
use crate::api::{Key, TargetId, builtin};
use crate::client::{Access, Request, RequestError};
use crate::payload::digest;
use crate::runtime::Priority;

impl Shared {
    /// The way to a target whose kubeconfig is under `field` of this Secret, which is read only when it has
    /// changed. An `Err` is the hub's.
    pub(super) async fn access(
        &self,
        target: &TargetId,
        secret: &Key,
        field: &str,
        priority: Priority,
    ) -> Result<Access, RequestError> {
        let unusable = |problem: String| format!("kubeconfig Secret {}: {problem}", secret.name);
        let origin =
            |version: &str| digest::of::<16>([&secret.namespace, &secret.name, field, version]);
        let stamp = self.hub.versions(SourceKind::Secret).get(secret);
        if let Some(access) = stamp
            .as_ref()
            .and_then(|stamp| self.fleet.cached(target, &origin(&stamp.version)))
        {
            return Ok(access.map_err(unusable));
        }
        let stored: Option<Secret> = if stamp.is_some() || !self.hub.watches(&secret.namespace) {
            self.hub
                .client(priority)
                .fetch(Request::get(&builtin::SECRET, secret))
                .await?
        } else {
            None
        };
        let found = stored
            .ok_or_else(|| "it does not exist".to_owned())
            .and_then(|stored| {
                let kubeconfig = stored.data.and_then(|mut data| data.remove(field));
                let kubeconfig = kubeconfig.ok_or_else(|| format!("it has no key `{field}`"))?;
                Ok((
                    origin(&stored.metadata.resource_version.unwrap_or_default()),
                    kubeconfig.0,
                ))
            });
        let found = found.inspect_err(|_| self.fleet.forget(target));
        Ok(found
            .and_then(|(origin, bytes)| {
                self.fleet.admit(target, &origin, &secret.namespace, &bytes)
            })
            .map_err(unusable))
    }
}
