//! How large a batch and the window should be on this link, learned from how earlier batches fared.
//!
//! Buffers along the way hide whether a large batch is still moving, so on a slow link batches stay
//! small enough to be acknowledged well before any timeout.

use std::time::Duration;

use crate::transport::link::Limits;

const START_BYTES: usize = 8 << 10;
const MIN_BYTES: usize = 512;
/// An upstream's limit may be raised, so what it has said of it is tested again.
const LIMIT_KEPT_FOR: Duration = Duration::from_hours(1);
/// An upstream that takes nothing, and calls a size too large that it took before, is believed only after this long.
const LOWER_LIMIT_BELIEVED_AFTER: Duration = Duration::from_mins(10);
/// A limit that was only guessed from hang-ups is tested again after this many full batches.
const GUESS_BATCHES: u32 = 200;
/// A longer queue on the link adds nothing, and an alert would have to wait behind it.
const MAX_QUEUEING: Duration = Duration::from_secs(3);
const MAX_TIMEOUT_FACTOR: u32 = 16;

pub(crate) struct Pace {
    target_bytes: usize,
    /// A size that the upstream has called too large, and when.
    refused: Option<(usize, Duration)>,
    /// Since when it has called everything too large.
    refusing_since: Option<Duration>,
    /// A size to stay within after hang-ups, and for how many more batches.
    guess: Option<(usize, u32)>,
    largest_accepted_bytes: usize,
    hang_ups: u32,
    window: usize,
    /// The size of the batch that last timed out, and how many times `ack_timeout` its next try may take.
    stall: Option<(usize, u32)>,
}

impl Default for Pace {
    fn default() -> Self {
        Pace {
            target_bytes: START_BYTES,
            refused: None,
            refusing_since: None,
            guess: None,
            largest_accepted_bytes: 0,
            hang_ups: 0,
            window: usize::MAX,
            stall: None,
        }
    }
}

impl Pace {
    /// The size to aim at.
    pub fn target_bytes(&mut self, limits: Limits, now: Duration) -> usize {
        self.refused
            .take_if(|(_, when)| now > *when + LIMIT_KEPT_FOR);
        let refused_bytes = self.refused.map_or(usize::MAX, |(bytes, _)| bytes);
        let ceiling_bytes =
            (refused_bytes / 2).min(self.guess.map_or(usize::MAX, |(bytes, _)| bytes));
        self.target_bytes
            .min(ceiling_bytes)
            .min(limits.max_batch_bytes)
            .min(limits.max_payload_bytes)
    }

    pub fn window(&self) -> usize {
        self.window
    }

    /// `took` is the time from a batch's sending to its acceptance.
    pub fn note_queueing(&mut self, took: Duration, in_flight: usize) {
        self.window = if took > MAX_QUEUEING {
            (in_flight.min(self.window) - 1).max(2)
        } else {
            self.window.saturating_add(1)
        };
    }

    /// `waited` counts from the batch's sending or the acceptance before it, whichever came later.
    pub fn accepted(&mut self, bytes: usize, full: bool, waited: Duration, limits: Limits) {
        self.stall = None;
        self.refused
            .take_if(|(refused_bytes, _)| bytes >= *refused_bytes);
        if let (Some(_), Some((refused_bytes, _))) = (self.refusing_since.take(), self.refused) {
            // It takes less and refuses more, so its limit has really been lowered.
            self.largest_accepted_bytes = self.largest_accepted_bytes.min(refused_bytes - 1);
        }
        if bytes > self.largest_accepted_bytes {
            (self.largest_accepted_bytes, self.hang_ups) = (bytes, 0);
        }
        self.guess = self
            .guess
            .and_then(|(limit, left)| Some((limit, left.checked_sub(full.into())?)));
        let timeout = limits.batch_timeout.unwrap_or(Duration::MAX);
        if waited > timeout / 2 {
            self.target_bytes = self.target_bytes.min(bytes / 2).max(MIN_BYTES);
        } else if full && waited <= timeout / 4 {
            self.target_bytes = self.target_bytes.max(2 * bytes);
        }
    }

    /// Says whether this confirms an earlier refusal. A limit that no reading could meet is taken for a mistake.
    pub fn too_large(&mut self, bytes: usize, now: Duration) -> bool {
        if bytes <= MIN_BYTES && !(1..bytes).contains(&self.largest_accepted_bytes) {
            self.target_bytes = bytes / 2;
            return false;
        }
        let earlier_bytes = self
            .refused
            .map_or(usize::MAX, |(earlier_bytes, _)| earlier_bytes);
        self.refused = Some((earlier_bytes.min(bytes), now));
        let since = *self.refusing_since.get_or_insert(now);
        earlier_bytes <= bytes
            && (bytes > self.largest_accepted_bytes || now >= since + LOWER_LIMIT_BELIEVED_AFTER)
    }

    /// How many times `ack_timeout` a batch may take.
    pub fn timeout_factor(&self) -> u32 {
        self.stall.map_or(1, |(_, timeout_factor)| timeout_factor)
    }

    pub fn stalled(&mut self, oldest_bytes: usize) {
        self.target_bytes = (oldest_bytes / 2).clamp(MIN_BYTES, START_BYTES);
        // A single reading cannot shrink, so it needs more time instead.
        let unshrinkable =
            oldest_bytes > MIN_BYTES && self.stall.is_some_and(|(bytes, _)| bytes == oldest_bytes);
        self.stall = Some((
            oldest_bytes,
            if unshrinkable {
                (2 * self.timeout_factor()).min(MAX_TIMEOUT_FACTOR)
            } else {
                1
            },
        ));
    }

    /// Some brokers answer an oversize message by hanging up. That is reason to send less, never to drop.
    pub fn hung_up(&mut self, oldest_bytes: usize) {
        self.target_bytes = self
            .target_bytes
            .min(oldest_bytes)
            .clamp(MIN_BYTES, START_BYTES);
        if oldest_bytes > self.largest_accepted_bytes {
            self.hang_ups += 1;
            if self.hang_ups >= 2 {
                self.guess = Some((
                    (oldest_bytes / 2)
                        .max(self.largest_accepted_bytes)
                        .max(MIN_BYTES),
                    GUESS_BATCHES,
                ));
            }
        } else {
            self.largest_accepted_bytes =
                (self.largest_accepted_bytes / 2).max(MIN_BYTES.min(self.largest_accepted_bytes));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: Limits = Limits {
        max_payload_bytes: 60_000,
        max_batch_bytes: 60_000,
        max_in_flight: 1,
        batch_timeout: None,
    };

    #[test]
    fn a_size_that_was_taken_before_is_given_up_only_with_proof_or_after_a_long_time() {
        let mut pace = Pace::default();
        pace.accepted(37_000, true, Duration::ZERO, LIMITS);
        assert!((0..20).all(|second| !pace.too_large(900, Duration::from_secs(second))));
        assert!(pace.too_large(900, LOWER_LIMIT_BELIEVED_AFTER));

        let mut pace = Pace::default();
        pace.accepted(37_000, true, Duration::ZERO, LIMITS);
        assert!(!pace.too_large(900, Duration::ZERO));
        pace.accepted(400, true, Duration::ZERO, LIMITS);
        assert!(pace.too_large(900, Duration::ZERO));
    }
}
