//! The records of the next commit.

use std::borrow::Cow;
use std::ops::Range;

use edge_codec::Definition;

use crate::format::change::ChangeView;
use crate::format::head::Head;
use crate::format::position::Counts;
use crate::format::{entry, record};
use crate::intake::chunk::Chunk;
use crate::settings::Lane;
use crate::spool::verdict::{STATE_MARK, Verdict, Verdicts};
use crate::stream_id::StreamId;

/// Small chunks share a record up to this size.
const SHARED_RECORD_BYTES: usize = 64 << 10;
/// With the 64 rules of one more chunk, each in two states, a rule's place still fits a byte.
const MAX_SHARED_RULES: usize = 128;

/// A chunk, and what is to become of it.
pub(crate) struct Addition<'a> {
    pub chunk: &'a Chunk,
    /// The chunk's own, or one that passes its readings on.
    pub source: &'a str,
    pub aggregates: &'a [String],
    pub verdicts: &'a Verdicts,
    pub rule_names: &'a [String],
    /// The agent made its readings itself.
    pub emitted: bool,
    /// It must share the open record, so that a crash keeps both or neither.
    pub same_record: bool,
}

pub(crate) struct Pending {
    gateway: String,
    stream: StreamId,
    next_seq: u64,
    /// As of the last closed entry.
    counts: Counts,
    records: Vec<u8>,
    /// Where the last record begins, while entries can be added to it.
    open_record: Option<usize>,
    heads: Vec<Head>,
    definitions: Vec<Definition>,
    open_entry: Option<Head>,
    open_body: Vec<u8>,
}

impl Pending {
    pub fn new(gateway: String, stream: StreamId, counts: Counts) -> Pending {
        Pending {
            gateway,
            stream,
            next_seq: 1,
            counts,
            records: Vec::new(),
            open_record: None,
            heads: Vec::new(),
            definitions: Vec::new(),
            open_entry: None,
            open_body: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty() && self.open_entry.is_none()
    }

    pub fn bytes(&self) -> u64 {
        let marks = |head: &Head| head.repeats.len() + head.dropped.len() + head.alerts.len();
        let mark_bytes = 4 * self.open_entry.as_ref().map_or(0, marks);
        (self.records.len() + self.open_body.len() + mark_bytes) as u64
    }

    pub fn readings(&self) -> u64 {
        self.heads
            .iter()
            .chain(&self.open_entry)
            .map(|head| u64::from(head.count))
            .sum()
    }

    pub fn open_record_bytes(&self) -> u64 {
        self.bytes() - self.open_record.unwrap_or(self.records.len()) as u64
    }

    /// The identity that the next new reading gets.
    pub fn next_identity(&self) -> (&str, StreamId, u64) {
        (&self.gateway, self.stream, self.next_seq)
    }

    /// The counts once this is committed. Later readings begin an entry of their own.
    pub fn cut(&mut self) -> &Counts {
        self.close_entry();
        &self.counts
    }

    /// Adds the frames or rows that hold a new reading.
    pub fn add(&mut self, addition: Addition, now_ms: u64) {
        let chunk = addition.chunk;
        let accepted = (chunk.keys.all.len() - addition.verdicts.repeats.len()) as u32;
        if accepted == 0 {
            return;
        }
        if !addition.same_record
            && self.open_record_bytes() as usize + chunk.frame_bytes > SHARED_RECORD_BYTES
        {
            self.close_entry();
            self.close_record();
        }
        let mut head = self.head_for(&addition);
        let dropped_before = head.dropped.len();
        append_new_frames(&addition, &mut head, &mut self.open_body);
        head.count += accepted - (head.dropped.len() - dropped_before) as u32;
        head.accepted_ms = now_ms;
        self.open_entry = Some(head);
        self.next_seq += u64::from(accepted);
    }

    /// The open entry's head if the chunk can share it, or else a new one.
    fn head_for(&mut self, addition: &Addition) -> Head {
        let (chunk, source, emitted) = (addition.chunk, addition.source, addition.emitted);
        let (definition, naming) = (chunk.definition(), chunk.naming());
        let fallback_device = chunk.keys.use_fallback.then_some(naming.fallback);
        let arrival_ns = chunk.keys.use_arrival.then_some(chunk.arrival_ns);
        let can_share = |open: &mut Head| {
            open.source == source
                && open.definition == definition.id()
                && open.device_prefix == naming.prefix
                && open.fallback_device.as_deref() == fallback_device
                && open.arrival_ns == arrival_ns
                && open.dedup_also == chunk.dedup_also()
                && open.emitted == emitted
                && open.is_timed_by_clock == chunk.is_timed_by_clock
                && open.aggregates == addition.aggregates
                && open.rules.len() <= MAX_SHARED_RULES
        };
        if let Some(open) = self.open_entry.take_if(can_share) {
            return open;
        }
        self.close_entry();
        if self
            .definitions
            .iter()
            .all(|known| known.id() != definition.id())
        {
            self.definitions.push(definition.clone());
        }
        Head {
            gateway: self.gateway.clone(),
            stream: self.stream.0,
            first_seq: self.next_seq,
            source: source.into(),
            readings_before: self.counts.of(source),
            alerts_before: self.counts.of(&Lane::Alerts.key(source)),
            definition: definition.id(),
            device_prefix: naming.prefix.into(),
            fallback_device: fallback_device.map(String::from),
            arrival_ns,
            dedup_also: chunk.dedup_also().to_vec(),
            emitted,
            aggregates: addition.aggregates.to_vec(),
            is_timed_by_clock: chunk.is_timed_by_clock,
            ..Head::default()
        }
    }

    fn close_entry(&mut self) {
        if let Some(head) = self.open_entry.take() {
            self.open_record
                .get_or_insert_with(|| record::begin(&mut self.records));
            entry::append_readings(&mut self.records, &head, &self.open_body);
            self.open_body.clear();
            head.counts_after()
                .for_each(|(key, count)| self.counts.set(&key, count));
            self.heads.push(head);
        }
    }

    fn close_record(&mut self) {
        if let Some(start) = self.open_record.take() {
            record::finish(&mut self.records, start);
        }
    }

    /// Gives `write` the records, with the changes in the last of them, and the definitions that they need.
    /// All stays pending until [`Pending::finish`].
    pub fn write_with<T>(
        &mut self,
        changes: &[ChangeView],
        write: impl FnOnce(&mut [u8], &[Definition]) -> T,
    ) -> T {
        self.close_entry();
        let (size, open_record) = (self.records.len(), self.open_record);
        if !changes.is_empty() {
            self.open_record
                .get_or_insert_with(|| record::begin(&mut self.records));
            entry::append_changes(&mut self.records, changes);
        }
        self.close_record();
        let outcome = write(&mut self.records, &self.definitions);
        self.records.truncate(size);
        self.open_record = open_record;
        outcome
    }

    /// Starts the next commit, and gives the heads and definitions of this one.
    pub fn finish(&mut self) -> (Vec<Head>, Vec<Definition>) {
        self.records.clear();
        self.open_record = None;
        (
            std::mem::take(&mut self.heads),
            std::mem::take(&mut self.definitions),
        )
    }
}

/// A frame is kept whole if any of its readings is new, and the head lists the others.
fn append_new_frames(addition: &Addition, head: &mut Head, body: &mut Vec<u8>) {
    let chunk = addition.chunk;
    let mut repeats = &addition.verdicts.repeats[..];
    let mut verdicts = addition.verdicts.of_rules.iter().peekable();
    let mut stored = head.count + (head.repeats.len() + head.dropped.len()) as u32;
    let mut first = 0;
    // Neighbouring frames are copied in one go.
    let mut stretch = (0, 0..0);
    let mut copy =
        |(run, bytes): (u32, Range<u32>)| body.extend_from_slice(chunk.run_bytes(run, bytes));
    for mut rest in chunk.spans.iter().cloned() {
        // The frames before the next repeat go together.
        while let Some(span) = rest.split_off_first(
            repeats
                .first()
                .map_or(u32::MAX, |index| index - first)
                .max(1),
        ) {
            let end = first + span.readings;
            let in_frame = repeats.iter().take_while(|&&index| index < end).count();
            if in_frame < span.readings as usize {
                head.repeats.extend(
                    repeats[..in_frame]
                        .iter()
                        .map(|index| stored + index - first),
                );
                while let Some((index, verdict)) = verdicts.next_if(|(index, _)| *index < end) {
                    note_verdict(head, stored + index - first, *verdict, addition.rule_names);
                }
                stored += span.readings;
                if (stretch.0, stretch.1.end) == (span.run, span.bytes.start) {
                    stretch.1.end = span.bytes.end;
                } else {
                    copy(std::mem::replace(
                        &mut stretch,
                        (span.run, span.bytes.clone()),
                    ));
                }
            }
            (repeats, first) = (&repeats[in_frame..], end);
        }
    }
    copy(stretch);
}

fn note_verdict(head: &mut Head, sample: u32, verdict: Verdict, rule_names: &[String]) {
    if verdict.drop {
        head.dropped.push(sample);
    }
    for (bit, name) in (0..u64::BITS)
        .zip(rule_names)
        .filter(|(bit, _)| verdict.alerts >> bit & 1 == 1)
    {
        let name = match verdict.state_of(bit) {
            Some(state) => Cow::Owned(format!("{name}{STATE_MARK}{state}")),
            None => Cow::Borrowed(name.as_str()),
        };
        let place = head
            .rules
            .iter()
            .position(|known| *known == name)
            .unwrap_or_else(|| {
                head.rules.push(name.into_owned());
                head.rules.len() - 1
            });
        head.alerts.push((sample, place as u8));
    }
}
