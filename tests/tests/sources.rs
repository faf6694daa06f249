//! The `tcp_client`, `udp`, `serial` and `mqtt` sources.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};

use edge_tests::device::{T0, frame, frames, series};
use edge_tests::scripted_broker::{Script, ScriptedBroker};
use edge_tests::{Agent, Broker, TIMEOUT, Value, address, free_port, json, until};

const ACCEPTED: &str = "edge_readings_accepted_total";
const PARTITIONS: &str = "edge_partitions_active";

fn reading_from(mut source: Value) -> Agent {
    let mut agent = Agent::with_file_upstream();
    source["format"] = "native".into();
    if source["type"] != "udp" {
        source["retry"] = json!({"min": "50ms", "max": "200ms"});
    }
    *agent.source() = source;
    agent
}

fn accept(listener: &TcpListener) -> TcpStream {
    listener.set_nonblocking(true).unwrap();
    let mut accepted = None;
    until("the agent to dial", || {
        listener
            .accept()
            .map(|(connection, _)| accepted = Some(connection))
            .is_ok()
    });
    accepted
        .inspect(|connection| connection.set_read_timeout(Some(TIMEOUT)).unwrap())
        .unwrap()
}

#[test]
fn tcp_client_greets_redials_and_is_not_delayed_by_a_dead_endpoint() {
    let [live, late] = [free_port(), free_port()].map(address);
    let listener = TcpListener::bind(&live).unwrap();
    let mut agent =
        reading_from(json!({"type": "tcp_client", "connect": [late, live], "on_connect": "AA 41"}));
    agent.start();
    let serve = |listener: &TcpListener, device: u64| {
        let (mut connection, mut greeting) = (accept(listener), [0; 2]);
        connection.read_exact(&mut greeting).unwrap();
        assert_eq!(greeting, [0xAA, 0x41]);
        connection.write_all(&frame((device, T0))).unwrap();
    };
    serve(&listener, 1);
    serve(&listener, 2);
    serve(&TcpListener::bind(&late).unwrap(), 3);
    agent.expect(&[(1, T0), (2, T0), (3, T0)]);
    agent.await_metric(PARTITIONS, &[], 1);
}

#[test]
fn tcp_client_redials_an_endpoint_that_falls_silent() {
    let endpoint = address(free_port());
    let listener = TcpListener::bind(&endpoint).unwrap();
    let mut agent =
        reading_from(json!({"type": "tcp_client", "connect": [endpoint], "idle_timeout": "1s"}));
    agent.start();
    let mut silent = accept(&listener);
    assert_eq!(silent.read(&mut [0]).unwrap(), 0);
    accept(&listener).write_all(&frame((1, T0))).unwrap();
    agent.expect(&[(1, T0)]);
}

#[test]
fn udp_takes_whole_frames_from_allowed_peers_and_never_joins_datagrams() {
    let to = address(free_port());
    let mut agent = reading_from(json!({"type": "udp", "listen": to, "allow": ["127.0.0.1"]}));
    agent.start();
    let [allowed, other] =
        ["127.0.0.1:0", "127.0.0.2:0"].map(|from| UdpSocket::bind(from).unwrap());
    other.send_to(&frame((9000, T0)), &to).unwrap();
    let (split, keys) = (frame((9001, T0)), series(1700, 0..1));
    for datagram in [&split[..20], &split[20..], &[], &frames(&keys)] {
        allowed.send_to(datagram, &to).unwrap();
    }
    agent.expect(&keys);
    agent.await_metric("edge_frames_rejected_total", &[], 2);
}

#[test]
fn udp_counts_what_a_full_spool_makes_it_discard() {
    let port = free_port();
    let to = address(port);
    let mut agent = reading_from(json!({"type": "udp", "listen": to}));
    agent.config["spool"] = json!({"max_size": "1MiB", "commit_interval": "5ms"});
    agent.start();
    agent.cli(&["pause", "cloud"]).ok();
    let (socket, keys) = (
        UdpSocket::bind("127.0.0.1:0").unwrap(),
        series(1000, 0..1000),
    );
    let (mut sent, discarded) = (0, || agent.count("edge_readings_discarded_total", &[]));
    while discarded() == 0 {
        socket
            .send_to(&frames(&keys[sent..sent + 1000]), &to)
            .unwrap();
        sent += 1000;
        // One at a time, so that the kernel loses none.
        until("the datagram to be read", || {
            edge_tests::ports::udp_queue_is_empty(port)
        });
    }
    agent.cli(&["resume", "cloud"]).ok();
    until("all to be accounted for", || {
        agent.count(ACCEPTED, &[]) + discarded() == sent
    });
    agent
        .expect_count(sent - discarded())
        .check(&keys[..sent], discarded());
    agent.await_log("discard");
}

/// A pseudo-terminal under this name. Dropping the result unplugs it.
fn plug(agent: &Agent, name: &str) -> File {
    let master = edge_tests::pty::plug(&agent.path(name));
    agent.await_log(&format!("opened {}", agent.path(name).display()));
    master
}

#[test]
fn a_serial_port_may_vanish_in_mid_frame_and_return_under_another_name() {
    let mut agent = reading_from(json!({"type": "serial", "path": "ttyUSB*", "baud": 115_200}));
    agent.start();
    let (mut first, mut steady) = (plug(&agent, "ttyUSB0"), plug(&agent, "ttyUSB1"));
    agent.await_metric(PARTITIONS, &[], 2);
    // These ids hold every byte that a terminal might translate or act on.
    let mut keys = series(255, 0..1);
    steady.write_all(&frames(&keys)).unwrap();
    first
        .write_all(&[&frame((300, T0)), &frame((301, T0))[..20]].concat())
        .unwrap();
    agent.await_metric(ACCEPTED, &[], 256);
    fs::remove_file(agent.path("ttyUSB0")).unwrap();
    drop(first);
    agent.await_metric(PARTITIONS, &[], 1);
    agent.await_metric("edge_frames_rejected_total", &[("reason", "incomplete")], 1);
    let mut returned = plug(&agent, "ttyUSB2");
    returned.write_all(&frame((302, T0))).unwrap();
    keys.extend([(300, T0), (302, T0)]);
    agent.expect(&keys);
}

fn subscriber(port: u16) -> Agent {
    reading_from(
        json!({"type": "mqtt", "url": format!("mqtt://{}", address(port)), "topics": ["sensors/#"]}),
    )
}

#[test]
fn mqtt_gets_what_was_published_while_it_was_away_and_subscribes_again_after_a_broker_forgot() {
    for protocol in ["5", "3.1.1"] {
        let mut broker = Broker::new();
        let mut agent = subscriber(broker.port);
        agent.source()["protocol"] = protocol.into();
        agent.start();
        agent.await_metric(PARTITIONS, &[], 1);
        agent.stop();
        broker.publish("sensors/a", &frames(&series(5, 0..1)));
        agent.start();
        agent.expect(&series(5, 0..1));
        assert!(!agent.log().contains("lost our session"));
        broker.kill();
        agent.await_metric(PARTITIONS, &[], 0);
        broker.start();
        agent.await_metric(PARTITIONS, &[], 1);
        broker.publish("sensors/b", &frames(&series(5, 0..2)));
        agent.expect(&series(5, 0..2));
        agent.cli(&["status"]).ok().says("lost our session");
    }
}

#[test]
fn mqtt_unsubscribes_from_filters_that_were_removed_while_it_was_away() {
    for protocol in ["5", "3.1.1"] {
        let broker = Broker::new();
        let mut agent = subscriber(broker.port);
        agent.source()["protocol"] = protocol.into();
        agent.source()["topics"] = json!(["sensors/+", "$share/group/yard/#"]);
        agent.start();
        agent.await_metric(PARTITIONS, &[], 1);
        agent.stop();
        agent.source()["topics"] = json!(["sensors/#"]);
        agent.start();
        agent.await_log("unsubscribed");
        for (topic, device) in [("yard/a", 1), ("sensors/a", 2), ("sensors/a/b", 3)] {
            broker.publish(topic, &frame((device, T0)));
        }
        agent.expect(&[(2, T0), (3, T0)]);
        let unwanted = ["edge_readings_duplicate_total", "edge_frames_ignored_total"];
        assert_eq!(unwanted.map(|name| agent.count(name, &[])), [0, 0]);
    }
}

#[test]
fn mqtt_keeps_a_removed_filter_while_its_successor_is_refused() {
    let script = |refused_filter| Script {
        session_present: true,
        refused_filter,
        ..Script::default()
    };
    let broker = ScriptedBroker::start(script("sensors/#"));
    let mut agent = subscriber(broker.address.port());
    for topics in [["yard", "sensors/+"], ["yard", "sensors/#"]] {
        agent.source()["topics"] = json!(topics);
        agent.start();
        agent.await_metric(PARTITIONS, &[], 1);
        agent.stop();
    }
    agent.await_log("refused the subscription");
    assert!(broker.seen().unsubscribed.is_empty());
    broker.follow(script(""));
    agent.start();
    agent.await_metric(PARTITIONS, &[], 1);
    until("the old filter to be ended", || {
        broker.seen().unsubscribed == ["sensors/+"]
    });
}

#[test]
fn mqtt_loses_nothing_to_a_crash_between_receipt_and_commit() {
    let broker = Broker::new();
    let mut agent = subscriber(broker.port);
    agent.config["spool"] = json!({"min_commit_interval": "1h"});
    agent.start();
    agent.await_metric(PARTITIONS, &[], 1);
    // Only the first commit of a run can come at once, so the second message is certain to wait.
    for second in 0..2 {
        broker.publish("sensors/a", &frames(&series(5, second..second + 1)));
        edge_tests::wait::settle();
    }
    assert!(agent.count(ACCEPTED, &[]) < 10);
    agent.kill();
    agent.config["spool"].take();
    agent.start();
    agent.expect(&series(5, 0..2));
}

#[test]
fn an_oversize_mqtt_message_is_counted_once_and_the_source_carries_on() {
    let broker = Broker::new();
    let mut agent = subscriber(broker.port);
    agent.start();
    agent.await_metric(PARTITIONS, &[], 1);
    broker.publish("sensors/a", &vec![0; 20 << 20]);
    broker.publish("sensors/a", &frame((1, T0)));
    agent.expect(&[(1, T0)]);
    assert_eq!(
        agent.count("edge_frames_rejected_total", &[("reason", "too_large")]),
        1
    );
    assert_eq!(agent.log().matches("too large").count(), 1);
}

#[test]
fn a_refused_subscription_is_reported() {
    // Mosquitto grants every subscription, whatever its access list says, so this broker is played here.
    let port = free_port();
    let listener = TcpListener::bind(address(port)).unwrap();
    let mut agent = subscriber(port);
    agent.source()["protocol"] = "3.1.1".into();
    agent.start();
    let mut connection = &accept(&listener);
    let mut next_packet = move || {
        let mut head = [0; 2];
        connection.read_exact(&mut head).unwrap();
        let mut body = vec![0; head[1].into()];
        connection.read_exact(&mut body).map(|()| body).unwrap()
    };
    next_packet();
    connection.write_all(&[0x20, 2, 0, 0]).unwrap();
    let subscribe = next_packet();
    connection
        .write_all(&[0x90, 3, subscribe[0], subscribe[1], 0x80])
        .unwrap();
    agent.await_log("sensors/#");
    agent.cli(&["status"]).ok().says("refuse").says("sensors/#");
}

#[test]
fn two_mqtt_sources_on_one_broker_have_a_session_each() {
    let broker = Broker::new();
    let mut agent = subscriber(broker.port);
    agent.config["sources"]["yard"] = agent.source().clone();
    agent.config["sources"]["yard"]["topics"] = json!(["yard/+"]);
    agent.start();
    agent.await_metric(PARTITIONS, &[], 2);
    broker.publish("sensors/a", &frame((1, T0)));
    agent.expect_count(1);
    broker.publish("yard/a", &frame((2, T0)));
    assert_eq!(agent.expect_count(2).column("source"), ["plant", "yard"]);
    assert_eq!(agent.count("edge_source_errors_total", &[]), 0);
}
