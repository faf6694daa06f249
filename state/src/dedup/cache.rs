//! Blocks of history that were read lately. A device that resends asks for one block again and again.

use std::collections::HashMap;
use std::ops::Range;

/// About one whole file for a fleet that resends in step. When it is reached, all blocks are forgotten.
const MAX_BYTES: usize = 3 << 20;

#[derive(Default)]
pub(super) struct BlockCache {
    bytes: Vec<u8>,
    /// By the file's number and the block's offset.
    places: HashMap<(u64, u64), Range<usize>>,
    /// The stretches of index that the files have read.
    pub loaded_stretches: usize,
}

impl BlockCache {
    /// `read` appends a block that is not yet here. One that is damaged stays empty, as a bad sector is slow to fail.
    pub fn get(&mut self, file: u64, block: u64, read: impl FnOnce(&mut Vec<u8>)) -> &[u8] {
        if self.bytes.len() >= MAX_BYTES {
            self.bytes.clear();
            self.places.clear();
        }
        let place = self.places.entry((file, block)).or_insert_with(|| {
            let start = self.bytes.len();
            read(&mut self.bytes);
            start..self.bytes.len()
        });
        &self.bytes[place.clone()]
    }
}
