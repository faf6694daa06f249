//! Hosts with a wild clock or too few descriptors, and devices that misbehave beside a healthy one.

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use edge_tests::device::{self, FRAME_SIZE, T0};
use edge_tests::wait::settle;
use edge_tests::{Agent, Broker, Consumer, Key, TIMEOUT, free_port, json, until};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

const MIB: usize = 1 << 20;

/// Sends each reading only once the one before is acknowledged, as a simple device does.
fn send_one_by_one(connection: &mut TcpStream, keys: &[Key]) {
    for (index, &key) in keys.iter().enumerate() {
        connection.write_all(&device::frame(key)).unwrap();
        device::await_ack(connection, (index + 1) * FRAME_SIZE);
    }
}

fn libfaketime() -> String {
    let folder = format!(
        "usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1",
        std::env::consts::ARCH
    );
    let places = [
        "/".into(),
        edge_tests::command::workspace().join("target/tools"),
    ]
    .map(|root| root.join(&folder));
    places
        .iter()
        .find(|path| path.is_file())
        .expect("libfaketime, which tests/run installs")
        .display()
        .to_string()
}

/// Moves the agent's wall clock to this year, and leaves its monotonic clock alone.
fn set_year(agent: &Agent, year: i16) {
    let days = (i64::from(year) - 1970) * 365 + 180 - jiff::Timestamp::now().as_second() / 86_400;
    fs::rename(
        agent.write("offset.new", format!("{days:+}d\n")),
        agent.path("offset"),
    )
    .unwrap();
}

/// The year that the agent stamps on a dead letter, which shows that the step has reached it.
fn year_of_a_letter(agent: &Agent, mark: u64) -> i16 {
    let frame = device::frame((mark, i64::MAX));
    device::send(agent.port, &frame);
    let letter = agent
        .dead_letters()
        .into_iter()
        .find(|letter| letter["hex"] == hex::encode(&frame))
        .unwrap();
    letter["time"].as_str().unwrap()[..4].parse().unwrap()
}

#[test]
fn a_wall_clock_that_steps_by_decades_changes_neither_dedup_nor_delivery() {
    let broker = Broker::new();
    let (consumer, mut agent) = (Consumer::new(&broker), Agent::new(broker.port));
    agent.source()["idle_timeout"] = "10m".into();
    agent.config["spool"] = json!({"checkpoint_interval": "200ms"});
    let (library, offset) = (libfaketime(), agent.path("offset").display().to_string());
    let variables = [
        ("LD_PRELOAD", library.as_str()),
        ("FAKETIME_TIMESTAMP_FILE", &offset),
        ("FAKETIME_NO_CACHE", "1"),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
    ];
    agent.env = variables
        .map(|(name, value)| (name.into(), value.into()))
        .into();
    set_year(&agent, 2026);
    agent.start();
    let mut keys = Vec::new();
    for (step, year) in (0..).zip([2070, 1975, 2200, 1970, 2026]) {
        let mut idle = device::connect(agent.port);
        agent.cli(&["pause", "cloud"]).ok();
        keys.extend(device::series(20, 10 * step..10 * step + 9));
        device::send(agent.port, &device::frames(&keys));
        set_year(&agent, year);
        let seen = year_of_a_letter(&agent, step as u64);
        assert!(
            (seen - year).abs() <= 1,
            "the agent is in {seen}, not {year}"
        );
        for age in ["edge_backlog_age_seconds", "edge_checkpoint_age_seconds"] {
            assert!(
                (0.0..3600.0).contains(&agent.metric(age, &[])),
                "{age} follows the wall clock"
            );
        }
        let last = device::series(20, 10 * step + 9..10 * step + 10);
        send_one_by_one(&mut idle, &last);
        keys.extend(last);
        agent.cli(&["resume", "cloud"]).ok();
        agent.await_metric("edge_backlog_readings", &[], 0);
        assert_eq!(agent.count("edge_upstream_errors_total", &[]), 0);
        if step % 2 == 0 {
            agent.kill()
        } else {
            agent.stop()
        }
        agent.start();
    }
    device::send(agent.port, &device::frames(&keys));
    assert_eq!(
        agent.count("edge_readings_duplicate_total", &[]),
        keys.len()
    );
    consumer.expect(&keys);
}

fn limit_descriptors(agent: &Agent, count: Option<u64>) {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let limit = Rlimit {
        current: count.or(maximum),
        maximum,
    };
    prlimit(Pid::from_raw(agent.pid() as i32), Resource::Nofile, limit).unwrap();
}

#[test]
fn idle_connections_cannot_take_the_descriptors_that_the_spool_and_a_healthy_device_need() {
    let broker = Broker::new();
    let (consumer, mut agent) = (Consumer::new(&broker), Agent::new(broker.port));
    agent.config["spool"] = json!({"max_size": "1MiB", "checkpoint_interval": "100ms"});
    agent.start();
    limit_descriptors(&agent, Some(100));
    let (keys, mut idle) = (device::series(100, 0..100), Vec::new());
    for part in keys.chunks(1000) {
        idle.extend((0..30).map(|_| device::connect(agent.port)));
        device::send(agent.port, &device::frames(part));
    }
    consumer.expect(&keys);
    agent.await_log("the limit on open files");
    agent.await_metric("edge_checkpoint_pending", &[], 0);
    assert!(!agent.log().contains("Too many open files"));
    agent.stop();
}

#[test]
fn with_no_descriptor_left_nothing_is_given_up_and_all_resumes() {
    let mut broker = Broker::persistent();
    let (consumer, mut agent) = (Consumer::new(&broker), Agent::new(broker.port));
    agent.config["spool"] = json!({"max_size": "2MiB", "checkpoint_interval": "100ms"});
    agent.start();
    broker.stop();
    let (backlog, more) = (device::series(100, 0..100), device::series(100, 100..200));
    device::send(agent.port, &device::frames(&backlog));
    let mut connection = device::connect(agent.port);
    send_one_by_one(&mut connection, &backlog[..1]);

    limit_descriptors(&agent, Some(3));
    broker.start();
    let data = device::frames(&more);
    thread::scope(|scope| {
        // More than a segment holds, so the agent must open a file.
        scope.spawn(|| (&connection).write_all(&data).unwrap());
        agent.await_log("holding senders back");
        settle();
        limit_descriptors(&agent, None);
        device::await_ack(&mut &connection, FRAME_SIZE + data.len());
    });
    let keys = [backlog, more].concat();
    device::send(agent.port, &device::frames(&keys));
    consumer.expect(&keys);
    agent.await_metric("edge_checkpoint_pending", &[], 0);
}

#[test]
fn a_device_that_never_reads_its_acks_holds_up_neither_itself_nor_others_nor_a_stop() {
    let mut agent = Agent::with_file_upstream();
    agent.start();
    let (mut deaf, mut healthy) = (device::connect(agent.port), device::connect(agent.port));
    rustix::net::sockopt::set_socket_recv_buffer_size(&deaf, 1).unwrap();
    let keys = device::series(2, 0..600);
    for (index, pair) in keys.chunks(2).enumerate() {
        deaf.write_all(&device::frame(pair[0])).unwrap();
        healthy.write_all(&device::frame(pair[1])).unwrap();
        device::await_ack(&mut healthy, (index + 1) * FRAME_SIZE);
    }
    agent.expect(&keys);
    agent.stop();
}

/// Adds a source whose readings go only to an upstream that is down and may lose them. Gives its port.
fn add_flooded_source(agent: &mut Agent) -> u16 {
    let port = free_port();
    agent.upstream()["sources"] = json!(["plant"]);
    agent.config["sources"]["flooded"] = Agent::tcp_source(port);
    agent.config["upstreams"]["absent"] = Agent::mqtt_upstream(free_port());
    agent.config["upstreams"]["absent"]["required"] = false.into();
    port
}

#[test]
fn a_flood_of_new_device_ids_is_accepted_in_bounded_memory_and_spoils_no_dedup() {
    let mut agent = Agent::with_file_upstream();
    let flooded = add_flooded_source(&mut agent);
    agent.config["spool"] = json!({"max_size": "8MiB"});
    agent.config["dedup"] = json!({"max_devices": 1000, "max_size": "64MiB"});
    agent.start();
    let (mut keys, mut memory) = (Vec::new(), Vec::new());
    let wave = |number: u64| {
        (0..200_000)
            .map(|index| ((number + 1) << 32 | index, T0))
            .collect::<Vec<Key>>()
    };
    for number in 0..6 {
        // The flood has pushed these devices out of the table, and they repeat all that they ever sent.
        keys.extend(device::series(20, number..number + 1));
        device::send(agent.port, &device::frames(&keys));
        device::send(flooded, &device::frames(&wave(number as u64)));
        assert!(agent.count("edge_dedup_devices", &[]) <= 1000);
        memory.push(agent.count("process_resident_memory_bytes", &[]));
    }
    device::send(flooded, &device::frames(&wave(0)));
    assert_eq!(
        agent.count("edge_readings_accepted_total", &[("source", "flooded")]),
        1_200_000
    );
    agent.expect(&keys);
    assert!(
        memory.iter().all(|&bytes| bytes < 96 * MIB),
        "resident bytes: {memory:?}"
    );
    assert!(agent.log().lines().count() < 100);
}

#[test]
fn a_healthy_device_keeps_flowing_beside_a_flood_of_false_syncs() {
    let mut agent = Agent::with_file_upstream();
    agent.config["dead_letters"] = json!({"max_size": "1MiB"});
    agent.start();
    // Every fourth byte begins a frame of the largest size, whose checksum must be computed to refute it.
    let (noise, done) = (
        [0xED, 0x6E, 0x0F, 0xFC].repeat(4096),
        AtomicBool::new(false),
    );
    let (keys, port, began) = (
        device::series(1, 0..100),
        agent.port,
        std::time::Instant::now(),
    );
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let mut connection = device::connect(port);
                while began.elapsed() < 3 * TIMEOUT {
                    if done.load(SeqCst) || connection.write_all(&noise).is_err() {
                        break;
                    }
                }
            });
        }
        until("the flood to fill the dead letters", || {
            agent.count("edge_dead_letters_evicted_total", &[]) > 0
        });
        send_one_by_one(&mut device::connect(port), &keys);
        agent.expect(&keys);
        assert!(
            began.elapsed() < 3 * TIMEOUT,
            "the device got through only after the flood"
        );
        assert!(agent.count("edge_dead_letter_bytes", &[]) <= MIB);
        done.store(true, SeqCst);
        agent.stop();
    });
    assert!(agent.log().lines().count() < 100);
}
