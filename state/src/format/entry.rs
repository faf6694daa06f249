//! What a segment's records hold: one or more entries, each a tag, a length and its content.
//!
//! A crash keeps a record whole or not at all, so entries that share one take effect together. The tags of version 1
//! are not used again, so a segment whose header is damaged can still be read.

use std::path::Path;

use edge_codec::Definition;

use crate::error::{Error, Result};
use crate::format::change::{Change, ChangeView};
use crate::format::head::Head;
use crate::format::record::encode;
use crate::format::summary::Summary;
use crate::format::v1;

const FEATURES: u8 = 16;
const SUMMARY: u8 = 17;
const FORMAT: u8 = 18;
const SCHEMA: u8 = 19;
const READINGS: u8 = 20;
const CHANGES: u8 = 21;

#[allow(
    clippy::large_enum_variant,
    reason = "one exists at a time, and most are the large kind"
)]
pub(crate) enum Entry<'a> {
    Features(Vec<String>),
    Summary(Summary),
    Format {
        name: &'a str,
        text: &'a [u8],
    },
    Schema(&'a [u8]),
    /// With frames as they arrived, or rows.
    Readings(Head, &'a [u8]),
    /// Only a start needs their content, which [`decode_changes`] gives.
    Changes,
}

/// The tag, the content and the size of the first entry. One of version 1 fills its record.
fn split(bytes: &[u8]) -> Option<(u8, &[u8], usize)> {
    let (&tag, rest) = bytes.split_first()?;
    if tag <= v1::POSITIONS {
        return Some((tag, rest, bytes.len()));
    }
    let (content, rest): (&[u8], _) = postcard::take_from_bytes(rest).ok()?;
    Some((tag, content, bytes.len() - rest.len()))
}

/// The record's checksum has passed, so this is no damage.
fn unknown(bytes: &[u8], path: &Path) -> Error {
    Error::unsupported(
        path,
        format_args!(
            "a reader for entries of kind {}",
            bytes.first().copied().unwrap_or(0)
        ),
    )
}

impl<'a> Entry<'a> {
    /// The first entry in `bytes`, and its size.
    pub fn decode(bytes: &'a [u8], path: &Path) -> Result<(Entry<'a>, usize)> {
        let decoded =
            split(bytes).and_then(|(tag, content, size)| Some((Entry::of(tag, content)?, size)));
        decoded.ok_or_else(|| unknown(bytes, path))
    }

    /// Visits each entry of a record, with the bytes from its start on.
    pub fn for_each(
        mut payload: &'a [u8],
        path: &Path,
        mut visit: impl FnMut(Entry<'a>, &'a [u8]) -> Result<()>,
    ) -> Result<()> {
        while !payload.is_empty() {
            let (entry, size) = Entry::decode(payload, path)?;
            visit(entry, payload)?;
            payload = &payload[size..];
        }
        Ok(())
    }

    fn of(tag: u8, content: &'a [u8]) -> Option<Entry<'a>> {
        Some(match tag {
            FEATURES => Entry::Features(postcard::from_bytes(content).ok()?),
            SUMMARY => Entry::Summary(postcard::from_bytes(content).ok()?),
            FORMAT | v1::FORMAT => {
                let (name, text) = postcard::take_from_bytes(content).ok()?;
                Entry::Format { name, text }
            }
            SCHEMA => Entry::Schema(content),
            READINGS => Head::decode(content).map(|(head, body)| Entry::Readings(head, body))?,
            CHANGES => Entry::Changes,
            v1::SUMMARY => Entry::Summary(v1::summary(content)?.0),
            v1::POSITIONS => Entry::Summary(v1::positions(content)?),
            v1::READINGS => {
                v1::readings(content).map(|(head, _, body)| Entry::Readings(head, body))?
            }
            _ => return None,
        })
    }
}

/// The changes to the keyed state in the first entry.
pub(crate) fn decode_changes(bytes: &[u8], path: &Path) -> Result<Vec<Change>> {
    let changes = split(bytes).and_then(|(tag, content, _)| match tag {
        CHANGES => postcard::from_bytes(content).ok(),
        v1::SUMMARY => v1::summary(content).map(|(_, changes)| changes),
        v1::READINGS => v1::readings(content).map(|(_, changes, _)| changes),
        _ => Some(Vec::new()),
    });
    changes.ok_or_else(|| unknown(bytes, path))
}

fn append(out: &mut Vec<u8>, tag: u8, write_start: impl FnOnce(&mut Vec<u8>), body: &[u8]) {
    let mut start = Vec::new();
    write_start(&mut start);
    out.push(tag);
    encode(&(start.len() + body.len()), out);
    out.extend_from_slice(&start);
    out.extend_from_slice(body);
}

pub(crate) fn append_features(out: &mut Vec<u8>, features: &[&str]) {
    append(out, FEATURES, |start| encode(&features, start), &[]);
}

pub(crate) fn append_summary(out: &mut Vec<u8>, summary: &Summary) {
    append(out, SUMMARY, |start| encode(summary, start), &[]);
}

pub(crate) fn append_definition(out: &mut Vec<u8>, definition: &Definition) {
    match definition {
        Definition::Format(format) => append(
            out,
            FORMAT,
            |start| encode(&format.name(), start),
            definition.as_bytes(),
        ),
        Definition::Schema(_) => append(out, SCHEMA, |_| {}, definition.as_bytes()),
        _ => unreachable!("a kind of definition that has no tag"),
    }
}

pub(crate) fn append_readings(out: &mut Vec<u8>, head: &Head, body: &[u8]) {
    append(out, READINGS, |start| head.encode(start), body);
}

pub(crate) fn append_changes(out: &mut Vec<u8>, changes: &[ChangeView]) {
    append(out, CHANGES, |start| encode(&changes, start), &[]);
}
