//! The schemas that the binary prints, in a real JSON Schema validator.

use std::cell::RefCell;

use boon::{Compiler, Schemas};
use serde_json::Value;

use crate::command::cli;

const URL: &str = "urn:edge-agent:schema";

pub struct Schema {
    pub json: Value,
    validator: RefCell<(Compiler, Schemas)>,
}

impl Schema {
    /// `kind` is `config` or `format`.
    pub fn printed(kind: &str) -> Schema {
        let json = cli(&["schema", kind], b"").ok().json();
        let mut compiler = Compiler::new();
        compiler.add_resource(URL, json.clone()).unwrap();
        let validator = RefCell::new((compiler, Schemas::new()));
        Schema { json, validator }
    }

    /// By the part of the schema at this JSON pointer. The first use also checks the schema against its draft.
    pub fn validate_at(&self, pointer: &str, value: &Value) -> Result<(), String> {
        let (compiler, schemas) = &mut *self.validator.borrow_mut();
        let compiled = compiler.compile(&format!("{URL}#{pointer}"), schemas);
        let index = compiled.unwrap_or_else(|error| panic!("{error:#}"));
        schemas
            .validate(value, index)
            .map_err(|error| format!("{error:#}"))
    }

    pub fn validate(&self, toml: &str) -> Result<(), String> {
        self.validate_at("", &toml_as_json(toml))
    }
}

/// As an editor sees it: dates are text.
pub fn toml_as_json(text: &str) -> Value {
    fn convert(value: toml::Value) -> Value {
        match value {
            toml::Value::Datetime(time) => time.to_string().into(),
            toml::Value::Array(items) => items.into_iter().map(convert).collect(),
            toml::Value::Table(table) => table
                .into_iter()
                .map(|(key, value)| (key, convert(value)))
                .collect(),
            scalar => serde_json::to_value(scalar).unwrap(),
        }
    }
    let table = text
        .parse()
        .unwrap_or_else(|error| panic!("{error}\n{text}"));
    convert(toml::Value::Table(table))
}
