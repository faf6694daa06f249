//! A reading that is decoded once and kept as typed values.
//!
//! A row is its length, its message's place in the [`Schema`], flags, the parts that these announce, and cells.
//! A cell is a name and a tagged value. Lengths and places are varints. Rows are stored, so a new tag or flag needs a
//! segment feature.

use crate::values::schema::{MessageName, Schema};
use crate::values::visitor::{FieldName, FieldVisitor, Scalar, Spelling};

const TEXT_DEVICE: u8 = 1;
const NUMERIC_DEVICE: u8 = 2;
const TIME: u8 = 4;
const DISTINCTION: u8 = 8;

const NULL: u8 = 0;
const FALSE: u8 = 1;
const TRUE: u8 = 2;
const NATURAL: u8 = 3;
const NEGATIVE: u8 = 4;
const HUGE: u8 = 5;
const SINGLE: u8 = 6;
const DOUBLE: u8 = 7;
const TEXT: u8 = 8;
const JSON: u8 = 9;
pub(crate) const BEGIN_ARRAY: u8 = 10;
pub(crate) const END_ARRAY: u8 = 11;
/// From here on a tag is itself a number, counted from 0.
const SMALL: u8 = 32;

#[derive(Clone, Copy)]
pub(crate) enum RowDevice<'a> {
    Number(u64),
    Text(&'a str),
}

impl std::fmt::Display for RowDevice<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            RowDevice::Number(number) => number.fmt(f),
            RowDevice::Text(text) => text.fmt(f),
        }
    }
}

/// All that a row holds beside its fields.
#[derive(Clone, Copy, Default)]
pub(crate) struct RowHead<'a> {
    pub message: usize,
    pub device: Option<RowDevice<'a>>,
    pub time_ns: Option<i64>,
    /// A hash of what tells it from other readings of this time.
    pub distinction: Option<u64>,
}

/// How a cell names its field.
#[derive(Clone, Copy)]
pub(crate) enum CellName<'a> {
    Declared(u32),
    Numbered(u32, u64),
    Text(&'a str),
}

#[inline(always)]
fn put_varint(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

fn put_text(out: &mut Vec<u8>, text: &str) {
    put_varint(out, text.len() as u64);
    out.extend_from_slice(text.as_bytes());
}

#[inline(always)]
pub(crate) fn put_name(out: &mut Vec<u8>, name: CellName) {
    match name {
        CellName::Declared(place) => put_varint(out, u64::from(place) + 1),
        CellName::Numbered(place, number) => {
            put_varint(out, u64::from(place) + 1);
            put_varint(out, number);
        }
        CellName::Text(text) => {
            out.push(0);
            put_text(out, text);
        }
    }
}

#[inline(always)]
pub(crate) fn put_scalar(out: &mut Vec<u8>, value: Scalar) {
    let mut put = |tag: u8, bytes: &[u8]| {
        out.push(tag);
        out.extend_from_slice(bytes);
    };
    match value {
        Scalar::Null => out.push(NULL),
        Scalar::Bool(flag) => out.push(if flag { TRUE } else { FALSE }),
        Scalar::Integer(number) => match u64::try_from(number.unsigned_abs()) {
            Ok(small) if number >= 0 && small <= u64::from(u8::MAX - SMALL) => {
                out.push(SMALL + small as u8)
            }
            Ok(size) => {
                out.push(if number < 0 { NEGATIVE } else { NATURAL });
                put_varint(out, size);
            }
            Err(_) => put(HUGE, &number.to_le_bytes()),
        },
        Scalar::Single(number) => put(SINGLE, &number.to_le_bytes()),
        Scalar::Double(number) => put(DOUBLE, &number.to_le_bytes()),
        Scalar::Text(text) | Scalar::Json(text) => {
            out.push(if matches!(value, Scalar::Text(_)) {
                TEXT
            } else {
                JSON
            });
            put_text(out, text);
        }
    }
}

/// Appends a whole row. `scratch` spares an allocation.
pub(crate) fn put_row(out: &mut Vec<u8>, head: RowHead, cells: [&[u8]; 2], scratch: &mut Vec<u8>) {
    scratch.clear();
    put_varint(scratch, head.message as u64);
    let flags_at = scratch.len();
    scratch.push(head.time_ns.map_or(0, |_| TIME) | head.distinction.map_or(0, |_| DISTINCTION));
    match head.device {
        Some(RowDevice::Number(number)) => {
            scratch[flags_at] |= NUMERIC_DEVICE;
            put_varint(scratch, number);
        }
        Some(RowDevice::Text(text)) => {
            scratch[flags_at] |= TEXT_DEVICE;
            put_text(scratch, text);
        }
        None => {}
    }
    for word in [head.time_ns.map(|ns| ns as u64), head.distinction]
        .into_iter()
        .flatten()
    {
        scratch.extend_from_slice(&word.to_le_bytes());
    }
    put_varint(
        out,
        (scratch.len() + cells[0].len() + cells[1].len()) as u64,
    );
    [&scratch[..], cells[0], cells[1]]
        .iter()
        .for_each(|part| out.extend_from_slice(part));
}

/// One reading's values, in the order of its schema's fields. Fields that get no value are left out.
pub struct Row {
    device: String,
    time_ns: Option<i64>,
    distinction: Option<u64>,
    cells: Vec<u8>,
    count: u32,
}

impl Row {
    /// A reading without `time_ns` takes its arrival time, and is never a repeat.
    pub fn new(device: &str, time_ns: Option<i64>) -> Row {
        Row {
            device: device.into(),
            time_ns,
            distinction: None,
            cells: Vec::new(),
            count: 0,
        }
    }

    /// Marks it as one that may share its device, message and time with another, from which this number tells it.
    pub fn distinguished_by(mut self, distinction: Option<u64>) -> Row {
        self.distinction = distinction;
        self
    }

    /// Takes the value of the next field.
    pub(crate) fn next_value(&mut self) -> impl FieldVisitor {
        ValueWriter(self.next_cell())
    }

    fn next_cell(&mut self) -> &mut Vec<u8> {
        put_name(&mut self.cells, CellName::Declared(self.count));
        self.count += 1;
        &mut self.cells
    }

    pub fn scalar(mut self, value: Scalar) -> Row {
        put_scalar(self.next_cell(), value);
        self
    }

    /// Adds a field that the schema does not name. Its value, a scalar or an array, goes to the visitor.
    pub fn named(&mut self, name: &str) -> impl FieldVisitor + use<'_> {
        put_name(&mut self.cells, CellName::Text(name));
        ValueWriter(&mut self.cells)
    }

    /// About what it takes when it is stored.
    pub fn bytes(&self) -> usize {
        self.device.len() + self.cells.len() + 24
    }

    /// The row as it is stored. Rows can follow one another.
    pub fn to_bytes(&self) -> Vec<u8> {
        let head = RowHead {
            device: Some(RowDevice::Text(&self.device)),
            time_ns: self.time_ns,
            distinction: self.distinction,
            ..RowHead::default()
        };
        let mut bytes = Vec::new();
        put_row(&mut bytes, head, [&self.cells, &[]], &mut Vec::new());
        bytes
    }
}

struct ValueWriter<'a>(&'a mut Vec<u8>);

impl FieldVisitor for ValueWriter<'_> {
    fn field(&mut self, _: FieldName) -> bool {
        true
    }

    fn scalar(&mut self, value: Scalar) {
        put_scalar(self.0, value);
    }

    fn begin_array(&mut self) {
        self.0.push(BEGIN_ARRAY);
    }

    fn end_array(&mut self) {
        self.0.push(END_ARRAY);
    }
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    #[inline(always)]
    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    #[inline(always)]
    fn varint(&mut self) -> Option<u64> {
        let (mut number, mut shift) = (0, 0);
        loop {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7F).checked_shl(shift)?;
            if byte < 0x80 {
                return Some(number);
            }
            shift += 7;
        }
    }

    #[inline(always)]
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    #[inline(always)]
    fn sized(&mut self) -> Option<&'a [u8]> {
        let size = usize::try_from(self.varint()?).ok()?;
        self.0.split_off(..size)
    }

    #[inline(always)]
    fn text(&mut self) -> Option<&'a str> {
        std::str::from_utf8(self.sized()?).ok()
    }

    #[inline(always)]
    fn scalar(&mut self, tag: u8) -> Option<Scalar<'a>> {
        Some(match tag {
            SMALL.. => Scalar::Integer((tag - SMALL).into()),
            NULL => Scalar::Null,
            FALSE | TRUE => Scalar::Bool(tag == TRUE),
            NATURAL => Scalar::Integer(self.varint()?.into()),
            NEGATIVE => Scalar::Integer(-i128::from(self.varint()?)),
            HUGE => Scalar::Integer(i128::from_le_bytes(self.array()?)),
            SINGLE => Scalar::Single(f32::from_le_bytes(self.array()?)),
            DOUBLE => Scalar::Double(f64::from_le_bytes(self.array()?)),
            TEXT => Scalar::Text(self.text()?),
            JSON => Scalar::Json(self.text()?),
            _ => return None,
        })
    }
}

/// A stored row, with its schema.
#[derive(Clone, Copy)]
pub(crate) struct RowView<'a> {
    schema: &'a Schema,
    pub message: &'a MessageName,
    /// Added to its time.
    pub shift_ns: i64,
    /// From the flags on.
    bytes: &'a [u8],
}

impl<'a> RowView<'a> {
    /// The row at the start of `bytes`, and its size.
    #[inline(never)]
    pub fn parse(schema: &'a Schema, bytes: &'a [u8]) -> Option<(RowView<'a>, usize)> {
        let mut rest = Cursor(bytes);
        let mut row = Cursor(rest.sized()?);
        let message = schema.messages.get(usize::try_from(row.varint()?).ok()?)?;
        Some((
            RowView {
                schema,
                message,
                shift_ns: 0,
                bytes: row.0,
            },
            bytes.len() - rest.0.len(),
        ))
    }

    /// The head without its message, and the cells. The id's text is checked only if it is asked for.
    #[inline(always)]
    fn split(&self, with_device: bool) -> Option<(RowHead<'a>, Cursor<'a>)> {
        let (mut row, mut head) = (Cursor(self.bytes), RowHead::default());
        let flags = row.byte()?;
        if flags & NUMERIC_DEVICE != 0 {
            head.device = Some(RowDevice::Number(row.varint()?));
        } else if flags & TEXT_DEVICE != 0 && with_device {
            head.device = Some(RowDevice::Text(row.text()?));
        } else if flags & TEXT_DEVICE != 0 {
            row.sized()?;
        }
        if flags & TIME != 0 {
            head.time_ns = Some(i64::from_le_bytes(row.array()?));
        }
        if flags & DISTINCTION != 0 {
            head.distinction = Some(u64::from_le_bytes(row.array()?));
        }
        Some((head, row))
    }

    #[inline(never)]
    pub fn device(&self) -> Option<RowDevice<'a>> {
        self.split(true)?.0.device
    }

    #[inline(never)]
    pub fn numeric_device(&self) -> Option<u64> {
        if let RowDevice::Number(number) = self.split(false)?.0.device? {
            Some(number)
        } else {
            None
        }
    }

    #[inline(never)]
    pub fn time_ns(&self) -> Option<i64> {
        Some(self.split(false)?.0.time_ns?.saturating_add(self.shift_ns))
    }

    #[inline(never)]
    pub fn distinction(&self) -> Option<u64> {
        self.split(false)?.0.distinction
    }

    #[inline(never)]
    pub fn visit(&self, visitor: &mut impl FieldVisitor) -> Option<()> {
        let (_, mut cells) = self.split(false)?;
        while !cells.0.is_empty() {
            let name = match cells.varint()?.checked_sub(1) {
                None => Spelling::Text(cells.text()?),
                Some(place) => match self.schema.names.get(usize::try_from(place).ok()?)? {
                    name if name.after.is_some() => Spelling::Numbered(name, cells.varint()?),
                    name => Spelling::Declared(name),
                },
            };
            let tag = cells.byte()?;
            // The commonest values get a copy of the visitor's code that need not ask for their type.
            if tag >= SMALL || tag == NATURAL {
                let number = match tag {
                    NATURAL => cells.varint()?,
                    _ => (tag - SMALL).into(),
                };
                if visitor.field(FieldName(name)) {
                    visitor.scalar(Scalar::Integer(number.into()));
                }
                continue;
            } else if tag != BEGIN_ARRAY {
                let value = cells.scalar(tag)?;
                if visitor.field(FieldName(name)) {
                    visitor.scalar(value);
                }
                continue;
            }
            let items = std::iter::from_fn(|| cells.byte().and_then(|tag| cells.scalar(tag)));
            if visitor.field(FieldName(name)) {
                visitor.begin_array();
                items.for_each(|item| visitor.scalar(item));
                visitor.end_array();
            } else {
                items.for_each(drop);
            }
        }
        Some(())
    }
}
