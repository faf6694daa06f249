//! Savepoints: the data folder as one checksummed file, `savepoint`, in a folder of its own.

use std::io::{self, Read, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::checkpoint::file::Checkpoint;
use crate::disk::folder::{Folder, Kind, Name};
use crate::disk::interface::DiskFile;
use crate::error::{At, Error, Result};
use crate::format::position::Location;
use crate::format::record::{self, FILE_HEADER_BYTES};
use crate::format::scanner::{Scanner, read_past_bad_blocks};
use crate::format::version::{check_folder, file_header, read_file_version};
use crate::keyed::snapshot::StateFile;

const FILE_NAME: &str = "savepoint";
const COPY_BYTES: usize = 256 << 10;
const RESTORING: Name = Name {
    kind: Kind::Restoring,
    number: 0,
};

#[derive(Serialize, Deserialize)]
enum Item {
    /// Begins a file of the data folder, whose bytes follow as `Data`.
    File {
        name: String,
    },
    Data,
    /// A page of the checkpoint.
    Page,
    End,
}

/// The data folder at one moment. It holds its files open, so the agent may go on and delete them.
pub struct Snapshot {
    files: Vec<(Name, u64, Box<dyn DiskFile>)>,
    state: StateFile,
    pages: Vec<Vec<u8>>,
}

impl Snapshot {
    pub(crate) fn open(
        folder: &Folder,
        listing: impl Iterator<Item = (Name, u64)>,
        state: StateFile,
        pages: Vec<Vec<u8>>,
    ) -> Result<Snapshot> {
        let mut files = Vec::new();
        for (name, size) in listing {
            files.extend(folder.open(name)?.map(|file| (name, size, file)));
        }
        Ok(Snapshot {
            files,
            state,
            pages,
        })
    }
    /// Roughly what [`Snapshot::write_to`] writes.
    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|(_, size, _)| size).sum::<u64>()
            + self.state.memory_bytes
            + self.pages.iter().map(|page| page.len() as u64).sum::<u64>()
    }

    pub fn write_to(self, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(&file_header(Kind::Savepoint))?;
        let (mut offset, mut encoded) = (FILE_HEADER_BYTES, Vec::new());
        let mut emit = |item: Item, body: &[u8]| {
            encoded.clear();
            record::append(&mut encoded, &item, body);
            record::address(&mut encoded, 0, offset);
            offset += encoded.len() as u64;
            out.write_all(&encoded)
        };
        let mut buffer = vec![0; COPY_BYTES];
        for (name, size, file) in &self.files {
            emit(Item::File { name: name.text() }, &[])?;
            for at in (0..*size).step_by(COPY_BYTES) {
                let part = &mut buffer[..(size - at).min(COPY_BYTES as u64) as usize];
                // A dying card is the usual reason for a savepoint, so a bad block must not end it.
                let filled = read_past_bad_blocks(&**file, part, at, Path::new(&name.text()))?;
                emit(Item::Data, &part[..filled])?;
            }
        }
        emit(
            Item::File {
                name: self.state.name().text(),
            },
            &[],
        )?;
        self.state.encode(|part, _| emit(Item::Data, part))?;
        self.pages
            .iter()
            .try_for_each(|page| emit(Item::Page, page))?;
        emit(Item::End, &[])?;
        out.flush()
    }
}

/// Calls `visit` for each item of a savepoint file, and fails unless the file is whole.
fn read(
    folder: &Folder,
    name: &str,
    mut visit: impl FnMut(Item, &[u8]) -> Result<()>,
) -> Result<()> {
    let path = &folder.root().join(name);
    let file = folder.disk().open(path).at(path)?;
    let listing = folder.disk().list(folder.root()).at(folder.root())?;
    let size = listing
        .into_iter()
        .find(|(listed, _)| listed == name)
        .map_or(0, |(_, size)| size);
    let mut offset =
        read_file_version(&*file, Kind::Savepoint, path)?.map_or(0, |_| FILE_HEADER_BYTES);
    let mut scanner = Scanner::new(file, 0, path.into());
    while let Some(found) = scanner
        .next(offset, size)?
        .filter(|found| found.start == offset)
    {
        match postcard::take_from_bytes(scanner.payload()) {
            Ok((Item::End, _)) => return Ok(()),
            Ok((item, body)) => visit(item, body)?,
            Err(_) => break,
        }
        offset = found.end;
    }
    Err(Error::Damaged {
        path: path.into(),
        offset,
    })
}

/// Makes a savepoint in a new or empty folder from what [`Snapshot::write_to`] writes, or leaves nothing.
/// `source` is called once the folder has proved writable.
pub fn save<R: Read>(path: &Path, source: impl FnOnce() -> io::Result<R>) -> Result<()> {
    let existed = path.exists();
    save_into(&Folder::lock(path)?, source)
        .inspect_err(|_| _ = existed || std::fs::remove_dir(path).is_ok())
}

pub(crate) fn save_into<R: Read>(
    folder: &Folder,
    source: impl FnOnce() -> io::Result<R>,
) -> Result<()> {
    let (path, unfinished) = (folder.root(), Kind::Unfinished.numbered(0));
    if folder
        .disk()
        .list(path)
        .at(path)?
        .iter()
        .any(|(name, _)| *name != unfinished.text() && name != "lost+found")
    {
        return Err(Error::NotEmpty(path.into()));
    }
    let copy = || {
        let file = folder.create(unfinished)?;
        let (mut source, mut buffer, mut offset) = (source().at(path)?, vec![0; COPY_BYTES], 0);
        while let count @ 1.. = source.read(&mut buffer).at(path)? {
            file.write_at(&buffer[..count], offset).at(path)?;
            offset += count as u64;
        }
        file.fsync().at(path)?;
        read(folder, &unfinished.text(), |_, _| Ok(()))?;
        folder
            .disk()
            .rename(&folder.path(unfinished), &path.join(FILE_NAME))
            .at(path)?;
        folder.fsync()
    };
    copy().inspect_err(|_| {
        let _ = (
            folder.remove(unfinished),
            folder.disk().remove(&path.join(FILE_NAME)),
        );
    })
}

/// Fills an empty data folder from a savepoint, or leaves nothing. `progress` is told the bytes read.
pub fn restore(savepoint: &Path, data_dir: &Path, progress: &mut dyn FnMut(u64)) -> Result<()> {
    let existed = data_dir.exists();
    restore_into(
        &Folder::unlocked(savepoint),
        &Folder::lock(data_dir)?,
        progress,
    )
    .inspect_err(|_| _ = existed || std::fs::remove_dir(data_dir).is_ok())
}

pub(crate) fn restore_into(
    savepoint: &Folder,
    folder: &Folder,
    progress: &mut dyn FnMut(u64),
) -> Result<()> {
    undo_incomplete_restore(folder)?;
    if !folder.list()?.is_empty() {
        return Err(Error::NotEmpty(folder.root().into()));
    }
    fill(folder, savepoint, progress).inspect_err(|_| _ = undo_incomplete_restore(folder))
}

fn fill(folder: &Folder, savepoint: &Folder, progress: &mut dyn FnMut(u64)) -> Result<()> {
    folder.create(RESTORING)?;
    folder.fsync()?;
    let (mut open, mut pages): (Option<(Box<dyn DiskFile>, u64)>, _) = (None, Vec::new());
    let finish = |open: Option<(Box<dyn DiskFile>, u64)>| {
        open.map_or(Ok(()), |(file, _)| file.fsync().at(folder.root()))
    };
    let damaged = || Error::Damaged {
        path: savepoint.root().join(FILE_NAME),
        offset: 0,
    };
    read(savepoint, FILE_NAME, |item, body| {
        progress(body.len() as u64);
        match (item, &mut open) {
            (Item::File { name }, _) => {
                let name = Name::parse(&name).ok_or_else(damaged)?;
                finish(open.replace((folder.create(name)?, 0)))?;
            }
            (Item::Data, Some((file, size))) => {
                file.write_at(body, *size).at(folder.root())?;
                *size += body.len() as u64;
            }
            (Item::Page, _) => pages.push(body.to_vec()),
            _ => return Err(damaged()),
        }
        Ok(())
    })?;
    finish(open)?;
    check_folder(folder, &folder.list()?)?;
    if !pages.is_empty() {
        let replay_from = Location::default();
        Checkpoint {
            folder: folder.clone(),
            number: 1,
            replay_from,
            pages,
            state: None,
        }
        .write()
        .result?;
    }
    // The files must be there before the mark of an incomplete restore is removed.
    folder.fsync()?;
    folder.remove(RESTORING)?;
    folder.fsync()
}

/// A restore that was cut off counts as never begun. Says whether there was one.
pub(crate) fn undo_incomplete_restore(folder: &Folder) -> Result<bool> {
    let names: Vec<Name> = folder.list()?.into_iter().map(|(name, _)| name).collect();
    let is_incomplete = names.contains(&RESTORING);
    if is_incomplete {
        names
            .iter()
            .filter(|&&name| name != RESTORING)
            .try_for_each(|&name| folder.remove(name))?;
        folder.fsync()?;
        folder.remove(RESTORING)?;
        folder.fsync()?;
    }
    Ok(is_incomplete)
}

#[cfg(feature = "simulation")]
impl crate::disk::simulated::SimulatedDisk {
    /// As [`save`], into this disk's folder.
    pub fn save(&self, savepoint: &[u8]) -> Result<()> {
        save_into(&self.folder(), || Ok(savepoint))
    }

    /// As [`restore`], from another disk's folder into this one's.
    pub fn restore(&self, savepoint: &Self) -> Result<()> {
        restore_into(&savepoint.folder(), &self.folder(), &mut |_| {})
    }
}
