//! The sources `aggregate` and `changes`.

use edge_tests::device::{self, T0, frame_with, frames, send, series};
use edge_tests::objects::{self, object, send_objects};
use edge_tests::{Agent, Value, json, until};

const SECOND: i64 = 1_000_000_000;
const MINUTE: i64 = 60 * SECOND;

/// The upstream takes only the source `derived`, which the source `plant` feeds.
fn deriving(mut derived: Value) -> Agent {
    let mut agent = Agent::with_file_upstream();
    derived["from"] = json!(["plant"]);
    agent.config["sources"]["derived"] = derived;
    agent.upstream()["sources"] = json!(["derived"]);
    agent
}

fn minutes() -> Agent {
    deriving(json!({"type": "aggregate", "window": "1m"}))
}

/// Stops the agent, and gives all that it has sent.
fn drain(agent: &mut Agent) -> Vec<Value> {
    agent.cli(&["stop", "--drain"]).ok();
    assert_eq!(agent.wait(), 0);
    agent.received().readings
}

fn column(readings: &[Value], field: &str) -> Value {
    readings
        .iter()
        .map(|reading| reading["fields"][field].clone())
        .collect()
}

fn counted(readings: &[Value]) -> u64 {
    readings
        .iter()
        .map(|reading| reading["fields"]["count"].as_u64().unwrap())
        .sum()
}

#[test]
fn a_summary_has_each_function_of_each_number_and_leaves_the_rest_out() {
    let functions = ["mean", "min", "max", "first", "last", "sum"];
    let mut agent = deriving(json!({"type": "aggregate", "window": "1m", "functions": functions}));
    objects::accept(&mut agent);
    agent.start();
    send_objects(
        &agent,
        &[
            object(
                "a",
                20 * SECOND,
                r#"{"t":2.5,"list":[1,null],"on":true,"big":18446744073709551615}"#,
            ),
            object(
                "a",
                30 * SECOND,
                r#"{"list":[2,null,7],"t":null,"big":18446744073709551614,"text":"x"}"#,
            ),
            object("a", 10 * SECOND, r#"{"t":-1,"never":null}"#),
        ],
    );
    let [summary] = &drain(&mut agent)[..] else {
        panic!("not one summary")
    };
    let head = ["source", "device", "message", "time"].map(|key| summary[key].as_str().unwrap());
    assert_eq!(head, ["derived", "a", "state", "2026-03-01T08:00:00Z"]);
    let of = |name: &str| {
        json!(functions.map(|function| &summary["fields"][format!("{name}_{function}")]))
    };
    assert_eq!(of("t"), json!([0.75, -1, 2.5, -1, 2.5, 1.5]));
    assert_eq!(
        of("list"),
        json!([
            [1.5, null, 7.0],
            [1, null, 7],
            [2, null, 7],
            [1, null, 7],
            [2, null, 7],
            [3, null, 7]
        ])
    );
    assert_eq!(
        (&of("big")[1], &of("big")[2]),
        (&json!(u64::MAX - 1), &json!(u64::MAX))
    );
    assert_eq!(
        (&summary["fields"]["count"], &summary["fields"]["part"]),
        (&json!(3), &json!(1))
    );
    assert_eq!(
        summary["fields"].as_object().unwrap().len(),
        2 + 3 * functions.len()
    );
}

#[test]
fn parts_count_on_through_a_kill_and_a_restore_and_a_wild_time_harms_nothing() {
    let mut agent = minutes();
    agent.start();
    let late_one =
        |agent: &Agent, n: i64| send(agent.port, &frames(&[(1, T0 + n), (1, T0 + 120_000 + n)]));
    late_one(&agent, 0);
    late_one(&agent, 1);
    agent.kill();
    agent.start();
    late_one(&agent, 2);
    let savepoint = agent.path("savepoint");
    agent
        .cli(&["stop", "--savepoint", savepoint.to_str().unwrap()])
        .ok();
    agent.wait();
    std::fs::remove_dir_all(agent.data_dir()).unwrap();
    agent.cli(&["restore", savepoint.to_str().unwrap()]).ok();
    agent.start();
    late_one(&agent, 3);
    send(agent.port, &frames(&[(1, T0 + 70 * 366 * 86_400_000)]));
    send(agent.port, &frames(&[(1, T0 + 180_000), (1, T0 + 181_000)]));
    let summaries = drain(&mut agent);
    assert_eq!(column(&summaries, "part"), json!([1, 2, 3, 4, 1, 1, 1]));
    assert_eq!(column(&summaries, "count"), json!([1, 1, 1, 1, 4, 2, 1]));
}

#[test]
fn a_quiet_devices_window_closes_but_a_plain_stop_leaves_it_open() {
    let mut agent = minutes();
    agent.start();
    send(agent.port, &frames(&series(2, 0..3)));
    agent.stop();
    agent.start();
    assert_eq!(agent.status()["sources"]["derived"]["open_windows"], 2);
    assert!(agent.received().is_empty());
    agent.config["sources"]["derived"] =
        json!({"type": "aggregate", "from": "plant", "window": "200ms", "grace": "0s"});
    agent.reload().ok().says("source derived changed");
    assert_eq!(counted(&agent.expect_count(2).readings), 6);
    send(agent.port, &frames(&series(1, 100..101)));
    assert_eq!(counted(&agent.expect_count(3).readings), 7);
    agent.await_metric("edge_open_windows", &[], 0);
}

#[test]
fn open_windows_are_sent_when_their_source_is_renamed_also_while_the_agent_is_stopped() {
    let mut agent = minutes();
    agent.start();
    for (round, (old, new)) in (0..).zip([("derived", "second"), ("second", "third")]) {
        send(agent.port, &frames(&series(3, round * 10..round * 10 + 10)));
        agent.config["sources"][new] = agent.config["sources"][old].take();
        agent.upstream()["sources"] = new.into();
        if round == 0 {
            agent.reload().ok();
        } else {
            agent.kill();
            agent.start();
        }
    }
    let received = agent.expect_count(6);
    assert_eq!(
        received.column("source"),
        [["derived"; 3], ["second"; 3]].concat()
    );
    assert_eq!(counted(&received.readings), 60);
}

#[test]
fn derived_sources_feed_one_another_and_rules_see_them_only_when_asked() {
    let mut agent = minutes();
    agent.config["sources"]["hours"] =
        json!({"type": "aggregate", "from": "derived", "window": "1h", "functions": "sum"});
    agent.upstream()["sources"] = "hours".into();
    agent.config["rules"] = json!({
        "test_device": {"when": "device == '2'", "action": "drop"},
        "short": {"when": "fields.count < 60", "action": "drop", "sources": "derived"},
    });
    agent.start();
    send(agent.port, &frames(&series(2, 0..150)));
    agent.await_metric("edge_rule_matches_total", &[("rule", "test_device")], 150);
    assert_eq!(agent.count("edge_rule_errors_total", &[]), 0);
    assert_eq!(column(&drain(&mut agent), "count_sum"), json!([120]));
}

#[test]
fn a_chains_open_windows_go_their_way_when_its_links_are_renamed_while_the_agent_is_stopped() {
    for last in ["hours", "renamed_hours"] {
        let mut agent = minutes();
        let mut hours =
            json!({"type": "aggregate", "from": "derived", "window": "1h", "functions": "sum"});
        agent.config["sources"]["hours"] = hours.clone();
        agent.upstream()["sources"] = "hours".into();
        agent.start();
        send(agent.port, &frames(&series(1, 0..30)));
        agent.kill();
        let sources = &mut agent.config["sources"];
        (sources["renamed"], hours["from"]) = (sources["derived"].take(), "renamed".into());
        (sources["hours"], sources[last]) = (Value::Null, hours);
        agent.upstream()["sources"] = last.into();
        agent.start();
        assert_eq!(column(&drain(&mut agent), "count_sum"), json!([30]));
    }
}

#[test]
fn until_drained_closes_the_windows_of_a_file() {
    let mut agent = minutes();
    *agent.source() = json!({"type": "file", "path": "frames.bin", "format": "native"});
    agent.write("frames.bin", frames(&series(500, 0..70)));
    agent.cli(&["run", "--until-drained"]).ok();
    let summaries = agent.received().readings;
    assert_eq!((summaries.len(), counted(&summaries)), (1000, 35_000));
}

#[test]
fn a_device_with_scattered_times_or_endless_names_loses_no_count() {
    let mut agent = minutes();
    agent.config["spool"]["max_size"] = "1MiB".into();
    objects::accept(&mut agent);
    agent.start();
    let backwards = (0..300).map(|n| object("a", -n * MINUTE, r#"{"n":1}"#));
    let names = (0..3000).map(|n| object("b", n, &format!(r#"{{"name_{n}":1}}"#)));
    send_objects(&agent, &Vec::from_iter(backwards.chain(names)));
    assert!(agent.count("edge_open_windows", &[]) <= 65);
    let summaries = drain(&mut agent);
    assert_eq!(counted(&summaries), 3300);
    assert!(
        summaries
            .iter()
            .any(|summary| summary["fields"]["part"] == 2)
    );
}

#[test]
fn changes_pass_what_differs_by_more_than_the_deadband_in_any_way() {
    let mut agent = deriving(json!({"type": "changes", "deadband": 0.1}));
    objects::accept(&mut agent);
    agent.start();
    let steps = [
        (r#"{"t":20.1,"s":"on","a":[1,2]}"#, true),
        (r#"{"a":[1,2],"t":20.2,"s":"on"}"#, false),
        (r#"{"t":20.0,"s":"on","a":[1,2.05]}"#, false),
        (r#"{"t":20.21,"s":"on","a":[1,2]}"#, true),
        (r#"{"t":20.21,"s":"off","a":[1,2]}"#, true),
        (r#"{"t":20.21,"s":"off","a":[1,3]}"#, true),
        (r#"{"t":20.21,"s":"off","a":[1]}"#, true),
        (r#"{"t":null,"s":"off","a":[1]}"#, true),
        (r#"{"s":"off","a":[1]}"#, true),
        (r#"{"s":"off","a":[1]}"#, false),
    ];
    for (n, (values, _)) in (0..).zip(steps) {
        send_objects(&agent, &[object("a", n, values)]);
        agent.kill();
        agent.start();
    }
    let wanted = steps.iter().filter(|(_, passes)| *passes);
    let wanted =
        Vec::from_iter(wanted.map(|(values, _)| serde_json::from_str::<Value>(values).unwrap()));
    assert_eq!(
        Vec::from_iter(drain(&mut agent).iter().map(|it| it["fields"].clone())),
        wanted
    );
}

#[test]
fn a_deadband_for_a_field_that_json_does_not_have_draws_a_warning() {
    let mut agent = deriving(json!({"type": "changes", "deadband": {"tmep": 0.5}}));
    objects::accept(&mut agent);
    agent.start();
    let readings = [(0, r#"{"temp":1}"#), (1, r#"{"temp":9}"#)];
    send_objects(&agent, &readings.map(|(n, values)| object("a", n, values)));
    agent.await_log("has none of the fields that a `deadband` names");
}

#[test]
fn max_silence_ignores_a_late_reading_and_outlives_a_wild_one() {
    let mut agent = deriving(json!({"type": "changes", "max_silence": "1m"}));
    agent.start();
    let wild = 70 * 366 * 86_400;
    let seconds = [0, -3600, 60, 61, wild, 70, 130, 131];
    send(
        agent.port,
        &seconds
            .map(|s| frame_with((1, T0 + s * 1000), &[1.0]))
            .concat(),
    );
    drain(&mut agent);
    let mut passed = agent.received().keys();
    passed.sort();
    assert_eq!(passed, [0, 61, 131, wild].map(|s| (1, T0 + s * 1000)));
}

#[test]
fn a_derived_source_shows_in_check_status_and_tap_and_cannot_be_paused() {
    let mut agent = deriving(json!({"type": "Changes"}));
    agent
        .cli(&["check"])
        .ok()
        .says("derived: changes from plant");
    agent.start();
    send(agent.port, &device::frames(&series(2, 0..5)));
    until("the count", || {
        agent.status()["sources"]["derived"]["accepted"] == 2
    });
    assert_eq!(
        agent.count("edge_derived_devices", &[("source", "derived")]),
        2
    );
    agent
        .cli(&["pause", "derived"])
        .exits(1)
        .says("pause the sources in its `from`");
    agent.await_no_problem();
}

#[test]
fn what_cannot_work_is_refused_by_name() {
    for (derived, words) in [
        (
            json!({"type": "aggregate", "from": "plant", "window": "0s"}),
            "derived.window",
        ),
        (
            json!({"type": "aggregate", "from": "plant", "window": "1500us"}),
            "whole milliseconds",
        ),
        (json!({"type": "aggregate", "from": "plant"}), "window"),
        (
            json!({"type": "aggregate", "from": "plant", "window": "1m", "functions": "median"}),
            "`mean`",
        ),
        (
            json!({"type": "aggregate", "from": [], "window": "1m"}),
            "derived.from",
        ),
        (
            json!({"type": "aggregate", "from": "plnat", "window": "1m"}),
            "plnat",
        ),
        (json!({"type": "agregate", "from": "plant"}), "`aggregate`"),
        (json!({"type": "changes", "from": "derived"}), "cycle"),
        (
            json!({"type": "changes", "from": ["plant", "other"]}),
            "cycle",
        ),
        (
            json!({"type": "changes", "from": "plant", "deadband": -1}),
            "from 0 up",
        ),
        (
            json!({"type": "changes", "from": "plant", "deadband": {}}),
            "fields to compare",
        ),
        (
            json!({"type": "changes", "from": "plant", "deadband": {"level": 1}}),
            "has a field \"level\"",
        ),
        (
            json!({"type": "changes", "from": "plant", "max_silence": "0s"}),
            "derived.max_silence",
        ),
    ] {
        let mut agent = Agent::with_file_upstream();
        agent.config["sources"]["derived"] = derived;
        agent.config["sources"]["other"] = json!({"type": "changes", "from": "derived"});
        agent.cli(&["check"]).exits(78).says(words);
    }
    for (field, code) in [
        ("values_mean", 0),
        ("count", 0),
        ("values", 78),
        ("values_sum", 78),
    ] {
        let mut agent = minutes();
        agent.config["sources"]["moves"] =
            json!({"type": "changes", "from": "derived", "deadband": {field: 1}});
        agent.upstream()["sources"] = "moves".into();
        agent.cli(&["check"]).exits(code);
    }
    let mut agent = minutes();
    agent.upstream()["sources"] = "plant".into();
    agent.cli(&["check"]).exits(78).says("would go nowhere");
}
