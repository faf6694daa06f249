//! `schema`: one JSON Schema that stands alone, put together from the parts in `configs/schemas`.

use std::io::{self, Write};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::cli::SchemaKind;

const CONFIG: &str = include_str!("../../../configs/schemas/config.json");
const SOURCES: &str = include_str!("../../../configs/schemas/sources.json");
const UPSTREAMS: &str = include_str!("../../../configs/schemas/upstreams.json");
const FORMAT: &str = include_str!("../../../configs/schemas/format.json");
const VALUES: &str = include_str!("../../../configs/schemas/values.json");
const STEPS: &str = include_str!("../../../configs/schemas/steps.json");

#[derive(Deserialize, Serialize)]
struct Schema {
    #[serde(flatten)]
    root: Map<String, Value>,
    definitions: Map<String, Value>,
}

impl Schema {
    /// Its own definitions win. That is how a config allows `{ env = ... }` in the formats within it.
    fn with_definitions_of(root: &str, parts: &[&str]) -> Result<Schema> {
        let mut schema: Schema = serde_json::from_str(root)?;
        for part in parts {
            for (name, definition) in serde_json::from_str::<Schema>(part)?.definitions {
                schema.definitions.entry(name).or_insert(definition);
            }
        }
        Ok(schema)
    }
}

pub fn print(kind: SchemaKind) -> Result<()> {
    let mut format = Schema::with_definitions_of(FORMAT, &[VALUES, STEPS])?;
    let schema = match kind {
        SchemaKind::Format => format,
        SchemaKind::Config => {
            let parts = [SOURCES, UPSTREAMS, FORMAT, VALUES, STEPS];
            let mut config = Schema::with_definitions_of(CONFIG, &parts)?;
            // Only a root may name its draft.
            format.root.remove("$schema");
            config
                .definitions
                .insert("format".into(), format.root.into());
            config
        }
    };
    writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&schema)?)?;
    Ok(())
}
