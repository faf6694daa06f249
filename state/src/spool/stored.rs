//! The readings and alerts within one record.

use std::sync::Arc;

use edge_codec::{Fault, Format, Frame, Naming, Reading};

use super::entry::Readings;
use crate::letters::{Letter, LetterId};
use crate::position::{Place, StreamId};
use crate::settings::Lane;

/// A reading as the spool holds it.
pub struct Stored<'a> {
    pub seq: u64,
    pub reading: Reading<'a>,
    /// In the lane of alerts: the rule that raised this one.
    pub rule: Option<&'a str>,
    head: &'a Readings,
    frame: Frame<'a>,
    pub(super) place: Place,
}

impl Stored<'_> {
    pub fn gateway(&self) -> &str {
        &self.head.gateway
    }

    pub fn stream(&self) -> StreamId {
        self.head.stream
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
        self.head.arrival_ns.unwrap_or(0)
    }

    /// The dead letter for a reading that `upstream` cannot take.
    pub fn too_large_for(&self, upstream: &str, now_ns: i64) -> Letter {
        Letter {
            id: LetterId::default(),
            source: self.head.source.clone(),
            partition: format!("upstream {upstream}"),
            device: self.naming().fallback.into(),
            login: None,
            fault: Fault::TooLarge,
            arrival_ns: now_ns,
            stream: 0,
            offset: 0,
            bytes: self.frame.bytes().to_vec(),
        }
    }
}

/// The record under the cursor, whose payload the scanner holds.
pub(super) struct Current {
    pub head: Readings,
    format: Arc<Format>,
    pub end: u64,
    /// The next frame's offset in the payload, the next sample in that frame, and its index in the record.
    frame_at: usize,
    sample: usize,
    index: u32,
    /// How many of the record's repeats, withheld readings and alerts lie before it.
    repeats_passed: usize,
    withheld_passed: usize,
    alerts_passed: usize,
}

impl Current {
    /// The frames begin at `frame_at` of the payload, and the record ends at `end` of its segment.
    pub fn new(head: Readings, format: Arc<Format>, frame_at: usize, end: u64) -> Current {
        Current {
            head,
            format,
            end,
            frame_at,
            sample: 0,
            index: 0,
            repeats_passed: 0,
            withheld_passed: 0,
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
        take: &mut impl FnMut(&Stored) -> bool,
    ) -> bool {
        let head = &self.head;
        for bytes in self.format.frames(&payload[self.frame_at..]) {
            let Ok(Some(frame)) = self.format.open(bytes) else { break };
            while self.sample < frame.reading_count() {
                let number = self.index - self.repeats_passed as u32;
                let (seq, reading) = (head.first_seq.wrapping_add(number.into()), frame.reading(self.sample));
                // What lies before `place` was taken by an earlier reader.
                let mut give = |turn: u32, rule| {
                    let taken =
                        turn >= place.passed && take(&Stored { seq, reading, rule, head, frame, place: *place });
                    place.passed += u32::from(taken);
                    turn < place.passed
                };
                if head.repeats.get(self.repeats_passed) == Some(&self.index) {
                    self.repeats_passed += 1;
                } else if lane == Lane::Alerts {
                    while let Some((_, rule)) =
                        head.alerts.get(self.alerts_passed).filter(|(index, _)| *index == self.index)
                    {
                        if !give(
                            self.alerts_passed as u32,
                            Some(head.rules.get(usize::from(*rule)).map_or("", String::as_str)),
                        ) {
                            return true;
                        }
                        self.alerts_passed += 1;
                    }
                } else if head.withheld.get(self.withheld_passed) == Some(&self.index) {
                    self.withheld_passed += 1;
                } else if !give(number - self.withheld_passed as u32, None) {
                    return true;
                }
                self.sample += 1;
                self.index += 1;
            }
            self.frame_at += bytes.len();
            self.sample = 0;
        }
        false
    }
}
