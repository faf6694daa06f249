//! The fast path to a plain integer. Lengths, matches, ids and times are read several times a frame.

use crate::language::view::{ByteOrder, View};

/// An integer at a fixed offset, cut out of the eight bytes that end with it or begin the frame.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Word {
    start: u32,
    value_end: u32,
    big_endian: bool,
    mask: u64,
    shift: u32,
    /// Flipping the sign bit and subtracting it extends the sign. The subtraction is part of `add`.
    sign_bit: u64,
    add: i128,
}

impl Word {
    pub fn new(
        place: std::ops::Range<u32>,
        order: ByteOrder,
        mask: u64,
        signed: bool,
        add: i64,
    ) -> Word {
        let start = place.end.saturating_sub(8);
        let big_endian = order == ByteOrder::Big;
        let bytes_below = if big_endian {
            start + 8 - place.end
        } else {
            place.start - start
        };
        let sign_bit = u64::from(signed) << (mask.ilog2() - mask.trailing_zeros());
        let mask = mask << (8 * bytes_below);
        let add = i128::from(add) - i128::from(sign_bit);
        Word {
            start,
            value_end: place.end,
            big_endian,
            mask,
            shift: mask.trailing_zeros(),
            sign_bit,
            add,
        }
    }

    /// `None` if the view is too short for this path.
    #[inline(always)]
    pub fn read(&self, view: View) -> Option<i128> {
        let start = self.start as usize;
        let bytes = view
            .bytes
            .get(start..start + 8)
            .filter(|_| self.value_end as usize <= view.body_end)?;
        let word = u64::from_le_bytes(bytes.try_into().ok()?);
        let word = if self.big_endian {
            word.swap_bytes()
        } else {
            word
        };
        Some(i128::from((word & self.mask) >> self.shift ^ self.sign_bit) + self.add)
    }
}
