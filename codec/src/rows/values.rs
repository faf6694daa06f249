//! The steps that read or compute one value, and make it a field.

use super::input::{Input, Material};
use super::machine::{Machine, Scratch};
use super::members::MAX_NAME_BYTES;
use super::outcome::{Flow, refuse};
use crate::fault::Fault;
use crate::language::expression::{Datum, Expression};
use crate::language::scaling::Number;
use crate::language::step::{Compute, Count, FieldTarget, Locator, Read, Target};
use crate::language::value::{Kind, Value, unpadded};
use crate::values::json_tree::JsonTree;
use crate::values::row::CellName;
use crate::values::visitor::Scalar;

pub(super) enum Found<'a> {
    Missing,
    Bytes(&'a [u8]),
    Json(&'a JsonTree, usize),
}

impl Machine<'_> {
    #[inline(always)]
    pub fn evaluate(&mut self, expression: &Expression, input: &Input) -> Datum {
        self.scratch.variables.remaining = input.remaining();
        expression.evaluate(&mut self.scratch.variables)
    }

    #[inline(always)]
    pub fn count_of(&mut self, expression: &Expression, input: &Input) -> Flow<usize> {
        match expression
            .plain_integer(&self.scratch.variables)
            .or_else(|| self.evaluate(expression, input).integer())
            .map(usize::try_from)
        {
            Some(Ok(count)) => Ok(count),
            _ => refuse(
                Fault::Short,
                "a size or count is negative, or no whole number",
            ),
        }
    }

    /// Says whether the offset exists.
    #[inline(always)]
    pub fn go_to(&mut self, at: Option<&Expression>, input: &mut Input) -> bool {
        let Some(at) = at else { return true };
        let at = self.evaluate(at, input).integer();
        at.and_then(|at| input.go_to(at)).is_some()
    }

    /// Finds a step's bytes, and moves past them. `own_size` is that of its type, or 0.
    pub fn locate<'i>(
        &mut self,
        locator: &Locator,
        own_size: usize,
        input: &mut Input<'i>,
        label: &str,
    ) -> Flow<Found<'i>> {
        let beyond = || {
            if locator.is_optional {
                Ok(Found::Missing)
            } else {
                refuse(Fault::Short, format_args!("`{label}` lies beyond the end"))
            }
        };
        if !self.go_to(locator.at.as_ref(), input) {
            return beyond();
        }
        let size = match &locator.size {
            Some(size) => Some(self.count_of(size, input)?),
            None => Some(own_size).filter(|size| *size > 0),
        };
        let whole = match (input.material, &locator.key, &locator.path) {
            (Material::Json(tree, item), None, path) => {
                let path = path.as_deref().unwrap_or_default();
                self.spend(tree.size(item) * path.len() / 8)?;
                let Some(item) = tree.find(item, path) else {
                    return Ok(Found::Missing);
                };
                match tree.scalar(item) {
                    Some(Scalar::Text(text)) => text.as_bytes(),
                    _ => return Ok(Found::Json(tree, item)),
                }
            }
            (Material::Cells { split, .. }, Some(key), _) if split.assign.is_some() => {
                self.spend(input.end - input.start)?;
                let Some(value) = input.value_of(key) else {
                    return Ok(Found::Missing);
                };
                value
            }
            (_, Some(_), _) => {
                return refuse(
                    Fault::Value,
                    format_args!(
                        "`{label}` has a `key`, which needs a `split` with `assign` around it"
                    ),
                );
            }
            (_, _, Some(_)) => {
                return refuse(
                    Fault::Value,
                    format_args!("`{label}` has a `path`, which needs `json = true` around it"),
                );
            }
            (Material::Cells { text, cells, .. }, ..) => match input.take(1) {
                Some(taken) => &text[cells[taken.start].clone()],
                None => return beyond(),
            },
            (Material::Bytes(bytes), ..) => &bytes[input.next..input.end],
        };
        let Some(mut bytes) = size.map_or(Some(whole), |size| whole.get(..size)) else {
            return beyond();
        };
        let end = locator
            .until
            .as_ref()
            .and_then(|ends| bytes.iter().position(|byte| ends.contains(byte)));
        if let (Material::Bytes(_), true) = (
            input.material,
            size.or(end).is_some() || locator.pattern.is_none(),
        ) {
            input.next += size.or(end.map(|end| end + 1)).unwrap_or(bytes.len());
        }
        bytes = &bytes[..end.unwrap_or(bytes.len())];
        self.spend(bytes.len() / 8)?;
        let Some(pattern) = &locator.pattern else {
            return Ok(Found::Bytes(bytes));
        };
        self.spend(bytes.len() / 2)?;
        let found = pattern
            .captures(bytes)
            .and_then(|found| found.get(usize::from(found.len() > 1)));
        Ok(found.map_or(Found::Missing, |found| Found::Bytes(found.as_bytes())))
    }

    #[inline(never)]
    pub fn read_cell(&mut self, read: &Read, cell: Option<usize>, input: &mut Input) -> Flow {
        let index = cell.map_or(input.next, |cell| input.start.saturating_add(cell));
        let (Material::Cells { text, cells, .. }, Some(value), true) =
            (input.material, &read.value, index < input.end)
        else {
            return self.read(read, input);
        };
        let bytes = &text[cells[index].clone()];
        input.next = index + 1;
        self.spend(bytes.len() / 8)?;
        let datum = self.convert_here(read, value, bytes, true)?;
        self.set(&read.target, datum, bytes)
    }

    #[inline(never)]
    pub fn read_next(&mut self, read: &Read, input: &mut Input) -> Flow {
        let (Material::Bytes(bytes), Some(value)) = (input.material, &read.value) else {
            return self.read(read, input);
        };
        let size = match &read.locator.size {
            Some(size) => self.count_of(size, input)?,
            None => value.size,
        };
        if size > input.remaining() || size > 8 {
            return self.read(read, input);
        }
        let bytes = &bytes[input.next..][..size];
        input.next += size;
        let datum = self.number(read, value, value.raw_number(bytes).unwrap_or(Number::Null));
        self.set(&read.target, datum, bytes)
    }

    #[inline(never)]
    pub fn read(&mut self, read: &Read, input: &mut Input) -> Flow {
        let (target, is_text) = (&read.target, !matches!(input.material, Material::Bytes(_)));
        let own_size = read
            .value
            .as_ref()
            .filter(|_| !is_text)
            .map_or(0, |value| value.size);
        if let (Some(count), Some(value)) = (&read.count, &read.value) {
            return self.read_array(read, value, count, input);
        }
        match (
            self.locate(&read.locator, own_size, input, &target.label)?,
            &read.value,
        ) {
            (Found::Missing, _) => self.scratch.variables.slots[target.slot] = Datum::Null,
            (Found::Bytes(bytes), Some(value)) => {
                let datum = self.convert(read, value, bytes, is_text)?;
                self.set(target, datum, bytes)?;
            }
            (Found::Bytes(text), None) => {
                let datum = self.scratch.variables.keep(&String::from_utf8_lossy(text));
                self.set(target, datum, text)?;
            }
            (Found::Json(tree, item), Some(value)) => {
                let datum = self.convert_json(read, value, tree, item)?;
                self.set(target, datum, &[])?;
            }
            (Found::Json(tree, item), None) => match tree.scalar(item) {
                Some(scalar) => {
                    let datum = self.scratch.variables.keep_scalar(scalar);
                    self.set(target, datum, &[])?;
                }
                None => {
                    // To an expression, an array or object is its size.
                    self.scratch.variables.slots[target.slot] =
                        Datum::Integer(tree.children(item).count() as i128);
                    if target.field.is_some() {
                        self.members(tree, item, &target.label)?;
                    }
                }
            },
        }
        Ok(())
    }

    #[inline(always)]
    fn number(&mut self, read: &Read, value: &Value, raw: Number) -> Datum {
        let variables = &mut self.scratch.variables;
        let is_negative = read
            .negative_if
            .as_ref()
            .is_some_and(|flag| flag.evaluate(variables).is_true());
        let number = value.field_number(raw, is_negative);
        if value.is_coded() {
            value.with_scalar(number, |scalar| variables.keep_scalar(scalar))
        } else {
            number.into()
        }
    }

    fn convert(&mut self, read: &Read, value: &Value, bytes: &[u8], is_cell: bool) -> Flow<Datum> {
        self.convert_here(read, value, bytes, is_cell)
    }

    #[inline(always)]
    fn convert_here(
        &mut self,
        read: &Read,
        value: &Value,
        bytes: &[u8],
        is_cell: bool,
    ) -> Flow<Datum> {
        let label = &read.target.label;
        let bytes = if is_cell && value.kind == Kind::Text {
            bytes.trim_ascii()
        } else {
            bytes
        };
        if value.is_text() {
            let is_null = (is_cell && bytes.is_empty()) || value.is_null_text(unpadded(bytes));
            let variables = &mut self.scratch.variables;
            // Replacing what is not UTF-8 could make two ids one.
            return Ok(match std::str::from_utf8(unpadded(bytes)) {
                _ if is_null => Datum::Null,
                Ok(text) if value.kind == Kind::Text => variables.keep(text),
                Err(_) if value.kind == Kind::Text && read.target.field.is_none() => {
                    variables.keep(&unpadded(bytes).escape_ascii().to_string())
                }
                _ => value.with_text(bytes, |text| variables.keep(text)),
            });
        } else if !is_cell && matches!(value.kind, Kind::Unsigned | Kind::Signed) && bytes.len() > 8
        {
            return refuse(
                Fault::Value,
                format_args!(
                    "`{label}` has {} bytes, and an integer at most 8",
                    bytes.len()
                ),
            );
        }
        match if is_cell {
            value.raw_number_of_text(bytes)
        } else {
            value.raw_number(bytes)
        } {
            Some(raw) => Ok(self.number(read, value, raw)),
            None => refuse(
                Fault::Value,
                format_args!(
                    "`{label}` is \"{}\", which is {}",
                    bytes[..bytes.len().min(40)].escape_ascii(),
                    if value.kind == Kind::Bool {
                        "none of 1, -1, true, on, yes, 0, false, off and no"
                    } else {
                        "no such number; if it means no value, list it under `null`"
                    }
                ),
            ),
        }
    }

    /// For any JSON value but text, which is read as a cell is.
    fn convert_json(
        &mut self,
        read: &Read,
        value: &Value,
        tree: &JsonTree,
        item: usize,
    ) -> Flow<Datum> {
        let scalar = tree.scalar(item);
        let datum = self
            .scratch
            .variables
            .keep_scalar(scalar.unwrap_or(Scalar::Null));
        match (scalar, value.kind) {
            (Some(Scalar::Null), _) => Ok(Datum::Null),
            (Some(Scalar::Text(text)), _) => self.convert(read, value, text.as_bytes(), true),
            (Some(_), Kind::Float) => Ok(self.number(
                read,
                value,
                datum.real().map_or(Number::Null, Number::Double),
            )),
            (_, Kind::Text) => {
                let mut json = Vec::new();
                tree.write(item, &mut json);
                Ok(self.scratch.variables.keep(&String::from_utf8_lossy(&json)))
            }
            (Some(_), Kind::Spelled(notation)) if notation.is_real() => {
                Ok(self.number(read, value, datum.number()))
            }
            _ => match datum.integer() {
                Some(whole) => Ok(self.number(read, value, Number::Integer(whole))),
                None => refuse(
                    Fault::Value,
                    format_args!("`{}` is no such number", read.target.label),
                ),
            },
        }
    }

    fn read_array(&mut self, read: &Read, value: &Value, count: &Count, input: &mut Input) -> Flow {
        let label = &read.target.label;
        let mut items = Vec::new();
        if read.locator.path.is_some() {
            let Found::Json(tree, array) = self.locate(&read.locator, 0, input, label)? else {
                return Ok(());
            };
            self.spend(tree.size(array))?;
            for item in tree.children(array) {
                items.push((self.convert_json(read, value, tree, item)?, &[][..]));
            }
        } else if self.go_to(read.locator.at.as_ref(), input) {
            let is_cells = matches!(input.material, Material::Cells { .. });
            let size = read
                .locator
                .size
                .as_ref()
                .map_or(Ok(if is_cells { 0 } else { value.size }), |size| {
                    self.count_of(size, input)
                })?;
            let step = if is_cells { 1 } else { size.max(1) };
            let count = if let Count::Of(count) = count {
                self.count_of(count, input)?
            } else {
                input.remaining() / step
            };
            if count > input.remaining() / step && read.locator.is_optional {
                return Ok(());
            }
            for _ in 0..count {
                self.spend(1)?;
                let Found::Bytes(bytes) = self.locate(&Locator::default(), size, input, label)?
                else {
                    break;
                };
                items.push((self.convert(read, value, bytes, is_cells)?, bytes));
            }
        } else if !read.locator.is_optional {
            return refuse(Fault::Short, format_args!("`{label}` lies beyond the end"));
        } else {
            return Ok(());
        }
        self.scratch.variables.slots[read.target.slot] = Datum::Integer(items.len() as i128);
        if self.output.notes.is_some() {
            items
                .iter()
                .enumerate()
                .for_each(|(index, (datum, bytes))| {
                    self.note(bytes, &format!("{label}[{index}]"), *datum)
                });
        }
        let Some(field) = read.target.field else {
            return Ok(());
        };
        let level = self.begin_field(field, label)?;
        let Scratch {
            cells, variables, ..
        } = &mut *self.scratch;
        cells[level].begin_array();
        items
            .iter()
            .for_each(|(datum, _)| cells[level].scalar(variables.scalar(*datum)));
        cells[level].end_array();
        self.check_size()
    }

    pub fn compute(&mut self, compute: &Compute, input: &Input) -> Flow {
        let datum = match self.evaluate(&compute.expression, input) {
            datum @ (Datum::Text(..) | Datum::Bool(_)) => datum,
            datum => compute.scaling.apply(datum.number()).into(),
        };
        self.set(&compute.target, datum, &[])
    }

    #[inline(always)]
    fn set(&mut self, target: &Target, datum: Datum, bytes: &[u8]) -> Flow {
        self.scratch.variables.slots[target.slot] = datum;
        if self.output.notes.is_some() {
            let label = if let Some(FieldTarget::Template(place, slot)) = target.field {
                self.spelled_name(place, slot)
            } else {
                None
            };
            self.note(bytes, label.as_deref().unwrap_or(&target.label), datum);
        }
        let Some(field) = target.field else {
            return Ok(());
        };
        let level = self.begin_field(field, &target.label)?;
        let Scratch {
            cells, variables, ..
        } = &mut *self.scratch;
        cells[level].scalar(variables.scalar(datum));
        if matches!(datum, Datum::Text(..)) {
            self.check_size()
        } else {
            Ok(())
        }
    }

    fn spelled_name(&self, place: u32, slot: usize) -> Option<String> {
        let (name, variables) = (&self.schema.names[place as usize], &self.scratch.variables);
        let part = variables
            .spelled(variables.slots[slot])
            .filter(|part| part.len() <= MAX_NAME_BYTES)?;
        Some(format!(
            "{}{part}{}",
            name.text,
            name.after.as_deref().unwrap_or("")
        ))
    }

    /// Gives the level of the cells that now wait for the value.
    #[inline(always)]
    fn begin_field(&mut self, field: FieldTarget, label: &str) -> Flow<usize> {
        let (level, spelled);
        level = self.level(label)?;
        let name = match field {
            FieldTarget::Declared(place) => CellName::Declared(place),
            FieldTarget::Template(place, slot) => match self.scratch.variables.slots[slot] {
                Datum::Integer(number) if number as u64 as i128 == number => {
                    CellName::Numbered(place, number as u64)
                }
                _ => {
                    spelled = self.spelled_name(place, slot);
                    let Some(text) = &spelled else {
                        return refuse(
                            Fault::Value,
                            format_args!("the name `{label}` cannot be filled in"),
                        );
                    };
                    CellName::Text(text)
                }
            },
        };
        self.scratch.cells[level].name(self.schema, name);
        Ok(level)
    }
}
