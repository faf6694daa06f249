//! Which parts of a schema describe which values of a document. Both are named by JSON pointers.

use edge_tests::Value;
use edge_tests::schema::Schema;

/// A table of a document.
pub struct Table {
    pub place: String,
    /// The parts of the schema that it fits, and that list keys.
    pub parts: Vec<String>,
}

pub fn child(pointer: &str, key: &str) -> String {
    format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"))
}

pub fn part<'a>(schema: &'a Schema, pointer: &str) -> &'a Value {
    schema
        .json
        .pointer(pointer)
        .unwrap_or_else(|| panic!("the schema lacks {pointer}"))
}

pub fn keys(object: &Value) -> impl Iterator<Item = &String> {
    object
        .as_object()
        .into_iter()
        .flat_map(|object| object.keys())
}

/// Every part of the schema that lists keys.
pub fn parts_with_keys(value: &Value, pointer: &str) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(members) => members
            .iter()
            .map(|(key, value)| (key.clone(), value))
            .collect(),
        Value::Array(items) => (0..).map(|index| index.to_string()).zip(items).collect(),
        _ => Vec::new(),
    };
    let below = children
        .iter()
        .flat_map(|(key, value)| parts_with_keys(value, &child(pointer, key)));
    let own =
        (value["type"] == "object" && value["properties"].is_object()).then(|| pointer.into());
    below.chain(own).collect()
}

/// A part with all that it leads to by `$ref` and `anyOf`, as far as `is_followed` agrees.
pub fn alternatives(
    schema: &Schema,
    pointer: &str,
    is_followed: &dyn Fn(&str) -> bool,
) -> Vec<String> {
    if !is_followed(pointer) {
        return Vec::new();
    }
    let own = part(schema, pointer);
    let target = own["$ref"].as_str().map(|target| target[1..].to_owned());
    let branches = (0..own["anyOf"].as_array().map_or(0, Vec::len))
        .map(|index| format!("{pointer}/anyOf/{index}"));
    let further = branches
        .chain(target)
        .flat_map(|next| alternatives(schema, &next, is_followed));
    further.chain([pointer.into()]).collect()
}

/// The tables in a value that these parts describe, outermost first.
pub fn tables(schema: &Schema, pointers: &[String], value: &Value, place: &str) -> Vec<Table> {
    if !value.is_object() && !value.is_array() {
        return Vec::new();
    }
    let fits = |pointer: &str| schema.validate_at(pointer, value).is_ok();
    let parts = Vec::from_iter(
        pointers
            .iter()
            .flat_map(|pointer| alternatives(schema, pointer, &fits)),
    );
    let below = |suffix: &str| {
        let pointers = parts.iter().map(|pointer| format!("{pointer}{suffix}"));
        Vec::from_iter(
            pointers.filter(|pointer| schema.json.pointer(pointer).is_some_and(Value::is_object)),
        )
    };
    let mut found = Vec::new();
    if value.is_object() {
        let mut parts = parts.clone();
        parts.retain(|pointer| part(schema, pointer)["properties"].is_object());
        found.push(Table {
            place: place.into(),
            parts,
        });
    }
    for key in keys(value) {
        let pointers = [
            below(&child("/properties", key)),
            below("/additionalProperties"),
        ]
        .concat();
        found.extend(tables(schema, &pointers, &value[key], &child(place, key)));
    }
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        found.extend(tables(
            schema,
            &below("/items"),
            item,
            &format!("{place}/{index}"),
        ));
    }
    found
}
