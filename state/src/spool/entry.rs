//! What the spool's records hold, encoded with postcard. Any change here needs a new format version.

use std::borrow::Cow;
use std::collections::BTreeMap;

use edge_codec::FormatId;
use serde::{Deserialize, Serialize};

use crate::dedup::Amnesia;
use crate::letters::LetterId;
use crate::position::{Cursor, FileMark, StreamId, Tally};
use crate::settings::{DedupAlso, Lane, Upstream};

#[derive(Serialize, Deserialize)]
#[allow(clippy::large_enum_variant, reason = "one exists at a time, and most are the large kind")]
pub(crate) enum Entry<'a> {
    /// Opens each segment, so that it can be read without those before it.
    Summary(Cow<'a, Summary>),
    /// The text follows.
    Format {
        name: Cow<'a, str>,
    },
    /// The frames follow, as they arrived.
    Readings(Cow<'a, Readings>),
    Positions {
        running_ms: u64,
        tally: Tally,
        positions: Vec<(Upstream, Cursor)>,
    },
}

impl Entry<'_> {
    /// The entry, and the bytes that follow it.
    pub fn decode(payload: &[u8]) -> Option<(Entry<'static>, &[u8])> {
        postcard::take_from_bytes(payload).ok()
    }
}

/// All that the records so far add up to, apart from dedup keys.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Summary {
    /// Time that the agent has run, over all its runs.
    pub running_ms: u64,
    pub tally: Tally,
    pub positions: Vec<(Upstream, Cursor)>,
    pub file_marks: BTreeMap<(String, u64), FileMark>,
    pub amnesia: Amnesia,
}

impl Summary {
    pub fn apply(&mut self, readings: &Readings) {
        self.running_ms = self.running_ms.max(readings.accepted_ms);
        for (key, end) in readings.tallies_after() {
            self.tally.set(&key, end.max(self.tally.of(&key)));
        }
        match &readings.file_mark {
            Some(mark) if mark.gone => drop(self.file_marks.remove(&(readings.source.clone(), mark.id))),
            Some(mark) => drop(self.file_marks.insert((readings.source.clone(), mark.id), mark.clone())),
            None => {}
        }
    }
}

/// Accepted frames of one source, with all that decoding them again needs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Readings {
    pub gateway: String,
    pub stream: StreamId,
    pub first_seq: u64,
    pub accepted_ms: u64,
    pub source: String,
    /// The source's readings before this record, and in it.
    pub tally_before: u64,
    pub count: u32,
    /// The source's alerts before this record.
    pub alerts_before: u64,
    pub format: FormatId,
    pub device_prefix: String,
    /// For frames that carry no id, and no time.
    pub fallback_device: Option<String>,
    pub arrival_ns: Option<i64>,
    pub dedup_also: Vec<DedupAlso>,
    /// Samples in these frames that were repeats, by ascending index.
    pub repeats: Vec<u32>,
    /// Samples that a rule dropped. They have a `seq`, but are not in `count`.
    pub withheld: Vec<u32>,
    /// Samples that raised an alert, each with its rule's place in `rules`.
    pub alerts: Vec<(u32, u8)>,
    pub rules: Vec<String>,
    /// Both take effect exactly if these readings do.
    pub file_mark: Option<FileMark>,
    pub retires: Vec<LetterId>,
}

impl Readings {
    /// How many the source had in this lane before this record, and how many it has in it.
    pub fn extent(&self, lane: Lane) -> (u64, u32) {
        match lane {
            Lane::Readings => (self.tally_before, self.count),
            Lane::Alerts => (self.alerts_before, self.alerts.len() as u32),
        }
    }

    /// The source's keys in a tally, and their counts after this record. A source with no alerts has no key for them.
    pub fn tallies_after(&self) -> impl Iterator<Item = (String, u64)> {
        let ends = [Lane::Readings, Lane::Alerts]
            .map(|lane| (lane, self.extent(lane).0.saturating_add(self.extent(lane).1.into())));
        ends.into_iter().filter(|(_, end)| *end > 0).map(|(lane, end)| (lane.key(&self.source), end))
    }

    pub fn naming(&self) -> edge_codec::Naming<'_> {
        edge_codec::Naming { prefix: &self.device_prefix, fallback: self.fallback_device.as_deref().unwrap_or("") }
    }
}
