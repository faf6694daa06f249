//! The window of batches in flight. Events and the time go in, batches come out; it does no network I/O.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use edge_state::{Ledger, Letter, Progress, Reader};

use crate::batch::{Batcher, Formed, Shape};
use crate::link::{Batch, Failure, FailureKind, Limits};
use crate::pace::Pace;
use crate::settings::Settings;

struct InFlight {
    id: u64,
    bytes: usize,
    full: bool,
    sent: Duration,
    progress: Progress,
    state: State,
}

enum State {
    Waiting,
    Accepted,
    /// Never sent, but it takes its turn, so that the position moves in order.
    TooLarge(Box<Letter>),
}

pub(crate) struct Delivery {
    settings: Settings,
    ledger: Arc<Ledger>,
    batcher: Batcher,
    window: VecDeque<InFlight>,
    pace: Pace,
    next_id: u64,
    /// A batch has been accepted on this connection.
    proven: bool,
    /// After a failure only one batch is in flight until it is accepted, so a lasting fault repeats little.
    probing: bool,
    last_accepted: Duration,
    last_moved: Duration,
    next_send: Duration,
}

impl Delivery {
    pub fn new(settings: &Settings, ledger: Arc<Ledger>, shape: Shape) -> Result<Delivery, Failure> {
        let reader =
            Reader::new(ledger.clone(), &settings.name).ok_or_else(|| Failure::refused("unknown to the store"))?;
        Ok(Delivery {
            batcher: Batcher::new(reader, settings, shape)?,
            settings: settings.clone(),
            ledger,
            window: VecDeque::new(),
            pace: Pace::default(),
            next_id: 0,
            proven: false,
            probing: false,
            last_accepted: Duration::ZERO,
            last_moved: Duration::ZERO,
            next_send: Duration::ZERO,
        })
    }

    pub fn is_proven(&self) -> bool {
        self.proven
    }

    pub fn awaits_answer(&self) -> bool {
        !self.window.is_empty()
    }

    /// Forgets all that is in flight. Call it before each connection.
    pub fn restart(&mut self) -> Result<(), Failure> {
        self.window.clear();
        self.proven = false;
        self.batcher.rewind();
        self.ledger.delivered(&self.settings.name, self.batcher.skip_to_first_reading()?);
        Ok(())
    }

    fn has_room(&self, limits: Limits) -> bool {
        self.window.len() < if self.probing { 1 } else { limits.max_in_flight.min(self.settings.max_in_flight) }
    }

    /// The next batch to send, if there is room for one and it is full or due. `hurry` makes any batch due.
    pub fn next_batch(&mut self, limits: Limits, now: Duration, hurry: bool) -> Result<Option<Batch>, Failure> {
        let max_delay = if hurry { Duration::ZERO } else { self.settings.max_delay };
        while self.has_room(limits) && now >= self.next_send {
            self.next_id += 1;
            let id = self.next_id;
            match self.batcher.form(self.pace.sizes(limits, now), now, max_delay)? {
                Some(Formed::Batch { payload, progress, full }) => {
                    let bytes = payload.len();
                    self.window.push_back(InFlight { id, bytes, full, sent: now, progress, state: State::Waiting });
                    if let Some(rate) = self.settings.max_messages_per_second {
                        self.next_send = now + Duration::from_secs(1) / rate;
                    }
                    return Ok(Some(Batch { id, payload }));
                }
                Some(Formed::TooLarge { letter, progress }) => {
                    let state = State::TooLarge(Box::new(letter));
                    self.window.push_back(InFlight { id, bytes: 0, full: false, sent: now, progress, state });
                    self.advance();
                }
                None => {
                    if self.window.is_empty() && self.batcher.opened.is_none() {
                        self.ledger.delivered(&self.settings.name, self.batcher.empty_progress());
                    }
                    break;
                }
            }
        }
        Ok(None)
    }

    /// When `next_batch` may have something although nothing else has happened.
    pub fn next_due(&self, limits: Limits, now: Duration) -> Option<Duration> {
        let due = if now < self.next_send {
            Some(self.next_send)
        } else {
            self.batcher.opened.map(|at| at + self.settings.max_delay)
        };
        due.filter(|_| self.has_room(limits))
    }

    /// When the link counts as dead unless something moves.
    pub fn ack_deadline(&self) -> Option<Duration> {
        self.window.front().map(|oldest| oldest.sent.max(self.last_moved) + self.settings.ack_timeout)
    }

    pub fn moving(&mut self, now: Duration) {
        self.last_moved = now;
    }

    pub fn accepted(&mut self, id: u64, limits: Limits, now: Duration) {
        let Some(batch) = self.window.iter_mut().find(|batch| batch.id == id) else { return };
        batch.state = State::Accepted;
        self.pace.accepted(batch.bytes, batch.full, now.saturating_sub(batch.sent.max(self.last_accepted)), limits);
        (self.proven, self.probing, self.last_accepted, self.last_moved) = (true, false, now, now);
        self.advance();
    }

    fn advance(&mut self) {
        while let Some(done) = self.window.pop_front_if(|batch| !matches!(batch.state, State::Waiting)) {
            match done.state {
                State::TooLarge(letter) => self.ledger.too_large(&self.settings.name, done.progress, *letter),
                _ => self.ledger.delivered(&self.settings.name, done.progress),
            }
        }
    }

    /// Learns from the end of a connection.
    pub fn failed(&mut self, kind: FailureKind, now: Duration) {
        let Some(oldest) = self.window.front() else { return };
        self.probing = true;
        match kind {
            FailureKind::TooLarge(id) => {
                // If any of them is too large, the largest is.
                let suspects = self.window.iter().filter(|batch| id.is_none_or(|id| id == batch.id));
                suspects.map(|batch| batch.bytes).max().into_iter().for_each(|bytes| self.pace.too_large(bytes, now));
            }
            FailureKind::Stalled => self.pace.stalled(oldest.bytes),
            FailureKind::Broken => self.pace.hung_up(oldest.bytes, now),
            FailureKind::Refused(_) => {}
        }
    }
}
