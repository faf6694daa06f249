//! An estimate of what reaches the flash, which is far more than what is written: whole blocks, and the filesystem's
//! journal. The figures are those of ext4.

use std::io;
use std::num::NonZeroU64;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::disk::interface::{BLOCK_BYTES, Disk, DiskFile, in_blocks};

/// An fsync of a file that has changed its size, or of a folder.
const JOURNAL_BYTES: u64 = 22 << 10;
/// An fsync that changes only data. The file's time is journalled later, with that of others.
const TOUCH_BYTES: u64 = 3 << 10;
/// The files and folders of a sled database.
const DATABASE_BYTES: u64 = 100 << 10;

pub(super) struct MeteredDisk {
    pub disk: Arc<dyn Disk>,
    pub flash_bytes: Arc<AtomicU64>,
}

struct MeteredFile {
    file: Box<dyn DiskFile>,
    flash_bytes: Arc<AtomicU64>,
    size: AtomicU64,
    fsynced_size: AtomicU64,
    /// The blocks up to here are counted, and go to the flash with the next fsync.
    dirty_end: AtomicU64,
}

impl Disk for MeteredDisk {
    fn create(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(MeteredFile {
            file: self.disk.create(path)?,
            flash_bytes: self.flash_bytes.clone(),
            size: 0.into(),
            fsynced_size: 0.into(),
            dirty_end: 0.into(),
        }))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        self.disk.open(path)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<(String, u64)>> {
        self.disk.list(folder)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.disk.remove(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.disk.rename(from, to)
    }

    fn fsync_folder(&self, folder: &Path) -> io::Result<()> {
        self.flash_bytes.fetch_add(JOURNAL_BYTES, Relaxed);
        self.disk.fsync_folder(folder)
    }

    fn save_pages(&self, path: &Path, pages: Vec<Vec<u8>>) -> io::Result<()> {
        let bytes: usize = pages.iter().map(Vec::len).sum();
        self.flash_bytes
            .fetch_add(DATABASE_BYTES + bytes as u64, Relaxed);
        self.disk.save_pages(path, pages)
    }

    fn load_pages(&self, path: &Path) -> io::Result<Vec<Vec<u8>>> {
        self.disk.load_pages(path)
    }
}

impl DiskFile for MeteredFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.file.read_at(buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.file.write_at(bytes, offset)?;
        let end = offset + bytes.len() as u64;
        let counted = self.dirty_end.fetch_max(in_blocks(end), Relaxed);
        let first = counted.max(offset - offset % BLOCK_BYTES as u64);
        self.flash_bytes
            .fetch_add(in_blocks(end).saturating_sub(first), Relaxed);
        self.size.fetch_max(end, Relaxed);
        Ok(())
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        self.file.allocate(size)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.size.store(size, Relaxed);
        self.file.truncate(size)
    }

    fn fsync(&self) -> io::Result<()> {
        let size = self.size.load(Relaxed);
        let is_resized = self.fsynced_size.swap(size, Relaxed) != size;
        let bytes = if is_resized {
            JOURNAL_BYTES
        } else {
            TOUCH_BYTES
        };
        self.flash_bytes.fetch_add(bytes, Relaxed);
        self.dirty_end.store(0, Relaxed);
        self.file.fsync()
    }

    fn is_deleted(&self) -> bool {
        self.file.is_deleted()
    }

    fn drop_cache_from(&self, offset: u64) {
        self.file.drop_cache_from(offset);
    }

    fn drop_cache_before(&self, end: NonZeroU64) {
        self.file.drop_cache_before(end);
    }
}
