//! How much one source, and one AddonSet, may hold. Real addons stay far below all of these.

use serde_json::Value;

use super::TextProblem;

pub const MAX_BYTES: usize = 8 << 20;
pub const MAX_DEPTH: usize = 100;
pub const MAX_OBJECTS: usize = 10_000;
pub const MAX_ALIASED_NODES: usize = 100_000;
/// For one document, and for all the templates of a set. A parsed value takes up to a hundred bytes
/// of memory, however short its text is.
pub const MAX_VALUES: usize = 1_000_000;
/// A map takes as much memory as this many other values.
pub const VALUES_PER_MAP: usize = 10;
/// For the objects of a ClusterResourceSet's source, as JSON. Kubernetes stores 1 MiB of text, so
/// only aliases or the items of a typed list can reach this.
pub const MAX_EXPANDED_BYTES: usize = 3 << 20;

/// For all sources of a set together, unpacked, and again for the objects that they render to.
pub const MAX_SET_BYTES: usize = 32 << 20;
const MAX_SET_OBJECTS: usize = 20_000;
/// A compiled expression takes about a hundred times the memory of its text.
const MAX_SET_EXPRESSION_BYTES: usize = 512 << 10;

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

/// How much `value` counts toward [`MAX_VALUES`].
pub fn count_values(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(count_values).sum::<usize>(),
        Value::Object(fields) => VALUES_PER_MAP + fields.values().map(count_values).sum::<usize>(),
        _ => 1,
    }
}

/// A limit that the sources of an AddonSet have passed together.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum SetLimit {
    #[error("the set renders past the limit of {} MiB", MAX_SET_BYTES >> 20)]
    RenderedBytes,
    #[error("the set is past the limit of {MAX_SET_OBJECTS} objects")]
    Objects,
    #[error(
        "the set's templates are past the limit of {MAX_VALUES} values, where a map counts as \
         {VALUES_PER_MAP}"
    )]
    TemplateValues,
    #[error("the set's expressions are past the limit of {} KiB", MAX_SET_EXPRESSION_BYTES >> 10)]
    ExpressionBytes,
}

/// What an AddonSet has used of the limits that count across its sources.
#[derive(Clone, Copy, Default)]
pub struct SetBudget {
    objects: usize,
    rendered_bytes: usize,
    template_values: usize,
    expression_bytes: usize,
}

impl SetBudget {
    /// Counts an object whose JSON has this many `bytes`.
    pub fn count_object(&mut self, bytes: usize) -> Result<(), SetLimit> {
        spend(&mut self.objects, 1, MAX_SET_OBJECTS, SetLimit::Objects)?;
        self.count_rendered_bytes(bytes)
    }

    pub(super) fn count_rendered_bytes(&mut self, bytes: usize) -> Result<(), SetLimit> {
        spend(
            &mut self.rendered_bytes,
            bytes,
            MAX_SET_BYTES,
            SetLimit::RenderedBytes,
        )
    }

    pub(super) fn count_template_values(&mut self, values: usize) -> Result<(), SetLimit> {
        spend(
            &mut self.template_values,
            values,
            MAX_VALUES,
            SetLimit::TemplateValues,
        )
    }

    pub(super) fn count_expression(&mut self, text: &str) -> Result<(), SetLimit> {
        let most = MAX_SET_EXPRESSION_BYTES;
        spend(
            &mut self.expression_bytes,
            text.len(),
            most,
            SetLimit::ExpressionBytes,
        )
    }
}

fn spend(used: &mut usize, amount: usize, most: usize, limit: SetLimit) -> Result<(), SetLimit> {
    *used = used.saturating_add(amount);
    if *used > most { Err(limit) } else { Ok(()) }
}
