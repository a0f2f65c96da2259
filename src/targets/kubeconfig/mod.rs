//! Kubeconfigs: their format (`file`) and what it means (`fields`).
//!
//! A kubeconfig can name programs to run and files to read. The operator's own may (`own`). One that
//! a user of the hub has supplied is vetted here: its current context may name no file, and no
//! program that the operator has not allowed. No message quotes a value.

mod fields;
pub(super) mod file;
mod issuers;
mod own;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub(super) use self::fields::{InvalidToken, bearer_header};
use self::file::{Kubeconfig, Selection};
pub use self::own::OwnKubeconfig;
use super::cloud::{self, CloudLogin, LoadedIdentity, LoginRefusal};
use super::exec::{ExecPolicy, ExecRefusal, Plugin};
use super::policy::UntrustedNamespace;
use crate::client::{CertificateError, Client, Endpoint, IssuedCredentials, Login, ProxyVariables};
use crate::payload::digest;

pub struct VettedKubeconfig {
    pub endpoint: Arc<Endpoint>,
    pub login: Login,
    /// A digest of the address and CA. If it changes, there may be another cluster behind them.
    pub server: String,
    /// What is amiss and still works.
    pub warning: Option<&'static str>,
}

impl VettedKubeconfig {
    /// The server and the user of this client.
    pub fn of_hub(client: &Client) -> Self {
        let (endpoint, login) = client.way_in();
        Self {
            endpoint,
            login,
            server: String::new(),
            warning: None,
        }
    }

    pub fn with_token(self, token: &str) -> Result<Self, KubeconfigRefusal> {
        let login = Login::fixed(IssuedCredentials {
            authorization: bearer_header(token)?,
            ..IssuedCredentials::default()
        });
        Ok(Self { login, ..self })
    }
}

/// Why a kubeconfig is not used.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum KubeconfigRefusal {
    #[error("line {line} is not valid in a kubeconfig")]
    InvalidLine { line: u64 },
    #[error("it is not a kubeconfig")]
    NotAKubeconfig,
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
    #[error("{field} names a file that cannot be read: {cause}")]
    UnreadableFile { field: &'static str, cause: String },
    #[error("server is not an HTTPS or HTTP address")]
    InvalidServer,
    #[error("proxy-url is not an http, https or socks5 URL")]
    InvalidProxy,
    #[error("{field}-data is not base64")]
    NotBase64 { field: &'static str },
    #[error("certificate-authority-data has no certificate in PEM")]
    InvalidAuthority,
    #[error("client-key-data is missing beside the client certificate")]
    NoClientKey,
    #[error("as, as-uid, as-groups or as-user-extra has a control character in it")]
    InvalidImpersonation,
    #[error("auth-provider is not allowed")]
    AuthProvider,
    #[error(transparent)]
    Certificate(#[from] CertificateError),
    #[error(transparent)]
    Exec(#[from] ExecRefusal),
    #[error(transparent)]
    Token(#[from] InvalidToken),
    #[error(transparent)]
    Cloud(#[from] LoginRefusal),
    #[error(transparent)]
    Untrusted(#[from] UntrustedNamespace),
    #[error("{0}, or --allow-kubeconfig-exec names the command in exec")]
    CloudCommand(UntrustedNamespace),
}

/// Where a kubeconfig has come from, and so what it may do.
pub struct Vetting<'a> {
    /// That of its Secret, or empty if it is not from a Secret.
    pub namespace: &'a str,
    /// `None` if its `exec` is the operator's own, from the file of access providers.
    pub exec: Option<&'a ExecPolicy>,
    pub identity: Option<&'a LoadedIdentity>,
    /// Whether the daemon's own identity may be sent to its server.
    pub trust: Result<(), UntrustedNamespace>,
}

#[cfg(test)]
impl<'a> Vetting<'a> {
    pub fn of_tenant(namespace: &'a str, exec: &'a ExecPolicy) -> Self {
        Self {
            namespace,
            exec: Some(exec),
            identity: None,
            trust: Err(UntrustedNamespace(namespace.into())),
        }
    }
}

pub fn vet(bytes: &[u8], vetting: &Vetting<'_>) -> Result<VettedKubeconfig, KubeconfigRefusal> {
    let selection = Kubeconfig::parse(bytes)?.select(None)?;
    refuse_files(&selection)?;
    let cluster = &selection.cluster;
    if selection.user.auth_provider().is_some() && vetting.identity.is_none() {
        return Err(KubeconfigRefusal::AuthProvider);
    }
    let endpoint = selection.endpoint(&ProxyVariables::from_environment())?;
    let login = login(&selection, vetting)?;
    // Bindings store this digest, so it is made of the fields as they are written.
    let address = cluster.server_url();
    let parts = [
        Some(&*address),
        cluster.certificate_authority_data.as_written(),
    ];
    Ok(VettedKubeconfig {
        endpoint: Arc::new(endpoint),
        login,
        server: digest::of::<16>(parts.into_iter().flatten()),
        warning: cluster.warning(),
    })
}

fn login(selection: &Selection, vetting: &Vetting<'_>) -> Result<Login, KubeconfigRefusal> {
    let Selection { cluster, user, .. } = selection;
    if let Some(identity) = vetting.identity {
        // Even what it lacks would tell of the daemon's environment.
        if identity.type_ == cloud::IdentityType::AzureWorkloadIdentity {
            vetting.trust.clone()?;
        }
        let cloud = identity.login(selection)?;
        if cloud.is_the_daemons() {
            vetting.trust.clone()?;
        }
        let without_token = IssuedCredentials {
            authorization: None,
            ..user.credentials()?
        };
        return Ok(Login::renewed(without_token, cloud.into_issuer()));
    }
    let Some(exec) = user.exec() else {
        return Ok(Login::fixed(user.credentials()?));
    };
    let plugin = match vetting.exec {
        Some(policy) => policy.permit(exec, cluster, vetting.namespace),
        None => Ok(Plugin::of_access_provider(exec, cluster)),
    };
    match (plugin, vetting.trust.clone()) {
        (Ok(plugin), _) => Ok(Login::renewed(user.credentials()?, plugin)),
        (Err(_), Ok(())) if cloud::is_cloud_command(exec) => {
            let issuer = CloudLogin::of_command(exec)?.into_issuer();
            Ok(Login::renewed(user.credentials()?, issuer))
        }
        (Err(ExecRefusal::Command), Err(untrusted)) if cloud::is_cloud_command(exec) => {
            Err(KubeconfigRefusal::CloudCommand(untrusted))
        }
        (Err(refusal), _) => Err(refusal.into()),
    }
}

fn refuse_files(Selection { cluster, user, .. }: &Selection) -> Result<(), KubeconfigRefusal> {
    let authority = &cluster.certificate_authority;
    for (path, field, inline_field) in [
        (
            authority,
            "certificate-authority",
            "certificate-authority-data",
        ),
        (
            &user.client_certificate,
            "client-certificate",
            "client-certificate-data",
        ),
        (&user.client_key, "client-key", "client-key-data"),
        (&user.token_file, "tokenFile", "token"),
    ] {
        if path.get().is_some() {
            return Err(KubeconfigRefusal::NamesFile {
                field,
                inline_field,
            });
        }
    }
    Ok(())
}
