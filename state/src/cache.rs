//! The look-up cache on disk. Losing it only means asking again.

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::folder::{Folder, Kind, Name};
use crate::record::{self, FILE_HEADER_BYTES, Scanner};

const NAME: Name = Name { kind: Kind::Cache, number: 1 };
const WRITE_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CacheEntry {
    /// Which service was asked.
    pub service: u64,
    pub device: String,
    /// `None` if the service does not know the device.
    pub tags: Option<String>,
    /// In running time.
    pub fetched_ms: u64,
}

impl Folder {
    pub fn save_cache(&self, entries: impl IntoIterator<Item = CacheEntry>) -> Result<()> {
        self.publish(NAME, |file| {
            file.write_at(&record::file_header(), 0)?;
            let (mut entries, mut offset) = (entries.into_iter().peekable(), FILE_HEADER_BYTES);
            while entries.peek().is_some() {
                let mut records = Vec::new();
                while let Some(entry) = entries.next_if(|_| records.len() < WRITE_BYTES) {
                    record::append(&mut records, &entry, &[]);
                }
                record::address(&mut records, NAME.number, offset);
                file.write_at(&records, offset)?;
                offset += records.len() as u64;
            }
            Ok(())
        })
    }

    pub fn load_cache(&self, mut visit: impl FnMut(CacheEntry)) -> Result<()> {
        let size = self.list()?.into_iter().find(|(name, _)| *name == NAME).map_or(0, |(_, size)| size);
        let Some(mut scanner) = Scanner::open(self, NAME)? else { return Ok(()) };
        scanner.for_each(0, size, |_, payload| {
            postcard::from_bytes(payload).into_iter().for_each(&mut visit);
            Ok(())
        })
    }
}
