//! What the schemas accept and refuse, and what they tell an editor.

use std::fs::read_to_string;
use std::path::PathBuf;

use edge_tests::command::workspace;
use edge_tests::schema::{Schema, toml_as_json};
use edge_tests::{Agent, cli};

use crate::walk::{child, keys, part, parts_with_keys};

/// Each with its text, also from the folders within.
fn files(folder: &str, extension: &str) -> Vec<(PathBuf, String)> {
    let mut found = Vec::new();
    for entry in workspace().join(folder).read_dir().unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            found.extend(files(path.to_str().unwrap(), extension));
        } else if path.extension().is_some_and(|own| own == extension) {
            found.push((path.clone(), read_to_string(path).unwrap()));
        }
    }
    found.sort();
    found
}

pub fn toml_files(folder: &str) -> Vec<(PathBuf, String)> {
    let found = files(folder, "toml");
    assert!(!found.is_empty(), "{folder} has no TOML file");
    found
}

#[track_caller]
fn assert_all_valid(kind: &str, documents: &[(PathBuf, String)]) {
    let schema = Schema::printed(kind);
    for (path, text) in documents {
        if let Err(error) = schema.validate(text) {
            panic!("{}: {error}\n{text}", path.display());
        }
    }
}

#[test]
fn every_shipped_config_and_format_is_valid() {
    let (formats, configs): (Vec<_>, Vec<_>) = toml_files("configs")
        .into_iter()
        .partition(|(path, _)| path.parent().unwrap().ends_with("formats"));
    assert_all_valid("config", &configs);
    assert_all_valid("format", &formats);
    assert_all_valid("format", &toml_files("tests/fuzz/seeds"));
}

#[test]
fn every_config_and_format_in_the_manual_is_valid() {
    let mut pages = files("docs", "md");
    let readme = workspace().join("README.md");
    pages.push((readme.clone(), read_to_string(readme).unwrap()));
    let config_schema = Schema::printed("config").json;
    let (mut configs, mut formats) = (Vec::new(), Vec::new());
    for (path, page) in &pages {
        for block in page.split("```toml\n").skip(1) {
            let text = block.split("```").next().unwrap();
            // The blocks that are left out are steps, other parts of a format, or the configs of other programs.
            if text.parse::<toml::Table>().is_err() {
                continue;
            }
            let document = toml_as_json(text);
            if document
                .get("frame")
                .and(document.get("messages"))
                .is_some()
            {
                formats.push((path.clone(), text.to_owned()));
            } else if keys(&document).any(|key| config_schema["properties"].get(key).is_some()) {
                configs.push((path.clone(), text.to_owned()));
            }
        }
    }
    assert!(
        configs.len() >= 20 && formats.len() >= 10,
        "examples were missed"
    );
    assert_all_valid("config", &configs);
    assert_all_valid("format", &formats);
}

const CONFIG: &str = r#"
spool = { max_size = "1GiB", keep = "1h" }
sources.plant = { type = "tcp", listen = "127.0.0.1:7070", format = "native", ack = true }
sources.meter = { type = "modbus", connect = "127.0.0.1:502", devices.a = 1, registers.v = { input = 0, type = "f32" } }
upstreams.cloud = { type = "mqtt", url = "mqtt://127.0.0.1", username = { env = "NAME", default = "gw" } }
rules.hot = { when = "true", action = "alert" }

[formats.own]
frame = { sync = "AA 55", size = 8 }
messages = [{ name = "a", fields.t = { at = 2, type = "u16" } }, { name = "b", read = [{ skip = 2 }] }]
"#;

#[test]
fn typical_mistakes_are_refused_by_the_schema_as_by_check() {
    let (schema, agent) = (Schema::printed("config"), Agent::with_file_upstream());
    agent.write("config.toml", CONFIG);
    agent.cli(&["check"]).ok();
    schema.validate(CONFIG).unwrap();
    for (right, wrong) in [
        ("sources.plant", "source.plant"),
        ("\"1GiB\"", "\"plenty\""),
        ("\"1h\"", "3600"),
        ("\"1h\"", "\"3600\""),
        ("\"tcp\"", "\"tpc\""),
        ("\"tcp\"", "\"udp\""),
        ("type = \"tcp\", ", ""),
        ("listen", "lisen"),
        ("\"127.0.0.1:7070\"", "7070"),
        ("127.0.0.1:502", "127.0.0.1"),
        (", format = \"native\"", ""),
        ("ack = true", "ack = \"yes\""),
        ("ack = true", "ack = { env = \"ACK\", default = \"true\" }"),
        ("devices.a = 1", "devices.a = 256"),
        (
            "devices.a = 1",
            "devices.a = 1, path = \"port\", baud = 9600",
        ),
        ("input = 0", "input = 0, holding = 0"),
        ("\"f32\"", "\"f33\""),
        ("mqtt://", "tcp://"),
        ("username", "password"),
        ("default", "fallback"),
        (", action = \"alert\"", ""),
        ("AA 55", "$GP"),
        ("at = 2, ", ""),
        ("\"u16\"", "\"uint16\""),
        ("skip = 2", "skip = 2, scale = 2"),
    ] {
        let config = CONFIG.replacen(right, wrong, 1);
        assert!(
            schema.validate(&config).is_err(),
            "{wrong:?} in place of {right:?} is accepted"
        );
        agent.write("config.toml", config);
        agent.cli(&["check"]).exits(78);
    }
}

#[test]
fn only_a_format_within_a_config_takes_text_from_the_environment() {
    let (_, format) = CONFIG.split_once("[formats.own]").unwrap();
    let (config_schema, format_schema) = (Schema::printed("config"), Schema::printed("format"));
    format_schema.validate(format).unwrap();
    for text in ["\"AA 55\"", "\"u16\"", "\"a\""] {
        let variable = format!("{{ env = \"UNSET\", default = {text} }}");
        config_schema
            .validate(&CONFIG.replace(text, &variable))
            .unwrap();
        assert!(
            format_schema
                .validate(&format.replace(text, &variable))
                .is_err()
        );
    }
}

#[test]
fn every_key_has_a_line_of_description_and_a_default_that_fits_it() {
    let schema = Schema::printed("config");
    let tables = parts_with_keys(&schema.json, "");
    assert!(tables.len() > 50);
    for table in tables {
        for key in keys(&part(&schema, &table)["properties"]) {
            let own = child(&format!("{table}/properties"), key);
            let pointer = part(&schema, &own)["$ref"]
                .as_str()
                .map_or(&*own, |target| &target[1..]);
            let definition = part(&schema, pointer);
            let description = definition["description"].as_str().unwrap_or_default();
            assert!(
                description.ends_with('.') && description.len() <= 120,
                "{own}: {description:?}"
            );
            if let Some(default) = definition.get("default") {
                schema.validate_at(pointer, default).unwrap();
            }
        }
    }
}

#[test]
fn the_bare_command_prints_the_schema_of_the_config() {
    let bare = cli(&["schema"], b"").ok().json();
    assert_eq!(bare, Schema::printed("config").json);
    assert_eq!(bare["$schema"], "http://json-schema.org/draft-07/schema#");
    cli(&["schema", "rules"], b"")
        .exits(2)
        .says("config, format");
}
