//! Checkpoints: the device table and a summary, stamped with the spool position to replay from.
//!
//! The bytes are cut into pages, each with a checksum that covers its number. The last page holds
//! nothing else, so a checkpoint that lacks any page is seen to be incomplete.

use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::dedup::Devices;
use crate::disk::MAX_PAGE_BYTES;
use crate::error::{At, Result};
use crate::folder::{Folder, Kind, Name};
use crate::position::Location;
use crate::record::{self, FILE_HEADER_BYTES};
use crate::spool::entry::Summary;

const PAGE_DATA_BYTES: usize = MAX_PAGE_BYTES - 4;

#[derive(Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub replay_from: Location,
    pub summary: Summary,
    pub devices: usize,
}

pub(crate) fn pages(stamp: &Stamp, devices: &Devices) -> Vec<Vec<u8>> {
    let mut pages: Vec<Vec<u8>> = Vec::new();
    let mut emit = |mut bytes: &[u8]| {
        while !bytes.is_empty() {
            let mut page =
                pages.pop_if(|page| page.len() < PAGE_DATA_BYTES).unwrap_or_else(|| Vec::with_capacity(MAX_PAGE_BYTES));
            page.extend_from_slice(
                bytes.split_off(..bytes.len().min(PAGE_DATA_BYTES - page.len())).unwrap_or_default(),
            );
            pages.push(page);
        }
    };
    let mut head = record::file_header();
    record::encode(stamp, &mut head);
    emit(&head);
    devices.save(emit);
    pages.push(Vec::new());
    for (number, page) in (0u32..).zip(&mut pages) {
        page.extend_from_slice(&page_crc(number, page).to_le_bytes());
    }
    pages
}

fn page_crc(number: u32, data: &[u8]) -> u32 {
    crc32fast::hash(data) ^ !number
}

/// The pages' data, or `None` if any is damaged or missing.
fn join(pages: Vec<Vec<u8>>) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(pages.len() * PAGE_DATA_BYTES);
    for (number, page) in (0u32..).zip(pages) {
        let (data, _) = page
            .split_last_chunk()
            .filter(|(data, crc)| record::agree(u32::from_le_bytes(**crc), page_crc(number, data)))?;
        if data.is_empty() {
            return Some(bytes);
        }
        bytes.extend_from_slice(data);
    }
    None
}

pub(crate) fn is_checkpoint(name: Name) -> bool {
    matches!(name.kind, Kind::Checkpoint | Kind::Loading | Kind::Reloading)
}

/// `None` if the checkpoint is damaged, or has twice kept the agent from starting.
pub(crate) fn load(folder: &Folder, name: Name, seed: u64) -> Result<Option<(Stamp, Devices)>> {
    // Some damage makes sled abort the process, which only the next start can notice.
    let marked = match name.kind {
        Kind::Checkpoint => Kind::Loading.numbered(name.number),
        Kind::Loading => Kind::Reloading.numbered(name.number),
        _ => return Ok(None),
    };
    let marked = folder.rename(name, marked).map_or(name, |()| marked);
    let path = folder.path(marked);
    let pages = folder.disk.load_pages(&path).inspect_err(|error| warn!("{}: {error}", path.display()));
    let _ = folder.rename(marked, Kind::Checkpoint.numbered(name.number));
    let Some(bytes) = pages.ok().and_then(join) else { return Ok(None) };
    record::check_version(&bytes, &path)?;
    let Some(Ok((stamp, table))) = bytes.get(FILE_HEADER_BYTES as usize..).map(postcard::take_from_bytes::<Stamp>)
    else {
        return Ok(None);
    };
    Ok(Devices::load(seed, stamp.devices, table).map(|devices| (stamp, devices)))
}

/// A checkpoint that has yet to be written. That is slow, and may happen on any thread.
pub struct Checkpoint {
    pub(crate) folder: Folder,
    pub(crate) number: u64,
    pub(crate) replay_from: Location,
    pub(crate) pages: Vec<Vec<u8>>,
}

/// To be handed back to the store.
pub struct CheckpointOutcome {
    pub(crate) number: u64,
    pub(crate) replay_from: Location,
    pub(crate) result: Result<()>,
}

impl Checkpoint {
    /// The outcome to hand back if this is never written.
    pub fn abandoned(&self) -> CheckpointOutcome {
        let result = Err(std::io::Error::other("no thread could be started")).at(&self.folder.root);
        CheckpointOutcome { number: self.number, replay_from: self.replay_from, result }
    }

    pub fn write(self) -> CheckpointOutcome {
        let Checkpoint { folder, number, replay_from, pages } = self;
        let name = Kind::Checkpoint.numbered(number);
        let path = folder.path(name.unfinished());
        let result = (folder.remove(name.unfinished()))
            .and_then(|()| folder.disk.save_pages(&path, pages).at(&path))
            .and_then(|()| folder.rename(name.unfinished(), name))
            .and_then(|()| folder.fsync());
        CheckpointOutcome { number, replay_from, result }
    }
}
