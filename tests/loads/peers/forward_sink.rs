//! Acknowledges and counts what Fluent Bit's `forward` output sends.
//!
//! A message has no length, and walking its records would cost CPU. But its options come last, and nothing follows
//! them until they are acknowledged, so only the end of each read is searched.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use edge_tests::{address, free_port};

use crate::meter::Delivery;

const MAX_OPTIONS_SIZE: usize = 128;

pub struct ForwardSink {
    pub port: u16,
    delivery: Arc<Mutex<Delivery>>,
}

impl ForwardSink {
    /// Listens until the driver ends.
    pub fn start() -> ForwardSink {
        let (port, delivery) = (free_port(), Arc::<Mutex<Delivery>>::default());
        let (listener, shared) = (TcpListener::bind(address(port)).unwrap(), delivery.clone());
        thread::spawn(move || {
            for connection in listener.incoming().map_while(Result::ok) {
                let delivery = shared.clone();
                thread::spawn(move || serve(connection, &delivery));
            }
        });
        ForwardSink { port, delivery }
    }

    pub fn delivery(&self) -> Delivery {
        *self.delivery.lock().unwrap()
    }
}

fn serve(mut connection: TcpStream, delivery: &Mutex<Delivery>) -> io::Result<()> {
    connection.set_nodelay(true)?;
    let (mut buffer, mut tail, mut bytes) = (vec![0; 1 << 18], Vec::new(), 0);
    while let size @ 1.. = connection.read(&mut buffer)? {
        bytes += size;
        tail.extend_from_slice(&buffer[size.saturating_sub(MAX_OPTIONS_SIZE)..size]);
        tail.drain(..tail.len().saturating_sub(MAX_OPTIONS_SIZE));
        if let Some((chunk_id, records)) = options(&tail) {
            delivery.lock().unwrap().add(records, bytes, Instant::now());
            connection.write_all(&[b"\x81\xa3ack", chunk_id].concat())?;
            tail.clear();
            bytes = 0;
        }
    }
    Ok(())
}

/// The value of `chunk`, still in MessagePack, and that of `size`, once both are whole.
fn options(tail: &[u8]) -> Option<(&[u8], usize)> {
    let (_, rest) = split_around(tail, b"\xa5chunk")?;
    let (chunk_id, rest) = split_around(rest, b"\xa4size")?;
    let digits = match *rest.first()? {
        0..0x80 => &rest[..1],
        kind @ 0xCC..=0xCF => rest.get(1..=1 << (kind - 0xCC))?,
        _ => return None,
    };
    let records = digits
        .iter()
        .fold(0, |number, &digit| number << 8 | usize::from(digit));
    Some((chunk_id, records))
}

fn split_around<'a>(bytes: &'a [u8], key: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let at = bytes.windows(key.len()).position(|window| window == key)?;
    Some((&bytes[..at], &bytes[at + key.len()..]))
}
