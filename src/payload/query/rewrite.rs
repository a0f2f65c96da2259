//! The functions that we put into an expression, and where they go. Their names start with `@`,
//! which no query can spell.

use std::sync::Arc;

use cel::common::ast::{CallExpr, EntryExpr, Expr, operators};
use cel::common::types::{CelBool, CelInt, CelList, CelMap, CelString};
use cel::common::value::CowVal;
use cel::{Context, DeclarationError, ExecutionError, FunctionContext, IdedExpr};

use super::library::{BUILDERS, NAMESPACES};
use super::meter::{BYTES_PER_VALUE, Meter, size};
use super::pattern::{self, Patterns};

/// Counts a value that is built or looped over, and passes it on.
const BUILD: &str = "@build";
/// Counts a value that a function or an operator reads, and passes it on.
const READ: &str = "@read";
/// Gives the sorted keys of a map, and passes anything else on.
const IN_ORDER: &str = "@in_order";
/// `matches`, whose cost does not follow from the size of its arguments.
const MATCHES: &str = "@matches";
/// `join` and `replace`, whose results can be far larger than their arguments.
const JOIN: &str = "@join";
const REPLACE: &str = "@replace";
/// Counts the pieces that a string may be split into, and passes it on.
const SPLITTABLE: &str = "@splittable";
/// A piece of a string is charged as if it had this many bytes.
const BYTES_PER_PIECE: usize = 4;

/// A function that takes its arguments without a copy.
type Function = Box<
    dyn for<'c, 'v> Fn(&mut FunctionContext<'c, 'v>) -> Result<CowVal<'c, 'v>, ExecutionError>
        + Send
        + Sync,
>;

pub fn rewrite(expression: &mut IdedExpr) {
    rewrite_parts(expression);
    wrap(expression, BUILD);
}

fn rewrite_parts(node: &mut IdedExpr) {
    match &mut node.expr {
        Expr::Call(call) => {
            if let Some(function) = rewrite_call(call) {
                wrap(node, function);
            }
        }
        Expr::Comprehension(comprehension) => {
            rewrite(&mut comprehension.iter_range);
            wrap(&mut comprehension.iter_range, IN_ORDER);
            rewrite(&mut comprehension.loop_cond);
            rewrite_parts(&mut comprehension.accu_init);
            rewrite_parts(&mut comprehension.loop_step);
            rewrite_parts(&mut comprehension.result);
        }
        Expr::List(list) => list.elements.iter_mut().for_each(rewrite),
        Expr::Map(map) => {
            for entry in &mut map.entries {
                if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                    if !matches!(entry.key.expr, Expr::Literal(_)) {
                        rewrite(&mut entry.key);
                    }
                    rewrite(&mut entry.value);
                }
            }
        }
        Expr::Select(select) => rewrite_parts(&mut select.operand),
        Expr::Ident(_) | Expr::Literal(_) | Expr::Struct(_) | Expr::Unspecified => {}
    }
}

/// Has the call's operands counted, and returns the function that must count its result, if any.
fn rewrite_call(call: &mut CallExpr) -> Option<&'static str> {
    let operands = usize::from(call.target.is_some()) + call.args.len();
    let ours = match (call.func_name.as_str(), operands) {
        (pattern::FUNCTION, 2) => Some(MATCHES),
        ("join", 1 | 2) if call.target.is_some() => Some(JOIN),
        ("replace", 3 | 4) if call.target.is_some() => Some(REPLACE),
        _ => None,
    };
    if let Some(ours) = ours {
        call.func_name = ours.into();
        call.args
            .splice(..0, call.target.take().map(|target| *target));
    }
    // How many of the first operands cost the same at any size.
    let (free, result) = match call.func_name.as_str() {
        operators::ADD if adds_to_accumulator(call) => (operands, None),
        operators::ADD => (0, Some(BUILD)),
        operators::CONDITIONAL
        | operators::LOGICAL_AND
        | operators::LOGICAL_OR
        | operators::LOGICAL_NOT
        | operators::NOT_STRICTLY_FALSE => (operands, None),
        operators::INDEX => (1, None),
        operators::OPT_INDEX | operators::OPT_SELECT => (1, Some(READ)),
        name if name == "split" || BUILDERS.contains(&name) => (0, Some(BUILD)),
        _ => (0, None),
    };
    let target = call.target.as_deref_mut();
    for (index, operand) in target.into_iter().chain(&mut call.args).enumerate() {
        rewrite_parts(operand);
        if index >= free && may_be_large(operand) {
            wrap(operand, READ);
        }
    }
    if let ("split", Some(text)) = (call.func_name.as_str(), &mut call.target) {
        wrap(text, SPLITTABLE);
    }
    result
}

/// Whether a sum is the one with which a macro such as `map` adds to its result. That result's name
/// starts with `@`.
fn adds_to_accumulator(sum: &CallExpr) -> bool {
    let first = sum.args.first().map(|argument| &argument.expr);
    matches!(first, Some(Expr::Ident(name)) if name.starts_with('@'))
}

fn may_be_large(operand: &IdedExpr) -> bool {
    match &operand.expr {
        Expr::Literal(_) => false,
        // In `optional.of(x)`, this is a part of the function's name.
        Expr::Ident(name) => !NAMESPACES.contains(&name.trim_start_matches('.')),
        _ => true,
    }
}

fn wrap(node: &mut IdedExpr, function: &str) {
    let args = vec![std::mem::take(node)];
    node.expr = Expr::Call(CallExpr {
        func_name: function.into(),
        target: None,
        args,
    });
}

/// Defines the functions that [`rewrite`] uses.
pub fn add_functions(
    context: &mut Context<'_, '_>,
    meter: &Arc<Meter>,
) -> Result<(), DeclarationError> {
    context.add_function(BUILD, counting(meter, Meter::count_steps))?;
    context.add_function(READ, counting(meter, Meter::count_reads))?;
    context.add_function(IN_ORDER, in_order())?;
    context.add_function(JOIN, joining(meter))?;
    context.add_function(REPLACE, replacing(meter))?;
    let count_pieces =
        |meter: &Meter, size: usize| meter.count_steps(size * (BYTES_PER_VALUE / BYTES_PER_PIECE));
    context.add_function(SPLITTABLE, counting(meter, count_pieces))?;
    context.add_function(MATCHES, matching(meter))
}

fn counting(
    meter: &Arc<Meter>,
    count: fn(&Meter, usize) -> Result<(), ExecutionError>,
) -> Function {
    let meter = Arc::clone(meter);
    Box::new(move |call| {
        // Measuring a value is work too.
        meter.check()?;
        let value = only_argument(call)?;
        count(&meter, size(value.as_ref()))?;
        Ok(value)
    })
}

fn in_order() -> Function {
    Box::new(|call| {
        let range = only_argument(call)?;
        let Some(map) = range.downcast_ref::<CelMap>() else {
            return Ok(range);
        };
        let mut keys: Vec<_> = map.keys().collect();
        keys.sort_unstable();
        let keys: Vec<_> = keys
            .iter()
            .map(|key| key.inner().clone_as_boxed())
            .collect();
        Ok(CowVal::owned(CelList::from(keys)))
    })
}

fn matching(meter: &Arc<Meter>) -> Function {
    let patterns = Patterns::new(Arc::clone(meter));
    Box::new(move |call| {
        let string = |index: usize| call.args.get(index)?.downcast_ref::<CelString>();
        let (text, pattern) = string(0).zip(string(1)).ok_or_else(pattern::refusal)?;
        let is_match = patterns.is_match(pattern, text)?;
        Ok(CowVal::owned(CelBool::from(is_match)))
    })
}

/// Joins a list of strings, with a separator or without.
fn joining(meter: &Arc<Meter>) -> Function {
    let meter = Arc::clone(meter);
    Box::new(move |call| {
        let refusal = || ExecutionError::function_error("join", "");
        let list = call
            .args
            .first()
            .and_then(|it| it.downcast_ref::<CelList>());
        let separator: &str = match call.args.get(1) {
            Some(separator) => separator.downcast_ref::<CelString>().ok_or_else(refusal)?,
            None => "",
        };
        let mut parts: Vec<&str> = Vec::new();
        for item in list.ok_or_else(refusal)?.iter() {
            parts.push(item.downcast_ref::<CelString>().ok_or_else(refusal)?);
        }
        // It is counted before it is built, since the separator is repeated.
        let bytes: usize = parts.iter().map(|part| part.len() + separator.len()).sum();
        meter.count_steps(bytes / BYTES_PER_VALUE)?;
        Ok(CowVal::owned(CelString::from(parts.join(separator))))
    })
}

/// Replaces every match, or with a fourth argument that is not negative only so many.
fn replacing(meter: &Arc<Meter>) -> Function {
    let meter = Arc::clone(meter);
    Box::new(move |call| {
        let refusal = || ExecutionError::function_error("replace", "");
        let string = |index: usize| {
            let argument = call
                .args
                .get(index)
                .and_then(|it| it.downcast_ref::<CelString>());
            argument.map(|text| &**text).ok_or_else(refusal)
        };
        let (text, old, new): (&str, &str, &str) = (string(0)?, string(1)?, string(2)?);
        let most = match call.args.get(3) {
            Some(most) => *most.downcast_ref::<CelInt>().ok_or_else(refusal)?.inner(),
            None => -1,
        };
        let most = usize::try_from(most).unwrap_or(usize::MAX);
        let added = text
            .matches(old)
            .take(most)
            .count()
            .saturating_mul(new.len());
        meter.count_steps(added.saturating_add(text.len()) / BYTES_PER_VALUE)?;
        Ok(CowVal::owned(CelString::from(
            text.replacen(old, new, most),
        )))
    })
}

fn only_argument<'c, 'v>(
    call: &mut FunctionContext<'c, 'v>,
) -> Result<CowVal<'c, 'v>, ExecutionError> {
    call.args
        .pop()
        .ok_or(ExecutionError::MissingArgumentOrTarget)
}
