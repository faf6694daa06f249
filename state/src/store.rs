//! The commit path: dedup a chunk, add it to the next commit, write and fsync that commit.

use std::sync::Arc;
use std::time::Duration;

use crate::dedup::{Dedup, DeviceList};
use crate::error::Result;
use crate::folder::Folder;
use crate::intake::Chunk;
use crate::judge::{Judge, Ruling, Verdicts};
use crate::ledger::Ledger;
use crate::letters::{LetterId, Letters};
use crate::position::{FileMark, Location};
use crate::record;
use crate::recovery::{self, Recovered};
use crate::settings::{NOTICE_SOURCE, Settings};
use crate::spool::entry::{Entry, Summary};
use crate::spool::pending::Pending;
use crate::spool::writer::Writer;
use crate::upkeep::Checkpoints;

const MAX_COMMIT_BYTES: u64 = 1 << 20;
/// Room for record headers, positions and the rounding of files to blocks.
const SLACK_BYTES: u64 = 24 << 10;

#[derive(Debug, PartialEq)]
pub enum Admission {
    /// Final once the next commit has succeeded.
    Taken { accepted: u64, duplicates: u64 },
    /// Commit, then offer the chunk again.
    CommitFirst,
    /// Offer the chunk again once an upstream has made progress.
    Full,
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Vitals {
    pub spool_bytes: u64,
    pub spool_max_bytes: u64,
    /// The part of the spool that a required upstream still needs.
    pub held_bytes: u64,
    pub dedup_bytes: u64,
    pub dedup_reach: Duration,
    pub devices: usize,
    /// The uptime at the last completed checkpoint, and whether anything has been committed since.
    pub checkpointed_at: Duration,
    pub awaits_checkpoint: bool,
    pub dead_letter_bytes: u64,
    pub dead_letters_evicted: u64,
}

/// The one writer of a data folder. It reads no clock: [`Store::tick`] tells it the time.
pub struct Store {
    pub(crate) settings: Settings,
    pub(crate) ledger: Arc<Ledger>,
    /// As of the last commit. Positions are the ledger's, and amnesia is dedup's.
    pub(crate) summary: Summary,
    pub(crate) dedup: Dedup,
    pub(crate) spool: Writer,
    pub(crate) letters: Letters,
    pub(crate) checkpoints: Checkpoints,
    pub(crate) pending: Pending,
    pub(crate) now_ms: u64,
    /// The spool's end when undelivered readings were last given up for a full disk.
    pub(crate) last_sacrifice: Option<Location>,
    verdicts: Verdicts,
    judge: Option<Box<dyn Judge>>,
}

impl Store {
    /// Recovers the folder. `random` names this run's stream, and must differ between runs.
    pub fn open(folder: &Folder, settings: Settings, random: u64) -> Result<Store> {
        // The stream goes upstream; the seed of the hash tables should not.
        let seed = xxhash_rust::xxh3::xxh3_64(&random.to_le_bytes());
        let Recovered { ledger, summary, dedup, letters, checkpoints } = recovery::recover(folder, &settings, seed)?;
        let books = ledger.books();
        let spool = Writer::new(folder.clone(), books.segments.clone(), books.end);
        drop(books);
        let mut store = Store {
            pending: Pending::new(settings.gateway.clone(), random.into(), summary.tally.clone()),
            now_ms: ledger.base_ms,
            settings: settings.clone(),
            ledger,
            summary,
            dedup,
            spool,
            letters,
            checkpoints,
            last_sacrifice: None,
            verdicts: Verdicts::default(),
            judge: None,
        };
        store.configure(settings)?;
        store.purge_letters();
        Ok(store)
    }

    /// Applies new settings, all or none.
    pub fn configure(&mut self, settings: Settings) -> Result<()> {
        let oldest = recovery::start_of(&self.ledger, 0)?;
        let mut books = self.ledger.books();
        books.set_upstreams(&settings.upstreams, &settings.sources, &oldest);
        books.spool_max_bytes = settings.spool_max_bytes;
        books.formats.extend(settings.formats.iter().map(|format| (format.id(), format.clone())));
        self.dedup.configure(&settings);
        self.letters.configure(&settings);
        self.settings = settings;
        Ok(())
    }

    pub fn ledger(&self) -> &Arc<Ledger> {
        &self.ledger
    }

    /// `uptime` is the time since [`Store::open`], by a monotonic clock.
    pub fn tick(&mut self, uptime: Duration) {
        self.now_ms = self.ledger.base_ms.saturating_add(uptime.as_millis() as u64);
    }

    pub fn admit(&mut self, chunk: &Chunk) -> Result<Admission> {
        let source = &chunk.origin.source;
        // Up to three bytes list each repeated sample of a frame that is kept.
        let size =
            (chunk.frame_bytes + 3 * (chunk.sightings.all.len() - chunk.spans.len()) + 8 * chunk.retires.len()) as u64;
        // Each rule may mark each reading with up to four bytes.
        let marks =
            self.judge.as_ref().map_or(0, |judge| judge.rule_names().len() as u64 * (4 * chunk.readings() + 130));
        let size = size + marks.min(self.settings.spool_max_bytes / 8);
        let wanted = size + source.format.text().len() as u64 + self.spool.summary_bytes + SLACK_BYTES;
        let lacks_room = self.lacks_room(self.pending.bytes() + wanted);
        let wants_seal = self.dedup.wants_seal(self.now_ms);
        let max_commit_bytes = MAX_COMMIT_BYTES.min(self.settings.segment_bytes().saturating_sub(SLACK_BYTES));
        let letter_bytes = self.letters.pending_bytes();
        if (!self.pending.is_empty() && (lacks_room || wants_seal || self.pending.bytes() + size > max_commit_bytes))
            || (letter_bytes > 0
                && letter_bytes + chunk.rejected_bytes as u64 > MAX_COMMIT_BYTES.min(self.letters.file_bytes()))
        {
            return Ok(Admission::CommitFirst);
        }
        if lacks_room && !self.make_room(wanted)? {
            return Ok(Admission::Full);
        }
        if wants_seal {
            // A failure is logged and costs only horizon.
            let _ = self.dedup.seal(self.spool.end, self.now_ms);
        }
        self.verdicts.clear();
        if chunk.notice.is_some() {
            self.verdicts.rulings.push((0, Ruling { withhold: true, alerts: 1 }));
            self.pending.add(chunk, &self.verdicts, chunk.notice.as_slice(), self.now_ms);
            return Ok(Admission::Taken { accepted: 0, duplicates: 0 });
        }
        self.dedup.judge(&chunk.sightings, self.now_ms, &mut self.verdicts.repeats);
        if let Some(judge) = &mut self.judge {
            self.verdicts.rule(&mut **judge, chunk, self.pending.next_identity(), self.now_ms);
        }
        let rule_names = self.judge.as_ref().map_or(&[][..], |judge| judge.rule_names());
        self.pending.add(chunk, &self.verdicts, rule_names, self.now_ms);
        self.letters.add_rejections(chunk);
        let duplicates = self.verdicts.repeats.len() as u64;
        Ok(Admission::Taken { accepted: chunk.readings() - duplicates, duplicates })
    }

    /// From now on new readings go before this judge.
    pub fn set_judge(&mut self, judge: Option<Box<dyn Judge>>) {
        self.judge = judge;
    }

    pub(crate) fn lacks_room(&self, bytes: u64) -> bool {
        !self.spool.segments.is_empty() && self.spool.bytes() + bytes > self.settings.spool_max_bytes
    }

    /// Whether a commit would write anything.
    pub fn has_pending(&self) -> bool {
        !self.pending.is_empty() || self.letters.pending_bytes() > 0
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
        if self.pending.is_empty() {
            return Ok(());
        }
        self.pending.close_record();
        let mut records = std::mem::take(&mut self.pending.records);
        let changed = self.ledger.books().positions_changed;
        let written = self.write(&mut records, changed);
        self.pending.records = records;
        written?;
        self.spool.fsync()?;

        let first_ms = self.pending.heads.first().map_or(self.now_ms, |head| head.accepted_ms);
        let readings = self.pending.heads.iter().map(|head| u64::from(head.count)).sum();
        for head in &self.pending.heads {
            self.summary.apply(head);
            self.letters.retired.extend(&head.retires);
        }
        self.checkpoints.note_commit(readings, self.pending.bytes());
        self.checkpoints.dirty_since_ms.get_or_insert(self.now_ms);
        let mut books = self.ledger.books();
        books.awaits_room = false;
        for head in self.pending.heads.iter().filter(|head| head.source != NOTICE_SOURCE) {
            books.withhold(&head.source, head.withheld.len() as u64);
        }
        books.formats.extend(self.pending.formats.iter().map(|format| (format.id(), format.clone())));
        books.publish(self.spool.end, &self.summary.tally, first_ms);
        self.pending.clear();
        Ok(())
    }

    /// A reading that was too large must be a dead letter before any position past it is saved.
    pub(crate) fn commit_letters(&mut self) -> Result<()> {
        if self.letters.pending_bytes() < MAX_COMMIT_BYTES {
            let given_up = std::mem::take(&mut self.ledger.books().letters);
            given_up.into_iter().for_each(|letter| self.letters.add(letter));
        }
        self.letters.commit()
    }

    /// Appends records without an fsync, after the upstreams' positions if `with_positions`.
    pub(crate) fn write(&mut self, records: &mut [u8], with_positions: bool) -> Result<()> {
        let mut books = self.ledger.books();
        let (positions, mut saved) = (books.positions(), Vec::new());
        books.positions_changed &= !with_positions;
        drop(books);
        if with_positions {
            let entry = Entry::Positions {
                running_ms: self.now_ms,
                tally: self.summary.tally.clone(),
                positions: positions.clone(),
            };
            record::append(&mut saved, &entry, &[]);
        }
        let summary =
            || Summary { running_ms: self.now_ms, positions, amnesia: self.dedup.amnesia, ..self.summary.clone() };
        let written =
            self.spool.write(&mut [&mut saved, records], &self.pending.formats, self.settings.segment_bytes(), summary);
        written.inspect_err(|_| self.ledger.books().positions_changed |= with_positions)
    }

    pub(crate) fn full_summary(&self) -> Summary {
        let positions = self.ledger.books().positions();
        Summary { running_ms: self.now_ms, positions, amnesia: self.dedup.amnesia, ..self.summary.clone() }
    }

    /// How far a source has read its files, as of the last commit.
    pub fn file_marks(&self, source: &str) -> Vec<FileMark> {
        self.summary.file_marks.iter().filter(|((name, _), _)| name == source).map(|(_, mark)| mark.clone()).collect()
    }

    /// The marks that came with [`Chunk::silence`].
    pub fn silence_marks(&self) -> Vec<FileMark> {
        self.file_marks(NOTICE_SOURCE)
    }

    /// Whether any device may have last been heard within these running times. Much quicker than [`Store::devices`].
    pub fn any_last_heard(&self, between_ms: std::ops::RangeInclusive<u64>) -> bool {
        self.dedup.devices.any_last_heard(between_ms)
    }

    /// A quick copy of the device table, to be gone through on another thread.
    pub fn devices(&self) -> DeviceList {
        self.dedup.devices.list(self.now_ms)
    }

    /// Takes replayed letters out of the dead-letter files, and gives those that could not be taken out yet.
    pub fn purge_letters(&mut self) -> Vec<LetterId> {
        if let Err(error) = self.letters.purge() {
            tracing::warn!("cannot remove replayed dead letters: {error}");
        }
        self.letters.retired.iter().copied().collect()
    }

    pub fn vitals(&self) -> Vitals {
        let books = self.ledger.books();
        let required = books.lanes.values().filter(|lane| lane.upstream.required);
        let from = required.map(|lane| lane.cursor.place.record).min().unwrap_or(books.end);
        let checkpointed_ms = self.checkpoints.last_ms.saturating_sub(self.ledger.base_ms);
        Vitals {
            spool_bytes: self.spool.bytes(),
            spool_max_bytes: self.settings.spool_max_bytes,
            held_bytes: books.bytes_from(from),
            dedup_bytes: self.dedup.history_bytes(),
            dedup_reach: Duration::from_millis(self.dedup.reach_ms(self.now_ms)),
            devices: self.dedup.devices.count(),
            checkpointed_at: Duration::from_millis(checkpointed_ms),
            awaits_checkpoint: self.checkpoints.is_behind(),
            dead_letter_bytes: self.letters.bytes(),
            dead_letters_evicted: self.letters.evicted,
        }
    }
}
