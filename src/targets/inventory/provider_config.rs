//! provider-kubernetes' namespaced configs as targets.

use serde::Deserialize;
use serde_json::Value;

use super::TargetObject;
use crate::api::Key;
use crate::api::provider_kubernetes::object::PAUSED_ANNOTATION;
use crate::api::provider_kubernetes::provider_config::ConfigSpec;
use crate::targets::{Credentials, CredentialsError, Target};

impl Target {
    /// Reads a namespaced ProviderConfig.
    pub fn from_provider_config(config: Value) -> Self {
        let config = TargetObject::new(config);
        let credentials = credentials_for_sets(&config);
        let is_paused = config.annotation(PAUSED_ANNOTATION) == Some("true");
        let mut target = config.into_target(credentials);
        target.paused |= is_paused;
        target
    }
}

/// A set stays within the config's namespace, and reads no kubeconfig of the daemon's.
fn credentials_for_sets(config: &TargetObject) -> Result<Credentials, CredentialsError> {
    let spec = ConfigSpec::deserialize(&config.json["spec"])
        .map_err(|_| CredentialsError::UndecodableSpec)?;
    let credentials = Credentials::of_config(&spec)?;
    let is_own = |secret: &Key| config.metadata.namespace.as_ref() == Some(&secret.namespace);
    match &credentials {
        Credentials::DaemonSession => Ok(Credentials::Hub),
        Credentials::Kubeconfig { place, .. }
            if place.secret().is_some() && credentials.secrets().all(is_own) =>
        {
            Ok(credentials)
        }
        _ => Err(CredentialsError::NotOwnSecret),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn credentials(spec: &Value) -> Result<Credentials, CredentialsError> {
        let config = json!({"metadata": {"namespace": "team", "name": "east"}, "spec": spec});
        Target::from_provider_config(config).credentials
    }

    #[test]
    fn a_set_may_use_only_a_secret_in_the_namespace_of_the_config() {
        let from = |source: &str, namespace: &str| {
            let secret = json!({"namespace": namespace, "name": "s", "key": "k"});
            credentials(&json!({"credentials": {"source": source, "secretRef": secret}}))
        };
        let own = Credentials::in_secret(Key::new("team", "s"), "k");
        assert_eq!(from("Secret", "team"), Ok(own));
        assert_eq!(from("Secret", "other"), Err(CredentialsError::NotOwnSecret));
        assert_eq!(from("InjectedIdentity", "team"), Ok(Credentials::Hub));
        assert_eq!(
            credentials(&json!({})),
            Err(CredentialsError::UndecodableSpec)
        );
    }
}
