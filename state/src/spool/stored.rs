//! The readings and alerts within one entry.

use std::ops::Range;

use edge_codec::{Definition, Fault, Naming, Reading};

use crate::dead_letters::letter::{DeadLetter, UPSTREAM_PREFIX};
use crate::format::head::Head;
use crate::format::position::Place;
use crate::intake::chunk::DeadLetterId;
use crate::intake::key::SET_CLOCK_NS;
use crate::settings::Lane;
use crate::spool::clock::Shifts;
use crate::spool::purpose::Selection;
use crate::spool::verdict::STATE_MARK;
use crate::stream_id::StreamId;

/// A reading as the spool holds it.
pub struct StoredReading<'a> {
    pub seq: u64,
    pub reading: Reading<'a>,
    /// In the lane of alerts: the rule that raised this one.
    pub rule: Option<&'a str>,
    /// For an alarm's alert: `raised` or `cleared`.
    pub state: Option<&'a str>,
    pub(super) head: &'a Head,
    /// What a correction of the clock adds to its arrival time.
    shift_ns: i64,
    /// Its frame or row, and where that lies in the record.
    frame: &'a [u8],
    frame_at: usize,
    pub(super) place: Place,
}

impl StoredReading<'_> {
    pub fn gateway(&self) -> &str {
        &self.head.gateway
    }

    pub fn stream(&self) -> StreamId {
        StreamId(self.head.stream)
    }

    pub fn source(&self) -> &str {
        &self.head.source
    }

    /// The id as it goes upstream.
    pub fn device(&self) -> String {
        self.naming().device(&self.reading)
    }

    pub fn naming(&self) -> Naming<'_> {
        self.head.naming()
    }

    /// Known only if the reading has no time of its own.
    pub fn arrival_ns(&self) -> i64 {
        self.head
            .arrival_ns
            .unwrap_or(0)
            .saturating_add(self.shift_ns)
    }

    fn is_timed_by_clock(&self) -> bool {
        self.head.is_timed_by_clock || (self.head.arrival_ns.is_some() && !self.reading.is_timed())
    }

    /// Whether it has its time from the gateway's clock, and that had not been set.
    #[inline]
    pub fn has_unset_time(&self) -> bool {
        self.is_timed_by_clock() && self.time_ns() < SET_CLOCK_NS
    }

    #[inline(never)]
    fn correct(&mut self, shifts: &Shifts) {
        if self.is_timed_by_clock() {
            self.shift_ns = shifts.of_reading(self.seq, self.time_ns());
            self.reading.shift_row_time(self.shift_ns);
        }
    }

    /// Its own time, or else that of its arrival.
    #[inline]
    pub fn time_ns(&self) -> i64 {
        self.reading
            .time()
            .ok()
            .flatten()
            .unwrap_or(self.arrival_ns())
    }

    /// Whether another reading may have the same device, message and time.
    #[inline]
    pub fn may_share_time(&self) -> bool {
        !self.head.dedup_also.is_empty()
            || !self.reading.is_timed()
            || self.reading.has_distinction()
    }

    /// Its number among all that its source has in this lane.
    pub(super) fn number_in(&self, lane: Lane) -> u64 {
        self.head
            .extent(lane)
            .start
            .saturating_add(self.place.passed.into())
    }

    /// The dead letter for a reading that `upstream` cannot take.
    pub fn too_large_for(&self, upstream: &str, now_ns: i64) -> DeadLetter {
        DeadLetter {
            id: DeadLetterId::default(),
            source: self.head.source.clone(),
            partition: format!("{UPSTREAM_PREFIX}{upstream}"),
            device: self.naming().fallback.into(),
            login: None,
            fault: Fault::TooLarge,
            arrival_ns: now_ns,
            stream: self.place.record.segment,
            offset: self.place.record.offset + self.frame_at as u64,
            bytes: self.frame.to_vec(),
        }
    }
}

/// The entry under the cursor, whose record the scanner holds.
pub(super) struct OpenEntry {
    pub head: Head,
    definition: Definition,
    pub shifts: Shifts,
    /// That of the last reading taken.
    pub last_seq: Option<u64>,
    /// The place after it.
    pub next: Place,
    /// The frames or rows that are left, as offsets in the record's payload.
    body: Range<usize>,
    /// The next sample in the first of them, and its index in the entry.
    sample: usize,
    index: u32,
    /// How many of the entry's repeats, dropped readings and alerts lie before it.
    repeats_passed: usize,
    dropped_passed: usize,
    alerts_passed: usize,
}

impl OpenEntry {
    pub fn new(head: Head, definition: Definition, body: Range<usize>, next: Place) -> OpenEntry {
        OpenEntry {
            head,
            definition,
            shifts: Shifts::default(),
            last_seq: None,
            next,
            body,
            sample: 0,
            index: 0,
            repeats_passed: 0,
            dropped_passed: 0,
            alerts_passed: 0,
        }
    }

    /// Offers what the lane has from `place` on, and moves it past what is taken. Returns whether one was declined.
    #[inline]
    pub fn offer(
        &mut self,
        lane: Lane,
        payload: &[u8],
        place: &mut Place,
        take: &mut impl FnMut(&StoredReading) -> bool,
    ) -> bool {
        let head = &self.head;
        let mut unit = self.definition.first_unit(&payload[self.body.clone()]);
        while let Some(frame) = &mut unit {
            while self.sample < frame.reading_count() {
                let number = self.index - self.repeats_passed as u32;
                // Its turn in the lane and, for an alert, its rule.
                let offered = if head.repeats.get(self.repeats_passed) == Some(&self.index) {
                    self.repeats_passed += 1;
                    None
                } else if lane == Lane::Alerts {
                    let alert = head
                        .alerts
                        .get(self.alerts_passed)
                        .filter(|(index, _)| *index == self.index);
                    let name = |rule: &u8| {
                        head.rules
                            .get(usize::from(*rule))
                            .map_or("", String::as_str)
                    };
                    alert.map(|(_, rule)| (self.alerts_passed as u32, Some(name(rule))))
                } else if head.dropped.get(self.dropped_passed) == Some(&self.index) {
                    self.dropped_passed += 1;
                    None
                } else {
                    Some((number - self.dropped_passed as u32, None))
                };
                // What lies before `place` was taken by an earlier reader.
                if let Some((_, rule)) = offered.filter(|(turn, _)| *turn >= place.passed) {
                    let (seq, reading) = (
                        head.first_seq.wrapping_add(number.into()),
                        frame.reading(self.sample),
                    );
                    let (frame, frame_at) = (frame.bytes(), self.body.start);
                    let alarm = rule.and_then(|rule| rule.split_once(STATE_MARK));
                    let mut stored = StoredReading {
                        shift_ns: 0,
                        seq,
                        reading,
                        rule: alarm.map(|(rule, _)| rule).or(rule),
                        state: alarm.map(|(_, state)| state),
                        head,
                        frame,
                        frame_at,
                        place: *place,
                    };
                    if !self.shifts.is_empty() {
                        stored.correct(&self.shifts);
                    }
                    if !take(&stored) {
                        return true;
                    }
                    self.last_seq = Some(seq);
                    place.passed += 1;
                }
                // The same reading may have raised another alert.
                if let Some((_, Some(_))) = offered {
                    self.alerts_passed += 1;
                    continue;
                }
                self.sample += 1;
                self.index += 1;
            }
            self.body.start += frame.bytes().len();
            self.sample = 0;
            let rest = &payload[self.body.clone()];
            if !frame.move_to_alike(rest) {
                unit = self.definition.first_unit(rest);
            }
        }
        false
    }
}

impl Selection {
    pub(super) fn picks(&self, stored: &StoredReading) -> bool {
        self.span_ns.contains(&stored.time_ns())
            && self.device.as_ref().is_none_or(|id| *id == stored.device())
    }
}
