//! The values of `--resource-sets`.

use clap::ValueEnum;
use clap::builder::PossibleValue;

use crate::controllers::sets::resource_sets::ResourceSetScope;

impl ValueEnum for ResourceSetScope {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Auto, Self::HandedOver, Self::All]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(match self {
            Self::Auto => PossibleValue::new("auto")
                .help("`handed-over` if Cluster API installed the CRD, else `all`"),
            Self::HandedOver => PossibleValue::new("handed-over")
                .help("Only sets annotated cluster.x-k8s.io/paused=outfitter"),
            Self::All => PossibleValue::new("all").help("Those, and sets without that annotation"),
        })
    }
}
