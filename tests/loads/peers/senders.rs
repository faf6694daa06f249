//! The devices' side of the connections.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::thread;

use edge_tests::{TIMEOUT, device};

/// Bytes that a peer answers with this many acks.
pub struct Batch {
    pub bytes: Vec<u8>,
    pub acks: usize,
}

/// Neither reading nor writing waits for ever.
pub fn connect(port: u16) -> TcpStream {
    let connection = device::connect(port);
    connection.set_write_timeout(Some(TIMEOUT)).unwrap();
    connection
}

pub fn in_parallel<Input: Sync>(inputs: &[Input], send: impl Fn(&Input) + Sync) {
    thread::scope(|scope| {
        for input in inputs {
            scope.spawn(|| send(input));
        }
    });
}

/// Keep the connections until all has arrived, since a peer may drop what it has not yet read from a closed one.
#[must_use]
pub fn send_unacknowledged(port: u16, inputs: &[Vec<u8>]) -> Vec<TcpStream> {
    let pairs: Vec<_> = inputs.iter().map(|bytes| (connect(port), bytes)).collect();
    in_parallel(&pairs, |(connection, bytes)| {
        (&*connection).write_all(bytes).expect("the peer to read")
    });
    pairs
        .into_iter()
        .map(|(connection, _)| connection)
        .collect()
}

/// Stays one batch ahead of the acks, so that the peer always has work. `ack_end` occurs once in each ack.
pub fn send_acknowledged(mut connection: &TcpStream, batches: &[Batch], ack_end: u8) {
    let mut answers = BufReader::with_capacity(1 << 16, connection);
    let mut await_acks = |count| {
        for _ in 0..count {
            let size = answers.skip_until(ack_end).expect("an ack");
            assert!(size > 0, "the peer closed a connection");
        }
    };
    let mut owed = 0;
    for batch in batches {
        connection
            .write_all(&batch.bytes)
            .expect("the peer to read");
        await_acks(owed);
        owed = batch.acks;
    }
    await_acks(owed);
}
