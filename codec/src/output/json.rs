//! Readings as JSON, written straight into the caller's buffer.

use std::ops::Range;

use jiff::Timestamp;
use jiff::tz::Offset;

use crate::decoding::reading::{Device, Naming, Reading};
use crate::values::digits::{pair_and, write_group, write_json_integer, write_json_string};

const MINUTE: i64 = 60_000_000_000;

#[derive(Default)]
pub struct JsonWriter {
    /// The nanoseconds of a minute, and its `2026-03-01T08:00:`. Most readings are of the same as the one before.
    minute: Range<i64>,
    minute_text: [u8; 17],
}

impl JsonWriter {
    /// Appends the members `device`, `message`, `time` and `fields`, without braces around them.
    #[inline(always)]
    pub fn write(&mut self, out: &mut Vec<u8>, reading: &Reading, naming: Naming, arrival_ns: i64) {
        let (number, time_ns) = match reading.plain_key() {
            Some((number, time_ns)) => (Some(number), Some(time_ns)),
            None => (reading.numeric_device(), reading.time().ok().flatten()),
        };
        match number {
            Some(number) if naming.prefix.is_empty() => {
                out.extend_from_slice(b"\"device\":\"");
                write_json_integer(out, number);
                out.push(b'"');
            }
            _ => write_spelled_device(out, reading, naming),
        }
        reading.json_name().write(out);
        self.write_time(out, time_ns.unwrap_or(arrival_ns));
        out.extend_from_slice(b"\",\"fields\":");
        reading.write_fields(out);
    }

    /// RFC 3339 in UTC, with the fewest of 0, 3, 6 or 9 decimals.
    pub fn time_text(ns: i64) -> String {
        let mut out = Vec::new();
        JsonWriter::default().write_time(&mut out, ns);
        String::from_utf8_lossy(&out).into_owned()
    }

    /// Appends what [`JsonWriter::time_text`] gives.
    #[inline(always)]
    pub fn write_time(&mut self, out: &mut Vec<u8>, ns: i64) {
        let of_minute = if self.minute.contains(&ns) {
            ns - self.minute.start
        } else {
            self.enter_minute(ns)
        } as u64;
        let (ms, below_ms) = (
            (of_minute / 1_000_000) as u32,
            (of_minute % 1_000_000) as u32,
        );
        out.extend_from_slice(&self.minute_text);
        if below_ms == 0 && ms % 1000 == 0 {
            return out.extend_from_slice(&pair_and(ms / 1000, b'Z'));
        }
        out.extend_from_slice(&pair_and(ms / 1000, b'.'));
        write_group(out, ms % 1000);
        if below_ms > 0 {
            write_group(out, below_ms / 1000);
            if below_ms % 1000 > 0 {
                write_group(out, below_ms % 1000);
            }
        }
        out.push(b'Z');
    }

    /// Gives the nanoseconds since its start.
    #[inline(never)]
    fn enter_minute(&mut self, ns: i64) -> i64 {
        let time = Offset::UTC
            .to_datetime(Timestamp::from_second(ns.div_euclid(MINUTE) * 60).unwrap_or_default());
        let (century, year) = ((time.year() / 100) as i8, (time.year() % 100) as i8);
        let pairs = [
            century,
            year,
            time.month(),
            time.day(),
            time.hour(),
            time.minute(),
        ];
        for ((at, mark), pair) in [0, 2, 5, 8, 11, 14].into_iter().zip(*b"0--T::").zip(pairs) {
            self.minute_text[at..at + 3].copy_from_slice(&pair_and(pair as u32, mark));
        }
        let of_minute = ns.rem_euclid(MINUTE);
        self.minute = ns
            .checked_sub(of_minute)
            .map_or(0..0, |start| start..start.saturating_add(MINUTE));
        of_minute
    }
}

#[inline(never)]
fn write_spelled_device(out: &mut Vec<u8>, reading: &Reading, naming: Naming) {
    out.extend_from_slice(b"\"device\":");
    match reading
        .device()
        .ok()
        .flatten()
        .unwrap_or(Device::Text(naming.fallback.into()))
    {
        Device::Text(text) if naming.prefix.is_empty() => write_json_string(out, &text),
        Device::Number(n) if naming.prefix.is_empty() => {
            write_json_string(out, itoa::Buffer::new().format(n))
        }
        device => write_json_string(out, &format!("{}{device}", naming.prefix)),
    }
}
