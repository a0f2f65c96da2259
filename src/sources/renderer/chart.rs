//! What goes into the rendering of a chart, and what comes out. No `Debug` here shows a value.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::protocol::{as_base64, as_is_confidential};
use crate::api::outfitter::addon_release::ApiQuestions;
use crate::payload::Sensitivity;

/// The passwords, keys and certificates that a chart has made. Only the renderer reads them.
pub type Generated = BTreeMap<String, Value>;

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ChartRequest<'a> {
    #[serde(serialize_with = "as_base64")]
    pub archive: &'a [u8],
    /// YAML documents, which are merged in order as by `helm -f`.
    pub values: &'a [String],
    /// These apply to manifests, hooks and `crds/`.
    pub patches: &'a [Value],
    pub release: Release,
    /// The server's `gitVersion`. If it is empty, Helm's default applies.
    pub kube_version: &'a str,
    /// Each is `group/version` or `group/version/Kind`. The renderer adds the kinds in `crds/`.
    pub api_versions: &'a [String],
    /// Adds Helm's built-in list of APIs, as `helm template` does without a cluster.
    pub with_default_apis: bool,
    pub answers: &'a [LookupAnswer],
    /// From earlier renderings for the same cluster.
    pub generated: &'a Generated,
    /// What `now` gives.
    pub stored_at: Timestamp,
    /// The current time. It decides which certificates are due, and when new ones will be.
    pub clock: Timestamp,
    /// Errors are redacted if this is confidential, or if anything was generated or looked up.
    #[serde(rename = "confidential", serialize_with = "as_is_confidential")]
    pub sensitivity: Sensitivity,
}

/// What a chart sees as `.Release`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Release {
    pub name: String,
    pub namespace: String,
    pub is_install: bool,
    pub revision: u32,
}

/// The arguments of a call of `lookup`. Without a name, it asks for a list.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lookup {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LookupAnswer {
    pub lookup: Lookup,
    /// The object or the list, or `{}` if it was not found.
    pub answer: Value,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ChartInfo {
    pub name: String,
    pub version: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ChartOutput {
    /// The lookups that have no answer yet. A template that fails while one is open also ends
    /// here, since the answer may be what it lacked.
    Asks(Vec<Lookup>),
    Rendered(Box<RenderedChart>),
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RenderedChart {
    pub info: ChartInfo,
    /// One for each YAML document, hooks included, in the order of the files' names.
    pub templates: Vec<RenderedFile>,
    /// One for each YAML document in `crds/`.
    pub crds: Vec<RenderedFile>,
    /// For each API that the chart asked about, whether the request's `api_versions` has it. APIs
    /// that `crds/` or Helm's built-in list supply are left out, since no cluster can change those.
    /// `group/version/*` says that it may have read kinds which the request lacks.
    pub asked_apis: BTreeMap<String, bool>,
    /// Whether the chart may use the list of APIs in another way than through `Has`.
    pub uses_all_apis: bool,
    /// Whether the output may depend on `.Release.Revision` or `now`.
    pub uses_revision: bool,
    /// The lookups that this run used.
    pub lookups: Vec<Lookup>,
    /// All that this run used, old and new.
    pub generated: Generated,
    /// When the first certificate is due.
    pub renew_at: Option<Timestamp>,
}

impl RenderedChart {
    pub fn questions(&self) -> ApiQuestions {
        ApiQuestions {
            asked: self.asked_apis.keys().cloned().collect(),
            needs_all: self.uses_all_apis,
        }
    }
}

#[derive(Clone, PartialEq, Eq, Deserialize)]
pub struct RenderedFile {
    /// A path such as `demo/templates/service.yaml`. The documents of one file share it.
    pub name: String,
    pub text: String,
}

impl fmt::Debug for LookupAnswer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("LookupAnswer");
        fields.field("lookup", &self.lookup).finish_non_exhaustive()
    }
}

impl fmt::Debug for RenderedChart {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("RenderedChart");
        fields.field("info", &self.info).finish_non_exhaustive()
    }
}

impl fmt::Debug for RenderedFile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("RenderedFile");
        fields.field("name", &self.name).finish_non_exhaustive()
    }
}
