//! Users' CEL expressions, evaluated within a budget.
//!
//! The interpreter has no cost limit, and loops over a map in a random order. So `rewrite` puts
//! calls of our own functions into each expression before it runs, and those count on a `meter`.

mod error;
mod fields;
mod json;
mod library;
mod meter;
mod names;
mod pattern;
mod rewrite;
#[cfg(test)]
mod tests;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use cel::{Context, IdedExpr};
use serde_json::Value;

use self::error::EvaluationError;
pub use self::error::QueryError;
use self::meter::Meter;
pub use self::meter::RenderingBudget;
pub use self::names::UnknownName;

const MAX_QUERY_BYTES: usize = 4096;
/// The parser has large stack frames, and allows 96 levels of nesting.
const STACK_BYTES: usize = 64 << 20;

/// The first query of a list that fails. A failure before any has run counts for the first.
pub(super) struct FailedQuery {
    pub index: usize,
    pub error: QueryError,
}

/// A compiled expression, with the calls that count its cost built in.
pub struct Query {
    pub text: String,
    expression: IdedExpr,
}

/// Compiles `query`, and says whether it is true of `object`. It blocks.
pub fn holds(query: &str, object: &Value) -> Result<bool, QueryError> {
    Query::compile(query)?.holds(object)
}

/// The value of each query, with these `variables`. All the queries together have the
/// limits of one, and also use up `budget`. It blocks.
pub(super) fn evaluate<'q>(
    queries: impl IntoIterator<Item = &'q Query>,
    variables: &[(&'static str, &Value)],
    budget: &mut RenderingBudget,
) -> Result<Vec<Value>, FailedQuery> {
    let before_first = |error| FailedQuery { index: 0, error };
    let run = || {
        let evaluator = Evaluator::new(variables, budget.meter()).map_err(before_first)?;
        let mut values = Vec::new();
        for (index, query) in queries.into_iter().enumerate() {
            let value = evaluator
                .resolve(query)
                .and_then(|value| json::from_cel(&value));
            values.push(value.map_err(|error| FailedQuery { index, error })?);
        }
        budget.deduct(&evaluator.meter);
        Ok(values)
    };
    on_large_stack(run).map_err(before_first)?
}

impl Query {
    pub fn compile(text: &str) -> Result<Self, QueryError> {
        if text.len() > MAX_QUERY_BYTES {
            return Err(QueryError::TooLong);
        }
        on_large_stack(|| {
            let program = library::compiler().compile(text).map_err(|errors| {
                let detail = match errors.errors.first() {
                    Some(first) => format!("at {}:{}: {}", first.pos.0, first.pos.1, first.msg),
                    None => String::new(),
                };
                QueryError::Syntax { detail }
            })?;
            let references = program.references();
            if let Some(name) = (library::WITHHELD.iter()).find(|it| references.has_function(it)) {
                return Err(QueryError::Withheld(name));
            }
            let mut expression = program.expression().clone();
            rewrite::rewrite(&mut expression);
            Ok(Self {
                text: text.into(),
                expression,
            })
        })?
    }

    /// Whether the query is true when its variable `object` has this value. It blocks.
    pub fn holds(&self, object: &Value) -> Result<bool, QueryError> {
        on_large_stack(|| {
            match Evaluator::new(&[("object", object)], Meter::start())?.resolve(self)? {
                cel::Value::Bool(result) => Ok(result),
                other => Err(QueryError::NotABool {
                    found: other.type_of().to_string(),
                }),
            }
        })?
    }

    /// The first name in the query that is neither one of `variables` nor known to CEL. It blocks.
    pub fn unknown_name(&self, variables: &[&str]) -> Option<UnknownName> {
        on_large_stack(|| names::first_unknown(&self.expression, variables)).ok()?
    }

    /// The fields of `variable` that it reads. `None` among them stands for any. It blocks.
    pub fn fields_of(&self, variable: &str) -> Vec<Option<String>> {
        if !self.text.contains(variable) {
            return Vec::new();
        }
        on_large_stack(|| fields::read(&self.expression, variable)).unwrap_or(vec![None])
    }
}

/// Runs `work` on a stack of its own, and contains a panic of the interpreter.
fn on_large_stack<T>(work: impl FnOnce() -> T) -> Result<T, QueryError> {
    catch_unwind(AssertUnwindSafe(|| stacker::grow(STACK_BYTES, work)))
        .map_err(|_| QueryError::InterpreterPanicked)
}

/// Evaluates queries over the same variables, on one meter.
struct Evaluator {
    context: Context<'static, 'static>,
    variables: Vec<&'static str>,
    meter: Arc<Meter>,
}

impl Evaluator {
    fn new(variables: &[(&'static str, &Value)], meter: Meter) -> Result<Self, QueryError> {
        let meter = Arc::new(meter);
        let mut context = library::context();
        rewrite::add_functions(&mut context, &meter).map_err(|error| {
            QueryError::MeterNotInstalled {
                cause: error.to_string(),
            }
        })?;
        for (name, value) in variables {
            context.add_variable_from_value(*name, json::to_cel(value));
        }
        Ok(Self {
            context,
            variables: variables.iter().map(|(name, _)| *name).collect(),
            meter,
        })
    }

    fn resolve(&self, query: &Query) -> Result<cel::Value, QueryError> {
        let result = self.context.resolve(&query.expression);
        // `||` and `exists` swallow errors, the meter's too, so it is read again here.
        self.meter.verdict()?;
        result.map_err(|error| {
            QueryError::Evaluation(EvaluationError::new(&error, &query.text, &self.variables))
        })
    }
}
