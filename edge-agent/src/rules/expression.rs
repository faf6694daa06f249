//! A CEL expression over a reading as it goes upstream.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use cel::Program;
use cel::common::ast::IdedExpr;

use super::cost;
use super::scope::{Needs, Scope};
use super::shortcut::Shortcut;
use super::syntax::{all_within, member_of, variable};

pub const READING_VARIABLES: [&str; 9] = [
    "device", "tags", "source", "message", "time", "fields", "seq", "gateway", "stream",
];
pub const DEVICE_VARIABLES: [&str; 2] = ["device", "tags"];
const TYPE_NAMES: [&str; 10] = [
    "bool",
    "bytes",
    "double",
    "int",
    "list",
    "map",
    "null_type",
    "string",
    "type",
    "uint",
];
/// Parsing and evaluating recurse, so this also bounds the stack.
const MAX_BYTES: usize = 2048;

#[derive(Clone, Debug)]
pub struct Expression {
    pub text: String,
    pub(super) as_written: Arc<IdedExpr>,
    with_cost_limit: Arc<IdedExpr>,
    pub(super) shortcut: Option<Arc<Shortcut>>,
    pub needs: Needs,
}

impl PartialEq for Expression {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Expression {
    pub fn compile(text: &str, known: &[&'static str]) -> Result<Expression, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("an expression has at most {MAX_BYTES} bytes"));
        }
        let program = catch_unwind(|| Program::compile(text))
            .map_err(|_| "this is no valid CEL")?
            .map_err(|errors| {
                let first = errors
                    .errors
                    .first()
                    .map(|error| format!("at column {}: {}", error.pos.1, error.msg));
                format!("this is no valid CEL: {}", first.unwrap_or_default())
            })?;
        let (references, compact) = (program.references(), text.replace(char::is_whitespace, ""));
        // Macros such as `exists(v, …)` bring in variables of their own.
        let is_bound = |name: &str| {
            name.starts_with(['@', '_'])
                || compact.contains(&format!("({name},"))
                || compact.contains(&format!(",{name},"))
        };
        if let Some(name) = references
            .variables()
            .iter()
            .find(|name| !known.contains(name) && !TYPE_NAMES.contains(name) && !is_bound(name))
        {
            return Err(format!(
                "`{name}` is not known here; there are {}",
                known.join(", ")
            ));
        }
        if let Some(name) = references
            .functions()
            .into_iter()
            .find(|name| is_unknown_function(name))
        {
            return Err(format!("there is no function `{name}`"));
        }
        let variables = known
            .iter()
            .copied()
            .filter(|name| references.has_variable(name))
            .collect();
        let parts = all_within(program.expression());
        let fields: Vec<String> = parts
            .iter()
            .filter_map(|part| member_of("fields", part))
            .map(String::from)
            .collect();
        let all_fields = parts
            .iter()
            .filter(|part| variable(part) == Some("fields"))
            .count()
            > fields.len();
        let mut with_cost_limit = program.expression().clone();
        cost::instrument(&mut with_cost_limit, false);
        Ok(Expression {
            text: text.into(),
            as_written: Arc::new(program.expression().clone()),
            with_cost_limit: Arc::new(with_cost_limit),
            shortcut: Shortcut::of(program.expression()).map(Arc::new),
            needs: Needs {
                variables,
                fields,
                all_fields,
            },
        })
    }

    /// An error says why it cannot be evaluated.
    pub fn holds(&self, scope: &Scope) -> Result<bool, Unevaluated> {
        let evaluate = || {
            catch_unwind(AssertUnwindSafe(|| {
                scope.context.resolve(&self.with_cost_limit)
            }))
        };
        match cost::within_limit(scope.items, evaluate) {
            Some(Ok(Ok(cel::Value::Bool(holds)))) => Ok(holds),
            Some(Ok(Err(error))) => Err(Unevaluated::Failed(error)),
            Some(_) => Err(Unevaluated::NoBoolean),
            None => Err(Unevaluated::TooCostly),
        }
    }
}

/// The crate looks functions up only when they are called.
fn is_unknown_function(name: &str) -> bool {
    let undeclared = |call: String| {
        let outcome = Program::compile(&call).map(|program| program.execute(&Scope::new().context));
        matches!(
            outcome,
            Ok(Err(cel::ExecutionError::UndeclaredReference(_)))
        )
    };
    name.starts_with(char::is_alphabetic)
        && undeclared(format!("{name}('')"))
        && undeclared(format!("''.{name}()"))
}

pub enum Unevaluated {
    Failed(cel::ExecutionError),
    NoBoolean,
    TooCostly,
}

impl std::fmt::Display for Unevaluated {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Unevaluated::Failed(error) => match error.to_string() {
                text if text.contains("null_type") => write!(f, "a value is null ({text})"),
                text => f.write_str(&text),
            },
            Unevaluated::NoBoolean => f.write_str("the result is neither true nor false"),
            Unevaluated::TooCostly => f.write_str("it is too costly, and was cut short"),
        }
    }
}
