//! The commit path: make room for a chunk, dedup it, add it to the next commit, then write and fsync that commit.

use super::Store;
use crate::error::Result;
use crate::format::change::REPLAY_OWNER;
use crate::intake::chunk::Chunk;
use crate::keyed::owner::Owner;
use crate::settings::DedupMode;

const MAX_COMMIT_BYTES: u64 = 1 << 20;
/// Changes to the keyed state share one record with all readings that may have caused them. This bounds that record,
/// and so what one damaged byte costs.
const MAX_ATOMIC_BYTES: u64 = 256 << 10;
/// Room for record headers, positions and the rounding of files to blocks.
const SLACK_BYTES: u64 = 24 << 10;
/// What a rule may add for one reading: an alert's mark, and an entry of the keyed state.
const RULE_BYTES_A_READING: u64 = 64;
/// A long replay has its letters purged after this many ranges, which bounds their memory.
const MAX_RETIRED_RANGES: usize = 20_000;

#[derive(Debug, PartialEq)]
pub enum Admission {
    /// Final once the next commit has succeeded.
    Taken { accepted: u64, duplicates: u64 },
    /// Commit, then offer the chunk again.
    CommitFirst,
    /// Offer the chunk again once an upstream has made progress.
    Full,
}

impl Store {
    pub fn admit(&mut self, chunk: &Chunk) -> Result<Admission> {
        let letter_bytes = self.letters.pending_bytes();
        let max_letter_bytes = MAX_COMMIT_BYTES.min(self.letters.file_bytes());
        if letter_bytes > 0 && letter_bytes + chunk.rejected_bytes as u64 > max_letter_bytes {
            return Ok(Admission::CommitFirst);
        }
        if let Some(refusal) = self.prepare_for(chunk)? {
            return Ok(refusal);
        }
        let same_record = self.keyed.has_staged();
        let mut verdicts = std::mem::take(&mut self.verdicts);
        verdicts.clear();
        // Only a program written for release 0.1.0 submits a notice.
        if chunk.notice.is_some() {
            self.add_emitted(chunk, same_record);
        } else {
            self.dedup
                .find_repeats(&chunk.keys, self.now_ms, &mut verdicts.repeats);
            // A row that the agent has made is new whatever its time, as after a step of the clock.
            if chunk.origin().is_none() {
                verdicts.repeats.clear();
            }
            self.add_readings(None, chunk, &mut verdicts, same_record);
        }
        self.verdicts = verdicts;
        if let Some(old) = &chunk.renamed_from {
            self.keyed
                .stage_move(&Owner::source(old).0, &Owner::source(chunk.source()).0);
        }
        // In this mode a replayed reading is also turned away for being old, so it may be no repeat at all.
        let undecided = if self.settings.dedup_mode == DedupMode::Newest {
            &self.verdicts.repeats[..]
        } else {
            &[]
        };
        chunk
            .changes(undecided)
            .iter()
            .for_each(|change| self.keyed.stage_change(change));
        self.letters.add_rejections(chunk);
        let duplicates = self.verdicts.repeats.len() as u64;
        let accepted = if chunk.notice.is_some() {
            0
        } else {
            chunk.readings() - duplicates
        };
        Ok(Admission::Taken {
            accepted,
            duplicates,
        })
    }

    /// Makes room in the spool and among the recent keys, or says why it cannot.
    fn prepare_for(&mut self, chunk: &Chunk) -> Result<Option<Admission>> {
        // Up to three bytes list each repeated sample of a frame that is kept.
        let frame_bytes = chunk.frame_bytes as u64 + 3 * (chunk.readings() - chunk.frames());
        let rules = self
            .processor
            .as_ref()
            .map_or(0, |processor| processor.rule_names().len() as u64);
        let rule_bytes = (rules * (RULE_BYTES_A_READING * chunk.readings() + 130))
            .min(self.settings.spool_max_bytes / 8);
        let derived_bytes = self.derived.room_for(chunk, self.settings.spool_max_bytes);
        let bytes = frame_bytes + rule_bytes + derived_bytes + 8 * chunk.retires.len() as u64;
        let wants_seal = self.dedup.wants_seal(self.now_ms);
        if wants_seal && self.has_pending_records() {
            return Ok(Some(Admission::CommitFirst));
        }
        let refusal = self.reserve(bytes, chunk.definition().as_bytes().len() as u64)?;
        if wants_seal && refusal.is_none() {
            // A failure is logged and costs only horizon.
            let _ = self.dedup.seal(self.spool.end(), self.now_ms);
        }
        Ok(refusal)
    }

    /// `None` if the next commit has room for these bytes.
    pub(super) fn reserve(
        &mut self,
        bytes: u64,
        definition_bytes: u64,
    ) -> Result<Option<Admission>> {
        let (pending, staged_bytes) = (self.spool.pending(), self.keyed.staged_bytes());
        let pending_bytes = pending.bytes() + staged_bytes;
        let wanted = bytes + definition_bytes + self.spool.summary_bytes() + SLACK_BYTES;
        let lacks_room = self.lacks_room(pending_bytes + wanted);
        let max_commit_bytes =
            MAX_COMMIT_BYTES.min(self.settings.segment_bytes().saturating_sub(SLACK_BYTES));
        let is_full = pending_bytes + bytes > max_commit_bytes
            || (self.keyed.has_staged()
                && pending.open_record_bytes() + staged_bytes >= MAX_ATOMIC_BYTES);
        if self.has_pending_records() && (lacks_room || is_full) {
            return Ok(Some(Admission::CommitFirst));
        }
        Ok((lacks_room && !self.make_room(wanted)?).then_some(Admission::Full))
    }

    pub(crate) fn pending_bytes(&self) -> u64 {
        self.spool.pending().bytes() + self.keyed.staged_bytes()
    }

    pub(crate) fn pending_readings(&self) -> u64 {
        self.spool.pending().readings()
    }

    pub(super) fn has_pending_records(&self) -> bool {
        !self.spool.pending().is_empty() || self.keyed.has_staged()
    }

    /// Whether a commit would write anything.
    pub fn has_pending(&self) -> bool {
        self.has_pending_records() || self.letters.pending_bytes() > 0
    }

    /// Makes all admitted chunks durable. After [`Error::Io`](crate::Error::Io) they stay pending, dedup marks
    /// and all, so nothing more may be confirmed until a later call succeeds.
    pub fn commit(&mut self) -> Result<()> {
        match self.write_pending() {
            Err(error) if error.is_disk_full() && self.free_disk_space() => self.write_pending(),
            outcome => outcome,
        }
    }

    fn write_pending(&mut self) -> Result<()> {
        self.commit_letters()?;
        if !self.has_pending_records() {
            return Ok(());
        }
        let bytes = self.pending_bytes();
        let changes = self.keyed.staged();
        let retires = changes.iter().any(|change| change.owner == REPLAY_OWNER);
        let readings = self.spool.commit(&changes, self.moment())?;
        self.has_current_segment = true;
        self.committed_bytes += bytes;
        self.has_pending_alarm = false;
        self.derived.note_committed();
        let has_changes = self.keyed.has_staged();
        self.keyed.commit(self.spool.end().segment);
        if has_changes {
            self.snapshot_reserve.hold(self.keyed.bytes());
        }
        self.checkpoints.note_change(readings, bytes, self.now_ms);
        if retires && self.keyed.count(REPLAY_OWNER) > MAX_RETIRED_RANGES {
            self.purge_retired_letters();
        }
        Ok(())
    }

    /// A reading that was too large must be a dead letter before any position past it is saved.
    pub(super) fn commit_letters(&mut self) -> Result<()> {
        if self.letters.pending_bytes() < MAX_COMMIT_BYTES {
            self.spool
                .take_waiting_letters()
                .into_iter()
                .for_each(|letter| self.letters.add(letter));
        }
        self.letters.commit()
    }
}
