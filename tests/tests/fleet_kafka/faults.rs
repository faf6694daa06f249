//! Delivery while the cluster changes or fails, and over a bad link.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use edge_tests::device::{self, Device};
use edge_tests::kafka::{JVM_TIMEOUT, Kafka};
use edge_tests::toxiproxy::{Toward, Toxic, Toxiproxy};
use edge_tests::{Agent, json, until, until_within};

use super::{DELIVERED, agent, exclusive, expect, expect_refusal, feed, shared};

#[test]
fn a_quotas_pause_that_outlasts_ack_timeout_causes_no_error_and_no_repeat() {
    let kafka = shared();
    kafka.set_quota("rationed", 4000);
    kafka.create("quota", 1, &[]);
    let mut agent = agent(
        kafka.ports[0].plain,
        "quota",
        json!({"client_id": "rationed", "ack_timeout": "5s"}),
    );
    // About 140 KB. The last readings come apart, and so wait out the pause that the others have earned.
    let (keys, mut longest) = (device::series(10, 0..71), Duration::ZERO);
    for (part, total) in [(&keys[..700], 700), (&keys[700..], 710)] {
        feed(&mut agent, part);
        let (mut delivered, mut since) = (0, Instant::now());
        until_within(JVM_TIMEOUT, "the rationed readings", || {
            longest = longest.max(since.elapsed());
            let now = agent.count(DELIVERED, &[]);
            (delivered, since) = (
                now,
                if now == delivered {
                    since
                } else {
                    Instant::now()
                },
            );
            delivered == total
        });
    }
    assert!(
        longest > Duration::from_secs(5),
        "the quota did not bite: the longest pause was {longest:?}"
    );
    assert_eq!(
        expect(&kafka, &agent, "quota", &keys).deliveries,
        keys.len()
    );
    assert_eq!(agent.count("edge_upstream_errors_total", &[]), 0);
}

#[test]
fn added_partitions_come_into_use_without_a_reconnect() {
    let kafka = shared();
    kafka.create("growing", 2, &[]);
    let (mut agent, mut keys) = (
        agent(kafka.ports[0].plain, "growing", json!({})),
        device::series(40, 0..1),
    );
    feed(&mut agent, &keys);
    expect(&kafka, &agent, "growing", &keys);
    kafka.grow("growing", 5);
    let used = (1..60).find_map(|round| {
        std::thread::sleep(Duration::from_secs(3));
        keys.extend(device::series(40, round..round + 1));
        feed(&mut agent, &keys[keys.len() - 40..]);
        agent.await_metric(DELIVERED, &[], keys.len());
        let placed = kafka
            .records("growing")
            .into_iter()
            .filter(|record| record.partition == record.java_partition);
        Some(
            placed
                .map(|record| record.partition)
                .collect::<HashSet<_>>(),
        )
        .filter(|used| used.len() == 5)
    });
    assert!(used.is_some(), "some of the new partitions stay empty");
    assert_eq!(
        expect(&kafka, &agent, "growing", &keys).deliveries,
        keys.len()
    );
    assert_eq!(agent.count("edge_upstream_errors_total", &[]), 0);
}

#[test]
fn delivery_follows_a_leader_that_moves_or_dies() {
    let mut kafka = exclusive();
    kafka.create("leaders", 4, &[]);
    let (mut agent, keys) = (
        agent(kafka.ports[0].plain, "leaders", json!({})),
        device::series(100, 0..120),
    );
    agent.start();
    for (step, part) in keys.chunks(3000).enumerate() {
        let (before, after) = part.split_at(2000);
        let device = Device::paced(agent.port, device::frames(before), 30_000);
        until("a delivery", || agent.count(DELIVERED, &[]) > step * 3000);
        match step {
            3 => kafka.kill_broker(2),
            _ => kafka.lead("leaders", 2 - step % 2),
        }
        device.finish();
        feed(&mut agent, after);
    }
    expect(&kafka, &agent, "leaders", &keys);
    kafka.start_broker(2);
    kafka.await_in_sync("leaders", 2);
}

#[test]
fn nothing_counts_as_delivered_while_too_few_replicas_are_in_sync() {
    let mut kafka = exclusive();
    kafka.create("replicas", 1, &["min.insync.replicas=2"]);
    let (mut agent, keys) = (
        agent(kafka.ports[0].plain, "replicas", json!({})),
        device::series(10, 0..10),
    );
    feed(&mut agent, &keys[..50]);
    agent.await_metric(DELIVERED, &[], 50);
    // The leader lives and still counts the follower as in sync, so it would take these if asked for its own ack only.
    kafka.kill_broker(2);
    feed(&mut agent, &keys[50..]);
    kafka.await_in_sync("replicas", 1);
    expect_refusal(&agent, "replica", 50);
    kafka.start_broker(2);
    kafka.await_in_sync("replicas", 2);
    expect(&kafka, &agent, "replicas", &keys);
}

#[test]
fn no_network_fault_loses_a_reading_or_gives_it_a_second_identity() {
    let mut proxy = None;
    let kafka = Kafka::start_behind(1, |port| proxy.insert(Toxiproxy::before(port)).port);
    let proxy = proxy.unwrap();
    kafka.create("faults", 3, &[]);
    let settings = json!({"ack_timeout": "3s", "compression": "none", "max_message_size": "16KiB"});
    let (mut agent, mut keys) = (agent(proxy.port, "faults", settings), Vec::new());
    let mut feed_more = |agent: &mut Agent| {
        let second = keys.len() as i64 / 50;
        let more = device::series(50, second..second + 10);
        feed(agent, &more);
        keys.extend(more);
        keys.clone()
    };
    // Delivery goes on through these.
    for toxic in [
        Toxic::Latency {
            ms: 150,
            jitter_ms: 100,
        },
        Toxic::Bandwidth { kb_a_second: 30 },
        Toxic::Slicer { bytes: 30 },
        Toxic::LimitData { bytes: 40_000 },
    ] {
        proxy.add_both_ways(toxic);
        let keys = feed_more(&mut agent);
        expect(&kafka, &agent, "faults", &keys);
        proxy.heal();
    }
    // These stop it until they end. Each strikes a connection that works.
    for fault in [
        None,
        Some((Toxic::ResetPeer, Toward::Server)),
        Some((Toxic::Timeout, Toward::Server)),
        Some((Toxic::Timeout, Toward::Client)),
    ] {
        let keys = feed_more(&mut agent);
        let before = expect(&kafka, &agent, "faults", &keys);
        fault.map_or_else(|| proxy.down(), |(toxic, toward)| proxy.add(toxic, toward));
        let keys = feed_more(&mut agent);
        agent.await_metric("edge_upstream_connected", &[], 0);
        assert_eq!(
            agent.count(DELIVERED, &[]),
            before.len(),
            "delivered during {fault:?}"
        );
        fault.map_or_else(|| proxy.up(), |_| proxy.heal());
        let after = expect(&kafka, &agent, "faults", &keys);
        if fault == Some((Toxic::Timeout, Toward::Client)) {
            assert!(
                after.deliveries - after.len() > before.deliveries - before.len(),
                "no lost answer, no redelivery"
            );
        }
    }
}

#[test]
fn a_link_too_slow_for_one_full_batch_in_ack_timeout_still_drains() {
    let mut proxy = None;
    let kafka = Kafka::start_behind(1, |port| proxy.insert(Toxiproxy::before(port)).port);
    let proxy = proxy.unwrap();
    kafka.create("slow", 1, &[]);
    proxy.add(Toxic::Bandwidth { kb_a_second: 20 }, Toward::Server);
    // About 170 KB, which takes 8 s.
    let (mut agent, keys) = (
        agent(proxy.port, "slow", json!({"ack_timeout": "3s"})),
        device::series(100, 0..10),
    );
    agent.start();
    agent.cli(&["pause", "cloud"]).ok();
    feed(&mut agent, &keys);
    agent.cli(&["resume", "cloud"]).ok();
    expect(&kafka, &agent, "slow", &keys);
}
