//! Which block of a history file may hold a key.
//!
//! The index takes about 4% of its file, so only an outline of it stays in memory. A stretch of its entries is read
//! when a look-up needs it.

use std::ops::{Range, RangeInclusive};

use serde::{Deserialize, Serialize};

use crate::intake::key::Key;

const STRETCH_BLOCKS: usize = 16;

#[derive(Serialize, Deserialize)]
pub(super) struct BlockEntry {
    first: Key,
    offset: u32,
    min_stamp: i64,
    max_stamp: i64,
    /// A bit for each 64th of that span that holds a stamp. One late reading widens the span, but sets one bit.
    occupied: [u8; 8],
}

impl BlockEntry {
    pub fn new(keys: &[Key], offset: u32) -> BlockEntry {
        let stamps = || keys.iter().map(|key| key.stamp);
        let (min_stamp, max_stamp) = (stamps().min().unwrap_or(0), stamps().max().unwrap_or(0));
        let entry = BlockEntry {
            first: keys[0],
            offset,
            min_stamp,
            max_stamp,
            occupied: [0; 8],
        };
        BlockEntry {
            occupied: stamps()
                .fold(0, |bits, stamp| bits | entry.bit(stamp))
                .to_le_bytes(),
            ..entry
        }
    }

    #[inline]
    fn bit(&self, stamp: i64) -> u64 {
        let shift = (self.max_stamp.abs_diff(self.min_stamp) | 32).ilog2() - 5;
        1 << (stamp.abs_diff(self.min_stamp) >> shift)
    }

    #[inline]
    fn may_hold(&self, stamp: i64) -> bool {
        (self.min_stamp..=self.max_stamp).contains(&stamp)
            && u64::from_le_bytes(self.occupied) & self.bit(stamp) != 0
    }
}

/// Entries that follow one another in the index.
pub(super) struct Stretch {
    stamps: RangeInclusive<i64>,
    /// Where the entries lie in the file, and their checksum as of when it was opened.
    pub place: Range<u64>,
    pub crc: u32,
    /// Where its last block ends.
    blocks_end: u64,
    /// `None` until they are needed.
    entries: Option<Box<[BlockEntry]>>,
}

impl Stretch {
    pub fn is_loaded(&self) -> bool {
        self.entries.is_some()
    }

    /// Takes the bytes at its place, or none if they are damaged.
    pub fn load(&mut self, mut bytes: &[u8]) {
        self.entries = Some(take_entries(&mut bytes).into());
    }

    /// Where each of the loaded blocks lies in the file.
    pub fn blocks(&self) -> impl Iterator<Item = Range<u64>> {
        (0..self.entries().len()).map(|number| self.block(number))
    }

    /// Where the block that may hold the key lies.
    pub fn block_for(&self, key: Key) -> Option<Range<u64>> {
        let before = self.entries().iter().take_while(|entry| entry.first <= key);
        let (number, entry) = before.enumerate().last()?;
        entry.may_hold(key.stamp).then(|| self.block(number))
    }

    fn entries(&self) -> &[BlockEntry] {
        self.entries.as_deref().unwrap_or_default()
    }

    fn block(&self, number: usize) -> Range<u64> {
        let (entries, start) = (self.entries(), |entry: &BlockEntry| entry.offset.into());
        start(&entries[number])..entries.get(number + 1).map_or(self.blocks_end, start)
    }
}

/// Up to a stretch of them.
fn take_entries(bytes: &mut &[u8]) -> Vec<BlockEntry> {
    let mut entries = Vec::with_capacity(STRETCH_BLOCKS);
    while entries.len() < STRETCH_BLOCKS
        && let Ok((entry, rest)) = postcard::take_from_bytes(bytes)
    {
        entries.push(entry);
        *bytes = rest;
    }
    entries
}

fn span(parts: impl Iterator<Item = (i64, i64)>) -> RangeInclusive<i64> {
    let widest = parts.reduce(|(min, max), (low, high)| (min.min(low), max.max(high)));
    let (min, max) = widest.unwrap_or_default();
    min..=max
}

pub(super) struct Index {
    stamps: RangeInclusive<i64>,
    /// The first key of each stretch. Apart from the stretches, they are searched with fewer cache misses.
    firsts: Vec<Key>,
    pub stretches: Vec<Stretch>,
}

impl Index {
    /// `bytes` are the entries, with which the index's `record` ends. The blocks end where that begins.
    pub fn outline(mut bytes: &[u8], record: Range<u64>) -> Option<Index> {
        let (mut firsts, mut stretches) = (Vec::new(), Vec::<Stretch>::new());
        while !bytes.is_empty() {
            let from = bytes;
            let entries = take_entries(&mut bytes);
            let (first, size) = (entries.first()?, from.len() - bytes.len());
            if let Some(before) = stretches.last_mut() {
                before.blocks_end = first.offset.into();
            }
            firsts.push(first.first);
            stretches.push(Stretch {
                stamps: span(entries.iter().map(|it| (it.min_stamp, it.max_stamp))),
                place: record.end - from.len() as u64..record.end - bytes.len() as u64,
                crc: crc32fast::hash(&from[..size]),
                blocks_end: record.start,
                entries: None,
            });
        }
        firsts.shrink_to_fit();
        stretches.shrink_to_fit();
        Some(Index {
            stamps: span(stretches.iter().map(|it| it.stamps.clone().into_inner())),
            firsts,
            stretches,
        })
    }

    /// The stretch that may hold the key.
    #[inline]
    pub fn stretch_for(&mut self, key: Key) -> Option<&mut Stretch> {
        let stamp = key.stamp;
        if !self.stamps.contains(&stamp) {
            return None;
        }
        let after = self.firsts.partition_point(|first| *first <= key);
        Some(&mut self.stretches[after.checked_sub(1)?]).filter(|it| it.stamps.contains(&stamp))
    }

    pub fn unload(&mut self) {
        self.stretches.iter_mut().for_each(|it| it.entries = None);
    }
}
