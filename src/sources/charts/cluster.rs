//! What a chart may ask of a cluster: its version, its APIs, and objects by `lookup`.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResourceList};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::ChartError;
use crate::api::outfitter::addon_release::ApiQuestions;
use crate::api::{Account, Key};
use crate::client::watch::Detail;
use crate::client::{Request, RequestError, Session};
use crate::payload::digest;
use crate::sources::renderer::Lookup;

/// For a `lookup` without a name.
const MAX_LISTED: usize = 5000;
/// The answer for an aggregated API whose server is down.
const SERVICE_UNAVAILABLE: u16 = 503;

#[derive(Clone, Copy)]
pub enum ChartCluster<'a> {
    Live(&'a LiveCluster),
    /// A cluster as the user describes it. It has no objects, and Helm's default APIs.
    Described {
        kube_version: &'a str,
        api_versions: &'a [String],
    },
}

/// A cluster during one pass, in which its version and APIs are read at most once.
pub struct LiveCluster {
    pub(super) session: Session,
    known: Arc<Discovered>,
}

#[derive(Default)]
struct Discovered {
    basics: OnceCell<Basics>,
    /// The kinds of each API version that has been asked about.
    kinds: Mutex<BTreeMap<String, Vec<String>>>,
}

struct Basics {
    kube_version: String,
    api_versions: Vec<String>,
}

/// A cluster's version and APIs, as far as some questions need them.
pub(super) struct Capabilities {
    pub kube_version: String,
    pub apis: Vec<String>,
    /// The API versions that the cluster has, and whose kinds are not among the `apis`.
    unread: Vec<String>,
    /// Likewise, because their server is down. A chart that names one of them asks for its kinds.
    unavailable: Vec<String>,
}

impl ApiQuestions {
    fn name_a_kind_of(&self, api_version: &str) -> bool {
        let is_about_it = |api: &String| api.rsplit_once('/').is_some_and(|it| it.0 == api_version);
        self.asked.iter().any(is_about_it)
    }

    fn need_kinds_of(&self, api_version: &str) -> bool {
        self.needs_all || self.name_a_kind_of(api_version)
    }
}

impl Capabilities {
    pub fn suffice_for(&self, questions: &ApiQuestions) -> bool {
        !self.unread.iter().any(|it| questions.need_kinds_of(it))
            && !(self.unavailable.iter()).any(|it| questions.name_a_kind_of(it))
    }

    /// Equal for clusters that have the same version and give the same answers.
    pub fn digest(&self, questions: &ApiQuestions) -> String {
        let is_asked = |api: &&String| questions.needs_all || questions.asked.contains(*api);
        let served = self.apis.iter().filter(is_asked);
        digest::of::<32>([&self.kube_version].into_iter().chain(served))
    }
}

impl ChartCluster<'_> {
    /// A digest of the cluster's version, and of its answers to the `questions`.
    pub async fn answer(self, questions: &ApiQuestions) -> Result<String, ChartError> {
        Ok(self.capabilities(questions).await?.digest(questions))
    }

    pub(super) async fn capabilities(
        self,
        questions: &ApiQuestions,
    ) -> Result<Capabilities, ChartError> {
        match self {
            Self::Live(cluster) => cluster.capabilities(questions).await,
            Self::Described {
                kube_version,
                api_versions,
            } => Ok(Capabilities {
                kube_version: kube_version.into(),
                apis: api_versions.into(),
                unread: Vec::new(),
                unavailable: Vec::new(),
            }),
        }
    }

    /// The object or the list, or `{}` if there is none.
    pub(super) async fn look_up(self, lookup: &Lookup) -> Result<Value, ChartError> {
        let Self::Live(cluster) = self else {
            return Ok(json!({}));
        };
        // The name may come from a Secret.
        let what = format!("the {} that the chart looks up", lookup.kind);
        let found = cluster.look_up(lookup).await;
        Ok(found
            .map_err(ChartError::reading(&what))?
            .unwrap_or(json!({})))
    }
}

impl LiveCluster {
    pub fn new(session: &Session) -> Self {
        Self {
            session: session.acting_as(None),
            known: Arc::default(),
        }
    }

    /// The same cluster, for a set that reads objects as this account.
    #[must_use]
    pub fn acting_as(&self, account: Option<&Account>) -> Self {
        Self {
            session: self.session.acting_as(account),
            known: Arc::clone(&self.known),
        }
    }

    async fn capabilities(&self, questions: &ApiQuestions) -> Result<Capabilities, ChartError> {
        let basics = self
            .known
            .basics
            .get_or_try_init(|| self.read_basics())
            .await;
        let basics = basics.map_err(ChartError::reading("the cluster's version and APIs"))?;
        let (needed, unread): (Vec<_>, Vec<_>) = (basics.api_versions.iter().cloned())
            .partition(|api_version| questions.need_kinds_of(api_version));
        let kinds = join_all(needed.iter().map(|it| self.kinds_of(it))).await;
        let mut apis = basics.api_versions.clone();
        let mut unavailable = Vec::new();
        for (api_version, kinds) in needed.into_iter().zip(kinds) {
            match kinds {
                Err(ChartError::Cluster { error, .. })
                    if error.code() == Some(SERVICE_UNAVAILABLE)
                        && !questions.name_a_kind_of(&api_version) =>
                {
                    unavailable.push(api_version);
                }
                kinds => apis.extend(kinds?),
            }
        }
        apis.sort();
        apis.dedup();
        Ok(Capabilities {
            kube_version: basics.kube_version.clone(),
            apis,
            unread,
            unavailable,
        })
    }

    async fn read_basics(&self) -> Result<Basics, RequestError> {
        let client = &self.session.client;
        let (version, groups) = tokio::try_join!(
            client.send(Request::version()),
            client.send(Request::groups())
        )?;
        let version: Value = version.decode()?;
        let groups = groups.decode::<APIGroupList>()?.groups.into_iter();
        let named = groups.flat_map(|group| group.versions);
        Ok(Basics {
            kube_version: version["gitVersion"].as_str().unwrap_or_default().into(),
            api_versions: named
                .map(|it| it.group_version)
                .chain(["v1".into()])
                .collect(),
        })
    }

    /// Each as `group/version/Kind`.
    async fn kinds_of(&self, api_version: &str) -> Result<Vec<String>, ChartError> {
        if let Some(known) = self.known.kinds.lock().get(api_version) {
            return Ok(known.clone());
        }
        let served = self.session.client.fetch(Request::discover(api_version));
        let served: Option<APIResourceList> =
            (served.await).map_err(ChartError::reading(&format!("the kinds of {api_version}")))?;
        let resources = served.into_iter().flat_map(|served| served.resources);
        let kinds: Vec<_> = resources
            .map(|it| format!("{api_version}/{}", it.kind))
            .collect();
        self.known
            .kinds
            .lock()
            .insert(api_version.into(), kinds.clone());
        Ok(kinds)
    }

    async fn look_up(&self, lookup: &Lookup) -> Result<Option<Value>, RequestError> {
        let Some(kind) = self.session.kind(&lookup.api_version, &lookup.kind).await? else {
            return Ok(None);
        };
        let client = &self.session.client;
        if lookup.name.is_empty() {
            let listed = client.list(&kind, &lookup.namespace, "", Detail::Whole, MAX_LISTED);
            let mut items = Vec::new();
            for item in listed.await? {
                items.push(as_answer(item.decode()?, lookup));
            }
            let list_kind = format!("{}List", lookup.kind);
            return Ok(Some(json!({
                "apiVersion": lookup.api_version, "kind": list_kind, "metadata": {}, "items": items,
            })));
        }
        if kind.namespaced && lookup.namespace.is_empty() {
            return Ok(None);
        }
        let key = Key::new(&lookup.namespace, &lookup.name);
        let found = client.fetch(Request::get(&kind, &key)).await?;
        Ok(found.map(|object| as_answer(object, lookup)))
    }
}

/// The items of a list come without their kind. Field managers would only fill the record.
fn as_answer(mut object: serde_json::Map<String, Value>, lookup: &Lookup) -> Value {
    object.insert("apiVersion".into(), lookup.api_version.as_str().into());
    object.insert("kind".into(), lookup.kind.as_str().into());
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.remove("managedFields");
    }
    object.into()
}
