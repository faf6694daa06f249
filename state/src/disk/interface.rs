//! The narrow view of a filesystem that the store has, so that its faults can be simulated.

use std::io;
use std::num::NonZeroU64;
use std::path::Path;

pub(crate) trait Disk: Send + Sync {
    /// Creates an empty file, or empties the one that is there.
    fn create(&self, path: &Path) -> io::Result<Box<dyn DiskFile>>;
    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>>;
    /// Names and sizes.
    fn list(&self, folder: &Path) -> io::Result<Vec<(String, u64)>>;
    /// Removes a file or a store of pages.
    fn remove(&self, path: &Path) -> io::Result<()>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn fsync_folder(&self, folder: &Path) -> io::Result<()>;
    /// Makes a new store of pages of at most [`MAX_PAGE_BYTES`], and fsyncs it.
    fn save_pages(&self, path: &Path, pages: Vec<Vec<u8>>) -> io::Result<()>;
    /// The pages that survive, in order. They may be damaged.
    fn load_pages(&self, path: &Path) -> io::Result<Vec<Vec<u8>>>;
}

pub(crate) trait DiskFile: Send + Sync {
    /// Fills the buffer unless the file ends first.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    /// Takes this much room for an empty file.
    fn allocate(&self, size: u64) -> io::Result<()> {
        write_zeros(self, size)
    }
    fn truncate(&self, size: u64) -> io::Result<()>;
    fn fsync(&self) -> io::Result<()>;
    /// Whether someone has deleted it since it was opened.
    fn is_deleted(&self) -> bool;
    /// Makes reads from here on come from the disk itself.
    fn drop_cache_from(&self, offset: u64);
    /// Says that the bytes before this will hardly be read again.
    fn drop_cache_before(&self, _end: NonZeroU64) {}
}

/// At most 4 MiB, since they wear the flash.
pub(super) fn write_zeros(file: &(impl DiskFile + ?Sized), size: u64) -> io::Result<()> {
    file.write_at(&vec![0; size.min(4 << 20) as usize], 0)
}

/// sled moves larger values to files that it never fsyncs.
pub(crate) const MAX_PAGE_BYTES: usize = 2000;

/// EIO, or the EBADMSG and EUCLEAN of a filesystem that has found itself corrupt.
pub(crate) fn is_damage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(5 | 74 | 117))
}

/// The unit in which files take space and fail.
pub(crate) const BLOCK_BYTES: usize = 4096;

/// What a file takes on disk.
pub(crate) fn in_blocks(size: u64) -> u64 {
    size.next_multiple_of(BLOCK_BYTES as u64)
}
