//! One value in a frame: where it is, and how its bytes become a number or text.

mod parse;

pub(crate) use self::parse::MEANING_KEYS;
use crate::language::scaling::{Number, Scaling};
use crate::language::spelled::Notation;
use crate::language::view::{ByteOrder, View};
use crate::language::word::Word;
use crate::values::visitor::{FieldVisitor, Scalar};

/// Hex and BCD values up to this size are spelled out on the stack.
const MAX_STACK_DIGITS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Unsigned,
    Signed,
    Float,
    Text,
    Hex,
    Bcd,
    Bool,
    Spelled(Notation),
}

#[derive(Clone, Debug)]
pub(crate) struct Value {
    pub at: isize,
    pub size: usize,
    pub kind: Kind,
    order: ByteOrder,
    /// Its 16-bit words come in the opposite order to their bytes.
    swaps_words: bool,
    mask: u64,
    /// Raw numbers that stand for no value.
    nulls: Vec<Number>,
    /// Texts that stand for no value.
    null_texts: Vec<String>,
    /// What codes are called, by ascending code.
    names: Vec<(i128, String)>,
    /// Times and dedup keys are stored, so they keep the arithmetic of release 0.1.0.
    scaling: Scaling,
    field_scaling: Scaling,
    negative_if: Option<Box<Condition>>,
    digits: Option<usize>,
    /// No mask, null, scaling or sign flag: the bytes are the number.
    plain: bool,
    /// Set for an integer that counts from the start, with nothing but a mask and a whole `add`.
    pub word: Option<Word>,
}

impl Value {
    /// Takes over a decimal scale such as 0.01, so that the caller can divide exactly.
    pub fn take_divisor(&mut self) -> i64 {
        match (self.kind, self.scaling) {
            (Kind::Unsigned | Kind::Signed, Scaling::Divide { add_first, divisor })
                if (2.0..1e18).contains(&divisor) =>
            {
                self.scaling = Scaling::Whole {
                    scale: 1,
                    add: add_first as i64,
                };
                divisor as i64
            }
            _ => 1,
        }
    }

    #[inline]
    fn with_sign(&self, bits: u64) -> i128 {
        let unused = self.mask.leading_zeros() + self.mask.trailing_zeros();
        ((bits << unused) as i64 >> unused).into()
    }

    #[inline]
    pub fn is_text(&self) -> bool {
        matches!(
            (self.kind, self.scaling),
            (Kind::Text | Kind::Hex | Kind::Bcd, Scaling::None)
        )
    }

    #[inline(always)]
    pub fn bytes<'a>(&self, view: View<'a>) -> Option<&'a [u8]> {
        view.bytes.get(view.locate(self.at, self.size)?)
    }

    /// The places that this value reads, as (offset, size).
    pub fn places(&self) -> impl Iterator<Item = (isize, usize)> {
        let flag = self
            .negative_if
            .iter()
            .map(|flag| (flag.value.at, flag.value.size));
        std::iter::once((self.at, self.size)).chain(flag)
    }

    pub fn number(&self, view: View) -> Number {
        self.bytes(view).map_or(Number::Null, |bytes| {
            self.number_from(bytes, view, self.scaling)
        })
    }

    #[inline(always)]
    pub fn integer(&self, view: View) -> Option<i128> {
        match self.word.as_ref().and_then(|word| word.read(view)) {
            None => self.any_integer(view),
            integer => integer,
        }
    }

    #[cold]
    #[inline(never)]
    fn any_integer(&self, view: View) -> Option<i128> {
        match self.number(view) {
            Number::Integer(n) => Some(n),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn number_from(&self, bytes: &[u8], view: View, scaling: Scaling) -> Number {
        let raw = self.raw_number(bytes).unwrap_or(Number::Null);
        if self.plain && !matches!(self.kind, Kind::Spelled(_)) {
            return raw;
        }
        let is_negative = self
            .negative_if
            .as_ref()
            .is_some_and(|flag| flag.holds(view));
        self.adjust(raw, is_negative, scaling)
    }

    /// Before `null`, the sign and the scale. `None` for text that is no number.
    #[inline(always)]
    pub fn raw_number(&self, bytes: &[u8]) -> Option<Number> {
        let word = || {
            if self.swaps_words {
                self.swapped(bytes)
            } else {
                self.order.read(bytes)
            }
        };
        let bits = || (word() & self.mask) >> self.mask.trailing_zeros();
        Some(match self.kind {
            Kind::Unsigned | Kind::Bool => Number::Integer(bits().into()),
            // An `int` of any size, with no mask.
            Kind::Signed if self.mask == u64::MAX => {
                let unused = 64 - 8 * bytes.len() as u32;
                Number::Integer(
                    (word().wrapping_shl(unused) as i64)
                        .wrapping_shr(unused)
                        .into(),
                )
            }
            Kind::Signed => Number::Integer(self.with_sign(bits())),
            Kind::Float if self.size == 4 => Number::Single(f32::from_bits(word() as u32)),
            Kind::Float if self.size == 2 => {
                Number::Single(half::f16::from_bits(word() as u16).to_f32())
            }
            Kind::Float => Number::Double(f64::from_bits(word())),
            Kind::Spelled(notation) => match unpadded(bytes).trim_ascii() {
                text if text.is_empty() || self.is_null_text(text) => Number::Null,
                text => notation.parse(text)?,
            },
            _ => self.spelled_number(bytes),
        })
    }

    /// As [`Value::raw_number`] for a cell or a JSON string, where even a binary type stands for digits.
    #[inline(always)]
    pub fn raw_number_of_text(&self, text: &[u8]) -> Option<Number> {
        if let Kind::Spelled(_) = self.kind {
            self.raw_number(text)
        } else {
            self.binary_type_of_text(text.trim_ascii())
        }
    }

    #[inline(never)]
    fn binary_type_of_text(&self, text: &[u8]) -> Option<Number> {
        let is_among = |words: [&str; 4]| {
            words
                .iter()
                .any(|word| word.as_bytes().eq_ignore_ascii_case(text))
        };
        match self.kind {
            _ if text.is_empty() => Some(Number::Null),
            // BASIC, and the loggers that descend from it, write true as -1.
            Kind::Bool if text == b"-1" || is_among(["1", "true", "on", "yes"]) => {
                Some(Number::Integer(1))
            }
            Kind::Bool => is_among(["0", "false", "off", "no"]).then_some(Number::Integer(0)),
            Kind::Float => Notation::Decimal
                .parse(text)
                .map(|number| number.real().map_or(number, Number::Double)),
            _ => match Notation::Integer.parse(text)? {
                Number::Integer(bits @ 0..)
                    if self.kind == Kind::Unsigned
                        && self.mask.count_ones() < 8 * self.size as u32 =>
                {
                    Some(Number::Integer(
                        ((bits as u64 & self.mask) >> self.mask.trailing_zeros()).into(),
                    ))
                }
                number => Some(number),
            },
        }
    }

    #[inline(never)]
    fn swapped(&self, bytes: &[u8]) -> u64 {
        let word = self.order.read(bytes);
        (0..bytes.len() / 2).fold(0, |swapped, index| {
            swapped << 16 | (word >> (16 * index) & 0xFFFF)
        })
    }

    #[inline(always)]
    pub fn is_null_text(&self, text: &[u8]) -> bool {
        self.null_texts.iter().any(|null| null.as_bytes() == text)
    }

    /// As [`Value::adjust`], with the scaling of a field.
    #[inline(always)]
    pub fn field_number(&self, raw: Number, is_negative: bool) -> Number {
        if self.plain && !matches!(self.kind, Kind::Spelled(_)) {
            raw
        } else {
            self.adjust(raw, is_negative, self.field_scaling)
        }
    }

    /// Whether its numbers are all integers that an `i64` holds.
    pub fn is_whole(&self) -> bool {
        let fits = match self.kind {
            Kind::Unsigned => (1..8).contains(&self.size) || self.mask.count_ones() < 64,
            Kind::Spelled(notation) => !notation.is_real(),
            kind => kind != Kind::Float,
        };
        fits && matches!(self.field_scaling, Scaling::None | Scaling::Whole { .. })
    }

    /// Its byte order, if it is an unsigned integer that is taken as it is.
    pub fn natural_order(&self) -> Option<ByteOrder> {
        (self.kind == Kind::Unsigned && self.plain && !self.is_coded()).then_some(self.order)
    }

    /// Whether a number goes upstream as a name or a boolean.
    #[inline(always)]
    pub fn is_coded(&self) -> bool {
        self.kind == Kind::Bool || !self.names.is_empty()
    }

    /// An unknown code becomes its digits, so that the field is always text.
    pub fn with_scalar<T>(&self, number: Number, use_it: impl FnOnce(Scalar) -> T) -> T {
        match number {
            Number::Integer(code) if self.kind == Kind::Bool => use_it(Scalar::Bool(code != 0)),
            Number::Integer(code) if self.is_coded() => {
                match self.names.binary_search_by_key(&code, |(code, _)| *code) {
                    Ok(index) => use_it(Scalar::Text(&self.names[index].1)),
                    Err(_) => use_it(Scalar::Text(itoa::Buffer::new().format(code))),
                }
            }
            Number::Null => use_it(Scalar::Null),
            Number::Integer(number) => use_it(Scalar::Integer(number)),
            Number::Single(number) => use_it(Scalar::Single(number)),
            Number::Double(number) => use_it(Scalar::Double(number)),
        }
    }

    #[inline(always)]
    pub fn visit(&self, bytes: &[u8], view: View, visitor: &mut impl FieldVisitor) {
        match self.plain_single(bytes) {
            Some(number) => visitor.scalar(Scalar::Single(number)),
            None => self.visit_any(bytes, view, visitor),
        }
    }

    #[inline(never)]
    fn visit_any(&self, bytes: &[u8], view: View, visitor: &mut impl FieldVisitor) {
        if self.is_null_text(unpadded(bytes)) {
            return visitor.scalar(Scalar::Null);
        } else if self.is_text() {
            return self.with_text(bytes, |text| visitor.scalar(Scalar::Text(text)));
        }
        let scaling = if visitor.is_for_dedup_key() {
            self.scaling
        } else {
            self.field_scaling
        };
        self.with_scalar(self.number_from(bytes, view, scaling), |scalar| {
            visitor.scalar(scalar)
        });
    }

    /// The commonest kind of field, which needs none of the steps of `number_from`.
    #[inline(always)]
    fn plain_single(&self, bytes: &[u8]) -> Option<f32> {
        let bytes = <[u8; 4]>::try_from(bytes)
            .ok()
            .filter(|_| self.plain && self.kind == Kind::Float)?;
        Some(f32::from_bits(self.order.read(&bytes) as u32))
    }

    fn spelled_number(&self, bytes: &[u8]) -> Number {
        self.with_text(bytes, |text| {
            text.trim()
                .parse::<i64>()
                .map_or(Number::Null, |n| Number::Integer(n.into()))
        })
    }

    #[inline(always)]
    fn adjust(&self, raw: Number, is_negative: bool, scaling: Scaling) -> Number {
        let notation = if let Kind::Spelled(notation) = self.kind {
            Some(notation)
        } else {
            None
        };
        if self
            .nulls
            .iter()
            .any(|null| raw == *null || (notation.is_some() && raw.real() == null.real()))
        {
            return Number::Null;
        }
        let scaled = scaling.apply(match raw {
            // Released formats give -0.0 here.
            Number::Single(n) if is_negative => Number::Single(-n),
            Number::Double(n) if is_negative && notation.is_none() => Number::Double(-n),
            _ if is_negative => raw.negated(),
            _ => raw,
        });
        if notation.is_some_and(Notation::is_real) {
            scaled.real().map_or(Number::Null, Number::Double)
        } else {
            scaled
        }
    }

    pub fn with_text<T>(&self, bytes: &[u8], use_text: impl FnOnce(&str) -> T) -> T {
        if self.kind == Kind::Text {
            return use_text(&String::from_utf8_lossy(unpadded(bytes)));
        }
        let (mut on_stack, mut on_heap) = ([0; MAX_STACK_DIGITS], Vec::new());
        let digits = on_stack.get_mut(..2 * bytes.len()).unwrap_or_else(|| {
            on_heap.resize(2 * bytes.len(), 0);
            &mut on_heap
        });
        let _ = hex::encode_to_slice(bytes, digits);
        // Meters send BCD with the low digits first; hex stays as it is on the wire.
        if (self.kind, self.order) == (Kind::Bcd, ByteOrder::Little) {
            digits.as_chunks_mut::<2>().0.reverse();
        }
        let kept = &digits[digits
            .len()
            .saturating_sub(self.digits.unwrap_or(usize::MAX))..];
        use_text(std::str::from_utf8(kept).unwrap_or_default())
    }
}

pub(crate) fn unpadded(text: &[u8]) -> &[u8] {
    &text[..text
        .iter()
        .rposition(|byte| !matches!(byte, 0 | b' '))
        .map_or(0, |last| last + 1)]
}

/// A value that must equal a constant.
#[derive(Clone, Debug)]
pub(crate) struct Condition {
    pub value: Value,
    equals: Constant,
}

#[derive(Clone, Debug)]
enum Constant {
    Integer(i128),
    Text(String),
}

impl Condition {
    #[inline(always)]
    pub fn holds(&self, view: View) -> bool {
        match &self.equals {
            Constant::Integer(n) => self.value.integer(view) == Some(*n),
            Constant::Text(text) => self.spells(text, view),
        }
    }

    #[inline(never)]
    fn spells(&self, text: &str, view: View) -> bool {
        self.value.bytes(view).is_some_and(|bytes| {
            if self.value.kind == Kind::Text && bytes.is_ascii() {
                unpadded(bytes).iter().eq(text.as_bytes())
            } else {
                self.value.with_text(bytes, |found| found == text)
            }
        })
    }
}
