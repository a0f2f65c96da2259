//! Vetting a kubeconfig that a user of the hub has supplied.
//!
//! A kubeconfig can name programs to run and files to read, and the client library obeys it. So
//! only the current context's cluster and user are kept, and only if they name no file and no
//! program that the operator has not allowed. No message quotes a value.

use kube::config::{AuthInfo, Cluster, Kubeconfig, KubeconfigError};
use secrecy::{ExposeSecret, SecretString};

use super::exec::{ExecPolicy, ExecRefusal, Plugin};
use crate::payload::digest;

const MAX_SERVER_BYTES: usize = 2048;

pub struct VettedKubeconfig {
    /// Runs no program and reads no file.
    pub config: kube::Config,
    /// An allowed program that supplies the credentials.
    pub plugin: Option<Plugin>,
    /// A digest of the address and CA. If it changes, there may be another cluster behind them.
    pub server: String,
}

/// Why a kubeconfig is not used.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum KubeconfigRefusal {
    #[error("line {line} is not valid in a kubeconfig")]
    InvalidLine { line: u64 },
    #[error("it is not a kubeconfig")]
    NotAKubeconfig,
    #[error("it is not a complete kubeconfig")]
    Incomplete,
    #[error("current-context is not set")]
    NoCurrentContext,
    #[error("current-context names no context")]
    UnknownContext,
    #[error("its context names no cluster")]
    UnknownCluster,
    #[error("{field} names a file, which is not allowed; use {inline_field}")]
    NamesFile {
        field: &'static str,
        inline_field: &'static str,
    },
    #[error("server is not an HTTPS or HTTP address")]
    InvalidServer,
    #[error("proxy-url is not a URL")]
    InvalidProxy,
    #[error("certificate-authority-data is not base64 of PEM")]
    InvalidAuthority,
    #[error("auth-provider is not allowed")]
    AuthProvider,
    #[error(transparent)]
    Exec(#[from] ExecRefusal),
    #[error(transparent)]
    Token(#[from] InvalidToken),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("the token has a space or a line break in it")]
pub struct InvalidToken;

/// The library's own messages quote the kubeconfig, so only the kind of error is kept.
impl From<KubeconfigError> for KubeconfigRefusal {
    fn from(error: KubeconfigError) -> Self {
        match error {
            KubeconfigError::Parse(error) => match error.location() {
                Some(location) => Self::InvalidLine {
                    line: location.line(),
                },
                None => Self::NotAKubeconfig,
            },
            KubeconfigError::ParseProxyUrl(_) => Self::InvalidProxy,
            KubeconfigError::LoadCertificateAuthority(_)
            | KubeconfigError::ParseCertificates(_) => Self::InvalidAuthority,
            _ => Self::Incomplete,
        }
    }
}

/// `namespace` is that of the kubeconfig's Secret, or empty if it is not from a Secret.
pub fn vet(
    bytes: &[u8],
    namespace: &str,
    policy: &ExecPolicy,
) -> Result<VettedKubeconfig, KubeconfigRefusal> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let mut kubeconfig = Kubeconfig::from_yaml(&text)?;
    let (cluster, user) = keep_current_context(&mut kubeconfig)?;
    refuse_files(cluster, user.as_deref())?;
    cluster.server = Some(server_url(cluster.server.as_deref().unwrap_or_default())?);
    let address_and_authority = [&cluster.server, &cluster.certificate_authority_data];
    let server = digest::of::<16>(address_and_authority.into_iter().flatten());

    let mut plugin = None;
    if let Some(user) = user {
        if user.auth_provider.is_some() {
            return Err(KubeconfigRefusal::AuthProvider);
        }
        // It is taken out of the kubeconfig, so that the library never runs it.
        if let Some(exec) = user.exec.take() {
            plugin = Some(policy.permit(&exec, cluster, namespace)?);
        }
        if let Some(token) = user.token.take() {
            user.token = bearer_token(token.expose_secret())?;
        }
    }
    Ok(VettedKubeconfig {
        config: kubeconfig.try_into()?,
        plugin,
        server,
    })
}

/// Trims a token, and checks that it fits a header, since the library panics on one that does not.
/// `None` if it is empty.
pub fn bearer_token(token: &str) -> Result<Option<SecretString>, InvalidToken> {
    match token.trim() {
        "" => Ok(None),
        token if token.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(Some(token.into())),
        _ => Err(InvalidToken),
    }
}

/// Drops everything that the current context does not use, and returns its cluster and user.
fn keep_current_context(
    kubeconfig: &mut Kubeconfig,
) -> Result<(&mut Cluster, Option<&mut AuthInfo>), KubeconfigRefusal> {
    let current = kubeconfig.current_context.as_deref().unwrap_or_default();
    if current.is_empty() {
        return Err(KubeconfigRefusal::NoCurrentContext);
    }
    let context = keep_first(&mut kubeconfig.contexts, |named| named.name == current)
        .and_then(|named| named.context.as_ref())
        .ok_or(KubeconfigRefusal::UnknownContext)?;
    let cluster = keep_first(&mut kubeconfig.clusters, |named| {
        named.name == context.cluster
    })
    .and_then(|named| named.cluster.as_mut())
    .ok_or(KubeconfigRefusal::UnknownCluster)?;
    let user = keep_first(&mut kubeconfig.auth_infos, |named| {
        Some(&named.name) == context.user.as_ref()
    });
    Ok((cluster, user.and_then(|named| named.auth_info.as_mut())))
}

/// Drops all items but the first that is wanted, and returns that one.
fn keep_first<T>(items: &mut Vec<T>, is_wanted: impl FnMut(&T) -> bool) -> Option<&mut T> {
    items.retain(is_wanted);
    items.truncate(1);
    items.first_mut()
}

fn refuse_files(cluster: &Cluster, user: Option<&AuthInfo>) -> Result<(), KubeconfigRefusal> {
    let refuse = |field, inline_field| {
        Err(KubeconfigRefusal::NamesFile {
            field,
            inline_field,
        })
    };
    if cluster.certificate_authority.is_some() {
        return refuse("certificate-authority", "certificate-authority-data");
    }
    let Some(user) = user else {
        return Ok(());
    };
    if user.client_certificate.is_some() {
        return refuse("client-certificate", "client-certificate-data");
    }
    if user.client_key.is_some() {
        return refuse("client-key", "client-key-data");
    }
    if user.token_file.is_some() {
        return refuse("tokenFile", "token");
    }
    Ok(())
}

/// An address without a scheme means HTTPS.
fn server_url(server: &str) -> Result<String, KubeconfigRefusal> {
    let url = if server.contains("://") {
        server.trim().to_owned()
    } else {
        format!("https://{}", server.trim())
    };
    let is_http = url
        .parse::<http::Uri>()
        .is_ok_and(|uri| matches!(uri.scheme_str(), Some("https" | "http")));
    if !is_http || url.len() > MAX_SERVER_BYTES {
        return Err(KubeconfigRefusal::InvalidServer);
    }
    Ok(url)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn vetted(mut cluster: Value, user: &Value) -> Result<VettedKubeconfig, KubeconfigRefusal> {
        cluster
            .as_object_mut()
            .unwrap()
            .entry("server")
            .or_insert("https://127.0.0.1:1".into());
        let text = json!({
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": cluster}],
            "users": [
                {"name": "unused", "user": {"tokenFile": "/HUSH"}},
                {"name": "a", "user": user},
            ],
        });
        vet(text.to_string().as_bytes(), "team", &ExecPolicy::default())
    }

    #[test]
    fn a_program_or_a_file_is_refused_by_the_name_of_its_field() {
        for (field, cluster, user) in [
            (
                "certificate-authority",
                json!({"certificate-authority": "/HUSH"}),
                json!({}),
            ),
            (
                "client-certificate",
                json!({}),
                json!({"client-certificate": "/HUSH"}),
            ),
            ("client-key", json!({}), json!({"client-key": "/HUSH"})),
            (
                "tokenFile",
                json!({}),
                json!({"tokenFile": "/HUSH", "token": "HUSH"}),
            ),
            (
                "auth-provider",
                json!({}),
                json!({"auth-provider": {"name": "gcp", "config": {"cmd-path": "/HUSH"}}}),
            ),
            ("exec", json!({}), json!({"exec": {"command": "HUSH"}})),
            ("the token", json!({}), json!({"token": "HUSH\nHUSH"})),
            ("server", json!({"server": "file:///HUSH"}), json!({})),
            (
                "certificate-authority-data",
                json!({"certificate-authority-data": "HUSH!"}),
                json!({}),
            ),
            (
                "line 1",
                json!({"insecure-skip-tls-verify": "HUSH"}),
                json!({}),
            ),
        ] {
            let error = vetted(cluster, &user).err().unwrap().to_string();
            assert!(
                error.starts_with(&format!("{field} ")) && !error.contains("HUSH"),
                "{field}: {error}"
            );
        }
    }

    #[test]
    fn what_people_type_is_understood() {
        let config = vetted(
            json!({"server": "127.0.0.1:6443"}),
            &json!({"token": "abc\n"}),
        )
        .unwrap()
        .config;
        assert_eq!(config.cluster_url, "https://127.0.0.1:6443/");
        assert_eq!(config.auth_info.token.unwrap().expose_secret(), "abc");
    }

    #[test]
    fn new_credentials_are_no_new_server() {
        let server = |url: &str, token: &str| {
            vetted(json!({"server": url}), &json!({"token": token}))
                .unwrap()
                .server
        };
        assert_eq!(
            server("https://127.0.0.1:1", "a"),
            server("https://127.0.0.1:1", "b")
        );
        assert_ne!(
            server("https://127.0.0.1:1", "a"),
            server("https://127.0.0.1:2", "a")
        );
    }
}
