//! Which segments may be deleted, and when.

use tracing::warn;

use crate::error::Result;
use crate::position::Location;
use crate::recovery;
use crate::settings::WhenFull;
use crate::store::Store;

impl Store {
    /// The segments, oldest first, that every upstream is past, or every one that `counts`.
    fn passed_segments(&self, counts: impl Fn(bool) -> bool) -> Vec<u64> {
        let books = self.ledger.books();
        let lanes = books.lanes.values().filter(|lane| counts(lane.upstream.required));
        let slowest = lanes.map(|lane| lane.cursor.place.record).min();
        // After a failed write a segment may be longer than readers know.
        let end = |segment: u64| Location { segment, offset: books.segments.get(&segment).copied().unwrap_or(0) };
        self.spool
            .segments
            .keys()
            .copied()
            .take_while(|&segment| slowest.is_none_or(|slowest| end(segment) <= slowest))
            .collect()
    }

    /// Deletes the segments that neither an upstream nor a restart needs.
    pub(crate) fn remove_spent_segments(&mut self) -> Result<()> {
        let mut spent = self.passed_segments(|_| true);
        spent.retain(|&number| number < self.checkpoints.replay_from.segment.min(self.spool.end.segment));
        if !spent.is_empty() {
            self.fsync_positions()?;
        }
        spent.into_iter().for_each(|number| _ = self.remove_segment(number));
        Ok(())
    }

    fn remove_segment(&mut self, number: u64) -> bool {
        let removed = self.spool.remove(number).inspect_err(|error| warn!("cannot delete {error}")).is_ok();
        if removed {
            self.ledger.books().segments.remove(&number);
        }
        removed
    }

    /// Frees `bytes` of the spool without waiting for a checkpoint. Nothing may be pending.
    pub(crate) fn make_room(&mut self, bytes: u64) -> Result<bool> {
        self.await_room();
        let holds_back = self.settings.when_full == WhenFull::Block;
        for number in self.passed_segments(|required| required && holds_back) {
            if number >= self.dedup.sealed_through.segment {
                // If this fails, the price is a shorter horizon after a restart.
                let _ = self.dedup.seal(self.spool.end, self.now_ms);
            }
            self.purge_letters();
            if number >= self.spool.end.segment {
                // The next segment's summary takes over the positions.
                self.spool.seal()?;
            }
            let after = recovery::start_of(&self.ledger, number + 1)?;
            self.ledger.books().skip_to(&after);
            self.fsync_positions()?;
            self.remove_segment(number);
            if !self.lacks_room(bytes) {
                self.ledger.books().awaits_room = false;
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// For a disk that is full before the spool is. Says whether anything was freed.
    pub(crate) fn free_disk_space(&mut self) -> bool {
        self.await_room();
        self.dedup.clean_up(self.now_ms);
        // Even the newest segment may go: the write that is retried begins the next with the positions.
        if self.passed_segments(|_| true).into_iter().fold(false, |freed, number| self.remove_segment(number) | freed) {
            return true;
        }
        // If what was given up last time made no room, someone else takes it, and giving up more would not help.
        let holds_back = self.settings.when_full == WhenFull::Block;
        let expendable = self.passed_segments(|required| required && holds_back).first().copied();
        let Some(number) = expendable.filter(|_| self.last_sacrifice.is_none_or(|end| end < self.spool.end)) else {
            return false;
        };
        let Ok(after) = recovery::start_of(&self.ledger, number + 1) else { return false };
        self.ledger.books().skip_to(&after);
        self.last_sacrifice = Some(self.spool.end);
        self.remove_segment(number)
    }

    /// Set before looking for room, or progress between the look and the wait would wake nobody.
    fn await_room(&self) {
        let mut books = self.ledger.books();
        if !std::mem::replace(&mut books.awaits_room, true) {
            books.wake_those_far_behind();
        }
    }
}
