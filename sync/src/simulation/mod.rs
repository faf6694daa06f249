//! The store and the delivery window on a simulated disk and clock: seeded faults, then healing,
//! then a demand to converge. `SEEDS=FIRST..END` chooses the seeds.

mod consumer;
mod rules;
mod senders;
mod world;

const DEFAULT_SEEDS: std::ops::Range<u64> = 0..600;

#[test]
fn nothing_is_lost_or_repeated_whatever_the_disk_and_the_link_do() {
    let chosen = std::env::var("SEEDS").ok().map(|text| {
        let (first, end) = text.split_once("..").expect("SEEDS=FIRST..END");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let (mut restarts, mut readings) = (0, 0);
    for seed in chosen.unwrap_or(DEFAULT_SEEDS) {
        let Ok(totals) = std::panic::catch_unwind(|| world::World::new(seed).run()) else {
            panic!("repeat this failure with SEEDS={seed}..{}", seed + 1);
        };
        (restarts, readings) = (restarts + totals.0, readings + totals.1);
    }
    println!("{restarts} restarts, {readings} acknowledged readings");
    assert!(readings > 0);
}
