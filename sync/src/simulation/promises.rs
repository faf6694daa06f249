//! What must hold once everything has healed and been delivered.

use edge_state::{DeadLetterReader, DropReason, Faults, Folder, Lane};

use super::config::{Config, EVERYTHING, FILTERED};
use super::consumer::Consumer;
use super::process::Process;
use super::senders::{DEVICE_NUMBERS, FILE_NUMBERS, Senders, TIMER_NUMBERS};

pub const LANES: [Lane; 2] = [Lane::Readings, Lane::Alerts];

/// What the far ends have got, and what the agent has counted as dropped, over all its runs.
#[derive(Default)]
pub struct Observed {
    /// By role.
    pub consumers: [Consumer; 3],
    /// By role and lane.
    dropped_for_room: [[u64; 2]; 3],
    pub starts: u64,
    /// Those of the runs, in turn.
    pub streams: Vec<u64>,
    /// The first consumer's deliveries must reach this, for the resends' sake.
    pub least_deliveries: u64,
}

impl Observed {
    /// To be called once for each process, when it ends.
    pub fn add_drops_of(&mut self, process: &Process) {
        for (index, lane) in LANES.into_iter().enumerate() {
            for (role, account) in process.accounts_by_role(lane) {
                let count = |reason| account.dropped.get(&reason).copied().unwrap_or(0);
                // What was given up on a full disk may look damaged to the next run.
                self.dropped_for_room[role][index] +=
                    count(DropReason::SpoolFull) + count(DropReason::Damaged);
            }
        }
    }

    pub fn check_nothing_is_lost(
        &self,
        config: &Config,
        faults: Faults,
        senders: &Senders,
        process: &Process,
    ) {
        let mut owed = senders.acknowledged.clone();
        owed.extend(FILE_NUMBERS.take(process.file_offset() as usize));
        owed.extend(TIMER_NUMBERS.take(process.timer_readings() as usize));
        let lacks_room = config.has_small_spool() || faults.no_space > 0.0;
        for role in [EVERYTHING, FILTERED] {
            let owed = owed
                .iter()
                .copied()
                .filter(|number| role == EVERYTHING || DEVICE_NUMBERS.contains(number));
            let is_optional =
                config.drops_oldest() || (role == FILTERED && !config.filtered_is_required);
            for (lane, dropped) in LANES.into_iter().zip(self.dropped_for_room[role]) {
                let missing = Vec::from_iter(
                    owed.clone()
                        .filter(|number| self.consumers[role].lacks(lane, *number)),
                );
                // A link that keeps breaking on alerts looks like one that refuses them.
                let excused = if lacks_room && (is_optional || lane == Lane::Alerts) {
                    dropped
                } else {
                    0
                };
                assert!(
                    missing.len() as u64 <= excused,
                    "upstream {role} has lost these {lane:?}: {missing:?}"
                );
            }
        }
    }

    /// Gives how many summaries, changes and alarms it has checked. What was dropped for room leaves gaps in all.
    pub fn check_what_is_derived(&self, config: &Config) -> [u64; 3] {
        let ([all, filtered, _], dropped) = (&self.consumers, self.dropped_for_room);
        let mut checked = [0; 3];
        if config.has_derived_sources() && dropped[EVERYTHING][0] == 0 {
            checked[0] = all.lines.check_counts_add_up(&all.lines);
            checked[1] = all.lines.check_changes(&self.streams);
            if dropped[FILTERED][0] == 0 {
                filtered.lines.check_counts_add_up(&all.lines);
            }
        }
        if dropped[EVERYTHING][1] == 0 {
            checked[2] = all.lines.check_alarms_take_turns(&self.streams);
        }
        checked
    }

    /// Gives how many readings a step of the clock has corrected.
    pub fn check_resends_and_times(&self) -> u64 {
        let all = &self.consumers[EVERYTHING];
        assert!(
            all.deliveries >= self.least_deliveries,
            "a resend is incomplete"
        );
        self.consumers
            .iter()
            .fold(0, |_, other| all.lines.check_agrees_with(&other.lines))
    }

    pub fn check_nothing_is_repeated(&self, config: &Config, faults: Faults) {
        // Under pressure for space, delivered segments go even if their dedup state could not be saved.
        let unsaved = faults.write_error + faults.fsync_error > 0.0 || config.keeps_only_newest();
        let may_forget = faults.no_space > 0.0 || (config.has_small_spool() && unsaved);
        // In `newest` mode a checkpoint that will not load takes the marks with it.
        let marks_lost =
            config.keeps_only_newest() && self.starts > 1 && faults.read_error + faults.crash > 0.0;
        for repeated in self
            .consumers
            .iter()
            .filter_map(|consumer| consumer.repeated)
        {
            assert!(
                may_forget || marks_lost,
                "{repeated} came under two identities"
            );
        }
    }
}

pub fn check_noise_is_kept(folder: &Folder, senders: &Senders) {
    let mut reader = DeadLetterReader::open(folder).unwrap();
    let letters = Vec::from_iter(std::iter::from_fn(|| reader.next_letter().unwrap()));
    for noise in &senders.acknowledged_noise {
        assert!(
            letters.iter().any(|letter| letter.bytes == *noise),
            "an acknowledged dead letter is lost"
        );
    }
}
