//! The flags that say what may be fetched.

use crate::sources::origins::{FetchRules, PlainHost, SourcePrefix};

#[derive(clap::Args)]
pub struct SourceFlags {
    /// Let sources at this host and port use plain HTTP, and be on loopback [repeatable]
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',')]
    allow_plain_source: Vec<PlainHost>,
    /// Fetch only from a url that begins with this, by whole segments [repeatable; default: any]
    #[arg(long, value_name = "PREFIX", value_delimiter = ',')]
    allow_source: Vec<SourcePrefix>,
}

impl From<SourceFlags> for FetchRules {
    fn from(flags: SourceFlags) -> Self {
        Self {
            plain_hosts: flags.allow_plain_source,
            prefixes: flags.allow_source,
            named_site: None,
        }
    }
}
