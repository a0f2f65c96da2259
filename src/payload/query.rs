//! Users' CEL expressions, evaluated within a budget.
//!
//! The interpreter has no cost limit, so the expression is given one before it runs: every loop
//! step, and every value that can make a larger one, passes through a function that counts.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use cel::common::ast::{CallExpr, EntryExpr, Expr};
use cel::objects::Key;
use cel::{Context, ExecutionError, IdedExpr, Program};
use serde_json::Value;

use crate::telemetry::text::truncated;

const MAX_QUERY_BYTES: usize = 4096;
/// Each loop step costs one, as does each value that is built or looped over. A string costs one
/// more for every 64 bytes.
const MAX_COST: usize = 200_000;
/// Limits the work that the cost does not count, such as comparing large values.
const DEADLINE: Duration = Duration::from_secs(2);
/// The parser has large stack frames, and allows 96 levels of nesting.
const STACK_BYTES: usize = 64 << 20;
/// The function that counts the cost. No query can spell its name.
const METER: &str = "@meter";

/// Why a query has no value. No variant holds anything of the object that was queried.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum QueryError {
    #[error("the CEL query is past the limit of {MAX_QUERY_BYTES} bytes")]
    TooLong,
    /// `detail` has the position and the message of the parser's first complaint.
    #[error("{}", truncated(format!("the CEL query is not valid {detail}"), 256))]
    Syntax { detail: String },
    #[error("the CEL query cannot be started: {cause}")]
    ThreadNotStarted { cause: String },
    #[error("{cause}")]
    MeterNotInstalled { cause: String },
    #[error("the CEL interpreter failed on this query")]
    InterpreterPanicked,
    #[error("the CEL query is too costly: the limit is {MAX_COST} steps and {DEADLINE:?}")]
    TooCostly,
    #[error("the CEL query fails: {0}")]
    Evaluation(EvaluationError),
    #[error("the CEL query must yield a bool, not a value of type {found}")]
    NotABool { found: String },
    #[error("the CEL query yields a map whose keys are not text")]
    MapKeyNotText,
    #[error("the CEL query yields a {found} that JSON cannot hold; use string()")]
    NotJson { found: String },
}

/// The interpreter's error without the values in it, which may be a Secret's.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum EvaluationError {
    #[error("no such key: {key}")]
    NoSuchKey { key: String },
    /// The query does not spell the key, so it came out of the object.
    #[error("no such key")]
    NoSuchComputedKey,
    #[error("undeclared reference to {name}; the only variable is {variable}")]
    UndeclaredReference {
        name: String,
        variable: &'static str,
    },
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
    fn new(error: &ExecutionError, query: &str, variable: &'static str) -> Self {
        match error {
            ExecutionError::NoSuchKey(key) if query.contains(key.as_str()) => Self::NoSuchKey {
                key: key.to_string(),
            },
            ExecutionError::NoSuchKey(_) => Self::NoSuchComputedKey,
            ExecutionError::UndeclaredReference(name) => Self::UndeclaredReference {
                name: name.to_string(),
                variable,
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

/// The value of each query, where `variable` stands for `input`. All the queries together share
/// one budget. It blocks.
pub(super) fn evaluate(
    queries: &[Query],
    variable: &'static str,
    input: &Value,
) -> Result<Vec<Value>, FailedQuery> {
    let before_first = |error| FailedQuery { index: 0, error };
    let run = || {
        let evaluator = Evaluator::new(variable, input).map_err(before_first)?;
        let mut values = Vec::with_capacity(queries.len());
        for (index, query) in queries.iter().enumerate() {
            let value = evaluator.resolve(query).and_then(|value| from_cel(&value));
            values.push(value.map_err(|error| FailedQuery { index, error })?);
        }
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
            let program = Program::compile(text).map_err(|errors| {
                let detail = match errors.errors.first() {
                    Some(first) => format!("at {}:{}: {}", first.pos.0, first.pos.1, first.msg),
                    None => String::new(),
                };
                QueryError::Syntax { detail }
            })?;
            let mut expression = program.expression().clone();
            instrument(&mut expression);
            Ok(Self {
                text: text.into(),
                expression,
            })
        })?
    }

    /// Whether the query is true when its variable `object` has this value. It blocks.
    pub fn holds(&self, object: &Value) -> Result<bool, QueryError> {
        on_large_stack(|| match Evaluator::new("object", object)?.resolve(self)? {
            cel::Value::Bool(result) => Ok(result),
            other => Err(QueryError::NotABool {
                found: other.type_of().to_string(),
            }),
        })?
    }
}

/// Runs `work` on a thread of its own, which also contains a panic of the interpreter.
fn on_large_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T, QueryError> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, work)
            .map_err(|error| QueryError::ThreadNotStarted {
                cause: error.to_string(),
            })?;
        thread.join().map_err(|_| QueryError::InterpreterPanicked)
    })
}

/// Evaluates queries over one variable, within one budget.
struct Evaluator {
    context: Context<'static, 'static>,
    variable: &'static str,
    spent: Arc<AtomicUsize>,
}

impl Evaluator {
    fn new(variable: &'static str, input: &Value) -> Result<Self, QueryError> {
        let spent = Arc::new(AtomicUsize::new(0));
        let began = Instant::now();
        let counter = Arc::clone(&spent);
        let meter = move |value: cel::Value| {
            let cost = if began.elapsed() > DEADLINE {
                MAX_COST
            } else {
                cost(&value)
            };
            if counter.fetch_add(cost, Ordering::Relaxed) + cost > MAX_COST {
                return Err(ExecutionError::InternalError(String::new()));
            }
            Ok(value)
        };
        let mut context = Context::default();
        context
            .add_function(METER, meter)
            .map_err(|error| QueryError::MeterNotInstalled {
                cause: error.to_string(),
            })?;
        context.add_variable_from_value(variable, to_cel(input));
        Ok(Self {
            context,
            variable,
            spent,
        })
    }

    fn resolve(&self, query: &Query) -> Result<cel::Value, QueryError> {
        let result = self.context.resolve(&query.expression);
        let size = result.as_ref().map_or(0, cost);
        // `||` and `exists` swallow errors, the meter's too, so the budget is checked again here.
        if self.spent.fetch_add(size, Ordering::Relaxed) + size > MAX_COST {
            return Err(QueryError::TooCostly);
        }
        result.map_err(|error| {
            QueryError::Evaluation(EvaluationError::new(&error, &query.text, self.variable))
        })
    }
}

/// Wraps each part of the expression that can loop, or build a larger value, in a call of the
/// meter.
fn instrument(node: &mut IdedExpr) {
    match &mut node.expr {
        Expr::Call(call) => {
            if let Some(target) = &mut call.target {
                instrument(target);
            }
            call.args.iter_mut().for_each(instrument);
            if call.func_name == "_+_" && !appends_to_accumulator(call) {
                meter(node);
            }
        }
        Expr::Comprehension(comprehension) => {
            for part in [&mut comprehension.iter_range, &mut comprehension.loop_cond] {
                instrument(part);
                meter(part);
            }
            instrument(&mut comprehension.accu_init);
            instrument(&mut comprehension.loop_step);
            instrument(&mut comprehension.result);
        }
        Expr::List(list) => {
            for element in &mut list.elements {
                instrument(element);
                meter(element);
            }
        }
        Expr::Map(map) => {
            for entry in &mut map.entries {
                if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                    instrument(&mut entry.key);
                    instrument(&mut entry.value);
                    meter(&mut entry.value);
                }
            }
        }
        Expr::Select(select) => instrument(&mut select.operand),
        Expr::Ident(_) | Expr::Literal(_) | Expr::Struct(_) | Expr::Unspecified => {}
    }
}

/// Whether a sum is the one with which a macro such as `map` appends to its result. That result's
/// name starts with `@`, which no query can spell.
fn appends_to_accumulator(sum: &CallExpr) -> bool {
    let first = sum.args.first().map(|argument| &argument.expr);
    matches!(first, Some(Expr::Ident(name)) if name.starts_with('@'))
}

/// Wraps `node` in a call of the meter, which counts its value and passes it on.
fn meter(node: &mut IdedExpr) {
    let args = vec![std::mem::take(node)];
    node.expr = Expr::Call(CallExpr {
        func_name: METER.into(),
        target: None,
        args,
    });
}

fn cost(value: &cel::Value) -> usize {
    1 + match value {
        cel::Value::List(items) => items.iter().map(cost).sum(),
        cel::Value::Map(fields) => fields.map.values().map(cost).sum(),
        cel::Value::String(text) => text.len() / 64,
        cel::Value::Bytes(bytes) => bytes.len() / 64,
        _ => 0,
    }
}

fn from_cel(value: &cel::Value) -> Result<Value, QueryError> {
    let field = |(key, field): (&Key, &cel::Value)| match key {
        Key::String(key) => Ok((key.to_string(), from_cel(field)?)),
        _ => Err(QueryError::MapKeyNotText),
    };
    Ok(match value {
        cel::Value::Null => Value::Null,
        cel::Value::Bool(flag) => (*flag).into(),
        cel::Value::Int(number) => (*number).into(),
        cel::Value::UInt(number) => (*number).into(),
        cel::Value::Float(number) if number.is_finite() => (*number).into(),
        cel::Value::String(text) => text.as_str().into(),
        cel::Value::List(items) => {
            Value::Array(items.iter().map(from_cel).collect::<Result<_, _>>()?)
        }
        cel::Value::Map(fields) => {
            Value::Object(fields.map.iter().map(field).collect::<Result<_, _>>()?)
        }
        other => {
            return Err(QueryError::NotJson {
                found: other.type_of().to_string(),
            });
        }
    })
}

/// Whole numbers become CEL's `int`, as in Kubernetes.
fn to_cel(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => number
            .as_i64()
            .map_or_else(|| number.as_f64().into(), Into::into),
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(to_cel).collect::<Vec<_>>().into(),
        Value::Object(fields) => fields
            .iter()
            .map(|(key, field)| (key.clone(), to_cel(field)))
            .collect::<HashMap<_, _>>()
            .into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn ask(query: &str) -> Result<bool, QueryError> {
        let conditions = json!([{"type": "Odd"}, {"type": "Ready", "status": "True"}]);
        let many: Vec<_> = (0..100).collect();
        let status = json!({"ok": true, "replicas": 2, "conditions": conditions, "many": many});
        holds(query, &json!({"data": {"key": "HUSH"}, "status": status}))
    }

    #[test]
    fn standard_cel_keeps_its_meaning_under_the_meter() {
        for query in [
            "object.status.ok",
            "object.status.replicas + 1 == 3 && !has(object.spec)",
            "object.status.conditions.exists(c, c.status == 'True' \
             && c.type in ['Ready', 'Available'])",
            "object.status.many.filter(n, n % 2 == 0).map(n, {'n': n}).size() == 50",
            "object.status.many.all(a, object.status.many.exists_one(b, a == b))",
            "object.data.key.matches('^H.*') \
             && timestamp('2026-01-01T00:00:00Z') > timestamp('2025-01-01T00:00:00Z')",
        ] {
            assert_eq!(
                (ask(query), ask(&format!("!({query})"))),
                (Ok(true), Ok(false)),
                "{query}"
            );
        }
    }

    #[test]
    fn an_error_names_its_cause_and_no_value() {
        for (query, cause) in [
            ("object.status.", "not valid at 1:"),
            ("object.spec.ok", "no such key: spec"),
            ("object.data[object.data.key] == 1", "no such key"),
            ("self.ok", "undeclared reference to self"),
            ("object.data.key", "must yield a bool"),
            ("int(object.data.key) == 1", "fails"),
            ("object.data.key + 1 == 1", "fails"),
        ] {
            let error = ask(query).unwrap_err().to_string();
            assert!(
                error.contains(cause) && !error.contains("HUSH"),
                "{query}: {error}"
            );
        }
    }

    #[test]
    fn a_costly_query_is_stopped() {
        let nested = format!(
            "{}true{}",
            "object.status.many.all(n, ".repeat(8),
            ")".repeat(8)
        );
        let doubled = |step: &str| {
            format!(
                "['ab']{}.size() == 1 || true",
                format!(".map(x, {step})").repeat(60)
            )
        };
        for query in [
            nested,
            doubled("x + x"),
            doubled("[x, x]"),
            doubled("{1: x, 2: x}"),
        ] {
            assert!(
                ask(&query).unwrap_err().to_string().contains("too costly"),
                "{query}"
            );
        }
        assert!(
            ask(&"(".repeat(2000)).is_err()
                && ask(&"1+".repeat(3000))
                    .unwrap_err()
                    .to_string()
                    .contains("4096 bytes")
        );
        assert_eq!(ask(&format!("{}0 == 90", "1+".repeat(90))), Ok(true));
        assert!(
            ask(&format!("{}0", "1+".repeat(2000)))
                .unwrap_err()
                .to_string()
                .contains("limit of 96")
        );
    }
}
