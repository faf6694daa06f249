//! The spool's segments, and the end that is written to.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use edge_codec::{Format, FormatId};

use super::entry::{Entry, Summary};
use crate::error::Result;
use crate::folder::{Folder, Kind};
use crate::position::Location;
use crate::record::{self, Appender, in_blocks};

pub(crate) struct Writer {
    folder: Folder,
    /// Sizes by number.
    pub segments: BTreeMap<u64, u64>,
    active: Option<Active>,
    next_number: u64,
    /// The end of the last write.
    pub end: Location,
    /// The size of the last summary, which the next segment will need again.
    pub summary_bytes: u64,
}

struct Active {
    file: Appender,
    /// `None` until the summary is written.
    formats: Option<Vec<FormatId>>,
}

impl Writer {
    /// Segments of earlier runs are never written to again.
    pub fn new(folder: Folder, segments: BTreeMap<u64, u64>, end: Location) -> Writer {
        Writer { folder, segments, active: None, next_number: end.segment + 1, end, summary_bytes: 0 }
    }

    pub fn bytes(&self) -> u64 {
        self.segments.values().map(|&size| in_blocks(size)).sum()
    }

    /// Makes the next write begin a new segment.
    pub fn seal(&mut self) -> Result<()> {
        self.fsync()?;
        self.active = None;
        Ok(())
    }

    /// Appends records, and before them what the segment lacks to be read alone.
    /// `summary` is asked for the state before these records if a segment is begun.
    pub fn write(
        &mut self,
        records: &mut [&mut [u8]; 2],
        formats: &[Arc<Format>],
        max_segment_bytes: u64,
        summary: impl FnOnce() -> Summary,
    ) -> Result<()> {
        let size = records.iter().map(|part| part.len() as u64).sum::<u64>();
        // However large a summary is, a segment has room for some records behind it.
        let limit = max_segment_bytes.max(2 * self.summary_bytes);
        if self.active.as_ref().is_some_and(|active| active.formats.is_some() && active.file.size + size > limit) {
            self.seal()?;
        }
        // Nobody could read what is added to a file that someone has cleaned away.
        self.active.take_if(|active| active.file.is_deleted());
        let active = match &mut self.active {
            Some(active) => active,
            None => {
                let file = Appender::create(&self.folder, Kind::Segment.numbered(self.next_number))?;
                self.next_number += 1;
                self.segments.insert(file.name.number, file.size);
                self.active.insert(Active { file, formats: None })
            }
        };
        let mut preamble = Vec::new();
        if active.formats.is_none() {
            record::append(&mut preamble, &Entry::Summary(Cow::Owned(summary())), &[]);
            self.summary_bytes = preamble.len() as u64;
        }
        let known = active.formats.as_deref().unwrap_or_default();
        let missing: Vec<_> = formats.iter().filter(|format| !known.contains(&format.id())).collect();
        for format in &missing {
            record::append(&mut preamble, &Entry::Format { name: format.name().into() }, format.text().as_bytes());
        }
        let mut written = active.file.write(&self.folder, &mut [&mut preamble]);
        if written.is_ok() {
            active.formats.get_or_insert_default().extend(missing.iter().map(|format| format.id()));
            self.segments.insert(active.file.name.number, active.file.size);
            // A power cut may keep any part of a write, and frames are of no use without their format.
            if !missing.is_empty() {
                active.file.fsync(&self.folder)?;
            }
            written = active.file.write(&self.folder, records);
        }
        if let Err(error) = written {
            // The fault may lie in this file, so the next try gets another.
            match active.file.name.number {
                _ if error.is_disk_full() => {}
                number if number == self.end.segment => self.seal()?,
                number => drop(self.remove(number)),
            }
            return Err(error);
        }
        self.end = Location { segment: active.file.name.number, offset: active.file.size };
        self.segments.insert(self.end.segment, self.end.offset);
        Ok(())
    }

    pub fn fsync(&mut self) -> Result<()> {
        self.active.as_mut().map_or(Ok(()), |active| active.file.fsync(&self.folder))
    }

    pub fn remove(&mut self, number: u64) -> Result<()> {
        self.active.take_if(|active| active.file.name.number == number);
        self.folder.remove(Kind::Segment.numbered(number))?;
        self.segments.remove(&number);
        // If this fails, the segment may come back after a power cut, which harms nothing.
        let _ = self.folder.fsync();
        Ok(())
    }
}
