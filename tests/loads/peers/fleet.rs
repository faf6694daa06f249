//! The load: weather sensors with random 64-bit ids, each reporting once a minute. It is the same in every run.

use std::collections::HashSet;

use edge_tests::device::{T0, frame_with};
use fastrand::Rng;

pub const CONNECTIONS: usize = 8;
const PERIOD_MS: i64 = 60_000;
const JITTER_MS: i64 = 1_000;
const LATE_SHARE: f32 = 0.01;
const REPEAT_SHARE: f32 = 0.05;
/// Late readings and repeats stay within this many periods, the current one included.
const RECENT_PERIODS: usize = 3;

#[derive(Clone, Copy)]
pub struct Reading {
    pub device: u64,
    pub time_ms: i64,
    pub values: [f32; 3],
}

#[derive(Clone, Copy)]
pub struct Frame {
    pub reading: Reading,
    pub is_repeat: bool,
}

pub struct Fleet {
    pub connections: Vec<Vec<Frame>>,
}

impl Fleet {
    /// Late readings and repeats come on top of `readings`.
    pub fn generate(readings: usize, devices: usize) -> Fleet {
        let connections = (0..CONNECTIONS).map(|index| {
            let share = |total| (total + index) / CONNECTIONS;
            traffic(
                Rng::with_seed(index as u64),
                share(readings),
                share(devices),
            )
        });
        Fleet {
            connections: connections.collect(),
        }
    }

    /// The start of each connection.
    pub fn shortened(&self, max_frames: usize) -> Fleet {
        let start =
            |frames: &Vec<Frame>| frames[..frames.len().min(max_frames / CONNECTIONS)].to_vec();
        Fleet {
            connections: self.connections.iter().map(start).collect(),
        }
    }

    pub fn frame_count(&self) -> usize {
        self.connections.iter().map(Vec::len).sum()
    }

    pub fn distinct(&self) -> impl Iterator<Item = Reading> {
        let frames = self.connections.iter().flatten();
        frames
            .filter(|frame| !frame.is_repeat)
            .map(|frame| frame.reading)
    }

    /// The bytes of each connection.
    pub fn encode(&self, append: impl Fn(&mut Vec<u8>, Reading)) -> Vec<Vec<u8>> {
        let connections = self.connections.iter();
        connections.map(|frames| encode(frames, &append)).collect()
    }

    pub fn native_frames(&self) -> Vec<Vec<u8>> {
        self.encode(|bytes, reading| {
            bytes.extend_from_slice(&frame_with(
                (reading.device, reading.time_ms),
                &reading.values,
            ));
        })
    }
}

pub fn encode(frames: &[Frame], append: impl Fn(&mut Vec<u8>, Reading)) -> Vec<u8> {
    let mut bytes = Vec::new();
    for frame in frames {
        append(&mut bytes, frame.reading);
    }
    bytes
}

struct Sensor {
    id: u64,
    /// Degrees Celsius, percent of humidity and hectopascals.
    weather: [f32; 3],
    recent_times: [i64; RECENT_PERIODS],
}

impl Sensor {
    fn new(rng: &mut Rng) -> Sensor {
        Sensor {
            id: rng.u64(..),
            weather: [
                21.0 + within(rng, 10.0),
                50.0 + within(rng, 30.0),
                1013.0 + within(rng, 20.0),
            ],
            recent_times: [0; RECENT_PERIODS],
        }
    }

    fn report(&mut self, rng: &mut Rng, time_ms: i64) -> Reading {
        self.recent_times[(time_ms / PERIOD_MS) as usize % RECENT_PERIODS] = time_ms;
        let mut drift = |index: usize, step| {
            self.weather[index] += within(rng, step);
            (self.weather[index] * 100.0).round() / 100.0
        };
        let values = [drift(0, 0.1), drift(1, 0.3), drift(2, 0.1)];
        Reading {
            device: self.id,
            time_ms,
            values,
        }
    }
}

fn within(rng: &mut Rng, limit: f32) -> f32 {
    (2.0 * rng.f32() - 1.0) * limit
}

/// What one connection carries.
fn traffic(mut rng: Rng, readings: usize, devices: usize) -> Vec<Frame> {
    let mut sensors: Vec<_> = (0..devices).map(|_| Sensor::new(&mut rng)).collect();
    let (mut frames, mut late_keys) = (Vec::new(), HashSet::new());
    for number in 0..readings {
        let (period, place) = (number / devices, number % devices);
        // A new order in each period, so that no program gains from a predictable one.
        sensors.swap(place, rng.usize(place..devices));
        let sensor = &mut sensors[place];
        let slot = place as i64 * (PERIOD_MS - JITTER_MS) / devices as i64;
        let time_ms = T0 + period as i64 * PERIOD_MS + slot + rng.i64(0..JITTER_MS);
        let mut reading = sensor.report(&mut rng, time_ms);
        frames.push(Frame {
            reading,
            is_repeat: false,
        });
        if rng.f32() < LATE_SHARE {
            reading.time_ms -= rng.i64(1..=(RECENT_PERIODS as i64 - 1) * PERIOD_MS);
            // With a time that its device has used, it would be a repeat.
            if !sensor.recent_times.contains(&reading.time_ms)
                && late_keys.insert((sensor.id, reading.time_ms))
            {
                frames.push(Frame {
                    reading,
                    is_repeat: false,
                });
            }
        }
        if rng.f32() < REPEAT_SHARE {
            let oldest = frames.len().saturating_sub(RECENT_PERIODS * devices);
            let reading = frames[rng.usize(oldest..frames.len())].reading;
            frames.push(Frame {
                reading,
                is_repeat: true,
            });
        }
    }
    frames
}
