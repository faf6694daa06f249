//! Readings as JSON, written straight into the caller's buffer.

use std::io::Write;

use jiff::Timestamp;
use jiff::tz::Offset;

use crate::field::Field;
use crate::reading::{Device, Reading};
use crate::value::{Number, Value, View};

const SECOND: i64 = 1_000_000_000;
const SECONDS_A_DAY: i64 = 86_400;

/// How a source names its devices.
#[derive(Clone, Copy, Debug, Default)]
pub struct Naming<'a> {
    pub prefix: &'a str,
    /// The id for frames that carry none.
    pub fallback: &'a str,
}

impl Naming<'_> {
    /// The id as it goes upstream.
    pub fn device(&self, reading: &Reading) -> String {
        let mut id = self.prefix.to_owned();
        match reading.device().ok().flatten() {
            Some(Device::Number(number)) => id += itoa::Buffer::new().format(number),
            Some(Device::Text(text)) => id += &text,
            None => id += self.fallback,
        }
        id
    }
}

#[derive(Default)]
pub struct JsonWriter {
    /// A day since 1970 and its `2026-03-01T`: most readings are of the same day.
    date: Option<(i64, [u8; 11])>,
}

impl JsonWriter {
    /// Appends the members `device`, `message`, `time` and `fields`, without braces around them.
    #[inline]
    pub fn write(&mut self, out: &mut Vec<u8>, reading: &Reading, naming: Naming, arrival_ns: i64) {
        out.extend_from_slice(b"\"device\":");
        match reading.device().ok().flatten().unwrap_or(Device::Text(naming.fallback.into())) {
            Device::Number(number) if naming.prefix.is_empty() => {
                out.push(b'"');
                out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
                out.push(b'"');
            }
            Device::Text(text) if naming.prefix.is_empty() => write_json_string(out, &text),
            device => write_json_string(out, &format!("{}{device}", naming.prefix)),
        }
        out.extend_from_slice(&reading.message.json_name);
        self.write_time(out, reading.time().ok().flatten().unwrap_or(arrival_ns));
        out.extend_from_slice(b"\",\"fields\":");
        reading.write_fields(out);
    }

    /// RFC 3339 in UTC, with the fewest of 0, 3, 6 or 9 decimals.
    pub fn time_text(ns: i64) -> String {
        let mut out = Vec::new();
        JsonWriter::default().write_time(&mut out, ns);
        String::from_utf8_lossy(&out).into_owned()
    }

    #[inline]
    fn write_time(&mut self, out: &mut Vec<u8>, ns: i64) {
        let (seconds, fraction) = (ns.div_euclid(SECOND), ns.rem_euclid(SECOND) as u32);
        let (day, second) = (seconds.div_euclid(SECONDS_A_DAY), seconds.rem_euclid(SECONDS_A_DAY) as u32);
        let date = match self.date {
            Some((cached, date)) if cached == day => date,
            _ => self.date.insert((day, date_text(ns))).1,
        };
        let mut text = *b"0000-00-00T00:00:00.000000000Z";
        text[..11].copy_from_slice(&date);
        put_digits(&mut text[11..13], second / 3600);
        put_digits(&mut text[14..16], second / 60 % 60);
        put_digits(&mut text[17..19], second % 60);
        put_digits(&mut text[20..23], fraction / 1_000_000);
        let end = match fraction % 1_000_000 {
            0 if fraction == 0 => 19,
            0 => 23,
            rest => {
                put_digits(&mut text[23..29], rest);
                if rest % 1000 == 0 { 26 } else { 29 }
            }
        };
        text[end] = b'Z';
        // A copy of fixed size needs no call.
        out.extend_from_slice(&text);
        out.truncate(out.len() - (29 - end));
    }
}

#[cold]
fn date_text(ns: i64) -> [u8; 11] {
    let time = Offset::UTC.to_datetime(Timestamp::from_nanosecond(ns.into()).unwrap_or_default());
    let mut text = [0; 11];
    let _ = write!(&mut text[..], "{}T", time.date());
    text
}

#[inline(always)]
fn put_digits(digits: &mut [u8], mut number: u32) {
    for digit in digits.iter_mut().rev() {
        *digit = b'0' + (number % 10) as u8;
        number /= 10;
    }
}

impl Reading<'_> {
    /// Appends the fields as one JSON object.
    #[inline]
    pub fn write_fields(&self, out: &mut Vec<u8>) {
        let mut separator = b'{';
        self.for_each_field(|field, view| {
            out.push(std::mem::replace(&mut separator, b','));
            out.extend_from_slice(&field.json_key);
            write_field_value(out, field, view);
        });
        if separator == b'{' {
            out.push(b'{');
        }
        out.push(b'}');
    }
}

#[inline(always)]
pub(crate) fn write_field_value(out: &mut Vec<u8>, field: &Field, view: View) {
    let Some(place) = field.locate(view) else { return out.extend_from_slice(b"null") };
    let mut bytes = &view.bytes[place];
    if field.count.is_none() {
        return write_value(out, &field.value, bytes, view);
    }
    out.push(b'[');
    while let Some(item) = bytes.split_off(..field.value.size) {
        write_value(out, &field.value, item, view);
        if !bytes.is_empty() {
            out.push(b',');
        }
    }
    out.push(b']');
}

#[inline(always)]
pub(crate) fn write_value(out: &mut Vec<u8>, value: &Value, bytes: &[u8], view: View) {
    if value.is_text() {
        return write_json_string(out, &value.text_from(bytes));
    }
    let (mut integer, mut float) = (itoa::Buffer::new(), zmij::Buffer::new());
    let text = match value.number_from(bytes, view) {
        Number::Integer(n) => match i64::try_from(n) {
            Ok(small) => integer.format(small),
            Err(_) => integer.format(n),
        },
        Number::Single(n) if n.is_finite() => float.format_finite(n),
        Number::Double(n) if n.is_finite() => float.format_finite(n),
        _ => "null",
    };
    out.extend_from_slice(text.as_bytes());
}

pub fn write_json_string(out: &mut Vec<u8>, text: &str) {
    // Writing a string to memory cannot fail.
    let _ = serde_json::to_writer(out, text);
}
