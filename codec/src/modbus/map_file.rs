//! A register map from a CSV file. Each row becomes the table that the config would have for it.

use std::collections::HashSet;

use super::map::{Entry, RegisterMap};
use super::register::OWN_KEYS;
use super::wire::Table;
use crate::document::{DocumentError, Node, Result, suggest};
use crate::language::value::MEANING_KEYS;
use crate::language::view::ByteOrder;
use crate::sheet::Sheet;
use crate::values::row_writer::MAX_FIELDS;

const REQUIRED: [&str; 3] = ["name", "table", "address"];
/// Columns for people, which draw no warning.
const NOTES: [&str; 9] = [
    "unit",
    "units",
    "description",
    "comment",
    "comments",
    "note",
    "notes",
    "remark",
    "remarks",
];
/// What makers' lists call these columns.
const OTHER_HEADERS: [(&str, &str); 2] = [("multiplier", "scale"), ("data_type", "type")];
const ORDER_KEYS: [&str; 2] = ["word_order", "byte_order"];
/// How they write the order of a number's bytes, with the order of its words and the `byte_order` that this means.
const LETTER_ORDERS: [(&str, ByteOrder, &str); 4] = [
    ("ABCD", ByteOrder::Big, "big"),
    ("CDAB", ByteOrder::Little, "big"),
    ("BADC", ByteOrder::Big, "little"),
    ("DCBA", ByteOrder::Little, "little"),
];
const MAX_WARNINGS: usize = 10;
const TABLES: [(&str, Table); 11] = [
    ("holding", Table::Holding),
    ("input", Table::Input),
    ("coil", Table::Coil),
    ("discrete", Table::Discrete),
    ("holding register", Table::Holding),
    ("holding registers", Table::Holding),
    ("input register", Table::Input),
    ("input registers", Table::Input),
    ("coils", Table::Coil),
    ("discrete input", Table::Discrete),
    ("discrete inputs", Table::Discrete),
];

/// A cell as TOML would have it. An error says why it is unclear.
fn as_toml(cell: &str, has_decimal_commas: bool) -> std::result::Result<String, String> {
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    if let Some((whole, fraction)) = cell.trim_start_matches('-').split_once(',')
        && is_digits(whole)
        && is_digits(fraction)
        && (whole.len() <= 3 && fraction.len() == 3 && whole != "0" && !has_decimal_commas)
    {
        return Err(format!(
            "{cell:?} may hold a decimal comma or set thousands apart; write it without the comma"
        ));
    }
    let hex = cell
        .get(..2)
        .filter(|start| start.eq_ignore_ascii_case("0x"));
    Ok(
        match (cell.parse::<i128>(), cell.replace(',', ".").parse::<f64>()) {
            (Ok(whole), _) => whole.to_string(),
            (_, Ok(real)) if real.is_finite() => format!("{real:?}"),
            _ if hex.is_some() => cell.to_lowercase(),
            _ => cell.into(),
        },
    )
}

/// Adds a row's cells to its table. Makers fill the scale and the order in every row, also where they mean nothing.
fn entry(
    name: &str,
    mut node: Node,
    table: Table,
    cells: &[(&str, &str)],
    has_decimal_commas: bool,
) -> Result<Entry> {
    let mut word_order = None;
    for &(key, cell) in cells {
        if matches!(key, "name" | "table") {
            continue;
        }
        let typed = as_toml(cell, has_decimal_commas).map_err(|problem| node.error(problem))?;
        let is_one = key == "scale" && typed.parse() == Ok(1.0);
        let letters = LETTER_ORDERS
            .iter()
            .find(|(letters, ..)| ORDER_KEYS.contains(&key) && letters.eq_ignore_ascii_case(cell));
        node = match (key, letters) {
            _ if table.has_bits() && (is_one || ORDER_KEYS.contains(&key)) => node,
            (_, Some(_))
                if ORDER_KEYS
                    .iter()
                    .all(|it| cells.iter().any(|(key, _)| key == it)) =>
            {
                return Err(node.error(format_args!(
                    "{cell} gives both `word_order` and `byte_order`, so leave the other cell empty"
                )));
            }
            (_, Some(&(_, of_words, of_bytes))) => {
                word_order = Some(of_words);
                node.with("byte_order", of_bytes)
            }
            ("word_order", None) => {
                word_order = node
                    .clone()
                    .with(key, &typed)
                    .optional(key, ByteOrder::parse)?;
                node
            }
            ("address", _) => node.with(table.name(), &typed),
            _ => node.with(key, if is_one { "1" } else { &typed }),
        };
    }
    Ok(Entry {
        name: name.into(),
        node,
        word_order,
    })
}

impl RegisterMap {
    /// `file` is named in errors. `source` is the source's table, which may have a `word_order`.
    pub fn from_csv(file: &str, bytes: &[u8], source: &Node) -> Result<RegisterMap> {
        let in_file = |problem: String| DocumentError::new(file, problem);
        let sheet = Sheet::parse(bytes, &REQUIRED).map_err(in_file)?;
        let (whole, known) = (
            Node::of_file(file, sheet.text()),
            [&REQUIRED[..], &OWN_KEYS, &MEANING_KEYS].concat(),
        );
        let (mut columns, mut warnings) = (Vec::new(), Vec::new());
        for (name, column) in sheet.columns() {
            let mut key = name.replace([' ', '-'], "_");
            let is_taken = |own: &str| {
                sheet.columns().iter().any(|(name, _)| name == own)
                    || columns.iter().any(|(key, _)| key == own)
            };
            if let Some((_, own)) = OTHER_HEADERS.iter().find(|(other, _)| *other == key)
                && !is_taken(own)
            {
                key = own.to_string();
            }
            if known.contains(&key.as_str()) {
                columns.push((key, *column));
            } else if key == "factor" {
                warnings.push(in_file(format!(
                    "the column {name:?} is left out, since it may mean a divisor; if it multiplies, call it `scale`"
                )));
            } else if !NOTES.contains(&key.as_str()) {
                warnings.push(in_file(format!(
                    "the column {name:?} is left out; {}",
                    suggest(&key, &known)
                )));
            }
        }
        let (mut entries, mut names) = (Vec::new(), HashSet::new());
        for row in sheet.rows() {
            let filled = columns
                .iter()
                .map(|(key, column)| (key.as_str(), row.cell(*column)));
            let cells = Vec::from_iter(filled.filter(|(_, cell)| !cell.is_empty()));
            let cell = |wanted| {
                cells
                    .iter()
                    .find(|(key, _)| *key == wanted)
                    .map(|(_, cell)| *cell)
            };
            let Some(name) = cell("name").filter(|_| cells.len() > 1) else {
                if !cells.is_empty() && warnings.len() < MAX_WARNINGS {
                    let lack = if cell("name").is_some() {
                        "only a name"
                    } else {
                        "no name"
                    };
                    warnings.push(in_file(
                        row.with_line(format_args!("the row has {lack}, and is left out")),
                    ));
                }
                continue;
            };
            row.cells().map(drop).map_err(in_file)?;
            let node = whole.table_at(name, row.start());
            if let Some(warning) = row.warning() {
                return Err(node.error(warning));
            } else if !names.insert(name.to_owned()) {
                return Err(node.error("another row has this name too"));
            } else if entries.len() >= MAX_FIELDS {
                return Err(node.error(format_args!("a map has at most {MAX_FIELDS} registers")));
            }
            let (Some(table), Some(_)) = (cell("table"), cell("address")) else {
                return Err(node.error("a register needs a `table` and an `address`"));
            };
            let table = node
                .clone()
                .with("table", table)
                .require("table")?
                .choice(&TABLES)?;
            entries.push(entry(
                name,
                node,
                table,
                &cells,
                sheet.has_decimal_commas(),
            )?);
        }
        RegisterMap::of(&whole, &entries, source, warnings)
    }
}
