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
use super::exec::{ExecPolicy, ExecRefusal};
use crate::client::{CertificateError, Endpoint, Login, ProxyVariables};
use crate::payload::digest;

pub struct VettedKubeconfig {
    pub endpoint: Arc<Endpoint>,
    pub login: Login,
    /// A digest of the address and CA. If it changes, there may be another cluster behind them.
    pub server: String,
    /// What is amiss and still works.
    pub warning: Option<&'static str>,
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
}

/// `namespace` is that of the kubeconfig's Secret, or empty if it is not from a Secret.
pub fn vet(
    bytes: &[u8],
    namespace: &str,
    policy: &ExecPolicy,
) -> Result<VettedKubeconfig, KubeconfigRefusal> {
    let selection = Kubeconfig::parse(bytes)?.select(None)?;
    refuse_files(&selection)?;
    let Selection { cluster, user, .. } = &selection;
    if user.auth_provider().is_some() {
        return Err(KubeconfigRefusal::AuthProvider);
    }
    let endpoint = selection.endpoint(&ProxyVariables::from_environment())?;
    let login = match user.exec() {
        Some(exec) => {
            let plugin = policy.permit(exec, cluster, namespace)?;
            Login::renewed(user.credentials()?, plugin)
        }
        None => Login::fixed(user.credentials()?),
    };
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
