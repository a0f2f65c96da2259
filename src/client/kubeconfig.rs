//! Vetting a kubeconfig that came from a Secret.
//!
//! A kubeconfig can name programs to run and files to read, and the client library obeys it. So only the
//! current context's cluster and user are kept, and only if they name neither. No message quotes a value.

use kube::config::{AuthInfo, Cluster, Kubeconfig, KubeconfigError};
use secrecy::ExposeSecret;

use super::exec::{ExecPolicy, Plugin};
use crate::payload::digest;

const MAX_SERVER_BYTES: usize = 2048;

pub struct Vetted {
    /// Runs no program and reads no file.
    pub config: kube::Config,
    /// An allowed program that supplies the credentials.
    pub plugin: Option<Plugin>,
    /// A digest of the address and CA, which changes when the cluster behind them may have.
    pub server: String,
}

pub fn vet(bytes: &[u8], namespace: &str, policy: &ExecPolicy) -> Result<Vetted, String> {
    let mut kubeconfig = Kubeconfig::from_yaml(&encoding_rs::UTF_8.decode(bytes).0)
        .map_err(|error| describe(&error))?;
    let (cluster, user) = narrow(&mut kubeconfig)?;
    refuse_paths(cluster, user.as_deref())?;
    cluster.server = Some(server_url(cluster.server.as_deref().unwrap_or_default())?);
    let server = digest::of::<16>(
        [&cluster.server, &cluster.certificate_authority_data]
            .into_iter()
            .flatten(),
    );
    let mut plugin = None;
    if let Some(user) = user {
        if user.auth_provider.is_some() {
            return Err("auth-provider is not allowed".into());
        }
        plugin = user
            .exec
            .take()
            .map(|exec| policy.permit(&exec, cluster, namespace))
            .transpose()?;
        user.token = user
            .token
            .take()
            .map(|token| bearer(token.expose_secret()))
            .transpose()?
            .flatten();
    }
    Ok(Vetted {
        config: kubeconfig.try_into().map_err(|error| describe(&error))?,
        plugin,
        server,
    })
}

/// A token that fits a header; the library panics on any other.
pub fn bearer(token: &str) -> Result<Option<secrecy::SecretString>, String> {
    match token.trim() {
        "" => Ok(None),
        token if token.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(Some(token.into())),
        _ => Err("the token has a space or a line break in it".into()),
    }
}

/// Drops everything that the current context does not use.
fn narrow(kubeconfig: &mut Kubeconfig) -> Result<(&mut Cluster, Option<&mut AuthInfo>), String> {
    let Kubeconfig {
        current_context,
        contexts,
        clusters,
        auth_infos,
        ..
    } = kubeconfig;
    let current = current_context
        .as_deref()
        .filter(|name| !name.is_empty())
        .ok_or("current-context is not set")?;
    keep_first(contexts, |it| it.name == current);
    let context = contexts
        .first()
        .and_then(|it| it.context.as_ref())
        .ok_or("current-context names no context")?;
    keep_first(clusters, |it| it.name == context.cluster);
    keep_first(auth_infos, |it| Some(&it.name) == context.user.as_ref());
    let cluster = clusters
        .first_mut()
        .and_then(|it| it.cluster.as_mut())
        .ok_or("its context names no cluster")?;
    Ok((
        cluster,
        auth_infos.first_mut().and_then(|it| it.auth_info.as_mut()),
    ))
}

fn keep_first<T>(items: &mut Vec<T>, wanted: impl FnMut(&T) -> bool) {
    items.retain(wanted);
    items.truncate(1);
}

fn refuse_paths(cluster: &Cluster, user: Option<&AuthInfo>) -> Result<(), String> {
    let paths = [
        (
            "certificate-authority",
            "certificate-authority-data",
            cluster.certificate_authority.as_ref(),
        ),
        (
            "client-certificate",
            "client-certificate-data",
            user.and_then(|it| it.client_certificate.as_ref()),
        ),
        (
            "client-key",
            "client-key-data",
            user.and_then(|it| it.client_key.as_ref()),
        ),
        (
            "tokenFile",
            "token",
            user.and_then(|it| it.token_file.as_ref()),
        ),
    ];
    match paths.into_iter().find(|(_, _, path)| path.is_some()) {
        Some((field, inline, _)) => Err(format!(
            "{field} names a file, which is not allowed; use {inline}"
        )),
        None => Ok(()),
    }
}

fn server_url(server: &str) -> Result<String, String> {
    let url = if server.contains("://") {
        server.trim().to_owned()
    } else {
        format!("https://{}", server.trim())
    };
    let valid = url
        .parse::<http::Uri>()
        .is_ok_and(|uri| matches!(uri.scheme_str(), Some("https" | "http")));
    if valid && url.len() <= MAX_SERVER_BYTES {
        Ok(url)
    } else {
        Err("server is not an HTTPS or HTTP address".into())
    }
}

fn describe(error: &KubeconfigError) -> String {
    match error {
        KubeconfigError::Parse(error) => match error.location() {
            Some(location) => format!("line {} is not valid in a kubeconfig", location.line()),
            None => "it is not a kubeconfig".into(),
        },
        KubeconfigError::ParseProxyUrl(_) => "proxy-url is not a URL".into(),
        KubeconfigError::LoadCertificateAuthority(_) | KubeconfigError::ParseCertificates(_) => {
            "certificate-authority-data is not base64 of PEM".into()
        }
        _ => "it is not a complete kubeconfig".into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn vetted(mut cluster: Value, user: &Value) -> Result<Vetted, String> {
        cluster
            .as_object_mut()
            .unwrap()
            .entry("server")
            .or_insert("https://127.0.0.1:1".into());
        let text = json!({
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": cluster}],
            "users": [{"name": "unused", "user": {"tokenFile": "/HUSH"}}, {"name": "a", "user": user}],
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
            let error = vetted(cluster, &user).err().unwrap();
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
