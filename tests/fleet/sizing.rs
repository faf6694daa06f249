//! Measures the sizes in docs/fleet.md: the bytes of a Kafka record, and Flink's state for a reading.
//!
//!     source tests/fleet/install.sh
//!     cargo run --package edge-tests --features fleet --example fleet_sizing

use std::time::Duration;

use edge_tests::flink::{CLEAN, Flink, READINGS};
use edge_tests::kafka::Kafka;
use edge_tests::{Agent, Link, address, cli, until_within};

const COUNT: usize = 200_000;
const PARTITIONS: usize = 24;
const TIMEOUT: Duration = Duration::from_secs(1800);

/// Delivers a backlog, so that batches are full, as they are at a high rate.
fn deliver(port: u16, topic: &str, compression: &str) {
    let mut agent = Agent::with_upstream(Kafka::upstream(port, topic));
    agent.upstream()["compression"] = compression.into();
    agent.start();
    agent.cli(&["pause", "cloud"]).ok();
    let fleet = format!(
        "simulate --to {} --devices 50000 --count {COUNT} --rate 0 --ack",
        address(agent.port)
    );
    cli(&fleet.split(' ').collect::<Vec<_>>(), b"").ok();
    agent.cli(&["resume", "cloud"]).ok();
    until_within(TIMEOUT, "delivery", || {
        agent.count("edge_readings_delivered_total", &[]) == COUNT
    });
}

fn main() {
    let mut link = None;
    let kafka = Kafka::start_behind(1, |port| link.insert(Link::to(port)).port);
    let link = link.unwrap();
    for (compression, topic) in [("none", READINGS), ("gzip", "gzip"), ("zstd", "zstd")] {
        kafka.create(topic, PARTITIONS, &[]);
        let before = link.bytes_sent();
        deliver(link.port, topic, compression);
        let stored: usize = (0..PARTITIONS)
            .map(|partition| kafka.stored(topic, partition).len())
            .sum();
        let [sent, stored] =
            [link.bytes_sent() - before, stored].map(|bytes| bytes as f64 / COUNT as f64);
        println!("{compression}: {sent:.1} bytes a reading sent, {stored:.1} stored");
    }

    kafka.create(CLEAN, PARTITIONS, &[]);
    let flink = Flink::start(&kafka);
    let [job] = flink.submit([("clean.sql", None)]);
    until_within(TIMEOUT, "a checkpoint of all", || {
        kafka.lag(READINGS, "edge-clean") == 0
    });
    let bytes = flink.about(&job, "/checkpoints")["latest"]["completed"]["state_size"]
        .as_f64()
        .unwrap();
    println!(
        "clean.sql: {:.1} bytes of checkpoint a reading",
        bytes / COUNT as f64
    );
}
