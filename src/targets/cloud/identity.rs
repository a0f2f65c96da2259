//! A provider config's `spec.identity`.

use serde_json::Value;

use super::aws::EksLogin;
use super::azure::AzureSettings;
use super::exchange::field;
use super::google::GoogleLogin;
use super::upbound::UpboundLogin;
use super::{CloudLogin, LoginRefusal, TokenSource};
use crate::targets::kubeconfig::file::{Exec, Selection};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IdentityType {
    Google,
    AzureServicePrincipal,
    AzureWorkloadIdentity,
    Aws,
    Upbound,
}

impl IdentityType {
    pub fn parse(name: &str) -> Option<Self> {
        Some(match name {
            "GoogleApplicationCredentials" => Self::Google,
            "AzureServicePrincipalCredentials" => Self::AzureServicePrincipal,
            "AzureWorkloadIdentityCredentials" => Self::AzureWorkloadIdentity,
            "AWSWebIdentityCredentials" => Self::Aws,
            "UpboundTokens" => Self::Upbound,
            _ => return None,
        })
    }
}

pub struct LoadedIdentity {
    pub type_: IdentityType,
    /// `None` for `InjectedIdentity`.
    pub content: Option<Vec<u8>>,
}

impl LoadedIdentity {
    /// Some types take a name from the kubeconfig, whose `exec` is read and never run.
    pub fn login(&self, kubeconfig: &Selection) -> Result<CloudLogin, LoginRefusal> {
        use IdentityType::{Aws, AzureServicePrincipal, AzureWorkloadIdentity, Google, Upbound};
        let text = (self.content.as_ref()).map(|bytes| encoding_rs::UTF_8.decode(bytes).0);
        let exec = kubeconfig.user.exec();
        let source = match (self.type_, text.as_deref().map(str::trim)) {
            (Aws, None) => {
                let name = kubeconfig.cluster_name.or_empty();
                return EksLogin::new(name, None, None).map(CloudLogin::Eks);
            }
            (Aws, Some(_)) => {
                let what = "for AWS, a source other than InjectedIdentity";
                return Err(LoginRefusal::Unsupported(what));
            }
            (_, Some("")) => return Err(LoginRefusal::Lacks("content: the identity is empty")),
            (Google, None) => TokenSource::Google(GoogleLogin::Injected),
            (Google, Some(text)) => TokenSource::Google(GoogleLogin::parse(text)?),
            (_, None) => {
                let what = "for Azure and Upbound, the source InjectedIdentity";
                return Err(LoginRefusal::Unsupported(what));
            }
            (AzureServicePrincipal, Some(text)) => {
                TokenSource::Azure(azure_settings(text, exec)?.service_principal()?)
            }
            (AzureWorkloadIdentity, Some(text)) => {
                let settings = azure_settings(text, exec)?.or_the_daemons();
                TokenSource::Azure(settings.workload_identity()?)
            }
            (Upbound, Some(token)) => TokenSource::Upbound(UpboundLogin::new(token, exec)?),
        };
        Ok(CloudLogin::Token(source))
    }
}

fn azure_settings(text: &str, exec: Option<&Exec>) -> Result<AzureSettings, LoginRefusal> {
    let json: Value = serde_json::from_str(text).map_err(|_| LoginRefusal::NotJson)?;
    if field(&json, "clientCertificate").is_some() {
        return Err(LoginRefusal::Unsupported("clientCertificate"));
    }
    let arguments = exec.map(Exec::arguments).unwrap_or_default();
    let server_id = arguments.iter().enumerate().find_map(|(index, word)| {
        match word.strip_prefix("--server-id")? {
            "" => arguments.get(index + 1).copied(),
            joined => joined.strip_prefix('='),
        }
    });
    Ok(AzureSettings {
        client_id: field(&json, "clientId"),
        tenant_id: field(&json, "tenantId"),
        server_id: field(&json, "serverId").or(server_id.map(Into::into)),
        authority: field(&json, "authorityHost"),
        client_secret: field(&json, "clientSecret"),
        token_file: field(&json, "federatedTokenFile"),
    })
}
