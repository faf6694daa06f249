//! The steps that hold other steps: `use`, `switch`, `repeat`, `samples` and blocks.

use super::{StepParser, some_text};
use crate::document::{Node, Result, suggest};
use crate::language::expression::parse_integer;
use crate::language::step::{Action, Block, Content, Encoding, Locator, Repeat, Split, Switch};

const MAX_PADDED_BYTES: usize = 4096;

impl StepParser<'_> {
    pub(super) fn group(&mut self, node: &Node, name: &Node) -> Result<Action> {
        let all = self
            .groups
            .map(Node::entries)
            .transpose()?
            .unwrap_or_default();
        let wanted = name.text()?;
        let Some((_, list)) = all.iter().find(|(known, _)| known == wanted) else {
            let known: Vec<&str> = all.iter().map(|(known, _)| known.as_str()).collect();
            return Err(name.error(format_args!(
                "[groups] has no list of this name; {}",
                suggest(wanted, &known)
            )));
        };
        let outer = self.given_name.clone();
        self.given_name = node.get("name").cloned().or(outer.clone());
        let steps = self.steps(list)?;
        self.given_name = outer;
        Ok(Action::Block(Box::new(Block {
            locator: Locator::default(),
            encoding: None,
            pad_to: None,
            content: Content::Same,
            steps,
        })))
    }

    pub(super) fn switch(&mut self, node: &Node, on: &Node) -> Result<Action> {
        let (label, on) = (on.text().unwrap_or_default().into(), self.expression(on)?);
        let (mut numbers, mut texts, mut branches) =
            (Vec::new(), Vec::<(String, usize)>::new(), Vec::new());
        for (keys, list) in node.require("cases")?.entries()? {
            for key in keys.split(',').map(str::trim) {
                let is_taken = |number| numbers.iter().any(|(known, _)| *known == number);
                if texts.iter().any(|(known, _)| known == key)
                    || parse_integer(key).is_some_and(is_taken)
                {
                    return Err(list.error(format_args!("{key:?} has a case already")));
                }
                numbers.extend(parse_integer(key).map(|number| (number, branches.len())));
                texts.push((key.into(), branches.len()));
            }
            branches.push(self.steps(list)?);
        }
        numbers.sort_unstable();
        texts.sort_unstable();
        let otherwise = node.optional("otherwise", |list| self.steps(list))?;
        Ok(Action::Switch(Box::new(Switch {
            on,
            numbers,
            texts,
            branches,
            otherwise,
            label,
        })))
    }

    pub(super) fn repeat(&mut self, node: &Node, count: &Node, is_samples: bool) -> Result<Action> {
        if is_samples && self.in_samples {
            return Err(count.error("samples cannot hold samples; make the outer ones a `repeat`"));
        }
        let (count, locator) = (self.count(count)?, self.locator(node)?);
        let index_slot = node
            .optional("index", Node::text)?
            .map(|name| self.new_slot(name));
        let (first_slot, was_in_samples) = (self.slots.len(), self.in_samples);
        self.in_samples |= is_samples;
        let steps = self.steps(node.require("read")?)?;
        self.in_samples = was_in_samples;
        let own_slots = first_slot..if is_samples {
            self.slots.len()
        } else {
            first_slot
        };
        Ok(Action::Repeat(Box::new(Repeat {
            count,
            locator,
            is_samples,
            index_slot,
            own_slots,
            steps,
        })))
    }

    pub(super) fn block(&mut self, node: &Node) -> Result<Action> {
        let is_set = |key| {
            node.optional(key, Node::boolean)
                .map(|flag| flag == Some(true))
        };
        let quote = |n: &Node| {
            <[u8; 1]>::try_from(some_text(n)?)
                .map(|[quote]| quote)
                .map_err(|_| n.expected("one character"))
        };
        let content = if is_set("payload")? {
            self.declarations.takes_payload = true;
            Content::Payload(self.optional(node, "port")?)
        } else if ["split", "assign", "quote"]
            .iter()
            .any(|key| node.get(key).is_some())
        {
            let (assign, quote) = (
                node.optional("assign", some_text)?,
                node.optional("quote", quote)?,
            );
            Content::Cells(Split {
                separator: some_text(node.require("split")?)?,
                assign,
                quote,
            })
        } else if is_set("json")? {
            Content::Json
        } else {
            Content::Same
        };
        let encoding = node.optional("encoding", |n| {
            n.choice(&[("base64", Encoding::Base64), ("hex", Encoding::Hex)])
        })?;
        let locator = self.locator(node)?;
        let steps = if let Content::Payload(_) = content {
            Vec::new()
        } else {
            self.steps(node.require("read")?)?
        };
        Ok(Action::Block(Box::new(Block {
            locator,
            encoding,
            pad_to: node.optional("pad_to", |n| n.integer(1..=MAX_PADDED_BYTES))?,
            content,
            steps,
        })))
    }
}
