//! The `[sources.NAME]` tables of the types `aggregate` and `changes`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use edge_codec::Node;
use edge_state::{Deadband, Derived, DerivedKind, Function};

use crate::keys::values::{
    DAY, MILLISECOND, Result, SECOND, duration, list, short_text, source_names,
};
use crate::sources::config::{DERIVED_TYPES, SourceConfig};

const MAX_DERIVED: usize = 64;
const MAX_DEADBANDS: usize = 4096;

pub fn is_derived(table: &Node) -> bool {
    let kind = table.get("type").and_then(|kind| kind.text().ok());
    kind.is_some_and(|kind| {
        DERIVED_TYPES
            .iter()
            .any(|known| known.eq_ignore_ascii_case(kind))
    })
}

/// `names` are those of all sources.
pub fn parse(
    tables: &[&(String, Node)],
    names: &BTreeSet<String>,
    inputs: &BTreeMap<String, SourceConfig>,
) -> Result<BTreeMap<String, Derived>> {
    if let Some((_, extra)) = tables.get(MAX_DERIVED) {
        return Err(extra.error(format_args!(
            "there can be at most {MAX_DERIVED} derived sources"
        )));
    }
    let mut all = BTreeMap::new();
    for (name, table) in tables {
        // Its windows and values need no taking over: nothing is lost without them.
        table.optional("renamed_from", short_text)?;
        let table = &table.clone().without(&["renamed_from"]);
        let parsers = DERIVED_TYPES.into_iter().zip([aggregate, changes]);
        let kind = table.require("type")?.choice(&Vec::from_iter(parsers))?(table)?;
        let from = source_names(table.require("from")?, names)?;
        all.insert(name.clone(), Derived::new(from, kind));
    }
    for (name, table) in tables {
        let from = &all[name].from;
        if let Some(first) = from.iter().find(|from| feeds(name, from, &all)) {
            let problem = format_args!(
                "this makes a cycle: {name} would get its own readings back from {first}"
            );
            return Err(table.require("from")?.error(problem));
        }
        let fields = table.get("deadband").and_then(|node| node.entries().ok());
        for (field, node) in fields.unwrap_or_default() {
            if !has_field(from, field, inputs, &all) {
                return Err(node.error(format_args!("no source in `from` has a field {field:?}")));
            }
        }
    }
    Ok(all)
}

fn aggregate(table: &Node) -> Result<DerivedKind> {
    table.allow(&["type", "from", "window", "grace", "functions"])?;
    let whole = |node: &Node, min| match duration(min, 366 * DAY)(node)? {
        span if span.subsec_nanos().is_multiple_of(1_000_000) => Ok(span),
        _ => Err(node.expected("whole milliseconds")),
    };
    let functions = table.optional("functions", |node| {
        list(node, 16, |it| it.choice(&Function::ALL))
    })?;
    let usual = vec![Function::Mean, Function::Min, Function::Max];
    Ok(DerivedKind::Aggregate {
        window: whole(table.require("window")?, MILLISECOND)?,
        grace: (table.optional("grace", |node| whole(node, Duration::ZERO))?)
            .unwrap_or(10 * SECOND),
        functions: functions.unwrap_or(usual).into_iter().collect(),
    })
}

fn changes(table: &Node) -> Result<DerivedKind> {
    table.allow(&["type", "from", "deadband", "max_silence"])?;
    let band = |node: &Node| {
        let band = node.number().ok().filter(|band| *band >= 0.0);
        band.ok_or_else(|| node.expected("a number from 0 up"))
    };
    let deadband = |node: &Node| match node.entries() {
        Err(_) => band(node).map(Deadband::All),
        Ok(fields) if (1..=MAX_DEADBANDS).contains(&fields.len()) => {
            let named = |(name, node): &(String, Node)| match node.entries() {
                Ok(_) => Err(node.error("put a field's name in quotes if it has a dot")),
                Err(_) => Ok((name.clone(), band(node)?)),
            };
            Ok(Deadband::Fields(
                fields.iter().map(named).collect::<Result<_>>()?,
            ))
        }
        Ok(_) => Err(node.error(format_args!("name 1 to {MAX_DEADBANDS} fields to compare"))),
    };
    let max_silence = table.optional("max_silence", duration(MILLISECOND, 3653 * DAY))?;
    Ok(DerivedKind::Changes {
        deadband: table
            .optional("deadband", deadband)?
            .unwrap_or(Deadband::All(0.0)),
        max_silence: max_silence.unwrap_or(Duration::from_mins(15)),
    })
}

/// Whether the readings of `source` reach `fed`, or it is that itself.
fn feeds(source: &str, fed: &str, all: &BTreeMap<String, Derived>) -> bool {
    let (mut waiting, mut seen) = (vec![fed], BTreeSet::from([fed]));
    while let Some(name) = waiting.pop() {
        let from = all.get(name).into_iter().flat_map(|derived| &derived.from);
        waiting.extend(from.map(String::as_str).filter(|name| seen.insert(name)));
    }
    seen.contains(source)
}

/// Whether a reading of one of these sources can have this field.
pub fn has_field(
    sources: &BTreeSet<String>,
    field: &str,
    inputs: &BTreeMap<String, SourceConfig>,
    all: &BTreeMap<String, Derived>,
) -> bool {
    let mut waiting = Vec::from_iter(sources.iter().map(|source| (source, field)));
    let mut seen = BTreeSet::new();
    while let Some((source, field)) = waiting.pop() {
        let Some(derived) = all.get(source) else {
            if inputs[source].source.format.has_field(field) {
                return true;
            }
            continue;
        };
        let original = match &derived.kind {
            DerivedKind::Aggregate { .. } if ["count", "part"].contains(&field) => return true,
            DerivedKind::Aggregate { functions, .. } => {
                field.rsplit_once('_').and_then(|(original, suffix)| {
                    let is_made = |(name, function): &(&str, _)| {
                        *name == suffix && functions.contains(function)
                    };
                    Function::ALL.iter().any(is_made).then_some(original)
                })
            }
            // `changes` passes readings on as they are.
            _ => Some(field),
        };
        let earlier = derived
            .from
            .iter()
            .filter_map(|from| Some((from, original?)));
        waiting.extend(earlier.filter(|pair| seen.insert(*pair)));
    }
    false
}
