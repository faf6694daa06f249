//! One reading: a device, a time and typed fields. It borrows a frame or a row, and decodes only what is asked for.

use std::borrow::Cow;
use std::fmt;

use crate::fault::Fault;
use crate::language::layout::Layout;
use crate::language::message::{Distinction, Message};
use crate::language::value::{Kind, Value, unpadded};
use crate::language::view::View;
use crate::values::digits::Snippet;
use crate::values::json_fields::JsonFields;
use crate::values::row::{RowDevice, RowView};
use crate::values::schema::MessageName;
use crate::values::visitor::{FieldName, FieldVisitor, Spelling};

#[derive(Clone, Debug, PartialEq)]
pub enum Device<'a> {
    Number(u64),
    Text(Cow<'a, str>),
}

impl fmt::Display for Device<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Device::Number(number) => number.fmt(f),
            Device::Text(text) => text.fmt(f),
        }
    }
}

/// How a source names its devices.
#[derive(Clone, Copy, Debug, Default)]
pub struct Naming<'a> {
    pub prefix: &'a str,
    /// The id for frames that carry none.
    pub fallback: &'a str,
}

impl Naming<'_> {
    /// The id as it goes upstream.
    pub fn device(&self, reading: &Reading) -> String {
        let mut id = String::new();
        self.write_device(reading, &mut id);
        id
    }

    /// Appends that id.
    #[inline]
    pub fn write_device(&self, reading: &Reading, id: &mut String) {
        *id += self.prefix;
        let numeric = reading.numeric_device().map(Device::Number);
        match numeric.or_else(|| reading.device().ok().flatten()) {
            Some(Device::Number(number)) => *id += itoa::Buffer::new().format(number),
            Some(Device::Text(text)) => *id += &text,
            None => *id += self.fallback,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Reading<'a>(Content<'a>);

#[derive(Clone, Copy)]
enum Content<'a> {
    Framed(Framed<'a>),
    Row(RowView<'a>),
}

#[derive(Clone, Copy)]
struct Framed<'a> {
    message: &'a Message,
    frame: View<'a>,
    sample: Option<(&'a Layout, View<'a>)>,
}

impl<'a> Framed<'a> {
    /// The sample's own, or else the message's.
    #[inline(always)]
    fn inherit<T>(&self, pick: impl Fn(&'a Layout) -> Option<&'a T>) -> Option<(&'a T, View<'a>)> {
        let own = self
            .sample
            .and_then(|(layout, view)| Some((pick(layout)?, view)));
        own.or_else(|| Some((pick(&self.message.layout)?, self.frame)))
    }
}

impl<'a> Reading<'a> {
    #[inline(always)]
    pub(crate) fn of_frame(
        message: &'a Message,
        frame: View<'a>,
        sample: Option<(&'a Layout, View<'a>)>,
    ) -> Self {
        Reading(Content::Framed(Framed {
            message,
            frame,
            sample,
        }))
    }

    pub(crate) fn of_row(row: RowView<'a>) -> Self {
        Reading(Content::Row(row))
    }

    #[inline(always)]
    fn name(&self) -> &'a MessageName {
        match &self.0 {
            Content::Framed(framed) => &framed.message.name,
            Content::Row(row) => row.message,
        }
    }

    /// Makes the time of a [`Row`](crate::Row) later. A frame's stays as it is.
    pub fn shift_row_time(&mut self, by_ns: i64) {
        if let Content::Row(row) = &mut self.0 {
            row.shift_ns = by_ns;
        }
    }

    /// A hash of the names of format and message, stable across releases.
    #[inline(always)]
    pub fn kind(&self) -> u64 {
        self.name().kind
    }

    pub fn message(&self) -> &'a str {
        &self.name().text
    }

    #[inline(always)]
    pub(crate) fn json_name(&self) -> &'a Snippet {
        &self.name().json
    }

    /// A hash of what its format says tells it from others of its device and time. It is stable across releases.
    #[inline(always)]
    pub fn distinction(&self) -> Option<u64> {
        match &self.0 {
            Content::Framed(framed) if framed.message.distinctions.is_empty() => None,
            Content::Framed(framed) => Some(self.hash_of(&framed.message.distinctions)),
            Content::Row(row) => row.distinction(),
        }
    }

    /// Whether [`Reading::distinction`] gives any, at less cost.
    #[inline(always)]
    pub fn has_distinction(&self) -> bool {
        match &self.0 {
            Content::Framed(framed) => !framed.message.distinctions.is_empty(),
            Content::Row(row) => row.distinction().is_some(),
        }
    }

    #[inline(never)]
    fn hash_of(&self, distinctions: &[Distinction]) -> u64 {
        let mut text = Vec::new();
        for distinction in distinctions {
            self.write_key_text(
                if let Distinction::Field(name) = distinction {
                    Some(name)
                } else {
                    None
                },
                &mut text,
            );
            text.push(b'\n');
        }
        xxhash_rust::xxh3::xxh3_64(&text)
    }

    /// Whether it has a time of its own.
    #[inline(always)]
    pub fn is_timed(&self) -> bool {
        match &self.0 {
            Content::Framed(framed) => {
                let time = framed.inherit(|layout| layout.time.as_ref());
                time.is_some_and(|(time, _)| !time.is_optional || self.has_valid_time())
            }
            Content::Row(row) => row.time_ns().is_some(),
        }
    }

    #[inline(never)]
    fn has_valid_time(&self) -> bool {
        matches!(self.time(), Ok(Some(_)))
    }

    /// A quick way to the usual kind of id. If it gives none, ask [`Reading::device`].
    #[inline(always)]
    pub fn numeric_device(&self) -> Option<u64> {
        let framed = match &self.0 {
            Content::Framed(framed) => framed,
            Content::Row(row) => return row.numeric_device(),
        };
        let (value, view) = framed.inherit(|layout| layout.device.as_ref())?;
        value.word.as_ref()?.read(view)?.try_into().ok()
    }

    /// A quick way to the usual kinds of id and time together. If it gives none, ask for each.
    #[inline(always)]
    pub(crate) fn plain_key(&self) -> Option<(u64, i64)> {
        match &self.0 {
            Content::Framed(framed) => framed.message.plain_key.as_ref()?.read(framed.frame),
            Content::Row(_) => None,
        }
    }

    /// `None` if the frame carries no id.
    pub fn device(&self) -> Result<Option<Device<'a>>, Fault> {
        let framed = match &self.0 {
            Content::Framed(framed) => framed,
            Content::Row(row) => {
                return Ok(row.device().map(|device| match device {
                    RowDevice::Number(number) => Device::Number(number),
                    RowDevice::Text(text) => Device::Text(text.into()),
                }));
            }
        };
        let Some((value, view)) = framed.inherit(|layout| layout.device.as_ref()) else {
            return Ok(None);
        };
        if value.is_text() {
            return Ok(text_device(value, value.bytes(view).ok_or(Fault::Short)?).map(Device::Text));
        }
        let number = value.integer(view).ok_or(Fault::Device)?;
        Ok(Some(u64::try_from(number).map_or_else(
            |_| Device::Text(number.to_string().into()),
            Device::Number,
        )))
    }

    /// Nanoseconds since 1970, or `None` if the frame carries no time.
    #[inline(always)]
    pub fn time(&self) -> Result<Option<i64>, Fault> {
        let framed = match &self.0 {
            Content::Framed(framed) => framed,
            Content::Row(row) => return Ok(row.time_ns()),
        };
        let Some((time, mut view)) = framed.inherit(|layout| layout.time.as_ref()) else {
            return Ok(None);
        };
        match time.read(&mut view) {
            None if !time.is_optional => Err(Fault::Time),
            time_ns => Ok(time_ns),
        }
    }

    /// As [`Reading::time`], with the zone and the wrapping that only the arrival can settle.
    pub(crate) fn time_at(&self, arrival_ns: i64) -> Result<Option<i64>, Fault> {
        let Content::Framed(framed) = &self.0 else {
            return self.time();
        };
        let Some((time, mut view)) = framed.inherit(|layout| layout.time.as_ref()) else {
            return Ok(None);
        };
        let time_ns = time.read_at(&mut view, None, arrival_ns);
        if time_ns.is_some() || time.is_optional {
            Ok(time_ns)
        } else {
            Err(Fault::Time)
        }
    }

    /// Gives the visitor each field's name and typed value, in the order of the format or schema.
    #[inline(always)]
    pub fn visit_fields(&self, visitor: &mut impl FieldVisitor) {
        let framed = match &self.0 {
            Content::Framed(framed) => framed,
            Content::Row(row) => return row.visit(visitor).unwrap_or_default(),
        };
        let (mut part, mut next) = (Some((&framed.message.layout, framed.frame)), framed.sample);
        // One place of call, so that the visitor is inlined.
        while let Some((layout, view)) = part {
            for field in &layout.fields {
                if visitor.field(FieldName(Spelling::Declared(&field.name))) {
                    field.visit_value(view, visitor);
                }
            }
            part = next.take();
        }
    }
}

impl Reading<'_> {
    /// Appends the fields as one JSON object.
    #[inline]
    pub fn write_fields(&self, out: &mut Vec<u8>) {
        self.write_object(JsonFields::values(out, None));
    }

    #[inline]
    fn write_object(&self, mut fields: JsonFields) {
        fields.out.push(b'{');
        fields.named = true;
        self.visit_fields(&mut fields);
        fields.close(b'}');
    }

    /// Appends one field's value as JSON, or nothing if the reading has no such field.
    pub fn write_field(&self, name: &str, out: &mut Vec<u8>) {
        self.visit_fields(&mut JsonFields::values(out, Some(name)));
    }

    /// Appends the text that a `dedup_also` key is a hash of: of one field, or of all.
    ///
    /// Keys are stored, so this text must stay the same in every release, even where the JSON is corrected.
    pub fn write_key_text(&self, field: Option<&str>, out: &mut Vec<u8>) {
        let mut fields = JsonFields {
            for_dedup_key: true,
            ..JsonFields::values(out, field)
        };
        match field {
            Some(_) => self.visit_fields(&mut fields),
            None => self.write_object(fields),
        }
    }
}

/// Bytes that are not UTF-8 are escaped, since replacing them would take two devices for one.
fn text_device<'a>(value: &Value, bytes: &'a [u8]) -> Option<Cow<'a, str>> {
    if value.kind != Kind::Text {
        return Some(value.with_text(bytes, str::to_owned).into());
    }
    let bytes = Some(unpadded(bytes)).filter(|bytes| !bytes.is_empty())?;
    Some(
        std::str::from_utf8(bytes)
            .map_or_else(|_| bytes.escape_ascii().to_string().into(), Cow::Borrowed),
    )
}
