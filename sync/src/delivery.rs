//! The window of batches in flight. Events and the time go in, batches come out; it does no network I/O.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use edge_state::{Lane, Ledger, Letter, Progress, Reader};

use crate::batch::{Batcher, Formed, Shape};
use crate::link::{Batch, Failure, FailureKind, Limits};
use crate::lookup::Tags;
use crate::pace::Pace;
use crate::retry::Backoff;
use crate::settings::Settings;

/// In order of priority.
const LANES: [Lane; 2] = [Lane::Alerts, Lane::Readings];
/// A storm of alerts must not starve the readings.
const MAX_ALERTS_IN_A_ROW: u32 = 32;
const LETTER_PAUSE: Duration = Duration::from_millis(100);
const MIN_ALERT_HOLD: Duration = Duration::from_secs(1);

struct InFlight {
    id: u64,
    lane: Lane,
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
    batchers: [Batcher; 2],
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
    /// An upstream that refuses only alerts must still get readings, so a refused alert stands back for a while.
    alert_backoff: Backoff,
    alert_hold: Option<Duration>,
    alerts_from: Duration,
    alerts_in_a_row: u32,
}

impl Delivery {
    pub fn new(settings: &Settings, ledger: Arc<Ledger>, shape: Shape, tags: &Tags) -> Result<Delivery, Failure> {
        let [alerts, readings] = LANES.map(|lane| {
            let reader = Reader::new(ledger.clone(), &settings.name, lane)
                .ok_or_else(|| Failure::refused("unknown to the store"))?;
            Ok::<_, Failure>(Batcher::new(reader, settings, (shape, lane), tags.clone())?)
        });
        Ok(Delivery {
            batchers: [alerts?, readings?],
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
            alert_backoff: Backoff::new(settings.retry),
            alert_hold: None,
            alerts_from: Duration::ZERO,
            alerts_in_a_row: 0,
        })
    }

    pub fn is_proven(&self) -> bool {
        self.proven
    }

    pub fn is_probing(&self) -> bool {
        self.probing
    }

    pub fn awaits_answer(&self) -> bool {
        !self.window.is_empty()
    }

    /// Forgets all that is in flight. Call it before each connection.
    pub fn restart(&mut self) -> Result<(), Failure> {
        self.window.clear();
        self.proven = false;
        // Both must be rewound, even if one cannot read.
        let restarted = self.batchers.each_mut().map(Batcher::restart);
        restarted.into_iter().try_for_each(|progress| progress.map(|progress| self.ledger.delivered(progress)))
    }

    fn has_room(&self, limits: Limits) -> bool {
        let allowed = limits.max_in_flight.min(self.settings.max_in_flight).min(self.pace.window());
        self.window.len() < if self.probing { 1 } else { allowed }
    }

    fn max_delay(&self, lane: Lane, hurry: bool) -> Duration {
        if hurry || lane == Lane::Alerts { Duration::ZERO } else { self.settings.max_delay }
    }

    /// The next batch to send, if there is room for one and it is full or due. `hurry` makes any batch due.
    pub fn next_batch(&mut self, limits: Limits, now: Duration, hurry: bool) -> Result<Option<Batch>, Failure> {
        if let Some(hold) = self.alert_hold.take() {
            self.alerts_from = now + hold;
        }
        // A batch that waits for more readings keeps its segment, and all later ones, from being deleted.
        let hurry = hurry || self.ledger.is_far_behind(&self.settings.name);
        for index in if self.alerts_in_a_row < MAX_ALERTS_IN_A_ROW { [0, 1] } else { [1, 0] } {
            let lane = LANES[index];
            while self.has_room(limits) && now >= self.next_send && (lane == Lane::Readings || now >= self.alerts_from)
            {
                self.next_id += 1;
                let (id, max_delay) = (self.next_id, self.max_delay(lane, hurry));
                match self.batchers[index].form(self.pace.sizes(limits, now), now, max_delay)? {
                    Some(Formed::Batch { payload, progress, full }) => {
                        let (bytes, state) = (payload.len(), State::Waiting);
                        self.window.push_back(InFlight { id, lane, bytes, full, sent: now, progress, state });
                        if let Some(rate) = self.settings.max_messages_per_second {
                            self.next_send = now + Duration::from_secs(1) / rate;
                        }
                        self.alerts_in_a_row =
                            if lane == Lane::Alerts { self.alerts_in_a_row.saturating_add(1) } else { 0 };
                        return Ok(Some(Batch { id, lane, payload }));
                    }
                    Some(Formed::TooLarge { letter, progress }) => {
                        let state = State::TooLarge(Box::new(letter));
                        self.window.push_back(InFlight { id, lane, bytes: 0, full: false, sent: now, progress, state });
                        self.advance();
                        if self.ledger.has_letters_piling_up() {
                            self.next_send = now + LETTER_PAUSE;
                        }
                    }
                    None => {
                        if self.window.iter().all(|batch| batch.lane != lane) {
                            self.batchers[index]
                                .empty_progress()
                                .into_iter()
                                .for_each(|progress| self.ledger.delivered(progress));
                        }
                        break;
                    }
                }
            }
        }
        Ok(None)
    }

    /// When `next_batch` may have something although nothing else has happened.
    pub fn next_due(&self, limits: Limits, now: Duration) -> Option<Duration> {
        let batches = LANES
            .iter()
            .zip(&self.batchers)
            .filter_map(|(lane, batcher)| batcher.due(now, self.max_delay(*lane, false)));
        let held_alerts = Some(self.alerts_from).filter(|from| now < *from);
        let due = if now < self.next_send { Some(self.next_send) } else { batches.chain(held_alerts).min() };
        due.filter(|_| self.has_room(limits))
    }

    pub fn ack_timeout(&self) -> Duration {
        self.settings.ack_timeout * self.pace.patience()
    }

    /// When the link counts as dead unless something moves.
    pub fn ack_deadline(&self) -> Option<Duration> {
        self.window.front().map(|oldest| oldest.sent.max(self.last_moved) + self.ack_timeout())
    }

    pub fn moving(&mut self, now: Duration) {
        self.last_moved = now;
    }

    pub fn accepted(&mut self, id: u64, limits: Limits, now: Duration) {
        let in_flight = self.window.len();
        let Some(batch) = self.window.iter_mut().find(|batch| batch.id == id) else { return };
        batch.state = State::Accepted;
        if batch.lane == Lane::Alerts {
            self.alert_backoff.reset();
        }
        self.pace.accepted(batch.bytes, batch.full, now.saturating_sub(batch.sent.max(self.last_accepted)), limits);
        self.pace.note_queueing(now.saturating_sub(batch.sent), in_flight);
        (self.proven, self.probing, self.last_accepted, self.last_moved) = (true, false, now, now);
        self.advance();
    }

    fn advance(&mut self) {
        while let Some(done) = self.window.pop_front_if(|batch| !matches!(batch.state, State::Waiting)) {
            match done.state {
                State::TooLarge(letter) => self.ledger.too_large(done.progress, *letter),
                _ => self.ledger.delivered(done.progress),
            }
        }
    }

    /// Learns from the end of a connection.
    pub fn failed(&mut self, kind: FailureKind, now: Duration) {
        let Some(oldest) = self.window.front() else { return };
        // Under 3.1.1 a hang-up or silence is the only way to refuse, but one alone may be the link's doing.
        let refused = matches!(kind, FailureKind::Refused(_)) || self.probing;
        if refused && oldest.lane == Lane::Alerts {
            self.alert_hold = Some(self.alert_backoff.next_delay().max(MIN_ALERT_HOLD));
        } else if oldest.lane == Lane::Readings {
            // So it is not about alerts, and they must be first when it is over.
            self.alert_backoff.reset();
            self.alerts_from = Duration::ZERO;
        }
        self.probing = true;
        match kind {
            FailureKind::TooLarge(id) => {
                // If any of them is too large, the largest is.
                let suspects = self.window.iter().filter(|batch| id.is_none_or(|id| id == batch.id));
                suspects.map(|batch| batch.bytes).max().into_iter().for_each(|bytes| self.pace.too_large(bytes, now));
            }
            FailureKind::Stalled => self.pace.stalled(oldest.bytes),
            FailureKind::Broken => self.pace.hung_up(oldest.bytes),
            FailureKind::Refused(_) => {}
        }
    }
}
