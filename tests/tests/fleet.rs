//! Three agents, Kafka and the Flink jobs of `configs/flink`, with a failure of each.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use edge_tests::device::{self, Device, T0};
use edge_tests::flink::{BATCHES, CLEAN, Flink, MINUTES, READINGS};
use edge_tests::kafka::{JVM_TIMEOUT, Kafka};
use edge_tests::wait::holds_within;
use edge_tests::{
    Agent, Broker, Consumer, Key, Value, address, free_port, json, until, until_within,
};

const DEVICES: u64 = 30;
const NANOSECOND_DEVICE: u64 = 1000;
const NANOSECONDS: Range<i64> = 0..5;
const UNTIMED_FRAMES: usize = 20;
const UNTIMED_FORMAT: &str = r#"
byte_order = "big"
[frame]
sync = "AA"
length = { at = 1, type = "u8" }
[[messages]]
name = "pulse"
device = { at = 2, type = "u8" }
fields.litres = { at = 3, type = "u8" }
"#;

struct Gateway {
    number: u64,
    agent: Agent,
    meter_port: u16,
}

/// Each reading has a value of its own, so that a minute's row tells which readings it has.
fn value((device, time): Key) -> f32 {
    (device as i64 + (time - T0) / 1000) as f32
}

impl Gateway {
    fn start(number: u64, kafka: &Kafka) -> Gateway {
        let (mut agent, meter_port) = (
            Agent::with_upstream(Kafka::upstream(kafka.ports[0].plain, READINGS)),
            free_port(),
        );
        agent.config["gateway_id"] = format!("gw-{number}").into();
        agent.config["sources"]["meters"] = json!({"type": "tcp", "listen": address(meter_port), "format": "meter.toml", "ack": true});
        agent.write("meter.toml", UNTIMED_FORMAT);
        agent.start();
        Gateway {
            number,
            agent,
            meter_port,
        }
    }

    /// A device's readings go to every combination of gateways in turn.
    fn hear(&self, keys: &[Key]) -> Device {
        let heard = keys
            .iter()
            .filter(|&&key| (value(key) as u64 % 7 + 1) >> self.number & 1 == 1);
        Device::paced(
            self.agent.port,
            heard
                .flat_map(|&key| device::frame_with(key, &[value(key)]))
                .collect(),
            20_000,
        )
    }

    fn hear_special_readings(&self) {
        let frame = |ns| {
            device::raw_frame(
                2,
                NANOSECOND_DEVICE,
                T0 * 1_000_000 + ns,
                &0f64.to_be_bytes(),
            )
        };
        device::send(
            self.agent.port,
            &NANOSECONDS.flat_map(frame).collect::<Vec<_>>(),
        );
        // Alike in device, message, content and, since they come in one piece, arrival time.
        device::send(self.meter_port, &[0xAA, 4, 200, 1].repeat(UNTIMED_FRAMES));
    }

    fn drain(&self) {
        self.agent.await_metric("edge_backlog_readings", &[], 0);
    }
}

/// Lets the gateways hear these seconds, and runs `fault` in the middle of them.
fn play(
    gateways: &mut [Gateway],
    seconds: Range<i64>,
    fault: impl FnOnce(&mut [Gateway]),
) -> Vec<Key> {
    let keys = device::series(DEVICES, seconds);
    let devices: Vec<_> = gateways.iter().map(|gateway| gateway.hear(&keys)).collect();
    until("the readings to flow", || devices[0].acknowledged() > 5000);
    fault(gateways);
    devices.into_iter().for_each(Device::finish);
    keys
}

/// Flink commits its offsets once a checkpoint holds all that it read.
fn await_checkpoint_of_all(kafka: &Kafka) {
    until_within(JVM_TIMEOUT, "Flink to read the topic", || {
        kafka.lag(READINGS, "edge-clean") == 0
    });
}

/// By device and start of the minute: the count, and the lowest, highest and mean value.
type Minutes = BTreeMap<(u64, String), [f64; 4]>;

fn expected_minutes(keys: &[Key]) -> Minutes {
    let mut values = BTreeMap::<_, Vec<f64>>::new();
    for &key in keys {
        let start = jiff::Timestamp::from_second(key.1 / 60_000 * 60).unwrap();
        values
            .entry((key.0, start.to_string()))
            .or_default()
            .push(value(key).into());
    }
    let row = |values: Vec<f64>| {
        let count = values.len() as f64;
        [
            count,
            values[0],
            values[values.len() - 1],
            values.iter().sum::<f64>() / count,
        ]
    };
    values
        .into_iter()
        .map(|(minute, values)| (minute, row(values)))
        .collect()
}

fn published_minutes(kafka: &Kafka) -> Minutes {
    let rows = kafka
        .records(MINUTES)
        .into_iter()
        .map(|record| serde_json::from_str::<Value>(&record.value).unwrap());
    let parse = |row: Value| {
        let device = row["device"]
            .as_str()?
            .parse()
            .ok()
            .filter(|&device| device <= DEVICES)?;
        let numbers =
            ["readings", "lowest", "highest", "mean"].map(|name| row[name].as_f64().unwrap());
        Some(((device, row["window_start"].as_str()?.into()), numbers))
    };
    rows.filter_map(parse).collect()
}

fn assert_each_reading_once(kafka: &Kafka, keys: &[Key]) {
    let sent = kafka
        .records(READINGS)
        .into_iter()
        .map(|record| record.value)
        .collect::<HashSet<_>>();
    assert!(
        sent.len() > keys.len() * 3 / 2,
        "the gateways did not overlap"
    );
    let (mut timed, mut untimed) = (Vec::new(), Vec::new());
    for record in kafka.records(CLEAN) {
        assert!(
            sent.contains(&record.value),
            "{} was changed on its way",
            record.value
        );
        let reading: Value = serde_json::from_str(&record.value).unwrap();
        assert_eq!(
            (record.key.as_str(), record.partition),
            (reading["device"].as_str().unwrap(), record.java_partition)
        );
        if reading["message"] == "pulse" {
            untimed.push(record.value);
        } else {
            let time: jiff::Timestamp = reading["time"].as_str().unwrap().parse().unwrap();
            timed.push((
                record.key.parse::<u64>().unwrap(),
                time.as_nanosecond() as i64,
            ));
        }
    }
    let expected = keys.iter().map(|&(device, ms)| (device, ms * 1_000_000));
    let mut expected: Vec<_> = expected
        .chain(NANOSECONDS.map(|ns| (NANOSECOND_DEVICE, T0 * 1_000_000 + ns)))
        .collect();
    expected.sort();
    timed.sort();
    assert_eq!(
        timed.iter().zip(&expected).find(|(a, b)| a != b),
        None,
        "the first reading that is missing or repeated"
    );
    assert_eq!(timed.len(), expected.len());
    let distinct = untimed.iter().collect::<HashSet<_>>().len();
    assert_eq!(
        (untimed.len(), distinct),
        (3 * UNTIMED_FRAMES, 3 * UNTIMED_FRAMES),
        "readings with no time"
    );
}

#[test]
fn every_reading_comes_out_once_and_counts_in_its_minute_through_a_kill_a_kafka_restart_and_a_savepoint()
 {
    let mut kafka = Kafka::start(1);
    [(READINGS, 6), (CLEAN, 3), (MINUTES, 2)]
        .into_iter()
        .for_each(|(topic, count)| kafka.create(topic, count, &[]));
    let flink = Flink::start(&kafka);
    let jobs = flink.submit([("clean.sql", None), ("minutes.sql", None)]);
    let mut gateways = [0, 1, 2].map(|number| Gateway::start(number, &kafka));

    // The third gateway is offline until the end. It alone hears a seventh of the readings.
    gateways[2].agent.cli(&["pause", "cloud"]).ok();
    gateways.iter().for_each(Gateway::hear_special_readings);
    kafka.write(READINGS, &["no JSON", "{}", r#"{"device":"1"}"#]);
    let mut keys = play(&mut gateways, 0..120, |gateways| {
        gateways[0].agent.kill();
        gateways[0].agent.start();
    });
    until_within(JVM_TIMEOUT, "a clean reading", || {
        !kafka.records(CLEAN).is_empty()
    });
    keys.extend(play(&mut gateways, 120..240, |_| {
        kafka.kill_broker(1);
        kafka.start_broker(1);
    }));

    // An hour on, so that any watermark would be far past the offline gateway's backlog.
    keys.extend(play(&mut gateways, 3600..3720, |_| {}));
    gateways[..2].iter().for_each(Gateway::drain);
    await_checkpoint_of_all(&kafka);
    let expected = expected_minutes(&keys);
    until_within(JVM_TIMEOUT, "a row for each minute", || {
        published_minutes(&kafka).len() == expected.len()
    });
    assert_ne!(
        published_minutes(&kafka),
        expected,
        "the rows lack nothing, so the backlog would test nothing"
    );

    let mut savepoints = None;
    keys.extend(play(&mut gateways, 3720..3840, |_| {
        savepoints = Some(jobs.map(|job| flink.stop(job)))
    }));
    let [clean, minutes] = savepoints.unwrap();
    let [clean, _] = flink.submit([("clean.sql", Some(&clean)), ("minutes.sql", Some(&minutes))]);

    // Only the restored state knows these as repeats: a redelivery of every untimed reading, and the backlog.
    let records = kafka.records(READINGS);
    let untimed: Vec<_> = records
        .iter()
        .map(|record| &*record.value)
        .filter(|value| value.contains("pulse"))
        .collect();
    assert!(untimed.len() >= 2 * UNTIMED_FRAMES);
    kafka.write(READINGS, &untimed);
    gateways[2].agent.cli(&["resume", "cloud"]).ok();
    gateways.iter().for_each(Gateway::drain);
    await_checkpoint_of_all(&kafka);
    // Commits the last transaction.
    flink.stop(clean);
    assert_each_reading_once(&kafka, &keys);

    let expected = expected_minutes(&keys);
    holds_within(JVM_TIMEOUT, || published_minutes(&kafka) == expected);
    assert_eq!(published_minutes(&kafka), expected);
}

#[test]
fn an_mqtt_batch_is_split_into_the_records_that_the_agent_would_write() {
    let kafka = Kafka::start(1);
    [BATCHES, READINGS]
        .into_iter()
        .for_each(|topic| kafka.create(topic, 1, &[]));
    let flink = Flink::start(&kafka);
    flink.submit([("unbatch.sql", None)]);

    let broker = Broker::new();
    let consumer = Consumer::new(&broker);
    let mut agent = Agent::with_file_upstream();
    agent.config["gateway_id"] = "süd 1".into();
    agent.config["upstreams"]["mqtt"] = Agent::mqtt_upstream(broker.port);
    agent.start();
    let keys = device::series(DEVICES, 0..20);
    let values = [0.1, -1e-30, f32::MAX, f32::NAN];
    device::send(
        agent.port,
        &keys
            .iter()
            .flat_map(|&key| device::frame_with(key, &values))
            .collect::<Vec<_>>(),
    );
    consumer.expect(&keys);
    let payloads: Vec<_> = consumer
        .payloads()
        .into_iter()
        .map(|bytes| String::from_utf8(bytes).unwrap())
        .collect();
    kafka.write(BATCHES, &["no JSON"]);
    kafka.write(
        BATCHES,
        &payloads.iter().map(String::as_str).collect::<Vec<_>>(),
    );

    until_within(JVM_TIMEOUT, "the readings", || {
        kafka.received(READINGS).len() >= keys.len()
    });
    let (split, direct) = (kafka.received(READINGS), agent.expect(&keys));
    assert_eq!(
        (split.identities, split.readings),
        (direct.identities, direct.readings)
    );
}
