//! The narrow view of a filesystem that the store has, so that its faults can be simulated.

mod keyed;
pub(crate) mod os;
#[cfg(feature = "simulation")]
pub(crate) mod simulated;

use std::io;
use std::path::Path;

pub(crate) trait Disk: Send + Sync {
    /// Creates an empty file, or empties the one that is there.
    fn create(&self, path: &Path) -> io::Result<Box<dyn DiskFile>>;
    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>>;
    /// Names and sizes.
    fn list(&self, folder: &Path) -> io::Result<Vec<(String, u64)>>;
    /// Removes a file or a keyed store.
    fn remove(&self, path: &Path) -> io::Result<()>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn fsync_folder(&self, folder: &Path) -> io::Result<()>;
    /// Makes a new keyed store of pages of at most [`MAX_PAGE_BYTES`], and fsyncs it.
    fn save_pages(&self, path: &Path, pages: Vec<Vec<u8>>) -> io::Result<()>;
    /// The pages that survive, in order. They may be damaged.
    fn load_pages(&self, path: &Path) -> io::Result<Vec<Vec<u8>>>;
}

pub(crate) trait DiskFile: Send + Sync {
    /// Fills the buffer unless the file ends first.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    fn truncate(&self, size: u64) -> io::Result<()>;
    fn fsync(&self) -> io::Result<()>;
    /// Whether someone has deleted it since it was opened.
    fn is_deleted(&self) -> bool;
    /// Makes reads from here on come from the disk itself.
    fn drop_cache_from(&self, offset: u64);
}

/// sled moves larger values to files that it never fsyncs.
pub(crate) const MAX_PAGE_BYTES: usize = 2000;

/// EIO, or the EBADMSG and EUCLEAN of a filesystem that has found itself corrupt.
pub(crate) fn is_damage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(5 | 74 | 117))
}
