//! One run of the simulated agent. It stands in for the threads, and for nothing that they call.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use edge_state::{
    Action, Checkpoint, ClockStep, CommitLoop, DeliveryStats, Error, Event, Folder, Lane, Replay,
    Resend, Snapshot, Store, Urgency,
};

use super::config::{Config, EVERYTHING, role_of};
use super::consumer::Consumer;
use super::rules::{FILE_READINGS_SEEN, Rules, TIMER_READINGS_MADE, committed_count};
use super::senders::{self, Receipt, Sent};
use crate::Settings;
use crate::failure::FailureKind;
use crate::forward::delivery::Delivery;
use crate::transport::link::{Batch, Layout, Limits};

const LIMITS: Limits = Limits {
    max_payload_bytes: 1500,
    max_batch_bytes: 1500,
    max_in_flight: 4,
    batch_timeout: None,
};

/// The process has crashed, met a fatal error or been stopped.
pub struct Ended;

impl From<Error> for Ended {
    fn from(_: Error) -> Ended {
        Ended
    }
}

/// `Ok(None)` for an error that the process lives through.
fn unless_fatal<T>(result: Result<T, Error>) -> Result<Option<T>, Ended> {
    if matches!(result, Err(Error::Fatal { .. })) {
        Err(Ended)
    } else {
        Ok(result.ok())
    }
}

pub struct Link {
    settings: Settings,
    delivery: Delivery,
    in_flight: Vec<Batch>,
    last_sent: Option<Duration>,
    pub paused: bool,
}

impl Link {
    /// Says whether the spool could be read.
    fn send(&mut self, now: Duration, hurry: bool) -> bool {
        loop {
            match self.delivery.next_batch(LIMITS, now, hurry) {
                Ok(Some(batch)) => self.in_flight.push(batch),
                outcome => return outcome.is_ok(),
            }
            if let (Some(rate), Some(last)) = (
                self.settings.max_messages_per_second,
                self.last_sent.replace(now),
            ) {
                assert!(
                    now - last >= Duration::from_secs(1) / rate,
                    "the rate limit is passed"
                );
            }
        }
    }

    /// Batches arrive and are answered in any order. A faulty link loses batches and answers.
    pub fn exchange(
        &mut self,
        consumer: &mut Consumer,
        now: Duration,
        random: &mut fastrand::Rng,
        faulty: bool,
    ) {
        let breaks = faulty && random.u8(..15) == 0;
        let is_broken = breaks || (!self.paused && !self.send(now, !faulty || random.bool()));
        random.shuffle(&mut self.in_flight);
        let arriving = if faulty {
            random.usize(..=self.in_flight.len())
        } else {
            self.in_flight.len()
        };
        for batch in self.in_flight.drain(..arriving) {
            consumer.receive(&batch.payload);
            if !is_broken {
                self.delivery.accepted(batch.id, LIMITS, now);
            }
        }
        if is_broken {
            self.delivery.failed(FailureKind::Broken, now);
            self.in_flight.clear();
            let _ = self.delivery.restart();
        }
    }
}

pub struct Process {
    commit_loop: CommitLoop<Sent>,
    pub uptime: Duration,
    /// By role.
    pub links: Vec<Link>,
    /// What would have woken the commit thread.
    has_progress: Arc<AtomicBool>,
    has_event: bool,
    checkpoint: Option<Checkpoint>,
    replay: Option<Replay>,
    pub unconfirmed: usize,
    unconfirmed_replays: usize,
    pub is_closing: bool,
    /// What the first upstream had accounted for at the last commit, less the readings that the agent has made.
    accounted: Option<i64>,
    is_on_trial: bool,
    file_names: Vec<String>,
}

impl Process {
    pub fn start(folder: &Folder, config: &Config, random: u64) -> Result<Process, Ended> {
        let mut store = Store::open(folder, config.store(), random)?;
        store.set_processor(Rules::boxed());
        let has_progress = Arc::new(AtomicBool::new(false));
        let flag = has_progress.clone();
        store
            .delivery_state()
            .on_progress(move || flag.store(true, Relaxed));
        let mut process = Process {
            has_progress,
            has_event: false,
            commit_loop: CommitLoop::new(store, config.timing),
            uptime: Duration::ZERO,
            links: Vec::new(),
            checkpoint: None,
            replay: None,
            unconfirmed: 0,
            unconfirmed_replays: 0,
            is_closing: false,
            accounted: None,
            is_on_trial: config.is_on_trial,
            file_names: config.file_names(),
        };
        if let [name, old_name, ..] = &config.file_names()[..] {
            process.submit(senders::take_over(name, old_name))?;
        }
        process.start_links(config);
        process.accounted = Some(process.accounted_now());
        Ok(process)
    }

    pub fn store(&self) -> &Store {
        self.commit_loop.store()
    }

    /// Those whose settings have not changed go on undisturbed.
    fn start_links(&mut self, config: &Config) {
        let mut old = std::mem::take(&mut self.links).into_iter();
        for settings in config.forwarding() {
            let link = old
                .next()
                .filter(|link| link.settings == settings)
                .unwrap_or_else(|| {
                    let state = self.store().delivery_state().clone();
                    let delivery =
                        Delivery::new(&settings, state, Layout::Lines, &Default::default())
                            .unwrap();
                    Link {
                        settings,
                        delivery,
                        in_flight: Vec::new(),
                        last_sent: None,
                        paused: false,
                    }
                });
            self.links.push(link);
        }
    }

    /// Says whether the store has taken the config.
    pub fn reload(&mut self, old: &Config, new: &Config) -> Result<bool, Ended> {
        if unless_fatal(
            self.commit_loop
                .store_mut(self.uptime)
                .configure(new.store()),
        )?
        .is_none()
        {
            return Ok(false);
        }
        self.commit_loop
            .store_mut(self.uptime)
            .set_processor(Rules::boxed());
        self.commit_loop.set_timing(new.timing);
        // The agent stops a forwarder before its filter changes, and starts another.
        let upstreams = self
            .links
            .iter_mut()
            .zip(old.store().upstreams)
            .zip(new.store().upstreams);
        upstreams
            .filter(|((_, was), is)| was != is || old.is_on_trial != new.is_on_trial)
            .for_each(|((link, _), _)| link.settings.name.clear());
        self.start_links(new);
        (self.accounted, self.is_on_trial) = (None, new.is_on_trial);
        Ok(true)
    }

    pub fn submit(&mut self, sent: Sent) -> Result<(), Ended> {
        self.unconfirmed += 1;
        self.tell(Event::Submit(sent))
    }

    pub fn tell(&mut self, event: Event<Sent>) -> Result<(), Ended> {
        self.is_closing |= matches!(event, Event::Close);
        self.has_event = true;
        Ok(self.commit_loop.handle(event, self.uptime)?)
    }

    pub fn pass_on_progress(&mut self) -> Result<(), Ended> {
        if self.has_progress.swap(false, Relaxed) {
            self.tell(Event::Progress)
        } else {
            Ok(())
        }
    }

    pub fn wakes_in(&self) -> Option<Duration> {
        let at = if self.has_event {
            self.uptime
        } else {
            self.commit_loop.next_wake(self.uptime)?
        };
        Some(at.saturating_sub(self.uptime))
    }

    /// One turn of the commit thread. Gives the receipts that it hands out.
    pub fn step(&mut self) -> Result<Vec<Receipt>, Ended> {
        self.has_event = false;
        match self.commit_loop.step(self.uptime)? {
            Some(Action::Confirm { receipts, .. }) => return Ok(receipts),
            Some(Action::WriteCheckpoint(checkpoint)) => {
                assert!(self.checkpoint.replace(checkpoint).is_none())
            }
            Some(Action::Closed) => return Err(Ended),
            Some(_) => unreachable!("an action that the simulation does not carry out"),
            None => {}
        }
        Ok(Vec::new())
    }

    /// Holds the accounts and the keyed state to what has just been confirmed.
    pub fn note_confirmed(&mut self, receipts: &[Receipt]) {
        self.unconfirmed -= receipts.len();
        self.unconfirmed_replays -= receipts.iter().filter(|receipt| receipt.is_replay).count();
        let accepted: u64 = receipts.iter().map(|receipt| receipt.accepted).sum();
        let accounted = self.accounted_now();
        // What a full spool takes from a held position counts as dropped too.
        if let Some(before) = self
            .accounted
            .replace(accounted)
            .filter(|_| !self.is_on_trial)
        {
            assert_eq!(
                accounted,
                before + accepted as i64,
                "{:?}",
                self.accounts(Lane::Readings)
            );
        }
        self.file_offset();
    }

    fn accounted_now(&self) -> i64 {
        let account = &self.accounts(Lane::Readings)[&self.links[EVERYTHING].settings.name];
        let accounted = account.delivered + account.dropped.values().sum::<u64>() + account.backlog;
        let derived: u64 = self
            .store()
            .stats()
            .derived
            .values()
            .map(|it| it.accepted)
            .sum();
        accounted as i64 - derived as i64 - i64::from(self.timer_readings())
    }

    pub fn drain_windows(&mut self) {
        self.commit_loop.store_mut(self.uptime).drain_windows();
    }

    pub fn has_summaries_to_come(&self) -> bool {
        let derived = self.store().stats().derived;
        self.store().has_pending() || derived.values().any(|it| it.open_windows > 0)
    }

    pub fn file_offset(&self) -> u32 {
        let mut marks = self
            .file_names
            .iter()
            .take(2)
            .flat_map(|name| self.store().file_marks(name));
        let offset = marks.next().map_or(0, |mark| mark.offset as u32);
        assert!(
            marks.next().is_none(),
            "a renamed source has left its position behind"
        );
        let seen = committed_count(self.store(), FILE_READINGS_SEEN);
        assert_eq!(
            seen, offset,
            "the rule's state and the file's position were not committed together"
        );
        offset
    }

    pub fn file_has_its_position(&self) -> bool {
        !self.store().file_marks(&self.file_names[0]).is_empty()
    }

    /// Gives how many readings of the device the first upstream is going to get again.
    pub fn resend(&mut self, device: &str) -> Result<u64, Ended> {
        let (store, name) = (
            self.commit_loop.store_mut(self.uptime),
            &self.links[EVERYTHING].settings.name,
        );
        let found = Resend::find(
            store.delivery_state(),
            name,
            0..i64::MAX,
            (None, Some(device)),
        );
        let Ok(Some(resend)) = found else {
            return Ok(0);
        };
        Ok(unless_fatal(store.resend(&resend))?.map_or(0, |_| resend.readings))
    }

    /// All readings arrive at time 0.
    pub fn note_clock(&mut self, step_ns: Option<i64>, is_unset: bool) -> Result<(), Ended> {
        let step = step_ns.map(|step_ns| ClockStep::new(0..=0, step_ns));
        self.accounted = None;
        Ok(self
            .commit_loop
            .store_mut(self.uptime)
            .note_clock(step.as_slice(), is_unset)?)
    }

    pub fn timer_readings(&self) -> u32 {
        committed_count(self.store(), TIMER_READINGS_MADE)
    }

    /// Also of the upstreams that reloads have removed.
    pub fn accounts(&self, lane: Lane) -> BTreeMap<String, DeliveryStats> {
        self.store().delivery_state().accounts(lane, self.uptime)
    }

    pub fn accounts_by_role(&self, lane: Lane) -> impl Iterator<Item = (usize, DeliveryStats)> {
        self.accounts(lane)
            .into_iter()
            .map(|(name, account)| (role_of(&name), account))
    }

    /// Writes the checkpoint that was begun some steps ago, if there is one.
    pub fn write_checkpoint(&mut self) -> Result<(), Ended> {
        self.checkpoint.take().map_or(Ok(()), |checkpoint| {
            self.tell(Event::CheckpointWritten(checkpoint.write()))
        })
    }

    pub fn snapshot(&mut self) -> Result<Option<Snapshot>, Ended> {
        unless_fatal(self.commit_loop.store_mut(self.uptime).snapshot())
    }

    pub fn is_replaying(&self) -> bool {
        self.replay.is_some() || self.unconfirmed_replays > 0
    }

    /// As the agent, it runs one at a time, and none before the last one's letters are purged.
    pub fn begin_replay(&mut self, folder: &Folder) {
        if !self.is_replaying()
            && self
                .commit_loop
                .store_mut(self.uptime)
                .purge_retired_letters()
        {
            let name = &self.file_names[0];
            self.replay = Replay::new(folder, [(senders::source(name), None)]).ok();
            for replay in self.replay.iter_mut() {
                (self.file_names.iter()).for_each(|old_name| replay.follow_rename(old_name, name));
            }
        }
    }

    pub fn continue_replay(&mut self) -> Result<(), Ended> {
        let Some(chunk) = self
            .replay
            .as_mut()
            .and_then(|replay| replay.next_chunk().ok().flatten())
        else {
            self.replay = None;
            return Ok(());
        };
        self.unconfirmed_replays += 1;
        let receipt = Receipt {
            is_replay: true,
            ..Receipt::default()
        };
        self.submit(Sent {
            chunk,
            receipt,
            express: false,
            urgency: Urgency::Awaited,
        })
    }
}
