//! What turns stored bytes into readings: a format for frames, or a schema for rows.

use std::sync::Arc;

use crate::decoding::format::Format;
use crate::decoding::frame::Frame;
use crate::decoding::reading::Reading;
use crate::values::row::RowView;
use crate::values::schema::Schema;

#[derive(Clone)]
#[non_exhaustive]
pub enum Definition {
    Format(Arc<Format>),
    Schema(Arc<Schema>),
}

/// A frame or a row, with the readings in it.
#[derive(Clone, Copy)]
pub struct Unit<'a> {
    bytes: &'a [u8],
    content: Content<'a>,
}

#[derive(Clone, Copy)]
enum Content<'a> {
    Frame(Frame<'a>),
    Row(RowView<'a>),
}

impl Format {
    /// What its readings are stored under.
    pub fn definition(self: &Arc<Self>) -> Definition {
        if self.keeps_frames() {
            Definition::Format(self.clone())
        } else {
            Definition::Schema(self.schema.clone())
        }
    }
}

impl Definition {
    /// A hash of all that it says.
    pub fn id(&self) -> [u8; 8] {
        match self {
            Definition::Format(format) => format.id().0,
            Definition::Schema(schema) => schema.id,
        }
    }

    /// What [`Format::parse`] or [`Schema::from_bytes`] makes it from again.
    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Definition::Format(format) => format.text().as_bytes(),
            Definition::Schema(schema) => schema.as_bytes(),
        }
    }

    /// The frame or row that `bytes` start with, if it has readings.
    #[inline(always)]
    pub fn first_unit<'a>(&'a self, bytes: &'a [u8]) -> Option<Unit<'a>> {
        match self {
            Definition::Format(format) => {
                let bytes = format.frames(bytes).next()?;
                Some(Unit {
                    bytes,
                    content: Content::Frame(format.open(bytes).ok()??),
                })
            }
            Definition::Schema(schema) => {
                let (row, size) = RowView::parse(schema, bytes)?;
                Some(Unit {
                    bytes: &bytes[..size],
                    content: Content::Row(row),
                })
            }
        }
    }

    /// The readings of frames or rows that follow one another.
    #[inline]
    pub fn readings<'a>(&'a self, mut bytes: &'a [u8]) -> impl Iterator<Item = Reading<'a>> {
        let units = std::iter::from_fn(move || {
            let unit = self.first_unit(bytes)?;
            bytes = &bytes[unit.bytes.len()..];
            Some(unit)
        });
        units.flat_map(|unit| (0..unit.reading_count()).map(move |index| unit.reading(index)))
    }
}

impl<'a> Unit<'a> {
    #[inline(always)]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// Becomes the unit that `run` begins with, if a glance shows that to be a frame of the same size and message.
    #[doc(hidden)]
    #[inline(always)]
    pub fn move_to_alike(&mut self, run: &'a [u8]) -> bool {
        if let Content::Frame(frame) = &mut self.content
            && let Some(next) = frame.alike_in(run)
        {
            (self.bytes, *frame) = (next.bytes(), next);
            return true;
        }
        false
    }

    #[inline(always)]
    pub fn reading_count(&self) -> usize {
        match &self.content {
            Content::Frame(frame) => frame.reading_count(),
            Content::Row(_) => 1,
        }
    }

    /// `index` must be below [`Unit::reading_count`].
    #[inline(always)]
    pub fn reading(&self, index: usize) -> Reading<'a> {
        match &self.content {
            Content::Frame(frame) => frame.reading(index),
            Content::Row(row) => Reading::of_row(*row),
        }
    }
}
