//! The operator's own kubeconfig, which leads to the hub. It is found as kubectl finds it, and may
//! name any file and any plugin.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::KubeconfigRefusal;
use super::file::{Kubeconfig, Selection};
use super::issuers::{AuthProvider, TokenFile};
use crate::client::{Endpoint, IssuedCredentials, Login, ProxyVariables, Trust};
use crate::targets::exec::Plugin;

pub struct OwnKubeconfig {
    pub endpoint: Endpoint,
    pub login: Login,
    /// The context's namespace, or the Pod's.
    pub namespace: String,
    /// What is amiss and still works.
    pub warning: Option<&'static str>,
}

#[derive(Debug, thiserror::Error)]
pub enum OwnKubeconfigError {
    #[error("cannot read the kubeconfig {}: {error}", .path.display())]
    Unreadable {
        path: PathBuf,
        error: std::io::Error,
    },
    #[error("the kubeconfig {} is not valid YAML of that kind: {refusal}", .path.display())]
    Malformed {
        path: PathBuf,
        refusal: KubeconfigRefusal,
    },
    #[error("neither $KUBECONFIG nor ~/.kube/config gives a kubeconfig with a cluster")]
    NotFound,
    #[error("{0}, and this is no Pod with a service account; pass --kubeconfig")]
    NoPodEither(Box<Self>),
    #[error("the kubeconfig has no context {name}")]
    UnknownContext { name: String },
    #[error("cannot use the management cluster's kubeconfig: {0}")]
    Refused(KubeconfigRefusal),
}

impl OwnKubeconfig {
    /// Without a `path`, it reads the files of `$KUBECONFIG` or else `~/.kube/config`. If that gives
    /// nothing and no `context` is asked for, the Pod's service account is used.
    pub fn load(path: Option<&Path>, context: Option<&str>) -> Result<Self, OwnKubeconfigError> {
        use OwnKubeconfigError::{NoPodEither, NotFound, Refused, UnknownContext, Unreadable};
        let kubeconfig = match path.map_or_else(|| read_all(&usual_paths()), read) {
            Err(error @ (NotFound | Unreadable { .. })) if path.is_none() && context.is_none() => {
                return Self::of_pod().ok_or_else(|| NoPodEither(Box::new(error)));
            }
            read => read?,
        };
        let selection = match (kubeconfig.select(context), context) {
            (Err(KubeconfigRefusal::UnknownContext), Some(name)) => {
                return Err(UnknownContext { name: name.into() });
            }
            (selected, _) => selected.map_err(Refused)?,
        };
        Self::of_selection(&selection).map_err(Refused)
    }

    fn of_selection(selection: &Selection) -> Result<Self, KubeconfigRefusal> {
        let Selection { cluster, user, .. } = selection;
        let mut fixed = user.credentials()?;
        let login = if let Some(provider) = user.auth_provider() {
            fixed.authorization = None;
            Login::renewed(fixed, AuthProvider::new(provider))
        } else if let Some(path) = user.token_file.get() {
            let file = TokenFile::new(path.into(), fixed.authorization.take());
            Login::renewed(fixed, file)
        } else if let Some(exec) = user.exec() {
            Login::renewed(fixed, Plugin::of_operator(exec, cluster))
        } else {
            Login::fixed(fixed)
        };
        Ok(Self {
            endpoint: selection.endpoint(&ProxyVariables::from_environment())?,
            login,
            namespace: selection.namespace.get().unwrap_or("default").into(),
            warning: cluster.warning(),
        })
    }

    /// The server is reached directly, since a proxy for the workload clusters would not know its
    /// Service. The token and the CA are read again when the kubelet has replaced them.
    fn of_pod() -> Option<Self> {
        let config = kube::Config::incluster().ok()?;
        let token = TokenFile::new(config.auth_info.token_file?.into(), None);
        Some(Self {
            endpoint: Endpoint {
                trust: Trust::File(config.root_cert_file?),
                ..Endpoint::new(config.cluster_url)
            },
            login: Login::renewed(IssuedCredentials::default(), token),
            namespace: config.default_namespace.trim().into(),
            warning: None,
        })
    }
}

fn usual_paths() -> Vec<PathBuf> {
    match std::env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty()) {
        Some(paths) => std::env::split_paths(&paths).collect(),
        None => Vec::from_iter(std::env::home_dir().map(|home| home.join(".kube/config"))),
    }
}

/// Merges the files that exist.
fn read_all(paths: &[PathBuf]) -> Result<Kubeconfig, OwnKubeconfigError> {
    let mut merged = Kubeconfig::default();
    for path in paths {
        match read(path) {
            Err(OwnKubeconfigError::Unreadable { error, .. })
                if error.kind() == ErrorKind::NotFound => {}
            read => merged = merged.merge(read?),
        }
    }
    if !merged.has_clusters() {
        return Err(OwnKubeconfigError::NotFound);
    }
    Ok(merged)
}

fn read(path: &Path) -> Result<Kubeconfig, OwnKubeconfigError> {
    let bytes = std::fs::read(path).map_err(|error| OwnKubeconfigError::Unreadable {
        path: path.into(),
        error,
    })?;
    let parsed = Kubeconfig::parse(&bytes);
    let mut kubeconfig = parsed.map_err(|refusal| OwnKubeconfigError::Malformed {
        path: path.into(),
        refusal,
    })?;
    kubeconfig.resolve_paths(path.parent().unwrap_or(Path::new("")));
    Ok(kubeconfig)
}
