//! A message's `device`, `time`, `fields` and `samples`: values at fixed offsets.

use crate::document::{Node, Result};
use crate::language::field::{Count, Field};
use crate::language::time::Time;
use crate::language::value::{Kind, Value};
use crate::language::view::{ByteOrder, MAX_FRAME_BYTES, View, offset};
use crate::values::row_writer::MAX_FIELDS;

const MAX_DEVICE_BYTES: usize = 128;

pub(crate) struct Samples {
    pub at: isize,
    pub size: usize,
    pub count: Count,
    pub layout: Layout,
}

/// What is read from a frame, or from each of its samples.
pub(crate) struct Layout {
    pub device: Option<Value>,
    pub time: Option<Time<Value>>,
    pub fields: Vec<Field>,
    /// How far the fixed places reach from the start, and from the end.
    reach: (usize, usize),
    pub has_arrays: bool,
}

impl Samples {
    pub fn parse(node: &Node, order: ByteOrder) -> Result<Samples> {
        node.allow(&["at", "size", "count", "device", "time", "fields"])?;
        let size = node.require("size")?.integer(1..=MAX_FRAME_BYTES)?;
        let layout = Layout::parse(node, order)?;
        let reach = layout.reach.0.max(layout.reach.1);
        if reach > size {
            return Err(node.require("size")?.error(format_args!(
                "a sample's values need {reach} bytes, not {size}"
            )));
        }
        Ok(Samples {
            at: offset(node.require("at")?)?,
            size,
            count: Count::parse(node.require("count")?, order)?,
            layout,
        })
    }
}

impl Layout {
    pub fn parse(node: &Node, order: ByteOrder) -> Result<Layout> {
        let entries = node.optional("fields", Node::entries)?.unwrap_or_default();
        if entries.len() > MAX_FIELDS {
            return Err(node.error(format_args!("a message has at most {MAX_FIELDS} fields")));
        }
        let fields: Vec<Field> = entries
            .iter()
            .map(|(name, n)| Field::parse(name, n, order))
            .collect::<Result<_>>()?;
        let device = node.optional("device", |n| match Value::parse(n, order, &[])? {
            value if value.size > MAX_DEVICE_BYTES => Err(n.error(format_args!(
                "a device id has at most {MAX_DEVICE_BYTES} bytes"
            ))),
            value if matches!(value.kind, Kind::Text | Kind::Hex) => Ok(value),
            _ => Value::parse_whole(n, order, &[]),
        })?;
        let time = node.optional("time", |n| Time::parse(n, &order))?;
        if let Some(since) = node.get("time").and_then(|time| time.get("since")) {
            return Err(since.error("only a time in a `read` list can be added to the frame's"));
        }

        let values = device.iter().chain(
            time.iter()
                .flat_map(|time| time.values().into_iter().map(|(_, value)| value)),
        );
        // An array may be empty, so only its sign flag is a fixed place.
        let in_fields = fields
            .iter()
            .flat_map(|field| field.value.places().skip(field.count.is_some().into()));
        // "rest" fits wherever it starts within the frame, so most arrays need no check of their own.
        let is_rest =
            |field: &&Field| matches!(field.count, Some(Count::Rest)) && field.value.at >= 0;
        let rests = fields
            .iter()
            .filter(is_rest)
            .map(|field| (field.value.at, 0));
        let reach = values
            .flat_map(Value::places)
            .chain(in_fields)
            .chain(rests)
            .fold((0, 0), |(start, end), (at, size)| {
                if at < 0 {
                    (start, at.unsigned_abs().max(end))
                } else {
                    ((at.unsigned_abs() + size).max(start), end)
                }
            });
        Ok(Layout {
            has_arrays: fields
                .iter()
                .any(|field| field.count.is_some() && !is_rest(&field)),
            device,
            time,
            fields,
            reach,
        })
    }

    #[inline(always)]
    pub fn fits(&self, view: View) -> bool {
        self.reach.0 <= view.body_end
            && self.reach.1 <= view.bytes.len()
            && (!self.has_arrays || self.arrays_fit(view))
    }

    #[inline(never)]
    fn arrays_fit(&self, view: View) -> bool {
        self.fields
            .iter()
            .all(|field| field.count.is_none() || field.locate(view).is_some())
    }
}
