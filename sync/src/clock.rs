//! The wall clock. It only labels things: no timeout or horizon depends on it.
//!
//! While it is not to be trusted, each look at it also looks for a step. So every time that is given out lies clearly
//! before a step or after it.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use edge_state::{ClockStep, SET_CLOCK_NS};
use rustix::time::{ClockId, clock_gettime};

/// Less is taken for the noise of reading two clocks.
const MIN_STEP_NS: i64 = 1_000_000_000;

static IS_DOUBTED: AtomicBool = AtomicBool::new(false);
static WATCH: Mutex<Watch> = Mutex::new(Watch {
    offset_ns: None,
    doubted_from_ns: i64::MIN,
    steps: Vec::new(),
});

struct Watch {
    /// The wall clock less the time since boot, at the last look.
    offset_ns: Option<i64>,
    /// Earlier times were given out while it was trusted, or cannot be told from later ones.
    doubted_from_ns: i64,
    steps: Vec<ClockStep>,
}

fn wall_ns() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| {
        i64::try_from(since.as_nanos()).unwrap_or(i64::MAX)
    })
}

/// Unlike the monotonic clock it runs on during a suspend, which is no step.
fn since_boot_ns() -> i64 {
    let time = clock_gettime(ClockId::Boottime);
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

impl Watch {
    fn lock() -> MutexGuard<'static, Watch> {
        WATCH.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn look(&mut self) -> i64 {
        let (before_ns, wall_ns, boot_ns) = (since_boot_ns(), wall_ns(), since_boot_ns());
        // Otherwise the thread was held up in between.
        if boot_ns - before_ns < MIN_STEP_NS / 10 {
            self.note(wall_ns, wall_ns - boot_ns);
        }
        wall_ns
    }

    fn note(&mut self, wall_ns: i64, offset_ns: i64) {
        let step_ns =
            offset_ns.saturating_sub(self.offset_ns.replace(offset_ns).unwrap_or(offset_ns));
        let until_ns = wall_ns
            .saturating_sub(step_ns)
            .saturating_add(MIN_STEP_NS / 2);
        if step_ns >= MIN_STEP_NS {
            let span_ns = self.doubted_from_ns..=until_ns;
            self.steps.push(ClockStep::new(span_ns, step_ns));
        } else if step_ns <= -MIN_STEP_NS {
            self.doubted_from_ns = self.doubted_from_ns.max(until_ns);
        }
    }
}

/// Nanoseconds since 1970.
pub fn now_ns() -> i64 {
    match IS_DOUBTED.load(SeqCst) {
        true => Watch::lock().look(),
        false => wall_ns(),
    }
}

/// Gives the steps forward since the last call, if the clock was not to be trusted then. It is to be trusted if it
/// stands in 2026 or later, and `is_synchronised`.
pub fn take_clock_steps(is_synchronised: bool) -> Vec<ClockStep> {
    let mut watch = Watch::lock();
    let now_ns = watch.look();
    let steps = std::mem::take(&mut watch.steps);
    if IS_DOUBTED.swap(now_ns < SET_CLOCK_NS || !is_synchronised, SeqCst) {
        return steps;
    }
    watch.doubted_from_ns = now_ns;
    Vec::new()
}

/// As [`now_ns`], or `None` if the clock has plainly not been set.
pub(crate) fn set_clock_ns() -> Option<i64> {
    Some(now_ns()).filter(|ns| *ns >= SET_CLOCK_NS)
}
