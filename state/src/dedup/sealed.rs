//! One immutable file of dedup history: checksummed blocks of sorted keys, an index record, and
//! the index's offset in the last eight bytes.

use std::io;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use tracing::warn;

use super::block::{Block, Packer};
use super::cache::BlockCache;
use super::index::{BlockEntry, Index, Stretch};
use crate::disk::folder::{Folder, Kind, Name};
use crate::disk::interface::DiskFile;
use crate::error::Result;
use crate::format::position::Location;
use crate::format::record;
use crate::format::scanner::Scanner;
use crate::format::version::file_header;
use crate::intake::key::Key;

const WRITE_BYTES: usize = 256 << 10;
const MAX_PART_BYTES: u64 = 16 << 10;

/// What a file covers.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Coverage {
    /// The running times at which its first and last keys were accepted.
    pub first_ms: u64,
    pub last_ms: u64,
    /// The spool's end when it was sealed.
    pub through: Location,
    /// It replaces the files from this number up to its own.
    pub merged_from: u64,
    pub keys: usize,
}

pub(super) struct Sealed {
    pub name: Name,
    pub coverage: Coverage,
    pub size: u64,
    file: Parts,
    index: Index,
}

impl Sealed {
    /// `keys` must be sorted.
    pub fn write(
        folder: &Folder,
        number: u64,
        mut keys: &[Key],
        coverage: Coverage,
    ) -> Result<Option<Sealed>> {
        let name = Kind::History.numbered(number);
        let size = folder.publish(name, |file| {
            let (mut out, mut written, mut index) = (file_header(Kind::History), 0, Vec::new());
            let mut packer = Packer::default();
            while !keys.is_empty() {
                let start = out.len();
                let offset = u32::try_from(written + start as u64).map_err(io::Error::other)?;
                let in_block;
                (in_block, keys) = keys.split_at(packer.write(keys, &mut out));
                index.push(BlockEntry::new(in_block, offset));
                out.extend_from_slice(&block_crc(&out[start..], offset).to_le_bytes());
                if out.len() >= WRITE_BYTES {
                    file.write_at(&out, written)?;
                    written += out.len() as u64;
                    out.clear();
                }
            }
            let start = out.len();
            record::append(&mut out, &(coverage, index), &[]);
            record::address(&mut out[start..], number, written + start as u64);
            out.extend_from_slice(&(written + start as u64).to_le_bytes());
            file.write_at(&out, written)
                .map(|()| written + out.len() as u64)
        })?;
        Sealed::open(folder, name, size)
    }

    /// `None` if the index is damaged.
    pub fn open(folder: &Folder, name: Name, size: u64) -> Result<Option<Sealed>> {
        let (Some(file), Some(mut scanner)) = (folder.open(name)?, Scanner::open(folder, name)?)
        else {
            return Ok(None);
        };
        let mut trailer = [0; 8];
        let _ = file.read_at(&mut trailer, size.saturating_sub(8));
        // If the trailer is damaged, the index can still be found by looking.
        let mut found = scanner.next(u64::from_le_bytes(trailer).min(size), size)?;
        if found.is_none() {
            found = scanner.next(0, size)?;
        }
        let sealed = |record| {
            let ((coverage, _block_count), entries) =
                postcard::take_from_bytes::<(Coverage, usize)>(scanner.payload()).ok()?;
            Some(Sealed {
                name,
                coverage,
                size,
                file: Parts { name, file },
                index: Index::outline(entries, record)?,
            })
        };
        Ok(found.and_then(sealed))
    }

    pub fn contains(
        &mut self,
        key: Key,
        cache: &mut BlockCache,
        loaded_stretches: &mut usize,
    ) -> bool {
        let Some(stretch) = self.index.stretch_for(key) else {
            return false;
        };
        if !stretch.is_loaded() {
            self.file.load(stretch);
            *loaded_stretches += 1;
        }
        stretch.block_for(key).is_some_and(|place| {
            let bytes = cache.get(self.name.number, place.start, |out| {
                self.file.read_block(place, out)
            });
            Block::parse(bytes).is_some_and(|block| block.contains(key))
        })
    }

    pub fn unload_index(&mut self) {
        self.index.unload();
    }

    /// Appends all of its keys, or none if any cannot be read.
    pub fn append_keys(&mut self, out: &mut Vec<Key>) -> bool {
        let (mut bytes, before) = (Vec::new(), out.len());
        for stretch in &mut self.index.stretches {
            self.file.load(stretch);
            for place in stretch.blocks() {
                bytes.clear();
                self.file.read_block(place, &mut bytes);
                out.extend(Block::parse(&bytes).iter().flat_map(Block::keys));
            }
        }
        self.index.unload();
        let is_whole = out.len() - before == self.coverage.keys;
        if !is_whole {
            out.truncate(before);
        }
        is_whole
    }
}

/// Reads parts of a file. One that is damaged is empty: a repeat may get through, but no new reading is dropped.
struct Parts {
    name: Name,
    file: Box<dyn DiskFile>,
}

impl Parts {
    fn load(&self, stretch: &mut Stretch) {
        let mut bytes = Vec::new();
        self.read(stretch.place.clone(), &mut bytes, |bytes| {
            crc32fast::hash(bytes) == stretch.crc
        });
        stretch.load(&bytes);
    }

    fn read_block(&self, place: Range<u64>, out: &mut Vec<u8>) {
        let offset = place.start as u32;
        self.read(place, out, |bytes| {
            bytes.split_last_chunk().is_some_and(|(block, crc)| {
                record::agree(u32::from_le_bytes(*crc), block_crc(block, offset))
            })
        });
    }

    fn read(&self, place: Range<u64>, out: &mut Vec<u8>, is_intact: impl Fn(&[u8]) -> bool) {
        let (offset, start) = (place.start, out.len());
        let size = place.end.saturating_sub(offset).min(MAX_PART_BYTES);
        out.resize(start + size as usize, 0);
        let read = (0..3).any(|_| self.file.read_at(&mut out[start..], offset).is_ok());
        if !read || !is_intact(&out[start..]) {
            warn!(
                "{}: damaged at byte {offset}; some repeats may not be recognised",
                self.name.text()
            );
            out.truncate(start);
        }
    }
}

fn block_crc(block: &[u8], offset: u32) -> u32 {
    crc32fast::hash(block) ^ offset
}
