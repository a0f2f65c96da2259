//! Why a query has no value.

use cel::ExecutionError;

use super::MAX_QUERY_BYTES;
use super::meter::{DEADLINE, MAX_SET_STEPS, MAX_STEPS, SET_DEADLINE};
use crate::telemetry::text::truncated;

/// Why a query has no value. No variant holds anything of the object that was queried.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum QueryError {
    #[error("the CEL query is past the limit of {MAX_QUERY_BYTES} bytes")]
    TooLong,
    /// `detail` has the position and the message of the parser's first complaint.
    #[error("{}", truncated(format!("the CEL query is not valid {detail}"), 256))]
    Syntax { detail: String },
    #[error("the CEL function {0} is not available")]
    Withheld(&'static str),
    #[error("{cause}")]
    MeterNotInstalled { cause: String },
    #[error("the CEL interpreter failed on this query")]
    InterpreterPanicked,
    #[error("the CEL query is too costly: the limit is {MAX_STEPS} steps and {DEADLINE:?}")]
    TooCostly,
    #[error(
        "the set's expressions together are too costly: the limit is {MAX_SET_STEPS} steps and \
         {SET_DEADLINE:?}"
    )]
    SetTooCostly,
    #[error("the CEL query fails: {0}")]
    Evaluation(EvaluationError),
    #[error("the CEL query must yield a bool, not a value of type {found}")]
    NotABool { found: String },
    #[error("the CEL query yields a map whose keys are not text")]
    MapKeyNotText,
    #[error("the CEL query yields a {found} that JSON cannot hold; use string()")]
    NotJson { found: String },
}

impl QueryError {
    /// The cause in words that hold no part of the query.
    pub fn without_quotes(&self) -> String {
        let cause = match self {
            Self::Syntax { .. } => return "the CEL query is not valid".into(),
            Self::Evaluation(cause) => cause,
            other => return other.to_string(),
        };
        let cause = match cause {
            EvaluationError::NoSuchKey { .. } => &EvaluationError::NoSuchComputedKey,
            EvaluationError::UndeclaredReference { .. } => {
                return "the CEL query uses an unknown variable or function".into();
            }
            EvaluationError::NoSuchOverload { .. } | EvaluationError::InvalidArguments { .. } => {
                &EvaluationError::WrongType
            }
            EvaluationError::NoSuchComputedKey
            | EvaluationError::IndexOutOfBounds
            | EvaluationError::DivisionByZero
            | EvaluationError::Overflow
            | EvaluationError::WrongType => cause,
        };
        Self::Evaluation(cause.clone()).to_string()
    }
}

/// The interpreter's error without the values in it, which may be a Secret's.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum EvaluationError {
    #[error("no such key: {key}")]
    NoSuchKey { key: String },
    /// The query does not spell the key, so it came out of the object.
    #[error("no such key")]
    NoSuchComputedKey,
    #[error("undeclared reference to {name}; it can use {variables}")]
    UndeclaredReference { name: String, variables: String },
    #[error("{message}")]
    NoSuchOverload { message: String },
    #[error("{function} refuses its arguments")]
    InvalidArguments { function: String },
    #[error("an index is out of bounds")]
    IndexOutOfBounds,
    #[error("division by zero")]
    DivisionByZero,
    #[error("a number overflows")]
    Overflow,
    #[error("a value has the wrong type")]
    WrongType,
}

impl EvaluationError {
    pub(super) fn new(error: &ExecutionError, query: &str, variables: &[&str]) -> Self {
        match error {
            ExecutionError::NoSuchKey(key) if query.contains(key.as_str()) => Self::NoSuchKey {
                key: key.to_string(),
            },
            ExecutionError::NoSuchKey(_) => Self::NoSuchComputedKey,
            ExecutionError::UndeclaredReference(name) => Self::UndeclaredReference {
                name: name.to_string(),
                variables: variables.join(" and "),
            },
            ExecutionError::NoSuchOverload(overload) => Self::NoSuchOverload {
                message: overload.to_string(),
            },
            ExecutionError::FunctionError { function, .. } => Self::InvalidArguments {
                function: function.clone(),
            },
            ExecutionError::IndexOutOfBounds(_) => Self::IndexOutOfBounds,
            ExecutionError::DivisionByZero(_) | ExecutionError::RemainderByZero(_) => {
                Self::DivisionByZero
            }
            ExecutionError::Overflow(..) => Self::Overflow,
            _ => Self::WrongType,
        }
    }
}
