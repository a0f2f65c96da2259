//! What the operator allows targets to log in with, and above all where the daemon's own identity
//! may go.

use super::credentials::{Credentials, Place};
use super::{AccessProviders, CredentialsError, ExecPolicy};
use crate::api::TargetId;

#[derive(Default)]
pub struct AccessPolicy {
    pub exec: ExecPolicy,
    /// The namespaces whose objects may say where the daemon's own credentials go.
    pub identity_namespaces: Vec<String>,
    pub providers: AccessProviders,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("the daemon's own identity is not used, unless --identity-namespace names {0}")]
pub struct UntrustedNamespace(pub String);

impl AccessPolicy {
    /// Whether every object that supplies the server's address, or a file, URL or role for the
    /// token, is cluster-scoped or in an identity namespace.
    pub(super) fn trust(
        &self,
        target: &TargetId,
        credentials: &Credentials,
    ) -> Result<(), UntrustedNamespace> {
        let Credentials::Kubeconfig { place, identity } = credentials else {
            return self.trust_in(&target.key().namespace);
        };
        let of_identity = identity.iter().filter_map(|it| it.place.as_ref());
        let mut places = [place].into_iter().chain(of_identity);
        places.try_for_each(|place| self.trust_in(supplier(target, place)))
    }

    /// Refuses what is known to be forbidden before anything is read.
    pub(super) fn admit(
        &self,
        target: &TargetId,
        credentials: &Credentials,
    ) -> Result<(), CredentialsError> {
        let (kubeconfig, identity) = match credentials {
            Credentials::Profile(_) | Credentials::Hub => {
                return Ok(self.trust(target, credentials)?);
            }
            Credentials::Kubeconfig {
                place,
                identity: Some(identity),
            } => (supplier(target, place), identity),
            _ => return Ok(()),
        };
        match identity.place.as_ref().and_then(Place::secret) {
            None => Ok(self.trust(target, credentials)?),
            Some(secret) if secret.namespace == kubeconfig => Ok(()),
            Some(_) => self.trust_in(kubeconfig).map_err(|untrusted| {
                let UntrustedNamespace(namespace) = untrusted;
                CredentialsError::IdentityOfOtherNamespace { namespace }
            }),
        }
    }

    fn trust_in(&self, namespace: &str) -> Result<(), UntrustedNamespace> {
        let is_named = self.identity_namespaces.iter().any(|it| it == namespace);
        if namespace.is_empty() || is_named {
            return Ok(());
        }
        Err(UntrustedNamespace(namespace.into()))
    }
}

/// The namespace of whoever decides what is in this place. A config names a file or a variable.
fn supplier<'a>(config: &'a TargetId, place: &'a Place) -> &'a str {
    &place.secret().unwrap_or(config.key()).namespace
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::api::Key;

    /// A place is `injected`, `file`, or the namespace of a Secret.
    fn source(place: &str) -> Value {
        let secret = json!({"namespace": place, "name": "s", "key": "k"});
        match place {
            "injected" => json!({"source": "InjectedIdentity"}),
            "file" => json!({"source": "Filesystem", "fs": {"path": "/a"}}),
            _ => json!({"source": "Secret", "secretRef": secret}),
        }
    }

    #[test]
    fn no_tenant_says_where_the_daemons_or_another_namespaces_identity_goes() {
        let policy = AccessPolicy {
            identity_namespaces: vec!["ops".into()],
            ..AccessPolicy::default()
        };
        // The namespace of the config, and the places of the kubeconfig and the identity.
        for (config, kubeconfig, identity, is_admitted, is_trusted) in [
            ("", "ops", "injected", true, true),
            ("", "file", "file", true, true),
            ("team", "ops", "injected", true, true),
            ("", "team", "injected", false, false),
            ("ops", "team", "file", false, false),
            ("team", "ops", "file", false, false),
            ("team", "file", "injected", false, false),
            ("team", "team", "team", true, false),
            ("", "ops", "team", true, false),
            ("", "team", "ops", false, false),
            ("", "team", "other", false, false),
        ] {
            let mut spec = json!({"credentials": source(kubeconfig), "identity": source(identity)});
            spec["identity"]["type"] = "GoogleApplicationCredentials".into();
            let credentials = Credentials::of_config(&serde_json::from_value(spec).unwrap());
            let credentials = credentials.unwrap();
            let target = TargetId::ProviderConfig(Key::new(config, "c"));
            let found = (
                policy.admit(&target, &credentials).is_ok(),
                policy.trust(&target, &credentials).is_ok(),
            );
            assert_eq!(
                found,
                (is_admitted, is_trusted),
                "{config} {kubeconfig} {identity}"
            );
        }
    }
}
