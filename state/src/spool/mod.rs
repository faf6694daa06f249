//! The spool: append-only segment files of [`entry::Entry`] records.

pub(crate) mod entry;
pub(crate) mod export;
mod formats;
pub(crate) mod pending;
pub(crate) mod reader;
pub(crate) mod stored;
pub(crate) mod writer;
