//! `outfitter crds`

use std::collections::BTreeSet;
use std::fmt::Write;

use clap::ValueEnum;

use crate::api::crds::Group;

#[derive(clap::Args)]
pub struct Arguments {
    /// The groups to print. With none, they are only listed
    #[arg(value_name = "GROUP")]
    groups: Vec<Group>,
    /// Print every group, for a hub with neither Cluster API nor Crossplane
    #[arg(long)]
    all: bool,
}

pub fn run(Arguments { groups, all }: Arguments) -> anyhow::Result<()> {
    let groups = BTreeSet::from_iter(if all {
        Group::value_variants().to_vec()
    } else {
        groups
    });
    if groups.is_empty() {
        return super::print(&listing()?);
    }
    let mut definitions: Vec<_> = groups.into_iter().flat_map(Group::definitions).collect();
    definitions
        .iter_mut()
        .for_each(crate::payload::whole_numbers);
    super::print_yaml(&definitions)
}

fn listing() -> anyhow::Result<String> {
    let mut text = format!("{:<15} {:<22} KINDS\n", "GROUP", "REPLACES THE CRDS OF");
    for group in Group::value_variants() {
        let name = group
            .to_possible_value()
            .map(|value| value.get_name().to_owned())
            .unwrap_or_default();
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
        "\nDo not install a group on a hub that runs the project beside it: Outfitter works with that project's CRDs.\n\
         On a hub with neither Cluster API nor Crossplane:\n\n  \
         outfitter crds --all | kubectl apply --server-side -f -\n",
    );
    Ok(text)
}
