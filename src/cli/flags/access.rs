//! The flags that say how targets may log in.

use std::path::PathBuf;

use anyhow::{Context, ensure};

use crate::targets::{AccessPolicy, AccessProviders, ExecPolicy};

#[derive(clap::Args)]
#[command(next_help_heading = "Logging in to clusters")]
pub struct AccessFlags {
    /// A namespace whose objects may say where the daemon's own identity goes [repeatable]
    #[arg(
        long = "identity-namespace",
        value_name = "NAMESPACE",
        value_delimiter = ','
    )]
    identity_namespaces: Vec<String>,
    /// The access providers of ClusterProfiles, as JSON
    #[arg(long, value_name = "FILE")]
    clusterprofile_provider_file: Option<PathBuf>,
    /// Let kubeconfigs run this program, found on the daemon's PATH [repeatable]
    #[arg(
        long = "allow-kubeconfig-exec",
        value_name = "COMMAND",
        value_delimiter = ','
    )]
    #[arg(value_parser = bare_name, requires = "namespaces")]
    commands: Vec<String>,
    /// A namespace whose kubeconfig Secrets may run those programs [repeatable]
    #[arg(
        long = "kubeconfig-exec-namespace",
        value_name = "NAMESPACE",
        value_delimiter = ','
    )]
    namespaces: Vec<String>,
    /// An environment variable that kubeconfigs may set for those programs [repeatable]
    #[arg(
        long = "kubeconfig-exec-env",
        value_name = "NAME",
        value_delimiter = ','
    )]
    variables: Vec<String>,
}

fn bare_name(command: &str) -> anyhow::Result<String> {
    ensure!(
        !command.is_empty() && !command.contains('/'),
        "give a name on the PATH, not a path"
    );
    Ok(command.into())
}

impl AccessFlags {
    pub fn into_policy(self) -> anyhow::Result<AccessPolicy> {
        let read = |path: PathBuf| {
            let context = || format!("cannot use the access providers in {}", path.display());
            let bytes = std::fs::read(&path).with_context(context)?;
            let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
            serde_json::from_str::<AccessProviders>(&text).with_context(context)
        };
        let providers = self.clusterprofile_provider_file.map(read).transpose()?;
        Ok(AccessPolicy {
            exec: ExecPolicy {
                commands: self.commands,
                namespaces: self.namespaces,
                variables: self.variables,
            },
            identity_namespaces: self.identity_namespaces,
            providers: providers.unwrap_or_default(),
        })
    }
}
