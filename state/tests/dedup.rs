//! Dedup against a plain map, across seals, checkpoints, restarts, lost checkpoints and expiry.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use edge_codec::Format;
use edge_state::{
    Admission, Chunk, DedupAlso, DedupMode, Folder, Intake, Origin, Settings, Source, Store,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const HORIZON: Duration = Duration::from_secs(80);
/// Keys expire with the file that holds them, which spans at most an eighth of the horizon and one step.
const GRACE: Duration = Duration::from_secs(11);
const FORMAT: &str = r#"
    frame.length = { at = 0, type = "u8" }
    [[messages]]
    name = "reading"
    device = { at = 1, type = "u64" }
    time.parts = { at = 9, type = "i64", unit = "ns" }
    fields.value = { at = 17, type = "u8" }
"#;

type Key = (u64, i64, u8);

struct Rig {
    path: tempfile::TempDir,
    settings: Settings,
    source: Arc<Source>,
    store: Option<Store>,
    uptime: Duration,
    runs: u64,
}

impl Rig {
    fn new(prefix: &str, dedup_also: Vec<DedupAlso>, change: impl FnOnce(&mut Settings)) -> Rig {
        let format = Arc::new(Format::parse("test.toml", FORMAT).unwrap());
        let mut source = Source::new("plant", format);
        (source.device_prefix, source.dedup_also) = (prefix.into(), dedup_also);
        let mut settings = Settings::default();
        settings.horizon = HORIZON;
        change(&mut settings);
        // In memory, an fsync costs nothing.
        let path = tempfile::tempdir_in("/dev/shm").unwrap();
        let mut rig = Rig {
            path,
            settings,
            source: Arc::new(source),
            store: None,
            uptime: Duration::ZERO,
            runs: 0,
        };
        rig.restart();
        rig
    }

    fn store(&mut self) -> &mut Store {
        self.store.as_mut().unwrap()
    }

    fn running_time(&mut self) -> Duration {
        let uptime = self.uptime;
        self.store().delivery_state().running_time(uptime)
    }

    fn restart(&mut self) {
        (self.store, self.uptime, self.runs) = (None, Duration::ZERO, self.runs + 1);
        self.store = Some(
            Store::open(
                &Folder::unlocked(self.path.path()),
                self.settings.clone(),
                self.runs,
            )
            .unwrap(),
        );
    }

    fn wait(&mut self, time: Duration) {
        self.uptime += time;
        let uptime = self.uptime;
        self.store().tick(uptime);
    }

    fn checkpoint(&mut self) {
        if let Some(checkpoint) = self.store().begin_checkpoint() {
            self.store().finish_checkpoint(checkpoint.write()).unwrap();
        }
    }

    fn history_files(&self) -> Vec<PathBuf> {
        let files = self.path.path().read_dir().unwrap().flatten();
        files
            .map(|file| file.path())
            .filter(|path| path.extension().is_some_and(|kind| kind == "keys"))
            .collect()
    }

    fn lose_checkpoint(&mut self) {
        for entry in self
            .path
            .path()
            .read_dir()
            .unwrap()
            .flatten()
            .filter(|entry| entry.path().is_dir())
        {
            std::fs::remove_dir_all(entry.path()).unwrap();
        }
        self.restart();
    }

    fn chunks(&self, keys: &[Key]) -> Vec<Chunk> {
        let frame = |(device, time, value): &Key| {
            [
                &[18][..],
                &device.to_be_bytes(),
                &time.to_be_bytes(),
                &[*value],
            ]
            .concat()
        };
        let origin = Origin::new(self.source.clone(), "test", "test".into(), 1);
        let mut intake = Intake::new(origin, 0, None);
        intake.frames(keys.iter().flat_map(frame).collect(), 0);
        intake.take()
    }

    /// Returns how many were new.
    fn offer(&mut self, keys: &[Key]) -> u64 {
        let mut new = 0;
        for chunk in self.chunks(keys) {
            let Admission::Taken { accepted, .. } = self.store().admit(&chunk).unwrap() else {
                panic!("no room")
            };
            self.store().commit().unwrap();
            new += accepted;
        }
        new
    }
}

#[derive(Clone, Debug)]
enum Step {
    Offer(Key),
    Wait(u64),
    Checkpoint,
    Crash,
    LoseCheckpoint,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let device = prop::sample::select(vec![0, 1, 2, 1 << 40, u64::MAX]);
    let time = prop::sample::select(vec![
        -9_000_000_000_000_000_000,
        -1,
        0,
        1_000,
        5_000_000,
        7_000_000_000,
        9_000_000_000_000_000_000,
    ]);
    let step = prop_oneof![
        60 => (device, time, 0..2u8).prop_map(Step::Offer),
        10 => (0..30u64).prop_map(Step::Wait),
        2 => Just(Step::Checkpoint),
        2 => Just(Step::Crash),
        1 => Just(Step::LoseCheckpoint),
    ];
    prop::collection::vec(step, 50..250)
}

/// Devices that mostly go forward in time, as real ones do, and repeat or fill in what lies a few readings back.
fn orderly_steps() -> impl Strategy<Value = Vec<Step>> {
    const MS: i64 = 1_000_000;
    let gap = prop_oneof![
        12 => (1..4i64).prop_map(|ms| ms * MS),
        // Around the longest gap that the device table holds, and one that is no whole millisecond.
        2 => prop::sample::select(vec![((1 << 20) - 1) * MS, (1 << 20) * MS, MS + 1]),
    ];
    let choices = prop::collection::vec((0..4u64, gap, 0..12usize), 250);
    (steps(), choices).prop_map(|(mut steps, choices)| {
        let mut times = [const { Vec::new() }; 4];
        for (step, (device, gap, back)) in steps.iter_mut().zip(choices) {
            let times: &mut Vec<i64> = &mut times[device as usize];
            let Step::Offer((_, _, value)) = *step else {
                continue;
            };
            let time = match times.iter().nth_back(back).filter(|_| back < 6) {
                Some(earlier) => earlier - i64::from(value) * MS,
                None => {
                    times.push(times.last().unwrap_or(&-MS) + gap);
                    times[times.len() - 1]
                }
            };
            *step = Step::Offer((device, time, 0));
        }
        steps
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 120, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn dedup_agrees_with_a_plain_map(steps in prop_oneof![steps(), orderly_steps()], by_content in prop::bool::weighted(0.3), text_ids: bool, max_devices in prop::sample::select(vec![2, 100])) {
        let also = if by_content { vec![DedupAlso::Content] } else { Vec::new() };
        let mut rig = Rig::new(if text_ids { "site-" } else { "" }, also, |settings| settings.max_devices = max_devices);
        let mut accepted_at: HashMap<Key, Duration> = HashMap::new();
        // A crash takes the running time back to the last write, which does not bring back what had expired.
        let mut expired: HashSet<Key> = HashSet::new();
        for step in steps {
            let now = rig.running_time();
            expired.extend(accepted_at.iter().filter(|(_, at)| now > **at + HORIZON).map(|(key, _)| *key));
            match step {
                Step::Offer((device, time, value)) => {
                    let key = (device, time, value * u8::from(by_content));
                    let age = accepted_at.get(&key).map(|at| now.saturating_sub(*at));
                    if rig.offer(&[(device, time, value)]) == 1 {
                        prop_assert!(age.is_none() || expired.remove(&key), "a repeat got through after {age:?}");
                        accepted_at.insert(key, now);
                    } else {
                        prop_assert!(age.is_some_and(|age| age <= HORIZON + GRACE), "dropped, with an age of {age:?}");
                    }
                }
                Step::Wait(seconds) => rig.wait(Duration::from_secs(seconds)),
                Step::Checkpoint => rig.checkpoint(),
                Step::Crash => rig.restart(),
                Step::LoseCheckpoint => rig.lose_checkpoint(),
            }
        }
    }
}

#[test]
fn a_large_history_knows_each_of_its_keys_and_none_beside_them() {
    let mut random = fastrand::Rng::with_seed(1);
    let devices: Vec<u64> = (0..3000)
        .map(|n| if n % 2 == 0 { n } else { random.u64(..) })
        .collect();
    let mut rig = Rig::new("", Vec::new(), |settings| {
        settings.dedup_max_bytes = 2 << 20
    });
    // One device has a long history, and the clocks tick in steps from a nanosecond to a second.
    let key = |n: usize| {
        let device = if n.is_multiple_of(3) {
            7
        } else {
            n % devices.len()
        };
        (
            devices[device],
            2 * n as i64 * [1, 1_000, 1_000_000, 1_000_000_000][device / 800],
            0,
        )
    };
    let mut keys: Vec<Key> = (0..120_000).map(key).collect();
    assert_eq!(rig.offer(&keys), 120_000);
    rig.checkpoint();
    rig.restart();
    random.shuffle(&mut keys);
    assert_eq!(rig.offer(&keys), 0);
    let neighbours: Vec<Key> = keys
        .iter()
        .take(20_000)
        .map(|(device, time, _)| (*device, time - 1, 0))
        .collect();
    assert_eq!(rig.offer(&neighbours), 20_000);
    assert_eq!(rig.store().stats().dedup_reach, HORIZON);
}

#[test]
fn damage_to_the_index_of_an_open_history_file_costs_one_stretch_of_it() {
    let mut rig = Rig::new("", Vec::new(), |_| {});
    let round = |time: i64| Vec::from_iter((0..10_000).map(|device| (device, time, 0)));
    assert_eq!(rig.offer(&[round(10), round(30)].concat()), 20_000);
    rig.checkpoint();
    let history = rig.history_files().remove(0);
    let mut bytes = std::fs::read(&history).unwrap();
    // The last entry's bits for its stamps, which lie before the trailer.
    let at = bytes.len() - 16;
    bytes[at] ^= 1;
    std::fs::write(history, bytes).unwrap();
    // A stretch has 16 blocks of 128 devices.
    assert_eq!(rig.offer(&round(10)), 10_000 % (16 * 128));
    assert_eq!(rig.offer(&round(20)), 10_000);
}

#[test]
fn a_history_file_that_is_unreadable_for_a_moment_is_not_merged_away() {
    let round = |time: i64| Vec::from_iter((0..1000).map(|device| (device, time, 0)));
    for (is_damaged, files_after) in [(false, 1), (true, 2)] {
        let mut rig = Rig::new("", Vec::new(), |_| {});
        rig.offer(&round(10));
        rig.checkpoint();
        let first = rig.history_files().remove(0);
        let intact = std::fs::read(&first).unwrap();
        let mut bytes = intact.clone();
        bytes[intact.len() / 4] ^= u8::from(is_damaged);
        std::fs::write(&first, bytes).unwrap();
        rig.offer(&round(20));
        rig.checkpoint();
        assert_eq!(rig.history_files().len(), files_after);
        if is_damaged {
            std::fs::write(first, intact).unwrap();
        }
        assert_eq!(rig.offer(&[round(10), round(20)].concat()), 0);
    }
}

#[test]
fn at_its_size_limit_the_history_shortens_its_horizon_and_says_so() {
    let mut rig = Rig::new("", Vec::new(), |settings| {
        settings.dedup_max_bytes = 64 << 10
    });
    let round = |round: i64| {
        Vec::from_iter((0..1100).map(|n: u64| (n.wrapping_mul(0x9E37_79B9_7F4A_7C15), round, 0)))
    };
    assert_eq!(rig.offer(&[(1, 0, 0)]), 1);
    for number in 0..30 {
        rig.wait(Duration::from_secs(1));
        assert_eq!(rig.offer(&round(number)), 1100);
    }
    let stats = rig.store().stats();
    assert!(
        stats.dedup_bytes <= 64 << 10 && stats.dedup_reach < Duration::from_secs(10),
        "{stats:?}"
    );
    assert_eq!((rig.offer(&round(27)), rig.offer(&round(0))), (0, 1100));
    assert_eq!(
        rig.offer(&[(1, 0, 0)]),
        1,
        "the last key of a silent device"
    );
}

#[test]
fn the_last_keys_of_a_device_are_known_without_the_history_until_they_expire() {
    let mut rig = Rig::new("", Vec::new(), |_| {});
    let keys = Vec::from_iter((0..6).map(|second| (1, second * 1_000_000_000, 0)));
    assert_eq!(rig.offer(&keys), 6);
    rig.checkpoint();
    std::fs::write(rig.history_files().remove(0), []).unwrap();
    assert_eq!((rig.offer(&keys[2..]), rig.offer(&keys[..2])), (0, 2));
    rig.wait(HORIZON + GRACE);
    assert_eq!(rig.offer(&keys), 6);
    // This one expires without ever being sealed.
    let newest = [(1, 6_000_000_000, 0)];
    assert_eq!(rig.offer(&newest), 1);
    rig.wait(HORIZON + GRACE);
    assert_eq!(rig.offer(&newest), 1);
}

#[test]
fn keys_are_known_while_the_devices_outgrow_what_a_seal_holds() {
    // A seal then takes 16,384 keys, so the entries stop keeping them at 65,536 devices.
    let mut rig = Rig::new("", Vec::new(), |settings| {
        settings.dedup_max_bytes = 1 << 20
    });
    let round = |time: i64| Vec::from_iter((0..80_000).map(|device| (device, time, 0)));
    let keys = [round(0), round(1_000_000)].concat();
    assert_eq!((rig.offer(&keys), rig.offer(&keys)), (160_000, 0));
    rig.checkpoint();
    rig.restart();
    assert_eq!(rig.offer(&keys), 0);
}

#[test]
fn keys_that_only_the_device_table_had_are_sealed_after_a_change_of_mode() {
    for mode in [DedupMode::Newest, DedupMode::Off] {
        let mut rig = Rig::new("", Vec::new(), |_| {});
        let keys = Vec::from_iter((0..4).map(|second| (1, second * 1_000_000_000, 0)));
        assert_eq!(rig.offer(&keys[..3]), 3);
        let (exact, mut other) = (rig.settings.clone(), rig.settings.clone());
        other.dedup_mode = mode;
        rig.store().configure(other).unwrap();
        assert_eq!(rig.offer(&keys[3..]), 1);
        rig.store().configure(exact).unwrap();
        rig.checkpoint();
        rig.restart();
        assert_eq!(rig.offer(&keys[..3]), 0);
    }
}

#[test]
fn in_newest_mode_a_mark_survives_a_restart_and_expires_with_the_horizon() {
    let mut rig = Rig::new("", Vec::new(), |settings| {
        settings.dedup_mode = DedupMode::Newest
    });
    assert_eq!(
        rig.offer(&[(1, 50, 0), (1, 50, 0), (1, 40, 0), (2, 40, 0)]),
        2
    );
    rig.checkpoint();
    rig.restart();
    rig.wait(HORIZON);
    assert_eq!(rig.offer(&[(1, 10, 0)]), 0);
    rig.wait(Duration::from_secs(1));
    assert_eq!(rig.offer(&[(1, 10, 0), (1, 11, 0), (1, 11, 0)]), 2);
}

#[test]
fn the_longest_silent_devices_are_forgotten_first() {
    let mut rig = Rig::new("", Vec::new(), |settings| settings.max_devices = 3);
    for device in [1, 2, 3, 1, 4] {
        rig.wait(Duration::from_secs(1));
        rig.offer(&[(device, 0, 0)]);
    }
    assert_eq!(
        Vec::from_iter(rig.store().devices().rows().map(|device| device.id)),
        ["1", "3", "4"]
    );
    assert_eq!(rig.offer(&[(2, 0, 0)]), 0);
}
