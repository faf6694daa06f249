//! What one partition hands to the store at a time.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use edge_codec::{Definition, Fault, Naming, Reading, Refusal, Row, Schema};
use serde::{Deserialize, Serialize};

use crate::format::change::{Change, Retired};
use crate::intake::key::ReadingKeys;
use crate::intake::origin::Origin;
use crate::keyed::file_mark::FileMark;
use crate::keyed::owner::Owner;
use crate::settings::{DedupAlso, NOTICE_SOURCE};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DeadLetterId(pub(crate) [u8; 8]);

/// In place of a run's number, for a span that lies in [`Chunk::rows`].
pub(super) const ROWS: u32 = u32::MAX;

/// A frame or row with readings, or several frames of one size with a reading each.
#[derive(Clone)]
pub(crate) struct Span {
    pub run: u32,
    pub bytes: Range<u32>,
    pub readings: u32,
    pub frames: u32,
}

impl Span {
    /// Takes up to `frames` off its front.
    #[inline]
    pub fn split_off_first(&mut self, frames: u32) -> Option<Span> {
        let mut first = Some(self.clone()).filter(|all| all.frames > 0)?;
        if frames < self.frames {
            first.bytes.end = first.bytes.start + self.bytes.len() as u32 / self.frames * frames;
            (first.frames, first.readings) = (frames, frames);
        }
        self.bytes.start = first.bytes.end;
        self.frames -= first.frames;
        self.readings -= first.readings;
        Some(first)
    }
}

/// Frames that followed one another, and where they began in their stream.
pub(crate) struct Run {
    pub offset: u64,
    pub bytes: Bytes,
}

pub(crate) struct Rejection {
    pub fault: Fault,
    pub offset: u64,
    pub bytes: Bytes,
    pub continued: bool,
    pub unfinished: bool,
}

pub(crate) enum Content {
    Frames(Origin),
    Rows { source: String, schema: Arc<Schema> },
}

/// Input that is committed together: frames with their dedup keys, rejected bytes, and changes to the keyed state.
pub struct Chunk {
    pub(crate) content: Content,
    pub(crate) arrival_ns: i64,
    /// The login under which the frames were sent.
    pub(crate) login: Option<String>,
    pub(crate) runs: Vec<Run>,
    pub(crate) spans: Vec<Span>,
    /// The readings that are stored decoded, and the stream offsets of the frame that each came from.
    pub(super) rows: Vec<u8>,
    pub(super) frames_of_rows: Vec<Range<u64>>,
    /// The first of its rejections whose cause is known in more detail than its fault.
    pub refusal: Option<Box<Refusal>>,
    /// Of the frames with readings, and of all frames, since each keeps its read buffer alive.
    pub(crate) frame_bytes: usize,
    pub(super) run_bytes: usize,
    pub(crate) keys: ReadingKeys,
    pub(crate) rejections: Vec<Rejection>,
    pub(crate) rejected_bytes: usize,
    pub(super) ignored: u64,
    pub(super) unmatched: u64,
    /// The stream offsets of the logins.
    pub(super) logins: Vec<Range<u64>>,
    /// Set if the bytes come from dead letters: the stream offsets that must stay there.
    kept_as_letters: Option<Vec<Range<u64>>>,
    /// Set if this is no reading for upstreams, but an alert of this rule.
    pub(crate) notice: Option<String>,
    changes: Vec<Change>,
    /// The times of its rows are from the gateway's clock, and are corrected if that is set late.
    pub is_timed_by_clock: bool,
    /// Its source takes over the keyed state of the source of this name, unless it has its own.
    pub renamed_from: Option<String>,
    /// How many bytes of the stream are dealt with once this chunk is committed.
    pub end_offset: u64,
    /// The login in force after this chunk.
    pub end_login: Option<String>,
    /// What the sender expects back once this chunk is committed.
    pub replies: Vec<u8>,
    /// How far its file has been read once this chunk is committed.
    pub file_mark: Option<FileMark>,
    /// Dead letters that this chunk replaces whole. Only programs written for release 0.1.0 set it.
    pub retires: Vec<DeadLetterId>,
}

impl Chunk {
    pub(super) fn new(
        content: Content,
        arrival_ns: i64,
        login: Option<String>,
        offset: u64,
    ) -> Chunk {
        Chunk {
            content,
            arrival_ns,
            end_login: login.clone(),
            login,
            runs: Vec::new(),
            spans: Vec::new(),
            rows: Vec::new(),
            frames_of_rows: Vec::new(),
            refusal: None,
            frame_bytes: 0,
            run_bytes: 0,
            keys: ReadingKeys::arriving_at(arrival_ns),
            rejections: Vec::new(),
            rejected_bytes: 0,
            ignored: 0,
            unmatched: 0,
            logins: Vec::new(),
            kept_as_letters: None,
            notice: None,
            changes: Vec::new(),
            is_timed_by_clock: false,
            renamed_from: None,
            end_offset: offset,
            replies: Vec::new(),
            file_mark: None,
            retires: Vec::new(),
        }
    }

    /// Readings that have been decoded already, and are stored as typed values. None counts as a repeat.
    pub fn of_rows(source: &str, schema: &Arc<Schema>, rows: &[Row], arrival_ns: i64) -> Chunk {
        let mut chunk = Chunk::new(
            Content::Rows {
                source: source.into(),
                schema: schema.clone(),
            },
            arrival_ns,
            None,
            0,
        );
        let (definition, mut bytes) = (chunk.definition(), Vec::new());
        for row in rows.iter().map(Row::to_bytes) {
            for reading in definition.readings(&row) {
                // A row's device and time always exist.
                let _ = chunk.keys.add(&reading, Naming::default(), &[]);
            }
            let place = bytes.len() as u32..(bytes.len() + row.len()) as u32;
            chunk.spans.push(Span {
                run: ROWS,
                bytes: place,
                readings: 1,
                frames: 1,
            });
            bytes.extend_from_slice(&row);
        }
        (chunk.frame_bytes, chunk.rows) = (bytes.len(), bytes);
        chunk
    }

    /// An alert that no reading has raised. The row stands where the reading would.
    pub(crate) fn notice(rule: &str, schema: &Arc<Schema>, row: Row, arrival_ns: i64) -> Chunk {
        Chunk {
            notice: Some(rule.into()),
            ..Chunk::of_rows(NOTICE_SOURCE, schema, &[row], arrival_ns)
        }
    }

    /// Sets an entry of the source's keyed state, or with `None` removes it, exactly if this chunk is committed.
    pub fn set_state(&mut self, key: &[u8], value: Option<&[u8]>) {
        let Owner(owner) = Owner::source(self.source());
        self.changes.push(Change {
            owner,
            key: key.into(),
            value: value.map(Vec::from),
            expires_ms: None,
        });
    }

    /// The memory it holds, in bytes.
    pub fn weight(&self) -> usize {
        size_of::<Chunk>()
            + self.run_bytes
            + self.rows.len()
            + self.frames_of_rows.len() * size_of::<Range<u64>>()
            + self.spans.len() * size_of::<Span>()
            + self.keys.memory_bytes()
            + self.rejected_bytes
            + self.rejections.len() * 4 * size_of::<Rejection>()
            + self.replies.len()
    }

    pub fn source(&self) -> &str {
        match &self.content {
            Content::Frames(origin) => &origin.source.name,
            Content::Rows { source, .. } => source,
        }
    }

    pub(crate) fn origin(&self) -> Option<&Origin> {
        match &self.content {
            Content::Frames(origin) => Some(origin),
            Content::Rows { .. } => None,
        }
    }

    pub fn partition(&self) -> &str {
        self.origin().map_or("", |origin| &origin.partition)
    }

    pub fn readings(&self) -> u64 {
        self.keys.all.len() as u64
    }

    /// How many frames with readings, or rows, it has.
    pub(crate) fn frames(&self) -> u64 {
        self.spans.iter().map(|span| u64::from(span.frames)).sum()
    }

    /// Frames of no declared message, logins and heartbeats.
    pub fn ignored(&self) -> u64 {
        self.ignored
    }

    /// Those of the ignored frames that are of no declared message.
    pub fn unmatched(&self) -> u64 {
        self.unmatched
    }

    /// One fault for each bad frame or run of stray bytes.
    pub fn faults(&self) -> impl Iterator<Item = Fault> {
        self.rejections
            .iter()
            .filter(|rejection| !rejection.continued)
            .map(|rejection| rejection.fault)
    }

    /// The newest device time, in nanoseconds since 1970. Times more than a day ahead of a set clock do not count.
    pub fn newest_time(&self) -> Option<i64> {
        let plausible = self.keys.all.iter().filter(|key| key.timed && !key.ahead);
        plausible.map(|key| key.time).max()
    }

    pub(crate) fn definition(&self) -> Definition {
        match &self.content {
            Content::Frames(origin) => origin.source.format.definition(),
            Content::Rows { schema, .. } => Definition::Schema(schema.clone()),
        }
    }

    pub(crate) fn dedup_also(&self) -> &[DedupAlso] {
        self.origin()
            .map_or(&[], |origin| &origin.source.dedup_also)
    }

    pub(crate) fn naming(&self) -> Naming<'_> {
        self.origin().map_or(Naming::default(), |origin| Naming {
            prefix: &origin.source.device_prefix,
            fallback: self.login.as_deref().unwrap_or(&origin.device),
        })
    }

    pub(crate) fn run_bytes(&self, run: u32, bytes: Range<u32>) -> &[u8] {
        let all = self
            .runs
            .get(run as usize)
            .map_or(&self.rows[..], |run| &run.bytes);
        &all[bytes.start as usize..bytes.end as usize]
    }

    /// `definition` is the chunk's own.
    pub(crate) fn each_reading<'a>(
        &'a self,
        definition: &'a Definition,
    ) -> impl Iterator<Item = Reading<'a>> {
        self.spans
            .iter()
            .flat_map(|span| definition.readings(self.run_bytes(span.run, span.bytes.clone())))
    }

    /// Its frames then leave the dead letters when they are committed. What was rejected again stays there, and so
    /// do logins, which the frames behind them need if the replay is cut short.
    pub(crate) fn mark_as_replayed(&mut self) {
        let rejected = self
            .rejections
            .drain(..)
            .map(|bad| bad.offset..bad.offset + bad.bytes.len() as u64);
        self.kept_as_letters = Some(rejected.chain(self.logins.drain(..)).collect());
        (self.rejected_bytes, self.replies) = (0, Vec::new());
    }

    /// All that it changes in the keyed state. Replayed frames with a reading in `undecided` stay dead letters.
    pub(crate) fn changes(&self, undecided: &[u32]) -> Vec<Change> {
        let mut changes = self.changes.clone();
        changes.extend(
            self.file_mark
                .iter()
                .map(|mark| mark.to_change(self.source())),
        );
        changes.extend(
            self.retires
                .iter()
                .map(|id| Retired::Letter(id.0).to_change()),
        );
        if let (Some(kept), Some(origin)) = (&self.kept_as_letters, self.origin()) {
            let retire = |offsets| {
                Retired::Bytes {
                    stream: origin.stream,
                    offsets,
                }
                .to_change()
            };
            changes.extend(
                self.decoded_ranges(kept.clone(), undecided)
                    .into_iter()
                    .map(retire),
            );
        }
        changes
    }

    fn decoded_ranges(&self, mut kept: Vec<Range<u64>>, undecided: &[u32]) -> Vec<Range<u64>> {
        let mut first = 0;
        let frames = (self.spans.iter().cloned())
            .flat_map(|mut span| std::iter::from_fn(move || span.split_off_first(1)));
        for (index, span) in frames.enumerate() {
            let readings = first..first + span.readings;
            first = readings.end;
            let next = undecided.partition_point(|index| *index < readings.start);
            if undecided
                .get(next)
                .is_some_and(|index| readings.contains(index))
            {
                let place = |run: &Run| {
                    run.offset + u64::from(span.bytes.start)..run.offset + u64::from(span.bytes.end)
                };
                kept.extend(
                    self.runs
                        .get(span.run as usize)
                        .map(place)
                        .or(self.frames_of_rows.get(index).cloned()),
                );
            }
        }
        kept.sort_by_key(|range| range.start);
        kept.push(self.end_offset..self.end_offset);
        let mut start = self.runs.first().map_or(self.end_offset, |run| run.offset);
        let mut decoded = Vec::new();
        for range in kept {
            decoded.extend((start < range.start).then_some(start..range.start));
            start = start.max(range.end);
        }
        decoded
    }
}
