//! What the formats of the `outfitter.dev/state` annotation have in common.

use serde::Deserialize;

/// Holds Outfitter's own records as JSON. An AddonSet, a ClusterResourceSetBinding and an Object
/// each have a format of their own in it.
pub const STATE_ANNOTATION: &str = "outfitter.dev/state";
/// The version of those formats that this release writes, and the newest that it reads.
pub const VERSION: u32 = 1;

/// A record that a later release has written. Rewriting it would lose what this one cannot read.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, thiserror::Error)]
#[error(
    "the annotation {STATE_ANNOTATION} has format version {version}, and this release of \
     Outfitter reads up to {VERSION}; run the release that wrote it"
)]
pub struct NewerFormat {
    version: u64,
}

impl NewerFormat {
    /// Reads only the version, since all else may have changed its shape.
    pub fn of(annotation: Option<&str>) -> Option<Self> {
        let record: Self = serde_json::from_str(annotation?).ok()?;
        (record.version > VERSION.into()).then_some(record)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_higher_version_is_newer_whatever_else_the_record_has() {
        let records = [
            r#"{"version":2,"history":"other"}"#,
            r#"{"version":1}"#,
            "{",
            "{}",
        ];
        let is_newer = records.map(|record| NewerFormat::of(Some(record)).is_some());
        assert_eq!(is_newer, [true, false, false, false]);
    }
}
