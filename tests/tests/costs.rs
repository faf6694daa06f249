//! The write budget, and what `status` says of the flash and the links.

use std::io::Write;

use edge_tests::device::{self, FRAME_SIZE, T0, await_ack, connect, frame, frames, series};
use edge_tests::wait::settle;
use edge_tests::{Agent, Broker, Consumer, json};

const COMMITS: &str = "edge_commit_duration_seconds_count";

fn with_a_spent_budget(commit_interval: &str) -> Agent {
    let mut agent = Agent::with_file_upstream();
    agent.config["spool"] = json!({"write_budget": "1KB", "commit_interval": commit_interval});
    agent.start();
    device::send(agent.port, &frame((99, T0)));
    agent
}

#[test]
fn a_spent_budget_makes_senders_share_a_commit_until_it_is_turned_off() {
    let mut agent = with_a_spent_budget("1h");
    agent
        .cli(&["status"])
        .ok()
        .says("the write budget spaces commits out");
    let mut devices = [1, 2, 3].map(|id| {
        let mut device = connect(agent.port);
        device.write_all(&frame((id, T0))).unwrap();
        settle();
        device
    });
    assert_eq!(agent.count(COMMITS, &[]), 1);
    agent.config["spool"]["write_budget"] = "off".into();
    agent.reload().ok();
    devices
        .iter_mut()
        .for_each(|device| await_ack(device, FRAME_SIZE));
    assert_eq!(agent.count(COMMITS, &[]), 2);
    assert_eq!(agent.count("edge_write_budget_spent", &[]), 0);
}

/// At a window for each `commit_interval` it would take longer than a test may wait.
#[test]
fn a_sender_with_a_backlog_is_not_held_to_a_window_for_each_commit_interval() {
    let agent = with_a_spent_budget("1s");
    let (mut device, keys) = (connect(agent.port), series(1, 0..4000));
    let began = std::time::Instant::now();
    for (round, window) in keys.chunks(8).enumerate() {
        device.write_all(&frames(window)).unwrap();
        await_ack(&mut device, (round + 1) * 8 * FRAME_SIZE);
        assert!(
            began.elapsed() < edge_tests::TIMEOUT,
            "after {round} windows"
        );
    }
}

#[test]
fn a_stopped_agents_spool_has_no_zeros_left_behind_its_records() {
    let mut agent = Agent::with_file_upstream();
    agent.upstream()["max_delay"] = "1h".into();
    agent.start();
    (0..100).for_each(|n| device::send(agent.port, &frames(&series(10, n..n + 1))));
    let segment = agent.data_dir().join("0000000001.spool");
    let ends_in_zeros = || std::fs::read(&segment).unwrap().ends_with(&[0; 512]);
    assert!(ends_in_zeros());
    agent.stop();
    assert!(!ends_in_zeros());
}

#[test]
fn status_and_metrics_give_the_days_and_the_months_bytes() {
    let broker = Broker::new();
    let (consumer, mut agent) = (Consumer::new(&broker), Agent::new(broker.port));
    agent.start();
    let keys = series(10, 0..100);
    device::send(agent.port, &frames(&keys));
    consumer.expect(&keys);
    let status = agent.status();
    let (link, flash) = (&status["upstreams"]["cloud"]["link"], &status["flash"]);
    let payload = status["upstreams"]["cloud"]["sent_bytes"].as_u64().unwrap();
    for (cost, data) in [(link, payload), (flash, (keys.len() * FRAME_SIZE) as u64)] {
        let [bytes, day, month] =
            ["bytes", "day_bytes", "month_bytes"].map(|key| cost[key].as_u64().unwrap());
        assert!((data + 1..data + 500_000).contains(&bytes), "{cost}");
        let rate = bytes as f64 / status["uptime_seconds"].as_f64().unwrap().max(1.0);
        assert_eq!(day, bytes);
        assert!(
            (month as f64 / (rate * 30.0 * 86_400.0) - 1.0).abs() < 0.01,
            "{cost}"
        );
    }
    agent.upstream()["max_delay"] = "60ms".into();
    agent.reload().ok();
    assert!(agent.count("edge_link_day_bytes", &[]) as u64 > payload);
    agent.cli(&["status"]).ok().says("a month at this rate");
}
