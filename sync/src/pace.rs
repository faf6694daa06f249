//! How large a batch should be on this link, learned from how earlier ones fared.
//!
//! Buffers along the way hide whether a large batch is still moving, so on a slow link batches stay
//! small enough to be acknowledged well before any timeout.

use std::time::Duration;

use crate::link::Limits;

const START_BYTES: usize = 8 << 10;
const MIN_BYTES: usize = 512;
/// An upstream's limit may be raised, so what was learned of it is tested again.
const MEMORY: Duration = Duration::from_hours(1);

pub(crate) struct Pace {
    target_bytes: usize,
    /// A size that the upstream has called too large.
    refused_bytes: usize,
    /// A size to stay within, after a refusal or after hang-ups that may be refusals.
    ceiling_bytes: usize,
    learned: Duration,
    largest_accepted_bytes: usize,
    hang_ups: u32,
}

impl Default for Pace {
    fn default() -> Self {
        Pace {
            target_bytes: START_BYTES,
            refused_bytes: usize::MAX,
            ceiling_bytes: usize::MAX,
            learned: Duration::ZERO,
            largest_accepted_bytes: 0,
            hang_ups: 0,
        }
    }
}

impl Pace {
    /// The size to aim at, and the most that a single reading may take.
    pub fn sizes(&mut self, limits: Limits, now: Duration) -> (usize, usize) {
        if now > self.learned + MEMORY {
            (self.refused_bytes, self.ceiling_bytes) = (usize::MAX, usize::MAX);
        }
        let max_bytes = limits.max_payload_bytes.min(self.refused_bytes.saturating_sub(1));
        (self.target_bytes.min(self.ceiling_bytes).min(limits.max_batch_bytes).min(max_bytes), max_bytes)
    }

    /// `waited` counts from the batch's sending or the acceptance before it, whichever came later.
    pub fn accepted(&mut self, bytes: usize, full: bool, waited: Duration, limits: Limits) {
        if bytes > self.largest_accepted_bytes {
            (self.largest_accepted_bytes, self.hang_ups) = (bytes, 0);
        }
        let patience = limits.patience.unwrap_or(Duration::MAX);
        if waited > patience / 2 {
            self.target_bytes = self.target_bytes.min(bytes / 2).max(MIN_BYTES);
        } else if full && waited <= patience / 4 {
            self.target_bytes = self.target_bytes.max(2 * bytes);
        }
    }

    pub fn too_large(&mut self, bytes: usize, now: Duration) {
        self.refused_bytes = self.refused_bytes.min(bytes);
        self.ceiling_bytes = self.ceiling_bytes.min(bytes / 2);
        self.learned = now;
    }

    pub fn stalled(&mut self, oldest_bytes: usize) {
        self.target_bytes = (oldest_bytes / 2).clamp(MIN_BYTES, START_BYTES);
    }

    /// Some brokers answer an oversize message by hanging up. That is reason to send less, never to drop.
    pub fn hung_up(&mut self, oldest_bytes: usize, now: Duration) {
        self.target_bytes = self.target_bytes.min(START_BYTES).min(oldest_bytes).max(MIN_BYTES);
        if oldest_bytes > self.largest_accepted_bytes {
            self.hang_ups += 1;
            if self.hang_ups >= 2 {
                self.ceiling_bytes = (oldest_bytes / 2).max(self.largest_accepted_bytes).max(MIN_BYTES);
                self.learned = now;
            }
        } else {
            self.largest_accepted_bytes /= 2;
        }
    }
}
