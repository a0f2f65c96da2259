//! How much one source may hold. Real addons stay far below all of these.

use super::TextProblem;

pub const MAX_BYTES: usize = 8 << 20;
pub const MAX_DEPTH: usize = 100;
pub const MAX_OBJECTS: usize = 10_000;
pub const MAX_ALIASED_NODES: usize = 100_000;

/// What a source has used of the limits that count across its keys.
#[derive(Default)]
pub struct Budget {
    documents: usize,
    aliased_nodes: usize,
    aliased_bytes: usize,
}

impl Budget {
    pub fn count_document(&mut self) -> Result<(), TextProblem> {
        self.documents += 1;
        if self.documents > MAX_OBJECTS {
            Err(TextProblem::TooManyObjects)
        } else {
            Ok(())
        }
    }

    /// Counts a copy that an anchor or an alias makes.
    pub fn count_copy(&mut self, nodes: usize, bytes: usize) -> Result<(), TextProblem> {
        self.aliased_nodes += nodes;
        self.aliased_bytes += bytes;
        if self.aliased_nodes > MAX_ALIASED_NODES || self.aliased_bytes > MAX_BYTES {
            return Err(TextProblem::AliasesTooLarge);
        }
        Ok(())
    }
}
