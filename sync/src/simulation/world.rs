//! One seed's run: it chooses what happens next, to the senders, the links, the disk and the operator.

use std::time::Duration;

use edge_state::{Event, Faults, SimulatedDisk};

use super::config::{Config, EVERYTHING, VISITOR};
use super::consumer::RESENT_DEVICE;
use super::process::{Ended, Process};
use super::promises::{LANES, Observed, check_noise_is_kept};
use super::senders::Senders;

const FAULTY_STEPS: usize = 400;
const HEALING_ROUNDS: usize = 20_000;
const MAX_PAUSE: Duration = Duration::from_millis(500);
const MAX_UNCONFIRMED: usize = 8;

/// How much all seeds together have played.
#[derive(Debug, Default)]
pub struct Totals {
    pub starts: u64,
    pub readings: u64,
    pub reloads: u64,
    pub replayed_readings: u64,
    pub restores: u64,
    pub timer_readings: u64,
    pub summaries: u64,
    pub changes: u64,
    pub alarms: u64,
    pub resent: u64,
    pub corrected: u64,
}

pub struct World<'a> {
    random: fastrand::Rng,
    disk: SimulatedDisk,
    faults: Faults,
    config: Config,
    senders: Senders,
    senders_paused: bool,
    /// The file's source has taken over its position, and so can be renamed again.
    may_rename_file: bool,
    /// In per cent: how often the links and the operator get a turn.
    link_share: u8,
    operator_share: u8,
    observed: Observed,
    totals: &'a mut Totals,
}

impl Drop for World<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{:?}\n{:?}", self.faults, self.config);
        }
    }
}

impl World<'_> {
    pub fn new(seed: u64, totals: &mut Totals) -> World<'_> {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut chance = |odds: u8| {
            if random.u8(..odds) == 0 {
                [0.003, 0.02, 0.1][random.usize(..3)]
            } else {
                0.0
            }
        };
        let faults = Faults {
            no_space: chance(4),
            write_error: chance(4),
            read_error: chance(3),
            delete_error: chance(3),
            fsync_error: chance(3) / 3.0,
            crash: chance(1) / 3.0,
        };
        let config = Config::random(&mut random);
        World {
            disk: SimulatedDisk::new(random.u64(..)),
            senders: Senders::new(random.u64(..), config.keeps_only_newest()),
            senders_paused: false,
            may_rename_file: false,
            link_share: [5, 25, 45][random.usize(..3)],
            operator_share: [0, 4, 12][random.usize(..3)],
            random,
            faults,
            config,
            observed: Observed::default(),
            totals,
        }
    }

    pub fn run(mut self) {
        self.disk.set_faults(self.faults);
        let mut process = None;
        for _ in 0..FAULTY_STEPS {
            let Some(mut running) = process.take().or_else(|| self.start()) else {
                continue;
            };
            let goes_on = self.step(&mut running).is_ok()
                && !self.disk.has_crashed()
                && self.random.u8(..150) > 0;
            if goes_on {
                process = Some(running)
            } else {
                self.observed.add_drops_of(&running)
            }
        }
        self.disk.set_faults(Faults::default());
        process
            .take_if(|process| process.is_closing)
            .inspect(|process| self.observed.add_drops_of(process));
        let mut process = process
            .or_else(|| self.start())
            .expect("it starts once the disk has healed");
        if self.config.is_on_trial {
            assert!(self.reload(&mut process).is_ok() && !self.config.is_on_trial);
        }
        process
            .links
            .iter_mut()
            .for_each(|link| link.paused = false);
        assert!(
            self.converge(&mut process).is_ok(),
            "it fails on a healthy disk"
        );
        process.begin_replay(&self.disk.folder());
        assert!(
            process.is_replaying() && self.converge(&mut process).is_ok(),
            "the last replay fails"
        );

        self.observed.add_drops_of(&process);
        self.observed
            .check_nothing_is_lost(&self.config, self.faults, &self.senders, &process);
        self.observed
            .check_nothing_is_repeated(&self.config, self.faults);
        check_noise_is_kept(&self.disk.folder(), &self.senders);
        let [summaries, changes, alarms] = self.observed.check_what_is_derived(&self.config);
        self.totals.corrected += self.observed.check_resends_and_times();
        self.totals.summaries += summaries;
        self.totals.changes += changes;
        self.totals.alarms += alarms;
        self.totals.starts += self.observed.starts;
        self.totals.readings += self.senders.acknowledged.len() as u64;
        self.totals.timer_readings += u64::from(process.timer_readings());
    }

    fn start(&mut self) -> Option<Process> {
        self.observed.starts += 1;
        self.disk.restart(self.random.u8(..3) > 0);
        if self.random.u8(..100) < self.operator_share {
            self.edit_config();
            if self.random.bool() && std::mem::take(&mut self.may_rename_file) {
                self.config.rename_file();
            }
        }
        let stream = self.random.u64(..);
        self.observed.streams.push(stream);
        let process = Process::start(&self.disk.folder(), &self.config, stream);
        let process = process.ok().filter(|_| !self.disk.has_crashed())?;
        self.senders.reconnect(process.file_offset());
        Some(process)
    }

    fn step(&mut self, process: &mut Process) -> Result<(), Ended> {
        process.uptime += Duration::from_millis(self.random.u64(..300));
        if self.random.u8(..100) < self.operator_share && !process.is_closing {
            return self.operate(process);
        }
        if self.random.u8(..100) < self.link_share {
            let role = self.random.usize(..process.links.len());
            return self.exchange(process, role, true);
        }
        let may_send =
            !self.senders_paused && !process.is_closing && process.unconfirmed < MAX_UNCONFIRMED;
        match self.random.u8(..20) {
            0..6 if may_send => {
                process.submit(self.senders.device_chunk(&self.config.devices()))?
            }
            6..8 if may_send => process.submit(self.senders.file_chunk(&self.config.file()))?,
            8..10 if !process.is_closing => process.continue_replay()?,
            10..12 => process.write_checkpoint()?,
            _ => {}
        }
        self.turn_of_commit_thread(process)
    }

    fn turn_of_commit_thread(&mut self, process: &mut Process) -> Result<(), Ended> {
        let outcome = process.step().and_then(|receipts| {
            if self.disk.has_crashed() {
                Err(Ended)
            } else {
                Ok(receipts)
            }
        });
        if outcome.is_err() {
            // Forwarders have threads of their own: they may send whatever the dying commit has shown them.
            let far_end = self.far_end(EVERYTHING);
            let (link, consumer) = (
                &mut process.links[EVERYTHING],
                &mut self.observed.consumers[far_end],
            );
            (0..20).for_each(|_| link.exchange(consumer, process.uptime, &mut self.random, false));
        }
        let receipts = outcome?;
        if !receipts.is_empty() {
            process.note_confirmed(&receipts);
            self.may_rename_file = process.file_has_its_position();
            let spool_bytes: u64 = self.disk.sizes("spool").iter().sum();
            assert!(
                self.faults.delete_error > 0.0 || spool_bytes <= self.config.spool_max_bytes(),
                "the spool overflows"
            );
        }
        for receipt in receipts {
            self.totals.replayed_readings += if receipt.is_replay {
                receipt.accepted
            } else {
                0
            };
            self.senders.confirm(receipt);
        }
        Ok(())
    }

    fn far_end(&self, role: usize) -> usize {
        if role == EVERYTHING && self.config.is_on_trial {
            VISITOR
        } else {
            role
        }
    }

    fn resend(&mut self, process: &mut Process) -> Result<(), Ended> {
        let readings = process.resend(RESENT_DEVICE)?;
        self.totals.resent += readings;
        // It may end early for lack of room, and when its upstream is changed.
        if self.config.keeps_all() && self.faults.no_space == 0.0 && !self.disk.has_crashed() {
            self.observed.least_deliveries =
                self.observed.consumers[EVERYTHING].deliveries + readings;
        }
        Ok(())
    }

    fn exchange(&mut self, process: &mut Process, role: usize, faulty: bool) -> Result<(), Ended> {
        let far_end = self.far_end(role);
        process.links[role].exchange(
            &mut self.observed.consumers[far_end],
            process.uptime,
            &mut self.random,
            faulty,
        );
        process.pass_on_progress()
    }

    fn operate(&mut self, process: &mut Process) -> Result<(), Ended> {
        match self.random.u8(..27) {
            21 | 22 if !self.config.is_on_trial => self.resend(process)?,
            21..27 => {
                let step_ns = self.random.bool().then(|| self.random.i64(1..1 << 61));
                process.note_clock(step_ns, self.random.bool())?
            }
            20 => process.drain_windows(),
            0..8 => self.reload(process)?,
            8..12 => process.begin_replay(&self.disk.folder()),
            12..15 => process.links[self.random.usize(..2)].paused ^= true,
            15 | 16 => self.senders_paused = self.random.u8(..4) == 0,
            17 | 18 => self.make_savepoint(process)?,
            _ => process.tell(Event::Close)?,
        }
        Ok(())
    }

    fn edit_config(&mut self) {
        let before = self.config.store().upstreams.remove(EVERYTHING);
        self.config.edit(&mut self.random);
        if self.config.is_on_trial || self.config.store().upstreams[EVERYTHING] != before {
            self.observed.least_deliveries = 0;
        }
    }

    /// The edited file stays if the process ends meanwhile.
    fn reload(&mut self, process: &mut Process) -> Result<(), Ended> {
        let old = self.config.clone();
        self.edit_config();
        self.totals.reloads += 1;
        if !process.reload(&old, &self.config)? {
            self.config = old;
        }
        Ok(())
    }

    /// Sometimes the gateway is then replaced by one that is restored from it.
    fn make_savepoint(&mut self, process: &mut Process) -> Result<(), Ended> {
        let mut bytes = Vec::new();
        let is_written = process
            .snapshot()?
            .is_some_and(|snapshot| snapshot.write_to(&mut bytes).is_ok());
        if !is_written || self.disk.has_crashed() || self.random.bool() {
            return Ok(());
        }
        let (stick, new_disk) = (
            SimulatedDisk::new(self.random.u64(..)),
            SimulatedDisk::new(self.random.u64(..)),
        );
        stick.set_faults(self.faults);
        if stick.save(&bytes).is_err() {
            return Ok(());
        }
        stick.set_faults(Faults::default());
        stick.restart(true);
        new_disk.set_faults(self.faults);
        if new_disk.restore(&stick).is_err() {
            new_disk.set_faults(Faults::default());
            new_disk.restart(true);
            // It may have been cut off so late that it is whole.
            let outcome = new_disk.restore(&stick);
            assert!(
                matches!(outcome, Ok(()) | Err(edge_state::Error::NotEmpty(_))),
                "{outcome:?}"
            );
            new_disk.set_faults(self.faults);
        }
        self.totals.restores += 1;
        self.disk = new_disk;
        Err(Ended)
    }

    /// The commit thread gets a turn only when it has asked for one, or after an event.
    fn converge(&mut self, process: &mut Process) -> Result<(), Ended> {
        for _ in 0..HEALING_ROUNDS {
            process.uptime += process
                .wakes_in()
                .unwrap_or(MAX_PAUSE)
                .clamp(Duration::from_millis(1), MAX_PAUSE);
            if self.senders.has_more_to_resend() {
                process.submit(self.senders.device_chunk(&self.config.devices()))?;
            }
            process.continue_replay()?;
            process.write_checkpoint()?;
            if process.wakes_in() == Some(Duration::ZERO) {
                self.turn_of_commit_thread(process)?;
            }
            (0..process.links.len()).try_for_each(|role| self.exchange(process, role, false))?;
            let is_delivered = |lane| {
                process
                    .accounts(lane)
                    .values()
                    .all(|account| account.backlog + account.resends == 0)
            };
            let is_sent = process.unconfirmed == 0
                && !self.senders.has_more_to_resend()
                && !process.is_replaying()
                && !process.has_summaries_to_come();
            if is_sent && LANES.into_iter().all(is_delivered) {
                return Ok(());
            }
        }
        panic!(
            "it does not converge: {} chunks wait, {:?}",
            process.unconfirmed,
            LANES.map(|lane| process.accounts(lane))
        );
    }
}
