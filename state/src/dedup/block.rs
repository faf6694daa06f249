//! A block of sorted keys that can be searched without being unpacked.
//!
//! It has four columns: each series' tag, its id and where its stamps end, then all stamps. A column
//! stores each number as its distance from the smallest, in as few bits as the largest needs.

use crate::key::{Key, Series};

const MAX_KEYS: usize = 1024;
const MAX_SERIES: usize = 128;
const UNITS: [i64; 4] = [1, 1_000, 1_000_000, 1_000_000_000];

/// How many of these sorted keys make the next block.
pub(super) fn block_size(keys: &[Key]) -> usize {
    let runs = keys[..keys.len().min(MAX_KEYS)].chunk_by(|a, b| a.series == b.series);
    runs.take(MAX_SERIES).map(<[Key]>::len).sum()
}

pub(super) fn write(keys: &[Key], out: &mut Vec<u8>) {
    let column = || Vec::with_capacity(MAX_SERIES);
    let (mut tags, mut ids, mut ends) = (column(), column(), column());
    for run in keys.chunk_by(|a, b| a.series == b.series) {
        tags.push(run[0].series.tag.into());
        ids.push(run[0].series.id);
        ends.push(ends.last().unwrap_or(&0) + run.len() as u64);
    }
    // Most clocks tick in seconds or milliseconds. Constant divisors keep this fast.
    let stamps = in_unit::<1_000_000_000>(keys).map(|stamps| (3, stamps));
    let stamps =
        stamps.or_else(|| Some((2, in_unit::<1_000_000>(keys)?))).or_else(|| Some((1, in_unit::<1_000>(keys)?)));
    let (unit, stamps) = stamps.unwrap_or_else(|| (0, in_unit::<1>(keys).unwrap_or_default()));
    out.push(unit);
    [tags, ids, ends, stamps].iter().for_each(|column| write_column(column, out));
}

fn in_unit<const UNIT: i64>(keys: &[Key]) -> Option<Vec<u64>> {
    keys.iter().all(|key| key.stamp % UNIT == 0).then(|| keys.iter().map(|key| unsigned(key.stamp / UNIT)).collect())
}

/// Keeps the order.
fn unsigned(stamp: i64) -> u64 {
    stamp as u64 ^ 1 << 63
}

fn write_column(numbers: &[u64], out: &mut Vec<u8>) {
    let base = numbers.iter().copied().min().unwrap_or(0);
    let width = u64::BITS - numbers.iter().fold(0, |bits, number| bits | (number - base)).leading_zeros();
    out.extend_from_slice(&(numbers.len() as u16).to_le_bytes());
    out.push(width as u8);
    out.extend_from_slice(&base.to_le_bytes());
    let (mut bits, mut held) = (0u128, 0);
    for number in numbers {
        bits |= u128::from(number - base) << held;
        held += width;
        if held >= 64 {
            out.extend_from_slice(&(bits as u64).to_le_bytes());
            (bits, held) = (bits >> 64, held - 64);
        }
    }
    out.extend_from_slice(&bits.to_le_bytes()[..held.div_ceil(8) as usize]);
}

struct Column<'a> {
    count: usize,
    width: usize,
    base: u64,
    bits: &'a [u8],
}

impl<'a> Column<'a> {
    fn take(bytes: &mut &'a [u8]) -> Option<Column<'a>> {
        let (&[low, high, width, ref base @ ..], rest) = bytes.split_first_chunk::<11>()?;
        let (count, width) = (usize::from(u16::from_le_bytes([low, high])), usize::from(width));
        *bytes = rest.get((count * width).div_ceil(8)..).filter(|_| width <= 64 && count <= MAX_KEYS)?;
        Some(Column { count, width, base: u64::from_le_bytes(*base), bits: rest })
    }

    #[inline]
    fn get(&self, index: usize) -> u64 {
        let rest = self.bits.get(index * self.width / 8..).unwrap_or_default();
        let window = rest.first_chunk().copied().unwrap_or_else(|| {
            let mut padded = [0; 16];
            padded[..rest.len()].copy_from_slice(rest);
            padded
        });
        let distance = (u128::from_le_bytes(window) >> (index * self.width % 8)) & ((1 << self.width) - 1);
        self.base.wrapping_add(distance as u64)
    }
}

pub(super) struct Block<'a> {
    unit: i64,
    tags: Column<'a>,
    ids: Column<'a>,
    ends: Column<'a>,
    stamps: Column<'a>,
}

impl<'a> Block<'a> {
    pub fn parse(mut bytes: &'a [u8]) -> Option<Block<'a>> {
        let unit = *UNITS.get(usize::from(*bytes.split_off_first()?))?;
        let mut column = || Column::take(&mut bytes);
        Some(Block { unit, tags: column()?, ids: column()?, ends: column()?, stamps: column()? })
    }

    fn series(&self, index: usize) -> Series {
        Series { tag: self.tags.get(index) as u32, id: self.ids.get(index) }
    }

    fn stamp(&self, index: usize) -> i64 {
        ((self.stamps.get(index) ^ 1 << 63) as i64).wrapping_mul(self.unit)
    }

    fn stamps_of(&self, series: usize) -> std::ops::Range<usize> {
        let end = |index| (self.ends.get(index) as usize).min(self.stamps.count);
        series.checked_sub(1).map_or(0, end)..end(series)
    }

    pub fn contains(&self, key: Key) -> bool {
        let series = search(0..self.ids.count, key.series, |index| self.series(index));
        series.and_then(|series| search(self.stamps_of(series), key.stamp, |index| self.stamp(index))).is_some()
    }

    pub fn keys(&self) -> impl Iterator<Item = Key> {
        let of =
            move |index| self.stamps_of(index).map(move |at| Key { series: self.series(index), stamp: self.stamp(at) });
        (0..self.ids.count).flat_map(of).take(MAX_KEYS)
    }
}

fn search<T: Ord>(mut range: std::ops::Range<usize>, wanted: T, get: impl Fn(usize) -> T) -> Option<usize> {
    while !range.is_empty() {
        let middle = range.start.midpoint(range.end);
        match get(middle).cmp(&wanted) {
            std::cmp::Ordering::Equal => return Some(middle),
            std::cmp::Ordering::Less => range.start = middle + 1,
            std::cmp::Ordering::Greater => range.end = middle,
        }
    }
    None
}
