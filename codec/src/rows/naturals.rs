//! Short ways for unsigned integers that are taken as they are, which is most of what trackers send.
//!
//! Each gives false, and does nothing, where the long way is needed.

use super::input::{Input, Material};
use super::machine::{Machine, Scratch};
use super::outcome::Flow;
use crate::language::expression::Datum;
use crate::language::step::{Action, FieldTarget, Natural, Repeat, Size, Step};
use crate::values::row::CellName;
use crate::values::visitor::Scalar;

/// The limits of a reading are checked only after the last pair.
const MAX_PAIRS: usize = 255;

impl Machine<'_> {
    #[inline(always)]
    fn size_of(&self, natural: &Natural) -> Option<usize> {
        match natural.size {
            Size::Fixed(size) => Some(size),
            Size::InSlot(slot) => match self.scratch.variables.slots[slot] {
                Datum::Integer(size @ 1..=8) => Some(size as usize),
                _ => None,
            },
        }
    }

    /// The bytes from the next on, if there are that many, and nothing is to be explained or refused.
    #[inline(always)]
    fn plain_bytes<'i>(&self, size: usize, input: &Input<'i>) -> Option<&'i [u8]> {
        let Material::Bytes(bytes) = input.material else {
            return None;
        };
        let is_plain = self.output.notes.is_none() && self.has_samples == self.in_sample;
        (is_plain && size <= input.remaining()).then(|| &bytes[input.next..])
    }

    #[inline(always)]
    pub fn read_natural(&mut self, natural: &Natural, input: &mut Input) -> bool {
        let Some(size) = self.size_of(natural) else {
            return false;
        };
        let Some(bytes) = self.plain_bytes(size, input) else {
            return false;
        };
        let Scratch {
            variables, cells, ..
        } = &mut *self.scratch;
        let number = natural.order.read_start(bytes, size);
        let cells = &mut cells[usize::from(self.in_sample)];
        match natural.field {
            None => {}
            Some(FieldTarget::Declared(place)) => {
                cells.name(self.schema, CellName::Declared(place))
            }
            Some(FieldTarget::Template(place, slot)) => match variables.slots[slot] {
                Datum::Integer(id) if id as u64 as i128 == id => {
                    cells.name(self.schema, CellName::Numbered(place, id as u64))
                }
                _ => return false,
            },
        }
        if natural.field.is_some() {
            cells.scalar(Scalar::Integer(number.into()));
        }
        variables.slots[natural.slot] = Datum::Integer(number.into());
        input.next += size;
        true
    }

    /// For `count` rounds of an id, and a value that is named by it.
    #[inline(always)]
    pub fn read_pairs(&mut self, repeat: &Repeat, count: usize, input: &mut Input) -> Flow<bool> {
        let Some((id, value, place)) = pair_of(repeat).filter(|_| count <= MAX_PAIRS) else {
            return Ok(false);
        };
        let (Some(id_size), Some(value_size)) = (self.size_of(id), self.size_of(value)) else {
            return Ok(false);
        };
        let size = count * (id_size + value_size);
        let Some(mut bytes) = self.plain_bytes(size, input) else {
            return Ok(false);
        };
        self.spend(count * (repeat.steps.len() + 1))?;
        let Scratch {
            variables, cells, ..
        } = &mut *self.scratch;
        let (cells, mut last) = (&mut cells[usize::from(self.in_sample)], None);
        for _ in 0..count {
            let name = id.order.read_start(bytes, id_size);
            let number = value.order.read_start(&bytes[id_size..], value_size);
            cells.name(self.schema, CellName::Numbered(place, name));
            cells.scalar(Scalar::Integer(number.into()));
            (last, bytes) = (Some((name, number)), &bytes[id_size + value_size..]);
        }
        if let Some((name, number)) = last {
            variables.slots[id.slot] = Datum::Integer(name.into());
            variables.slots[value.slot] = Datum::Integer(number.into());
        }
        input.next += size;
        self.check_size().map(|()| true)
    }
}

/// The id, the value and the place of its name, if each round reads just those, in the same sizes.
#[inline(always)]
fn pair_of(repeat: &Repeat) -> Option<(&Natural, &Natural, u32)> {
    let [first, second] = &repeat.steps[..] else {
        return None;
    };
    let (id, value) = (natural_of(first)?, natural_of(second)?);
    let (None, Some(FieldTarget::Template(place, named_by))) = (id.field, value.field) else {
        return None;
    };
    let varies = |size| matches!(size, Size::InSlot(slot) if slot == id.slot || slot == value.slot);
    let is_plain =
        !repeat.is_samples && repeat.index_slot.is_none() && repeat.locator.size.is_none();
    (is_plain && named_by == id.slot && !varies(id.size) && !varies(value.size))
        .then_some((id, value, place))
}

#[inline(always)]
fn natural_of(step: &Step) -> Option<&Natural> {
    match (&step.condition, &step.action) {
        (None, Action::ReadNatural(natural)) => Some(natural),
        _ => None,
    }
}
