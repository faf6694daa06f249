//! The `[sources.NAME]` tables.

use std::sync::Arc;

use edge_codec::{Format, Node};
use edge_state::{DedupAlso, Derived, DerivedKind, Settings, Source};

use super::input::{Input, SourceTable};
use super::{file, modbus, mqtt, serial, tcp, tcp_client, udp};
use crate::keys::files::Files;
use crate::keys::values::{Result, list, short_text};

/// They run in the store, and have no [`Input`].
pub const DERIVED_TYPES: [&str; 2] = ["aggregate", "changes"];

type Parser = fn(&mut SourceTable) -> Result<Arc<dyn Input>>;

/// Each `type`, and what reads its table.
const TYPES: &[(&str, Parser)] = &[
    ("tcp", tcp::parse),
    ("tcp_client", tcp_client::parse),
    ("udp", udp::parse),
    ("serial", serial::parse),
    ("file", file::finder::parse),
    ("mqtt", mqtt::parse),
    ("modbus", modbus::config::parse),
];

#[derive(Clone, Debug)]
pub struct SourceConfig {
    pub kind: &'static str,
    pub source: Arc<Source>,
    pub device: Option<Arc<str>>,
    pub input: Arc<dyn Input>,
    /// It matters only at a source's start, so a change restarts nothing.
    pub renamed_from: Option<String>,
}

impl PartialEq for SourceConfig {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source && self.device == other.device && *self.input == *other.input
    }
}

/// A derived source's type, and what it does, for people to read.
pub fn describe(derived: &Derived) -> (&'static str, String) {
    let from = Vec::from_iter(derived.from.clone()).join(", ");
    match &derived.kind {
        DerivedKind::Aggregate { window, .. } => {
            let window = humantime::format_duration(*window);
            (
                DERIVED_TYPES[0],
                format!("from {from}, in windows of {window}"),
            )
        }
        DerivedKind::Changes { .. } => (DERIVED_TYPES[1], format!("from {from}")),
        _ => unreachable!("the config has no other kind of derived source"),
    }
}

pub fn parse(
    name: &str,
    table: &Node,
    files: &mut Files,
    store: &Settings,
) -> Result<SourceConfig> {
    let gateway = &store.gateway;
    // The others are listed for the sake of the error.
    let types = TYPES.iter().map(|row| (row.0, Some(row)));
    let types = Vec::from_iter(types.chain(DERIVED_TYPES.map(|kind| (kind, None))));
    let chosen = table.require("type")?.choice(&types)?;
    let &(kind, parser) = chosen.ok_or_else(|| table.error("a derived source reads no input"))?;
    let renamed_from = table.optional("renamed_from", short_text)?;
    let input = parser(&mut SourceTable {
        table: &table.clone().without(&["renamed_from"]),
        files,
        first_name: renamed_from.as_deref().unwrap_or(name),
        gateway,
    })?;
    let format = match input.schema() {
        Some(schema) => Arc::new(Format::of_rows(kind, schema)?),
        None => files.format(table)?,
    };
    if format.needs_messages() && input.is_stream() {
        let problem =
            "this format reads whole messages, and a stream has none; use a `udp` or `mqtt` source";
        return Err(table.require("format")?.error(problem));
    }
    let also = |node: &Node| match node.text()? {
        "content" => Ok(DedupAlso::Content),
        field if format.has_field(field) => Ok(DedupAlso::Field(field.into())),
        _ => Err(node.expected(format_args!(
            "\"content\" or a field of the format {:?}",
            format.name()
        ))),
    };
    let named = table
        .get("dedup_also")
        .filter(|node| !node.items().is_empty());
    let mut dedup_also = named
        .map(|node| list(node, 64, also))
        .transpose()?
        .unwrap_or_default();
    // The order in which they are named must not change the key.
    dedup_also.sort();
    dedup_also.dedup();
    let prefix = table
        .get("device_prefix")
        .filter(|node| node.text().ok() != Some(""));
    let mut source = Source::new(name, format);
    source.device_prefix = prefix.map(short_text).transpose()?.unwrap_or_default();
    source.dedup_also = dedup_also;
    if !source.format.keeps_frames() {
        source.max_row_bytes =
            (store.spool_max_bytes / 8).min(source.max_row_bytes as u64) as usize;
    }
    let unmatched = table.optional("unmatched", |n| {
        n.choice(&[("ignore", false), ("keep", true)])
    })?;
    source.keep_unmatched = unmatched.unwrap_or(false);
    let device = table.optional("device", short_text)?.map(Into::into);
    Ok(SourceConfig {
        kind,
        source: Arc::new(source),
        device,
        input,
        renamed_from,
    })
}
