//! The steps that hold other steps, or steer them.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use super::input::{Input, Material, split_into};
use super::machine::{Machine, Scratch};
use super::outcome::{Flow, Stop, refuse};
use super::values::Found;
use crate::fault::Fault;
use crate::language::expression::{Datum, Expression};
use crate::language::step::{Action, Block, Content, Count, Encoding, Repeat, Step, Switch};
use crate::language::time::Time;
use crate::values::json_fields::write_scalar;
use crate::values::row::RowView;
use crate::values::row_writer::Copier;
use crate::values::visitor::Scalar;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

impl Machine<'_> {
    pub fn run(&mut self, steps: &[Step], input: &mut Input) -> Flow {
        self.run_here(steps, input)
    }

    /// A repeat has its own copy of this loop, which spares it a call for each round.
    #[inline(always)]
    fn run_here(&mut self, steps: &[Step], input: &mut Input) -> Flow {
        self.spend(steps.len() + 1)?;
        for Step { condition, action } in steps {
            if condition
                .as_ref()
                .is_some_and(|condition| !self.evaluate(condition, input).is_true())
            {
                continue;
            }
            if let Action::ReadNatural(natural) = action
                && self.read_natural(natural, input)
            {
                continue;
            }
            match action {
                Action::ReadNext(read) => self.read_next(read, input)?,
                Action::ReadCell(read, cell) => self.read_cell(read, *cell, input)?,
                Action::Repeat(repeat) => self.repeat(repeat, input)?,
                _ => self.run_other(action, input)?,
            }
        }
        self.check_size()
    }

    #[inline(never)]
    fn run_other(&mut self, action: &Action, input: &mut Input) -> Flow {
        match action {
            Action::Read(read) | Action::ReadNext(read) | Action::ReadCell(read, _) => {
                self.read(read, input)
            }
            Action::ReadNatural(natural) => self.read(&natural.read, input),
            Action::Repeat(repeat) => self.repeat(repeat, input),
            Action::Compute(compute) => self.compute(compute, input),
            Action::Move(at, skip) => {
                let is_there = self.go_to(at.as_ref(), input);
                let count = skip
                    .as_ref()
                    .map_or(Ok(0), |count| self.count_of(count, input))?;
                if is_there && input.take(count).is_some() {
                    Ok(())
                } else {
                    refuse(Fault::Short, "a `skip` or `at` goes beyond the end")
                }
            }
            Action::Match(condition) if !self.evaluate(condition, input).is_true() => {
                Err(Stop::NoMatch)
            }
            Action::Require(condition, text) if !self.evaluate(condition, input).is_true() => {
                refuse(Fault::Value, format_args!("the format requires {text}"))
            }
            Action::Match(_) | Action::Require(..) => Ok(()),
            Action::Device(id) => {
                let id = self.evaluate(id, input);
                let is_blank = matches!(id, Datum::Text(..)) && !id.is_true();
                self.stamps[self.level("device")?].device = if is_blank { Datum::Null } else { id };
                Ok(())
            }
            Action::Time(time) => self.time(time),
            Action::Switch(switch) => self.switch(switch, input),
            Action::Block(block) => self.block(block, input),
            Action::Members(path) => match input.material {
                Material::Json(tree, item) => tree
                    .find(item, path)
                    .map_or(Ok(()), |item| self.members(tree, item, "")),
                _ => refuse(Fault::Value, "`members` needs `json = true` around it"),
            },
        }
    }

    fn time(&mut self, time: &Time<Expression>) -> Flow {
        let time_ns = time.read_at(
            &mut self.scratch.variables,
            self.stamps[0].time_ns,
            self.arrival_ns,
        );
        if time_ns.is_none() && !time.is_optional {
            let variables = &mut self.scratch.variables;
            let mut spelled = |(key, value): (&str, &Expression)| {
                let datum = value.evaluate(variables);
                format!(
                    "{key} = {}",
                    variables.spelled(datum).as_deref().unwrap_or("null")
                )
            };
            return refuse(
                Fault::Time,
                Vec::from_iter(time.values().into_iter().map(&mut spelled)).join(", "),
            );
        }
        self.stamps[self.level("time")?].time_ns = time_ns;
        Ok(())
    }

    fn switch(&mut self, switch: &Switch, input: &mut Input) -> Flow {
        let datum = self.evaluate(&switch.on, input);
        let scalar = self.scratch.variables.scalar(datum);
        let branch = match (scalar, datum.integer()) {
            (Scalar::Text(text), _) => switch
                .texts
                .binary_search_by(|(key, _)| key.as_str().cmp(text))
                .ok()
                .map(|at| switch.texts[at].1),
            (_, Some(number)) => switch
                .numbers
                .binary_search_by_key(&number, |(key, _)| *key)
                .ok()
                .map(|at| switch.numbers[at].1),
            _ => None,
        };
        if let Some(steps) = branch
            .map(|branch| &switch.branches[branch])
            .or(switch.otherwise.as_ref())
        {
            return self.run(steps, input);
        }
        let mut value = Vec::new();
        write_scalar(&mut value, scalar);
        let in_hex = datum
            .integer()
            .map_or(String::new(), |number| format!(" ({number:#04x})"));
        refuse(
            Fault::Value,
            format_args!(
                "`{}` is {}{in_hex}, for which there is no case",
                switch.label,
                String::from_utf8_lossy(&value)
            ),
        )
    }

    #[inline(never)]
    fn repeat(&mut self, repeat: &Repeat, input: &mut Input) -> Flow {
        self.has_samples |= repeat.is_samples;
        let limit = match &repeat.count {
            Count::Of(count) => Some(self.count_of(count, input)?),
            Count::Rest => None,
        };
        if let Material::Json(tree, item) = input.material {
            let Some(list) = tree.find(item, repeat.locator.path.as_deref().unwrap_or_default())
            else {
                return Ok(());
            };
            self.spend(tree.size(item) / 8)?;
            let mut items = tree
                .children(list)
                .take(limit.unwrap_or(usize::MAX))
                .enumerate();
            return items.try_for_each(|(index, item)| {
                self.round(repeat, index, &mut Input::of(Material::Json(tree, item)))
            });
        }
        if !self.go_to(repeat.locator.at.as_ref(), input) {
            return refuse(Fault::Short, "a repeat begins beyond the end");
        }
        if let Some(count) = limit
            && self.read_pairs(repeat, count, input)?
        {
            return Ok(());
        }
        let size = repeat
            .locator
            .size
            .as_ref()
            .map(|size| self.count_of(size, input))
            .transpose()?;
        for index in 0..limit.unwrap_or(usize::MAX) {
            let before = input.next;
            if limit.is_none() && input.remaining() < size.unwrap_or(1) {
                break;
            }
            if let Some(size) = size {
                let Some(mut part) = input.take(size) else {
                    return refuse(Fault::Short, "a repeat goes beyond the end");
                };
                self.round(repeat, index, &mut part)?;
            } else {
                let outer_start = std::mem::replace(&mut input.start, before);
                self.round(repeat, index, input)?;
                input.start = outer_start;
            }
            if limit.is_none() && input.next <= before {
                return refuse(Fault::Value, "a repeat to the end reads nothing");
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn round(&mut self, repeat: &Repeat, index: usize, input: &mut Input) -> Flow {
        let slots = &mut self.scratch.variables.slots;
        repeat
            .index_slot
            .into_iter()
            .for_each(|slot| slots[slot] = Datum::Integer(index as i128));
        if !repeat.is_samples {
            return self.run_here(&repeat.steps, input);
        }
        self.sample(repeat, input)
    }

    #[inline(never)]
    fn sample(&mut self, repeat: &Repeat, input: &mut Input) -> Flow {
        let slots = &mut self.scratch.variables.slots;
        slots[repeat.own_slots.clone()].fill(Datum::Null);
        self.begin_sample();
        self.run(&repeat.steps, input)?;
        // A payload within the sample has written its rows.
        if self.in_sample {
            self.write_row(self.number, None)?;
        }
        self.in_sample = false;
        Ok(())
    }

    fn block(&mut self, block: &Block, input: &mut Input) -> Flow {
        let Block {
            locator,
            encoding,
            pad_to,
            content,
            steps,
        } = block;
        let is_cut = encoding.is_some()
            || pad_to.is_some()
            || locator.key.is_some()
            || locator.until.is_some()
            || locator.pattern.is_some();
        if let (Content::Same, false, None) = (content, is_cut, &locator.path) {
            let is_there = self.go_to(locator.at.as_ref(), input);
            let size = locator
                .size
                .as_ref()
                .map(|size| self.count_of(size, input))
                .transpose()?;
            return match size.map(|size| input.take(size)) {
                None if is_there => self.run(steps, input),
                Some(Some(mut part)) if is_there => self.run(steps, &mut part),
                _ if locator.is_optional => Ok(()),
                _ => refuse(Fault::Short, "a part's `size` goes beyond the end"),
            };
        }
        let decoded;
        let bytes = match (self.locate(locator, 0, input, "a part")?, encoding) {
            (Found::Json(tree, item), None) if matches!(content, Content::Same | Content::Json) => {
                return self.run(steps, &mut Input::of(Material::Json(tree, item)));
            }
            (Found::Missing | Found::Json(..), _) if matches!(content, Content::Payload(_)) => {
                return Err(Stop::NoMatch);
            }
            (Found::Missing | Found::Json(..), _) => return Ok(()),
            (Found::Bytes(bytes), None) => bytes,
            (Found::Bytes(text), Some(Encoding::Base64)) => {
                decoded = BASE64
                    .decode(text.trim_ascii())
                    .or_else(|error| refuse(Fault::Value, format_args!("no base64: {error}")))?;
                &decoded
            }
            (Found::Bytes(text), Some(Encoding::Hex)) => {
                decoded = crate::hex_text::parse_hex(&String::from_utf8_lossy(text))
                    .or_else(|error| refuse(Fault::Value, format_args!("no hex: {error}")))?;
                &decoded
            }
        };
        let mut bytes = Cow::Borrowed(bytes);
        if let Some(size) = pad_to.filter(|size| *size > bytes.len()) {
            bytes.to_mut().resize(size, 0);
        }
        let bytes = &*bytes;
        self.spend(bytes.len() / 2)?;
        match content {
            Content::Same => self.run(steps, &mut Input::of(Material::Bytes(bytes))),
            Content::Cells(split) => {
                let mut cells = self.scratch.splits.pop().unwrap_or_default();
                split_into(bytes, split, &mut cells);
                let outcome = self.run(
                    steps,
                    &mut Input::of(Material::Cells {
                        text: bytes,
                        cells: &cells,
                        split,
                    }),
                );
                self.scratch.splits.push(cells);
                outcome
            }
            Content::Json => {
                let mut tree = self.scratch.trees.pop().unwrap_or_default();
                let outcome = match tree.parse(bytes) {
                    Ok(()) => self.run(steps, &mut Input::of(Material::Json(&tree, 0))),
                    Err(error) => refuse(Fault::Value, format_args!("no JSON: {error}")),
                };
                self.scratch.trees.push(tree);
                outcome
            }
            Content::Payload(port) => {
                let port = port
                    .as_ref()
                    .and_then(|port| self.evaluate(port, input).integer());
                self.payload(bytes, port)
            }
        }
    }

    /// The payload's readings get the envelope's device and fields, and its time unless they have their own.
    fn payload(&mut self, bytes: &[u8], port: Option<i128>) -> Flow {
        let Some(decode) = self.payload else {
            return refuse(Fault::Value, "the source names no `payload` format");
        };
        let level = self.level("payload")?;
        let (envelope, own_cells) = (
            self.stamps[level],
            self.in_sample.then(|| self.scratch.cells[1].clone()),
        );
        let (rows, schema) = decode(bytes, port, envelope.time_ns.unwrap_or(self.arrival_ns))?;
        if rows.is_empty() && !self.in_sample {
            return Err(Stop::NoMatch);
        }
        let (mut rest, mut index) = (&rows[..], 0);
        while let Some((row, size)) = RowView::parse(schema, rest) {
            self.begin_sample();
            let Scratch {
                cells, variables, ..
            } = &mut *self.scratch;
            own_cells.iter().for_each(|own| cells[1].clone_from(own));
            row.visit(&mut Copier {
                schema: self.schema,
                cells: &mut cells[1],
            });
            let own_device = row
                .device()
                .filter(|_| envelope.device == Datum::Null && self.stamps[0].device == Datum::Null);
            self.stamps[1].device = own_device.map_or(envelope.device, |device| {
                variables.keep(&device.to_string())
            });
            self.stamps[1].time_ns = row.time_ns().or(envelope.time_ns);
            let message = self
                .schema
                .messages
                .iter()
                .position(|known| known.text == row.message.text);
            let distinction = if row.time_ns().is_some() {
                row.distinction()
            } else {
                Some(index)
            };
            // A reading with a time of its own is the same one in whichever envelope it comes.
            let outer = if row.time_ns().is_some() {
                &[][..]
            } else {
                self.distinctions
            };
            let all = std::mem::replace(&mut self.distinctions, outer);
            self.write_row(message.unwrap_or(self.number), distinction)?;
            (self.distinctions, rest, index) = (all, &rest[size..], index + 1);
        }
        self.in_sample = false;
        Ok(())
    }
}
