//! Finds the variables and functions in an expression that nothing defines.
//!
//! The interpreter has no checker, and lists none of its names. So it is asked about each name, by
//! evaluating that name alone.

use cel::common::ast::{CallExpr, EntryExpr, Expr, ListExpr};
use cel::{Context, ExecutionError, IdedExpr};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum UnknownName {
    #[error("variable {0}")]
    Variable(String),
    #[error("function {0}")]
    Function(String),
}

pub fn first_unknown(expression: &IdedExpr, variables: &[&str]) -> Option<UnknownName> {
    check(&super::library::context(), expression, variables).err()
}

type Interpreter = Context<'static, 'static>;

fn check(cel: &Interpreter, node: &IdedExpr, variables: &[&str]) -> Result<(), UnknownName> {
    if let Some(root) = foreign_root(node, variables) {
        // It may still be a type, such as `int` or `google.protobuf.Duration`.
        if is_undeclared(cel, node.expr.clone()) {
            return Err(UnknownName::Variable(root.into()));
        }
        return Ok(());
    }
    let check_part = |part| check(cel, part, variables);
    match &node.expr {
        Expr::Call(call) => check_call(cel, call, variables),
        Expr::Comprehension(comprehension) => {
            check_part(&comprehension.iter_range)?;
            check_part(&comprehension.accu_init)?;
            let inner = [
                variables,
                &[&comprehension.iter_var, &comprehension.accu_var],
            ]
            .concat();
            check(cel, &comprehension.loop_step, &inner)?;
            check(cel, &comprehension.result, &inner)
        }
        Expr::List(list) => list.elements.iter().try_for_each(check_part),
        Expr::Map(map) => map.entries.iter().try_for_each(|entry| match &entry.expr {
            EntryExpr::MapEntry(entry) => check_part(&entry.key).and(check_part(&entry.value)),
            EntryExpr::StructField(_) => Ok(()),
        }),
        Expr::Select(select) => check_part(&select.operand),
        Expr::Struct(message) => Err(UnknownName::Variable(message.type_name.clone())),
        Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => Ok(()),
    }
}

fn check_call(cel: &Interpreter, call: &CallExpr, variables: &[&str]) -> Result<(), UnknownName> {
    let is_declared_on = |target: Option<Expr>| {
        let bare_call = CallExpr {
            func_name: call.func_name.clone(),
            target: target.map(|expr| IdedExpr { id: 0, expr }.into()),
            args: Vec::new(),
        };
        !is_undeclared(cel, Expr::Call(bare_call))
    };
    let is_declared = match call.target.as_deref() {
        // The target is a part of the function's name, as in `optional.of`.
        Some(target)
            if foreign_root(target, variables).is_some()
                && is_declared_on(Some(target.expr.clone())) =>
        {
            true
        }
        Some(target) => {
            check(cel, target, variables)?;
            is_declared_on(Some(Expr::List(ListExpr::new(Vec::new()))))
        }
        None => is_operator(&call.func_name) || is_declared_on(None),
    };
    if !is_declared {
        return Err(UnknownName::Function(call.func_name.clone()));
    }
    let mut arguments = call.args.iter();
    arguments.try_for_each(|argument| check(cel, argument, variables))
}

/// Operators and our own functions have names that no query can spell.
fn is_operator(function: &str) -> bool {
    function.contains(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_')
}

/// The `a` of a name such as `a.b.c`, unless that is one of `variables`.
fn foreign_root<'e>(node: &'e IdedExpr, variables: &[&str]) -> Option<&'e str> {
    match &node.expr {
        Expr::Ident(name) if !variables.contains(&name.trim_start_matches('.')) => Some(name),
        Expr::Select(select) => foreign_root(&select.operand, variables),
        _ => None,
    }
}

fn is_undeclared(cel: &Interpreter, expr: Expr) -> bool {
    let result = cel.resolve(&IdedExpr { id: 0, expr });
    matches!(result, Err(ExecutionError::UndeclaredReference(_)))
}
