//! The records of the next commit.

use std::borrow::Cow;
use std::sync::Arc;

use edge_codec::Format;

use super::entry::{Entry, Readings};
use crate::intake::Chunk;
use crate::judge::{Ruling, Verdicts};
use crate::position::{StreamId, Tally};
use crate::record;
use crate::settings::Lane;

/// Small chunks share a record up to this size.
const SHARED_RECORD_BYTES: usize = 64 << 10;
/// With the 64 rules of one more chunk, a rule's place still fits a byte.
const MAX_SHARED_RULES: usize = 128;

pub(crate) struct Pending {
    gateway: String,
    stream: StreamId,
    next_seq: u64,
    /// As of the last closed record.
    tally: Tally,
    pub records: Vec<u8>,
    pub heads: Vec<Readings>,
    pub formats: Vec<Arc<Format>>,
    open: Option<Readings>,
    open_frames: Vec<u8>,
}

impl Pending {
    pub fn new(gateway: String, stream: StreamId, tally: Tally) -> Pending {
        let (records, heads, formats, open_frames) = Default::default();
        Pending { gateway, stream, next_seq: 1, tally, records, heads, formats, open: None, open_frames }
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty() && self.open.is_none()
    }

    pub fn bytes(&self) -> u64 {
        (self.records.len()
            + self.open_frames.len()
            + self.open.as_ref().map_or(0, |open| 4 * (open.repeats.len() + open.withheld.len() + open.alerts.len())))
            as u64
    }

    /// The identity that the next new reading gets.
    pub fn next_identity(&self) -> (&str, StreamId, u64) {
        (&self.gateway, self.stream, self.next_seq)
    }

    /// Adds the frames that hold a new reading.
    pub fn add(&mut self, chunk: &Chunk, verdicts: &Verdicts, rule_names: &[String], now_ms: u64) {
        let (mut repeats, mut rulings) = (&verdicts.repeats[..], verdicts.rulings.iter().peekable());
        let accepted = (chunk.sightings.all.len() - repeats.len()) as u32;
        if accepted == 0 && chunk.file_mark.is_none() && chunk.retires.is_empty() {
            return;
        }
        let source = &*chunk.origin.source;
        let fallback_device = chunk.sightings.use_fallback.then(|| chunk.fallback_device());
        let arrival_ns = chunk.sightings.use_arrival.then_some(chunk.arrival_ns);
        let shares = |open: &Readings| {
            (&open.source, open.format, &open.device_prefix)
                == (&source.name, source.format.id(), &source.device_prefix)
                && (open.fallback_device.as_deref(), open.arrival_ns) == (fallback_device, arrival_ns)
                && open.dedup_also == source.dedup_also
                && open.file_mark.is_none()
                && open.rules.len() <= MAX_SHARED_RULES
                && self.open_frames.len() + chunk.frame_bytes <= SHARED_RECORD_BYTES
        };
        if !self.open.as_ref().is_some_and(shares) {
            self.close_record();
        }
        if !self.formats.contains(&source.format) {
            self.formats.push(source.format.clone());
        }
        let open = self.open.get_or_insert_with(|| Readings {
            gateway: self.gateway.clone(),
            stream: self.stream,
            first_seq: self.next_seq,
            accepted_ms: now_ms,
            source: source.name.clone(),
            tally_before: self.tally.of(&source.name),
            count: 0,
            alerts_before: self.tally.of(&Lane::Alerts.key(&source.name)),
            withheld: Vec::new(),
            alerts: Vec::new(),
            rules: Vec::new(),
            format: source.format.id(),
            device_prefix: source.device_prefix.clone(),
            fallback_device: fallback_device.map(String::from),
            arrival_ns,
            dedup_also: source.dedup_also.clone(),
            repeats: Vec::new(),
            file_mark: None,
            retires: Vec::new(),
        });
        open.accepted_ms = now_ms;
        open.file_mark.clone_from(&chunk.file_mark);
        open.retires.extend(&chunk.retires);

        let withheld_before = open.withheld.len();
        let mut stored = open.count + (open.repeats.len() + withheld_before) as u32;
        let mut first = 0;
        // Neighbouring frames are copied in one go.
        let mut stretch = (0, 0..0);
        let mut copy = |(run, bytes): (u32, std::ops::Range<u32>)| {
            let run = chunk.runs.get(run as usize).map_or(&[][..], |run| run);
            self.open_frames.extend_from_slice(&run[bytes.start as usize..bytes.end as usize]);
        };
        for span in &chunk.spans {
            let end = first + span.readings;
            let in_frame = repeats.iter().take_while(|&&index| index < end).count();
            if in_frame < span.readings as usize {
                open.repeats.extend(repeats[..in_frame].iter().map(|index| stored + index - first));
                while let Some((index, ruling)) = rulings.next_if(|(index, _)| *index < end) {
                    note_ruling(open, stored + index - first, *ruling, rule_names);
                }
                stored += span.readings;
                if (stretch.0, stretch.1.end) == (span.run, span.bytes.start) {
                    stretch.1.end = span.bytes.end;
                } else {
                    copy(std::mem::replace(&mut stretch, (span.run, span.bytes.clone())));
                }
            }
            (repeats, first) = (&repeats[in_frame..], end);
        }
        copy(stretch);
        let withheld = (open.withheld.len() - withheld_before) as u32;
        open.count += accepted - withheld;
        self.next_seq += u64::from(accepted);
    }

    pub fn close_record(&mut self) {
        if let Some(head) = self.open.take() {
            record::append(&mut self.records, &Entry::Readings(Cow::Borrowed(&head)), &self.open_frames);
            self.open_frames.clear();
            head.tallies_after().for_each(|(key, count)| self.tally.set(&key, count));
            self.heads.push(head);
        }
    }

    pub fn clear(&mut self) {
        self.records.clear();
        self.heads.clear();
        self.formats.clear();
    }
}

fn note_ruling(head: &mut Readings, sample: u32, ruling: Ruling, rule_names: &[String]) {
    if ruling.withhold {
        head.withheld.push(sample);
    }
    for (_, name) in (0..u64::BITS).zip(rule_names).filter(|(bit, _)| ruling.alerts >> bit & 1 == 1) {
        let place = head.rules.iter().position(|known| known == name).unwrap_or_else(|| {
            head.rules.push(name.clone());
            head.rules.len() - 1
        });
        head.alerts.push((sample, place as u8));
    }
}
