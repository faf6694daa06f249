//! Tells the store of steps of the wall clock, and whether it has been set.

use edge_state::SET_CLOCK_NS;

use crate::commit::committer::Committer;
use crate::commit::thread::exit_if_fatal;

/// If the kernel cannot be asked, the clock counts as synchronised.
#[allow(unsafe_code, reason = "no kept library reads this status")]
fn is_synchronised() -> bool {
    // SAFETY: `timex` is plain integers, for which zeros are valid, and the call only fills in this one. With `modes`
    // at zero it changes nothing.
    unsafe { libc::adjtimex(&mut std::mem::zeroed()) != libc::TIME_ERROR }
}

#[derive(Default)]
pub struct ClockWatch {
    was_unset: bool,
}

impl ClockWatch {
    pub async fn look(&mut self, committer: &Committer) {
        // In this order, no step can come between the last one taken and the report that the clock is set.
        let is_unset = edge_sync::now_ns() < SET_CLOCK_NS;
        let steps = edge_sync::take_clock_steps(is_synchronised());
        if std::mem::replace(&mut self.was_unset, is_unset) != is_unset || !steps.is_empty() {
            let _ = committer
                .call(move |store| exit_if_fatal(store.note_clock(&steps, is_unset)))
                .await;
        }
    }
}
