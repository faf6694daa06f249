//! The agent's own commit loop, store and delivery windows on a simulated disk and clock.
//!
//! Each seed plays faults and an operator's actions, then heals everything and demands that the promises hold.
//! `SEEDS=FIRST..END` chooses the seeds.

mod config;
mod consumer;
mod derived;
mod process;
mod promises;
mod rules;
mod senders;
mod world;

const DEFAULT_SEEDS: std::ops::Range<u64> = 0..400;
/// Rare turns that those do not take. 732: the very first start is on trial.
const RARE_SEEDS: [u64; 1] = [732];

#[test]
fn nothing_is_lost_or_repeated_whatever_the_disk_the_link_and_the_operator_do() {
    let chosen = std::env::var("SEEDS").ok().map(|text| {
        let (first, end) = text.split_once("..").expect("SEEDS=FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let mut totals = world::Totals::default();
    let rare = RARE_SEEDS.into_iter().filter(|_| chosen.is_none());
    for seed in chosen.clone().unwrap_or(DEFAULT_SEEDS).chain(rare) {
        let run = std::panic::AssertUnwindSafe(|| world::World::new(seed, &mut totals).run());
        assert!(
            std::panic::catch_unwind(run).is_ok(),
            "repeat this failure with SEEDS={seed}..{}",
            seed + 1
        );
    }
    println!("{totals:?}");
    if chosen.is_none() {
        let world::Totals {
            starts,
            readings,
            reloads,
            replayed_readings,
            restores,
            timer_readings,
            summaries,
            changes,
            alarms,
            resent,
            corrected,
        } = totals;
        assert!(
            ![
                starts,
                readings,
                reloads,
                replayed_readings,
                restores,
                timer_readings,
                summaries,
                changes,
                alarms,
                resent,
                corrected
            ]
            .contains(&0)
        );
    }
}
