//! Checks what arrives upstream, for all tests.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::path::Path;

use serde_json::Value;

/// A native reading's device, and its time in milliseconds.
pub type Key = (u64, i64);

/// Gateway, stream and seq.
pub type Identity = (String, String, u64);

/// Readings in order of first arrival. Adding one whose identity already names another fails the test.
#[derive(Clone, Default)]
pub struct Received {
    /// Without `gateway` and `stream`, which are in `identities`.
    pub readings: Vec<Value>,
    pub identities: Vec<Identity>,
    /// With redeliveries.
    pub deliveries: usize,
    index: HashMap<Identity, usize>,
}

impl Received {
    /// What a `file` upstream has written so far.
    pub fn from_file(path: &Path) -> Received {
        Received::from_lines(&String::from_utf8_lossy(
            &std::fs::read(path).unwrap_or_default(),
        ))
    }

    /// A last line that is still being written is left out.
    pub fn from_lines(text: &str) -> Received {
        let mut received = Received::default();
        text.split_inclusive('\n')
            .filter(|line| line.ends_with('\n'))
            .for_each(|line| received.add_line(line));
        received
    }

    /// One reading that carries its own `gateway` and `stream`.
    pub fn add_line(&mut self, line: &str) {
        let mut reading: Value =
            serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"));
        let [gateway, stream] =
            ["gateway", "stream"].map(|key| reading.as_object_mut().unwrap().remove(key).unwrap());
        self.add(&gateway, &stream, reading);
    }

    /// One batch: plain, gzip or zstd.
    pub fn add_batch(&mut self, payload: &[u8]) {
        let mut batch = parse_batch(payload);
        let Value::Array(readings) = batch["readings"].take() else {
            panic!("no readings in {batch}")
        };
        readings
            .into_iter()
            .for_each(|reading| self.add(&batch["gateway"], &batch["stream"], reading));
    }

    fn add(&mut self, gateway: &Value, stream: &Value, reading: Value) {
        let name = |value: &Value| value.as_str().expect("a gateway and a stream").to_string();
        let identity = (
            name(gateway),
            name(stream),
            reading["seq"].as_u64().expect("a seq"),
        );
        self.deliveries += 1;
        if let Some(&first) = self.index.get(&identity) {
            assert_eq!(
                untagged(&self.readings[first]),
                untagged(&reading),
                "{identity:?} names two readings"
            );
            return;
        }
        self.index.insert(identity.clone(), self.readings.len());
        self.identities.push(identity);
        self.readings.push(reading);
    }

    pub fn len(&self) -> usize {
        self.readings.len()
    }

    pub fn is_empty(&self) -> bool {
        self.readings.is_empty()
    }

    pub fn keys(&self) -> Vec<Key> {
        self.readings.iter().map(key).collect()
    }

    /// One text member of every reading, such as `device`.
    pub fn column(&self, name: &str) -> Vec<&str> {
        self.readings
            .iter()
            .map(|reading| reading[name].as_str().unwrap())
            .collect()
    }

    /// No key has two identities, nothing else arrived, and exactly `dropped` of the acknowledged are missing.
    #[track_caller]
    pub fn check(&self, acknowledged: &[Key], dropped: usize) {
        self.check_with_unacknowledged(acknowledged, &[], dropped);
    }

    /// As `check`, when some were sent without an ack, and so may or may not arrive.
    #[track_caller]
    pub fn check_with_unacknowledged(
        &self,
        acknowledged: &[Key],
        unacknowledged: &[Key],
        dropped: usize,
    ) {
        let sent: HashSet<_> = acknowledged.iter().chain(unacknowledged).collect();
        let mut arrived = HashMap::new();
        for (key, identity) in self.keys().into_iter().zip(&self.identities) {
            assert!(sent.contains(&key), "{key:?} arrived but was not expected");
            if let Some(first) = arrived.insert(key, identity) {
                panic!("{key:?} arrived as both {first:?} and {identity:?}");
            }
        }
        let missing: HashSet<_> = acknowledged
            .iter()
            .filter(|key| !arrived.contains_key(key))
            .collect();
        let example = missing.iter().min();
        assert_eq!(
            missing.len(),
            dropped,
            "missing readings (such as {example:?}) against those counted as dropped"
        );
    }
}

/// A redelivery may carry newer tags.
fn untagged(reading: &Value) -> Value {
    let mut reading = reading.clone();
    reading["tags"] = Value::Null;
    reading
}

pub fn key(reading: &Value) -> Key {
    let time: jiff::Timestamp = reading["time"].as_str().expect("a time").parse().unwrap();
    (
        reading["device"]
            .as_str()
            .expect("a device")
            .parse()
            .expect("a numeric device"),
        time.as_millisecond(),
    )
}

pub fn parse_batch(payload: &[u8]) -> Value {
    let mut text = Vec::new();
    match payload {
        [0x1f, 0x8b, ..] => drop(
            flate2::read::GzDecoder::new(payload)
                .read_to_end(&mut text)
                .expect("gzip"),
        ),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => text = zstd::decode_all(payload).expect("zstd"),
        _ => text.extend(payload),
    }
    serde_json::from_slice(&text).expect("a JSON batch")
}
