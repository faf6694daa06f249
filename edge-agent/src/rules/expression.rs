//! A CEL expression over a reading as it goes upstream.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};

use cel::common::types::{CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, CelUInt};
use cel::common::value::Val;
use cel::{Context, Env, Program};
use edge_codec::JsonWriter;
use edge_state::Subject;
use edge_sync::Lookups;
use serde_json::Value as Json;

pub const READING_VARIABLES: [&str; 9] =
    ["device", "tags", "source", "message", "time", "fields", "seq", "gateway", "stream"];
pub const DEVICE_VARIABLES: [&str; 2] = ["device", "tags"];
const TYPE_NAMES: [&str; 10] = ["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];
/// Parsing and evaluating recurse, so this also bounds the stack.
const MAX_BYTES: usize = 2048;

static STANDARD: LazyLock<Arc<Env>> = LazyLock::new(|| Arc::new(Env::stdlib()));

#[derive(Clone, Debug)]
pub struct Expression {
    text: String,
    program: Arc<Program>,
    /// Only what it names is worked out for each reading.
    pub variables: Vec<&'static str>,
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
        let program =
            catch_unwind(|| Program::compile(text)).map_err(|_| "this is no valid CEL")?.map_err(|errors| {
                let first = errors.errors.first().map(|error| format!("at column {}: {}", error.pos.1, error.msg));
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
            return Err(format!("`{name}` is not known here; there are {}", known.join(", ")));
        }
        if let Some(name) = references.functions().into_iter().find(|name| is_unknown_function(name)) {
            return Err(format!("there is no function `{name}`"));
        }
        let variables = known.iter().copied().filter(|name| references.has_variable(name)).collect();
        Ok(Expression { text: text.into(), program: Arc::new(program), variables })
    }

    /// An error says why it cannot be evaluated.
    pub fn holds(&self, scope: &Scope) -> Result<bool, Unevaluated> {
        match catch_unwind(AssertUnwindSafe(|| self.program.execute(&scope.context))) {
            Ok(Ok(cel::Value::Bool(holds))) => Ok(holds),
            Ok(Err(error)) => Err(Unevaluated(Some(error))),
            _ => Err(Unevaluated(None)),
        }
    }
}

/// The crate looks functions up only when they are called.
fn is_unknown_function(name: &str) -> bool {
    let undeclared = |call: String| {
        let outcome = Program::compile(&call).map(|program| program.execute(&Scope::new().context));
        matches!(outcome, Ok(Err(cel::ExecutionError::UndeclaredReference(_))))
    };
    name.starts_with(char::is_alphabetic) && undeclared(format!("{name}('')")) && undeclared(format!("''.{name}()"))
}

pub struct Unevaluated(Option<cel::ExecutionError>);

impl std::fmt::Display for Unevaluated {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.0 {
            Some(error) => error.fmt(f),
            None => f.write_str("the result is neither true nor false"),
        }
    }
}

/// The values of the variables.
pub struct Scope {
    context: Context<'static, 'static>,
    json: Vec<u8>,
}

impl Scope {
    pub fn new() -> Scope {
        Scope { context: Context::with_env(STANDARD.clone()), json: Vec::new() }
    }

    pub fn set_device(&mut self, variables: &[&str], device: &str, lookups: &Lookups) {
        if variables.contains(&"device") {
            self.context.add_variable_as_val("device", text(device));
        }
        if variables.contains(&"tags") {
            self.set_object("tags", |json| _ = lookups.write(device, json));
        }
    }

    pub fn set_reading(&mut self, variables: &[&str], subject: &Subject, lookups: &Lookups) {
        let reading = &subject.reading;
        if variables.iter().any(|name| DEVICE_VARIABLES.contains(name)) {
            self.set_device(variables, &subject.naming.device(reading), lookups);
        }
        for &name in variables {
            let value = match name {
                "source" => text(subject.source),
                "message" => text(reading.message()),
                "time" => text(JsonWriter::time_text(reading.time().ok().flatten().unwrap_or(subject.arrival_ns))),
                "seq" => Box::new(CelInt::from(subject.seq as i64)),
                "gateway" => text(subject.gateway),
                "stream" => text(subject.stream.to_string()),
                "fields" => {
                    // Going through JSON makes an f32 the number that upstream sees: 0.1, not 0.10000000149.
                    self.set_object(name, |json| reading.write_fields(json));
                    continue;
                }
                _ => continue,
            };
            self.context.add_variable_as_val(name, value);
        }
    }

    fn set_object(&mut self, name: &str, write: impl FnOnce(&mut Vec<u8>)) {
        self.json.clear();
        write(&mut self.json);
        let object = if self.json.is_empty() {
            Json::Object(Default::default())
        } else {
            serde_json::from_slice(&self.json).unwrap_or_default()
        };
        self.context.add_variable_as_val(name, convert(object));
    }
}

fn text(text: impl Into<String>) -> Box<dyn Val> {
    Box::new(CelString::from(text.into()))
}

fn convert(json: Json) -> Box<dyn Val> {
    match json {
        Json::Null => Box::new(CelNull),
        Json::Bool(flag) => Box::new(CelBool::from(flag)),
        Json::String(string) => text(string),
        Json::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(int), _) => Box::new(CelInt::from(int)),
            (_, Some(uint)) => Box::new(CelUInt::from(uint)),
            _ => Box::new(CelDouble::from(number.as_f64().unwrap_or(f64::NAN))),
        },
        Json::Array(items) => Box::new(CelList::from(items.into_iter().map(convert).collect::<Vec<_>>())),
        Json::Object(members) => Box::new(CelMap::from(
            members.into_iter().map(|(key, value)| (CelMapKey::from(key), convert(value))).collect::<HashMap<_, _>>(),
        )),
    }
}
