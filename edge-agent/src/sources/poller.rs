//! The polls of one connection or port, and whether they are answered.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Interval, MissedTickBehavior, interval};

use super::context::Context;
use super::poll_settings::Poll;

/// After so many turns through all requests without a byte in answer, that is a problem.
const SILENT_TURNS: u32 = 2;
/// USB adapters and serial servers hand bytes over in bursts.
const MIN_PAUSE: Duration = Duration::from_millis(250);

pub struct Poller<'a> {
    poll: &'a Poll,
    context: &'a Context,
    partition: &'a str,
    unanswered: AtomicU32,
}

pub struct Turns<'a> {
    poller: &'a Poller<'a>,
    clock: Interval,
    next: usize,
}

impl<'a> Poller<'a> {
    pub fn new(poll: &'a Poll, context: &'a Context, partition: &'a str) -> Poller<'a> {
        Poller {
            poll,
            context,
            partition,
            unanswered: AtomicU32::new(0),
        }
    }

    pub fn turns(&self) -> Turns<'_> {
        let mut clock = interval(self.poll.interval);
        clock.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Turns {
            poller: self,
            clock,
            next: 0,
        }
    }

    pub fn heard(&self) {
        if self.unanswered.swap(0, Relaxed) > SILENT_TURNS {
            self.context.stats.recovered(self.partition);
        }
    }

    /// A silence after which an answer counts as over.
    pub fn longest_pause(&self) -> Duration {
        (self.poll.interval / 2).max(MIN_PAUSE)
    }
}

impl<'a> Turns<'a> {
    /// The next request, when it is due. It is empty while the source is paused. Cancel-safe.
    pub async fn next(&mut self) -> &'a [u8] {
        self.clock.tick().await;
        let Poller {
            poll,
            context,
            partition,
            unanswered,
        } = self.poller;
        if context.controls().paused {
            return &[];
        }
        if unanswered.fetch_add(1, Relaxed) == SILENT_TURNS * poll.requests.len() as u32 {
            context.stats.failing(
                partition,
                format_args!("{partition} does not answer its polls"),
            );
        }
        let request = &poll.requests[self.next];
        self.next = (self.next + 1) % poll.requests.len();
        request
    }
}
