//! What a CRD on the hub says about how its kind is served.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps,
};

use super::{Hub, Priority};
use crate::api::{Key, Kind, builtin};
use crate::client::{Request, RequestError};

/// An established CRD, seen through one of its versions.
pub struct InstalledCrd {
    pub kind: Kind,
    pub metadata: kube::core::ObjectMeta,
    /// Other versions are served too, with no webhook to convert them.
    pub serves_unconverted: bool,
    schema: JSONSchemaProps,
}

impl InstalledCrd {
    /// Picks the stored version, which needs no conversion webhook, or else the first that is
    /// served. `None` if the CRD is not established, or serves no version.
    pub fn new(crd: CustomResourceDefinition) -> Option<Self> {
        let conditions = crd.status?.conditions?;
        let is_established = conditions
            .iter()
            .any(|condition| condition.type_ == "Established" && condition.status == "True");
        if !is_established {
            return None;
        }
        let conversion = crd.spec.conversion;
        let converts = conversion.is_some_and(|conversion| conversion.strategy == "Webhook");
        let mut served = crd.spec.versions;
        served.retain(|version| version.served);
        let serves_unconverted = !converts && served.len() > 1;
        let stored = served.iter().position(|version| version.storage);
        let version = served.into_iter().nth(stored.unwrap_or(0))?;
        let kind = Kind {
            api_version: format!("{}/{}", crd.spec.group, version.name),
            name: crd.spec.names.kind,
            plural: crd.spec.names.plural,
            namespaced: crd.spec.scope == "Namespaced",
        };
        let schema = version
            .schema
            .and_then(|validation| validation.open_api_v3_schema)
            .unwrap_or_default();
        Some(Self {
            kind,
            metadata: crd.metadata,
            serves_unconverted,
            schema,
        })
    }

    /// Whether the schema has this field. The server silently drops any that it lacks.
    pub fn has_field(&self, path: &[&str]) -> bool {
        path.iter()
            .try_fold(&self.schema, |schema, name| {
                schema.properties.as_ref()?.get(*name)
            })
            .is_some()
    }
}

impl Hub {
    /// The CRD of this name, if it is installed and established.
    pub async fn definition(&self, name: &str) -> Result<Option<InstalledCrd>, RequestError> {
        let request = Request::get(&builtin::CRD, &Key::cluster_scoped(name));
        let crd = self.client(Priority::Urgent).fetch(request).await?;
        Ok(crd.and_then(InstalledCrd::new))
    }
}
