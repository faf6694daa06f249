//! GT06 trackers, which log in and wait for replies. The three constants are the protocol's published examples.

use std::io::{Read, Write};
use std::net::{TcpStream, UdpSocket};

use edge_tests::device::connect;
use edge_tests::{Agent, TIMEOUT, address, free_port, json};

const LOGIN: &str = "78780D01012345678901234500018CDD0D0A";
const LOGIN_REPLY: &str = "787805010001D9DC0D0A";
const LOCATION: &str = "78781F120B081D112E10CF027AC7EB0C46584900148F01CC00287D001FB8000380810D0A";

fn bytes(text: &str) -> Vec<u8> {
    hex::decode(text).unwrap()
}

/// Works the CRC out bit by bit, so that it shares nothing with the product.
fn packet(protocol: u8, content: &[u8], serial: u16) -> Vec<u8> {
    let body = [
        &[content.len() as u8 + 5, protocol],
        content,
        &serial.to_be_bytes(),
    ]
    .concat();
    let shift = |crc: u16, _| {
        if crc & 1 == 1 {
            crc >> 1 ^ 0x8408
        } else {
            crc >> 1
        }
    };
    let crc = !body.iter().fold(0xFFFF, |crc, &byte| {
        (0..8).fold(crc ^ u16::from(byte), shift)
    });
    [b"\x78\x78", &body[..], &crc.to_be_bytes(), b"\r\n"].concat()
}

fn position() -> Vec<u8> {
    bytes(LOCATION)[4..30].to_vec()
}

fn alarm(serial: u16) -> Vec<u8> {
    packet(
        0x16,
        &[
            &position()[..18],
            &[9],
            &position()[18..],
            &[0x65, 6, 4, 1, 1],
        ]
        .concat(),
        serial,
    )
}

fn server() -> Agent {
    let mut agent = Agent::with_file_upstream();
    agent.source()["format"] = "gt06".into();
    agent.source()["ack"] = false.into();
    agent
}

#[track_caller]
fn ask(tracker: &mut TcpStream, question: &[u8], expected: &[u8]) {
    let mut reply = vec![0; expected.len()];
    tracker
        .write_all(question)
        .and_then(|()| tracker.read_exact(&mut reply))
        .unwrap();
    assert_eq!(reply, expected);
}

fn logged_in(agent: &Agent) -> TcpStream {
    let mut tracker = connect(agent.port);
    ask(&mut tracker, &bytes(LOGIN), &bytes(LOGIN_REPLY));
    tracker
}

#[test]
fn a_tracker_logs_in_beats_and_reports_signed_degrees() {
    let mut agent = server();
    agent.start();
    let mut tracker = logged_in(&agent);
    let mut south_west = position();
    (south_west[5], south_west[16]) = (17, 0x18);
    tracker
        .write_all(&[bytes(LOCATION), packet(0x12, &south_west, 4)].concat())
        .unwrap();
    ask(
        &mut tracker,
        &packet(0x13, &[0x4B, 4, 3, 0, 1], 0x11),
        &bytes("787805130011F9700D0A"),
    );
    let received = agent.expect_count(2);
    assert_eq!(received.column("device"), ["123456789012345"; 2]);
    assert_eq!(
        received.column("time"),
        ["2011-08-29T17:46:16Z", "2011-08-29T17:46:17Z"]
    );
    for (reading, sign) in received.readings.iter().zip([1.0, -1.0]) {
        let fields = &reading["fields"];
        assert!(
            (fields["lat_deg"].as_f64().unwrap() - sign * 23.111_668).abs() < 1e-6,
            "{fields}"
        );
        assert!(
            (fields["lon_deg"].as_f64().unwrap() - sign * 114.409_285).abs() < 1e-6,
            "{fields}"
        );
        assert_eq!(fields["course_deg"], 143);
    }
    assert_eq!(agent.count("edge_frames_rejected_total", &[]), 0);
}

#[test]
fn data_before_a_login_is_a_dead_letter_and_not_another_trackers_reading() {
    let mut agent = server();
    agent.start();
    let _other = logged_in(&agent);
    let mut tracker = connect(agent.port);
    tracker.write_all(&alarm(1)).unwrap();
    // The next bytes back are the login's reply, so the alarm got none.
    ask(
        &mut tracker,
        &packet(1, &bytes("0999999999999999"), 2),
        &packet(1, &[], 2),
    );
    tracker.write_all(&bytes(LOCATION)).unwrap();
    assert_eq!(agent.expect_count(1).column("device"), ["999999999999999"]);
    let letters = agent.dead_letters();
    assert_eq!(letters.len(), 1);
    assert_eq!(
        [&letters[0]["reason"], &letters[0]["hex"]],
        ["login", &hex::encode(alarm(1))]
    );
}

#[test]
fn a_confirmed_alarm_outlives_a_crash_and_its_repeat_is_confirmed_too() {
    let mut agent = server();
    agent.config["spool"] = json!({"commit_interval": "1h"});
    agent.start();
    ask(&mut logged_in(&agent), &alarm(7), &packet(0x16, &[], 7));
    agent.kill();
    agent.start();
    assert_eq!(agent.expect_count(1).column("message"), ["alarm"]);
    ask(&mut logged_in(&agent), &alarm(8), &packet(0x16, &[], 8));
    agent.await_metric("edge_readings_duplicate_total", &[], 1);
    agent.expect_count(1);
}

#[test]
fn a_frame_without_its_stop_bytes_is_rejected_and_the_next_is_answered() {
    let mut agent = server();
    agent.start();
    let mut unstopped = bytes(LOCATION);
    *unstopped.last_mut().unwrap() = 0;
    ask(
        &mut logged_in(&agent),
        &[unstopped, alarm(2)].concat(),
        &packet(0x16, &[], 2),
    );
    assert_eq!(agent.expect_count(1).column("message"), ["alarm"]);
    agent.await_metric("edge_frames_rejected_total", &[("reason", "stop")], 1);
}

#[test]
fn over_udp_each_peer_has_its_own_login() {
    let (mut agent, to) = (server(), address(free_port()));
    *agent.source() = json!({"type": "udp", "listen": to, "format": "gt06"});
    agent.start();
    let [known, stranger] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    known.set_read_timeout(Some(TIMEOUT)).unwrap();
    known.send_to(&bytes(LOGIN), &to).unwrap();
    let mut reply = [0; 64];
    let size = known.recv(&mut reply).unwrap();
    assert_eq!(reply[..size], bytes(LOGIN_REPLY));
    stranger.send_to(&alarm(1), &to).unwrap();
    known.send_to(&bytes(LOCATION), &to).unwrap();
    assert_eq!(agent.expect_count(1).column("message"), ["location"]);
    agent.await_metric("edge_frames_rejected_total", &[("reason", "login")], 1);
}
