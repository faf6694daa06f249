//! The alert for a silent device.

use std::thread::sleep;
use std::time::{Duration, Instant};

use edge_tests::device::{T0, frame, frames, send};
use edge_tests::{Agent, Value, json, until};

use super::{drained, written};

const SILENCE: Duration = Duration::from_secs(1);

fn watching_for_silence(when: Option<&str>) -> Agent {
    let mut agent = Agent::with_file_upstream();
    agent.config["rules"]["quiet"] =
        json!({"silent_for": format!("{}s", SILENCE.as_secs()), "when": when});
    agent.start();
    agent
}

/// Waits for these devices' alerts, and then long enough for a wrong one to follow.
#[track_caller]
fn expect_silent(agent: &Agent, devices: &[&str]) -> Vec<Value> {
    until("alerts for silent devices", || {
        written(agent).0.len() >= devices.len()
    });
    sleep(2 * SILENCE);
    let (alerts, _) = drained(agent);
    assert_eq!(
        Vec::from_iter(alerts.iter().map(|alert| &alert["reading"]["device"])),
        devices
    );
    alerts
}

#[test]
fn a_silent_device_is_reported_once_until_it_is_heard_again_also_across_restarts() {
    let (mut agent, began) = (watching_for_silence(None), Instant::now());
    send(agent.port, &frames(&[(1, T0), (2, T0)]));
    until("an alert", || !written(&agent).0.is_empty());
    assert!(began.elapsed() >= SILENCE);
    let notice = expect_silent(&agent, &["1", "2"])[0]["reading"].take();
    assert_eq!(
        (&notice["message"], &notice["source"]),
        (&json!("silent"), &json!(""))
    );
    assert!(
        notice["fields"]["silent_seconds"].as_u64() >= Some(SILENCE.as_secs()),
        "{notice}"
    );
    for end in [Agent::kill, Agent::stop] {
        end(&mut agent);
        agent.start();
        expect_silent(&agent, &["1", "2"]);
    }
    send(agent.port, &frame((2, T0 + 1)));
    expect_silent(&agent, &["1", "2", "2"]);
    written(&agent).1.check(&[(1, T0), (2, T0), (2, T0 + 1)], 0);
}

#[test]
fn a_device_last_heard_before_a_crash_is_reported_if_when_picks_it() {
    let mut agent = watching_for_silence(Some("device != '2'"));
    send(agent.port, &frames(&[(1, T0), (2, T0)]));
    agent.kill();
    agent.start();
    expect_silent(&agent, &["1"]);
}

#[test]
fn a_device_that_a_pause_holds_back_is_not_silent() {
    let mut agent = Agent::with_file_upstream();
    agent.start();
    send(agent.port, &frame((1, T0)));
    agent.cli(&["pause", "plant"]).ok();
    agent.config["rules"]["quiet"] = json!({"silent_for": "1s"});
    agent.reload().ok();
    expect_silent(&agent, &[]);
    agent.cli(&["resume", "plant"]).ok();
    expect_silent(&agent, &["1"]);
}
