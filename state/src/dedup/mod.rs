//! Exact dedup in two tiers.
//!
//! A reading that is newer than all of its device is new, unless the device table has forgotten something. Any other is
//! looked for in memory, among its device's last keys and the other recent ones, and then in the sealed history on disk.

mod block;
mod cache;
mod devices;
mod history;
mod index;
mod latest;
mod recent;
mod sealed;
mod sort;

use tracing::warn;

pub(crate) use self::devices::Devices;
pub use self::devices::{DeviceList, KnownDevice};
use self::history::History;
use self::recent::Recent;
use crate::disk::folder::{Folder, Name};
use crate::error::Result;
use crate::format::position::Location;
use crate::format::summary::Forgotten;
use crate::intake::key::{Key, ReadingKeys};
use crate::settings::{DedupMode, Settings};

/// A seal sorts these in 15 MiB. Those that the device table has no room for take 4 MiB more.
const MAX_RECENT_KEYS: usize = 768 << 10;
/// The device table is far larger than a processor's cache, so its slots are fetched this many readings ahead.
const AHEAD: usize = 12;
/// A seal has to search the whole device table for its keys, which pays only if it has few entries for each of them.
const MAX_ENTRIES_A_SEALED_KEY: usize = 4;
const SEAL_RETRY_MS: u64 = 10_000;

pub(crate) struct Dedup {
    settings: Settings,
    devices: Devices,
    recent: Recent,
    /// The keys accepted since the last seal. Each is in `recent`, or else unsealed in `devices`.
    recent_count: usize,
    /// When the first and last of the recent keys were accepted.
    recent_span_ms: (u64, u64),
    history: History,
    /// If the device table may hold keys, all were accepted at or after this.
    latest_since_ms: Option<u64>,
    forgotten: Forgotten,
    sealed_through: Location,
    next_seal_ms: u64,
    seed: u64,
}

impl Dedup {
    pub fn open(
        folder: &Folder,
        listing: &[(Name, u64)],
        settings: &Settings,
        seed: u64,
    ) -> Result<Dedup> {
        let history = History::open(folder, listing)?;
        Ok(Dedup {
            settings: settings.clone(),
            devices: Devices::new(seed),
            recent: Recent::new(seed),
            recent_count: 0,
            recent_span_ms: (0, 0),
            sealed_through: history
                .newest()
                .map(|newest| newest.through)
                .unwrap_or_default(),
            history,
            latest_since_ms: None,
            forgotten: Forgotten::default(),
            next_seal_ms: 0,
            seed,
        })
    }

    pub fn configure(&mut self, settings: &Settings) {
        self.settings = settings.clone();
    }

    pub fn devices(&self) -> &Devices {
        &self.devices
    }

    /// Takes over the table of a checkpoint.
    pub fn set_devices(&mut self, devices: Devices) {
        self.devices = devices;
    }

    pub fn forgotten(&self) -> Forgotten {
        self.forgotten
    }

    pub fn note_forgotten(&mut self, forgotten: Forgotten) {
        self.forgotten.merge(forgotten);
    }

    /// The keys of all records before this are sealed, or expired.
    pub fn sealed_through(&self) -> Location {
        self.sealed_through
    }

    pub fn last_sealed_ms(&self) -> u64 {
        self.history.newest().map_or(0, |newest| newest.last_ms)
    }

    pub fn history_files(&self) -> impl Iterator<Item = (Name, u64)> {
        self.history.files()
    }

    pub fn history_bytes(&self) -> u64 {
        self.history.bytes()
    }

    /// How far back dedup reaches.
    pub fn reach_ms(&self, now_ms: u64) -> u64 {
        match (self.settings.dedup_mode, self.forgotten.keys_until_ms) {
            (DedupMode::Off, _) => 0,
            (DedupMode::Exact, Some(until)) => {
                self.settings.horizon_ms().min(now_ms.saturating_sub(until))
            }
            _ => self.settings.horizon_ms(),
        }
    }

    /// Marks the new readings as seen, and lists the indices of the repeats.
    pub fn find_repeats(&mut self, keys: &ReadingKeys, now_ms: u64, repeats: &mut Vec<u32>) {
        self.expire(now_ms);
        self.pass::<true>(keys, now_ms, true, repeats);
    }

    /// Learns again what the spool says was accepted at `record`.
    pub fn relearn(&mut self, keys: &ReadingKeys, record: Location, accepted_ms: u64) {
        self.pass::<false>(
            keys,
            accepted_ms,
            record >= self.sealed_through,
            &mut Vec::new(),
        );
    }

    fn pass<const LIVE: bool>(
        &mut self,
        keys: &ReadingKeys,
        now_ms: u64,
        unsealed: bool,
        repeats: &mut Vec<u32>,
    ) {
        let (mode, horizon_ms) = (self.settings.dedup_mode, self.settings.horizon_ms());
        let keep_keys = mode == DedupMode::Exact && unsealed;
        let uses_entries = self.devices.count() <= self.limits().0 * MAX_ENTRIES_A_SEALED_KEY;
        let recent_before = self.recent_count;
        let seed = self.seed;
        for (index, reading_key) in (0..).zip(&keys.all) {
            if (index as usize).is_multiple_of(4)
                && let Some(next) = keys
                    .all
                    .get(index as usize + AHEAD..)
                    .and_then(<[_]>::first_chunk::<4>)
            {
                self.devices
                    .prefetch(next.map(|next| next.key.series.scatter(seed)));
            }
            let key = reading_key.key;
            let series_hash = key.series.scatter(seed);
            self.devices.note_plausible_time(reading_key, series_hash);
            let (entry, _) = self
                .devices
                .entry(key.series, series_hash, || keys.name(reading_key));
            let (time, newer) = (reading_key.time, reading_key.time > entry.newest());
            if mode == DedupMode::Newest && reading_key.timed {
                if newer || now_ms > entry.heard_ms().saturating_add(horizon_ms) {
                    entry.set_newest(time, false, |key| self.recent.insert(key));
                    entry.hear(now_ms);
                } else {
                    repeats.push(index);
                }
                continue;
            }
            entry.hear(now_ms);
            let mut stays_in_entry = false;
            if keep_keys && reading_key.timed {
                let suspect_until = if newer {
                    self.forgotten.devices_until_ms
                } else {
                    Some(u64::MAX)
                };
                self.history.note_reading(suspect_until.is_some());
                let is_repeat = suspect_until.is_some_and(|until_ms| {
                    let mut has_seen = |stamp| {
                        let key = Key { stamp, ..key };
                        // What a start finds in the spool was accepted, even if a sealed copy is still known.
                        (LIVE && entry.is_among_latest(stamp))
                            || self.recent.contains(key)
                            || (LIVE && self.history.contains(key, until_ms))
                    };
                    (LIVE && reading_key.is_distinguished && has_seen(time)) || has_seen(key.stamp)
                });
                if is_repeat {
                    repeats.push(index);
                } else {
                    self.recent_count += 1;
                    stays_in_entry = uses_entries && newer && key.stamp == time;
                    if !stays_in_entry {
                        self.recent.insert(key);
                    }
                }
            }
            if newer {
                entry.set_newest(time, stays_in_entry, |key| self.recent.insert(key));
            }
        }
        if self.recent_count > recent_before {
            let first_ms = if recent_before == 0 {
                now_ms
            } else {
                self.recent_span_ms.0
            };
            self.recent_span_ms = (first_ms, now_ms);
            self.latest_since_ms = self.latest_since_ms.or(uses_entries.then_some(now_ms));
        }
        let max_devices = self.settings.max_devices;
        if self.devices.count() > max_devices {
            warn!(
                "more than dedup.max_devices = {max_devices} devices: forgetting the longest silent"
            );
            self.gather_recent();
            self.devices.shrink_to(max_devices - max_devices / 16);
            self.forgotten.devices_until_ms = self.forgotten.devices_until_ms.max(Some(now_ms));
        }
    }

    fn expire(&mut self, now_ms: u64) {
        let horizon_ms = self.settings.horizon_ms();
        let expired = |last_ms: u64| now_ms > last_ms.saturating_add(horizon_ms);
        while let Some(last_ms) = self.history.retire_oldest_if(|_, last_ms| expired(last_ms)) {
            self.forget_latest(last_ms);
        }
        if self.recent_count > 0 && expired(self.recent_span_ms.1) {
            self.forget_recent();
        }
    }

    /// Moves the recent keys that only the device table has to the others.
    fn gather_recent(&mut self) {
        if self.recent.len() < self.recent_count {
            self.devices
                .hand_over_unsealed(|key| self.recent.insert(key));
        }
    }

    fn forget_recent(&mut self) {
        (self.recent, self.recent_count) = (Recent::new(self.seed), 0);
        self.forget_latest(u64::MAX);
    }

    /// The keys accepted by `until_ms` are gone, so the device table must not know them either.
    fn forget_latest(&mut self, until_ms: u64) {
        if self.latest_since_ms.take_if(|ms| *ms <= until_ms).is_some() {
            self.gather_recent();
            self.devices.forget_keys();
        }
    }

    /// A file should be a small part of the history, since files expire whole.
    fn limits(&self) -> (usize, u64) {
        (
            (self.settings.dedup_max_bytes / 64).clamp(1, MAX_RECENT_KEYS as u64) as usize,
            self.settings.horizon_ms() / 8,
        )
    }

    pub fn wants_seal(&mut self, now_ms: u64) -> bool {
        self.expire(now_ms);
        let (max_keys, max_span_ms) = self.limits();
        let due = self.recent_count >= max_keys
            || now_ms.saturating_sub(self.recent_span_ms.0) > max_span_ms;
        self.recent_count > 0 && ((due && now_ms >= self.next_seal_ms) || self.is_overfull())
    }

    fn is_overfull(&self) -> bool {
        self.recent_count >= 2 * MAX_RECENT_KEYS
    }

    /// Moves the recent keys to disk. All of them must be committed, in records before `through`.
    pub fn seal(&mut self, through: Location, now_ms: u64) -> Result<()> {
        if self.recent_count > 0 {
            let (limits, span_ms) = (self.limits(), self.recent_span_ms);
            // Under steady load the memory is needed again at once.
            let keep_memory = self.recent_count >= limits.0 / 2;
            let sealed = self.recent.seal(|keys| {
                if keys.len() < self.recent_count {
                    self.devices.hand_over_unsealed(|key| keys.push(key));
                }
                self.history.seal(keys, span_ms, through, limits)
            });
            self.recent_count = self.recent.len();
            if let Err(error) = sealed {
                warn!("cannot save dedup history: {error}");
                self.next_seal_ms = now_ms + SEAL_RETRY_MS;
                if self.is_overfull() {
                    self.forget_recent();
                    self.forgotten.keys_until_ms = Some(span_ms.1);
                }
                return Err(error);
            }
            if !keep_memory {
                self.recent = Recent::new(self.seed);
            }
        }
        self.sealed_through = through;
        let max_bytes = self.settings.dedup_max_bytes;
        while let Some(last_ms) = self
            .history
            .retire_oldest_if(|history, _| history.bytes() > max_bytes)
        {
            self.forgotten.keys_until_ms = Some(last_ms);
            self.forget_latest(last_ms);
            warn!(
                "dedup.max_size is reached: dedup now reaches back {} s",
                self.reach_ms(now_ms) / 1000
            );
            self.history.collect_garbage();
        }
        Ok(())
    }

    /// Gives back the memory that a seal and look-ups have kept.
    pub fn shrink(&mut self) {
        self.history.shrink();
        if self.recent_count == 0 {
            self.recent = Recent::new(self.seed);
        }
    }

    pub fn clean_up(&mut self, now_ms: u64) {
        self.expire(now_ms);
        self.history.collect_garbage();
    }
}
