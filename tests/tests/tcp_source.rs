//! The `tcp` source: acks, damage, limits and the watermark.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

use edge_tests::device::{
    FRAME_SIZE, T0, await_ack, connect, frame, frames, offer, raw_frame, read_ack, send, series,
};
use edge_tests::{Agent, Key, TIMEOUT, Value, json, until};

fn started(key: &str, value: Value) -> Agent {
    let mut agent = Agent::with_file_upstream();
    agent.source()[key] = value;
    agent.start();
    agent
}

fn talking(agent: &Agent, key: Key) -> TcpStream {
    let mut connection = connect(agent.port);
    connection.write_all(&frame(key)).unwrap();
    await_ack(&mut connection, FRAME_SIZE);
    connection
}

fn is_closed(mut connection: &TcpStream) -> bool {
    connection.read(&mut [0]).map_or_else(
        |error| error.kind() == std::io::ErrorKind::ConnectionReset,
        |size| size == 0,
    )
}

#[test]
fn every_byte_is_accepted_a_duplicate_ignored_or_a_dead_letter() {
    let agent = started("ack", true.into());
    let mut damaged = frame((2, T0));
    damaged[25] ^= 1;
    let impossible = [0xED, 0x6E, 0xFF, 0xFF];
    let [a, b, c] = [1, 3, 4].map(|device| frame((device, T0)));
    let (unknown, timeless) = (raw_frame(9, 1, T0, &[]), raw_frame(1, 1, i64::MAX, &[]));
    send(
        agent.port,
        &[
            b"hello",
            &a[..],
            &damaged,
            &b,
            &impossible,
            &c,
            &a,
            &unknown,
            &timeless,
        ]
        .concat(),
    );
    agent.expect(&[(1, T0), (3, T0), (4, T0)]);
    agent.await_metric("edge_readings_duplicate_total", &[("source", "plant")], 1);
    agent.await_metric("edge_frames_ignored_total", &[("source", "plant")], 1);
    let letters = agent.dead_letters();
    assert_eq!(letters.len(), 4);
    for (reason, bytes) in [
        ("sync", &b"hello"[..]),
        ("checksum", &damaged),
        ("length", &impossible),
        ("time", &timeless),
    ] {
        assert_eq!(
            agent.count("edge_frames_rejected_total", &[("reason", reason)]),
            1,
            "{reason}"
        );
        assert!(
            letters
                .iter()
                .any(|letter| letter["reason"] == reason && letter["hex"] == hex::encode(bytes))
        );
    }
}

#[test]
fn an_incomplete_last_frame_is_never_acknowledged() {
    let agent = started("ack", true.into());
    let keys = series(3, 0..1);
    let data = frames(&keys);
    for cut in [1, 3, FRAME_SIZE - 1] {
        assert_eq!(
            offer(agent.port, &data[..2 * FRAME_SIZE + cut], TIMEOUT),
            2 * FRAME_SIZE
        );
    }
    send(agent.port, &data[2 * FRAME_SIZE..]);
    agent.expect(&keys);
}

#[test]
fn an_incomplete_frame_is_given_up_once_an_intact_one_has_lain_behind_it_for_five_seconds() {
    let agent = started("ack", true.into());
    let (mut connection, start) = (connect(agent.port), Instant::now());
    connection
        .write_all(&[&[0xED, 0x6E, 0x08, 0x00], &frame((1, T0))[..]].concat())
        .unwrap();
    await_ack(&mut connection, 4 + FRAME_SIZE);
    assert!(start.elapsed() >= Duration::from_secs(5));
    agent.expect(&[(1, T0)]);
    assert_eq!(agent.dead_letters()[0]["hex"], "ed6e0800");
}

#[test]
fn a_frame_that_pauses_halfway_is_waited_for() {
    let agent = started("ack", true.into());
    let (mut connection, data) = (connect(agent.port), frame((1, T0)));
    connection.write_all(&data[..20]).unwrap();
    std::thread::sleep(Duration::from_secs(7));
    connection.write_all(&data[20..]).unwrap();
    await_ack(&mut connection, FRAME_SIZE);
    agent.expect(&[(1, T0)]);
}

#[test]
fn an_ack_does_not_wait_for_the_commit_interval() {
    let mut agent = Agent::with_file_upstream();
    agent.config["spool"] = json!({"commit_interval": "1h"});
    agent.start();
    let _connections = [talking(&agent, (1, T0)), talking(&agent, (2, T0))];
    agent.kill();
    agent.start();
    agent.expect(&[(1, T0), (2, T0)]);
}

#[test]
fn without_acks_nothing_is_sent_back_and_a_stop_commits_what_came() {
    let mut agent = started("ack", false.into());
    let (mut connection, keys) = (connect(agent.port), series(10, 0..10));
    connection
        .write_all(&frames(&keys))
        .and_then(|()| connection.shutdown(Shutdown::Write))
        .unwrap();
    agent.stop();
    assert_eq!(read_ack(&mut connection), None);
    agent.start();
    agent.expect(&keys);
}

#[test]
fn with_no_sync_a_bad_checksum_costs_one_frame_and_an_impossible_length_the_connection() {
    let mut agent = Agent::with_file_upstream();
    let format = "frame = { length = { at = 0, type = 'u8' }, max_size = 8, checksum.algorithm = 'sum8' }\n\
                  messages = [{ name = 'ping', device = { at = 1, type = 'u8' }, fields.n = { at = 1, type = 'u8' } }]";
    agent.write("bare.toml", format);
    agent.source()["format"] = "bare.toml".into();
    agent.start();
    let mut connection = connect(agent.port);
    connection.write_all(&[3, 1, 4, 3, 2, 99, 3, 3, 6]).unwrap();
    await_ack(&mut connection, 9);
    connection.write_all(&[200, 3, 4, 7]).unwrap();
    connection
        .read_to_end(&mut Vec::new())
        .expect("the agent to hang up");
    send(agent.port, &[3, 5, 8]);
    assert_eq!(agent.expect_count(3).column("device"), ["1", "3", "5"]);
    for reason in ["checksum", "length"] {
        agent.await_metric("edge_frames_rejected_total", &[("reason", reason)], 1);
    }
}

#[test]
fn only_allowed_peers_are_heard() {
    let mut agent = started("allow", json!(["127.0.0.2", "127.9.0.0/16"]));
    assert_eq!(offer(agent.port, &frame((1, T0)), TIMEOUT), 0);
    agent.await_log("allow");
    agent.source()["allow"] = json!(["127.0.0.0/24"]);
    agent.reload().ok();
    send(agent.port, &frame((2, T0)));
    agent.expect(&[(2, T0)]);
}

#[test]
fn at_max_connections_the_longest_silent_makes_room() {
    let agent = started("max_connections", 2.into());
    let (mut oldest, silent) = (talking(&agent, (1, T0)), talking(&agent, (2, T0)));
    edge_tests::wait::settle();
    oldest.write_all(&frame((3, T0))).unwrap();
    await_ack(&mut oldest, 2 * FRAME_SIZE);
    let _newest = talking(&agent, (4, T0));
    assert!(is_closed(&silent));
    oldest.write_all(&frame((5, T0))).unwrap();
    await_ack(&mut oldest, 3 * FRAME_SIZE);
    agent.await_metric("edge_partitions_active", &[], 2);
}

#[test]
fn an_idle_connection_is_closed() {
    let agent = started("idle_timeout", "1s".into());
    assert!(is_closed(&talking(&agent, (1, T0))));
    agent.await_metric("edge_partitions_active", &[], 0);
}

#[test]
fn the_watermark_is_the_slowest_active_partition() {
    let agent = started("ack", true.into());
    let (_mute, slow, _fast) = (
        connect(agent.port),
        talking(&agent, (1, T0)),
        talking(&agent, (2, T0 + 60_000)),
    );
    agent.await_metric("edge_partitions_active", &[("source", "plant")], 3);
    agent.await_metric(
        "edge_watermark_seconds",
        &[("source", "plant")],
        T0 as usize / 1000,
    );
    drop(slow);
    agent.await_metric(
        "edge_watermark_seconds",
        &[("source", "plant")],
        T0 as usize / 1000 + 60,
    );
}

#[test]
fn noise_starves_nobody_and_fills_neither_the_log_nor_the_dead_letters() {
    let mut agent = Agent::with_file_upstream();
    agent.config["dead_letters"] = json!({"max_size": "256KiB"});
    agent.start();
    let mut damaged = frame((9, T0));
    damaged[30] ^= 1;
    send(agent.port, &damaged);
    let (mut noisy, keys) = (connect(agent.port), series(10, 0..100));
    let mut random = fastrand::Rng::with_seed(1);
    let noise: Vec<u8> = (0..4 << 20).map(|_| random.u8(..0xED)).collect();
    std::thread::scope(|scope| {
        scope.spawn(|| noisy.write_all(&noise).unwrap());
        send(agent.port, &frames(&keys));
    });
    agent.expect(&keys);
    until("evictions", || {
        agent.count("edge_dead_letters_evicted_total", &[]) > 0
    });
    assert!(agent.count("edge_dead_letter_bytes", &[]) <= 256 << 10);
    assert!(
        agent
            .dead_letters()
            .iter()
            .any(|letter| letter["hex"] == hex::encode(&damaged)),
        "stray bytes go first"
    );
    assert!(agent.log().lines().count() < 100);
}
