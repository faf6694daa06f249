//! What became of the readings for the upstream `cloud`, by the agent's own account.

use serde_json::Value;

use crate::agent::Agent;
use crate::wait::{TIMEOUT, holds_within};

/// Waits until nothing is owed.
#[track_caller]
pub fn await_delivery(agent: &Agent) {
    agent.await_metric("edge_backlog_readings", &[("upstream", "cloud")], 0);
}

/// The device of each reading among the dead letters, all of which must be refusals.
#[track_caller]
pub fn set_aside(agent: &Agent) -> Vec<String> {
    let letters = agent.dead_letters();
    assert!(
        letters.iter().all(|letter| letter["reason"] == "refused"),
        "{letters:?}"
    );
    letters
        .iter()
        .map(|letter| hex::decode(letter["hex"].as_str().unwrap()).unwrap())
        .map(|bytes| serde_json::from_slice::<Value>(&bytes).unwrap())
        .map(|reading| reading["device"].as_str().unwrap().into())
        .collect()
}

/// Waits until nothing is owed, and requires that exactly one reading of each of these devices was counted as refused and kept.
#[track_caller]
pub fn expect_set_aside(agent: &Agent, devices: &[&str]) {
    await_delivery(agent);
    agent.await_metric(
        "edge_readings_dropped_total",
        &[("reason", "refused")],
        devices.len(),
    );
    assert_eq!(
        agent.count("edge_readings_dropped_total", &[]),
        devices.len()
    );
    holds_within(TIMEOUT, || agent.dead_letters().len() >= devices.len());
    assert_eq!(set_aside(agent), devices);
}
