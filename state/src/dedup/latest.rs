//! A series' last few keys, in eight bytes. Most new keys need no other place until the next seal, and most repeats
//! are found here without a look into the history.

const MAX_KEYS: u64 = 4;
/// That holds 17 minutes.
const GAP_BITS: u64 = 20;
const MAX_GAP_MS: u64 = (1 << GAP_BITS) - 1;
const NS_A_MS: u64 = 1_000_000;

const IS_KEY: u64 = 1 << 3;
const UNSEALED_MASK: u64 = IS_KEY - 1;
const GAPS_AT: u64 = 4;

/// A key is known by its age, which is its distance from the series' newest time.
///
/// From the lowest bit up: how many of the keys are unsealed, whether the newest time is that of a key, and the gaps
/// in milliseconds from each key to the one before. A gap of zero stands for no key.
#[derive(Clone, Copy, Default)]
pub(super) struct Latest(u64);

impl Latest {
    /// With one more key, which is unsealed and `gap_ns` newer. The oldest may drop out, or all if the gap does not fit.
    #[inline]
    pub fn followed_by(self, gap_ns: u64) -> Latest {
        let gap_ms = gap_ns / NS_A_MS;
        if self.0 & IS_KEY == 0 || gap_ms > MAX_GAP_MS || gap_ms * NS_A_MS != gap_ns {
            return Latest(IS_KEY | 1);
        }
        let gaps = self.0 >> GAPS_AT << GAP_BITS | gap_ms;
        Latest(gaps << GAPS_AT | IS_KEY | MAX_KEYS.min(self.unsealed() + 1))
    }

    /// How many of its keys, from the newest back, are kept nowhere else.
    #[inline]
    pub fn unsealed(self) -> u64 {
        self.0 & UNSEALED_MASK
    }

    /// Once its unsealed keys have been copied elsewhere.
    pub fn handed_over(self) -> Latest {
        Latest(self.0 & !UNSEALED_MASK)
    }

    /// `place` is 0 for the newest key.
    #[inline]
    pub fn age_ns(self, place: u64) -> u64 {
        let gap_ms = |number| self.0 >> (GAPS_AT + number * GAP_BITS) & MAX_GAP_MS;
        (0..place).map(gap_ms).sum::<u64>() * NS_A_MS
    }

    #[inline]
    pub fn holds(self, age_ns: u64) -> bool {
        self.0 & IS_KEY != 0 && (0..MAX_KEYS).any(|place| self.age_ns(place) == age_ns)
    }
}
