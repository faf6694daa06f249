//! Puts one load on the agent and on each of `fluent-bit`, `nats-server` and `telegraf` that is on PATH, for `tests/bench`.
//!
//! `peers READINGS DEVICES ROUNDS`, with `$EDGE_AGENT` naming the binary and `$TMPDIR` the disk to measure.
//! It fails if the agent loses, repeats or alters a reading, or if a peer delivers too few. No figure fails it.
//!
//! Input is made before the clock starts and checked after it stops, so a debug build keeps up.

mod agent;
mod batch_json;
mod fleet;
mod fluent_bit;
mod forward_sink;
mod meter;
mod nats;
mod programs;
mod senders;
mod server;
mod subscription;
mod table;
mod tally;
mod telegraf;

use std::process::ExitCode;

use crate::fleet::{CONNECTIONS, Fleet};
use crate::programs::PROGRAMS;
use crate::table::Column;

fn main() -> ExitCode {
    let Some([readings, devices, rounds]) = arguments() else {
        eprintln!(
            "usage: peers READINGS DEVICES ROUNDS, with READINGS >= DEVICES >= {CONNECTIONS} and ROUNDS >= 1"
        );
        return ExitCode::from(2);
    };
    eprintln!("making the input");
    let fleet = Fleet::generate(readings, devices);
    let (mut turns, mut notes) = (Vec::new(), Vec::new());
    for program in &PROGRAMS {
        let name = program.name;
        if let Some(version) = program.version() {
            notes.push(format!("{name} ({version}): {}.", program.work));
            let run = (program.prepare)(&fleet.shortened(program.max_frames));
            turns.push((run, Column::new(name)));
        } else {
            notes.push(format!("{name}: not measured, as it is not on PATH."));
        }
    }
    // Taking turns spreads a busy minute over all of them.
    for round in 1..=rounds {
        for (run, column) in &mut turns {
            eprintln!("round {round} of {rounds}: {}", column.name);
            column.rounds.push(run());
        }
    }
    let columns: Vec<Column> = turns.into_iter().map(|(_, column)| column).collect();
    println!("{readings} readings of {devices} devices, with 1% late ones and 5% repeats on top.");
    println!("Rounds: {rounds}. Each figure is their median, unless its row says otherwise.\n");
    table::print(&columns);
    println!("\n{}", notes.join("\n"));
    if columns[0].median(|figures| figures.disk_bytes) == 0.0 {
        println!("The agent's writes reached no disk, so fsync was free. Set $TMPDIR to a disk.");
    }
    ExitCode::SUCCESS
}

fn arguments() -> Option<[usize; 3]> {
    let numbers: Option<Vec<usize>> = std::env::args()
        .skip(1)
        .map(|text| text.parse().ok())
        .collect();
    let numbers @ [readings, devices, rounds] = numbers?.try_into().ok()?;
    (readings >= devices && devices >= CONNECTIONS && rounds >= 1).then_some(numbers)
}
