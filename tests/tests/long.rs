//! Runs of many minutes. With `--nocapture` they print the figures of docs/reliability.md.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use edge_tests::device::{self, T0};
use edge_tests::toxiproxy::{Toward, Toxic, Toxiproxy};
use edge_tests::{Agent, Broker, Consumer, Key, json, until_within};

const MIB: f64 = (1 << 20) as f64;

#[derive(Clone, Copy, Debug, Default)]
struct Usage {
    memory_mib: f64,
    descriptors: f64,
    disk_mib: f64,
}

impl Usage {
    fn of(agent: &Agent) -> Usage {
        Usage {
            memory_mib: agent.metric("process_resident_memory_bytes", &[]) / MIB,
            descriptors: agent.metric("process_open_fds", &[]),
            disk_mib: bytes_under(&agent.data_dir()) as f64 / MIB,
        }
    }

    fn peak(samples: &[Usage]) -> Usage {
        samples.iter().fold(Usage::default(), |peak, sample| Usage {
            memory_mib: peak.memory_mib.max(sample.memory_mib),
            descriptors: peak.descriptors.max(sample.descriptors),
            disk_mib: peak.disk_mib.max(sample.disk_mib),
        })
    }
}

/// Files that the agent deletes meanwhile count as empty.
fn bytes_under(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .flatten()
            .map(|entry| bytes_under(&entry.path()))
            .sum(),
        Err(_) => fs::metadata(path).map_or(0, |file| file.len()),
    }
}

/// Sends the readings evenly over the time, catching up if the machine is busy, and gives the peak usage meanwhile.
fn feed(agent: &Agent, keys: &[Key], seconds: u32) -> Usage {
    let (began, mut samples) = (Instant::now(), Vec::new());
    for (step, part) in (1..).zip(keys.chunks(keys.len() / seconds as usize / 2)) {
        device::send(agent.port, &device::frames(part));
        samples.push(Usage::of(agent));
        sleep((step * Duration::from_millis(500)).saturating_sub(began.elapsed()));
    }
    Usage::peak(&samples)
}

#[test]
fn a_five_minute_outage_under_load_loses_nothing_and_holds_nobody_back() {
    let broker = Broker::new();
    let (consumer, uplink) = (Consumer::new(&broker), Toxiproxy::before(broker.port));
    let mut agent = Agent::new(uplink.port);
    // The default timers, since a long outage is what they are for.
    agent.upstream()["retry"].take();
    agent.upstream()["max_delay"].take();
    agent.start();
    let keys = device::series(1000, 0..320);
    let before = feed(&agent, &keys[..20_000], 20);

    let (began, log_lines) = (Instant::now(), agent.log().lines().count());
    uplink.add(Toxic::Timeout, Toward::Client);
    let silent = feed(&agent, &keys[20_000..170_000], 150);
    uplink.down();
    let during = Usage::peak(&[silent, feed(&agent, &keys[170_000..], 150)]);
    let (backlog, spool) = (
        agent.count("edge_backlog_readings", &[]),
        agent.metric("edge_spool_bytes", &[]),
    );
    let (outage, log_lines) = (began.elapsed(), agent.log().lines().count() - log_lines);
    assert!(backlog >= 300_000, "only {backlog} readings are waiting");
    assert!(agent.metric("edge_backlog_age_seconds", &[]) > 295.0);
    assert!(!agent.log().contains("holding senders back"));

    uplink.up();
    let timeout = Duration::from_secs(180);
    until_within(timeout, "a connection", || {
        agent.count("edge_upstream_connected", &[]) == 1
    });
    let connected = began.elapsed();
    until_within(timeout, "the backlog to go", || {
        agent.count("edge_backlog_readings", &[]) == 0
    });
    let (caught_up, after) = (began.elapsed(), Usage::of(&agent));
    let received = consumer.expect(&keys);
    println!(
        "outage of {outage:.0?}: {} readings, {} redelivered, backlog {backlog} in {:.1} MiB, {log_lines} log lines, \
         connected after {:.1?}, caught up in {:.1?}\n  before {before:.1?}\n  during {during:.1?}\n  after {after:.1?}",
        received.len(),
        received.deliveries - received.len(),
        spool / MIB,
        connected - outage,
        caught_up - connected,
    );
    assert!(
        during.memory_mib < before.memory_mib + 24.0
            && during.descriptors <= before.descriptors + 8.0
    );
    assert!(log_lines < 20);
}

/// 1,000 devices that stay and 1,000 that are never heard again, for 30 seconds.
fn round_of_readings(round: i64) -> Vec<Key> {
    let id = |device: u64| {
        if device < 1000 {
            device
        } else {
            round as u64 * 1000 + device
        }
    };
    let second =
        |second: i64| (0..2000).map(move |device| (id(device), T0 + (round * 30 + second) * 1000));
    (0..30).flat_map(second).collect()
}

#[test]
fn memory_descriptors_and_disk_level_off_in_a_twenty_minute_soak() {
    let mut broker = Broker::new();
    let uplink = Toxiproxy::before(broker.port);
    let mut agent = Agent::new(uplink.port);
    // Every limit is reached within the first quarter.
    agent.config["spool"] = json!({"max_size": "32MiB", "checkpoint_interval": "20s"});
    agent.config["dedup"] = json!({"horizon": "3m", "max_devices": 5000});
    agent.config["dead_letters"] = json!({"max_size": "1MiB"});
    agent.start();
    let (began, mut peaks, mut readings) = (Instant::now(), Vec::new(), 0);
    let mut random = fastrand::Rng::with_seed(1);
    for round in (0..).take_while(|_| began.elapsed() < Duration::from_mins(20)) {
        let (consumer, keys) = (Consumer::new(&broker), round_of_readings(round));
        uplink.add(
            [
                Toxic::ResetPeer,
                Toxic::Latency {
                    ms: 100,
                    jitter_ms: 90,
                },
            ][round as usize % 2],
            Toward::Client,
        );
        let troubled = feed(&agent, &keys[..20_000], 10);
        uplink.heal();
        for repeats in keys[..5000].chunks(500) {
            let noise: Vec<u8> = std::iter::repeat_with(|| random.u8(..0xED))
                .take(40_000)
                .collect();
            device::send(agent.port, &[noise, device::frames(repeats)].concat());
        }
        agent.upstream()["compression"] = ["none", "gzip", "zstd"][round as usize % 3].into();
        agent.reload().ok();
        peaks.push(Usage::peak(&[troubled, feed(&agent, &keys[20_000..], 20)]));
        agent.await_metric("edge_backlog_readings", &[], 0);
        readings += consumer.expect(&keys).len();
        // A broker that forgets the consumer's session keeps this test's own memory flat.
        drop(consumer);
        broker.stop();
        broker.start();
    }
    let quarters: Vec<Usage> = (0..4)
        .map(|n| Usage::peak(&peaks[n * peaks.len() / 4..(n + 1) * peaks.len() / 4]))
        .collect();
    let (elapsed, repeats) = (
        began.elapsed(),
        agent.count("edge_readings_duplicate_total", &[]),
    );
    println!(
        "soak of {elapsed:.0?}: {readings} readings, {repeats} repeats, {} log lines",
        agent.log().lines().count()
    );
    quarters
        .iter()
        .for_each(|peak| println!("  peak of a quarter {peak:.1?}"));
    assert_eq!(
        (agent.count("edge_readings_accepted_total", &[]), repeats),
        (readings, peaks.len() * 5000)
    );
    let (second, last) = (quarters[1], quarters[3]);
    assert!(last.memory_mib <= second.memory_mib * 1.15, "memory grows");
    assert!(
        last.descriptors <= second.descriptors + 4.0,
        "descriptors leak"
    );
    assert!(
        last.disk_mib <= second.disk_mib * 1.25,
        "the data folder grows"
    );
}
