//! The sealed files of dedup history, oldest first.

use tracing::warn;

use super::cache::BlockCache;
use super::sealed::{Coverage, Sealed};
use crate::disk::folder::{Folder, Kind, Name};
use crate::disk::interface::in_blocks;
use crate::error::Result;
use crate::format::position::Location;
use crate::intake::key::Key;

/// They take 1.5 MiB, and cover 6 million keys of a large fleet or 30 million of a small one.
const MAX_LOADED_STRETCHES: usize = 2048;

pub(super) struct History {
    folder: Folder,
    files: Vec<Sealed>,
    cache: BlockCache,
    /// The stretches of index that the files have read.
    loaded_stretches: usize,
    next_number: u64,
    /// Files that are no longer used.
    garbage: Vec<Name>,
}

impl History {
    pub fn open(folder: &Folder, listing: &[(Name, u64)]) -> Result<History> {
        let (files, cache, garbage) = Default::default();
        let mut history = History {
            folder: folder.clone(),
            files,
            cache,
            loaded_stretches: 0,
            next_number: 1,
            garbage,
        };
        for &(name, size) in listing
            .iter()
            .filter(|(name, _)| name.kind == Kind::History)
        {
            history.next_number = name.number + 1;
            match Sealed::open(folder, name, size)? {
                Some(file) => history.add(file),
                None => {
                    warn!(
                        "{} is damaged; some repeats may not be recognised",
                        folder.path(name).display()
                    );
                    history.garbage.push(name);
                }
            }
        }
        Ok(history)
    }

    fn add(&mut self, file: Sealed) {
        while let Some(merged) = self
            .files
            .pop_if(|old| old.name.number >= file.coverage.merged_from)
        {
            self.garbage.push(merged.name);
        }
        self.files.push(file);
    }

    pub fn newest(&self) -> Option<Coverage> {
        self.files.last().map(|file| file.coverage)
    }

    pub fn files(&self) -> impl Iterator<Item = (Name, u64)> {
        self.files.iter().map(|file| (file.name, file.size))
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|file| in_blocks(file.size)).sum()
    }

    /// Looks in the files that were begun by `begun_by_ms`, newest first.
    #[inline(never)]
    pub fn contains(&mut self, key: Key, begun_by_ms: u64) -> bool {
        if self.loaded_stretches >= MAX_LOADED_STRETCHES {
            self.unload_indexes();
        }
        self.files.iter_mut().rev().any(|file| {
            file.coverage.first_ms <= begun_by_ms
                && file.contains(key, &mut self.cache, &mut self.loaded_stretches)
        })
    }

    /// A suspect is a reading that may be in the history.
    #[inline]
    pub fn note_reading(&mut self, is_suspect: bool) {
        self.cache.suspects_in_a_row = (self.cache.suspects_in_a_row + 1) * u64::from(is_suspect);
    }

    fn unload_indexes(&mut self) {
        self.files.iter_mut().for_each(Sealed::unload_index);
        self.loaded_stretches = 0;
    }

    pub fn shrink(&mut self) {
        self.unload_indexes();
        self.cache = BlockCache::default();
    }

    /// Writes a new file. Small files before it are merged in, which keeps their number down.
    pub fn seal(
        &mut self,
        keys: &mut Vec<Key>,
        span_ms: (u64, u64),
        through: Location,
        limits: (usize, u64),
    ) -> Result<()> {
        let ((mut first_ms, last_ms), (max_keys, max_span_ms)) = (span_ms, limits);
        let number = self.next_number;
        self.next_number += 1;
        let mut merged_from = number;
        for file in self.files.iter_mut().rev() {
            let old = file.coverage;
            if old.keys > 2 * keys.len()
                || old.keys + keys.len() > max_keys
                || last_ms.saturating_sub(old.first_ms) > max_span_ms
            {
                break;
            }
            // The file stays, and so do the keys that could not be read just now.
            if !file.append_keys(keys) {
                break;
            }
            (first_ms, merged_from) = (old.first_ms, old.merged_from);
        }
        super::sort::sort(keys);
        keys.dedup();
        let coverage = Coverage {
            first_ms,
            last_ms,
            through,
            merged_from,
            keys: keys.len(),
        };
        let file = Sealed::write(&self.folder, number, keys, coverage)?;
        self.add(file.ok_or_else(|| crate::error::Error::Damaged {
            path: self.folder.path(Kind::History.numbered(number)),
            offset: 0,
        })?);
        self.collect_garbage();
        Ok(())
    }

    /// Stops using the oldest file if `spent` says so, and gives the time of its last key.
    pub fn retire_oldest_if(&mut self, spent: impl FnOnce(&History, u64) -> bool) -> Option<u64> {
        let last_ms = self.files.first()?.coverage.last_ms;
        spent(self, last_ms).then(|| {
            self.garbage.push(self.files.remove(0).name);
            last_ms
        })
    }

    pub fn collect_garbage(&mut self) {
        self.folder.remove_all(&mut self.garbage);
    }
}
