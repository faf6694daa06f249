//! Dedup keys.

use std::fmt::Write;

use edge_codec::{Device, Fault, Naming, Reading};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128_with_seed};

use crate::settings::DedupAlso;

const DAY_NS: i64 = 86_400_000_000_000;
/// 2026-01-01. A clock that stands before it has not been set.
pub const SET_CLOCK_NS: i64 = 20_454 * DAY_NS;

/// One device's readings of one message. A numeric id is kept as it is, beside a hash of the names of
/// format and message. A text id is hashed with those names into 94 bits.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[repr(C, packed(4))]
pub(crate) struct Series {
    /// Never zero. The lowest bit marks a text id.
    pub tag: u32,
    pub id: u64,
}

impl Series {
    pub fn has_text_id(self) -> bool {
        self.tag & 1 == 1
    }

    #[inline]
    pub fn scatter(self, seed: u64) -> u64 {
        mix(mix(self.id ^ seed) ^ u64::from(self.tag))
    }
}

#[inline]
pub(crate) fn mix(bits: u64) -> u64 {
    let product = u128::from(bits) * 0x9E37_79B9_7F4A_7C15;
    product as u64 ^ (product >> 64) as u64
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[repr(C, packed(4))]
pub(crate) struct Key {
    pub series: Series,
    /// The time or, with `dedup_also`, a hash of the time and those values.
    pub stamp: i64,
}

/// What dedup needs to know of one reading.
#[derive(Clone, Copy)]
pub(crate) struct ReadingKey {
    pub key: Key,
    /// For a text id, its place in [`ReadingKeys::names`].
    name: u32,
    pub time: i64,
    pub timed: bool,
    /// Its time is more than a day ahead of a clock that has been set.
    pub ahead: bool,
    /// Its format tells it from others of its time. Before the format did, it had the time alone as its stamp.
    pub is_distinguished: bool,
}

/// The keys of readings that arrived together.
#[derive(Default)]
pub(crate) struct ReadingKeys {
    pub all: Vec<ReadingKey>,
    /// Text ids, one after another, and where each ends.
    names: String,
    name_ends: Vec<usize>,
    scratch: Vec<u8>,
    arrival_ns: i64,
    latest_plausible_ns: i64,
    /// Whether any reading relies on the fallback id, and any on its arrival time.
    pub use_fallback: bool,
    pub use_arrival: bool,
}

impl ReadingKeys {
    pub fn arriving_at(arrival_ns: i64) -> ReadingKeys {
        let latest_plausible_ns = if arrival_ns < SET_CLOCK_NS {
            i64::MAX
        } else {
            arrival_ns.saturating_add(DAY_NS)
        };
        ReadingKeys {
            arrival_ns,
            latest_plausible_ns,
            ..ReadingKeys::default()
        }
    }

    #[inline(always)]
    pub fn add(
        &mut self,
        reading: &Reading,
        naming: Naming,
        also: &[DedupAlso],
    ) -> Result<(), Fault> {
        let time = reading.time()?;
        // As a pair they stay in registers. A packed `Series` would go through memory, which stalls.
        let (tag, id) = match reading.numeric_device() {
            Some(id) if naming.prefix.is_empty() => numeric(reading, id),
            _ => self.spelled(reading, reading.device()?, naming),
        };
        let (timed, time) = (time.is_some(), time.unwrap_or(self.arrival_ns));
        let ahead = time > self.latest_plausible_ns;
        self.use_arrival |= ahead | !timed;
        let distinction = if timed && also.is_empty() {
            reading.distinction()
        } else {
            None
        };
        let stamp = match distinction {
            Some(distinction) => xxh3_64_with_seed(&time.to_le_bytes(), distinction) as i64,
            None if also.is_empty() => time,
            None => self.stamp(reading, also, time),
        };
        self.all.push(ReadingKey {
            key: Key {
                series: Series { tag, id },
                stamp,
            },
            name: self.name_ends.len() as u32,
            time,
            timed,
            ahead,
            is_distinguished: distinction.is_some(),
        });
        Ok(())
    }

    /// Adds numeric ids and times of the same message as `like`, and says how many there were.
    #[inline(always)]
    pub fn add_plain(&mut self, like: &Reading, keys: impl Iterator<Item = (u64, i64)>) -> usize {
        let (before, (tag, _)) = (self.all.len(), numeric(like, 0));
        for (id, time) in keys {
            let ahead = time > self.latest_plausible_ns;
            self.use_arrival |= ahead;
            self.all.push(ReadingKey {
                key: Key {
                    series: Series { tag, id },
                    stamp: time,
                },
                name: 0,
                time,
                timed: true,
                ahead,
                is_distinguished: false,
            });
        }
        self.all.len() - before
    }

    #[inline(never)]
    fn spelled(&mut self, reading: &Reading, device: Option<Device>, naming: Naming) -> (u32, u64) {
        if let (Some(Device::Number(id)), "") = (&device, naming.prefix) {
            return numeric(reading, *id);
        }
        self.use_fallback |= device.is_none();
        let start = self.names.len();
        self.names.push_str(naming.prefix);
        match device {
            Some(Device::Text(text)) => self.names.push_str(&text),
            Some(number) => _ = write!(self.names, "{number}"),
            None => self.names.push_str(naming.fallback),
        }
        let name = &self.names[start..];
        // An id is the string that goes upstream, however it came about.
        let canonical = name == "0" || name.starts_with(|c| matches!(c, '1'..='9'));
        if let (true, Ok(id)) = (canonical, name.parse()) {
            self.names.truncate(start);
            return numeric(reading, id);
        }
        let hash = xxh3_128_with_seed(name.as_bytes(), reading.kind());
        self.name_ends.push(self.names.len());
        ((hash >> 64) as u32 | 3, hash as u64)
    }

    #[inline(never)]
    fn stamp(&mut self, reading: &Reading, also: &[DedupAlso], time: i64) -> i64 {
        self.scratch.clear();
        self.scratch.extend_from_slice(&time.to_le_bytes());
        for part in also {
            match part {
                DedupAlso::Content => reading.write_key_text(None, &mut self.scratch),
                DedupAlso::Field(name) => reading.write_key_text(Some(name), &mut self.scratch),
            }
            self.scratch.push(b'\n');
        }
        xxh3_64_with_seed(&self.scratch, 0) as i64
    }

    /// The id of a reading whose series has a text id.
    pub fn name(&self, reading_key: &ReadingKey) -> &str {
        let ends = &self.name_ends[..reading_key.name as usize];
        &self.names
            [ends.iter().nth_back(1).copied().unwrap_or(0)..ends.last().copied().unwrap_or(0)]
    }

    /// The size of all text ids so far.
    pub fn name_bytes(&self) -> usize {
        self.names.len()
    }

    pub fn memory_bytes(&self) -> usize {
        self.all.len() * size_of::<ReadingKey>() + self.names.len()
    }
}

#[inline]
fn numeric(reading: &Reading, id: u64) -> (u32, u64) {
    ((reading.kind() as u32 | 2) & !1, id)
}
