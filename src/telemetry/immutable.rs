//! Recognises an API server's refusal to change an immutable field. It has no reason code for that.

/// A regular expression for the server's wordings. A match can lead to an object being deleted
/// and created again, so it must stay narrow.
pub const PATTERN: &str = "(?:field )?is immutable\
    |may not change once set\
    |may not be changed in an update\
    |cannot change roleRef\
    |updates to (?:parameters|provisioner|reclaimPolicy) are forbidden\
    |updates to statefulset spec\
    |pod updates may not change";
