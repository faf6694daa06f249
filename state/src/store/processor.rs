//! The place in the commit path where rules see new readings, keep state and make readings of their own.

use std::ops::RangeInclusive;
use std::sync::Arc;

use edge_codec::{Naming, Reading, Row, Schema};

use crate::dedup::{Devices, KnownDevice};
use crate::intake::chunk::Chunk;
use crate::keyed::owner::Owner;
use crate::keyed::table::{Journal, KeyedState};
use crate::spool::verdict::{Verdict, Verdicts, without};
use crate::stream_id::StreamId;

/// What one call of a timer should add to a commit at most.
pub(super) const TIMER_BYTES: u64 = 16 << 10;
/// What an emitted reading takes in the spool beside its row.
const ENTRY_BYTES: u64 = 64;

/// A reading that dedup has found new, or that a derived source has made.
#[non_exhaustive]
pub struct NewReading<'a> {
    pub reading: Reading<'a>,
    pub source: &'a str,
    pub is_derived: bool,
    pub naming: Naming<'a>,
    pub arrival_ns: i64,
    pub gateway: &'a str,
    pub stream: StreamId,
    pub seq: u64,
    /// Running time.
    pub now_ms: u64,
}

impl<'a> NewReading<'a> {
    /// For trying rules on a reading that has no identity.
    pub fn outside_store(
        reading: Reading<'a>,
        source: &'a str,
        naming: Naming<'a>,
        arrival_ns: i64,
    ) -> NewReading<'a> {
        NewReading {
            reading,
            source,
            is_derived: false,
            naming,
            arrival_ns,
            gateway: "",
            stream: StreamId::default(),
            seq: 0,
            now_ms: 0,
        }
    }
}

/// Runs on the commit thread. All that it does through [`Effects`] is committed together with the reading that it
/// was shown, so it happens exactly once whatever crashes.
pub trait Processor: Send {
    /// The rules that a [`Verdict`] can name. At most 64.
    fn rule_names(&self) -> &[String];

    /// If not, readings are not decoded for it.
    fn sees_readings(&self) -> bool {
        true
    }

    /// Called once, when the store takes it on.
    fn on_start(&mut self, _effects: &Effects) {}

    fn on_reading(&mut self, reading: &NewReading, effects: &mut Effects) -> Verdict;

    /// The running time at which `on_timer` should be called.
    fn next_timer_ms(&self) -> Option<u64> {
        None
    }

    /// It should return once [`Effects::is_full`], and ask to be called again.
    fn on_timer(&mut self, _effects: &mut Effects) {}
}

/// What a [`Processor`] can look at and do.
pub struct Effects<'a> {
    pub(super) keyed: &'a mut KeyedState,
    pub(super) devices: &'a Devices,
    pub(super) now_ms: u64,
    pub(super) held_back_ms: Option<u64>,
    pub(super) emitted: Vec<Chunk>,
    pub(super) added_bytes: u64,
}

impl Effects<'_> {
    /// Running time.
    pub fn now_ms(&self) -> u64 {
        self.now_ms
    }

    /// When senders were last held back in this run, by a full spool or a failing disk.
    pub fn held_back_ms(&self) -> Option<u64> {
        self.held_back_ms
    }

    /// An entry may still be there after it has expired.
    pub fn get(&self, owner: &Owner, key: &[u8]) -> Option<&[u8]> {
        self.keyed.get(&owner.0, key)
    }

    /// The keys that begin with `prefix` and their values, in no particular order.
    pub fn entries_with_prefix<'a>(
        &'a self,
        owner: &Owner,
        prefix: &'a [u8],
    ) -> impl Iterator<Item = (&'a [u8], &'a [u8])> + use<'a> {
        self.keyed
            .entries(&owner.0)
            .filter(move |(key, _)| key.starts_with(prefix))
    }

    /// After the running time `expires_ms` the entry may be pruned. Returns false, and does nothing, if the key is
    /// new and the keyed state has reached its limit.
    pub fn set(
        &mut self,
        owner: &Owner,
        key: &[u8],
        value: &[u8],
        expires_ms: Option<u64>,
    ) -> bool {
        let fits = !self.keyed.is_full() || self.get(owner, key).is_some();
        if fits {
            self.stage(owner, key, Some(value), expires_ms);
        }
        fits
    }

    pub fn remove(&mut self, owner: &Owner, key: &[u8]) {
        self.stage(owner, key, None, None);
    }

    fn stage(&mut self, owner: &Owner, key: &[u8], value: Option<&[u8]>, expires_ms: Option<u64>) {
        let before = self.keyed.staged_bytes();
        self.keyed
            .stage(&owner.0, key, value, expires_ms, Journal::Yes);
        self.added_bytes += self.keyed.staged_bytes() - before;
    }

    /// Adds a reading of `source`. It passes neither dedup nor the processor. Only the simulation uses it.
    #[cfg(feature = "simulation")]
    pub fn emit(&mut self, source: &str, schema: &Arc<Schema>, row: Row, arrival_ns: i64) {
        self.add(Chunk::of_rows(source, schema, &[row], arrival_ns));
    }

    /// Adds an alert that no reading has raised, for every upstream. The row stands where the reading would.
    pub fn notice(&mut self, rule: &str, schema: &Arc<Schema>, row: Row, arrival_ns: i64) {
        self.add(Chunk::notice(rule, schema, row, arrival_ns));
    }

    fn add(&mut self, chunk: Chunk) {
        self.added_bytes += chunk.frame_bytes as u64 + ENTRY_BYTES;
        self.emitted.push(chunk);
    }

    /// Whether this call has added as much as a timer should.
    pub fn is_full(&self) -> bool {
        self.added_bytes >= TIMER_BYTES
    }

    /// The devices whose last message of any kind was heard within these running times. It goes through all.
    pub fn devices_last_heard(&self, between_ms: RangeInclusive<u64>) -> Vec<KnownDevice> {
        self.devices.last_heard(between_ms, self.now_ms)
    }
}

/// Shows the processor each reading that is no repeat. The first gets the identity given.
pub(super) fn process(
    processor: &mut dyn Processor,
    (derived, chunk): (Option<&str>, &Chunk),
    (gateway, stream, first_seq): (&str, StreamId, u64),
    verdicts: &mut Verdicts,
    effects: &mut Effects,
) {
    let (definition, naming) = (chunk.definition(), chunk.naming());
    let (arrival_ns, now_ms) = (chunk.arrival_ns, effects.now_ms);
    let readings = (0u32..).zip(chunk.each_reading(&definition));
    let new = without(readings, verdicts.repeats.iter().copied());
    for (seq, (index, reading)) in (first_seq..).zip(new) {
        let reading = NewReading {
            reading,
            source: derived.unwrap_or(chunk.source()),
            is_derived: derived.is_some(),
            naming,
            arrival_ns,
            gateway,
            stream,
            seq,
            now_ms,
        };
        let verdict = processor.on_reading(&reading, effects);
        if verdict != Verdict::default() {
            verdicts.of_rules.push((index, verdict));
        }
    }
}
