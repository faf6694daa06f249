//! Checkpoint pages in sled.
//!
//! Each checkpoint is a database of its own, open only while it is written or loaded. So sled
//! holds no memory and writes nothing in between, never grows, and a broken handle is never reused.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

/// sled can deadlock when much is written between two flushes.
const FLUSH_BYTES: usize = 512 << 10;
/// How long sled may go without progress.
const PATIENCE: Duration = Duration::from_secs(60);

fn open(path: &Path) -> sled::Result<sled::Db> {
    sled::Config::new().path(path).cache_capacity(1 << 20).flush_every_ms(None).open()
}

pub(super) fn save(path: &Path, pages: Vec<Vec<u8>>) -> io::Result<()> {
    supervised(path, |path, progress| {
        let db = open(&path)?;
        let mut unflushed = 0;
        for (number, page) in (0u32..).zip(pages) {
            unflushed += page.len();
            db.insert(number.to_be_bytes(), page)?;
            if unflushed >= FLUSH_BYTES {
                db.flush()?;
                unflushed = 0;
                progress();
            }
        }
        db.flush()?;
        drop(db);
        // sled's flush does not fsync.
        for entry in path.read_dir()? {
            File::open(entry?.path())?.sync_all()?;
        }
        File::open(&path)?.sync_all()
    })
}

pub(super) fn load(path: &Path) -> io::Result<Vec<Vec<u8>>> {
    supervised(path, |path, _| open(&path)?.iter().values().map(|page| Ok(page?.to_vec())).collect())
}

/// Runs on a thread of its own, so that a panic or a deadlock in sled is only an error.
fn supervised<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce(PathBuf, &dyn Fn()) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let (report, reports) = mpsc::channel();
    let path = path.to_owned();
    std::thread::Builder::new().name("sled".into()).spawn(move || {
        let outcome = work(path, &|| drop(report.send(None)));
        let _ = report.send(Some(outcome));
    })?;
    loop {
        match reports.recv_timeout(PATIENCE) {
            Ok(None) => {}
            Ok(Some(outcome)) => return outcome,
            Err(mpsc::RecvTimeoutError::Timeout) => return Err(io::Error::other("sled has stalled")),
            Err(mpsc::RecvTimeoutError::Disconnected) => return Err(io::Error::other("sled has panicked")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::MAX_PAGE_BYTES;

    #[test]
    fn the_largest_pages_stay_out_of_the_files_that_sled_never_fsyncs() {
        let folder = tempfile::tempdir().unwrap();
        let pages: Vec<Vec<u8>> = (0..2000).map(|n| vec![n as u8; MAX_PAGE_BYTES]).collect();
        save(folder.path(), pages).unwrap();
        assert_eq!(folder.path().join("blobs").read_dir().unwrap().count(), 0);
    }
}
