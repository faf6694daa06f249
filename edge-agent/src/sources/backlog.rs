//! Tells a sender that works off a backlog, a window for each ack, from one that sends at its own pace.
//!
//! A round is what a sender sends between two receipts. While commits are spaced out, the two kinds look alike. So one
//! that looks held up is given prompt commits on trial, and keeps them for as long as it gains time by them.

use std::time::Duration;

/// So many rounds in a row earn a trial. Each trial that fails makes it four times as many.
const MIN_ROUNDS_BEFORE_TRIAL: u32 = 2;
const MAX_ROUNDS_BEFORE_TRIAL: u32 = 1024;
/// A trial has passed once it has lasted this many rounds.
const TRIAL_ROUNDS: u32 = 4;
/// A round must cover this much of the sender's time, or have this many readings, to be worth a commit.
const MIN_SPAN: Duration = Duration::from_millis(100);
const MIN_READINGS: u64 = 10;
/// Two rounds with this many readings are worth their commits, whatever the sender waits for.
const BULK_READINGS: u64 = 1000;

#[derive(Default)]
pub struct Backlog {
    /// The newest time in this round and in the one before, and their readings.
    newest_ns: [Option<i64>; 2],
    readings: [u64; 2],
    /// A backlog runs one way through time. The clocks of several devices on one partition do not.
    was_forwards: bool,
    eager_rounds: u32,
    failed_trials: u32,
}

impl Backlog {
    fn rounds_before_trial(&self) -> u32 {
        (MIN_ROUNDS_BEFORE_TRIAL << (2 * self.failed_trials)).min(MAX_ROUNDS_BEFORE_TRIAL)
    }

    pub fn is_catching_up(&self) -> bool {
        self.eager_rounds >= self.rounds_before_trial()
    }

    pub fn note_chunk(&mut self, readings: u64, newest_ns: Option<i64>) {
        self.readings[0] += readings;
        self.newest_ns[0] = self.newest_ns[0].max(newest_ns);
    }

    /// `turnaround` is how long after the receipt the sender has gone on, if it had waited for that.
    pub fn end_round(&mut self, turnaround: Option<Duration>) {
        let ([newest_ns, before_ns], [readings, earlier]) = (self.newest_ns, self.readings);
        let span = match newest_ns.zip(before_ns).map(|(a, b)| a.abs_diff(b)) {
            None | Some(0) => MIN_SPAN.mul_f64(readings as f64 / MIN_READINGS as f64),
            Some(ns) => Duration::from_nanos(ns),
        };
        let is_forwards = newest_ns >= before_ns;
        let keeps_its_way = std::mem::replace(&mut self.was_forwards, is_forwards) == is_forwards;
        let gains_time = (keeps_its_way || before_ns.is_none())
            && turnaround.is_some_and(|turnaround| span >= 2 * turnaround);
        let is_eager = (gains_time && (span >= MIN_SPAN || readings >= MIN_READINGS))
            || readings + earlier >= BULK_READINGS;
        if self.eager_rounds >= self.rounds_before_trial() + TRIAL_ROUNDS {
            self.failed_trials = 0;
        } else if self.is_catching_up()
            && !is_eager
            && self.rounds_before_trial() < MAX_ROUNDS_BEFORE_TRIAL
        {
            self.failed_trials += 1;
        }
        self.eager_rounds = if is_eager {
            self.eager_rounds.saturating_add(1)
        } else {
            0
        };
        (self.newest_ns, self.readings) = ([None, newest_ns.or(before_ns)], [0, readings]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A sender that waits for each ack and has `readings` more every `period`, with `behind` of that in hand.
    /// Other commits come once a second. Gives how many of 1,000 rounds had a prompt one.
    fn prompt_rounds(readings: u64, period: Duration, behind: Duration) -> usize {
        let (mut backlog, mut now, mut prompt) = (Backlog::default(), behind, 0);
        for round in 0..1000 {
            backlog.note_chunk(readings, Some((round * period).as_nanos() as i64));
            prompt += usize::from(backlog.is_catching_up());
            let acked = match backlog.is_catching_up() {
                true => now + Duration::from_millis(2),
                false => Duration::from_secs(now.as_secs() + 1),
            };
            now = (acked + Duration::from_micros(200)).max((round + 1) * period);
            backlog.end_round(Some(now - acked));
        }
        prompt
    }

    #[test]
    fn devices_whose_clocks_differ_are_no_backlog() {
        let (mut backlog, mut random) = (Backlog::default(), fastrand::Rng::with_seed(1));
        let prompt = (0..10_000).filter(|_| {
            backlog.note_chunk(1, Some(random.i64(0..600_000_000_000)));
            backlog.end_round(Some(Duration::from_millis(5)));
            backlog.is_catching_up()
        });
        assert!(prompt.count() < 20);
    }

    #[test]
    fn a_backlog_gets_prompt_commits_and_a_live_sender_hardly_any() {
        let (second, day) = (Duration::from_secs(1), Duration::from_hours(24));
        assert!(prompt_rounds(1, second, day) > 990);
        assert!(prompt_rounds(32, 32 * Duration::from_millis(1), day) > 990);
        assert!(prompt_rounds(1, second, Duration::ZERO) < 10);
        assert!(prompt_rounds(60, 60 * second, Duration::ZERO) < 10);
        assert_eq!(
            prompt_rounds(1, Duration::from_millis(1), Duration::ZERO),
            0
        );
    }
}
