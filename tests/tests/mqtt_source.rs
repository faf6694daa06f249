//! The `mqtt` source against brokers as they are. The frames are untimed, so that dedup cannot hide a copy.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use edge_tests::command::{run, tool};
use edge_tests::{Agent, Broker, Link, TIMEOUT, Value, address, free_port, json, until, untimed};

const PARTITIONS: &str = "edge_partitions_active";
const CONNECT: u8 = 0x10;
const PUBACK: u8 = 0x40;
const PUBREC: u8 = 0x50;
const PUBREL: u8 = 0x62;
const PUBCOMP: u8 = 0x70;
const SUBSCRIBE: u8 = 0x82;
const UNSUBSCRIBE: u8 = 0xA2;
const NOT_AUTHORIZED: u8 = 0x87;

fn subscriber(port: u16, protocol: &str, topics: Value) -> Agent {
    let mut agent = Agent::with_file_upstream();
    agent.write("meters.toml", untimed::format(true));
    *agent.source() = json!({
        "type": "mqtt", "url": format!("mqtt://{}", address(port)), "protocol": protocol, "topics": topics,
        "format": "meters.toml", "keep_alive": "10m", "retry": {"min": "20ms", "max": "100ms"},
    });
    agent
}

fn start(agent: &mut Agent) {
    agent.start();
    agent.await_metric(PARTITIONS, &[], 1);
}

fn publish_with(broker: &Broker, options: &str, payload: &[u8]) {
    let args = format!("-h 127.0.0.1 -p {} -q 1 -s {options}", broker.port);
    run(
        Command::new(tool("mosquitto_pub")).args(args.split(' ')),
        payload,
    )
    .ok();
}

/// The broker's end of one MQTT 5 connection, which a test plays packet by packet.
struct Peer(TcpStream);

impl Peer {
    /// Accepts the next connection into a session that is there already.
    fn accept(listener: &TcpListener) -> Peer {
        listener.set_nonblocking(true).unwrap();
        let mut socket = None;
        until("a connection", || {
            socket = listener.accept().ok();
            socket.is_some()
        });
        let mut peer = Peer(socket.unwrap().0);
        peer.0.set_read_timeout(Some(TIMEOUT)).unwrap();
        peer.expect(CONNECT);
        peer.send(0x20, &[1, 0, 0]);
        peer
    }

    /// Gives the next packet's body.
    #[track_caller]
    fn expect(&mut self, kind: u8) -> Vec<u8> {
        let mut head = [0; 2];
        self.0.read_exact(&mut head).expect("a packet");
        assert_eq!(head[0], kind, "the kind of packet");
        assert!(head[1] < 128, "the packet is too long for this test");
        let mut body = vec![0; head[1].into()];
        self.0.read_exact(&mut body).unwrap();
        body
    }

    fn send(&mut self, kind: u8, body: &[u8]) {
        assert!(body.len() < 128);
        self.0
            .write_all(&[&[kind, body.len() as u8], body].concat())
            .unwrap();
    }

    /// Answers a SUBSCRIBE or an UNSUBSCRIBE with a code for each filter, and gives those filters.
    #[track_caller]
    fn answer(&mut self, kind: u8, code: u8, reason: &str) -> Vec<String> {
        let request = self.expect(kind);
        let (mut rest, mut filters) = (&request[3 + usize::from(request[2])..], Vec::new());
        while let [0, size, tail @ ..] = rest {
            filters.push(String::from_utf8(tail[..usize::from(*size)].to_vec()).unwrap());
            rest = &tail[usize::from(*size) + usize::from(kind == SUBSCRIBE)..];
        }
        let properties = [
            &[3 + reason.len() as u8, 0x1F, 0, reason.len() as u8],
            reason.as_bytes(),
        ]
        .concat();
        self.send(
            (kind & 0xF0) + 0x10,
            &[&request[..2], &properties, &vec![code; filters.len()]].concat(),
        );
        filters
    }

    /// `flags` are those of the packet's first byte.
    fn publish(&mut self, flags: u8, id: u8, topic: &str, device: u64) {
        let head = [&[0, topic.len() as u8], topic.as_bytes(), &[0, id, 0]].concat();
        self.send(0x30 | flags, &[head, untimed::frames([device])].concat());
    }
}

fn scripted(topics: Value) -> (Agent, TcpListener) {
    let port = free_port();
    let (mut agent, listener) = (
        subscriber(port, "5", topics),
        TcpListener::bind(address(port)).unwrap(),
    );
    agent.start();
    (agent, listener)
}

#[test]
fn under_version_5_a_burst_beyond_the_brokers_window_and_queue_waits_for_a_spaced_commit() {
    let broker = Broker::with("max_inflight_messages 5\nmax_queued_messages 10");
    let mut agent = subscriber(broker.port, "5", json!("in"));
    agent.config["spool"] = json!({"min_commit_interval": "2s"});
    start(&mut agent);
    publish_with(&broker, "-t in --repeat 300", &untimed::frames([1]));
    agent.expect_count(300);
}

#[test]
fn under_version_3_commits_are_prompt_however_far_they_are_spaced() {
    let broker = Broker::with("max_inflight_messages 2");
    let mut agent = subscriber(broker.port, "3.1.1", json!("in"));
    agent.config["spool"] = json!({"min_commit_interval": "1h"});
    start(&mut agent);
    publish_with(&broker, "-t in --repeat 25", &untimed::frames([1]));
    agent.expect_count(25);
}

#[test]
fn a_message_at_qos_2_that_comes_again_on_a_new_connection_is_one_reading_and_frees_its_id() {
    let (agent, listener) = scripted(json!("in"));
    let mut peer = Peer::accept(&listener);
    peer.answer(SUBSCRIBE, 1, "");
    peer.publish(0b0100, 9, "in", 1);
    assert_eq!(peer.expect(PUBREC)[..2], [0, 9]);
    drop(peer);
    let mut peer = Peer::accept(&listener);
    peer.answer(SUBSCRIBE, 1, "");
    for (flags, device) in [(0b1100, 1), (0b0100, 2)] {
        peer.publish(flags, 9, "in", device);
        assert_eq!(peer.expect(PUBREC)[..2], [0, 9]);
        peer.send(PUBREL, &[0, 9]);
        assert_eq!(peer.expect(PUBCOMP)[..2], [0, 9]);
    }
    assert_eq!(agent.expect_count(2).column("device"), ["1", "2"]);
}

#[test]
fn a_retained_message_is_taken_once_across_a_restart_and_an_outage_and_so_is_its_successor() {
    for protocol in ["5", "3.1.1"] {
        let broker = Broker::new();
        let link = Link::to(broker.port);
        let mut agent = subscriber(link.port, protocol, json!("in/+"));
        publish_with(&broker, "-t in/tank -r", &untimed::frames([1]));
        start(&mut agent);
        agent.expect_count(1);
        agent.stop();
        start(&mut agent);
        link.down();
        agent.await_metric(PARTITIONS, &[], 0);
        publish_with(&broker, "-t in/tank -r", &untimed::frames([2]));
        link.up();
        agent.await_metric(PARTITIONS, &[], 1);
        broker.publish("in/last", &untimed::frames([3]));
        assert_eq!(
            agent.expect_count(3).column("device"),
            ["1", "2", "3"],
            "under {protocol}"
        );
    }
}

#[test]
fn overlapping_filters_double_no_frame_and_swallow_none_that_is_really_sent_twice() {
    let broker = Broker::with("allow_duplicate_messages true");
    let mut agent = subscriber(
        broker.port,
        "5",
        json!(["hall/#", "hall/+/flow", "+/pump/flow", "yard"]),
    );
    start(&mut agent);
    for (topic, device) in [
        ("hall/pump/flow", 1),
        ("hall/pump/flow", 1),
        ("hall/fan/flow", 2),
        ("yard", 3),
    ] {
        broker.publish(topic, &untimed::frames([device]));
    }
    assert_eq!(agent.expect_count(4).column("device"), ["1", "1", "2", "3"]);
    assert_eq!(
        agent.count("edge_frames_ignored_total", &[]),
        5,
        "the broker's copies"
    );
}

#[test]
fn filters_go_eight_to_a_packet_and_those_over_a_brokers_limit_are_named_with_its_reason() {
    let topics: Vec<_> = (0..19).map(|number| format!("in/{number}")).collect();
    let (agent, listener) = scripted(json!(topics));
    let mut peer = Peer::accept(&listener);
    let answers = [(1, ""), (1, ""), (0x97, "sixteen\x1b[2J at most")];
    let packets = answers.map(|(code, reason)| peer.answer(SUBSCRIBE, code, reason));
    assert_eq!(packets.to_vec(), Vec::from_iter(topics.chunks(8)));
    let problem = agent.await_problem(&["source plant", "in/16", "sixteen", "at most"]);
    assert!(!problem.contains('\x1b') && !agent.log().contains('\x1b'));
    peer.publish(0b0010, 1, "in/15", 1);
    peer.expect(PUBACK);
    agent.expect_count(1);
}

#[test]
fn a_refusal_to_unsubscribe_is_a_problem_and_is_tried_again_while_the_old_filter_gives_no_readings()
{
    let (mut agent, listener) = scripted(json!(["kept", "old/+"]));
    let mut first = Peer::accept(&listener);
    first.answer(SUBSCRIBE, 1, "");
    first.publish(0b0010, 1, "old/a", 1);
    first.expect(PUBACK);
    agent.source()["topics"] = json!("kept");
    agent.reload().ok();
    let mut peer = Peer::accept(&listener);
    peer.answer(SUBSCRIBE, 1, "");
    assert_eq!(
        peer.answer(UNSUBSCRIBE, NOT_AUTHORIZED, "ask the admin"),
        ["old/+"]
    );
    agent.await_problem(&["source plant", "ask the admin"]);
    for (id, topic) in [(2, "old/a"), (3, "kept")] {
        peer.publish(0b0010, id, topic, id.into());
        assert_eq!(peer.expect(PUBACK)[..2], [0, id]);
    }
    assert_eq!(agent.expect_count(2).column("device"), ["1", "3"]);
    drop(peer);
    let mut peer = Peer::accept(&listener);
    peer.answer(SUBSCRIBE, 1, "");
    assert_eq!(peer.answer(UNSUBSCRIBE, 0, ""), ["old/+"]);
    agent.await_no_problem();
}
