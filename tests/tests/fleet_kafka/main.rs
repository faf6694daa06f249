//! The `kafka` upstream against real brokers.

mod faults;
mod security;

use std::collections::HashSet;
use std::sync::{LazyLock, RwLock, RwLockReadGuard, RwLockWriteGuard};

use edge_tests::device::{self, T0};
use edge_tests::kafka::{JVM_TIMEOUT, Kafka};
use edge_tests::wait::settle;
use edge_tests::{
    Agent, Key, Received, Value, address, clock, free_port, json, until, until_within,
};

const DELIVERED: &str = "edge_readings_delivered_total";
const DROPPED: &str = "edge_readings_dropped_total";

/// Two brokers. Each test has topics of its own.
static CLUSTER: LazyLock<RwLock<Kafka>> = LazyLock::new(|| RwLock::new(Kafka::start(2)));

fn shared() -> RwLockReadGuard<'static, Kafka> {
    CLUSTER
        .read()
        .expect("no failed test that has left a broker dead")
}

fn exclusive() -> RwLockWriteGuard<'static, Kafka> {
    CLUSTER
        .write()
        .expect("no failed test that has left a broker dead")
}

/// Not yet started. `settings` are added to its upstream.
fn agent(port: u16, topic: &str, settings: Value) -> Agent {
    let mut agent = Agent::with_upstream(Kafka::upstream(port, topic));
    agent
        .upstream()
        .as_object_mut()
        .unwrap()
        .extend(settings.as_object().unwrap().clone());
    agent
}

fn feed(agent: &mut Agent, keys: &[Key]) {
    if !agent.is_running() {
        agent.start();
    }
    device::send(agent.port, &device::frames(keys));
}

#[track_caller]
fn expect(kafka: &Kafka, agent: &Agent, topic: &str, keys: &[Key]) -> Received {
    until_within(JVM_TIMEOUT, "an empty backlog", || {
        agent.count("edge_backlog_readings", &[]) == 0
    });
    let received = kafka.received(topic);
    received.check(keys, 0);
    received
}

/// The status gives the reason, and the readings wait.
#[track_caller]
fn expect_refusal(agent: &Agent, reason: &str, waiting: usize) {
    until(&format!("{reason:?} in the status"), || {
        agent
            .cli(&["status"])
            .stdout
            .to_lowercase()
            .contains(reason)
    });
    settle();
    assert_eq!(
        (
            agent.count("edge_backlog_readings", &[]),
            agent.count(DROPPED, &[])
        ),
        (waiting, 0)
    );
}

#[test]
fn a_record_is_the_file_upstreams_line_in_the_partition_that_java_chooses_for_its_device() {
    let kafka = shared();
    // Ids of every length modulo four, and bytes above 127, where ports of murmur2 go wrong.
    for (topic, partitions, prefix) in [("keys-ascii", 7, None), ("keys-utf8", 12, Some("süd/é"))]
    {
        kafka.create(topic, partitions, &[]);
        let mut agent = agent(kafka.ports[0].plain, topic, json!({}));
        agent.source()["device_prefix"] = prefix.into();
        agent.config["upstreams"]["copy"] = Agent::file_upstream("copy.jsonl");
        let devices = (1..200).chain((8..64).map(|bits| 1 << bits));
        let keys: Vec<Key> = devices
            .flat_map(|device| [(device, T0), (device, T0 + 1)])
            .collect();
        feed(&mut agent, &keys);
        agent.await_metric(DELIVERED, &[], 2 * keys.len());
        let records = kafka.records(topic);
        for record in &records {
            assert_eq!(
                record.key,
                serde_json::from_str::<Value>(&record.value).unwrap()["device"]
            );
            assert_eq!(
                record.partition, record.java_partition,
                "the partition of {}",
                record.key
            );
        }
        assert_eq!(
            records
                .iter()
                .map(|record| record.partition)
                .collect::<HashSet<_>>()
                .len(),
            partitions
        );
        let lines = std::fs::read_to_string(agent.path("copy.jsonl")).unwrap();
        assert!(
            lines.lines().collect::<HashSet<_>>()
                == records.iter().map(|record| &*record.value).collect()
        );
    }
}

#[test]
fn batches_are_stored_in_the_chosen_compression_and_in_order() {
    let kafka = shared();
    for (compression, code) in [("none", 0), ("gzip", 1), ("zstd", 4)] {
        kafka.create(compression, 1, &[]);
        let mut agent = agent(
            kafka.ports[1].plain,
            compression,
            json!({"compression": compression}),
        );
        let keys = device::series(100, 0..50);
        feed(&mut agent, &keys);
        assert!(
            expect(&kafka, &agent, compression, &keys).keys() == keys,
            "the order changed"
        );
        assert_eq!(
            kafka.stored(compression, 0)[22] & 7,
            code,
            "the first batch's attributes"
        );
    }
}

fn batch_sizes(mut log: &[u8]) -> Vec<usize> {
    let next = || {
        let size = 12 + u32::from_be_bytes(log.get(8..12)?.try_into().unwrap()) as usize;
        log = log.get(size..)?;
        Some(size)
    };
    std::iter::from_fn(next).collect()
}

#[test]
fn batches_stay_within_max_message_size() {
    let kafka = shared();
    kafka.create("own-limit", 1, &[]);
    let mut agent = agent(
        kafka.ports[0].plain,
        "own-limit",
        json!({"max_message_size": "4KiB"}),
    );
    let keys = device::series(100, 0..10);
    feed(&mut agent, &keys);
    expect(&kafka, &agent, "own-limit", &keys);
    let largest = batch_sizes(&kafka.stored("own-limit", 0))
        .into_iter()
        .max()
        .unwrap();
    assert!(
        (2048..=4096).contains(&largest),
        "the largest batch has {largest} bytes"
    );
}

#[test]
fn a_topics_lower_limit_splits_batches_and_only_a_reading_too_large_alone_becomes_a_dead_letter() {
    let kafka = shared();
    kafka.create("topic-limit", 3, &["max.message.bytes=2000"]);
    let mut agent = agent(
        kafka.ports[0].plain,
        "topic-limit",
        json!({"compression": "none"}),
    );
    let keys = device::series(100, 0..10);
    let large = device::frame_with((500, T0), &[1234.5; 1000]);
    agent.start();
    device::send(
        agent.port,
        &[
            device::frames(&keys[..500]),
            large,
            device::frames(&keys[500..]),
        ]
        .concat(),
    );
    expect(&kafka, &agent, "topic-limit", &keys);
    assert_eq!(agent.count(DROPPED, &[]), 1);
    until("the dead letter", || agent.dead_letters().len() == 1);
}

#[test]
fn a_missing_topic_is_named_and_retried_until_it_exists() {
    let kafka = shared();
    let (mut agent, keys) = (
        agent(kafka.ports[0].plain, "not-yet", json!({})),
        device::series(10, 0..5),
    );
    feed(&mut agent, &keys);
    expect_refusal(&agent, "topic", keys.len());
    agent.await_log("not-yet");
    kafka.create("not-yet", 2, &[]);
    expect(&kafka, &agent, "not-yet", &keys);
}

#[test]
fn a_dead_first_broker_is_passed_over() {
    let kafka = shared();
    kafka.create("bootstrap", 2, &[]);
    let brokers = [free_port(), kafka.ports[1].plain].map(address);
    let (mut agent, keys) = (
        agent(0, "bootstrap", json!({"brokers": brokers})),
        device::series(10, 0..5),
    );
    feed(&mut agent, &keys);
    expect(&kafka, &agent, "bootstrap", &keys);
}

#[test]
fn alerts_go_to_a_topic_of_their_own() {
    let kafka = shared();
    ["watched", "watched-alerts"]
        .into_iter()
        .for_each(|topic| kafka.create(topic, 2, &[]));
    let (mut agent, keys) = (
        agent(kafka.ports[0].plain, "watched", json!({})),
        device::series(10, 0..1),
    );
    agent.config["rules"] = json!({"seven": {"when": "device == '7'", "action": "alert"}});
    feed(&mut agent, &keys);
    expect(&kafka, &agent, "watched", &keys);
    until("the alert", || !kafka.records("watched-alerts").is_empty());
    for record in kafka.records("watched-alerts") {
        let alert: Value = serde_json::from_str(&record.value).unwrap();
        assert_eq!(
            [
                &alert["gateway"],
                &alert["rule"],
                &alert["reading"]["device"]
            ],
            ["gw-01", "seven", "7"]
        );
        assert_eq!(
            (&*record.key, record.partition),
            ("7", record.java_partition)
        );
    }
}

#[test]
fn a_wrong_gateway_clock_gives_no_timestamp_that_is_refused_or_already_expired() {
    let kafka = shared();
    for (topic, days) in [
        ("clock-right", 0),
        ("clock-behind", -9000),
        ("clock-ahead", 9000),
    ] {
        kafka.create(topic, 1, &["message.timestamp.after.max.ms=3600000"]);
        let (mut agent, keys) = (
            agent(kafka.ports[0].plain, topic, json!({})),
            device::series(10, 0..5),
        );
        clock::shift(&mut agent, days);
        let began = jiff::Timestamp::now().as_millisecond();
        feed(&mut agent, &keys);
        assert_eq!(expect(&kafka, &agent, topic, &keys).deliveries, keys.len());
        let stamp = i64::from_be_bytes(kafka.stored(topic, 0)[35..43].try_into().unwrap());
        // With none, which is -1, retention counts from the write.
        let expected = if days == 0 {
            began..=jiff::Timestamp::now().as_millisecond()
        } else {
            -1..=-1
        };
        assert!(
            expected.contains(&stamp),
            "the first batch of {topic} has the timestamp {stamp}"
        );
    }
}
