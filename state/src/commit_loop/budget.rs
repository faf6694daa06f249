//! The day's allowance for what writing costs the flash beyond the data.

use std::time::Duration;

const DAY: Duration = Duration::from_hours(24);
/// The allowance for this much time may be spent at once.
const BURST: Duration = Duration::from_hours(1);
/// Overspending beyond this is not counted, so that a site that has fallen quiet soon gets its acks at once again.
const MAX_DEBT: Duration = Duration::from_mins(1);

#[derive(Default)]
pub(super) struct Budget {
    /// The store's overhead so far, and the uptime until which that has used up the allowance.
    counted_bytes: u64,
    spent_until: Duration,
    /// Until when it was last used up.
    pub used_up_until: Duration,
}

impl Budget {
    /// Full, and `counted_bytes` do not count against it.
    pub fn new(counted_bytes: u64) -> Budget {
        Budget {
            counted_bytes,
            ..Budget::default()
        }
    }

    pub fn count(&mut self, overhead_bytes: u64, bytes_a_day: Option<u64>, now: Duration) {
        let more = overhead_bytes.saturating_sub(self.counted_bytes);
        self.counted_bytes += more;
        self.spent_until = bytes_a_day.map_or(Duration::ZERO, |bytes_a_day| {
            let cost = DAY.mul_f64((more as f64 / bytes_a_day.max(1) as f64).min(1.0));
            (self.spent_until.max(now) + cost).min(now + BURST + MAX_DEBT)
        });
        if self.spent_until > now + BURST {
            self.used_up_until = self.spent_until - BURST;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_of_eager_commits_spends_a_day_and_an_hour_of_it() {
        let (mut budget, mut now, mut spent) = (Budget::default(), Duration::ZERO, 0);
        let mut spent_at_once = 0;
        while now < DAY {
            spent += 25_000;
            budget.count(spent, Some(24_000_000_000), now);
            spent_at_once = if now.is_zero() { spent } else { spent_at_once };
            now = now.max(budget.used_up_until);
        }
        assert!(
            spent_at_once.abs_diff(1_000_000_000) <= 50_000,
            "{spent_at_once}"
        );
        assert!(spent.abs_diff(25_000_000_000) <= 100_000, "{spent}");
    }

    #[test]
    fn a_large_debt_is_forgiven() {
        let mut budget = Budget::default();
        budget.count(u64::MAX, Some(1000), DAY);
        assert_eq!(budget.used_up_until, DAY + MAX_DEBT);
    }
}
