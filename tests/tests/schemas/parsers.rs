//! The schemas against the parsers, in both directions.
//!
//! Given nonsense, `check` says which keys, choices or range it expected there. So nonsense is put in each kind of
//! table and under each key, and the answer must be what the schema says. Formats are tried within a config.

use std::collections::BTreeSet;
use std::fs::read_to_string;

use edge_tests::certificate::self_signed;
use edge_tests::command::workspace;
use edge_tests::schema::{Schema, toml_as_json};
use edge_tests::{Agent, Outcome, Value, cli, json};

use crate::documents::toml_files;
use crate::walk::{Table, alternatives, child, keys, part, parts_with_keys, tables};

/// It is like no key or choice, so that an error lists them all and suggests none.
const NONSENSE: &str = "§";

/// Keys that a parser lists only to give a better error, by the definition that rightly lacks them.
const ONLY_HINTED: [(&str, &[&str]); 3] = [
    (
        "/definitions/copied_part",
        &["checksum", "text", "value", "length", "now", "stuffed"],
    ),
    ("/definitions/xor_stuffing", &["pairs"]),
    ("/definitions/time", &["since"]),
];

type Words = BTreeSet<String>;

/// Valid configs that between them have every kind of table, and every key.
fn specimens() -> Vec<Value> {
    let within_config = |format: &str| {
        let upstream = Agent::file_upstream("-");
        json!({"formats": {"specimen": toml_as_json(format)}, "upstreams": {"out": upstream}})
    };
    let own = [
        toml_as_json(include_str!("every_key.toml")),
        within_config(include_str!("rare_format_keys.toml")),
    ];
    let shipped = toml_files("configs/formats")
        .into_iter()
        .map(|(_, text)| within_config(&text));
    own.into_iter().chain(shipped).collect()
}

struct Comparison {
    schema: Schema,
    agent: Agent,
    /// The parts of the schema that have been compared.
    compared: Words,
    /// The keys that a specimen has, as the pointers of their schemas.
    used: Words,
    differences: Vec<String>,
}

impl Comparison {
    fn new() -> Comparison {
        let agent = Agent::with_file_upstream();
        agent.write("secret", "secret\n");
        agent.write("devices.csv", "device,site\n1,north\n");
        agent.write(
            "codec.js",
            "function decodeUplink(input) { return { data: {} }; }",
        );
        self_signed(&agent.path(""), "own");
        Comparison {
            schema: Schema::printed("config"),
            agent,
            compared: Words::new(),
            used: Words::new(),
            differences: Vec::new(),
        }
    }

    fn check(&self, config: &Value) -> Outcome {
        self.agent
            .write("config.toml", toml::to_string(config).unwrap());
        self.agent.cli(&["check"])
    }

    /// The first line of the error, when this key of the table holds nonsense.
    fn error_for(&self, config: &Value, table: &Table, key: &str) -> String {
        let mut config = config.clone();
        config.pointer_mut(&table.place).unwrap()[key] = NONSENSE.into();
        self.check(&config)
            .stderr
            .lines()
            .next()
            .unwrap_or_default()
            .into()
    }

    /// Where it is defined, which for a key that several tables share is one place.
    fn definition_of(&self, pointer: &str, key: &str) -> String {
        let own = child(&format!("{pointer}/properties"), key);
        part(&self.schema, &own)["$ref"]
            .as_str()
            .map_or(own, |target| target[1..].into())
    }

    fn note<T: PartialEq + std::fmt::Debug>(&mut self, pointer: &str, in_schema: T, in_parser: T) {
        if in_schema != in_parser {
            self.differences.push(format!(
                "{pointer}:\n  schema {in_schema:?}\n  parser {in_parser:?}"
            ));
        }
    }

    fn compare_specimen(&mut self, config: &Value) {
        self.check(config).ok();
        self.schema
            .validate_at("", config)
            .unwrap_or_else(|error| panic!("{error}"));
        for table in tables(&self.schema, &[String::new()], config, "") {
            for pointer in &table.parts {
                let is_closed = part(&self.schema, pointer)["additionalProperties"] == false;
                if self.compared.insert(format!("keys of {pointer}")) && is_closed {
                    self.compare_keys(config, &table, pointer);
                }
                for key in keys(config.pointer(&table.place).unwrap()) {
                    let is_listed = part(&self.schema, pointer)["properties"].get(key).is_some();
                    if is_listed && self.used.insert(self.definition_of(pointer, key)) {
                        self.compare_values(config, &table, pointer, key);
                    }
                }
            }
        }
    }

    fn compare_keys(&mut self, config: &Value, table: &Table, pointer: &str) {
        let mut in_schema =
            Words::from_iter(keys(&part(&self.schema, pointer)["properties"]).cloned());
        let hinted = ONLY_HINTED.iter().filter(|(name, _)| *name == pointer);
        in_schema.extend(hinted.flat_map(|(_, keys)| keys.iter().map(|key| key.to_string())));
        if pointer.ends_with("_source") {
            // It is taken out before the type's parser sees the table.
            assert!(in_schema.remove("renamed_from"), "{pointer}");
        }
        let in_parser = listed(&self.error_for(config, table, NONSENSE), "unknown key");
        self.note(pointer, in_schema, in_parser);
    }

    fn compare_values(&mut self, config: &Value, table: &Table, pointer: &str, key: &str) {
        let definition = self.definition_of(pointer, key);
        let mut forms = alternatives(&self.schema, &definition, &|_| true);
        // A register takes these too, though its error lists only the types of a format.
        forms.retain(|form| form != "/definitions/manual_type");
        let forms = Vec::from_iter(forms.iter().map(|form| part(&self.schema, form).clone()));
        if key == "type" && forms.iter().any(|form| form["const"].is_string()) {
            // The table that chooses among the types has the whole list.
            return;
        }
        let error = self.error_for(config, table, key);
        let choices = Words::from_iter(forms.iter().flat_map(|form| texts(&form["enum"])));
        self.note(&definition, choices, listed(&error, "unknown value"));
        let own = &forms[forms.len() - 1];
        if let (Some(min), Some(max)) = (own.get("minimum"), own.get("maximum")) {
            let in_parser = error
                .split("a whole number ")
                .nth(1)
                .and_then(|rest| rest.split(',').next());
            self.note(
                &definition,
                Some(&*format!("from {min} to {max}")),
                in_parser,
            );
        }
    }
}

/// What an error of this kind says was expected.
fn listed(error: &str, kind: &str) -> Words {
    let list = error
        .split_once(kind)
        .and_then(|(_, rest)| rest.split_once("expected one of: "));
    list.into_iter()
        .flat_map(|(_, list)| list.split(", "))
        .map(String::from)
        .collect()
}

fn texts(list: &Value) -> impl Iterator<Item = String> {
    list.as_array()
        .into_iter()
        .flatten()
        .map(|text| text.as_str().unwrap().into())
}

#[test]
fn the_schemas_have_the_keys_choices_and_ranges_of_the_parsers() {
    let mut comparison = Comparison::new();
    for config in specimens() {
        comparison.compare_specimen(&config);
    }
    assert!(
        comparison.differences.is_empty(),
        "{}",
        comparison.differences.join("\n")
    );

    let mut untried = Words::new();
    for pointer in parts_with_keys(&comparison.schema.json, "") {
        if !comparison.compared.contains(&format!("keys of {pointer}")) {
            untried.insert(pointer.clone());
        }
        let definitions = keys(&part(&comparison.schema, &pointer)["properties"])
            .map(|key| comparison.definition_of(&pointer, key));
        untried.extend(definitions.filter(|definition| !comparison.used.contains(definition)));
    }
    assert!(
        untried.is_empty(),
        "add these to a specimen beside this test: {untried:#?}"
    );
}

#[test]
fn every_type_that_can_be_chosen_has_its_table() {
    let definitions = &Schema::printed("config").json["definitions"];
    for name in ["source", "upstream", "lookup"] {
        let chooser = &definitions[name];
        let types = Vec::from_iter(texts(&chooser["properties"]["type"]["anyOf"][0]["enum"]));
        let table = |kind: &String| json!({"$ref": format!("#/definitions/{kind}_{name}")});
        let branch =
            |kind| json!({"if": {"properties": {"type": {"const": kind}}}, "then": table(kind)});
        assert_eq!(chooser["anyOf"], Value::from_iter(types.iter().map(table)));
        assert_eq!(
            chooser["dependencies"]["type"]["allOf"],
            Value::from_iter(types.iter().map(branch))
        );
    }
}

/// The texts in a constant of the source, for the lists that no error gives.
fn constant(file: &str, name: &str) -> Vec<String> {
    let source = read_to_string(workspace().join(file)).unwrap();
    let (_, rest) = source
        .split_once(&format!("const {name}:"))
        .unwrap_or_else(|| panic!("{file} lacks {name}"));
    let (list, _) = rest.split_once("];").unwrap();
    list.split('"')
        .skip(1)
        .step_by(2)
        .map(String::from)
        .collect()
}

#[test]
fn every_kind_of_step_is_in_the_schema() {
    let schema = Schema::printed("format");
    let steps = alternatives(&schema, "/definitions/step", &|_| true);
    let known = Words::from_iter(
        steps
            .iter()
            .flat_map(|step| keys(&part(&schema, step)["properties"]))
            .cloned(),
    );
    let kinds = Words::from_iter(constant("codec/src/language/step_parser/mod.rs", "KINDS"));
    assert!(!kinds.is_empty());
    assert_eq!(kinds.difference(&known).next(), None);
}

#[test]
fn the_other_names_of_register_types_are_those_of_the_parser() {
    let pairs = constant("codec/src/modbus/register.rs", "OTHER_NAMES");
    let of_bits = ["bit", "boolean"].map(String::from);
    let in_parser = Words::from_iter(pairs.into_iter().step_by(2).chain(of_bits));
    let schema = Schema::printed("config");
    assert_eq!(
        Words::from_iter(texts(&part(&schema, "/definitions/manual_type")["enum"])),
        in_parser
    );
}

#[test]
fn the_formats_that_an_editor_offers_are_the_built_in_ones() {
    let listing = cli(&["formats"], b"").ok().stdout;
    let built_in = listing
        .lines()
        .map(|line| line.split(' ').next().unwrap().to_owned());
    let schema = Schema::printed("config");
    let offered = texts(part(&schema, "/definitions/format_name/anyOf/0/examples"));
    assert_eq!(Words::from_iter(offered), Words::from_iter(built_in));
}
