//! Native frames, and devices that follow the ack protocol.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::checker::Key;
use crate::ports::address;
use crate::wait::TIMEOUT;

/// 2026-03-01T08:00:00Z in milliseconds.
pub const T0: i64 = 1_772_352_000_000;
pub const VALUES: [f32; 3] = [21.5, 40.25, 1013.0];
/// Of a frame with `VALUES`.
pub const FRAME_SIZE: usize = 37;

pub fn frame(key: Key) -> Vec<u8> {
    frame_with(key, &VALUES)
}

pub fn frame_with((device, time): Key, values: &[f32]) -> Vec<u8> {
    raw_frame(
        1,
        device,
        time,
        &values
            .iter()
            .flat_map(|value| value.to_be_bytes())
            .collect::<Vec<_>>(),
    )
}

/// Well-formed whatever the version.
pub fn raw_frame(version: u8, device: u64, time: i64, values: &[u8]) -> Vec<u8> {
    let length = (values.len() as u16 + 21).to_be_bytes();
    let mut frame = [
        &[0xED, 0x6E],
        &length[..],
        &[version],
        &device.to_be_bytes(),
        &time.to_be_bytes(),
        values,
    ]
    .concat();
    frame.extend(crc32fast::hash(&frame).to_be_bytes());
    frame
}

pub fn frames(keys: &[Key]) -> Vec<u8> {
    keys.iter().flat_map(|&key| frame(key)).collect()
}

/// Devices 1 to `devices`, each reporting once a second with some jitter.
pub fn series(devices: u64, seconds: Range<i64>) -> Vec<Key> {
    let key = |device: u64, second: i64| {
        (
            device,
            T0 + second * 1000 + (device as i64 * 13 + second * second) % 250,
        )
    };
    seconds
        .flat_map(|second| (1..=devices).map(move |device| key(device, second)))
        .collect()
}

#[track_caller]
pub fn connect(port: u16) -> TcpStream {
    let connection = TcpStream::connect(address(port)).unwrap();
    connection
        .set_read_timeout(Some(TIMEOUT))
        .and_then(|()| connection.set_nodelay(true))
        .unwrap();
    connection
}

/// `None` once the connection has ended or timed out.
pub fn read_ack(connection: &mut impl Read) -> Option<usize> {
    let mut ack = [0; 8];
    connection
        .read_exact(&mut ack)
        .ok()
        .map(|()| u64::from_be_bytes(ack) as usize)
}

/// Reads acks until one is exactly `bytes`.
#[track_caller]
pub fn await_ack(connection: &mut impl Read, bytes: usize) {
    assert_eq!(
        std::iter::from_fn(|| read_ack(connection)).find(|&ack| ack >= bytes),
        Some(bytes),
        "the ack"
    );
}

/// Requires that all is acknowledged.
#[track_caller]
pub fn send(port: u16, data: &[u8]) {
    assert_eq!(offer(port, data, TIMEOUT), data.len(), "acknowledged bytes");
}

/// Sends on one connection until it ends or no ack comes for `timeout`. Gives the bytes acknowledged.
pub fn offer(port: u16, data: &[u8], timeout: Duration) -> usize {
    exchange(port, data, timeout, None, &AtomicUsize::new(0))
}

fn exchange(
    port: u16,
    data: &[u8],
    timeout: Duration,
    bytes_a_second: Option<usize>,
    total: &AtomicUsize,
) -> usize {
    let Ok(connection) = TcpStream::connect(address(port)) else {
        return 0;
    };
    let _ = connection
        .set_read_timeout(Some(timeout))
        .and_then(|()| connection.set_nodelay(true));
    let acks: Vec<usize> = thread::scope(|scope| {
        scope.spawn(|| {
            for chunk in data.chunks(bytes_a_second.map_or(1 << 16, |rate| (rate / 200).max(1))) {
                (&connection).write_all(chunk)?;
                if bytes_a_second.is_some() {
                    thread::sleep(Duration::from_millis(5));
                }
            }
            connection.shutdown(Shutdown::Write)
        });
        let before = total.load(SeqCst);
        let acks = std::iter::from_fn(|| read_ack(&mut &connection));
        let acks = acks
            .inspect(|&ack| total.store(before.saturating_add(ack), SeqCst))
            .collect();
        let _ = connection.shutdown(Shutdown::Both);
        acks
    });
    let last = acks.last().copied().unwrap_or(0);
    assert!(
        acks.is_sorted() && last <= data.len(),
        "impossible acks for {} bytes: {acks:?}",
        data.len()
    );
    last
}

/// Sends in the background, and after every broken connection resends what was not acknowledged.
pub struct Device {
    acknowledged: Arc<AtomicUsize>,
    thread: JoinHandle<()>,
}

impl Device {
    /// As fast as the agent takes it.
    pub fn start(port: u16, data: Vec<u8>) -> Device {
        Device::spawn(port, data, None)
    }

    /// A steady stream, so that a fault lands in the middle of it.
    pub fn paced(port: u16, data: Vec<u8>, bytes_a_second: usize) -> Device {
        Device::spawn(port, data, Some(bytes_a_second))
    }

    fn spawn(port: u16, data: Vec<u8>, pace: Option<usize>) -> Device {
        let acknowledged = Arc::new(AtomicUsize::new(0));
        let total = acknowledged.clone();
        let thread = thread::spawn(move || {
            let mut progress = Instant::now();
            while total.load(SeqCst) < data.len() {
                assert!(progress.elapsed() < 3 * TIMEOUT, "the device gets no ack");
                match exchange(port, &data[total.load(SeqCst)..], TIMEOUT, pace, &total) {
                    0 => thread::sleep(Duration::from_millis(20)),
                    _ => progress = Instant::now(),
                }
            }
        });
        Device {
            acknowledged,
            thread,
        }
    }

    /// Bytes so far.
    pub fn acknowledged(&self) -> usize {
        self.acknowledged.load(SeqCst)
    }

    pub fn is_finished(&self) -> bool {
        self.thread.is_finished()
    }

    /// Waits until all is acknowledged.
    #[track_caller]
    pub fn finish(self) {
        self.thread.join().expect("the device to be acknowledged");
    }
}
