//! The window of batches in flight. Events and the time go in, batches come out; it does no network I/O.

mod queues;
mod suspects;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use edge_state::{DeadLetter, DeliveryState, Lane, Progress, Reader};

use self::queues::Queue;
use super::batch::{Batcher, Formed, Identity};
use super::pace::Pace;
use super::search::{Search, Single};
use super::settings::Settings;
use crate::failure::{Failure, FailureKind};
use crate::lookup::tags::Tags;
use crate::retry::Backoff;
use crate::transport::link::{Batch, Layout, Limits};

const LETTER_PAUSE: Duration = Duration::from_millis(100);
const MIN_ALERT_HOLD: Duration = Duration::from_secs(1);
/// Alerts count as refused after this many hang-ups in a row, or half as many outright refusals.
const ALERT_FAILURES: u32 = 4;
/// Past this many readings given up in a row, each waits for the backoff, in case the upstream is at fault.
const MAX_QUICKLY_GIVEN_UP: u32 = 10;

struct InFlight {
    /// Its reading, if it holds only one.
    alone: Option<Identity>,
    id: u64,
    queue: Queue,
    bytes: usize,
    full: bool,
    sent: Duration,
    /// `None` for a reading that is sent ahead of its turn.
    progress: Option<Progress>,
    state: State,
    count: usize,
    /// Kept while a search is down to one reading a batch.
    single: Option<Box<Single>>,
}

enum State {
    Waiting,
    Accepted,
    /// Refused alone, and not yet given up.
    Suspect,
    /// It takes its turn, so that the position moves in order.
    GivenUp(Box<DeadLetter>),
}

pub(crate) struct Delivery {
    settings: Settings,
    state: Arc<DeliveryState>,
    layout: Layout,
    tags: Tags,
    batchers: Vec<Batcher>,
    clock_wait_until: Option<Duration>,
    window: VecDeque<InFlight>,
    pace: Pace,
    search: Search,
    next_id: u64,
    /// A batch has been accepted on this connection.
    proven: bool,
    /// After a failure only one batch is in flight until it is accepted, so a lasting fault repeats little.
    probing: bool,
    last_accepted: Duration,
    last_moved: Duration,
    next_send: Duration,
    /// An upstream that refuses only alerts must still get readings, so a refused alert waits for a while.
    alert_backoff: Backoff,
    alert_hold: Option<Duration>,
    alerts_from: Duration,
    alerts_in_a_row: u32,
    alert_failures: u32,
    /// Since the first of those, an alert was refused outright or readings were taken. So it is no outage.
    alerts_are_singled_out: bool,
    given_up_in_a_row: u32,
}

fn batcher(
    settings: &Settings,
    state: &Arc<DeliveryState>,
    (layout, lane): (Layout, Lane),
    tags: &Tags,
) -> Result<Batcher, Failure> {
    let reader = Reader::new(state.clone(), &settings.name, lane)
        .ok_or_else(|| Failure::refused("unknown to the store"))?;
    Ok(Batcher::new(
        reader,
        settings,
        (layout, lane),
        tags.clone(),
    )?)
}

impl Delivery {
    pub fn new(
        settings: &Settings,
        state: Arc<DeliveryState>,
        layout: Layout,
        tags: &Tags,
    ) -> Result<Delivery, Failure> {
        let [alerts, readings] = [Lane::Alerts, Lane::Readings]
            .map(|lane| batcher(settings, &state, (layout.clone(), lane), tags));
        state.set_alerts_refused(&settings.name, false);
        Ok(Delivery {
            batchers: vec![alerts?, readings?],
            clock_wait_until: None,
            layout,
            tags: tags.clone(),
            settings: settings.clone(),
            state,
            window: VecDeque::new(),
            pace: Pace::default(),
            search: Search::new(settings.retry),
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
            alert_failures: 0,
            alerts_are_singled_out: false,
            given_up_in_a_row: 0,
        })
    }

    pub fn is_proven(&self) -> bool {
        self.proven
    }

    pub fn is_probing(&self) -> bool {
        self.probing
    }

    pub fn awaits_answer(&self) -> bool {
        self.oldest_waiting().is_some()
    }

    fn oldest_waiting(&self) -> Option<&InFlight> {
        self.window
            .iter()
            .find(|batch| matches!(batch.state, State::Waiting))
    }

    fn note_sending(&mut self, now: Duration) {
        if let Some(rate) = self.settings.max_messages_per_second {
            self.next_send = now + Duration::from_secs(1) / rate;
        }
    }

    /// Forgets all that is in flight. Call it before each connection.
    pub fn restart(&mut self) -> Result<(), Failure> {
        self.window.clear();
        self.proven = false;
        // All must be rewound, even if one cannot read.
        let restarted = Vec::from_iter(self.batchers.iter_mut().map(Batcher::restart));
        restarted
            .into_iter()
            .try_for_each(|progress| progress.map(|progress| self.state.delivered(progress)))
    }

    fn has_room(&self, limits: Limits) -> bool {
        if self.search.is_under_way() {
            return !self.awaits_answer()
                && Search::has_room(self.window.iter().map(|batch| batch.bytes));
        }
        self.window.len() < self.allowed_in_flight(limits)
    }

    fn allowed_in_flight(&self, limits: Limits) -> usize {
        let allowed = limits
            .max_in_flight
            .min(self.settings.max_in_flight)
            .min(self.pace.window());
        if self.probing { 1 } else { allowed }
    }

    fn max_delay(&self, queue: Queue, hurry: bool) -> Duration {
        if hurry || queue != Queue::Live {
            Duration::ZERO
        } else {
            self.settings.max_delay
        }
    }

    /// The next batch to send, if there is room for one and it is full or due. `hurry` makes any batch due.
    pub fn next_batch(
        &mut self,
        limits: Limits,
        now: Duration,
        hurry: bool,
    ) -> Result<Option<Batch>, Failure> {
        if let Some(hold) = self.alert_hold.take() {
            self.alerts_from = now + hold;
        }
        if let Some(retry) = self.retry_suspect(now) {
            return Ok(Some(retry));
        } else if let Some(ahead) = self.send_ahead(limits, now)? {
            return Ok(Some(ahead));
        }
        // A batch that waits for more readings keeps its segment, and all later ones, from being deleted.
        let hurry = hurry || self.state.is_far_behind(&self.settings.name);
        self.follow_resends()?;
        self.follow_clock(now, hurry);
        for queue in self.queues() {
            let (index, lane) = (queue as usize, queue.lane());
            while self.has_room_for(queue, limits)
                && now >= self.next_send
                && (lane == Lane::Readings || now >= self.alerts_from)
            {
                self.next_id += 1;
                let (id, max_delay) = (self.next_id, self.max_delay(queue, hurry));
                let sizes = (
                    self.pace.target_bytes(limits, now),
                    limits.max_payload_bytes,
                );
                self.batchers[index].wanted_count = self.search.max_count();
                match self.batchers[index].form(sizes, now, max_delay)? {
                    Some(Formed::Batch {
                        count,
                        letter,
                        alone,
                        payload,
                        progress,
                        full,
                    }) => {
                        let (bytes, state) = (
                            payload.len(),
                            if payload.is_empty() {
                                State::Accepted
                            } else {
                                State::Waiting
                            },
                        );
                        let single = letter.map(|letter| {
                            Box::new(Single {
                                payload: payload.clone(),
                                letter: *letter,
                                is_singled_out: false,
                            })
                        });
                        self.window.push_back(InFlight {
                            alone,
                            id,
                            queue,
                            bytes,
                            full,
                            sent: now,
                            progress: Some(progress),
                            state,
                            count,
                            single,
                        });
                        if payload.is_empty() {
                            self.advance();
                            continue;
                        }
                        self.note_sending(now);
                        self.alerts_in_a_row = if lane == Lane::Alerts {
                            self.alerts_in_a_row.saturating_add(1)
                        } else {
                            0
                        };
                        return Ok(Some(Batch { id, lane, payload }));
                    }
                    Some(Formed::TooLarge { letter, progress }) => {
                        let state = State::GivenUp(Box::new(letter));
                        self.window.push_back(InFlight {
                            count: 1,
                            single: None,
                            alone: None,
                            id,
                            queue,
                            bytes: 0,
                            full: false,
                            sent: now,
                            progress: Some(progress),
                            state,
                        });
                        self.advance();
                        if self.state.has_letters_piling_up() {
                            self.next_send = now + LETTER_PAUSE;
                        }
                    }
                    None => {
                        if self.batchers[index].is_held_back {
                            self.note_held_back(now);
                        }
                        if self.window.iter().all(|batch| batch.queue != queue) {
                            self.batchers[index]
                                .empty_progress()
                                .into_iter()
                                .for_each(|progress| self.state.delivered(progress));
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
        let open = Queue::ALL.into_iter().zip(&self.batchers);
        let batches = open.filter_map(|(queue, batcher)| match queue {
            Queue::Resend if !self.has_room_for(queue, limits) => None,
            // The next resend may be waiting.
            Queue::Resend
                if batcher.has_more || (self.window.is_empty() && batcher.has_ended()) =>
            {
                Some(now)
            }
            _ => batcher.due(now, self.max_delay(queue, false)),
        });
        let held_alerts = Some(self.alerts_from).filter(|from| now < *from);
        let due = if now < self.next_send {
            Some(self.next_send)
        } else {
            batches.chain(held_alerts).min()
        };
        let retry = (self.is_searching() && !self.awaits_answer())
            .then(|| self.search.retry_at.max(self.next_send));
        let is_open = self.has_room(limits) || (retry.is_some() && now < self.next_send);
        [due.filter(|_| is_open), retry, self.clock_wait_until]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn ack_timeout(&self) -> Duration {
        self.settings.ack_timeout * self.pace.timeout_factor()
    }

    /// When the link counts as dead unless something moves.
    pub fn ack_deadline(&self) -> Option<Duration> {
        self.oldest_waiting()
            .map(|oldest| oldest.sent.max(self.last_moved) + self.ack_timeout())
    }

    pub fn moving(&mut self, now: Duration) {
        self.last_moved = now;
    }

    pub fn accepted(&mut self, id: u64, limits: Limits, now: Duration) {
        let in_flight = self.window.len();
        let Some(batch) = self.window.iter_mut().find(|batch| batch.id == id) else {
            return;
        };
        batch.state = State::Accepted;
        let is_alert = batch.queue == Queue::Alerts;
        self.pace.accepted(
            batch.bytes,
            batch.full,
            now.saturating_sub(batch.sent.max(self.last_accepted)),
            limits,
        );
        self.pace
            .note_queueing(now.saturating_sub(batch.sent), in_flight);
        (
            self.proven,
            self.probing,
            self.last_accepted,
            self.last_moved,
        ) = (true, false, now, now);
        if is_alert {
            self.alert_backoff.reset();
            self.set_alert_failures(0, false);
        } else if self.alert_failures > 0 {
            self.set_alert_failures(self.alert_failures, true);
        }
        self.given_up_in_a_row = 0;
        if self.search.is_under_way() {
            self.single_out_suspects(is_alert);
        }
        self.advance();
    }

    fn advance(&mut self) {
        while let Some(done) = self
            .window
            .pop_front_if(|batch| !matches!(batch.state, State::Waiting | State::Suspect))
        {
            match (done.state, done.progress) {
                (_, None) => {}
                (State::GivenUp(letter), Some(progress)) => self.state.too_large(progress, *letter),
                (_, Some(progress)) => self.state.delivered(progress),
            }
        }
    }

    /// Whether the upstream keeps refusing alerts, and shows no sign of failing as a whole.
    pub fn refuses_alerts(&self) -> bool {
        self.alert_failures >= ALERT_FAILURES && self.alerts_are_singled_out
    }

    fn set_alert_failures(&mut self, count: u32, singled_out: bool) {
        let refused_before = self.refuses_alerts();
        (self.alert_failures, self.alerts_are_singled_out) = (count, singled_out);
        if self.refuses_alerts() != refused_before {
            self.state
                .set_alerts_refused(&self.settings.name, self.refuses_alerts());
        }
    }

    /// Says whether a reading is given up. That takes a refusal of that very reading, which confirms an earlier one.
    fn refused_as_too_large(&mut self, id: Option<u64>, now: Duration) -> bool {
        let is_suspect = |batch: &&InFlight| {
            matches!(batch.state, State::Waiting) && id.is_none_or(|id| id == batch.id)
        };
        let suspects: Vec<&InFlight> = self.window.iter().filter(is_suspect).collect();
        // If any of them is too large, the largest is.
        let is_confirmed = suspects
            .iter()
            .map(|batch| batch.bytes)
            .max()
            .is_some_and(|bytes| self.pace.too_large(bytes, now));
        let (
            true,
            &[
                &InFlight {
                    alone: Some(reading),
                    queue,
                    bytes,
                    ..
                },
            ],
        ) = (is_confirmed, &suspects[..])
        else {
            return false;
        };
        self.batchers[queue as usize].note_too_large(reading, bytes);
        true
    }

    /// Learns from the end of a connection. Says whether that has decided what becomes of a reading, so that the next
    /// connection need not wait.
    pub fn failed(&mut self, kind: FailureKind, now: Duration) -> bool {
        let Some(&InFlight {
            queue: oldest_queue,
            bytes: oldest_bytes,
            ..
        }) = self.window.front()
        else {
            return false;
        };
        let was_probing = std::mem::replace(&mut self.probing, true);
        if let FailureKind::TooLarge(id) = kind
            && self.refused_as_too_large(id, now)
        {
            self.given_up_in_a_row = self.given_up_in_a_row.saturating_add(1);
            return self.given_up_in_a_row <= MAX_QUICKLY_GIVEN_UP;
        }
        // Under 3.1.1 a hang-up or silence is the only way to refuse, but one alone may be the link's doing.
        let is_outright = matches!(kind, FailureKind::Refused(_) | FailureKind::Unavailable(_));
        if oldest_queue != Queue::Alerts {
            // Readings fail too, so the whole upstream is down. Alerts go first when it is back.
            self.alert_backoff.reset();
            self.alerts_from = Duration::ZERO;
            self.set_alert_failures(0, false);
        } else {
            if is_outright || was_probing {
                self.alert_hold = Some(self.alert_backoff.next_delay().max(MIN_ALERT_HOLD));
            }
            let singled_out =
                self.alerts_are_singled_out || matches!(kind, FailureKind::Refused(_));
            self.set_alert_failures(
                self.alert_failures
                    .saturating_add(1 + u32::from(is_outright)),
                singled_out,
            );
        }
        match kind {
            FailureKind::Stalled => self.pace.stalled(oldest_bytes),
            FailureKind::Broken => self.pace.hung_up(oldest_bytes),
            FailureKind::Refused(_) | FailureKind::Unavailable(_) | FailureKind::TooLarge(_) => {}
        }
        false
    }
}
