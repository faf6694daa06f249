//! The spool's segments, and the end that is written to.

use std::collections::{BTreeMap, HashSet};
use std::num::NonZeroU64;

use edge_codec::Definition;

use crate::disk::folder::{Folder, Kind};
use crate::disk::interface::in_blocks;
use crate::error::Result;
use crate::format::appender::{Appender, MAX_FILL_BYTES};
use crate::format::position::Location;
use crate::format::summary::Summary;
use crate::format::{entry, record, version};

/// After a larger write, zeros would cost the flash more than they save.
const MAX_SMALL_WRITE_BYTES: usize = 16 << 10;
/// The kernel's largest pages of cache, which it drops only whole.
const CACHE_STEP_BYTES: u64 = 2 << 20;

/// Whether a write begins with a summary, in a segment that has one already.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WithSummary {
    No,
    Yes,
    /// It says to whom the records are owed, so no power cut may keep them without it.
    Fsynced,
}

pub(crate) struct Writer {
    folder: Folder,
    /// Sizes by number.
    segments: BTreeMap<u64, u64>,
    max_segment_bytes: u64,
    max_bytes: u64,
    active: Option<Active>,
    next_number: u64,
    end: Location,
    /// The size of the last summary, which the next segment will need again.
    summary_bytes: u64,
    /// What segments declare from now on. It only grows, so that rare features do not begin a segment each time.
    features: Vec<&'static str>,
    /// What lies before this has been dropped from the page cache.
    cached_from: Location,
}

struct Active {
    file: Appender,
    /// The ids of those in this segment. `None` until its summary is written.
    definitions: Option<HashSet<[u8; 8]>>,
}

fn append_record(out: &mut Vec<u8>, append_entry: impl FnOnce(&mut Vec<u8>)) {
    let start = record::begin(out);
    append_entry(out);
    record::finish(out, start);
}

impl Writer {
    /// Segments of earlier runs are never written to again.
    pub fn new(folder: Folder, segments: BTreeMap<u64, u64>, end: Location) -> Writer {
        Writer {
            folder,
            segments,
            max_segment_bytes: u64::MAX,
            max_bytes: 0,
            active: None,
            next_number: end.segment + 1,
            end,
            summary_bytes: 0,
            features: Vec::new(),
            cached_from: Location::default(),
        }
    }

    pub fn set_limits(&mut self, max_segment_bytes: u64, max_bytes: u64) {
        (self.max_segment_bytes, self.max_bytes) = (max_segment_bytes, max_bytes);
    }

    pub fn segments(&self) -> &BTreeMap<u64, u64> {
        &self.segments
    }

    /// The end of the last write.
    pub fn end(&self) -> Location {
        self.end
    }

    pub fn summary_bytes(&self) -> u64 {
        self.summary_bytes
    }

    pub fn bytes(&self) -> u64 {
        self.segments.values().map(|&size| in_blocks(size)).sum()
    }

    /// Makes the next write begin a new segment.
    pub fn seal(&mut self) -> Result<()> {
        self.trim();
        self.fsync()?;
        self.active = None;
        Ok(())
    }

    pub fn trim(&mut self) {
        self.active.iter_mut().for_each(|active| active.file.trim());
    }

    /// Appends records, and before them what the segment lacks to be read alone.
    /// `summary` gives the state before these records.
    pub fn write(
        &mut self,
        records: &mut [u8],
        definitions: &[Definition],
        with_summary: WithSummary,
        summary: impl FnOnce() -> Summary,
    ) -> Result<()> {
        self.seal_if_unfit(records.len() as u64, definitions)?;
        let active = match &mut self.active {
            Some(active) => active,
            None => {
                let file =
                    Appender::create(&self.folder, Kind::Segment.numbered(self.next_number))?;
                self.next_number += 1;
                self.segments.insert(file.name.number, file.size);
                self.active.insert(Active {
                    file,
                    definitions: None,
                })
            }
        };
        let number = active.file.name.number;

        let mut preamble = Vec::new();
        if active.definitions.is_none() && !self.features.is_empty() {
            append_record(&mut preamble, |out| {
                entry::append_features(out, &self.features)
            });
        }
        if active.definitions.is_none() || with_summary != WithSummary::No {
            append_record(&mut preamble, |out| entry::append_summary(out, &summary()));
            self.summary_bytes = preamble.len() as u64;
        }
        let is_known = |id| {
            active
                .definitions
                .as_ref()
                .is_some_and(|known| known.contains(&id))
        };
        let missing: Vec<_> = definitions
            .iter()
            .filter(|definition| !is_known(definition.id()))
            .collect();
        for definition in &missing {
            append_record(&mut preamble, |out| {
                entry::append_definition(out, definition)
            });
        }

        let mut written = active.file.write(&self.folder, &mut preamble);
        if written.is_ok() {
            active
                .definitions
                .get_or_insert_default()
                .extend(missing.iter().map(|definition| definition.id()));
            self.segments.insert(number, active.file.size);
            // A power cut may keep any part of a write, and frames are of no use without their format.
            if !missing.is_empty() || with_summary == WithSummary::Fsynced {
                active.file.fsync(&self.folder)?;
            }
            written = active.file.write(&self.folder, records);
        }
        if let Err(error) = written {
            // The fault may lie in this file, so the next try gets another.
            match number {
                _ if error.is_disk_full() => {}
                _ if number == self.end.segment => self.seal()?,
                _ => drop(self.remove(number)),
            }
            return Err(error);
        }
        self.end = Location {
            segment: number,
            offset: active.file.size,
        };
        self.segments.insert(number, self.end.offset);
        let has_room = self.bytes() + MAX_FILL_BYTES <= self.max_bytes;
        if let Some(active) = &mut self.active
            && has_room
            && (1..=MAX_SMALL_WRITE_BYTES).contains(&records.len())
        {
            active.file.fill_ahead(self.max_segment_bytes);
        }
        Ok(())
    }

    fn seal_if_unfit(&mut self, record_bytes: u64, definitions: &[Definition]) -> Result<()> {
        let has_rows = definitions
            .iter()
            .any(|definition| matches!(definition, Definition::Schema(_)));
        let lacks_feature = has_rows && !self.features.contains(&version::ROWS);
        // However large a summary is, a segment has room for some records behind it.
        let limit = self.max_segment_bytes.max(2 * self.summary_bytes);
        let begun = self
            .active
            .as_ref()
            .filter(|active| active.definitions.is_some());
        if begun.is_some_and(|active| lacks_feature || active.file.size + record_bytes > limit) {
            self.seal()?;
        }
        if lacks_feature {
            self.features.push(version::ROWS);
        }
        // Nobody could read what is added to a file that someone has cleaned away.
        self.active.take_if(|active| active.file.is_deleted());
        Ok(())
    }

    pub fn fsync(&mut self) -> Result<()> {
        self.active
            .as_mut()
            .map_or(Ok(()), |active| active.file.fsync(&self.folder))
    }

    /// Delivered records wait for a checkpoint, but are hardly read again. The next writes then use the same memory.
    pub fn drop_cache_before(&mut self, delivered: Location) {
        let until = Location {
            offset: delivered.offset - delivered.offset % CACHE_STEP_BYTES,
            ..delivered
        };
        if until <= self.cached_from {
            return;
        }
        for (&number, &size) in self
            .segments
            .range(self.cached_from.segment..=until.segment)
        {
            let end = if number < until.segment {
                size
            } else {
                until.offset
            };
            if let Some(end) = NonZeroU64::new(end)
                && let Ok(Some(file)) = self.folder.open(Kind::Segment.numbered(number))
            {
                file.drop_cache_before(end);
            }
        }
        self.cached_from = until;
    }

    pub fn remove(&mut self, number: u64) -> Result<()> {
        self.active
            .take_if(|active| active.file.name.number == number);
        self.folder.remove(Kind::Segment.numbered(number))?;
        self.segments.remove(&number);
        // If this fails, the segment may come back after a power cut, which harms nothing.
        let _ = self.folder.fsync();
        Ok(())
    }
}
