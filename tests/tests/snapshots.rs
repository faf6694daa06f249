//! What scripts and dashboards rely on. Lines may be added to these snapshots, but a released name
//! never goes. `UPDATE_SNAPSHOTS=1` rewrites them.

use std::collections::BTreeSet;

use edge_tests::command::workspace;
use edge_tests::device::{T0, frame, send};
use edge_tests::{Agent, Value, cli, free_port, json};

fn assert_snapshot(name: &str, found: &str) {
    let path = workspace().join("tests/snapshots").join(name);
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        std::fs::write(&path, found).unwrap();
    }
    assert_eq!(
        found,
        std::fs::read_to_string(&path).unwrap(),
        "{name} has changed"
    );
}

fn help(command: &[&str]) -> String {
    let text = cli(&[command, &["--help"]].concat(), b"").ok().stdout;
    let listed = text
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .map_while(|line| line.split_whitespace().next());
    let below: String = listed
        .filter(|name| *name != "help")
        .map(|name| help(&[command, &[name]].concat()))
        .collect();
    format!(
        "$ {}\n{text}\n{below}",
        [&["edge-agent"], command, &["--help"]].concat().join(" ")
    )
}

#[test]
fn the_commands_and_flags_stay() {
    assert_snapshot("help.txt", &help(&[]));
}

/// An agent with something to show under every key.
fn busy_agent() -> Agent {
    let mut agent = Agent::new(free_port());
    agent.write("devices.csv", "device,site\n1,north\n");
    agent.config["rules"] = json!({"hot": {"when": "true", "for": "0s", "action": "alert"}});
    agent.config["sources"]["hours"] =
        json!({"type": "aggregate", "from": "plant", "window": "1h"});
    agent.config["lookups"] = json!({"registry": {"type": "csv", "path": "devices.csv"}});
    agent.start();
    send(agent.port, &[&b"noise"[..], &frame((1, T0))].concat());
    agent.await_log("retrying");
    agent
}

fn key_paths(value: &Value, path: &str) -> Vec<String> {
    match value {
        Value::Object(members) => members
            .iter()
            .flat_map(|(key, value)| key_paths(value, &format!("{path}.{key}")))
            .collect(),
        _ => vec![format!("{path}\n")],
    }
}

#[test]
fn the_keys_of_the_status_stay() {
    assert_snapshot(
        "status.txt",
        &BTreeSet::from_iter(key_paths(&busy_agent().status(), ""))
            .into_iter()
            .collect::<String>(),
    );
}

#[test]
fn the_metrics_and_their_labels_stay() {
    let agent = busy_agent();
    // The hash covers the ports, which differ from run to run.
    let hash = agent.status()["config_hash"].clone();
    let page = agent.metrics_page().replace(hash.as_str().unwrap(), "HASH");
    let lines = page
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with("# HELP"));
    let series = lines.map(|line| {
        if line.starts_with('#') {
            line
        } else {
            line.rsplit_once(' ').unwrap().0
        }
    });
    let series = series.map(|line| line.replace(env!("CARGO_PKG_VERSION"), "VERSION") + "\n");
    assert_snapshot(
        "metrics.txt",
        &BTreeSet::from_iter(series).into_iter().collect::<String>(),
    );
}

#[test]
fn every_command_has_a_manual_page_and_is_completed() {
    let folder = tempfile::tempdir().unwrap();
    cli(&["manuals", folder.path().to_str().unwrap()], b"").ok();
    let read = |name: &str| {
        std::fs::read_to_string(folder.path().join(name))
            .unwrap_or_else(|error| panic!("{name}: {error}"))
    };
    let [bash, zsh, fish] = ["edge-agent.bash", "_edge-agent", "edge-agent.fish"].map(read);
    let help = help(&[]);
    let commands = Vec::from_iter(
        help.lines()
            .filter_map(|line| line.strip_prefix("$ edge-agent ")?.strip_suffix(" --help")),
    );
    assert!(commands.contains(&"dead-letters replay"));
    for command in commands {
        assert!(read(&format!("edge-agent-{}.1", command.replace(' ', "-"))).contains(".SH NAME"));
        let word = command.rsplit(' ').next().unwrap();
        assert!(bash.contains(&format!(",{word})")), "bash lacks {command}");
        assert!(zsh.contains(&format!("'{word}:")), "zsh lacks {command}");
        assert!(
            fish.contains(&format!("-a \"{word}\"")),
            "fish lacks {command}"
        );
    }
}
