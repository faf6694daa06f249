//! The spool: append-only segment files that hold every accepted reading until each upstream has it.
//!
//! [`Spool`] is the writing side, and belongs to the commit thread. A [`reader::Reader`] is the reading side, and
//! the [`DeliveryState`] is all that the two share.

pub(crate) mod accounts;
pub(crate) mod clock;
pub(crate) mod definitions;
pub(crate) mod delivery_state;
pub(crate) mod export;
pub(crate) mod lanes;
pub(crate) mod pending;
mod purpose;
pub(crate) mod reader;
pub(crate) mod recent;
pub(crate) mod replay;
mod rerouting;
pub(crate) mod resend;
mod routing;
mod seek;
pub(crate) mod stored;
pub(crate) mod verdict;
mod writer;

use std::collections::BTreeSet;
use std::sync::Arc;

use edge_codec::Definition;
use tracing::warn;

use self::definitions::Definitions;
use self::delivery_state::DeliveryState;
use self::lanes::{Lanes, Position};
use self::pending::{Addition, Pending};
use self::replay::Segments;
use self::rerouting::Rerouted;
use self::resend::Resend;
use self::routing::Reload;
use self::writer::{WithSummary, Writer};
use crate::dead_letters::letter::DeadLetter;
use crate::disk::folder::{Folder, Kind, Name};
use crate::error::Result;
use crate::format::change::ChangeView;
use crate::format::position::{Counts, Location};
use crate::format::summary::{Forgotten, Summary};
use crate::settings::{NOTICE_SOURCE, Settings};
use crate::stream_id::StreamId;

/// What a summary records beside the spool's own figures.
#[derive(Clone, Copy)]
pub(crate) struct Moment {
    pub running_ms: u64,
    pub forgotten: Forgotten,
}

/// Which upstreams a segment has to wait for.
#[derive(Clone, Copy)]
pub(crate) enum WaitFor {
    All,
    Required,
    None,
}

pub(crate) struct Spool {
    writer: Writer,
    pending: Pending,
    delivery: Arc<DeliveryState>,
    /// As of the last commit.
    counts: Counts,
    /// The running time of the last committed reading, or else of the start.
    last_accepted_ms: u64,
    /// Those of all configs of this run.
    sources: BTreeSet<String>,
    has_unsaved_routes: bool,
}

impl Spool {
    /// New records go after `end`.
    pub fn new(
        folder: &Folder,
        (segments, end): (Segments, Location),
        summary: Summary,
        definitions: Definitions,
        (gateway, stream): (&str, StreamId),
    ) -> Spool {
        let lanes = Lanes::new(
            segments.0.clone(),
            end,
            summary.counts.clone(),
            summary.positions,
        );
        Spool {
            writer: Writer::new(folder.clone(), segments.0, end),
            pending: Pending::new(gateway.into(), stream, summary.counts.clone()),
            delivery: Arc::new(DeliveryState::new(
                folder.clone(),
                definitions,
                (stream, summary.running_ms),
                lanes,
            )),
            counts: summary.counts,
            last_accepted_ms: summary.running_ms,
            sources: BTreeSet::new(),
            has_unsaved_routes: false,
        }
    }

    /// Says whether it has changed to whom a backlog is owed, which must then be saved at once.
    pub fn configure(&mut self, settings: &Settings) -> Result<bool> {
        let oldest = seek::start_of(&self.delivery, 0)?;
        for format in &settings.formats {
            self.delivery
                .definitions
                .add(Definition::Format(format.clone()));
        }
        self.writer
            .set_limits(settings.segment_bytes(), settings.spool_max_bytes);
        let accepted = self.pending.cut();
        let mut lanes = self.delivery.lanes();
        lanes.spool_max_bytes = settings.spool_max_bytes;
        let has_backlog = |position: &Position| {
            position
                .route
                .count_between(&position.cursor.counts, accepted)
                > 0
        };
        let had_backlog = lanes.positions.values().any(has_backlog);
        let reload = Reload {
            sources: &settings.sources,
            derived: &settings.derived,
            earlier_sources: &self.sources,
            accepted,
        };
        let Rerouted {
            has_changed,
            has_moved,
        } = lanes.set_upstreams(settings, &reload, &oldest);
        let must_save = (has_changed && had_backlog) || (has_moved && !lanes.segments.is_empty());
        lanes.positions_changed |= must_save;
        lanes.clock.max_wait = settings.max_clock_wait;
        self.has_unsaved_routes |= has_changed;
        self.sources.extend(settings.sources.iter().cloned());
        Ok(must_save)
    }

    /// Gives its key, or `None` if its upstream is gone. It must be saved at once.
    pub fn add_resend(&mut self, resend: &Resend, now_ms: u64) -> Option<String> {
        let (mut lanes, route) = (self.delivery.lanes(), resend.route(now_ms));
        lanes.positions.get(&resend.upstream)?;
        let key = route.key.clone();
        lanes
            .positions
            .insert(key.clone(), Position::new(route, resend.cursor.clone()));
        lanes.positions_changed = true;
        Some(key)
    }

    /// These may still give readings, although the config need not have them.
    pub fn expect_sources(&mut self, names: impl Iterator<Item = String>) {
        self.sources.extend(names);
    }

    pub fn delivery(&self) -> &Arc<DeliveryState> {
        &self.delivery
    }

    pub fn pending(&self) -> &Pending {
        &self.pending
    }

    /// The end of the last write.
    pub fn end(&self) -> Location {
        self.writer.end()
    }

    pub fn bytes(&self) -> u64 {
        self.writer.bytes()
    }

    pub fn summary_bytes(&self) -> u64 {
        self.writer.summary_bytes()
    }

    /// The part that a required upstream still needs.
    pub fn held_bytes(&self) -> u64 {
        let lanes = self.delivery.lanes();
        lanes.bytes_from(
            lanes
                .slowest(Position::holds_senders_back)
                .unwrap_or(lanes.end),
        )
    }

    pub fn is_empty(&self) -> bool {
        self.writer.segments().is_empty()
    }

    pub fn files(&self) -> impl Iterator<Item = (Name, u64)> {
        self.writer
            .segments()
            .iter()
            .map(|(&number, &size)| (Kind::Segment.numbered(number), size))
    }

    pub fn last_accepted_ms(&self) -> u64 {
        self.last_accepted_ms
    }

    pub fn has_unsaved_positions(&self) -> bool {
        self.delivery.lanes().positions_changed
    }

    pub fn has_waiting_letters(&self) -> bool {
        !self.delivery.lanes().letters.is_empty()
    }

    /// Readings that were too large for an upstream.
    pub fn take_waiting_letters(&mut self) -> Vec<DeadLetter> {
        let mut lanes = self.delivery.lanes();
        lanes.letter_bytes = 0;
        std::mem::take(&mut lanes.letters)
    }

    pub fn summary(
        &self,
        Moment {
            running_ms,
            forgotten,
        }: Moment,
    ) -> Summary {
        let positions = self.delivery.lanes().saved_positions();
        Summary {
            running_ms,
            counts: self.counts.clone(),
            positions,
            forgotten,
        }
    }

    pub fn add(&mut self, addition: Addition, now_ms: u64) {
        self.pending.add(addition, now_ms);
    }

    /// Makes all that is pending durable together with the changes, and shows it to readers. Gives how many
    /// readings that was.
    pub fn commit(&mut self, changes: &[ChangeView], moment: Moment) -> Result<u64> {
        let with_summary = match (self.has_unsaved_routes, self.has_unsaved_positions()) {
            (true, _) => WithSummary::Fsynced,
            (_, true) => WithSummary::Yes,
            _ => WithSummary::No,
        };
        self.write(Some(changes), with_summary, moment)?;
        self.writer.fsync()?;

        let readings = self.pending.readings();
        let (heads, definitions) = self.pending.finish();
        definitions
            .into_iter()
            .for_each(|definition| self.delivery.definitions.add(definition));
        self.counts.clone_from(self.pending.cut());
        self.last_accepted_ms = heads
            .last()
            .map_or(self.last_accepted_ms, |head| head.accepted_ms);
        let mut lanes = self.delivery.lanes();
        lanes.awaits_room = false;
        for head in heads
            .iter()
            .filter(|head| !head.dropped.is_empty() && head.source != NOTICE_SOURCE)
        {
            lanes.count_rule_drops(
                &head.source,
                head.readings_before,
                head.dropped.len() as u64,
            );
        }
        let first_ms = heads
            .first()
            .map_or(moment.running_ms, |head| head.accepted_ms);
        lanes.publish(self.writer.end(), &self.counts, first_ms);
        let slowest = lanes.slowest(|_| true);
        drop(lanes);
        self.writer.drop_cache_before(slowest.unwrap_or(self.end()));
        Ok(readings)
    }

    /// Appends a summary. Unless routes have changed it gets no fsync, since losing it only causes redelivery.
    pub fn write_positions(&mut self, moment: Moment) -> Result<()> {
        let with_summary = if self.has_unsaved_routes {
            WithSummary::Fsynced
        } else {
            WithSummary::Yes
        };
        self.write(None, with_summary, moment)?;
        self.delivery
            .lanes()
            .publish(self.writer.end(), &self.counts, moment.running_ms);
        Ok(())
    }

    /// With `changes`, the pending records are written too.
    fn write(
        &mut self,
        changes: Option<&[ChangeView]>,
        with_summary: WithSummary,
        moment: Moment,
    ) -> Result<()> {
        let (delivery, counts) = (&self.delivery, &self.counts);
        let mut saves_positions = false;
        let summary = || {
            let mut lanes = delivery.lanes();
            saves_positions = std::mem::take(&mut lanes.positions_changed);
            let Moment {
                running_ms,
                forgotten,
            } = moment;
            Summary {
                running_ms,
                counts: counts.clone(),
                positions: lanes.saved_positions(),
                forgotten,
            }
        };
        let writer = &mut self.writer;
        let write = |records: &mut [u8], needed: &[Definition]| {
            writer.write(records, needed, with_summary, summary)
        };
        let written = match changes {
            Some(changes) => self.pending.write_with(changes, write),
            None => write(&mut [], &[]),
        };
        match written {
            Ok(()) => self.has_unsaved_routes = false,
            Err(_) => self.delivery.lanes().positions_changed |= saves_positions,
        }
        written
    }

    pub fn fsync(&mut self) -> Result<()> {
        self.writer.fsync()
    }

    /// Gives back the room that was taken ahead of the end.
    pub fn trim(&mut self) {
        self.writer.trim();
    }

    /// Makes the next write begin a new segment.
    pub fn seal(&mut self) -> Result<()> {
        self.writer.seal()
    }

    /// The segments, oldest first, that these upstreams are past.
    pub fn passed_segments(&self, wait_for: WaitFor) -> Vec<u64> {
        let lanes = self.delivery.lanes();
        let slowest = match wait_for {
            WaitFor::All => lanes.slowest(|_| true),
            WaitFor::Required => lanes.slowest(Position::holds_senders_back),
            WaitFor::None => None,
        };
        // After a failed write a segment may be longer than readers know.
        let end = |segment: u64| Location {
            segment,
            offset: lanes.segments.get(&segment).copied().unwrap_or(0),
        };
        let is_passed = |segment: &u64| slowest.is_none_or(|slowest| end(*segment) <= slowest);
        self.writer
            .segments()
            .keys()
            .copied()
            .take_while(is_passed)
            .collect()
    }

    /// Moves every upstream past this segment, and counts what it never got as dropped.
    pub fn skip_past(&mut self, segment: u64) -> Result<()> {
        let after = seek::start_of(&self.delivery, segment + 1)?;
        self.delivery.lanes().skip_to(&after);
        Ok(())
    }

    /// Says whether it is gone. A failure is logged.
    pub fn remove_segment(&mut self, number: u64) -> bool {
        let removed = self
            .writer
            .remove(number)
            .inspect_err(|error| warn!("cannot delete {error}"))
            .is_ok();
        if removed {
            self.delivery.lanes().segments.remove(&number);
        }
        removed
    }

    /// To be set before looking for room, or progress between the look and the wait would wake nobody.
    pub fn set_awaits_room(&mut self, awaits: bool) {
        let mut lanes = self.delivery.lanes();
        if !std::mem::replace(&mut lanes.awaits_room, awaits) && awaits {
            lanes.wake_those_far_behind();
        }
    }
}
