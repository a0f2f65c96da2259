//! Why a source or a file cannot be read. No error quotes the text, which may be a Secret's.

use super::limits::{
    MAX_ALIASED_NODES, MAX_BYTES, MAX_DEPTH, MAX_EXPANDED_BYTES, MAX_OBJECTS, MAX_VALUES,
    VALUES_PER_MAP,
};
use super::{ManifestError, SetLimit, TemplateError};

/// Why the data of a ConfigMap or Secret gives no manifests.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum SourceError {
    #[error("its data is empty")]
    Empty,
    #[error("its data is past the limit of {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    #[error("key {key}, {error}")]
    InvalidValue { key: String, error: TextError },
}

/// What is wrong with a text, and on which line.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct TextError {
    pub line: usize,
    pub problem: TextProblem,
}

impl TextError {
    pub(super) fn new(line: usize, problem: TextProblem) -> Self {
        Self { line, problem }
    }

    /// The same error in a text that has `lines` more lines above it.
    pub(super) fn below(self, lines: usize) -> Self {
        Self::new(self.line + lines, self.problem)
    }
}

/// What can be wrong at one place in a YAML or JSON text.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum TextProblem {
    #[error("this is not UTF-8 text; only an AddonSet reads gzip, under a key that ends in .gz")]
    NotUtf8,
    #[error("invalid JSON: {message}")]
    JsonSyntax { message: String },
    #[error("{message}")]
    YamlSyntax { message: String },
    #[error("only a comment may follow the document separator ---")]
    TextAfterSeparator,
    #[error("a value starts with a reserved character; quote it")]
    ReservedCharacter,
    #[error("the text ends too early")]
    UnexpectedEnd,
    #[error("a value is missing")]
    MissingValue,
    #[error("an alias stands inside its own anchor")]
    RecursiveAlias,
    #[error("a key must be text, a number or a boolean; is this an unrendered {{{{ template }}}}?")]
    InvalidKey,
    #[error("<< needs a mapping or a list of mappings")]
    InvalidMerge,
    #[error("!!binary needs base64")]
    InvalidBinary,
    #[error("a value does not fit its tag")]
    TagMismatch,
    #[error("JSON has no infinity and no NaN; quote the value")]
    NotFinite,
    #[error("nesting is past the limit of {MAX_DEPTH} levels")]
    TooDeep,
    #[error("the source is past the limit of {MAX_OBJECTS} documents or objects")]
    TooManyObjects,
    #[error(
        "the document is past the limit of {MAX_VALUES} values, where a map counts as \
         {VALUES_PER_MAP}"
    )]
    TooManyValues,
    #[error(
        "anchors and aliases expand past the limit of {MAX_ALIASED_NODES} nodes or {} MiB",
        MAX_BYTES >> 20
    )]
    AliasesTooLarge,
    #[error("expected a map of values")]
    NotAMap,
    #[error("items must be a list")]
    ItemsNotAList,
    /// The problem is in an item of a `List`. The first item has the number 1.
    #[error("item {number}: {problem}")]
    InListItem { number: usize, problem: Box<Self> },
    #[error(transparent)]
    Object(#[from] ObjectError),
}

/// Why a well-formed document is refused by the callback of `parse_with` or `read_with`.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ObjectError {
    /// It is no valid manifest, or it has no place for the labels and annotations of a set.
    #[error(transparent)]
    Manifest(#[from] ManifestError),
    #[error(transparent)]
    Template(#[from] TemplateError),
    #[error(transparent)]
    Set(#[from] SetLimit),
    #[error("the source's objects expand past the limit of {} MiB", MAX_EXPANDED_BYTES >> 20)]
    ExpandsTooFar,
    /// `outfitter pack` cannot write it as YAML.
    #[error("{message}")]
    Unprintable { message: String },
}
