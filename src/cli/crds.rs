//! `outfitter crds`

use std::collections::BTreeSet;
use std::fmt::Write;

use crate::api::crds::Group;
use crate::payload::whole_numbers;

#[derive(clap::Args)]
pub struct CrdsArguments {
    /// The groups to print. With none, they are only listed
    #[arg(value_name = "GROUP")]
    groups: Vec<Group>,
    /// Print every group, for a hub with neither Cluster API nor Crossplane
    #[arg(long)]
    all: bool,
}

pub fn run(CrdsArguments { groups, all }: CrdsArguments) -> anyhow::Result<()> {
    let groups = if all {
        BTreeSet::from(Group::ALL)
    } else {
        BTreeSet::from_iter(groups)
    };
    if groups.is_empty() {
        return super::print(&listing()?);
    }
    let mut definitions: Vec<_> = groups.into_iter().flat_map(Group::definitions).collect();
    // A schema holds its minimums and maximums as floats, which would print as `0.0`.
    definitions.iter_mut().for_each(whole_numbers);
    super::print_yaml(&definitions)
}

/// A table of the groups, with advice on which to install.
fn listing() -> anyhow::Result<String> {
    let mut text = format!("{:<15} {:<22} KINDS\n", "GROUP", "REPLACES THE CRDS OF");
    for group in Group::ALL {
        let name = group.name();
        let definitions = group.definitions();
        let kinds: BTreeSet<_> = definitions
            .iter()
            .filter_map(|crd| crd["spec"]["names"]["kind"].as_str())
            .collect();
        writeln!(
            text,
            "{name:<15} {:<22} {}",
            group.replaces(),
            Vec::from_iter(kinds).join(", ")
        )?;
    }
    text.push_str(
        "\nDo not install a group on a hub that runs the project beside it: \
         Outfitter works with that project's CRDs.\n\
         On a hub with neither Cluster API nor Crossplane:\n\n  \
         outfitter crds --all | kubectl apply --server-side -f -\n",
    );
    Ok(text)
}
