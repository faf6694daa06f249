//! Reads committed readings for one upstream.

use std::collections::BTreeMap;
use std::sync::Arc;

use edge_codec::{Format, FormatId};
use tracing::warn;

use super::entry::Entry;
use super::stored::{Current, Stored};
use crate::error::Result;
use crate::folder::Kind;
use crate::ledger::{Ledger, Progress};
use crate::position::{Cursor, Location};
use crate::record::Scanner;
use crate::settings::{Lane, Upstream};

/// A card that falters for a moment must not cost the backlog. Callers wait between these attempts.
const READ_ATTEMPTS: u32 = 12;

pub struct Reader {
    ledger: Arc<Ledger>,
    upstream: Upstream,
    cursor: Cursor,
    scanner: Option<Scanner>,
    current: Option<Current>,
    /// Where the last progress ended, and the readings taken since.
    mark: Cursor,
    taken: u64,
    /// Formats that no segment holds any more.
    missing_formats: Vec<FormatId>,
    /// How often reading each segment has failed, and how often it may.
    read_errors: BTreeMap<u64, u32>,
    pub(super) read_attempts: u32,
}

impl Reader {
    /// Starts at the upstream's position. `None` if the store knows no such upstream.
    pub fn new(ledger: Arc<Ledger>, upstream: &str, lane: Lane) -> Option<Reader> {
        let (upstream, cursor) =
            ledger.books().lanes.get(&lane.key(upstream)).map(|lane| (lane.upstream.clone(), lane.cursor.clone()))?;
        Some(Reader::at(ledger, upstream, cursor))
    }

    /// Starts at the spool's end, and holds nothing back.
    pub fn tail(ledger: Arc<Ledger>) -> Reader {
        let cursor = Cursor { place: ledger.books().end.into(), ..Cursor::default() };
        Reader::at(ledger, everyone(), cursor)
    }

    pub(super) fn at(ledger: Arc<Ledger>, upstream: Upstream, cursor: Cursor) -> Reader {
        let mark = cursor.clone();
        Reader {
            ledger,
            upstream,
            cursor,
            scanner: None,
            current: None,
            mark,
            taken: 0,
            missing_formats: Vec::new(),
            read_errors: BTreeMap::new(),
            read_attempts: READ_ATTEMPTS,
        }
    }

    /// Closes the stretch read since the last call.
    pub fn progress(&mut self) -> Progress {
        let from = std::mem::replace(&mut self.mark, self.cursor.clone()).place;
        Progress {
            lane: self.upstream.name.clone(),
            from,
            to: self.cursor.clone(),
            readings: std::mem::take(&mut self.taken),
        }
    }

    /// Goes back to where the last progress ended.
    pub fn retake(&mut self) {
        (self.cursor, self.current, self.taken) = (self.mark.clone(), None, 0);
    }

    /// Goes back to the upstream's position.
    pub fn rewind(&mut self) {
        if let Some(lane) = self.ledger.books().lanes.get(&self.upstream.name) {
            self.mark = lane.cursor.clone();
        }
        self.retake();
    }

    /// Lets go of the open segment, whose space could not be freed while it is held.
    pub fn rest(&mut self) {
        (self.scanner, self.current) = (None, None);
    }

    /// Offers readings in order until `take` declines one, and returns true, or none is left.
    pub fn read(&mut self, mut take: impl FnMut(&Stored) -> bool) -> Result<bool> {
        let lane = self.lane();
        while self.current.is_some() || self.load_record().inspect_err(|_| self.note_read_error())? {
            let (Some(current), Some(scanner)) = (&mut self.current, &self.scanner) else { break };
            let before = self.cursor.place.passed;
            let declined = current.offer(lane, scanner.payload(), &mut self.cursor.place, &mut take);
            self.taken += u64::from(self.cursor.place.passed - before);
            if declined {
                let passed = current.head.extent(lane).0.saturating_add(self.cursor.place.passed.into());
                self.cursor.tally.set(&lane.key(&current.head.source), passed);
                return Ok(true);
            }
            current.head.tallies_after().for_each(|(key, count)| self.cursor.tally.set(&key, count));
            self.cursor.place = Location { offset: current.end, ..self.cursor.place.record }.into();
            self.current = None;
        }
        self.rest();
        Ok(false)
    }

    fn lane(&self) -> Lane {
        Lane::of(&self.upstream.name).0
    }

    /// Alerts are few and must not wait for a backlog to be read, so what holds none is passed unread.
    fn skip_alert_free(&mut self, segment: u64) -> Result<bool> {
        let books = self.ledger.books();
        let end = Cursor { place: books.end.into(), tally: books.tally.clone(), ..Cursor::default() };
        drop(books);
        let free = |until: &Cursor| {
            until.tally.since(&self.cursor.tally, &self.upstream) == 0 && until.place > self.cursor.place
        };
        let entering = self.scanner.as_ref().is_none_or(|scanner| scanner.number != segment);
        let until = if free(&end) || !entering { end } else { crate::recovery::start_of(&self.ledger, segment + 1)? };
        let skips = free(&until);
        if skips {
            (self.cursor, self.scanner) = (until, None);
        }
        Ok(skips)
    }

    fn note_read_error(&mut self) {
        let segment = self.next_segment().map_or(0, |(number, _)| number);
        *self.read_errors.entry(segment).or_default() += 1;
        self.scanner = None;
    }

    /// Moves to the next record with readings for this upstream, or else to the committed end.
    fn load_record(&mut self) -> Result<bool> {
        while let Some((number, size)) = self.next_segment() {
            if self.lane() == Lane::Alerts && self.skip_alert_free(number)? {
                continue;
            }
            if self.scanner.as_ref().is_none_or(|scanner| scanner.number != number) {
                let patient = self.read_errors.get(&number).copied().unwrap_or(0) < self.read_attempts;
                let open = if patient { Scanner::open_patiently } else { Scanner::open };
                self.scanner = open(&self.ledger.folder, Kind::Segment.numbered(number))?;
            }
            let from = if self.cursor.place.record.segment == number { self.cursor.place.record.offset } else { 0 };
            let found = self.scanner.as_mut().map(|scanner| scanner.next(from, size)).transpose()?.flatten();
            let (Some(found), Some(scanner)) = (found, &self.scanner) else {
                self.cursor.place = Location { segment: number, offset: size }.into();
                continue;
            };
            let record = Location { segment: number, offset: found.start };
            match Entry::decode(scanner.payload()) {
                Some((Entry::Summary(summary), _)) => self.cursor.tally = summary.into_owned().tally,
                Some((Entry::Format { name }, text)) => self.ledger.learn_format(&name, text),
                Some((Entry::Readings(head), frames)) => {
                    let (head, frame_at) = (head.into_owned(), scanner.payload().len() - frames.len());
                    let wanted = head.extent(self.lane()).1 > 0 && self.upstream.takes(&self.lane().key(&head.source));
                    if let Some(format) = if wanted { self.format(head.format, number)? } else { None } {
                        self.cursor.place = self.cursor.place.max(record.into());
                        self.cursor.accepted_ms = head.accepted_ms;
                        self.current = Some(Current::new(head, format, frame_at, found.end));
                        return Ok(true);
                    }
                    head.tallies_after().for_each(|(key, count)| self.cursor.tally.set(&key, count));
                }
                _ => {}
            }
            self.cursor.place = Location { offset: found.end, ..record }.into();
        }
        Ok(false)
    }

    /// The number and committed size of the first segment with bytes past the cursor.
    fn next_segment(&mut self) -> Option<(u64, u64)> {
        let books = self.ledger.books();
        if let Some(lane) = books.lanes.get(&self.upstream.name) {
            self.upstream.clone_from(&lane.upstream);
            if lane.cursor.place > self.cursor.place {
                self.cursor = lane.cursor.clone();
            }
        }
        let at = self.cursor.place.record;
        let mut later = books.segments.range(at.segment..).map(|(&number, &size)| (number, size));
        let found = later.find(|&(number, size)| Location { segment: number, offset: size } > at);
        if found.is_none() && at <= books.end {
            self.cursor.place = books.end.into();
            self.cursor.tally.clone_from(&books.tally);
        }
        found
    }

    /// Looks in the segment that needs the format, and if that copy is damaged, in the others.
    fn format(&mut self, id: FormatId, needed_in: u64) -> Result<Option<Arc<Format>>> {
        let known = || self.ledger.books().formats.get(&id).cloned();
        if known().is_some() || self.missing_formats.contains(&id) {
            return Ok(known());
        }
        let mut segments: Vec<(u64, u64)> = self.ledger.books().segments.clone().into_iter().collect();
        segments.sort_by_key(|(number, _)| number.abs_diff(needed_in));
        for (number, size) in segments {
            self.ledger.learn_formats(number, size)?;
            if let Some(format) = known() {
                return Ok(Some(format));
            }
        }
        warn!("segment {needed_in}: the text of a format is damaged, so its readings cannot be decoded");
        self.missing_formats.push(id);
        Ok(None)
    }
}

pub(super) fn everyone() -> Upstream {
    Upstream { name: String::new(), sources: None, required: false }
}
