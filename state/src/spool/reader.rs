//! Reads committed readings for one lane of one upstream.

use std::collections::BTreeMap;
use std::sync::Arc;

use edge_codec::Definition;
use tracing::warn;

use crate::disk::folder::Kind;
use crate::error::Result;
use crate::format::entry::Entry;
use crate::format::head::Head;
use crate::format::position::{Cursor, Location, Place};
use crate::format::route::Route;
use crate::format::scanner::Scanner;
use crate::settings::Lane;
use crate::spool::clock::{Correction, Shifts};
use crate::spool::delivery_state::{DeliveryState, Progress};
use crate::spool::lanes::Lanes;
use crate::spool::purpose::{self, Selection};
use crate::spool::seek::start_of;
use crate::spool::stored::{OpenEntry, StoredReading};

/// A card that fails for a moment must not cost the backlog. Callers wait between these attempts.
const READ_ATTEMPTS: u32 = 12;
/// A resend passes over this many readings at a time, in its own entries and in others, so that live ones get their turn.
const MAX_PASSED_OVER: u64 = 50_000;

pub struct Reader {
    delivery: Arc<DeliveryState>,
    route: Route,
    route_version: u64,
    cursor: Cursor,
    scanner: Option<Scanner>,
    entry: Option<OpenEntry>,
    /// Where the last progress ended, the route's version then, and the readings taken since.
    mark: Cursor,
    mark_version: u64,
    /// The same two as they were before that progress.
    earlier_mark: (Cursor, u64),
    taken: u64,
    selection: Option<Selection>,
    /// The readings in entries that this call of `read` has passed unopened.
    skipped: u64,
    /// The corrections by which it reads, with their epoch, and what it has to claim for this run.
    corrections: (Arc<[Correction]>, u64),
    unclaimed: BTreeMap<String, u64>,
    /// Formats and schemas that no segment holds any more.
    missing_definitions: Vec<[u8; 8]>,
    /// How often reading each segment has failed, and how often it may before that counts as damage.
    read_errors: BTreeMap<u64, u32>,
    read_attempts: u32,
}

impl Reader {
    /// Starts at the upstream's position. `None` if the store knows no such upstream.
    pub fn new(delivery: Arc<DeliveryState>, upstream: &str, lane: Lane) -> Option<Reader> {
        let route = delivery
            .lanes()
            .positions
            .get(&lane.key(upstream))?
            .route
            .clone();
        let mut reader = Reader::at(delivery, route, Cursor::default());
        reader.rewind();
        Some(reader)
    }

    /// For the oldest of the upstream's resends.
    pub fn of_resend(delivery: Arc<DeliveryState>, upstream: &str) -> Option<Reader> {
        let prefix = purpose::resend_prefix(upstream);
        let first = delivery
            .lanes()
            .positions
            .range(prefix.clone()..)
            .next()?
            .0
            .clone();
        first
            .starts_with(&prefix)
            .then(|| Reader::new(delivery, &first, Lane::Readings))?
    }

    /// Whether its position is gone, as that of a resend is once it is done.
    pub fn has_ended(&self) -> bool {
        !self
            .delivery
            .lanes()
            .positions
            .contains_key(&self.route.key)
    }

    /// Starts at the spool's end, and holds nothing back.
    pub fn tail(delivery: Arc<DeliveryState>) -> Reader {
        let cursor = Cursor {
            place: delivery.lanes().end.into(),
            ..Cursor::default()
        };
        Reader::at(delivery, Route::everything(Lane::Readings), cursor)
    }

    pub(super) fn without_retries(
        delivery: Arc<DeliveryState>,
        lane: Lane,
        cursor: Cursor,
    ) -> Reader {
        Reader {
            read_attempts: 0,
            ..Reader::at(delivery, Route::everything(lane), cursor)
        }
    }

    fn at(delivery: Arc<DeliveryState>, route: Route, cursor: Cursor) -> Reader {
        let corrections = delivery.lanes().clock.corrections.clone();
        Reader {
            corrections: (corrections, u64::MAX),
            unclaimed: BTreeMap::new(),
            selection: Selection::of_key(&route.key),
            skipped: 0,
            delivery,
            route,
            route_version: u64::MAX,
            mark: cursor.clone(),
            mark_version: u64::MAX,
            earlier_mark: (cursor.clone(), u64::MAX),
            cursor,
            scanner: None,
            entry: None,
            taken: 0,
            missing_definitions: Vec::new(),
            read_errors: BTreeMap::new(),
            read_attempts: READ_ATTEMPTS,
        }
    }

    /// To be called before what was read since the last progress is sent. If it says no, the clock has been corrected
    /// meanwhile, and that must be read again after [`Reader::retake`].
    pub fn claim(&mut self) -> bool {
        self.unclaimed.is_empty()
            || self
                .delivery
                .lanes()
                .clock
                .claim(self.corrections.1, &mut self.unclaimed)
    }

    /// Closes the stretch read since the last call.
    pub fn progress(&mut self) -> Progress {
        let version = std::mem::replace(&mut self.mark_version, self.route_version);
        self.earlier_mark = (
            std::mem::replace(&mut self.mark, self.cursor.clone()),
            version,
        );
        Progress {
            lane: self.route.key.clone(),
            from: self.earlier_mark.0.place,
            to: self.cursor.clone(),
            readings: std::mem::take(&mut self.taken),
            route_version: version,
        }
    }

    /// Takes back the last progress, which must not be reported, so that its readings are read again.
    pub fn undo_progress(&mut self) {
        (self.mark, self.mark_version) = self.earlier_mark.clone();
        self.retake();
    }

    /// Goes back to where the last progress ended.
    pub fn retake(&mut self) {
        (self.cursor, self.entry, self.taken) = (self.mark.clone(), None, 0);
        self.unclaimed.clear();
    }

    /// Goes back to the upstream's position.
    pub fn rewind(&mut self) {
        if let Some(position) = self.delivery.lanes().positions.get(&self.route.key) {
            (self.mark, self.route) = (position.cursor.clone(), position.route.clone());
            (self.mark_version, self.route_version) =
                (position.route_version, position.route_version);
        }
        self.retake();
    }

    /// Goes to a reading near the end of the upstream's backlog, if it has one. Of so many there, `choose` gives how
    /// many to pass. What is read from there on must not be reported as progress.
    pub fn jump_ahead(&mut self, choose: impl FnOnce(u64) -> u64) -> Result<()> {
        self.rewind();
        let (position, last) = (self.mark.place, self.delivery.lanes().end.segment);
        let mut count = 0;
        for back in (0..64).map(|power| (1 << power) - 1) {
            let start = Location {
                segment: last.saturating_sub(back),
                offset: 0,
            };
            self.mark.place = position.max(start.into());
            self.retake();
            self.read(|_| {
                count += 1;
                true
            })?;
            if count > 0 || self.mark.place == position {
                break;
            }
        }
        self.retake();
        let mut left = if count > 0 { choose(count) } else { 0 };
        self.read(|_| left.checked_sub(1).map(|fewer| left = fewer).is_some())?;
        self.mark = self.cursor.clone();
        Ok(())
    }

    /// Lets go of the open segment, whose space could not be freed while it is held.
    pub fn rest(&mut self) {
        (self.scanner, self.entry) = (None, None);
    }

    /// Offers readings in order until `take` declines one, and returns true, or none is left.
    pub fn read(&mut self, mut take: impl FnMut(&StoredReading) -> bool) -> Result<bool> {
        let (lane, mut passed_over) = (self.route.lane(), 0);
        self.skipped = 0;
        while self.entry.is_some()
            || self
                .open_next_entry()
                .inspect_err(|_| self.note_read_error())?
        {
            let (Some(entry), Some(scanner)) = (&mut self.entry, &self.scanner) else {
                break;
            };
            let (before, passed_over_before) = (self.cursor.place.passed, passed_over);
            let mut take = |stored: &StoredReading| match &self.selection {
                Some(selection) if !selection.picks(stored) => {
                    let goes_on = passed_over < MAX_PASSED_OVER;
                    passed_over += u64::from(goes_on);
                    goes_on
                }
                _ => take(stored),
            };
            let declined = entry.offer(lane, scanner.payload(), &mut self.cursor.place, &mut take);
            self.taken +=
                u64::from(self.cursor.place.passed - before) - (passed_over - passed_over_before);
            if entry.head.uses_clock()
                && entry.head.stream == self.delivery.stream.0
                && let Some(seq) = entry.last_seq.take()
            {
                self.unclaimed.insert(entry.head.source.clone(), seq);
            }
            if declined {
                let passed = entry
                    .head
                    .extent(lane)
                    .start
                    .saturating_add(self.cursor.place.passed.into());
                self.cursor
                    .counts
                    .set(&lane.key(&entry.head.source), passed);
                return Ok(true);
            }
            entry
                .head
                .counts_after()
                .for_each(|(key, count)| self.cursor.counts.set(&key, count));
            self.cursor.place = entry.next;
            self.entry = None;
        }
        self.rest();
        Ok(self.has_had_its_turn())
    }

    fn has_had_its_turn(&self) -> bool {
        self.selection.is_some() && self.skipped >= MAX_PASSED_OVER
    }

    fn note_read_error(&mut self) {
        let segment = self.next_segment().map_or(0, |(number, _)| number);
        let errors = self.read_errors.entry(segment).or_default();
        *errors = errors.saturating_add(1);
        self.scanner = None;
    }

    /// While `reading` has attempts left, an error in the segment is returned. After that it counts as damage.
    fn open_segment(&self, number: u64, reading: u64) -> Result<Option<Scanner>> {
        let strict = self.read_errors.get(&reading).copied().unwrap_or(0) < self.read_attempts;
        let open = if strict {
            Scanner::open_strictly
        } else {
            Scanner::open
        };
        open(&self.delivery.folder, Kind::Segment.numbered(number))
    }

    /// Moves to the next entry with readings for this lane, or else to the committed end.
    fn open_next_entry(&mut self) -> Result<bool> {
        while self.entry.is_none()
            && !self.has_had_its_turn()
            && let Some((number, size)) = self.next_segment()
        {
            if self.route.lane() == Lane::Alerts && self.skip_alert_free(number)? {
                continue;
            }
            if self
                .scanner
                .as_ref()
                .is_none_or(|scanner| scanner.number != number)
            {
                self.scanner = self.open_segment(number, number)?;
            }
            self.pass_or_open_entry(number, size)?;
        }
        Ok(self.entry.is_some())
    }

    fn pass_or_open_entry(&mut self, segment: u64, segment_bytes: u64) -> Result<()> {
        let from = if self.cursor.place.record.segment == segment {
            self.cursor.place.record.offset
        } else {
            0
        };
        let found = self
            .scanner
            .as_mut()
            .map(|scanner| scanner.next(from, segment_bytes))
            .transpose()?
            .flatten();
        let (Some(found), Some(scanner)) = (found, &self.scanner) else {
            self.cursor.place = Location {
                segment,
                offset: segment_bytes,
            }
            .into();
            return Ok(());
        };
        let record = Location {
            segment,
            offset: found.start,
        };
        let after_record = Location {
            segment,
            offset: found.end,
        }
        .into();
        let place = self.cursor.place.max(record.into());
        let Some(bytes) = scanner
            .payload()
            .get(place.entry as usize..)
            .filter(|bytes| !bytes.is_empty())
        else {
            self.cursor.place = after_record;
            return Ok(());
        };
        let (entry, size) = Entry::decode(bytes, &scanner.path)?;
        let end = place.entry as usize + size;
        let next = if size == bytes.len() {
            after_record
        } else {
            Place {
                record,
                entry: end as u32,
                passed: 0,
            }
        };
        match entry {
            Entry::Summary(summary) => self.cursor.counts = summary.counts,
            Entry::Readings(head, body) => {
                let body = end - body.len()..end;
                if let Some(not_owed) = self.first_owed(&head)
                    && let Some(definition) = self.definition(head.definition, segment)?
                {
                    self.cursor.place = Place {
                        passed: place.passed.max(not_owed),
                        ..place
                    };
                    self.cursor.accepted_ms = head.accepted_ms;
                    let shifts = self.shifts_of(&head);
                    self.entry
                        .insert(OpenEntry::new(head, definition, body, next))
                        .shifts = shifts;
                    return Ok(());
                }
                let extent = head.extent(Lane::Readings);
                self.skipped += extent.end - extent.start;
                head.counts_after()
                    .for_each(|(key, count)| self.cursor.counts.set(&key, count));
            }
            other => _ = self.delivery.definitions.learn(&other, &scanner.path)?,
        }
        self.cursor.place = next;
        Ok(())
    }

    fn shifts_of(&mut self, head: &Head) -> Shifts {
        // All that is claimed together must have been read by the same corrections.
        if head.uses_clock() && (self.unclaimed.is_empty() || self.route.key.is_empty()) {
            let clock = &self.delivery.lanes().clock;
            self.corrections = (clock.corrections.clone(), clock.epoch);
        }
        Shifts::of(head, &self.corrections.0)
    }

    /// The index of the entry's first reading that goes to this lane. A debt never ends within an entry.
    fn first_owed(&self, head: &Head) -> Option<u32> {
        let (extent, owed) = (
            head.extent(self.route.lane()),
            self.route.owed(&head.source),
        );
        let first = extent.start.max(owed.start);
        (first < extent.end.min(owed.end)).then(|| (first - extent.start) as u32)
    }

    /// Alerts are few and must not wait for a backlog to be read, so what holds none is passed unread.
    fn skip_alert_free(&mut self, segment: u64) -> Result<bool> {
        let delivery = self.delivery.clone();
        let lanes = delivery.lanes();
        self.follow_position(&lanes);
        let end = Cursor {
            place: lanes.end.into(),
            counts: lanes.counts.clone(),
            ..Cursor::default()
        };
        drop(lanes);
        let is_free = |until: &Cursor| {
            self.route.count_between(&self.cursor.counts, &until.counts) == 0
                && until.place > self.cursor.place
        };
        let entering = self
            .scanner
            .as_ref()
            .is_none_or(|scanner| scanner.number != segment);
        let until = if is_free(&end) || !entering {
            end.clone()
        } else {
            start_of(&delivery, segment + 1)?
        };
        // What was committed since the route was looked at may go by another.
        let skips = is_free(&until) && until.place <= end.place;
        if skips {
            (self.cursor, self.scanner) = (until, None);
        }
        Ok(skips || self.cursor.place.record.segment > segment)
    }

    /// A reload may have changed the route, and a full spool may have moved the position.
    fn follow_position(&mut self, lanes: &Lanes) {
        let Some(position) = lanes.positions.get(&self.route.key) else {
            return;
        };
        if position.route_version != self.route_version {
            (self.route, self.route_version) = (position.route.clone(), position.route_version);
        }
        if position.cursor.place > self.cursor.place {
            self.cursor = position.cursor.clone();
        }
    }

    /// The number and committed size of the first segment with bytes past the cursor.
    fn next_segment(&mut self) -> Option<(u64, u64)> {
        let delivery = self.delivery.clone();
        let lanes = delivery.lanes();
        self.follow_position(&lanes);
        let at = self.cursor.place.record;
        let mut later = lanes
            .segments
            .range(at.segment..)
            .map(|(&number, &size)| (number, size));
        let found = later.find(|&(number, size)| {
            Location {
                segment: number,
                offset: size,
            } > at
        });
        if found.is_none() && at <= lanes.end {
            self.cursor.place = lanes.end.into();
            self.cursor.counts.clone_from(&lanes.counts);
        }
        found
    }

    /// Looks in the segment that needs it, and if that copy is damaged, in the others.
    fn definition(&mut self, id: [u8; 8], needed_in: u64) -> Result<Option<Definition>> {
        let known = self.delivery.definitions.get(id);
        if known.is_some() || self.missing_definitions.contains(&id) {
            return Ok(known);
        }
        let mut segments: Vec<(u64, u64)> =
            self.delivery.lanes().segments.clone().into_iter().collect();
        segments.sort_by_key(|(number, _)| number.abs_diff(needed_in));
        for (number, size) in segments {
            if let Some(scanner) = self.open_segment(number, needed_in)?
                && let Some(definition) = self.delivery.definitions.search(id, scanner, size)?
            {
                return Ok(Some(definition));
            }
        }
        warn!(
            "segment {needed_in}: the text of a format is damaged, so its readings cannot be decoded"
        );
        self.missing_definitions.push(id);
        Ok(None)
    }
}
