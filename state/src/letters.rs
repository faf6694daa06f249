//! Dead letters: rejected bytes, kept so that they can be looked at and decoded again.
//!
//! Whole frames and stray bytes go to separate files, so that noise can be evicted first.

use std::collections::HashSet;

use edge_codec::{Fault, Format};
use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::error::Result;
use crate::folder::{Folder, Kind, Name};
use crate::intake::{Chunk, Rejection};
use crate::record::{self, Appender, FILE_HEADER_BYTES, Scanner, in_blocks};
use crate::settings::Settings;

/// In the order of eviction.
const KINDS: [Kind; 2] = [Kind::StrayBytes, Kind::RejectedFrames];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LetterId([u8; 8]);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Letter {
    pub id: LetterId,
    pub source: String,
    pub partition: String,
    /// The id for frames that carry none, and the login in force.
    pub device: String,
    pub login: Option<String>,
    pub fault: Fault,
    pub arrival_ns: i64,
    /// Letters of one stream whose offsets meet were next to each other on the wire.
    pub stream: u64,
    pub offset: u64,
    #[serde(skip)]
    pub bytes: Vec<u8>,
}

impl Letter {
    fn decode(payload: &[u8]) -> Option<Letter> {
        postcard::take_from_bytes(payload).ok().map(|(letter, bytes)| Letter { bytes: bytes.to_vec(), ..letter })
    }
}

/// All dead letters, oldest first. This may run beside the agent.
pub fn read_letters(folder: &Folder) -> Result<Vec<Letter>> {
    let listing = folder.list()?;
    crate::recovery::check_versions(folder, &listing)?;
    let mut letters = Vec::new();
    for (name, size) in listing.into_iter().filter(|(name, _)| KINDS.contains(&name.kind)) {
        letters.extend(read_file(folder, name, size)?);
    }
    letters.sort_by_key(|letter| (letter.arrival_ns, letter.stream, letter.offset));
    Ok(letters)
}

fn read_file(folder: &Folder, name: Name, size: u64) -> Result<Vec<Letter>> {
    let mut letters = Vec::new();
    if let Some(mut scanner) = Scanner::open(folder, name)? {
        scanner.for_each(0, size, |_, payload| {
            letters.extend(Letter::decode(payload));
            Ok(())
        })?;
    }
    Ok(letters)
}

/// Noise holds syncs too, by chance or over and over. A damaged frame is as long as it says, and says so once.
fn is_stray(format: &Format, Rejection { fault, bytes, .. }: &Rejection) -> bool {
    match fault {
        Fault::Sync | Fault::Length | Fault::Incomplete => true,
        Fault::Checksum | Fault::Stop => {
            format.claimed_frame(bytes) != Some(bytes) || bytes.windows(8).skip(1).any(|inner| bytes.starts_with(inner))
        }
        _ => false,
    }
}

#[derive(Default)]
struct Shelf {
    active: Option<Appender>,
    pending: Vec<u8>,
}

pub(crate) struct Letters {
    folder: Folder,
    max_bytes: u64,
    /// Oldest first.
    pub files: Vec<(Name, u64)>,
    shelves: [Shelf; 2],
    next_number: u64,
    next_id: u64,
    /// Replaced by a commit, but still in the files.
    pub retired: HashSet<LetterId>,
    pub evicted: u64,
}

impl Letters {
    pub fn open(folder: &Folder, listing: &[(Name, u64)], settings: &Settings, random: u64) -> Letters {
        let files: Vec<_> = listing.iter().copied().filter(|(name, _)| KINDS.contains(&name.kind)).collect();
        Letters {
            folder: folder.clone(),
            max_bytes: settings.dead_letters_max_bytes,
            next_number: files.last().map_or(1, |(name, _)| name.number + 1),
            files,
            shelves: Default::default(),
            next_id: random,
            retired: HashSet::new(),
            evicted: 0,
        }
    }

    pub fn configure(&mut self, settings: &Settings) {
        self.max_bytes = settings.dead_letters_max_bytes;
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|(_, size)| in_blocks(*size)).sum()
    }

    pub fn pending_bytes(&self) -> u64 {
        self.shelves.iter().map(|shelf| shelf.pending.len() as u64).sum()
    }

    /// The size of a file, and of a commit.
    pub fn file_bytes(&self) -> u64 {
        (self.max_bytes / 8).min(4 << 20)
    }

    pub fn add_rejections(&mut self, chunk: &Chunk) {
        let Some(first) = chunk.rejections.first() else { return };
        let mut letter = Letter {
            id: LetterId::default(),
            source: chunk.origin.source.name.clone(),
            partition: chunk.origin.partition.to_string(),
            device: chunk.origin.device.to_string(),
            login: chunk.login.clone(),
            fault: first.fault,
            arrival_ns: chunk.arrival_ns,
            stream: chunk.origin.stream,
            offset: 0,
            bytes: Vec::new(),
        };
        for rejection in &chunk.rejections {
            (letter.fault, letter.offset) = (rejection.fault, rejection.offset);
            self.push(&mut letter, &rejection.bytes, is_stray(&chunk.origin.source.format, rejection));
        }
    }

    pub fn add(&mut self, mut letter: Letter) {
        let bytes = std::mem::take(&mut letter.bytes);
        self.push(&mut letter, &bytes, false);
    }

    fn push(&mut self, letter: &mut Letter, bytes: &[u8], stray: bool) {
        self.next_id = self.next_id.wrapping_add(1);
        letter.id = LetterId(self.next_id.to_le_bytes());
        record::append(&mut self.shelves[usize::from(!stray)].pending, letter, bytes);
    }

    pub fn commit(&mut self) -> Result<()> {
        let file_bytes = self.file_bytes();
        for (shelf, kind) in self.shelves.iter_mut().zip(KINDS).filter(|(shelf, _)| !shelf.pending.is_empty()) {
            shelf
                .active
                .take_if(|file| file.size > FILE_HEADER_BYTES && file.size + shelf.pending.len() as u64 > file_bytes);
            shelf.active.take_if(|file| file.is_deleted());
            let file = match &mut shelf.active {
                Some(file) => file,
                None => {
                    let file = Appender::create(&self.folder, kind.numbered(self.next_number))?;
                    self.next_number += 1;
                    self.files.push((file.name, file.size));
                    shelf.active.insert(file)
                }
            };
            file.write(&self.folder, &mut [&mut shelf.pending])?;
            file.fsync(&self.folder)?;
            shelf.pending = Vec::new();
            self.files.iter_mut().filter(|(name, _)| *name == file.name).for_each(|(_, size)| *size = file.size);
        }
        self.evict();
        Ok(())
    }

    fn evict(&mut self) {
        while self.bytes() > self.max_bytes {
            let oldest = |kind| self.files.iter().position(|(name, _)| name.kind == kind);
            let Some(index) = KINDS.into_iter().find_map(oldest) else { return };
            let (name, size) = self.files[index];
            let count = read_file(&self.folder, name, size).map_or(0, |letters| letters.len());
            if let Err(error) = self.remove(index) {
                return warn!("cannot evict dead letters: {error}");
            }
            warn!("dead_letters.max_size is reached: evicted the {count} letters of {}", name.text());
            self.evicted += count as u64;
        }
    }

    fn close(&mut self, name: Name) {
        self.shelves.iter_mut().for_each(|shelf| drop(shelf.active.take_if(|file| file.name == name)));
    }

    fn remove(&mut self, index: usize) -> Result<()> {
        self.close(self.files[index].0);
        self.folder.remove(self.files[index].0)?;
        self.files.remove(index);
        self.folder.fsync()
    }

    /// Takes the retired letters out of the files. Until then only the spool knows of them.
    pub fn purge(&mut self) -> Result<()> {
        if self.retired.is_empty() {
            return Ok(());
        }
        for index in (0..self.files.len()).rev() {
            let (name, size) = self.files[index];
            let letters = read_file(&self.folder, name, size)?;
            let kept: Vec<&Letter> = letters.iter().filter(|letter| !self.retired.contains(&letter.id)).collect();
            if kept.len() == letters.len() {
                continue;
            } else if kept.is_empty() {
                self.remove(index)?;
                continue;
            }
            let mut bytes = record::file_header();
            kept.iter().for_each(|letter| record::append(&mut bytes, letter, &letter.bytes));
            record::address(&mut bytes[FILE_HEADER_BYTES as usize..], name.number, FILE_HEADER_BYTES);
            self.close(name);
            self.folder.publish(name, |file| file.write_at(&bytes, 0))?;
            self.files[index].1 = bytes.len() as u64;
        }
        self.retired = HashSet::new();
        Ok(())
    }
}
