//! The vendors' credential commands, as their tools write them into a kubeconfig.
//!
//! An option that is not known is refused, since to ignore it could log in as someone else.

use std::collections::HashMap;

use super::aws::EksLogin;
use super::azure::AzureSettings;
use super::google::GoogleLogin;
use super::{CloudLogin, LoginRefusal, TokenSource};
use crate::targets::kubeconfig::file::Exec;

/// The audience of AKS, which Argo CD's command takes if it is given none.
const AKS_SERVER_ID: &str = "6dae42f8-4368-4678-94ff-3960e28e3630";

/// What an option or a variable says.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Setting {
    Cluster,
    Region,
    Role,
    Profile,
    Login,
    ServerId,
    ClientId,
    ClientSecret,
    Certificate,
    TenantId,
    TokenFile,
    Authority,
    Cloud,
    /// It makes no difference here.
    Ignored,
    /// Likewise, and it takes no value.
    Switch,
}

/// Options begin with a dash, and the rest are variables. An option wins over a variable, and of
/// two variables the later one here.
type Vocabulary = &'static [(&'static str, Setting)];

const AWS: Vocabulary = &[
    ("--cluster-name", Setting::Cluster),
    ("--cluster-id", Setting::Cluster),
    ("-i", Setting::Cluster),
    ("--region", Setting::Region),
    ("--role-arn", Setting::Role),
    ("--role", Setting::Role),
    ("-r", Setting::Role),
    ("--profile", Setting::Profile),
    ("--output", Setting::Ignored),
    ("--no-cli-pager", Setting::Switch),
    ("--cache", Setting::Switch),
    ("AWS_DEFAULT_REGION", Setting::Region),
    ("AWS_REGION", Setting::Region),
    ("AWS_PROFILE", Setting::Profile),
    ("AWS_STS_REGIONAL_ENDPOINTS", Setting::Ignored),
    ("AWS_PAGER", Setting::Ignored),
];
const GOOGLE: Vocabulary = &[
    ("--use_application_default_credentials", Setting::Switch),
    ("USE_GKE_GCLOUD_AUTH_PLUGIN", Setting::Ignored),
];
const AZURE: Vocabulary = &[
    ("--login", Setting::Login),
    ("-l", Setting::Login),
    ("--server-id", Setting::ServerId),
    ("--client-id", Setting::ClientId),
    ("--client-secret", Setting::ClientSecret),
    ("--client-certificate", Setting::Certificate),
    ("--tenant-id", Setting::TenantId),
    ("-t", Setting::TenantId),
    ("--federated-token-file", Setting::TokenFile),
    ("--authority-host", Setting::Authority),
    ("--environment", Setting::Cloud),
    ("-e", Setting::Cloud),
    ("--cache-dir", Setting::Ignored),
    ("--token-cache-dir", Setting::Ignored),
    ("--timeout", Setting::Ignored),
    ("--disable-instance-discovery", Setting::Switch),
    ("--disable-environment-override", Setting::Switch),
    ("AAD_LOGIN_METHOD", Setting::Login),
    ("AAD_SERVER_APPLICATION_ID", Setting::ServerId),
    ("AAD_ENVIRONMENT_NAME", Setting::Cloud),
    ("AAD_SERVICE_PRINCIPAL_CLIENT_ID", Setting::ClientId),
    ("AAD_SERVICE_PRINCIPAL_CLIENT_SECRET", Setting::ClientSecret),
    (
        "AAD_SERVICE_PRINCIPAL_CLIENT_CERTIFICATE",
        Setting::Certificate,
    ),
    ("AZURE_CLIENT_ID", Setting::ClientId),
    ("AZURE_CLIENT_SECRET", Setting::ClientSecret),
    ("AZURE_CLIENT_CERTIFICATE_PATH", Setting::Certificate),
    ("AZURE_TENANT_ID", Setting::TenantId),
    ("AZURE_FEDERATED_TOKEN_FILE", Setting::TokenFile),
    ("AZURE_AUTHORITY_HOST", Setting::Authority),
];

#[derive(Clone, Copy)]
enum Cloud {
    Aws,
    Google,
    Azure,
}

/// The command's cloud, and the words of its subcommand. `None` if it is another command.
fn recognize(exec: &Exec) -> Option<(Cloud, &'static [&'static str])> {
    let subcommand = exec.arguments().first().copied();
    Some(match (exec.program(), subcommand) {
        ("aws", _) => (Cloud::Aws, &["eks", "get-token"]),
        ("aws-iam-authenticator", _) => (Cloud::Aws, &["token"]),
        ("gke-gcloud-auth-plugin", _) => (Cloud::Google, &[]),
        ("kubelogin", _) => (Cloud::Azure, &["get-token"]),
        ("argocd-k8s-auth", Some("aws")) => (Cloud::Aws, &["aws"]),
        ("argocd-k8s-auth", Some("gcp")) => (Cloud::Google, &["gcp"]),
        ("argocd-k8s-auth", Some("azure")) => (Cloud::Azure, &["azure"]),
        _ => return None,
    })
}

pub fn is_cloud_command(exec: &Exec) -> bool {
    recognize(exec).is_some()
}

impl CloudLogin {
    pub fn of_command(exec: &Exec) -> Result<Self, LoginRefusal> {
        let (cloud, words) = recognize(exec).ok_or(LoginRefusal::Unsupported("exec.command"))?;
        let read = |vocabulary| Settings::read(exec, words, vocabulary);
        match cloud {
            Cloud::Aws => read(AWS)?.eks().map(Self::Eks),
            Cloud::Google => {
                read(GOOGLE).map(|_| Self::Token(TokenSource::Google(GoogleLogin::Injected)))
            }
            Cloud::Azure => read(AZURE)?.azure(exec).map(Self::Token),
        }
    }
}

struct Settings<'a>(HashMap<Setting, &'a str>);

impl<'a> Settings<'a> {
    fn read(exec: &'a Exec, words: &[&str], vocabulary: Vocabulary) -> Result<Self, LoginRefusal> {
        let meaning = |name: &str| vocabulary.iter().find(|it| it.0 == name).map(|it| it.1);
        let mut settings = HashMap::new();
        let mut variables = exec.env.iter().flatten();
        if let Some(index) = variables.position(|it| meaning(it.name.or_empty()).is_none()) {
            return Err(LoginRefusal::UnknownVariable(index));
        }
        for (name, setting) in vocabulary {
            settings.extend(exec.variable(name).map(|value| (*setting, value)));
        }
        let mut words = words.iter();
        let mut arguments = exec.arguments().into_iter().enumerate();
        while let Some((index, argument)) = arguments.next() {
            let unknown = LoginRefusal::UnknownArgument(index);
            if !argument.starts_with('-') {
                words.next().filter(|it| **it == argument).ok_or(unknown)?;
                continue;
            }
            let (name, value) = match argument.split_once('=') {
                Some((name, value)) => (name, Some(value)),
                None => (argument, None),
            };
            let setting = meaning(name).ok_or(unknown.clone())?;
            if setting != Setting::Switch {
                let value = value.or_else(|| Some(arguments.next()?.1));
                settings.insert(setting, value.ok_or(unknown)?);
            }
        }
        match words.next() {
            Some(_) => Err(LoginRefusal::Lacks("a subcommand in exec.args")),
            None => Ok(Self(settings)),
        }
    }

    fn get(&self, setting: Setting) -> Option<&'a str> {
        self.0.get(&setting).copied().filter(|it| !it.is_empty())
    }

    fn eks(&self) -> Result<EksLogin, LoginRefusal> {
        if self.get(Setting::Profile).is_some() {
            return Err(LoginRefusal::Unsupported("an AWS profile"));
        }
        let cluster = self.get(Setting::Cluster).unwrap_or_default();
        EksLogin::new(cluster, self.get(Setting::Region), self.get(Setting::Role))
    }

    fn azure(&self, exec: &Exec) -> Result<TokenSource, LoginRefusal> {
        if self.get(Setting::Certificate).is_some() {
            return Err(LoginRefusal::Unsupported("a client certificate for Azure"));
        }
        let of_cloud = match self.get(Setting::Cloud).map(str::to_lowercase).as_deref() {
            None | Some("azurepubliccloud" | "azurecloud") => None,
            Some("azureusgovernmentcloud") => Some("https://login.microsoftonline.us"),
            Some("azurechinacloud") => Some("https://login.chinacloudapi.cn"),
            Some(_) => return Err(LoginRefusal::Invalid("the name of the Azure environment")),
        };
        let is_argo = exec.program() == "argocd-k8s-auth";
        let owned = |setting| self.get(setting).map(String::from);
        let settings = AzureSettings {
            client_id: owned(Setting::ClientId),
            tenant_id: owned(Setting::TenantId),
            server_id: owned(Setting::ServerId).or(is_argo.then(|| AKS_SERVER_ID.into())),
            authority: owned(Setting::Authority).or(of_cloud.map(Into::into)),
            client_secret: owned(Setting::ClientSecret),
            token_file: owned(Setting::TokenFile),
        };
        let settings = settings.or_the_daemons();
        let login = match self
            .get(Setting::Login)
            .or(is_argo.then_some("workloadidentity"))
        {
            Some("spn") => settings.service_principal(),
            Some("workloadidentity") => settings.workload_identity(),
            _ => Err(LoginRefusal::Unsupported(
                "a login other than spn and workloadidentity",
            )),
        };
        login.map(TokenSource::Azure)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A word with an equals sign and no dash is a variable.
    fn login(line: &str) -> Result<CloudLogin, LoginRefusal> {
        let is_variable = |word: &&str| !word.starts_with('-') && word.contains('=');
        let (env, words): (Vec<_>, Vec<_>) = line.split(' ').partition(is_variable);
        let pairs = env.iter().filter_map(|word| word.split_once('='));
        let env: Vec<_> = pairs
            .map(|it| json!({"name": it.0, "value": it.1}))
            .collect();
        let exec = json!({"command": words[0], "args": words[1..], "env": env});
        CloudLogin::of_command(&serde_json::from_value(exec).unwrap())
    }

    #[test]
    fn the_forms_that_the_tools_for_eks_write_are_one_login() {
        let expected = EksLogin::new("east", Some("eu-west-1"), Some("arn:role")).unwrap();
        for line in [
            "aws --region eu-west-1 eks get-token --cluster-name east --output json --role arn:role",
            "/bin/aws eks get-token --cluster-name=east --role-arn=arn:role AWS_REGION=eu-west-1",
            "aws-iam-authenticator token -i east -r arn:role AWS_STS_REGIONAL_ENDPOINTS=regional \
             AWS_DEFAULT_REGION=eu-west-1",
            "argocd-k8s-auth aws --cluster-name arn:aws:eks:eu-west-1:1:cluster/east \
             --role-arn arn:role --region eu-west-1 AWS_REGION=overruled",
        ] {
            assert!(
                login(line) == Ok(CloudLogin::Eks(expected.clone())),
                "{line}"
            );
        }
    }

    #[test]
    fn kubelogin_and_argo_cd_mean_the_same() {
        let kubelogin = login(&format!(
            "kubelogin get-token -l spn --server-id {AKS_SERVER_ID} --client-id c -t t \
             --environment AzurePublicCloud AAD_SERVICE_PRINCIPAL_CLIENT_SECRET=s"
        ));
        let argo = "argocd-k8s-auth azure AAD_LOGIN_METHOD=spn AZURE_CLIENT_ID=c \
                    AZURE_TENANT_ID=t AZURE_CLIENT_SECRET=s";
        assert!(kubelogin.is_ok() && kubelogin == login(argo));
    }

    #[test]
    fn what_could_mean_another_login_is_refused_and_not_quoted() {
        for (line, cause) in [
            (
                "aws eks get-token --cluster-name a --profile HUSH",
                "an AWS profile",
            ),
            (
                "aws eks get-token --cluster-name a AWS_ACCESS_KEY_ID=HUSH",
                "exec.env[0]",
            ),
            ("aws eks get-token --endpoint-url HUSH", "exec.args[2]"),
            ("aws eks get-token --cluster-name", "exec.args[2]"),
            ("aws s3 HUSH", "exec.args[0]"),
            ("aws eks", "a subcommand"),
            (
                "aws eks get-token --cluster-name a --region HUSH.example.org/",
                "the region",
            ),
            ("gke-gcloud-auth-plugin --account HUSH", "exec.args[0]"),
            ("kubelogin get-token --login devicecode", "other than spn"),
            (
                "kubelogin get-token -l spn --client-certificate HUSH",
                "certificate",
            ),
            (
                "kubelogin get-token -l spn --client-secret HUSH --authority-host http://a",
                "HTTPS",
            ),
        ] {
            let message = login(line).err().unwrap().to_string();
            assert!(
                message.contains(cause) && !message.contains("HUSH"),
                "{line}: {message}"
            );
        }
    }
}
