//! One entry of a register map: where it is, and how its words become a value.

use super::wire::Table;
use crate::document::{Node, Result};
use crate::language::value::{Kind, MEANING_KEYS, Value};
use crate::language::view::{ByteOrder, View};
use crate::values::visitor::{FieldVisitor, Scalar};

const TABLE_KEYS: [&str; 4] = ["coil", "discrete", "holding", "input"];
pub(super) const OWN_KEYS: [&str; 4] = ["size", "count", "bit", "negative_if"];
/// What makers' manuals call the types.
#[rustfmt::skip]
const OTHER_NAMES: [(&str, &str); 14] = [
    ("uint8", "u8"), ("int8", "i8"), ("uint16", "u16"), ("int16", "i16"), ("uint32", "u32"), ("int32", "i32"), ("uint64", "u64"),
    ("int64", "i64"), ("float", "f32"), ("float32", "f32"), ("float64", "f64"), ("double", "f64"), ("string", "text"), ("ascii", "text"),
];

#[derive(Debug)]
pub(super) struct Register {
    pub table: Table,
    pub address: u16,
    /// How many addresses it covers.
    pub extent: u16,
    /// Set for an array.
    count: Option<u16>,
    /// `None` in a table of bits.
    words: Option<Words>,
}

/// How the registers of one value, or of one item of an array, are read.
#[derive(Debug)]
struct Words {
    /// It reads them once they are in big-endian order.
    value: Value,
    is_bool: bool,
    swaps_bytes: bool,
    swaps_words: bool,
}

/// What to write instead of an address that counts from 1 and starts with its table's digit.
fn from_zero(table: Table, address: i128) -> Option<String> {
    let (digit, number) = match address {
        10_000..=49_999 => (address / 10_000, address % 10_000),
        100_000..=465_536 => (address / 100_000, address % 100_000),
        _ => return None,
    };
    let meant = match (digit, table.has_bits()) {
        (1, true) => Table::Discrete,
        (3, false) => Table::Input,
        (4, false) => Table::Holding,
        _ => return None,
    };
    (1..=65_536).contains(&number).then(|| {
        format!(
            "{address} looks like the notation that counts from 1; addresses here count from 0, so write {} = {}",
            meant.name(),
            number - 1
        )
    })
}

impl Register {
    /// Also gives a warning about its address.
    pub fn parse(node: &Node, word_order: ByteOrder) -> Result<(Register, Option<String>)> {
        node.allow(&[&TABLE_KEYS[..], &OWN_KEYS, &MEANING_KEYS].concat())?;
        let given = Vec::from_iter(
            Table::ALL
                .into_iter()
                .filter_map(|table| Some((table, node.get(table.name())?))),
        );
        let [(table, address)] = given[..] else {
            return Err(node
                .error("give its address under one of `holding`, `input`, `coil` and `discrete`"));
        };
        let warning = address
            .as_integer()
            .and_then(|number| from_zero(table, number));
        let address = address.integer(0..=u16::MAX).map_err(|error| {
            warning
                .as_ref()
                .map_or(error, |warning| address.error(warning))
        })?;
        let count = node.optional("count", |n| n.integer(1..=table.max_count() as u16))?;
        let words = if table.has_bits() {
            node.allow(&[table.name(), "type", "count"])?;
            node.optional("type", |n| {
                n.choice(&[("bool", ()), ("bit", ()), ("boolean", ())])
            })?;
            None
        } else {
            Some(Words::parse(node, word_order)?)
        };
        let each = words
            .as_ref()
            .map_or(1, |words| words.value.size.div_ceil(2));
        let extent = each * usize::from(count.unwrap_or(1));
        if extent > table.max_count() as usize {
            return Err(node.error(format_args!(
                "it takes {extent} registers, and a request at most {}; split it in two",
                table.max_count()
            )));
        } else if usize::from(address) + extent > 1 << 16 {
            return Err(node.error("it runs past the last address, 65535"));
        }
        let extent = extent as u16;
        Ok((
            Register {
                table,
                address,
                extent,
                count,
                words,
            },
            warning,
        ))
    }

    /// `data` is an answer that begins `offset` addresses before it.
    pub fn visit(&self, data: &[u8], offset: usize, visitor: &mut impl FieldVisitor) {
        let count = usize::from(self.count.unwrap_or(1));
        let each = usize::from(self.extent) / count;
        if self.count.is_some() {
            visitor.begin_array();
        }
        for at in (0..count).map(|index| offset + index * each) {
            match &self.words {
                Some(words) => words.visit(&data[2 * at..2 * (at + each)], visitor),
                None => visitor.scalar(Scalar::Bool(data[at / 8] >> (at % 8) & 1 == 1)),
            }
        }
        if self.count.is_some() {
            visitor.end_array();
        }
    }

    pub fn is_whole(&self) -> bool {
        self.words
            .as_ref()
            .is_none_or(|words| words.value.is_whole())
    }

    /// For a number of several registers: itself in each order, with the keys that choose that, and whether they are set.
    pub fn in_each_order(&self) -> Vec<(String, bool, Register)> {
        let Some(own) = self
            .words
            .as_ref()
            .filter(|words| words.is_number() && words.value.size > 2)
        else {
            return Vec::new();
        };
        let name = |is_swapped| if is_swapped { "little" } else { "big" };
        let reordered = |(swaps_words, swaps_bytes)| {
            let keys = format!(
                "word_order = \"{}\", byte_order = \"{}\"",
                name(swaps_words),
                name(swaps_bytes)
            );
            let words = Some(Words {
                value: own.value.clone(),
                swaps_words,
                swaps_bytes,
                ..*own
            });
            (
                keys,
                (swaps_words, swaps_bytes) == (own.swaps_words, own.swaps_bytes),
                Register { words, ..*self },
            )
        };
        [(false, false), (true, false), (false, true), (true, true)]
            .map(reordered)
            .into()
    }
}

impl Words {
    fn parse(node: &Node, word_order: ByteOrder) -> Result<Words> {
        let is_little = |key, default| {
            Ok(node.optional(key, ByteOrder::parse)?.unwrap_or(default) == ByteOrder::Little)
        };
        let others = [
            &TABLE_KEYS[..],
            &["count", "bit", "byte_order", "word_order"],
        ]
        .concat();
        let mut keys = node.clone().without(&others).with("at", "0");
        if let Some(bit) = node.optional("bit", |n| n.integer(0..=15))? {
            if let Some(mask) = node.get("mask") {
                return Err(mask.error("give either `bit` or `mask`"));
            }
            keys = keys.with("mask", &(1 << bit).to_string());
            if node.get("type").is_none() {
                keys = keys.with("type", "bool");
            }
        }
        let kind = keys.require("type")?.text()?.to_lowercase();
        let other_name = OTHER_NAMES.iter().find(|(other, _)| *other == kind);
        let kind = other_name.map_or(kind.as_str(), |(_, own)| own);
        // Makers' lists have it in every row. It would make a double of an `f32`, with digits that were never measured.
        let is_idle = |scale: &Node| match kind {
            "f16" | "f32" => scale.number().ok() == Some(1.0),
            "bcd" => false,
            _ => scale.as_integer() == Some(1),
        };
        if node.get("scale").is_some_and(is_idle) {
            keys = keys.without(&["scale"]);
        }
        // A whole register is true if any of its bits is set.
        let is_bool = kind == "bool";
        if is_bool {
            keys.allow(&["at", "type", "mask"])?;
            keys = keys.with("type", "u16");
        } else if other_name.is_some() {
            keys = keys.with("type", kind);
        }
        let mut words = Words {
            value: Value::parse(&keys, ByteOrder::Big, &[])?,
            is_bool,
            swaps_bytes: is_little("byte_order", ByteOrder::Big)?,
            swaps_words: false,
        };
        let is_outside = |(at, size): (isize, usize)| {
            usize::try_from(at).map_or(true, |at| at + size > words.value.size)
        };
        if words.value.places().any(is_outside) {
            let problem = "the sign must lie within the entry's own bytes, counted from 0";
            return Err(node.require("negative_if")?.error(problem));
        }
        // The source's order is that of its numbers. Text runs from the first register on.
        words.swaps_words = is_little(
            "word_order",
            if words.is_number() {
                word_order
            } else {
                ByteOrder::Big
            },
        )?;
        Ok(words)
    }

    fn is_number(&self) -> bool {
        matches!(
            self.value.kind,
            Kind::Unsigned | Kind::Signed | Kind::Float | Kind::Bcd
        )
    }

    fn visit(&self, registers: &[u8], visitor: &mut impl FieldVisitor) {
        let mut ordered = [0; 250];
        let ordered = &mut ordered[..registers.len()];
        ordered.copy_from_slice(registers);
        let (words, _) = ordered.as_chunks_mut::<2>();
        if self.swaps_words {
            words.reverse();
        }
        if self.swaps_bytes {
            words.iter_mut().for_each(|word| word.reverse());
        }
        // Of an odd size, a number has the low bytes, and text the first.
        let start = if self.is_number() {
            self.value.size % 2
        } else {
            0
        };
        let (bytes, view) = (
            &ordered[start..start + self.value.size],
            View::whole(&ordered[start..]),
        );
        if self.is_bool {
            visitor.scalar(Scalar::Bool(self.value.integer(view) != Some(0)));
        } else {
            self.value.visit(bytes, view, visitor);
        }
    }
}
