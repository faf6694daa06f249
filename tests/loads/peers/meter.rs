//! Reads the clock and /proc, alike for every program.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use edge_tests::TIMEOUT;

/// Before the load, for the start-up to end. After it, so that work that was put off is counted.
const REST: Duration = Duration::from_secs(1);

/// CPU is in seconds a million distinct readings, and bytes are for one.
pub struct Figures {
    pub readings: f64,
    pub readings_a_second: f64,
    pub cpu: f64,
    pub driver_cpu: f64,
    pub idle_mib: f64,
    pub peak_mib: f64,
    pub disk_bytes: f64,
    pub upstream_bytes: f64,
}

/// What has reached the far end.
#[derive(Clone, Copy, Default)]
pub struct Delivery {
    pub readings: usize,
    pub bytes: usize,
    pub last_arrival: Option<Instant>,
}

impl Delivery {
    pub fn add(&mut self, readings: usize, bytes: usize, arrival: Instant) {
        self.readings += readings;
        self.bytes += bytes;
        self.last_arrival = self.last_arrival.max(Some(arrival));
    }

    pub fn expect_at_least(&self, count: usize) {
        assert!(
            self.readings >= count,
            "only {} of {count} readings arrived",
            self.readings
        );
    }
}

/// What a process used while a load ran.
pub struct Usage {
    started: Instant,
    before: Counters,
    after: Counters,
}

impl Usage {
    pub fn during(pid: u32, load: impl FnOnce()) -> Usage {
        sleep(REST);
        let (before, started) = (Counters::of(pid), Instant::now());
        load();
        sleep(REST);
        Usage {
            started,
            before,
            after: Counters::of(pid),
        }
    }

    pub fn figures(&self, distinct_readings: usize, delivery: Delivery) -> Figures {
        let Usage {
            started,
            before,
            after,
        } = self;
        let readings = distinct_readings as f64;
        let took = delivery.last_arrival.expect("a delivery") - *started;
        Figures {
            readings,
            readings_a_second: readings / took.as_secs_f64(),
            cpu: (after.cpu - before.cpu) / readings * 1e6,
            driver_cpu: (after.driver_cpu - before.driver_cpu) / readings * 1e6,
            idle_mib: before.resident_kib / 1024.0,
            peak_mib: after.peak_kib / 1024.0,
            disk_bytes: (after.written - before.written) / readings,
            upstream_bytes: delivery.bytes as f64 / readings,
        }
    }
}

/// Gives up when the count stands still, and leaves it to the check to say how short it is.
pub fn await_count(goal: usize, mut count: impl FnMut() -> usize) {
    let (mut reached, mut progress) = (count(), Instant::now());
    while reached < goal && progress.elapsed() < TIMEOUT {
        sleep(Duration::from_millis(100));
        let now = count();
        if now > reached {
            (reached, progress) = (now, Instant::now());
        }
    }
}

struct Counters {
    cpu: f64,
    driver_cpu: f64,
    resident_kib: f64,
    peak_kib: f64,
    written: f64,
}

impl Counters {
    fn of(pid: u32) -> Counters {
        Counters {
            cpu: cpu_seconds(pid),
            driver_cpu: cpu_seconds(std::process::id()),
            resident_kib: number(pid, "status", "VmRSS:"),
            peak_kib: number(pid, "status", "VmHWM:"),
            written: number(pid, "io", "write_bytes:"),
        }
    }
}

/// User and system time of all threads.
fn cpu_seconds(pid: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    // The name, in brackets, may hold spaces.
    let fields = stat.rsplit_once(')').unwrap().1.split_whitespace();
    let ticks = fields
        .skip(11)
        .take(2)
        .map(|field| field.parse::<f64>().unwrap());
    ticks.sum::<f64>() / rustix::param::clock_ticks_per_second() as f64
}

fn number(pid: u32, file: &str, key: &str) -> f64 {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
    let mut words = text.split_whitespace().skip_while(|&word| word != key);
    words
        .nth(1)
        .expect("a process that still runs")
        .parse()
        .unwrap()
}
