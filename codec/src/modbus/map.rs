//! A register map: the requests that read it, and the reading that their answers make.

use std::fmt::Write;
use std::ops::Range;
use std::sync::Arc;

use super::register::Register;
use super::wire::{Answer, Request};
use crate::document::{DocumentError, Node, Result};
use crate::language::view::ByteOrder;
use crate::values::json_fields::JsonFields;
use crate::values::row::Row;
use crate::values::row_writer::MAX_FIELDS;
use crate::values::schema::Schema;
use crate::values::visitor::{FieldVisitor, Scalar};

const MESSAGE: &str = "registers";
const MAX_NAME_BYTES: usize = 128;

pub struct RegisterMap {
    /// In the order of the fields.
    registers: Vec<(String, Register)>,
    /// Their places, by table and address.
    sorted: Vec<usize>,
    schema: Arc<Schema>,
    /// A hash of all that it says.
    id: u64,
    warnings: Vec<DocumentError>,
}

/// Neighbours in a map, which one request reads.
#[derive(Clone, Debug, PartialEq)]
pub struct Span(Range<usize>);

/// A register as it was written.
pub(super) struct Entry {
    pub name: String,
    pub node: Node,
    /// It stands in for the source's, and so holds only for numbers.
    pub word_order: Option<ByteOrder>,
}

impl RegisterMap {
    /// From a table of registers by name. `source` is the table around it, which may have a `word_order`.
    pub fn parse(registers: &Node, source: &Node) -> Result<RegisterMap> {
        let entries = registers.entries()?.iter().map(|(name, node)| Entry {
            name: name.clone(),
            node: node.clone(),
            word_order: None,
        });
        RegisterMap::of(registers, &Vec::from_iter(entries), source, Vec::new())
    }

    pub(super) fn of(
        whole: &Node,
        entries: &[Entry],
        source: &Node,
        mut warnings: Vec<DocumentError>,
    ) -> Result<RegisterMap> {
        if !(1..=MAX_FIELDS).contains(&entries.len()) {
            return Err(whole.error(format_args!(
                "a map has 1 to {MAX_FIELDS} registers, and this one {}",
                entries.len()
            )));
        }
        let of_source = source
            .optional("word_order", ByteOrder::parse)?
            .unwrap_or(ByteOrder::Big);
        let (mut registers, mut address_warnings) = (Vec::new(), Vec::new());
        for Entry {
            name,
            node,
            word_order,
        } in entries
        {
            if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
                return Err(node.error(format_args!("a name has 1 to {MAX_NAME_BYTES} bytes")));
            }
            let (register, warning) = Register::parse(node, word_order.unwrap_or(of_source))?;
            address_warnings.extend(warning.map(|warning| (node, warning)));
            registers.push((name.clone(), register));
        }
        warnings.extend(address_warnings.first().map(
            |(node, warning)| match address_warnings.len() - 1 {
                0 => node.error(warning),
                more => node.error(format_args!("{warning}, and likewise for {more} more")),
            },
        ));
        let mut sorted = Vec::from_iter(0..registers.len());
        sorted.sort_by_key(|place| {
            let Register {
                table,
                address,
                extent,
                ..
            } = registers[*place].1;
            (table, address, extent)
        });
        let names = registers
            .iter()
            .map(|(name, register)| ((name.clone(), None), register.is_whole()));
        Ok(RegisterMap {
            schema: Schema::of_messages("modbus", &[MESSAGE], &Vec::from_iter(names)),
            id: xxhash_rust::xxh3::xxh3_64(format!("{registers:?}").as_bytes()),
            registers,
            sorted,
            warnings,
        })
    }

    pub fn schema(&self) -> &Arc<Schema> {
        &self.schema
    }

    /// What is allowed, but likely to be a mistake.
    pub fn warnings(&self) -> &[DocumentError] {
        &self.warnings
    }

    fn within(&self, span: &Span) -> impl Iterator<Item = &(String, Register)> {
        self.sorted[span.0.clone()]
            .iter()
            .map(|place| &self.registers[*place])
    }

    /// The fewest spans that cover the map, with gaps of at most `max_gap` addresses.
    pub fn spans(&self, max_gap: u16) -> Vec<Span> {
        let (mut spans, mut covered) = (Vec::<Span>::new(), None);
        for (index, (_, register)) in self.within(&Span(0..self.sorted.len())).enumerate() {
            let (start, table) = (u32::from(register.address), register.table);
            let end = start + u32::from(register.extent);
            match (spans.last_mut(), covered) {
                (Some(span), Some((last_table, first, last_end)))
                    if table == last_table
                        && start <= last_end + u32::from(max_gap)
                        && end - first <= table.max_count() =>
                {
                    (span.0.end, covered) = (index + 1, Some((table, first, end.max(last_end))));
                }
                _ => {
                    spans.push(Span(index..index + 1));
                    covered = Some((table, start, end));
                }
            }
        }
        spans
    }

    /// Two smaller spans, unless all its values lie at the same addresses. It parts at a gap if it has one.
    pub fn split(&self, span: &Span) -> Option<[Span; 2]> {
        let (Range { start, end }, register) = (span.0.clone(), |index: usize| {
            &self.registers[self.sorted[index]].1
        });
        let place = |index| {
            (
                u32::from(register(index).address),
                u32::from(register(index).extent),
            )
        };
        let follows_gap = |index: usize| place(index).0 > place(index - 1).0 + place(index - 1).1;
        let middle = (start + 1..end)
            .filter(|index| place(*index) != place(index - 1))
            .min_by_key(|index| (!follows_gap(*index), index.abs_diff((start + end) / 2)))?;
        Some([Span(start..middle), Span(middle..end)])
    }

    pub fn request(&self, span: &Span, unit: u8) -> Request {
        let Register { table, address, .. } = self.registers[self.sorted[span.0.start]].1;
        let ends = self
            .within(span)
            .map(|(_, register)| register.address - address + register.extent);
        Request {
            unit,
            table,
            address,
            count: ends.max().unwrap_or(1),
        }
    }

    pub fn names(&self, span: &Span) -> impl Iterator<Item = &str> {
        self.within(span).map(|(name, _)| name.as_str())
    }

    /// Adds the fields to the row. Each answer must be to its span's request. What none has given is null.
    pub fn fill(&self, mut row: Row, answers: &[(Span, Answer)]) -> Row {
        let mut found = vec![None; self.registers.len()];
        for (span, answer) in answers {
            let first = self.request(span, 0).address;
            for place in &self.sorted[span.0.clone()] {
                found[*place] = answer.as_ref().ok().map(|data| (data, first));
            }
        }
        for ((_, register), found) in self.registers.iter().zip(found) {
            let mut value = row.next_value();
            match found {
                Some((data, first)) => {
                    register.visit(data, (register.address - first).into(), &mut value)
                }
                None => value.scalar(Scalar::Null),
            }
        }
        row
    }

    /// A line for each value with its raw words, and more for how it would read in other orders.
    pub fn explain(&self, span: &Span, data: &[u8]) -> String {
        let (first, mut text) = (self.request(span, 0).address, String::new());
        for (name, register) in self.within(span) {
            let offset = usize::from(register.address - first);
            let json = |register: &Register| {
                let mut json = Vec::new();
                register.visit(data, offset, &mut JsonFields::values(&mut json, None));
                String::from_utf8_lossy(&json).into_owned()
            };
            let words = data
                .chunks(2)
                .skip(offset)
                .take(register.extent.into())
                .filter(|_| !register.table.has_bits());
            let words = Vec::from_iter(words.map(hex::encode)).join(" ");
            let _ = writeln!(
                text,
                "{:>7}  {words:<19}  {} = {}",
                register.address,
                name.escape_debug(),
                json(register)
            );
            for (keys, _, other) in register
                .in_each_order()
                .iter()
                .filter(|(_, is_set, _)| !is_set)
            {
                let _ = writeln!(text, "{:32}or {} with {keys}", "", json(other));
            }
        }
        text
    }
}

impl PartialEq for RegisterMap {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl std::fmt::Debug for RegisterMap {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} registers", self.registers.len())
    }
}
