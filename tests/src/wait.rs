//! Waits that are generous, and end as soon as their condition holds.

use std::thread::sleep;
use std::time::{Duration, Instant};

pub const TIMEOUT: Duration = Duration::from_secs(60);

#[track_caller]
pub fn until(what: &str, condition: impl FnMut() -> bool) {
    until_within(TIMEOUT, what, condition);
}

#[track_caller]
pub fn until_within(limit: Duration, what: &str, condition: impl FnMut() -> bool) {
    assert!(
        holds_within(limit, condition),
        "waited {limit:?} for {what}"
    );
}

pub fn holds_within(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > limit {
            return false;
        }
        sleep((start.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_millis(250)));
    }
    true
}

/// Gives something that must not happen the time to happen. A busy machine cannot make this fail a test.
pub fn settle() {
    sleep(Duration::from_millis(400));
}
