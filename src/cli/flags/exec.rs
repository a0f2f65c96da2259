//! The flags that allow credential plugins.

use anyhow::ensure;

use crate::targets::ExecPolicy;

#[derive(clap::Args)]
#[command(next_help_heading = "Credential plugins")]
pub struct ExecFlags {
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

impl From<ExecFlags> for ExecPolicy {
    fn from(flags: ExecFlags) -> Self {
        Self {
            commands: flags.commands,
            namespaces: flags.namespaces,
            variables: flags.variables,
        }
    }
}
