//! Fields as JSON.

use crate::values::digits::{write_double, write_json_integer, write_json_string, write_single};
use crate::values::visitor::{FieldName, FieldVisitor, Scalar};

/// Appends it as JSON, in which NaN and the infinities are `null`.
#[inline(always)]
pub fn write_scalar(out: &mut Vec<u8>, value: Scalar) {
    match value {
        Scalar::Single(number) => write_single(out, number),
        Scalar::Double(number) => write_double(out, number),
        Scalar::Integer(number) => match u64::try_from(number) {
            Ok(natural) => write_json_integer(out, natural),
            Err(_) => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
        },
        Scalar::Text(text) => write_json_string(out, text),
        Scalar::Bool(flag) => out.extend_from_slice(if flag { b"true" } else { b"false" }),
        Scalar::Json(json) => out.extend_from_slice(json.as_bytes()),
        Scalar::Null => out.extend_from_slice(b"null"),
    }
}

/// Writes fields as JSON. Each member and item is followed by a comma, and the last comma becomes the bracket.
pub(crate) struct JsonFields<'a> {
    pub out: &'a mut Vec<u8>,
    /// Whether the values are members of an object.
    pub named: bool,
    pub only: Option<&'a str>,
    pub in_array: bool,
    pub for_dedup_key: bool,
    /// Reading the last byte back would stall the processor.
    pub ends_in_comma: bool,
}

impl<'a> JsonFields<'a> {
    /// Writes bare values: those of the field `only`, or whatever it is given.
    pub fn values(out: &'a mut Vec<u8>, only: Option<&'a str>) -> JsonFields<'a> {
        JsonFields {
            out,
            named: false,
            only,
            in_array: false,
            for_dedup_key: false,
            ends_in_comma: false,
        }
    }

    #[inline(always)]
    fn end_value(&mut self) {
        if self.named || self.in_array {
            self.out.push(b',');
            self.ends_in_comma = true;
        }
    }

    #[inline(always)]
    pub fn close(&mut self, bracket: u8) {
        match (std::mem::take(&mut self.ends_in_comma), self.out.last_mut()) {
            (true, Some(last)) => *last = bracket,
            _ => self.out.push(bracket),
        }
    }
}

impl FieldVisitor for JsonFields<'_> {
    fn is_for_dedup_key(&self) -> bool {
        self.for_dedup_key
    }

    #[inline(always)]
    fn field(&mut self, name: FieldName) -> bool {
        if self.named {
            name.write_json_key(self.out);
        }
        self.only.is_none_or(|only| name.is(only))
    }

    #[inline(always)]
    fn scalar(&mut self, value: Scalar) {
        write_scalar(self.out, value);
        self.end_value();
    }

    #[inline(always)]
    fn begin_array(&mut self) {
        self.out.push(b'[');
        (self.in_array, self.ends_in_comma) = (true, false);
    }

    #[inline(always)]
    fn end_array(&mut self) {
        self.close(b']');
        self.in_array = false;
        self.end_value();
    }
}
