//! The real filesystem.

use std::fs::{self, File};
use std::io;
use std::num::NonZeroU64;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, lchown};
use std::path::Path;

use crate::disk::interface::{Disk, DiskFile, write_zeros};
use crate::disk::sled_pages;

pub(crate) struct OsDisk;

impl Disk for OsDisk {
    fn create(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        // Removing first means that a link left here is never followed.
        self.remove(path)?;
        let file = File::options()
            .read(true)
            .write(true)
            .create_new(true)
            .mode(0o640)
            .open(path)?;
        hand_to_folder_owner(path);
        Ok(Box::new(file))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(File::open(path)?))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<(String, u64)>> {
        let describe = |entry: fs::DirEntry| {
            (
                entry.file_name().to_string_lossy().into_owned(),
                entry.metadata().map_or(0, |found| found.len()),
            )
        };
        fs::read_dir(folder)?
            .map(|entry| entry.map(describe))
            .collect()
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        match fs::remove_file(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            Err(error) if error.kind() == io::ErrorKind::IsADirectory => fs::remove_dir_all(path),
            outcome => outcome,
        }
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn fsync_folder(&self, folder: &Path) -> io::Result<()> {
        File::open(folder)?.sync_all()
    }

    fn save_pages(&self, path: &Path, pages: Vec<Vec<u8>>) -> io::Result<()> {
        let outcome = sled_pages::save(path, pages);
        hand_to_folder_owner(path);
        outcome
    }

    fn load_pages(&self, path: &Path) -> io::Result<Vec<Vec<u8>>> {
        let outcome = sled_pages::load(path);
        hand_to_folder_owner(path);
        outcome
    }
}

/// What root makes in the service's folder must stay the service's. For other users this fails, and need not work.
pub(crate) fn hand_to_folder_owner(path: &Path) {
    let (Some(Ok(folder)), Ok(made)) =
        (path.parent().map(fs::metadata), fs::symlink_metadata(path))
    else {
        return;
    };
    if made.uid() != folder.uid() {
        let _ = lchown(path, Some(folder.uid()), Some(folder.gid()));
    }
    if made.is_dir() {
        fs::read_dir(path)
            .into_iter()
            .flatten()
            .flatten()
            .for_each(|entry| hand_to_folder_owner(&entry.path()));
    }
}

impl DiskFile for File {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            match FileExt::read_at(self, &mut buffer[filled..], offset + filled as u64)? {
                0 => break,
                count => filled += count,
            }
        }
        Ok(filled)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn allocate(&self, size: u64) -> io::Result<()> {
        match rustix::fs::fallocate(self, rustix::fs::FallocateFlags::empty(), 0, size) {
            Err(rustix::io::Errno::OPNOTSUPP) => write_zeros(self, size),
            outcome => Ok(outcome?),
        }
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn fsync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn is_deleted(&self) -> bool {
        self.metadata().is_ok_and(|metadata| metadata.nlink() == 0)
    }

    fn drop_cache_from(&self, offset: u64) {
        let _ = rustix::fs::fadvise(self, offset, None, rustix::fs::Advice::DontNeed);
    }

    fn drop_cache_before(&self, end: NonZeroU64) {
        let _ = rustix::fs::fadvise(self, 0, Some(end), rustix::fs::Advice::DontNeed);
    }
}
