//! Each series' newest time and last keys, in flat tables. Shards keep the cost of growing small.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use prefetch_index::prefetch_index;
use serde::{Deserialize, Serialize};

use super::latest::Latest;
use crate::intake::key::{Key, ReadingKey, Series};

const SHARDS: usize = 128;
/// Running time is kept in these steps, which 32 bits hold for 34 years.
const TICK_MS: u64 = 250;
const ENTRIES_A_PART: usize = 1024;

/// Aligned, so that none lies across two cache lines.
#[derive(Clone, Copy, Default)]
#[repr(align(32))]
pub(super) struct Entry {
    series: Series,
    heard_tick: u32,
    newest: i64,
    latest: Latest,
}

impl Entry {
    fn is_used(&self) -> bool {
        self.series.tag != 0
    }

    pub fn newest(&self) -> i64 {
        self.newest
    }

    /// Unsealed keys for which it then has no room go to `spill`.
    #[inline]
    pub fn set_newest(&mut self, time: i64, keep_as_key: bool, spill: impl FnMut(Key)) {
        let latest = if keep_as_key {
            self.latest.followed_by(time.abs_diff(self.newest))
        } else {
            Latest::default()
        };
        let kept = latest.unsealed() - u64::from(keep_as_key);
        self.unsealed_keys_from(kept).for_each(spill);
        (self.newest, self.latest) = (time, latest);
    }

    #[inline]
    fn unsealed_keys_from(&self, place: u64) -> impl Iterator<Item = Key> {
        (place..self.latest.unsealed()).map(|place| Key {
            series: self.series,
            stamp: self.newest - self.latest.age_ns(place) as i64,
        })
    }

    #[inline]
    pub fn is_among_latest(&self, stamp: i64) -> bool {
        stamp <= self.newest && self.latest.holds(stamp.abs_diff(self.newest))
    }

    /// Rounded up, so that a mark never expires early.
    pub fn heard_ms(&self) -> u64 {
        u64::from(self.heard_tick) * TICK_MS
    }

    #[inline]
    pub fn hear(&mut self, now_ms: u64) {
        self.heard_tick = self
            .heard_tick
            .max(u32::try_from(now_ms.div_ceil(TICK_MS)).unwrap_or(u32::MAX));
    }
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct KnownDevice {
    pub id: String,
    /// Its newest reading, in nanoseconds since 1970.
    pub newest_ns: i64,
    /// The same without times that were more than a day ahead of the gateway's clock. `None` if all were.
    pub newest_plausible_ns: Option<i64>,
    /// Running time since it was last heard.
    pub silent_ms: u64,
    /// The running time at which that was.
    pub heard_ms: u64,
}

pub struct DeviceList {
    entries: Vec<Entry>,
    names: HashMap<Series, Arc<str>>,
    plausible: HashMap<Series, i64>,
    now_ms: u64,
}

impl DeviceList {
    /// One row for each device, whatever its messages, by id.
    pub fn rows(&mut self) -> impl Iterator<Item = KnownDevice> {
        let (names, plausible, now_ms) = (&self.names, &self.plausible, self.now_ms);
        let plausible_ns = move |entry: &Entry| {
            plausible
                .get(&entry.series)
                .copied()
                .unwrap_or(entry.newest)
        };
        let id = move |entry: &Entry| match entry.series.has_text_id() {
            true => (names.get(&entry.series), 0),
            false => (None, entry.series.id),
        };
        match names.is_empty() {
            true => self.entries.sort_unstable_by_key(id),
            false => self.entries.sort_by_cached_key(id),
        }
        self.entries
            .chunk_by(move |a, b| id(a) == id(b))
            .map(move |series| KnownDevice {
                id: id(&series[0]).0.map_or_else(
                    || { series[0].series.id }.to_string(),
                    |name| name.to_string(),
                ),
                newest_ns: series.iter().map(|entry| entry.newest).max().unwrap_or(0),
                newest_plausible_ns: series
                    .iter()
                    .map(plausible_ns)
                    .max()
                    .filter(|ns| *ns > i64::MIN),
                heard_ms: series.iter().map(Entry::heard_ms).max().unwrap_or(0),
                silent_ms: now_ms
                    .saturating_sub(series.iter().map(Entry::heard_ms).max().unwrap_or(0)),
            })
    }
}

#[derive(Default)]
struct Shard {
    slots: Vec<Entry>,
    used: usize,
}

impl Shard {
    #[inline]
    fn home(&self, hash: u64) -> usize {
        (((hash >> 32) * self.slots.len() as u64) >> 32) as usize
    }

    /// The slot that holds the series, or else the free one where it belongs.
    #[inline]
    fn slot(&self, series: Series, hash: u64) -> usize {
        let mut slot = self.home(hash);
        while self.slots[slot].is_used() && self.slots[slot].series != series {
            slot = if slot + 1 == self.slots.len() {
                0
            } else {
                slot + 1
            };
        }
        slot
    }

    fn rebuild(&mut self, slots: usize, seed: u64, mut keep: impl FnMut(&Entry) -> bool) {
        let old = std::mem::replace(
            self,
            Shard {
                slots: vec![Entry::default(); slots],
                used: 0,
            },
        );
        for entry in old
            .slots
            .into_iter()
            .filter(|entry| entry.is_used() && keep(entry))
        {
            let slot = self.slot(entry.series, entry.series.scatter(seed));
            self.slots[slot] = entry;
            self.used += 1;
        }
    }
}

pub(crate) struct Devices {
    shards: Vec<Shard>,
    count: usize,
    names: HashMap<Series, Arc<str>>,
    /// The newest believable time of each series whose newest time lies far in the future.
    plausible: HashMap<Series, i64>,
    seed: u64,
}

/// An entry in a checkpoint, with its tag and times as differences from the entry before.
#[derive(Serialize, Deserialize)]
struct Saved<'a> {
    tag: u32,
    id: [u8; 8],
    heard_tick: i32,
    newest_ms: i64,
    newest_ns: i32,
    name: &'a str,
}

impl Devices {
    pub fn new(seed: u64) -> Devices {
        let shard = || Shard {
            slots: vec![Entry::default(); 8],
            used: 0,
        };
        Devices {
            shards: std::iter::repeat_with(shard).take(SHARDS).collect(),
            count: 0,
            names: HashMap::new(),
            plausible: HashMap::new(),
            seed,
        }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// Several at a time, so that the processor can look their pages up side by side.
    #[inline]
    pub fn prefetch(&self, hashes: [u64; 4]) {
        let homes = hashes.map(|hash| {
            let shard = &self.shards[hash as usize % SHARDS];
            (&shard.slots[..], shard.home(hash))
        });
        for past in [0, 2, 4] {
            homes
                .iter()
                .for_each(|(slots, home)| prefetch_index(slots, home + past));
        }
    }

    /// The series' entry, and whether it is new. `hash` is the series scattered by this table's seed.
    #[inline]
    pub(super) fn entry<'a>(
        &mut self,
        series: Series,
        hash: u64,
        name: impl FnOnce() -> &'a str,
    ) -> (&mut Entry, bool) {
        let shard = &mut self.shards[hash as usize % SHARDS];
        let mut slot = shard.slot(series, hash);
        let new = !shard.slots[slot].is_used();
        if new {
            if shard.used * 5 >= shard.slots.len() * 4 {
                let growth = shard.slots.len() / if shard.slots.len() < 2048 { 1 } else { 4 };
                shard.rebuild(shard.slots.len() + growth, self.seed, |_| true);
                slot = shard.slot(series, hash);
            }
            shard.slots[slot] = Entry {
                series,
                newest: i64::MIN,
                ..Entry::default()
            };
            shard.used += 1;
            self.count += 1;
            if series.has_text_id() {
                self.names.insert(series, name().into());
            }
        }
        (&mut shard.slots[slot], new)
    }

    /// To be called before the reading's time goes into its series' entry.
    #[inline(always)]
    pub(super) fn note_plausible_time(&mut self, reading: &ReadingKey, hash: u64) {
        if reading.ahead || !self.plausible.is_empty() {
            self.track_plausible_time(reading, hash);
        }
    }

    #[inline(never)]
    fn track_plausible_time(&mut self, reading: &ReadingKey, hash: u64) {
        let (series, shard) = (reading.key.series, &self.shards[hash as usize % SHARDS]);
        let entry = &shard.slots[shard.slot(series, hash)];
        let newest = if entry.is_used() {
            entry.newest
        } else {
            i64::MIN
        };
        if reading.ahead {
            self.plausible.entry(series).or_insert(newest);
        } else if reading.time >= newest {
            self.plausible.remove(&series);
        } else if let Some(plausible) = self.plausible.get_mut(&series) {
            *plausible = reading.time.max(*plausible);
        }
    }

    pub fn plausible_times(&self) -> Vec<(Series, i64)> {
        self.plausible
            .iter()
            .map(|(series, ns)| (*series, *ns))
            .collect()
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.shards
            .iter()
            .flat_map(|shard| &shard.slots)
            .filter(|entry| entry.is_used())
    }

    fn slots_mut(&mut self) -> impl Iterator<Item = &mut Entry> {
        self.shards.iter_mut().flat_map(|shard| &mut shard.slots)
    }

    /// Gives `take` the keys that only this table has. It still knows them afterwards.
    pub(super) fn hand_over_unsealed(&mut self, mut take: impl FnMut(Key)) {
        self.slots_mut().for_each(|entry| {
            entry.unsealed_keys_from(0).for_each(&mut take);
            entry.latest = entry.latest.handed_over();
        });
    }

    pub(super) fn forget_keys(&mut self) {
        self.slots_mut()
            .for_each(|entry| entry.latest = Latest::default());
    }

    /// Forgets the longest silent until `keep` are left.
    pub fn shrink_to(&mut self, keep: usize) {
        let Some(last) = self.count.checked_sub(keep + 1) else {
            return;
        };
        let mut ticks: Vec<u32> = self.entries().map(|entry| entry.heard_tick).collect();
        let (older, &mut cut, _) = ticks.select_nth_unstable(last);
        let mut ties = 1 + older.iter().filter(|&&tick| tick == cut).count();
        // Ties go evenly from all shards, or a flood would leave some shards empty and others huge.
        let all_ties = ticks.iter().filter(|&&tick| tick == cut).count();
        let (share, mut owed) = (ties, 0);
        for shard in &mut self.shards {
            shard.rebuild(shard.slots.len(), self.seed, |entry| {
                owed += if entry.heard_tick == cut { share } else { 0 };
                let tie = ties > 0 && owed >= all_ties;
                if tie {
                    (ties, owed) = (ties - 1, owed - all_ties);
                }
                let forget = entry.heard_tick < cut || tie;
                if forget {
                    self.names.remove(&entry.series);
                    self.plausible.remove(&entry.series);
                }
                !forget
            });
        }
        self.count = self.shards.iter().map(|shard| shard.used).sum();
    }

    pub fn any_last_heard(&self, between_ms: std::ops::RangeInclusive<u64>) -> bool {
        self.entries()
            .any(|entry| between_ms.contains(&entry.heard_ms()))
    }

    pub fn list(&self, now_ms: u64) -> DeviceList {
        let mut entries = Vec::with_capacity(self.count);
        entries.extend(self.entries());
        DeviceList {
            entries,
            names: self.names.clone(),
            plausible: self.plausible.clone(),
            now_ms,
        }
    }

    /// The devices whose last message of any kind was heard within these running times.
    pub fn last_heard(
        &self,
        between_ms: std::ops::RangeInclusive<u64>,
        now_ms: u64,
    ) -> Vec<KnownDevice> {
        let name = |entry: &Entry| {
            entry
                .series
                .has_text_id()
                .then(|| self.names.get(&entry.series))
                .flatten()
        };
        let id = |entry: &Entry| name(entry).ok_or(entry.series.id);
        let candidates = self
            .entries()
            .filter(|entry| between_ms.contains(&entry.heard_ms()));
        let ids: HashSet<_> = candidates.map(id).collect();
        if ids.is_empty() {
            return Vec::new();
        }
        let entries: Vec<Entry> = self
            .entries()
            .filter(|entry| ids.contains(&id(entry)))
            .copied()
            .collect();
        let names = entries
            .iter()
            .filter_map(|entry| Some((entry.series, name(entry)?.clone())))
            .collect();
        let mut list = DeviceList {
            entries,
            names,
            plausible: self.plausible.clone(),
            now_ms,
        };
        list.rows()
            .filter(|device| between_ms.contains(&device.heard_ms))
            .collect()
    }

    /// Gives the encoded table to `emit` in parts.
    pub fn save(&self, mut emit: impl FnMut(&[u8])) {
        let (mut before, mut part) = (Entry::default(), Vec::new());
        for (index, entry) in self.entries().enumerate() {
            let saved = Saved {
                tag: entry.series.tag ^ before.series.tag,
                id: { entry.series.id }.to_le_bytes(),
                heard_tick: entry.heard_tick.wrapping_sub(before.heard_tick) as i32,
                newest_ms: entry.newest / 1_000_000 - before.newest / 1_000_000,
                newest_ns: (entry.newest % 1_000_000) as i32,
                name: if entry.series.has_text_id() {
                    self.names.get(&entry.series).map_or("", |n| n)
                } else {
                    ""
                },
            };
            crate::format::record::encode(&saved, &mut part);
            before = *entry;
            if index % ENTRIES_A_PART == 0 {
                emit(&part);
                part.clear();
            }
        }
        emit(&part);
    }

    /// Reads what `save` wrote, for about `count` series.
    pub fn load(
        seed: u64,
        count: usize,
        plausible: &[(Series, i64)],
        mut bytes: &[u8],
    ) -> Option<Devices> {
        let mut devices = Devices::new(seed);
        devices.plausible.extend(plausible.iter().copied());
        let slots = count.min(bytes.len()) / SHARDS * 7 / 5 + 8;
        devices
            .shards
            .iter_mut()
            .for_each(|shard| shard.rebuild(slots, seed, |_| true));
        let mut before = Entry::default();
        while !bytes.is_empty() {
            let saved: Saved;
            (saved, bytes) = postcard::take_from_bytes(bytes).ok()?;
            let series = Series {
                tag: saved.tag ^ before.series.tag,
                id: u64::from_le_bytes(saved.id),
            };
            let newest_ms = (before.newest / 1_000_000).checked_add(saved.newest_ms)?;
            before = Entry {
                series: Some(series).filter(|series| series.tag != 0)?,
                heard_tick: before.heard_tick.wrapping_add(saved.heard_tick as u32),
                newest: newest_ms
                    .checked_mul(1_000_000)?
                    .checked_add(saved.newest_ns.into())?,
                latest: Latest::default(),
            };
            *devices.entry(series, series.scatter(seed), || saved.name).0 = before;
        }
        Some(devices)
    }
}
