//! Corrections for readings that got their time from the gateway's clock before it was set.
//!
//! A reading must have one content under its identity. So a correction leaves out all that a forwarder has claimed for
//! sending, and forwarders can claim nothing from when it is drawn up until it is durable.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::format::head::Head;
use crate::keyed::table::KeyedState;

pub(crate) const CLOCK_OWNER: &str = "clock";

/// A step forward of a clock that was not to be trusted.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ClockStep {
    /// The times that it had shown until then.
    pub span_ns: RangeInclusive<i64>,
    pub step_ns: i64,
}

impl ClockStep {
    pub fn new(span_ns: RangeInclusive<i64>, step_ns: i64) -> ClockStep {
        ClockStep { span_ns, step_ns }
    }
}

/// An entry of the keyed state.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Correction {
    pub stream: [u8; 8],
    pub span_ns: RangeInclusive<i64>,
    pub step_ns: i64,
    /// By source, the last `seq` that it leaves alone.
    pub sent: BTreeMap<String, u64>,
    /// The same for all sources, since a savepoint has them as they were.
    pub saved: u64,
    /// The last segment of the runs before its own.
    pub earlier_segment: u64,
}

impl Correction {
    pub fn all_in(keyed: &KeyedState) -> Arc<[Correction]> {
        let stored = keyed.committed(CLOCK_OWNER);
        stored
            .filter_map(|(_, value)| postcard::from_bytes(value).ok())
            .collect()
    }
}

/// The corrections that bear on one entry.
#[derive(Default)]
pub(super) struct Shifts(Vec<(RangeInclusive<i64>, u64, i64)>);

impl Shifts {
    pub fn of(head: &Head, corrections: &[Correction]) -> Shifts {
        let own = corrections
            .iter()
            .filter(|it| it.stream == head.stream && head.uses_clock());
        let shift = |it: &Correction| {
            (
                it.span_ns.clone(),
                it.saved
                    .max(it.sent.get(&head.source).copied().unwrap_or(0)),
                it.step_ns,
            )
        };
        Shifts(own.map(shift).collect())
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What is to be added to a time that the clock gave this reading.
    pub fn of_reading(&self, seq: u64, time_ns: i64) -> i64 {
        let apply = self
            .0
            .iter()
            .filter(|(span, sent, _)| seq > *sent && span.contains(&time_ns));
        apply.fold(0, |sum, (.., step_ns)| sum.saturating_add(*step_ns))
    }
}

#[derive(Default)]
pub(crate) struct Clock {
    pub corrections: Arc<[Correction]>,
    /// Rises when one is drawn up and when that is settled, so it is odd in between.
    pub epoch: u64,
    /// By source, the last `seq` of this run with a time from the clock that was claimed.
    pub sent: BTreeMap<String, u64>,
    /// The last `seq` of this run that is in a savepoint.
    pub saved: u64,
    pub is_unset: bool,
    pub max_wait: Duration,
    /// An upstream has begun to wait in this run, and one has waited for as long as it may.
    pub is_awaited: bool,
    pub is_given_up: bool,
}

impl Clock {
    /// Takes note of what is about to be sent, unless the corrections have changed since it was read.
    pub fn claim(&mut self, epoch: u64, taken: &mut BTreeMap<String, u64>) -> bool {
        let is_current = taken.is_empty() || (epoch == self.epoch && epoch.is_multiple_of(2));
        for (source, seq) in std::mem::take(taken).into_iter().filter(|_| is_current) {
            let sent = self.sent.entry(source).or_default();
            *sent = seq.max(*sent);
        }
        is_current
    }

    pub fn is_worth_waiting_for(&self) -> bool {
        self.is_unset && !self.is_given_up && !self.max_wait.is_zero()
    }
}
