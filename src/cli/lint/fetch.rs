//! `lint --fetch`: what only a set's fetched and rendered sources show.

use std::fmt::Write;

use crate::cli::files::File;
use crate::cli::offline::{DescribedCluster, OfflineSets};
use crate::sources::origins::Origins;

/// One line for each finding, and how many of them are errors.
#[tokio::main]
pub async fn check(
    files: &[File],
    namespace: &str,
    origins: &Origins,
) -> anyhow::Result<(String, usize)> {
    let offline = OfflineSets::read(files, namespace)?;
    let mut lines = String::new();
    let mut errors = 0;
    for set in &offline.sets {
        let (level, cause) = match offline.fetch(set, origins).await {
            Err(cause) => ("error", cause),
            Ok(plan) => match offline
                .render(&plan, origins, &DescribedCluster::default())
                .await
            {
                Ok(_) => continue,
                // A template may read what a real cluster has and this one lacks.
                Err(cause) if plan.has_templates() => ("warning", cause),
                Err(cause) => ("error", cause),
            },
        };
        errors += usize::from(level == "error");
        let cause = cause.to_string().replace('\n', " ");
        writeln!(lines, "{level}: AddonSet {}: {cause}", set.key())?;
    }
    Ok((lines, errors))
}
