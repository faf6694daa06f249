//! How alerts reach an upstream: ahead of a backlog, through crashes, and when they are refused.

use std::fs;

use edge_tests::checker::parse_batch;
use edge_tests::device::{Device, FRAME_SIZE, frame, frames, send, series};
use edge_tests::scripted_broker::{Answer, NOT_AUTHORIZED, Script, ScriptedBroker};
use edge_tests::{Agent, Broker, Consumer, Key, Link, Received, free_port, json, until};

use super::{MOTOR, drained, hot, keys_of, lines, messages, with_rule};

/// Leaves a backlog of several segments with a hot reading at its end, and crashes.
fn crash_behind_a_backlog(agent: &mut Agent) -> Vec<Key> {
    agent.config["spool"] = json!({"max_size": "1MiB"});
    agent.start();
    let keys = series(100, 0..100);
    send(agent.port, &[frames(&keys), hot(MOTOR)].concat());
    agent.kill();
    agent.start();
    assert_eq!(agent.count("edge_backlog_alerts", &[]), 1);
    [keys, vec![MOTOR]].concat()
}

#[test]
fn an_alert_overtakes_the_backlog_of_an_outage_over_mqtt() {
    let broker = Broker::new();
    let (readings, everything) = (Consumer::new(&broker), Consumer::on(broker.port, "edge/#"));
    let (alerts, link) = (
        Consumer::on(broker.port, "edge/gw-01/alerts"),
        Link::to(broker.port),
    );
    link.down();
    let mut agent = with_rule(Agent::new(link.port), "alert");
    let keys = crash_behind_a_backlog(&mut agent);
    link.up();
    readings.expect(&keys);
    until("the other consumers", || {
        !alerts.payloads().is_empty() && !everything.payloads().is_empty()
    });
    assert_eq!(keys_of(&messages(&alerts)), [MOTOR]);
    assert_eq!(everything.payloads()[0], alerts.payloads()[0]);
}

#[test]
fn an_alert_overtakes_the_backlog_of_a_file_that_could_not_be_written() {
    let mut agent = with_rule(
        Agent::with_upstream(Agent::file_upstream("stick/cloud.jsonl")),
        "alert",
    );
    agent.upstream()["retry"] = json!({"min": "50ms", "max": "200ms"});
    let keys = crash_behind_a_backlog(&mut agent);
    fs::create_dir(agent.path("stick")).unwrap();
    drained(&agent).1.check(&keys, 0);
    assert_eq!(keys_of(&lines(&agent)[..1]), [MOTOR]);
}

#[test]
fn an_alert_that_was_never_confirmed_comes_again_unchanged_after_a_crash() {
    let broker = Broker::new();
    let (alerts, link) = (
        Consumer::on(broker.port, "alarms/gw-01"),
        Link::to(broker.port),
    );
    let mut agent = with_rule(Agent::new(link.port), "alert");
    agent.upstream()["alert_topic"] = "alarms/{gateway}".into();
    agent.start();
    agent.await_metric("edge_upstream_connected", &[], 1);
    link.lose_replies();
    send(agent.port, &hot(MOTOR));
    until("the alert", || alerts.payloads().len() == 1);
    agent.kill();
    link.up();
    agent.start();
    until("the alert again", || alerts.payloads().len() == 2);
    assert_eq!(alerts.payloads()[0], alerts.payloads()[1]);
    agent.await_metric("edge_alerts_delivered_total", &[], 1);
}

#[test]
fn crashes_in_midstream_leave_each_hot_reading_with_exactly_one_alert() {
    let mut agent = with_rule(Agent::with_file_upstream(), "alert");
    agent.config["rules"]["noise"] = json!({"when": "device == '7'", "action": "drop"});
    agent.config["spool"] = json!({"max_size": "1MiB", "checkpoint_interval": "300ms"});
    agent.start();
    let (keys, is_hot) = (series(50, 0..200), |key: &Key| key.1 % 97 == 0);
    let data = keys
        .iter()
        .flat_map(|key| if is_hot(key) { hot(*key) } else { frame(*key) })
        .collect();
    let device = Device::paced(agent.port, data, 4000 * FRAME_SIZE);
    for round in 1..=4 {
        until("more acks", || {
            device.acknowledged() > round * 1800 * FRAME_SIZE
        });
        agent.kill();
        agent.start();
    }
    device.finish();
    let (alerts, received) = drained(&agent);
    assert_eq!(
        keys_of(&alerts),
        Vec::from_iter(keys.iter().copied().filter(is_hot))
    );
    received.check(
        &Vec::from_iter(keys.into_iter().filter(|key| key.0 != 7)),
        0,
    );
}

#[test]
fn a_savepoint_carries_undelivered_alerts() {
    let (mut old, mut new) = (
        with_rule(Agent::new(free_port()), "alert"),
        Agent::with_file_upstream(),
    );
    old.start();
    send(old.port, &hot(MOTOR));
    let savepoint = old.path("savepoint").display().to_string();
    old.cli(&["savepoint", &savepoint]).ok();
    new.cli(&["restore", &savepoint]).ok();
    new.start();
    assert_eq!(keys_of(&drained(&new).0), [MOTOR]);
}

fn readings_pass_an_alert_that_gets(answer: Answer) {
    let is_alert = |payload: &[u8]| parse_batch(payload)["rule"].is_string();
    let broker = ScriptedBroker::start(Script::answering(move |sent| {
        if is_alert(sent) {
            answer
        } else {
            Answer::Accept
        }
    }));
    let mut agent = with_rule(Agent::new(broker.address.port()), "alert");
    agent.upstream()["ack_timeout"] = "2s".into();
    agent.start();
    let keys = series(20, 0..100);
    send(agent.port, &[hot(MOTOR), frames(&keys)].concat());
    agent.await_metric("edge_backlog_readings", &[], 0);
    assert_eq!(agent.count("edge_backlog_alerts", &[]), 1);
    broker.follow(Script::default());
    agent.await_metric("edge_alerts_delivered_total", &[], 1);
    let (accepted, mut received) = (broker.seen().accepted, Received::default());
    accepted
        .iter()
        .filter(|payload| !is_alert(payload))
        .for_each(|payload| received.add_batch(payload));
    received.check(&[keys, vec![MOTOR]].concat(), 0);
}

#[test]
fn a_refused_alert_blocks_no_readings_and_goes_out_once_allowed() {
    readings_pass_an_alert_that_gets(Answer::Refuse(NOT_AUTHORIZED));
    readings_pass_an_alert_that_gets(Answer::HangUp);
}

#[test]
fn an_alert_that_is_never_answered_blocks_no_readings() {
    readings_pass_an_alert_that_gets(Answer::Swallow);
}
