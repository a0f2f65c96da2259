//! The flags that set namespaces apart.

use std::sync::LazyLock;

use anyhow::ensure;
use regex::Regex;

use crate::api::outfitter::addon_set::DNS_SUBDOMAIN;
use crate::targets::Tenancy;

#[derive(clap::Args)]
#[command(next_help_heading = "Tenancy")]
pub struct TenancyFlags {
    /// A namespace whose AddonSets may have a namespaceSelector [repeatable]
    #[arg(
        long = "fleet-namespace",
        value_name = "NAMESPACE",
        value_delimiter = ','
    )]
    fleet_namespaces: Vec<String>,
    /// The service account that sets and Objects of all other namespaces act as on their clusters
    #[arg(long, value_name = "NAME", value_parser = account_name)]
    default_service_account: Option<String>,
}

fn account_name(name: &str) -> anyhow::Result<String> {
    static VALID: LazyLock<Regex> = crate::pattern!(DNS_SUBDOMAIN);
    ensure!(
        VALID.is_match(name),
        "give the bare name of a service account, such as tenant"
    );
    Ok(name.into())
}

impl From<TenancyFlags> for Tenancy {
    fn from(flags: TenancyFlags) -> Self {
        Self {
            fleet_namespaces: flags.fleet_namespaces,
            default_account: flags.default_service_account,
            is_confined: false,
        }
    }
}
