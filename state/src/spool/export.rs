//! The backlog of a stopped agent.

use super::reader::{Reader, everyone};
use super::stored::Stored;
use crate::error::Result;
use crate::folder::Folder;
use crate::position::Cursor;
use crate::settings::{Lane, Upstream};

/// Visits each reading that some upstream has not got yet, until `visit` returns false. Changes nothing.
pub fn export(folder: &Folder, mut visit: impl FnMut(&Stored) -> bool) -> Result<()> {
    let ledger = crate::recovery::inspect(folder)?;
    let mut positions = ledger.books().positions();
    positions.retain(|(upstream, _)| Lane::of(&upstream.name).0 == Lane::Readings);
    let oldest = positions.iter().map(|(_, cursor)| cursor).min_by_key(|cursor| cursor.place).cloned();
    let waits = |stored: &Stored| {
        let lacks =
            |(upstream, cursor): &(Upstream, Cursor)| upstream.takes(stored.source()) && cursor.place <= stored.place;
        positions.is_empty() || positions.iter().any(lacks)
    };
    // There is no later to wait for.
    let mut reader = Reader::at(ledger, everyone(), oldest.unwrap_or_default());
    reader.read_attempts = 0;
    reader.read(|stored| !waits(stored) || visit(stored))?;
    Ok(())
}
