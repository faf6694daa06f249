//! Derived sources, which make readings from those of others: `aggregate` and `changes`.
//!
//! All that they know is in the keyed state, and what they make shares a record with the readings that caused it. So
//! each reading counts exactly once, whatever crashes.

pub(crate) mod aggregate;
mod changes;
mod parts;
pub(crate) mod since;
mod stored_config;
mod totals;
pub(crate) mod values;
pub(crate) mod windows;

use std::collections::{BTreeMap, BTreeSet};

use self::aggregate::Aggregate;
use self::changes::{Changes, Outcome};
use self::stored_config::{StoredConfig, StoredKind};
use self::values::Values;
use crate::format::change::WINDOWS_PREFIX;
use crate::intake::chunk::Chunk;
use crate::keyed::table::KeyedState;
use crate::settings::{Deadband, Settings};
use crate::spool::verdict::Verdicts;

/// Past this size of the keyed state they keep nothing new. The rest is left to rules.
const MAX_STATE_BYTES: u64 = 192 << 20;
const MAX_ENTRY_BYTES: u64 = 1 << 20;
/// What one reading may add to a commit beside a copy of itself: a summary, or an entry of the keyed state.
const BYTES_A_READING: u64 = 256;
/// A lack of room is reported for this long.
const LACK_OF_ROOM_MS: u64 = 60_000;

/// One derived source's figures. The count starts with the process.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DerivedStats {
    pub accepted: u64,
    /// The devices that it knows. For `changes`, each of their messages counts.
    pub devices: usize,
    pub open_windows: u64,
    /// It has lately had no room to keep a reading's values.
    pub lacks_room: bool,
}

/// What a derived source works with.
struct Context<'a> {
    keyed: &'a mut KeyedState,
    now_ms: u64,
    max_devices: usize,
    max_entry_bytes: usize,
}

/// What is to be added to the spool behind a chunk.
pub(crate) enum Output {
    /// The same chunk as this source's, but for these readings.
    Passed {
        source: String,
        but: Vec<u32>,
    },
    Summaries(Box<Chunk>),
}

#[derive(Default)]
struct Source {
    from: BTreeSet<String>,
    kind: Option<StoredKind>,
    /// It stays until its windows are closed, even if the config has made the source something else.
    aggregate: Option<Aggregate>,
    changes: Option<Changes>,
    max_devices: usize,
    /// How many derived sources lie before it, so that those close first.
    depth: usize,
    accepted: u64,
    uncommitted: u64,
    lacked_room_ms: Option<u64>,
}

#[derive(Default)]
pub(crate) struct DerivedSources {
    sources: BTreeMap<String, Source>,
    max_entry_bytes: usize,
    is_draining: bool,
    /// It is stored with the next reading, so that a start or a reload alone writes nothing.
    unsaved_config: Option<StoredConfig>,
    /// A summary arrives with the last reading, since nothing here reads a clock.
    arrival_ns: i64,
    values: Values,
}

impl DerivedSources {
    /// Has the aggregates that have open windows, and all that those fed in the last run.
    pub fn recover(keyed: &KeyedState) -> DerivedSources {
        let mut derived = DerivedSources::default();
        for name in keyed
            .owners()
            .filter_map(|owner| owner.strip_prefix(WINDOWS_PREFIX))
        {
            let aggregate = Aggregate::new(name, keyed);
            if aggregate.open_windows > 0 {
                let source = derived.sources.entry(name.into()).or_default();
                (source.aggregate, source.max_devices) = (Some(aggregate), usize::MAX);
            }
        }
        let (config, mut feeding) = (stored_config::load(keyed), Vec::from_iter(derived.names()));
        while let Some(from) = feeding.pop() {
            for (name, (kind, _)) in config.iter().filter(|(_, (_, all))| all.contains(&from)) {
                let source = derived.sources.entry(name.clone()).or_default();
                source.max_devices = usize::MAX;
                source.follow(name, kind.clone(), keyed);
                feeding.extend(source.from.insert(from.clone()).then(|| name.clone()));
            }
        }
        derived
    }

    /// Also of those that have left the config, and may still give readings.
    pub fn names(&self) -> impl Iterator<Item = String> {
        self.sources.keys().cloned()
    }

    pub fn has_open_windows(&self, name: &str) -> bool {
        let aggregate = self.sources.get(name).and_then(|it| it.aggregate.as_ref());
        aggregate.is_some_and(|aggregate| aggregate.open_windows > 0)
    }

    pub fn configure(&mut self, settings: &Settings, keyed: &KeyedState) {
        self.max_entry_bytes = MAX_ENTRY_BYTES.min(settings.spool_max_bytes / 32) as usize;
        for (name, source) in &mut self.sources {
            // A source that has left the config may still have chunks in a queue, or windows to close.
            let may_feed = settings.derived.contains_key(name) || !settings.sources.contains(name);
            source
                .from
                .retain(|from| may_feed && !settings.sources.contains(from));
            (source.aggregate.iter_mut()).for_each(|it| it.is_retired = true);
        }
        for (name, derived) in &settings.derived {
            let source = self.sources.entry(name.clone()).or_default();
            source.from.extend(derived.from.iter().cloned());
            source.max_devices = derived.max_devices;
            source.follow(name, StoredKind::of(&derived.kind), keyed);
        }
        let stored = |(name, source): (&String, &Source)| {
            Some((name.clone(), (source.kind.clone()?, source.from.clone())))
        };
        self.unsaved_config = Some(self.sources.iter().filter_map(stored).collect());
        for _ in 0..self.sources.len() {
            let depths = Vec::from_iter(self.sources.values().map(|source| {
                let feeding = source.from.iter().filter_map(|name| self.sources.get(name));
                feeding.map(|from| from.depth + 1).max().unwrap_or(0)
            }));
            (self.sources.values_mut().zip(depths)).for_each(|(it, depth)| it.depth = depth);
        }
    }

    /// The room that a chunk needs for what is derived from it, as far as that can be told beforehand.
    pub fn room_for(&self, chunk: &Chunk, spool_max_bytes: u64) -> u64 {
        let is_fed = self
            .sources
            .values()
            .any(|it| it.from.contains(chunk.source()));
        let sources = || {
            self.sources
                .values()
                .filter(|it| is_fed && !it.from.is_empty())
        };
        let copies = sources().filter(|source| source.changes.is_some()).count() as u64;
        let copy_bytes = (chunk.frame_bytes + 3 * chunk.keys.all.len()) as u64;
        let other_bytes = sources().count() as u64 * chunk.readings() * BYTES_A_READING;
        (copies * copy_bytes + other_bytes).min(spool_max_bytes / 4)
    }

    /// Gives the readings that `source` keeps to those that it feeds. Returns the aggregates among them, and what
    /// has come of it.
    pub fn feed(
        &mut self,
        (source, chunk, verdicts): (&str, &Chunk, &Verdicts),
        keyed: &mut KeyedState,
        now_ms: u64,
    ) -> (Vec<String>, Vec<Output>) {
        let (mut aggregates, mut outputs) = (Vec::new(), Vec::new());
        for (name, fed) in self
            .sources
            .iter_mut()
            .filter(|(_, it)| it.from.contains(source))
        {
            self.arrival_ns = chunk.arrival_ns;
            if chunk.readings() == verdicts.repeats.len() as u64 {
                break;
            } else if let Some(config) = self.unsaved_config.take() {
                stored_config::stage(&config, keyed);
            }
            let context = &mut Context {
                keyed,
                now_ms,
                max_devices: fed.max_devices,
                max_entry_bytes: self.max_entry_bytes,
            };
            let (definition, naming, mut passed) = (chunk.definition(), chunk.naming(), Vec::new());
            verdicts
                .kept(chunk.each_reading(&definition))
                .for_each(|(index, reading)| {
                    self.values.set(&reading, naming, chunk.arrival_ns);
                    if fed.take(&self.values, context) {
                        passed.push(index);
                    }
                });
            if let (Some(aggregate), None) = (&mut fed.aggregate, &fed.changes) {
                aggregates.push(name.clone());
                let summaries = aggregate.take_summaries(name, self.arrival_ns);
                outputs.extend(summaries.into_iter().map(Box::new).map(Output::Summaries));
            } else if !passed.is_empty() {
                let others =
                    (0..chunk.readings() as u32).filter(|it| passed.binary_search(it).is_err());
                outputs.push(Output::Passed {
                    source: name.clone(),
                    but: others.collect(),
                });
            }
        }
        (aggregates, outputs)
    }

    /// From now on every window closes at once.
    pub fn drain(&mut self) {
        self.is_draining = true;
    }

    /// The running time at which [`DerivedSources::sweep`] has something to do.
    pub fn due_ms(&self) -> Option<u64> {
        let due_ms = |source: &Source| source.aggregate.as_ref()?.due_ms(self.is_draining);
        self.sources.values().filter_map(due_ms).min()
    }

    /// Closes windows that are due, until that takes `max_bytes` of a commit. Gives their summaries.
    pub fn sweep(&mut self, keyed: &mut KeyedState, now_ms: u64, max_bytes: u64) -> Vec<Chunk> {
        let due = self.sources.iter_mut().filter_map(|(name, source)| {
            let aggregate = source.aggregate.as_mut()?;
            let is_due = aggregate.due_ms(self.is_draining)? <= now_ms;
            is_due.then_some((source.depth, name, aggregate, source.max_devices))
        });
        let Some((_, name, aggregate, max_devices)) = due.min_by_key(|(depth, ..)| *depth) else {
            return Vec::new();
        };
        let context = &mut Context {
            keyed,
            now_ms,
            max_devices,
            max_entry_bytes: self.max_entry_bytes,
        };
        aggregate.sweep(context, self.is_draining, max_bytes);
        aggregate.take_summaries(name, self.arrival_ns)
    }

    pub fn note_made(&mut self, source: &str, readings: u64) {
        (self.sources.get_mut(source).into_iter()).for_each(|it| it.uncommitted += readings);
    }

    pub fn note_committed(&mut self) {
        for source in self.sources.values_mut() {
            source.accepted += std::mem::take(&mut source.uncommitted);
        }
    }

    pub fn stats(&self, keyed: &KeyedState, now_ms: u64) -> BTreeMap<String, DerivedStats> {
        let stats =
            |(name, source): (&String, &Source)| (name.clone(), source.stats(keyed, now_ms));
        self.sources.iter().map(stats).collect()
    }
}

impl Source {
    fn stats(&self, keyed: &KeyedState, now_ms: u64) -> DerivedStats {
        let (aggregate, changes) = (self.aggregate.as_ref(), self.changes.as_ref());
        let devices =
            (changes.map(|it| it.devices(keyed))).or(aggregate.map(|it| it.devices(keyed)));
        DerivedStats {
            accepted: self.accepted,
            devices: devices.unwrap_or(0),
            open_windows: aggregate.map_or(0, |aggregate| aggregate.open_windows),
            lacks_room: self
                .lacked_room_ms
                .is_some_and(|ms| now_ms < ms + LACK_OF_ROOM_MS),
        }
    }
    fn follow(&mut self, name: &str, kind: StoredKind, keyed: &KeyedState) {
        self.changes = match self.kind.insert(kind).clone() {
            StoredKind::AnyChange(band, silence) => {
                Some(Changes::new(name, Deadband::All(band), silence))
            }
            StoredKind::ChangeOfFields(bands, silence) => {
                Some(Changes::new(name, Deadband::Fields(bands), silence))
            }
            StoredKind::Aggregate(windowing) => {
                let aggregate = self
                    .aggregate
                    .get_or_insert_with(|| Aggregate::new(name, keyed));
                aggregate.set_windowing(windowing);
                None
            }
        };
    }

    /// Says whether the reading is passed on as it is.
    #[inline]
    fn take(&mut self, values: &Values, context: &mut Context) -> bool {
        let (is_passed, had_room) = match (&mut self.changes, &mut self.aggregate) {
            (Some(changes), _) => match changes.compare(values, context) {
                Outcome::Unchanged => (false, true),
                Outcome::Passed => (true, true),
                Outcome::PassedUnkept => (true, false),
            },
            (None, aggregate) => (
                false,
                aggregate.as_mut().is_none_or(|it| it.add(values, context)),
            ),
        };
        if !had_room {
            self.lacked_room_ms = Some(context.now_ms);
        }
        is_passed
    }
}
