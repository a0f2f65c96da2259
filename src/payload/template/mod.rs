//! Templates: CEL expressions, written as `${…}`, in the keys and strings of an object.
//!
//! They are filled in after the YAML has been parsed, so no value can inject YAML.

mod error;
mod syntax;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use self::error::ExpressionProblem;
pub use self::error::TemplateError;
pub use self::syntax::hide_expressions;
use self::tree::Node;
use super::limits::count_values;
use super::query::{self, Query, RenderingBudget};
use super::{Identity, MAX_BYTES, Sensitivity, SetBudget, manifest};
use crate::telemetry::text::truncated;

const CLUSTER: &str = "cluster";
const VALUES: &str = "values";
const MAX_EXPRESSIONS: usize = 1000;
/// How much of an expression, or of an object's name, an error quotes.
const MAX_QUOTED_BYTES: usize = 160;

/// The distinct expressions of a source. Each is evaluated once for a cluster, however often it
/// is used.
#[derive(Default)]
pub struct Expressions {
    all: Vec<Expression>,
    /// The index of each, by its text.
    indices: HashMap<String, usize>,
}

struct Expression {
    query: Query,
    /// The names of the `values` that it reads. `None` stands for any.
    reads: Vec<Option<String>>,
    /// In how many places it stands.
    uses: usize,
    /// The first confidential object that it stands in, which errors name in its place.
    confidential_object: Option<String>,
}

/// An object whose keys or strings hold expressions.
pub struct Template {
    /// Any expression in the name or the namespace is still as it was written.
    pub identity: Identity,
    /// Its kind and name, as a message may give them.
    pub name: String,
    /// Its annotations forbid its deletion, or may do so on some cluster.
    pub may_be_kept: bool,
    root: Node,
}

/// What [`Expressions::adopt`] found an object to be.
pub enum Adopted {
    Templated(Template),
    /// The object has no `${` at all, and is given back.
    Plain(Value),
}

impl Expressions {
    /// Compiles the object's expressions, and adds those that are new. A template counts toward
    /// `budget`, and a plain object does not.
    pub fn adopt(
        &mut self,
        object: Value,
        sensitivity: Sensitivity,
        budget: &mut SetBudget,
    ) -> Result<Adopted, TemplateError> {
        if !syntax::is_templated(&object) {
            return Ok(Adopted::Plain(object));
        }
        budget.count_object(object.to_string().len())?;
        budget.count_template_values(count_values(&object))?;

        let identity = Identity::as_written(&object);
        let is_confidential = sensitivity.is_confidential() || identity.kind == "Secret";
        let mut name = identity.to_string();
        if is_confidential {
            name = hide_expressions(&name);
        }
        let name = truncated(name, MAX_QUOTED_BYTES);
        let may_be_kept = manifest::prunable(&object) == Some(false);
        let confidential_object = is_confidential.then_some(name.as_str());
        let root = Node::new(object, &mut |text| {
            self.add(text, confidential_object, budget)
        })?;
        Ok(Adopted::Templated(Template {
            identity,
            name,
            may_be_kept,
            root,
        }))
    }

    /// Notes one use of an expression, and returns its index.
    fn add(
        &mut self,
        text: &str,
        confidential_object: Option<&str>,
        budget: &mut SetBudget,
    ) -> Result<usize, TemplateError> {
        budget.count_template_values(1)?;
        if let Some(&index) = self.indices.get(text) {
            let known = &mut self.all[index];
            known.uses += 1;
            if known.confidential_object.is_none() {
                known.confidential_object = confidential_object.map(Into::into);
            }
            return Ok(index);
        }
        let index = self.all.len();
        if index == MAX_EXPRESSIONS {
            return Err(TemplateError::TooManyExpressions);
        }
        let query = Query::compile(text)
            .map_err(|error| expression_error(text, confidential_object, error.into()))?;
        budget.count_expression(text)?;
        self.indices.insert(text.into(), index);
        self.all.push(Expression {
            reads: query.fields_of(VALUES),
            query,
            uses: 1,
            confidential_object: confidential_object.map(Into::into),
        });
        Ok(index)
    }

    /// An error for each expression with a variable or function that does not exist. The daemon
    /// refuses such an expression only when it evaluates that name.
    pub fn unknown_names(&self) -> Vec<TemplateError> {
        let error = |(index, expression): (usize, &Expression)| {
            let name = expression.query.unknown_name(&[CLUSTER, VALUES])?;
            Some(self.error_at(index, ExpressionProblem::Unknown(name)))
        };
        self.all.iter().enumerate().filter_map(error).collect()
    }

    /// The names of the `values` that the expressions read. `None` stands for any.
    pub fn values_read(&self) -> impl Iterator<Item = Option<&str>> {
        let reads = self.all.iter().flat_map(|expression| &expression.reads);
        reads.map(Option::as_deref)
    }

    /// Whether the template may read one of the `values` with these names.
    pub fn reads_any(&self, template: &Template, names: &BTreeSet<String>) -> bool {
        self.is_read_in(&template.root, names)
    }

    /// Like [`Self::reads_any`], for the object's name and namespace alone.
    pub fn names_with_any(&self, template: &Template, names: &BTreeSet<String>) -> bool {
        let fields = ["name", "namespace"].map(|it| template.root.field("metadata")?.field(it));
        fields
            .into_iter()
            .flatten()
            .any(|node| self.is_read_in(node, names))
    }

    fn is_read_in(&self, node: &Node, names: &BTreeSet<String>) -> bool {
        let reads_one = |index: usize| {
            let mut reads = self.all.get(index).into_iter().flat_map(|it| &it.reads);
            reads.any(|name| name.as_ref().is_none_or(|name| names.contains(name)))
        };
        !names.is_empty() && node.has_hole(&reads_one)
    }

    /// The value of each expression for this cluster, whose `values` are `named`. It blocks.
    ///
    /// These values are all that [`Self::fill`] knows of the cluster, so clusters with equal
    /// values can share one rendering. What they will add to the templates counts toward `size`
    /// here, so that nothing too large is ever built.
    pub fn evaluate(
        &self,
        cluster: &Value,
        named: &Value,
        cost: &mut RenderingBudget,
        size: &mut SetBudget,
    ) -> Result<Vec<Value>, TemplateError> {
        let queries = self.all.iter().map(|expression| &expression.query);
        let values = query::evaluate(queries, &[(CLUSTER, cluster), (VALUES, named)], cost)
            .map_err(|failed| self.error_at(failed.index, failed.error.into()))?;
        let mut bytes = 0_usize;
        for (Expression { uses, .. }, value) in self.all.iter().zip(&values) {
            bytes = bytes.saturating_add(value.to_string().len().saturating_mul(*uses));
            // Each place has been counted as one value already.
            size.count_template_values((count_values(value) - 1).saturating_mul(*uses))?;
        }
        if bytes > MAX_BYTES {
            return Err(TemplateError::OutputTooLarge);
        }
        size.count_rendered_bytes(bytes)?;
        Ok(values)
    }

    /// The template, with the `values` from [`Self::evaluate`] in place of its expressions.
    pub fn fill(&self, template: &Template, values: &[Value]) -> Result<Value, TemplateError> {
        template.root.fill(self, values)
    }

    /// The error for a problem with the expression at `index`.
    fn error_at(&self, index: usize, problem: ExpressionProblem) -> TemplateError {
        match self.all.get(index) {
            Some(expression) => {
                let confidential_object = expression.confidential_object.as_deref();
                expression_error(&expression.query.text, confidential_object, problem)
            }
            None => TemplateError::WithoutExpression(problem),
        }
    }
}

fn expression_error(
    text: &str,
    confidential_object: Option<&str>,
    problem: ExpressionProblem,
) -> TemplateError {
    match confidential_object {
        Some(object) => TemplateError::ConfidentialExpression {
            object: object.into(),
            cause: problem.without_quotes(),
        },
        None => TemplateError::Expression {
            expression: truncated(text.into(), MAX_QUOTED_BYTES),
            problem,
        },
    }
}
