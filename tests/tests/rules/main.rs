//! Rules that drop and rules that alert.

mod alert_delivery;
mod silence;

use std::collections::HashSet;
use std::fs;

use edge_tests::checker::{key, parse_batch};
use edge_tests::device::{T0, frame, frame_with, send};
use edge_tests::wait::settle;
use edge_tests::{Agent, Consumer, Key, Received, Value, cli, json};

const HOT: &str = "fields.values[0] > 80.0";
const MOTOR: Key = (900, T0);

fn hot(key: Key) -> Vec<u8> {
    frame_with(key, &[95.5])
}

fn with_rule(mut agent: Agent, action: &str) -> Agent {
    agent.config["rules"]["hot"] = json!({"when": HOT, "action": action});
    agent
}

/// The whole lines in the file of `with_file_upstream`.
fn lines(agent: &Agent) -> Vec<Value> {
    let text = fs::read_to_string(
        agent.path(agent.config["upstreams"]["cloud"]["path"].as_str().unwrap()),
    );
    let whole = |line: &str| {
        line.ends_with('\n')
            .then(|| serde_json::from_str(line).unwrap())
    };
    text.unwrap_or_default()
        .split_inclusive('\n')
        .filter_map(whole)
        .collect()
}

/// The file's alerts without redeliveries, and its readings.
fn written(agent: &Agent) -> (Vec<Value>, Received) {
    let (mut alerts, readings): (Vec<_>, Vec<_>) = lines(agent)
        .into_iter()
        .partition(|line| line["rule"].is_string());
    let mut seen = HashSet::new();
    alerts.retain(|alert| seen.insert(alert.to_string()));
    (
        alerts,
        Received::from_lines(
            &readings
                .iter()
                .map(|line| format!("{line}\n"))
                .collect::<String>(),
        ),
    )
}

#[track_caller]
fn drained(agent: &Agent) -> (Vec<Value>, Received) {
    agent.await_metric("edge_backlog_readings", &[], 0);
    agent.await_metric("edge_backlog_alerts", &[], 0);
    written(agent)
}

fn keys_of(alerts: &[Value]) -> Vec<Key> {
    alerts.iter().map(|alert| key(&alert["reading"])).collect()
}

fn messages(consumer: &Consumer) -> Vec<Value> {
    consumer
        .payloads()
        .iter()
        .map(|payload| parse_batch(payload))
        .collect()
}

#[test]
fn a_dropped_reading_is_counted_and_stays_dropped_and_seen_after_a_crash() {
    let mut agent = with_rule(Agent::with_file_upstream(), "drop");
    agent.start();
    send(
        agent.port,
        &[frame((1, T0)), hot(MOTOR), frame((2, T0))].concat(),
    );
    assert_eq!(
        agent.count("edge_readings_dropped_total", &[("reason", "rule")]),
        1
    );
    assert_eq!(agent.count("edge_readings_accepted_total", &[]), 3);
    agent.kill();
    agent.config["rules"].take();
    agent.start();
    send(agent.port, &hot(MOTOR));
    agent.expect(&[(1, T0), (2, T0)]);
    assert_eq!(agent.count("edge_readings_duplicate_total", &[]), 1);
    assert_eq!(agent.count("edge_readings_dropped_total", &[]), 0);
}

#[test]
fn an_alert_holds_the_reading_as_it_goes_upstream_and_a_repeat_raises_none() {
    let mut agent = with_rule(Agent::with_file_upstream(), "alert");
    agent.start();
    send(
        agent.port,
        &[frame((1, T0)), hot(MOTOR), hot(MOTOR)].concat(),
    );
    agent.kill();
    agent.start();
    send(agent.port, &hot(MOTOR));
    let (alerts, received) = drained(&agent);
    received.check(&[(1, T0), MOTOR], 0);
    let (stream, reading) = (&received.identities[1].1, &received.readings[1]);
    assert_eq!(
        alerts,
        [json!({"gateway": "gw-01", "stream": stream, "rule": "hot", "reading": reading})]
    );
    assert_eq!(agent.count("edge_rule_matches_total", &[]), 0);
}

#[test]
fn every_rule_sees_every_reading_so_a_dropped_one_still_alerts() {
    let mut agent = with_rule(Agent::with_file_upstream(), "drop");
    agent.config["rules"]["motor"] =
        json!({"when": "device == '900' && source == 'plant'", "action": "alert"});
    agent.config["rules"]["warm"] =
        json!({"when": "fields.values.exists(v, v == 95.5)", "action": "alert"});
    agent.start();
    send(agent.port, &[hot(MOTOR), frame((1, T0))].concat());
    let (alerts, received) = drained(&agent);
    received.check(&[(1, T0)], 0);
    assert_eq!(keys_of(&alerts), [MOTOR, MOTOR]);
    assert_eq!([&alerts[0]["rule"], &alerts[1]["rule"]], ["motor", "warm"]);
}

#[test]
fn a_cooldown_is_for_each_device_outlives_a_reload_and_ends() {
    let mut agent = with_rule(Agent::with_file_upstream(), "alert");
    agent.config["rules"]["hot"]["cooldown"] = "1h".into();
    agent.start();
    send(
        agent.port,
        &[(1, T0), (1, T0 + 1), (2, T0), (1, T0 + 86_400_000)]
            .map(hot)
            .concat(),
    );
    agent.config["rules"]["other"] = json!({"when": "false", "action": "drop"});
    agent.reload().ok();
    send(agent.port, &hot((2, T0 + 1)));
    agent.config["rules"]["hot"]["cooldown"] = "100ms".into();
    agent.reload().ok();
    settle();
    send(agent.port, &hot((1, T0 + 2)));
    let (alerts, received) = drained(&agent);
    assert_eq!(
        (keys_of(&alerts), received.len()),
        (vec![(1, T0), (2, T0), (1, T0 + 2)], 6)
    );
    assert_eq!(
        agent.status()["rules"]["hot"],
        json!({"matches": 6, "alerts": 3, "errors": 0})
    );
}

#[test]
fn a_rule_that_cannot_be_evaluated_is_counted_and_costs_no_reading() {
    let mut agent = with_rule(Agent::with_file_upstream(), "drop");
    let broken = [
        ("missing", "fields.rpm > 1"),
        ("no_answer", "fields.values"),
        ("by_zero", "seq / 0 == 1"),
    ];
    broken.iter().for_each(|(name, when)| {
        agent.config["rules"][name] = json!({"when": when, "action": "drop"})
    });
    agent.start();
    send(
        agent.port,
        &[
            frame_with((1, T0), &[]),
            frame_with((2, T0), &[f32::NAN]),
            frame((3, T0)),
        ]
        .concat(),
    );
    agent.expect(&[(1, T0), (2, T0), (3, T0)]);
    let errors = |rule| agent.count("edge_rule_errors_total", &[("rule", rule)]);
    assert_eq!(
        ["hot", "missing", "no_answer", "by_zero"].map(errors),
        [2, 3, 3, 3]
    );
    agent.await_log("rule missing cannot be evaluated");
}

#[test]
fn check_names_the_rule_that_is_wrong() {
    for (rule, reason) in [
        (
            json!({"when": "fields.values[0] >", "action": "drop"}),
            "no valid CEL",
        ),
        (
            json!({"when": "temperature > 80", "action": "drop"}),
            "`temperature` is not known",
        ),
        (
            json!({"when": format!("{}true{}", "(".repeat(1000), ")".repeat(999)), "action": "drop"}),
            "no valid CEL",
        ),
        (json!({"when": HOT}), "action"),
        (
            json!({"when": HOT, "action": "drop", "cooldown": "1m"}),
            "only an alert has a cooldown",
        ),
        (
            json!({"when": HOT, "silent_for": "1m"}),
            "`fields` is not known",
        ),
        (
            json!({"silent_for": "1m", "action": "drop"}),
            "nothing to drop",
        ),
    ] {
        let mut agent = Agent::with_file_upstream();
        agent.config["rules"]["hot"] = rule;
        agent
            .cli(&["check"])
            .exits(78)
            .says("rules.hot")
            .says(reason);
    }
}

#[test]
fn a_reload_changes_the_rules_for_new_readings_only_and_a_bad_one_changes_nothing() {
    let mut agent = with_rule(Agent::with_file_upstream(), "alert");
    agent.start();
    agent.cli(&["pause", "cloud"]).ok();
    send(agent.port, &hot((1, T0)));
    agent.config["rules"] = json!({"discard": {"when": HOT, "action": "drop"}});
    agent.reload().ok().says("rule discard");
    send(agent.port, &hot((2, T0)));
    agent.config["rules"]["discard"]["when"] = "fields.".into();
    agent.reload().exits(78);
    send(agent.port, &hot((3, T0)));
    agent.config["rules"].take();
    agent.reload().ok();
    send(agent.port, &hot((4, T0)));
    agent.cli(&["resume", "cloud"]).ok();
    let (alerts, received) = drained(&agent);
    received.check(&[(1, T0), (4, T0)], 0);
    assert_eq!(
        (keys_of(&alerts), &alerts[0]["rule"]),
        (vec![(1, T0)], &json!("hot"))
    );
}

#[test]
fn decode_tries_a_rule_on_a_capture() {
    let capture = [
        frame((1, T0)),
        hot(MOTOR),
        frame_with((2, T0), &[]),
        frame_with((3, T0), &[0.1]),
    ]
    .concat();
    let decode = |rule| {
        cli(
            &[
                "decode", "--format", "native", "--source", "plant", "--rule", rule,
            ],
            &capture,
        )
    };
    let matches = |rule| {
        decode(rule)
            .ok()
            .json_lines()
            .iter()
            .map(|reading| key(reading).0)
            .collect::<Vec<_>>()
    };
    decode(HOT)
        .ok()
        .says("matches 1 of 4 readings; it cannot be evaluated for 1");
    assert_eq!(matches("source == 'plant' && fields.values[0] > 80"), [900]);
    assert_eq!(matches("fields.values[0] == 0.1"), [3]);
    assert_eq!(
        matches("size(fields.values) == 0 && timestamp(time).getHours() == 8"),
        [2]
    );
    decode("fields.").exits(78).says("no valid CEL");
}
