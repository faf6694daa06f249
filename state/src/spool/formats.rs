//! The formats that the spool's frames were accepted under.

use std::sync::Arc;

use edge_codec::Format;
use tracing::warn;

use super::entry::Entry;
use crate::error::Result;
use crate::folder::Kind;
use crate::ledger::Ledger;
use crate::record::Scanner;

impl Ledger {
    pub(crate) fn learn_format(&self, name: &str, text: &[u8]) {
        let text = String::from_utf8_lossy(text);
        let mut books = self.books();
        if !books.formats.values().any(|known| known.name() == name && known.text() == text) {
            match Format::parse(&format!("{name}.toml"), &text) {
                Ok(format) => drop(books.formats.insert(format.id(), Arc::new(format))),
                Err(error) => warn!("a format in the spool cannot be used: {error}"),
            }
        }
    }

    pub(crate) fn learn_formats(&self, segment: u64, size: u64) -> Result<()> {
        let Some(mut scanner) = Scanner::open(&self.folder, Kind::Segment.numbered(segment))? else { return Ok(()) };
        scanner.for_each(0, size, |_, payload| {
            if let Some((Entry::Format { name }, text)) = Entry::decode(payload) {
                self.learn_format(&name, text);
            }
            Ok(())
        })
    }
}
