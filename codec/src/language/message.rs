//! One `[[messages]]` table: which frames it matches and what it reads from them.

use crate::document::{Node, Result, suggest};
use crate::language::declarations::Declarations;
use crate::language::framing::Framing;
use crate::language::layout::{Layout, Samples};
use crate::language::plain_key::PlainKey;
use crate::language::reply::Reply;
use crate::language::step::Step;
use crate::language::step_parser::StepParser;
use crate::language::value::Condition;
use crate::language::view::{ByteOrder, View};
use crate::values::schema::MessageName;

const MAX_NAME_BYTES: usize = 128;
const LAYOUT_KEYS: [&str; 4] = ["time", "fields", "samples", "device"];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Reading,
    Login,
    Heartbeat,
}

/// What tells apart readings of one device and time.
pub(crate) enum Distinction {
    Content,
    /// Of a layout.
    Field(String),
    /// Of a `read` list.
    Slot(usize),
}

pub(crate) struct Message {
    pub name: MessageName,
    pub role: Role,
    /// A bit for each shape of frame that it can have.
    pub shapes: u32,
    pub conditions: Vec<Condition>,
    /// Empty if it has steps.
    pub layout: Layout,
    pub samples: Option<Samples>,
    pub steps: Option<Vec<Step>>,
    pub slot_count: usize,
    pub distinctions: Vec<Distinction>,
    pub reply: Option<Reply>,
    /// In a format with a login, it is rejected before one.
    pub needs_login: bool,
    /// A mask for a frame's first eight bytes. Two frames that agree under it both have this message, and both fit it.
    pub deciding_bits: Option<u64>,
    pub plain_key: Option<PlainKey>,
}

/// What a message is told of its format.
pub(crate) struct FormatContext<'a> {
    pub format_name: &'a str,
    pub order: ByteOrder,
    pub framing: &'a Framing,
    pub groups: Option<&'a Node>,
}

impl Message {
    pub fn parse(
        node: &Node,
        format: &FormatContext,
        declarations: &mut Declarations,
    ) -> Result<Message> {
        let keys = [
            "name",
            "frame",
            "match",
            "role",
            "read",
            "dedup_also",
            "before_login",
            "reply",
        ];
        node.allow(&[&keys[..], &LAYOUT_KEYS].concat())?;
        let (name, order) = (parse_name(node.require("name")?)?, format.order);
        let roles = [
            ("reading", Role::Reading),
            ("login", Role::Login),
            ("heartbeat", Role::Heartbeat),
        ];
        let role = node
            .optional("role", |n| n.choice(&roles))?
            .unwrap_or(Role::Reading);
        let first_of = |keys: &[&str]| keys.iter().find_map(|key| node.get(key));
        if let Some(key) = first_of(&LAYOUT_KEYS[..3]).filter(|_| role != Role::Reading) {
            return Err(key.error("a login or heartbeat is no reading, so this key does not apply"));
        } else if let Some(key) = first_of(&LAYOUT_KEYS).filter(|_| node.get("read").is_some()) {
            return Err(key.error("a message with `read` has this as one of its steps"));
        }
        let mut layout = Layout::parse(node, order)?;
        let samples = node.optional("samples", |n| Samples::parse(n, order))?;
        if let Some(samples) = &samples {
            layout.fields.retain(|field| {
                samples
                    .layout
                    .fields
                    .iter()
                    .all(|own| own.name.text != field.name.text)
            });
        }
        let layouts =
            || std::iter::once(&layout).chain(samples.as_ref().map(|samples| &samples.layout));
        let fields: Vec<&str> = layouts()
            .flat_map(|layout| &layout.fields)
            .map(|field| &*field.name.text)
            .collect();
        for field in layouts().flat_map(|layout| &layout.fields) {
            declarations.place_of((field.name.text.clone(), None), field.value.is_whole());
        }

        let mut parser = StepParser::new(declarations, format.groups, order);
        let steps = node.optional("read", |list| parser.steps(list))?;
        let has_device = parser.sets_device || layouts().any(|layout| layout.device.is_some());
        if role == Role::Login && !has_device {
            node.require("device")?;
        }
        let distinction = |node: &Node| match node.text()? {
            "content" => Ok(Distinction::Content),
            name if steps.is_some() => parser
                .slot_of(name)
                .map(Distinction::Slot)
                .map_err(|problem| node.error(problem)),
            name if fields.contains(&name) => Ok(Distinction::Field(name.into())),
            _ => Err(node.expected("\"content\" or one of the message's fields")),
        };
        let distinctions = match node.get("dedup_also") {
            Some(list) => list
                .items()
                .iter()
                .map(distinction)
                .collect::<Result<_>>()?,
            // The hour that summer time repeats may be taken for one.
            None if parser.has_zone
                || layouts()
                    .flat_map(|layout| &layout.time)
                    .any(|time| time.has_zone()) =>
            {
                vec![Distinction::Content]
            }
            None => Vec::new(),
        };
        let conditions = node.get("match").map_or(&[][..], Node::items);
        let delivers_early = node.optional("before_login", |n| {
            n.choice(&[("reject", false), ("deliver", true)])
        })?;
        Ok(Message {
            name: MessageName::new(format.format_name, &name),
            role,
            shapes: node
                .optional("frame", |n| parse_shapes(n, format.framing))?
                .unwrap_or(u32::MAX),
            conditions: conditions
                .iter()
                .map(|n| Condition::parse(n, order))
                .collect::<Result<_>>()?,
            reply: node.optional("reply", |n| {
                Reply::parse(n, order, format.framing, &|name| parser.slot_of(name))
            })?,
            needs_login: !has_device && delivers_early != Some(true),
            deciding_bits: None,
            plain_key: PlainKey::of(&layout)
                .filter(|_| samples.is_none() && distinctions.is_empty()),
            slot_count: parser.slot_count(),
            layout,
            samples,
            steps,
            distinctions,
        })
    }

    #[inline(always)]
    pub fn matches(&self, view: View, shape: u8) -> bool {
        // As a loop, since `all` is not inlined here.
        for condition in &self.conditions {
            if !condition.holds(view) {
                return false;
            }
        }
        self.shapes >> (shape % 32) & 1 == 1
    }

    /// Once all messages are known, since those that share a field's name must agree on its kind of number.
    pub fn mark_whole_fields(&mut self, declarations: &Declarations) {
        let of_samples = self
            .samples
            .iter_mut()
            .flat_map(|samples| &mut samples.layout.fields);
        for field in self.layout.fields.iter_mut().chain(of_samples) {
            field.name.is_whole = declarations.is_whole(&field.name.text);
        }
    }

    /// Whether a frame's size alone shows that it fits, and it then has one reading and wants no reply.
    pub fn fits_by_size(&self) -> bool {
        self.role == Role::Reading
            && self.samples.is_none()
            && self.reply.is_none()
            && !self.layout.has_arrays
    }

    pub fn layouts(&self) -> impl Iterator<Item = &Layout> {
        std::iter::once(&self.layout).chain(self.samples.as_ref().map(|samples| &samples.layout))
    }

    /// Whether its frame alone gives its readings and its reply, with no steps to run.
    pub fn is_plain(&self) -> bool {
        let needs_arrival = self
            .layouts()
            .flat_map(|layout| &layout.time)
            .any(|time| time.needs_arrival());
        self.steps.is_none() && !needs_arrival && self.reply.as_ref().is_none_or(Reply::is_plain)
    }
}

fn parse_shapes(node: &Node, framing: &Framing) -> Result<u32> {
    node.items().iter().try_fold(0, |all, item| {
        let name = item.text()?;
        let named = framing
            .shapes
            .iter()
            .zip(0..)
            .filter(|(shape, _)| shape.name.as_deref() == Some(name));
        match named.fold(0, |bits, (_, number)| bits | 1 << number) {
            0 => {
                let known: Vec<&str> = framing
                    .shapes
                    .iter()
                    .filter_map(|shape| shape.name.as_deref())
                    .collect();
                Err(item.error(format_args!(
                    "no [[frame]] has this `name`; {}",
                    suggest(name, &known)
                )))
            }
            bits => Ok(all | bits),
        }
    })
}

pub(crate) fn parse_name(node: &Node) -> Result<String> {
    match node.text()? {
        name if (1..=MAX_NAME_BYTES).contains(&name.len()) => Ok(name.into()),
        _ => Err(node.expected(format_args!("a name of 1 to {MAX_NAME_BYTES} bytes"))),
    }
}
