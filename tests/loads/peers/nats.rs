//! NATS JetStream: a message a reading into a stream in files, dedup by message id, and a pull consumer.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::Instant;

use edge_tests::{Value, free_port, json};

use crate::fleet::{self, Fleet, Frame, Reading};
use crate::meter::{Delivery, Figures, Usage};
use crate::programs::Round;
use crate::senders::{Batch, connect, in_parallel, send_acknowledged};
use crate::server::Server;

pub const BINARY: &str = "nats-server";
const MESSAGES_A_BATCH: usize = 250;
const MESSAGES_A_PULL: usize = 1000;
const OPEN_PULLS: usize = 3;
const DAY_IN_NANOSECONDS: u64 = 86_400_000_000_000;
/// Of every message: the headers, and those with the reading.
const HEADER_SIZE: usize = 59;
const MESSAGE_SIZE: usize = HEADER_SIZE + 28;

struct Publisher {
    inbox: String,
    batches: Vec<Batch>,
}

pub fn prepare(fleet: &Fleet) -> Round {
    let publisher = |(index, frames): (usize, &Vec<Frame>)| {
        let inbox = format!("i{index}");
        let batch = |frames: &[Frame]| Batch {
            bytes: fleet::encode(frames, |bytes, reading| {
                append_message(bytes, &inbox, reading)
            }),
            acks: frames.len(),
        };
        let batches = frames.chunks(MESSAGES_A_BATCH).map(batch).collect();
        Publisher { inbox, batches }
    };
    let publishers: Vec<_> = fleet
        .connections
        .iter()
        .enumerate()
        .map(publisher)
        .collect();
    let distinct = fleet.distinct().count();
    Box::new(move || measure(&publishers, distinct))
}

fn append_message(
    bytes: &mut Vec<u8>,
    inbox: &str,
    Reading {
        device,
        time_ms,
        values,
    }: Reading,
) {
    write!(bytes, "HPUB r {inbox} {HEADER_SIZE} {MESSAGE_SIZE}\r\n").unwrap();
    write!(
        bytes,
        "NATS/1.0\r\nNats-Msg-Id: {device:016x}{time_ms:016x}\r\n\r\n"
    )
    .unwrap();
    bytes.extend(device.to_be_bytes());
    bytes.extend(time_ms.to_be_bytes());
    bytes.extend(values.map(f32::to_be_bytes).as_flattened());
    bytes.extend(b"\r\n");
}

fn measure(publishers: &[Publisher], distinct: usize) -> Figures {
    let port = free_port();
    // These clients answer no pings.
    let config = format!(
        "listen: \"127.0.0.1:{port}\"\nping_interval: \"1h\"\njetstream {{ store_dir: \"data\" }}\n"
    );
    let server = Server::start(BINARY, &config, port);
    let stream = json!({"name": "fleet", "subjects": ["r"], "storage": "file", "duplicate_window": DAY_IN_NANOSECONDS});
    let consumer =
        json!({"durable_name": "up", "ack_policy": "all", "max_ack_pending": 10 * MESSAGES_A_PULL});
    ask(port, "STREAM.CREATE.fleet", stream);
    ask(
        port,
        "CONSUMER.DURABLE.CREATE.fleet.up",
        json!({"stream_name": "fleet", "config": consumer}),
    );
    let mut delivery = Delivery::default();
    let usage = Usage::during(server.pid(), || {
        thread::scope(|scope| {
            scope.spawn(|| delivery = consume(port, distinct));
            in_parallel(publishers, |Publisher { inbox, batches }| {
                send_acknowledged(&subscribe(port, inbox), batches, b'}');
            });
        });
    });
    // The consumer stops at this count, so it would not notice repeats.
    let stored = &ask(port, "STREAM.INFO.fleet", json!({}))["state"]["messages"];
    assert_eq!(*stored, distinct, "messages in the stream");
    usage.figures(distinct, delivery)
}

fn consume(port: u16, count: usize) -> Delivery {
    let pull = request(
        "CONSUMER.MSG.NEXT.fleet.up",
        "out",
        json!({"batch": MESSAGES_A_PULL}),
    );
    let mut output = &subscribe(port, "out");
    let mut input = BufReader::with_capacity(1 << 18, output);
    output
        .write_all(pull.repeat(OPEN_PULLS).as_bytes())
        .unwrap();
    let (mut line, mut message, mut bytes) = (Vec::new(), [0; MESSAGE_SIZE + 2], 0);
    for number in 1..=count {
        let read =
            read_announcement(&mut input, &mut line).and_then(|()| input.read_exact(&mut message));
        assert!(
            read.is_ok() && line.starts_with(b"HMSG r "),
            "only {} of {count} readings arrived, then {read:?} and \"{}\"",
            number - 1,
            line.escape_ascii()
        );
        bytes += line.len() + message.len();
        if number % MESSAGES_A_PULL == 0 || number == count {
            let ack_subject = str::from_utf8(&line).unwrap().split(' ').nth(3).unwrap();
            output
                .write_all(format!("PUB {ack_subject} 0\r\n\r\n{pull}").as_bytes())
                .unwrap();
        }
    }
    Delivery {
        readings: count,
        bytes,
        last_arrival: Some(Instant::now()),
    }
}

/// The line before a message. The server pings each client once, whatever its `ping_interval`.
fn read_announcement(input: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<()> {
    loop {
        line.clear();
        input.read_until(b'\n', line)?;
        if line != b"PING\r\n" {
            return Ok(());
        }
    }
}

/// Returns once the server has taken the subscription.
fn subscribe(port: u16, inbox: &str) -> TcpStream {
    let mut connection = connect(port);
    let options = json!({"verbose": false, "headers": true});
    let greeting = format!("CONNECT {options}\r\nSUB {inbox} 1\r\nPING\r\n");
    connection.write_all(greeting.as_bytes()).unwrap();
    line_starting(&connection, "PONG");
    connection
}

fn ask(port: u16, api: &str, body: Value) -> Value {
    let mut connection = subscribe(port, "api");
    connection
        .write_all(request(api, "api", body).as_bytes())
        .unwrap();
    let answer: Value = serde_json::from_str(&line_starting(&connection, "{")).unwrap();
    assert!(answer["error"].is_null(), "{api}: {answer}");
    answer
}

fn request(api: &str, inbox: &str, body: Value) -> String {
    let body = body.to_string();
    format!("PUB $JS.API.{api} {inbox} {}\r\n{body}\r\n", body.len())
}

fn line_starting(connection: &TcpStream, start: &str) -> String {
    let mut lines = BufReader::new(connection).lines().map_while(Result::ok);
    lines
        .find(|line| line.starts_with(start))
        .expect("an answer from NATS")
}
