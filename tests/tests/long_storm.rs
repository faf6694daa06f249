//! An operator who does everything at random, under load. With `--nocapture` it prints the figures of
//! docs/reliability.md. `STORM_SECONDS` and `STORM_SEED` choose another length and another sequence of acts.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::process::Stdio;
use std::thread::{self, JoinHandle, sleep};
use std::time::{Duration, Instant};

use edge_tests::command::Process;
use edge_tests::device::{self, FRAME_SIZE};
use edge_tests::http_server::HttpServer;
use edge_tests::wait::holds_within;
use edge_tests::{
    Agent, Broker, Consumer, Key, Link, Received, TIMEOUT, Value, free_port, json, untimed,
};
use rustix::process::Signal;

/// Each of the two timed sources has this many, which report once a second.
const DEVICES: u64 = 100;
const FIRST_METER: u64 = 1_000_000;
/// Each part has so few names that old ones come back.
const NAMES: usize = 3;
/// Three sources and two upstreams. `main` takes all; `side` always takes `plant`, and `yard` at times.
const PARTS: [&str; 5] = ["plant", "yard", "meters", "main", "side"];
const PLANT: usize = 0;
const YARD: usize = 1;
const METERS: usize = 2;
const MAIN: usize = 3;
const SIDE: usize = 4;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| {
        text.parse()
            .unwrap_or_else(|_| panic!("{name} is no number"))
    })
}

/// Offers what is due and not yet acknowledged, ten times a second, until all is acknowledged.
fn feed(port: u16, keys: &[Key], length: Duration) -> JoinHandle<()> {
    let (data, began) = (device::frames(keys), Instant::now());
    thread::spawn(move || {
        let mut acknowledged = 0;
        while acknowledged < data.len() {
            assert!(
                began.elapsed() < length + 3 * TIMEOUT,
                "the devices get no ack"
            );
            sleep(Duration::from_millis(100));
            let due = (began.elapsed().as_secs_f64() * DEVICES as f64) as usize * FRAME_SIZE;
            acknowledged += device::offer(
                port,
                &data[acknowledged..due.min(data.len())],
                Duration::from_secs(2),
            );
        }
    })
}

struct Operator {
    agent: Agent,
    random: fastrand::Rng,
    ports: [u16; 3],
    links: [Link; 2],
    /// Which of its names each part has now.
    names: [usize; 5],
    main_lists_sources: bool,
    side_takes_yard: bool,
    /// When one change renames both upstreams, each gets what either was owed.
    side_has_inherited: bool,
    /// Otherwise the meters' frames become dead letters.
    meters_declared: bool,
    compression: &'static str,
    /// Each has sent one untimed frame, which was acknowledged.
    meters: Range<u64>,
    acts: BTreeMap<&'static str, usize>,
}

impl Operator {
    fn name(&self, part: usize) -> String {
        format!("{}-{}", PARTS[part], self.names[part])
    }

    fn note(&mut self, act: &'static str, count: usize) {
        *self.acts.entry(act).or_default() += count;
    }

    fn write_config(&mut self) {
        let mut tables = self.ports.map(Agent::tcp_source).to_vec();
        tables[METERS]["format"] = if self.meters_declared {
            "mended.toml"
        } else {
            "lacking.toml"
        }
        .into();
        tables[METERS]["unmatched"] = "keep".into();
        tables.extend([
            Agent::mqtt_upstream(self.links[0].port),
            Agent::http_upstream(self.links[1].port),
        ]);
        let list = |parts: &[usize]| Value::from_iter(parts.iter().map(|&part| self.name(part)));
        tables[MAIN]["sources"] = if self.main_lists_sources {
            list(&[PLANT, YARD, METERS])
        } else {
            Value::Null
        };
        tables[SIDE]["sources"] = list(if self.side_takes_yard {
            &[PLANT, YARD]
        } else {
            &[PLANT]
        });
        for upstream in &mut tables[MAIN..] {
            upstream["ack_timeout"] = "2s".into();
            upstream["compression"] = self.compression.into();
        }
        for (key, parts) in [("sources", PLANT..MAIN), ("upstreams", MAIN..PARTS.len())] {
            self.agent.config[key] = parts
                .map(|part| (self.name(part), tables[part].take()))
                .collect();
        }
        self.agent.write_config();
    }

    fn rename(&mut self, parts: Range<usize>, act: &'static str) {
        let part = self.random.usize(parts);
        self.names[part] = (self.names[part] + self.random.usize(1..NAMES)) % NAMES;
        self.note(act, 1);
    }

    /// One to three changes at once, applied in one of four ways.
    fn change_config(&mut self) {
        let before = self.names;
        for _ in 0..self.random.usize(1..=3) {
            match self.random.usize(..8) {
                0 | 1 => self.rename(PLANT..MAIN, "source renames"),
                2 | 3 => self.rename(MAIN..PARTS.len(), "upstream renames"),
                choice @ (4 | 5) => {
                    *if choice == 4 {
                        &mut self.main_lists_sources
                    } else {
                        &mut self.side_takes_yard
                    } ^= true;
                    self.note("changed filters", 1);
                }
                6 => self.meters_declared ^= true,
                _ => self.compression = ["none", "gzip", "zstd"][self.random.usize(..3)],
            }
        }
        self.side_has_inherited |=
            before[MAIN] != self.names[MAIN] && before[SIDE] != self.names[SIDE];
        self.write_config();
        match self.random.usize(..8) {
            0 => self.crash("kills before a changed config"),
            1 | 2 => {
                self.agent.signal(Signal::HUP);
                self.crash("kills at a reload");
            }
            _ => {
                self.agent.reload().ok();
                self.note("reloads", 1);
            }
        }
    }

    /// Strikes within 30 ms, and so before, in or after what has just been asked for.
    fn crash(&mut self, act: &'static str) {
        sleep(Duration::from_micros(self.random.u64(..30_000)));
        assert!(self.agent.is_running(), "the agent has exited by itself");
        self.agent.kill();
        self.agent.start();
        self.note(act, 1);
    }

    /// Nothing else happens meanwhile: an untimed frame that is sent again is rightly a new reading.
    fn send_untimed(&mut self) {
        self.agent.cli(&["resume", &self.name(METERS)]).ok();
        let more = self.meters.end..self.meters.end + self.random.u64(1..200);
        device::send(self.ports[METERS], &untimed::frames(more.clone()));
        self.meters.end = more.end;
        self.note(
            "untimed frames kept as dead letters",
            if self.meters_declared {
                0
            } else {
                more.count()
            },
        );
    }

    fn declare_meters(&mut self, declared: bool) {
        self.meters_declared = declared;
        self.write_config();
        self.agent.reload().ok();
        self.note("reloads", 1);
    }

    fn replay(&mut self) {
        self.declare_meters(true);
        if self.random.bool() {
            let mut command = self.agent.command(&["dead-letters", "replay"]);
            let _replay = Process::spawn(command.stdout(Stdio::null()).stderr(Stdio::null()));
            self.crash("kills at a replay");
        } else {
            self.agent.cli(&["dead-letters", "replay"]).ok();
            self.note("replays", 1);
        }
        self.declare_meters(false);
    }

    fn act(&mut self) {
        let (part, link) = (self.random.usize(..PARTS.len()), self.random.usize(..2));
        let part = self.name(part);
        match self.random.usize(..20) {
            0..6 => self.change_config(),
            6 | 7 => {
                self.agent.cli(&["pause", &part]).ok();
                self.note("pauses", 1);
            }
            8 | 9 => drop(self.agent.cli(&["resume", &part]).ok()),
            10..13 => self.send_untimed(),
            13 | 14 => self.replay(),
            15 => self.crash("other kills"),
            16 | 17 => {
                [Link::down, Link::silence, Link::lose_replies][self.random.usize(..3)](
                    &self.links[link],
                );
                self.note("outages", 1);
            }
            _ => self.links.iter().for_each(Link::up),
        }
    }

    /// Ends all trouble, and replays the letters of each name that the meters' source has had.
    fn calm(&mut self) {
        self.links.iter().for_each(Link::up);
        for name in 0..NAMES {
            self.names[METERS] = name;
            self.declare_meters(true);
            self.agent.cli(&["dead-letters", "replay"]).ok();
        }
        (0..PARTS.len()).for_each(|part| drop(self.agent.cli(&["resume", &self.name(part)]).ok()));
    }
}

#[test]
fn an_operator_storm_delivers_every_acknowledged_reading_under_one_identity() {
    let (seconds, seed) = (setting("STORM_SECONDS", 600), setting("STORM_SEED", 1));
    let (broker, server) = (Broker::new(), HttpServer::accepting());
    let consumer = Consumer::new(&broker);
    let mut operator = Operator {
        agent: Agent::with_file_upstream(),
        random: fastrand::Rng::with_seed(seed),
        ports: [(); 3].map(|()| free_port()),
        links: [broker.port, server.port].map(Link::to),
        names: [0; 5],
        main_lists_sources: true,
        side_takes_yard: false,
        side_has_inherited: false,
        meters_declared: false,
        compression: "none",
        meters: FIRST_METER..FIRST_METER,
        acts: BTreeMap::new(),
    };
    // So small that segments are deleted all along, and a reading that is passed over is soon gone for good.
    operator.agent.config["spool"] =
        json!({"max_size": "1MiB", "checkpoint_interval": "3s", "min_commit_interval": "20ms"});
    operator.agent.write("lacking.toml", untimed::format(false));
    operator.agent.write("mended.toml", untimed::format(true));
    operator.write_config();
    operator.agent.start();

    let (length, began) = (Duration::from_secs(seconds), Instant::now());
    let plant = device::series(DEVICES, 0..seconds as i64);
    let yard: Vec<Key> = plant
        .iter()
        .map(|&(device, time)| (device + DEVICES, time))
        .collect();
    let feeders = [
        feed(operator.ports[PLANT], &plant, length),
        feed(operator.ports[YARD], &yard, length),
    ];
    while began.elapsed() < length {
        operator.act();
        sleep(Duration::from_millis(operator.random.u64(..800)));
    }
    operator.calm();
    feeders
        .into_iter()
        .for_each(|feeder| feeder.join().expect("the devices to be acknowledged"));
    println!(
        "storm of {seconds} s with seed {seed}: {:#?}",
        operator.acts
    );

    let Operator { agent, meters, .. } = &operator;
    agent.await_metric("edge_backlog_readings", &[], 0);
    let all = [&plant[..], &yard, &untimed::keys(meters.clone())].concat();
    holds_within(TIMEOUT, || consumer.count() >= all.len());
    let main = untimed::without_arrival_times(consumer.received());
    main.check(&all, 0);
    let mut side = Received::default();
    server
        .accepted()
        .iter()
        .for_each(|post| side.add_batch(&post.body));
    let side = untimed::without_arrival_times(side);
    side.check_with_unacknowledged(
        &plant,
        if operator.side_has_inherited {
            &all
        } else {
            &yard
        },
        0,
    );
    let identities: HashMap<_, _> = main.keys().into_iter().zip(&main.identities).collect();
    for (key, identity) in side.keys().iter().zip(&side.identities) {
        assert_eq!(
            identities[key], identity,
            "the identities of {key:?} at the two upstreams"
        );
    }
    assert!(
        agent
            .dead_letters()
            .iter()
            .all(|letter| letter["reason"] != "unmatched"),
        "letters were not replayed"
    );
    assert!(!agent.log().contains("panicked"));
    println!(
        "both upstreams were renamed at once: {}",
        operator.side_has_inherited
    );
    println!(
        "{} timed and {} untimed readings",
        2 * plant.len(),
        meters.end - meters.start
    );
    for (name, received) in [("main", main), ("side", side)] {
        println!(
            "  {name}: {} readings, {} redelivered",
            received.len(),
            received.deliveries - received.len()
        );
    }
}
