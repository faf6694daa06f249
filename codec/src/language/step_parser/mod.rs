//! From a message's `read` list to its steps.

mod blocks;

use std::collections::HashMap;

use regex::bytes::RegexBuilder;

use crate::document::{Node, Result, suggest};
use crate::language::declarations::Declarations;
use crate::language::expression::{Expression, Names};
use crate::language::scaling::Scaling;
use crate::language::step::*;
use crate::language::time::Time;
use crate::language::value::{Kind, MEANING_KEYS, Value};
use crate::language::view::ByteOrder;

const MAX_DEPTH: usize = 16;
/// In a whole format, with each `use` written out.
const MAX_STEPS: usize = 20_000;
const MAX_PATTERNS: usize = 256;
const MAX_PATTERN_BYTES: usize = 256 << 10;
const LOCATOR_KEYS: [&str; 8] = [
    "at", "cell", "size", "key", "path", "until", "pattern", "optional",
];
/// The keys that tell what a step does, in the order in which they are looked for.
const KINDS: [&str; 19] = [
    "use", "switch", "repeat", "samples", "read", "payload", "split", "json", "type", "value",
    "skip", "match", "require", "device", "time", "members", "path", "at", "cell",
];

/// Parses the steps of one message.
pub(crate) struct StepParser<'a> {
    declarations: &'a mut Declarations,
    groups: Option<&'a Node>,
    order: ByteOrder,
    slots: HashMap<String, usize>,
    depth: usize,
    in_samples: bool,
    /// What a value with no name is called, within a group.
    given_name: Option<Node>,
    pub sets_device: bool,
    pub has_zone: bool,
}

impl<'a> StepParser<'a> {
    pub fn new(
        declarations: &'a mut Declarations,
        groups: Option<&'a Node>,
        order: ByteOrder,
    ) -> StepParser<'a> {
        let slots = GIVEN_NAMES
            .iter()
            .zip(0..)
            .map(|(name, slot)| (format!("\0{name}"), slot))
            .collect();
        StepParser {
            declarations,
            groups,
            order,
            slots,
            depth: 0,
            in_samples: false,
            given_name: None,
            sets_device: false,
            has_zone: false,
        }
    }

    pub fn slot_count(&self) -> usize {
        self.slots.len()
    }

    pub fn slot_of(&self, name: &str) -> std::result::Result<usize, String> {
        self.slots.get(name).or(self.slots.get(&format!("\0{name}"))).copied().ok_or_else(|| {
            let mut known: Vec<&str> = self.slots.keys().map(|name| name.trim_start_matches('\0')).collect();
            known.sort_unstable();
            format!("nothing named `{name}` has been read before this (text goes in single quotes); {}", suggest(name, &known))
        })
    }

    fn new_slot(&mut self, name: &str) -> usize {
        let next = self.slots.len();
        *self.slots.entry(name.into()).or_insert(next)
    }

    fn expression(&self, node: &Node) -> Result<Expression> {
        Expression::parse(node, &|name| self.slot_of(name))
    }

    fn optional(&self, node: &Node, key: &str) -> Result<Option<Expression>> {
        node.optional(key, |n| self.expression(n))
    }

    pub fn steps(&mut self, list: &Node) -> Result<Vec<Step>> {
        if self.depth >= MAX_DEPTH {
            return Err(list.error(format_args!(
                "steps nest at most {MAX_DEPTH} deep; does a group use itself?"
            )));
        }
        self.depth += 1;
        let mut steps = Vec::new();
        for node in list.items() {
            self.declarations.steps += 1;
            if self.declarations.steps > MAX_STEPS {
                return Err(node.error(format_args!(
                    "a format has at most {MAX_STEPS} steps, with each `use` written out"
                )));
            }
            node.entries()?;
            match (self.optional(node, "if")?, self.action(node)?) {
                (None, Action::Block(block)) if node.get("use").is_some() => {
                    steps.extend(block.steps)
                }
                (condition, action) => steps.push(Step { condition, action }),
            }
        }
        self.depth -= 1;
        Ok(steps)
    }

    fn action(&mut self, node: &Node) -> Result<Action> {
        let allow = |keys: &[&[&str]]| node.allow(&[&["if"], &keys.concat()[..]].concat());
        let Some((kind, given)) = KINDS
            .into_iter()
            .find_map(|kind| Some((kind, node.get(kind)?)))
        else {
            allow(&[
                &KINDS,
                &LOCATOR_KEYS,
                &MEANING_KEYS,
                &["name", "count", "negative_if"],
            ])?;
            return Err(node.error("the key `type` is missing, or another that says what this step does, such as `value` or `skip`"));
        };
        let is_move = matches!(kind, "at" | "cell") && node.get("name").is_none();
        allow(&match kind {
            "use" => vec![&["use", "name"][..]],
            "switch" => vec![&["switch", "cases", "otherwise"][..]],
            "repeat" | "samples" => vec![
                &["read", "index", "at", "cell", "size", "path"],
                std::slice::from_ref(&kind),
            ],
            "read" | "split" | "json" => vec![
                &[
                    "read", "split", "assign", "quote", "json", "encoding", "pad_to",
                ][..],
                &LOCATOR_KEYS,
            ],
            "payload" => vec![&["payload", "port", "encoding"][..], &LOCATOR_KEYS],
            "value" => vec![&["name", "value", "scale", "add"][..]],
            _ if is_move || kind == "skip" => vec![&["skip", "at", "cell"][..]],
            "type" | "path" | "at" | "cell" => vec![
                &["name", "count", "negative_if"][..],
                &MEANING_KEYS,
                &LOCATOR_KEYS,
            ],
            _ => vec![std::slice::from_ref(&kind)],
        })?;
        Ok(match kind {
            "use" => self.group(node, given)?,
            "switch" => self.switch(node, given)?,
            "repeat" | "samples" => self.repeat(node, given, kind == "samples")?,
            "read" | "split" | "json" | "payload" => self.block(node)?,
            "value" => {
                let (expression, scaling) =
                    (self.expression(given)?, Scaling::parse(node)?.as_decimal());
                Action::Compute(Box::new(Compute {
                    expression,
                    scaling,
                    target: self.target(node, false)?,
                }))
            }
            _ if is_move || kind == "skip" => {
                Action::Move(self.locator(node)?.at, self.optional(node, "skip")?)
            }
            "match" => Action::Match(self.expression(given)?),
            "require" => Action::Require(
                self.expression(given)?,
                given.text().unwrap_or_default().into(),
            ),
            "device" => {
                self.sets_device = true;
                Action::Device(self.expression(given)?)
            }
            "time" => {
                let names: Names = &|name| self.slot_of(name);
                let time = Time::parse(given, &names)?;
                self.has_zone |= time.has_zone();
                Action::Time(Box::new(time))
            }
            "members" => {
                self.declarations.has_open_names = true;
                Action::Members(parse_path(given)?)
            }
            _ => self.read(node)?,
        })
    }

    fn locator(&mut self, node: &Node) -> Result<Locator> {
        let mut ways = ["at", "cell", "key", "path"]
            .into_iter()
            .filter_map(|key| node.get(key));
        if let Some(second) = ways.nth(1) {
            return Err(second.error("give only one of `at`, `cell`, `key` and `path`"));
        }
        self.declarations.patterns += usize::from(node.get("pattern").is_some());
        let pattern = |n: &Node| match RegexBuilder::new(n.text()?)
            .unicode(false)
            .size_limit(MAX_PATTERN_BYTES)
            .build()
        {
            _ if self.declarations.patterns > MAX_PATTERNS => {
                Err(n.error(format_args!("a format has at most {MAX_PATTERNS} patterns")))
            }
            built => {
                built.map_err(|error| n.error(error.to_string().lines().last().unwrap_or_default()))
            }
        };
        Ok(Locator {
            at: self.optional(node, "at")?.or(self.optional(node, "cell")?),
            size: self.optional(node, "size")?,
            key: node.optional("key", some_text)?,
            path: node.optional("path", parse_path)?,
            until: node.optional("until", some_text)?,
            pattern: node.optional("pattern", pattern)?,
            is_optional: node.optional("optional", Node::boolean)? == Some(true),
        })
    }

    fn target(&mut self, node: &Node, is_whole: bool) -> Result<Target> {
        let given = self.given_name.clone();
        let node = match (node.get("name"), &given) {
            (None, Some(name)) => name,
            _ => node.require("name")?,
        };
        let name = node.text()?;
        if !(1..=128).contains(&name.len()) || name.contains('\0') {
            return Err(node.expected("a name of 1 to 128 bytes"));
        }
        let field = match name
            .split_once('{')
            .map(|(before, rest)| (before, rest.split_once('}')))
        {
            _ if name.starts_with('_') => None,
            None => Some(FieldTarget::Declared(
                self.declarations.place_of((name.into(), None), is_whole),
            )),
            Some((before, Some((inner, after)))) if !after.contains('{') => {
                let slot = self.slot_of(inner).map_err(|problem| node.error(problem))?;
                self.declarations.has_open_names |= before.is_empty() && after.is_empty();
                Some(FieldTarget::Template(
                    self.declarations
                        .place_of((before.into(), Some(after.into())), is_whole),
                    slot,
                ))
            }
            _ => {
                return Err(
                    node.expected("a name with at most one part in braces, such as \"io_{_id}\"")
                );
            }
        };
        Ok(Target {
            slot: self.new_slot(name),
            field,
            label: name.into(),
        })
    }

    fn count(&self, node: &Node) -> Result<Count> {
        if node
            .text()
            .is_ok_and(|text| text.eq_ignore_ascii_case("rest"))
        {
            Ok(Count::Rest)
        } else {
            self.expression(node).map(Count::Of)
        }
    }

    fn read(&mut self, node: &Node) -> Result<Action> {
        let locator = self.locator(node)?;
        let has_meaning = locator.path.is_none()
            || MEANING_KEYS
                .iter()
                .chain(&["count", "negative_if"])
                .any(|key| node.get(key).is_some());
        let value = has_meaning
            .then(|| Value::parse_meaning(node, self.order))
            .transpose()?;
        let (count, negative_if) = (
            node.optional("count", |n| self.count(n))?,
            self.optional(node, "negative_if")?,
        );
        let is_binary_number = value
            .as_ref()
            .is_some_and(|value| matches!(value.kind, Kind::Unsigned | Kind::Signed | Kind::Float));
        let is_unsized = is_binary_number && value.as_ref().is_some_and(|value| value.size == 0);
        let has_only = |keys: &[&str]| {
            LOCATOR_KEYS
                .iter()
                .all(|key| keys.contains(key) || node.get(key).is_none())
        };
        let is_next = is_binary_number
            && count.is_none()
            && has_only(&["size"])
            && is_unsized == locator.size.is_some();
        let is_cell = !is_binary_number
            && value.as_ref().is_some_and(|value| value.size == 0)
            && count.is_none()
            && has_only(&["at", "cell", "optional"]);
        let cell = node
            .get("cell")
            .or(node.get("at"))
            .map(|cell| cell.integer(0..=usize::MAX));
        let natural_order = value
            .as_ref()
            .and_then(Value::natural_order)
            .filter(|_| is_next);
        let size = match (&locator.size, &value) {
            (Some(Expression::Variable(slot)), _) => Some(Size::InSlot(*slot)),
            (None, Some(value)) => Some(Size::Fixed(value.size)),
            _ => None,
        };
        let is_whole = locator.path.is_none() && value.as_ref().is_some_and(Value::is_whole);
        let read = Box::new(Read {
            locator,
            value,
            negative_if,
            count,
            target: self.target(node, is_whole)?,
        });
        Ok(match (natural_order.zip(size), cell.transpose()) {
            (Some((order, size)), _) => Action::ReadNatural(Natural {
                size,
                order,
                slot: read.target.slot,
                field: read.target.field,
                read,
            }),
            _ if is_next => Action::ReadNext(read),
            (_, Ok(cell)) if is_cell => Action::ReadCell(read, cell),
            _ => Action::Read(read),
        })
    }
}

fn some_text(node: &Node) -> Result<Vec<u8>> {
    Some(Vec::from(node.text()?))
        .filter(|text| (1..=128).contains(&text.len()))
        .ok_or_else(|| node.expected("1 to 128 bytes of text"))
}

/// `a.b.0` or `$.a.b[0]`, or a list of names for those that hold a dot.
fn parse_path(node: &Node) -> Result<Vec<String>> {
    let Ok(text) = node.text() else {
        return node
            .items()
            .iter()
            .map(|part| part.text().map(String::from))
            .collect();
    };
    let parts = text
        .strip_prefix('$')
        .unwrap_or(text)
        .split(['.', '[', ']']);
    Ok(parts
        .filter(|part| !part.is_empty())
        .map(String::from)
        .collect())
}
