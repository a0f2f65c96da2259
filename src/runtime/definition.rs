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
    /// Picks the stored version, which needs no conversion webhook, or else the first that is served.
    pub fn new(crd: CustomResourceDefinition) -> Option<Self> {
        crd.status?
            .conditions?
            .iter()
            .find(|it| it.type_ == "Established" && it.status == "True")?;
        let converts = crd
            .spec
            .conversion
            .is_some_and(|conversion| conversion.strategy == "Webhook");
        let serves_unconverted =
            !converts && crd.spec.versions.iter().filter(|it| it.served).count() > 1;
        let version = crd
            .spec
            .versions
            .into_iter()
            .filter(|it| it.served)
            .min_by_key(|it| !it.storage)?;
        let kind = Kind {
            api_version: format!("{}/{}", crd.spec.group, version.name),
            name: crd.spec.names.kind,
            plural: crd.spec.names.plural,
            namespaced: crd.spec.scope == "Namespaced",
        };
        let schema = version
            .schema
            .and_then(|it| it.open_api_v3_schema)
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
        Ok(self
            .client(Priority::Urgent)
            .fetch(request)
            .await?
            .and_then(InstalledCrd::new))
    }
}
