//! An MQTT subscriber that only copies. The tests' own would take CPU from the program that is measured.

use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Instant;

use bytes::{Bytes, BytesMut};
use edge_tests::{Broker, TIMEOUT};

use crate::senders::connect;

/// MQTT 3.1.1, with a clean session, no keep-alive and no client id.
const CONNECT: &[u8] = b"\x10\x0c\0\x04MQTT\x04\x02\0\0\0\0";
/// At QoS 0.
const SUBSCRIBE: &[u8] = b"\x82\x14\0\x01\0\x0fedge/+/readings\0";
const CONNACK_AND_SUBACK: &[u8; 9] = b"\x20\x02\0\0\x90\x03\0\x01\0";
const PUBLISH_NOTHING: &[u8] = b"\x30\x13\0\x11edge/end/readings";

pub struct Message {
    pub payload: Bytes,
    /// With its header and topic.
    pub size: usize,
    pub arrival: Instant,
}

pub struct Subscription {
    connection: TcpStream,
    messages: Receiver<Message>,
}

impl Subscription {
    /// Returns once subscribed. It ends with the broker.
    pub fn new(broker: &Broker, expected_bytes: usize) -> Subscription {
        // Not zeros, so that the page faults happen now and not while the clock runs.
        let room = BytesMut::from(Bytes::from(vec![1; expected_bytes]));
        let (mut connection, mut answer) = (connect(broker.port), [0; 9]);
        connection
            .write_all(&[CONNECT, SUBSCRIBE].concat())
            .unwrap();
        connection.read_exact(&mut answer).expect("a subscription");
        assert_eq!(&answer, CONNACK_AND_SUBACK);
        connection.set_read_timeout(None).unwrap();
        let (input, (inbox, messages)) = (connection.try_clone().unwrap(), mpsc::channel());
        thread::spawn(move || record(input, room, inbox));
        Subscription {
            connection,
            messages,
        }
    }

    /// Those that have come since the last call.
    pub fn fresh(&self) -> impl Iterator<Item = Message> {
        self.messages.try_iter()
    }

    /// All that the broker has accepted, known by an empty message that queues behind it.
    pub fn finish(mut self) -> Vec<Message> {
        self.connection.write_all(PUBLISH_NOTHING).unwrap();
        std::iter::repeat_with(|| {
            self.messages
                .recv_timeout(TIMEOUT)
                .expect("the broker's last message")
        })
        .take_while(|message| !message.payload.is_empty())
        .collect()
    }
}

fn record(connection: TcpStream, mut room: BytesMut, inbox: Sender<Message>) -> io::Result<()> {
    let mut input = BufReader::new(connection);
    loop {
        let (header_size, body_size) = read_header(&mut input)?;
        if room.len() < body_size {
            room = BytesMut::zeroed(body_size);
        }
        let mut body = room.split_to(body_size);
        input.read_exact(&mut body)?;
        let topic_size = usize::from(u16::from_be_bytes([body[0], body[1]]));
        let message = Message {
            payload: body.freeze().slice(2 + topic_size..),
            size: header_size + body_size,
            arrival: Instant::now(),
        };
        inbox.send(message).map_err(io::Error::other)?;
    }
}

/// The sizes of the header and of what follows it.
fn read_header(input: &mut impl Read) -> io::Result<(usize, usize)> {
    let (mut byte, mut digits, mut body_size) = ([0], 0, 0);
    input.read_exact(&mut byte)?;
    loop {
        input.read_exact(&mut byte)?;
        body_size |= usize::from(byte[0] & 0x7F) << (7 * digits);
        digits += 1;
        if byte[0] < 0x80 {
            return Ok((1 + digits, body_size));
        }
    }
}
