//! Blocks of history that were read lately. A device that resends asks for one block again and again.

use std::collections::HashMap;
use std::ops::Range;

/// About one whole file for a fleet that resends in step. When it is reached, all blocks are forgotten.
const MAX_BYTES: usize = 3 << 20;
/// This many suspects in a row are taken for a resend. The block of a stray one is unlikely to be asked for again.
const RESEND_READINGS: u64 = 4;

#[derive(Default)]
pub(super) struct BlockCache {
    bytes: Vec<u8>,
    /// How many of them are kept. Behind those lies the last block that was not.
    kept_bytes: usize,
    /// By the file's number and the block's offset.
    places: HashMap<(u64, u64), Range<usize>>,
    pub suspects_in_a_row: u64,
}

impl BlockCache {
    /// `read` appends a block that is not yet here. One that is damaged stays empty, as a bad sector is slow to fail.
    pub fn get(&mut self, file: u64, block: u64, read: impl FnOnce(&mut Vec<u8>)) -> &[u8] {
        if let Some(place) = self.places.get(&(file, block)) {
            return &self.bytes[place.clone()];
        }
        if self.kept_bytes >= MAX_BYTES {
            self.kept_bytes = 0;
            self.places.clear();
        }
        self.bytes.truncate(self.kept_bytes);
        read(&mut self.bytes);
        let place = self.kept_bytes..self.bytes.len();
        if self.suspects_in_a_row >= RESEND_READINGS || place.is_empty() {
            self.kept_bytes = place.end;
            self.places.insert((file, block), place.clone());
        }
        &self.bytes[place]
    }
}
