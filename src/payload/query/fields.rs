//! Which fields of a variable an expression reads.

use cel::IdedExpr;
use cel::common::ast::{EntryExpr, Expr};

/// `None` stands for a use of the variable as a whole, which may read any field.
pub fn read(node: &IdedExpr, variable: &str) -> Vec<Option<String>> {
    let is_it = |node: &IdedExpr| matches!(&node.expr, Expr::Ident(name) if name.trim_start_matches('.') == variable);
    match &node.expr {
        _ if is_it(node) => vec![None],
        Expr::Select(select) if is_it(&select.operand) => vec![Some(select.field.clone())],
        other => (parts(other).into_iter().flat_map(|it| read(it, variable))).collect(),
    }
}

fn parts(expression: &Expr) -> Vec<&IdedExpr> {
    match expression {
        Expr::Call(call) => call
            .target
            .as_deref()
            .into_iter()
            .chain(&call.args)
            .collect(),
        Expr::Comprehension(it) => {
            vec![
                &it.iter_range,
                &it.accu_init,
                &it.loop_cond,
                &it.loop_step,
                &it.result,
            ]
        }
        Expr::List(list) => list.elements.iter().collect(),
        Expr::Map(map) => map.entries.iter().flat_map(|it| sides(&it.expr)).collect(),
        Expr::Struct(message) => message
            .entries
            .iter()
            .flat_map(|it| sides(&it.expr))
            .collect(),
        Expr::Select(select) => vec![&select.operand],
        Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => Vec::new(),
    }
}

fn sides(entry: &EntryExpr) -> Vec<&IdedExpr> {
    match entry {
        EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
        EntryExpr::StructField(field) => vec![&field.value],
    }
}
