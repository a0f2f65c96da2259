//! The kubeconfig format, as leniently as kubectl reads it. A field that is null or empty is absent.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::KubeconfigRefusal;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Kubeconfig {
    current_context: Text,
    contexts: Option<Vec<Named>>,
    clusters: Option<Vec<Named>>,
    users: Option<Vec<Named>>,
}

/// An entry of one of the three lists, which has the field of that list.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    name: Text,
    context: Option<Context>,
    cluster: Option<Cluster>,
    user: Option<User>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Context {
    cluster: Text,
    user: Text,
    namespace: Text,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Cluster {
    pub server: Text,
    pub tls_server_name: Text,
    pub insecure_skip_tls_verify: Option<bool>,
    pub certificate_authority: Text,
    pub certificate_authority_data: Text,
    pub proxy_url: Text,
    pub disable_compression: Option<bool>,
    pub extensions: Option<Vec<Extension>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Extension {
    pub name: Text,
    pub extension: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct User {
    pub client_certificate: Text,
    pub client_certificate_data: Text,
    pub client_key: Text,
    pub client_key_data: Text,
    pub token: Text,
    #[serde(rename = "tokenFile")]
    pub token_file: Text,
    pub username: Text,
    pub password: Text,
    #[serde(rename = "as")]
    pub as_name: Text,
    pub as_uid: Text,
    pub as_groups: Option<Vec<Text>>,
    pub as_user_extra: Option<BTreeMap<String, Option<Vec<Text>>>>,
    auth_provider: Option<AuthProvider>,
    exec: Option<Exec>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct AuthProvider {
    pub name: Text,
    pub config: Option<BTreeMap<String, Text>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Exec {
    pub api_version: Text,
    pub command: Text,
    pub args: Option<Vec<Text>>,
    pub env: Option<Vec<Variable>>,
    pub interactive_mode: Text,
    pub provide_cluster_info: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Variable {
    pub name: Text,
    pub value: Text,
}

/// The value of a field. It has no `Debug`, since it may be a credential.
#[derive(Clone, Default)]
pub struct Text(Option<String>);

impl Text {
    /// `None` if it is absent, null or empty.
    pub fn get(&self) -> Option<&str> {
        self.as_written().filter(|text| !text.is_empty())
    }

    pub fn or_empty(&self) -> &str {
        self.as_written().unwrap_or_default()
    }

    pub fn as_written(&self) -> Option<&str> {
        self.0.as_deref()
    }

    fn resolve_path(&mut self, directory: &Path) {
        if let Some(path) = self.get() {
            self.0 = Some(directory.join(path).to_string_lossy().into_owned());
        }
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Option::deserialize(deserializer).map(Self)
    }
}

impl Exec {
    /// The command without its folder.
    pub fn program(&self) -> &str {
        let name = self.command.or_empty().rsplit(['/', '\\']).next();
        name.unwrap_or_default().trim_end_matches(".exe")
    }

    pub fn arguments(&self) -> Vec<&str> {
        self.args.iter().flatten().map(Text::or_empty).collect()
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        let mut variables = self.env.iter().flatten();
        variables.find(|it| it.name.or_empty() == name)?.value.get()
    }
}

impl User {
    pub fn exec(&self) -> Option<&Exec> {
        self.exec
            .as_ref()
            .filter(|exec| exec.command.get().is_some())
    }

    pub fn auth_provider(&self) -> Option<&AuthProvider> {
        self.auth_provider
            .as_ref()
            .filter(|provider| provider.name.get().is_some())
    }
}

/// The text of a kubeconfig that has just this cluster and this user.
pub fn assemble(cluster: &Value, user: &Value) -> Vec<u8> {
    let kubeconfig = serde_json::json!({
        "current-context": "only",
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": cluster}],
        "users": [{"name": "only", "user": user}],
    });
    kubeconfig.to_string().into()
}

/// What one context of a kubeconfig refers to.
pub struct Selection {
    pub cluster: Cluster,
    pub cluster_name: Text,
    pub user: User,
    pub namespace: Text,
}

impl Kubeconfig {
    /// Several YAML documents are merged, as several files are.
    pub fn parse(bytes: &[u8]) -> Result<Self, KubeconfigRefusal> {
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        let options = serde_saphyr::options! {
            duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        };
        // The parser's message quotes the kubeconfig, so only its line is kept.
        let documents: Vec<Self> = serde_saphyr::from_multiple_with_options(&text, options)
            .map_err(|error| match error.location() {
                Some(location) => KubeconfigRefusal::InvalidLine {
                    line: location.line(),
                },
                None => KubeconfigRefusal::NotAKubeconfig,
            })?;
        Ok(documents.into_iter().fold(Self::default(), Self::merge))
    }

    /// Where both set something, or have an entry of one name, this one wins.
    #[must_use]
    pub fn merge(mut self, later: Self) -> Self {
        if self.current_context.get().is_none() {
            self.current_context = later.current_context;
        }
        for (entries, more) in [
            (&mut self.contexts, later.contexts),
            (&mut self.clusters, later.clusters),
            (&mut self.users, later.users),
        ] {
            entries
                .get_or_insert_default()
                .extend(more.into_iter().flatten());
        }
        self
    }

    /// Makes the relative paths in it start at `directory`, which is that of its file.
    pub fn resolve_paths(&mut self, directory: &Path) {
        let clusters = self.clusters.iter_mut().flatten();
        for cluster in clusters.filter_map(|named| named.cluster.as_mut()) {
            cluster.certificate_authority.resolve_path(directory);
        }
        let users = self.users.iter_mut().flatten();
        for user in users.filter_map(|named| named.user.as_mut()) {
            user.client_certificate.resolve_path(directory);
            user.client_key.resolve_path(directory);
            user.token_file.resolve_path(directory);
            // A bare name is looked up on the PATH.
            if let Some(exec) = &mut user.exec
                && exec.command.or_empty().contains(std::path::MAIN_SEPARATOR)
            {
                exec.command.resolve_path(directory);
            }
        }
    }

    pub fn has_clusters(&self) -> bool {
        self.clusters.iter().flatten().next().is_some()
    }

    /// Without a name, it selects the current context.
    pub fn select(self, name: Option<&str>) -> Result<Selection, KubeconfigRefusal> {
        let find = |entries: Option<Vec<Named>>, name: &str| {
            let mut entries = entries.into_iter().flatten();
            let found = entries.find(|entry| entry.name.or_empty() == name);
            found.unwrap_or_default()
        };
        let name = name.or(self.current_context.get());
        let name = name.ok_or(KubeconfigRefusal::NoCurrentContext)?;
        let context = find(self.contexts, name).context;
        let context = context.ok_or(KubeconfigRefusal::UnknownContext)?;
        let cluster = find(self.clusters, context.cluster.or_empty()).cluster;
        Ok(Selection {
            cluster: cluster.ok_or(KubeconfigRefusal::UnknownCluster)?,
            user: find(self.users, context.user.or_empty())
                .user
                .unwrap_or_default(),
            cluster_name: context.cluster,
            namespace: context.namespace,
        })
    }
}
