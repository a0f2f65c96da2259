//! Why a template fails. No error holds any part of an expression that comes from a Secret.

use super::MAX_EXPRESSIONS;
use crate::payload::query::{QueryError, UnknownName};
use crate::payload::{MAX_BYTES, SetLimit};

/// Why a template cannot be read, or cannot be rendered for a cluster.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum TemplateError {
    #[error("a ${{ has no closing }}; write $${{ for a literal ${{")]
    Unclosed,
    #[error("the source is past the limit of {MAX_EXPRESSIONS} different expressions")]
    TooManyExpressions,
    #[error("${{{expression}}}: {problem}")]
    Expression {
        expression: String,
        problem: ExpressionProblem,
    },
    /// An expression may hold a password, and what only looks like one may be a part of one.
    #[error(
        "an expression in {object} is not quoted, since it is a Secret's: {cause}; write $${{ for \
         a literal ${{"
    )]
    ConfidentialExpression { object: String, cause: String },
    /// There is no expression to name, as when the source has only escaped ones.
    #[error(transparent)]
    WithoutExpression(ExpressionProblem),
    #[error("two keys of one map come out the same")]
    DuplicateKey,
    #[error("the source renders past the limit of {} MiB", MAX_BYTES >> 20)]
    OutputTooLarge,
    #[error(transparent)]
    Set(#[from] SetLimit),
}

/// What can go wrong with one expression.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ExpressionProblem {
    #[error(transparent)]
    Query(#[from] QueryError),
    #[error("only text, a number or a bool can be a part of a longer text")]
    NotAScalar,
    #[error("there is no {0}; write $${{ for a literal ${{")]
    Unknown(UnknownName),
}

impl ExpressionProblem {
    /// The problem in words that hold no part of the expression.
    pub(super) fn without_quotes(&self) -> String {
        match self {
            Self::Query(error) => error.without_quotes(),
            Self::NotAScalar => self.to_string(),
            Self::Unknown(UnknownName::Variable(_)) => "it uses an unknown variable".into(),
            Self::Unknown(UnknownName::Function(_)) => "it uses an unknown function".into(),
        }
    }
}
