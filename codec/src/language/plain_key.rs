//! The fast path to a frame's id and time, where each is one integer at a fixed place.

use crate::language::layout::Layout;
use crate::language::time::PlainTime;
use crate::language::view::View;
use crate::language::word::Word;

#[derive(Clone, Copy)]
pub(crate) struct PlainKey {
    device: Word,
    time: PlainTime,
}

impl PlainKey {
    pub fn of(layout: &Layout) -> Option<PlainKey> {
        Some(PlainKey {
            device: layout.device.as_ref()?.word?,
            time: layout.time.as_ref()?.as_plain()?,
        })
    }

    /// `None` leaves the frame to the general path, which also finds its fault.
    #[inline(always)]
    pub fn read(&self, view: View) -> Option<(u64, i64)> {
        let device = self.device.read(view)?.try_into().ok()?;
        Some((device, self.time.read(view)?))
    }
}
