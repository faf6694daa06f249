//! The C header and its example sender, under sanitizers, against the real binary.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};

use edge_tests::command::{Process, run, tool, workspace};
use edge_tests::{
    Agent, Link, Outcome, TIMEOUT, Value, address, cli, device, free_port, json, until,
};
use tempfile::TempDir;

/// Of the example's frames.
const FRAME_SIZE: usize = 33;

struct Program(TempDir);

impl Program {
    fn build(source: &str) -> Program {
        let folder = TempDir::new().unwrap();
        let mut compiler = Command::new(tool("cc"));
        compiler.args([
            "-std=c99",
            "-pedantic",
            "-Wall",
            "-Wextra",
            "-Wconversion",
            "-Werror",
            "-O1",
            "-g",
        ]);
        compiler.args([
            "-fsanitize=address,undefined",
            "-fno-sanitize-recover=all",
            "-o",
        ]);
        run(
            compiler
                .arg(folder.path().join("program"))
                .arg(workspace().join("codec/c").join(source)),
            b"",
        )
        .ok();
        Program(folder)
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(self.0.path().join("program"));
        command.args(args);
        command
    }

    fn run(&self, args: &[&str]) -> Outcome {
        run(&mut self.command(args), b"").ok()
    }

    fn send(&self, port: u16, count: usize) -> Process {
        let mut command = self.command(&["127.0.0.1", &port.to_string(), "42", &count.to_string()]);
        Process::spawn(command.stdin(Stdio::null()))
    }
}

struct Vector {
    version: &'static str,
    device: &'static str,
    time: &'static str,
    decoded_time: &'static str,
    values: Vec<&'static str>,
    hex: &'static str,
}

fn vectors() -> Vec<Vector> {
    let lines = include_str!("../../codec/c/vectors.txt")
        .lines()
        .filter(|line| line.starts_with(['1', '2']));
    let parse = |line: &'static str| {
        let [version, device, time, decoded_time, values, hex] =
            line.split('\t').collect::<Vec<_>>()[..]
        else {
            panic!("no vector: {line}")
        };
        let values = values
            .split(['[', ',', ']'])
            .filter(|value| !value.is_empty())
            .collect();
        Vector {
            version,
            device,
            time,
            decoded_time,
            values,
            hex,
        }
    };
    let vectors: Vec<_> = lines.map(parse).collect();
    assert!(vectors.len() > 10);
    vectors
}

fn decode(hex: &str) -> Value {
    cli(&["decode", "--format", "native", "--hex"], hex.as_bytes())
        .ok()
        .json()
}

#[test]
fn the_header_encodes_every_vector() {
    let check = Program::build("check.c");
    for Vector {
        version,
        device,
        time,
        values,
        hex,
        ..
    } in vectors()
    {
        assert_eq!(
            check
                .run(&[&["encode", version, device, time], &values[..]].concat())
                .stdout,
            hex
        );
    }
}

#[test]
fn the_agent_decodes_every_vector() {
    for Vector {
        device,
        decoded_time,
        values,
        hex,
        ..
    } in vectors()
    {
        let values: Vec<_> = values
            .iter()
            .map(|text| serde_json::from_str(text).unwrap_or(Value::Null))
            .collect();
        let expected = json!({"device": device, "message": "reading", "time": decoded_time, "fields": {"values": values}});
        // As text, which tells -0.0 from 0.0.
        assert_eq!(decode(hex).to_string(), expected.to_string());
    }
}

#[test]
fn the_agent_decodes_the_largest_frames_that_the_header_writes() {
    let check = Program::build("check.c");
    for (version, count) in [("1", 1017), ("2", 508)] {
        let hex = check
            .run(&[vec!["encode", version, "7", "0"], vec!["1.5"; count]].concat())
            .stdout;
        assert_eq!(decode(&hex)["fields"]["values"], json!(vec![1.5; count]));
    }
}

#[test]
fn a_frame_that_does_not_fit_is_refused_and_nothing_is_written() {
    Program::build("check.c").run(&["limits"]);
}

#[test]
fn an_impossible_ack_frees_nothing() {
    Program::build("check.c").run(&["acks"]);
}

#[test]
fn the_outbox_holds_exactly_the_unacknowledged_bytes_through_any_sends_acks_and_reconnects() {
    Program::build("check.c").run(&["outbox"]);
}

/// The example's first value counts its readings.
fn expect_all_once(agent: &Agent, count: usize) {
    let readings = agent.expect_count(count).readings;
    let numbers = readings
        .iter()
        .map(|reading| reading["fields"]["values"][0].as_f64().unwrap() as usize);
    assert!(
        numbers.eq(0..count),
        "the readings are not those sent, in order"
    );
}

#[test]
fn the_example_resends_what_was_stored_but_not_acknowledged() {
    let (sender, mut agent) = (Program::build("sender.c"), Agent::with_file_upstream());
    agent.start();
    let link = Link::to(agent.port);
    link.lose_replies();
    let mut sender = sender.send(link.port, 1000);
    until("a first reading", || {
        agent.count("edge_readings_accepted_total", &[]) > 0
    });
    assert!(sender.is_running());
    link.up();
    assert_eq!(sender.wait(TIMEOUT), 0);
    expect_all_once(&agent, 1000);
    assert!(agent.count("edge_readings_duplicate_total", &[]) > 0);
}

#[test]
fn the_example_survives_cuts_inside_a_frame_and_inside_an_ack() {
    let (sender, mut agent) = (Program::build("sender.c"), Agent::with_file_upstream());
    agent.start();
    let port = free_port();
    let relay = TcpListener::bind(address(port)).unwrap();
    relay.set_nonblocking(true).unwrap();
    let mut sender = sender.send(port, 500);
    let accept = || -> TcpStream {
        let mut accepted = None;
        until("the sender to dial", || {
            accepted = relay.accept().ok();
            accepted.is_some()
        });
        accepted.unwrap().0
    };
    // Each connection gets three frames and a piece through, and only then a whole ack or a piece of one.
    for (piece, ack_bytes) in [(1, 8), (4, 3), (20, 8), (32, 7), (0, 8)] {
        let (mut from_sender, mut to_agent) = (accept(), device::connect(agent.port));
        let mut bytes = vec![0; 3 * FRAME_SIZE + piece];
        from_sender.set_read_timeout(Some(TIMEOUT)).unwrap();
        from_sender
            .read_exact(&mut bytes)
            .and_then(|()| to_agent.write_all(&bytes))
            .unwrap();
        device::await_ack(&mut to_agent, 3 * FRAME_SIZE);
        from_sender
            .write_all(&(3 * FRAME_SIZE as u64).to_be_bytes()[..ack_bytes])
            .unwrap();
    }
    let (from_sender, to_agent) = (accept(), device::connect(agent.port));
    for (from, to) in [(&from_sender, &to_agent), (&to_agent, &from_sender)] {
        let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
        std::thread::spawn(move || std::io::copy(&mut from, &mut to));
    }
    assert_eq!(sender.wait(TIMEOUT), 0);
    expect_all_once(&agent, 500);
}

#[test]
fn the_example_waits_for_an_agent_that_is_killed() {
    let (sender, mut agent) = (Program::build("sender.c"), Agent::with_file_upstream());
    agent.start();
    let link = Link::to(agent.port);
    link.lose_replies();
    let mut sender = sender.send(link.port, 1000);
    until("a first frame", || link.bytes_sent() > 0);
    agent.kill();
    link.up();
    until("the sender to dial in vain", || link.connections() > 2);
    agent.start();
    assert_eq!(sender.wait(TIMEOUT), 0);
    expect_all_once(&agent, 1000);
}
