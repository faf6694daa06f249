//! The unit file, the example configs and the formats in `configs/`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use edge_tests::command::{Outcome, binary, run, tool, workspace};
use edge_tests::{Agent, Broker, Consumer, address, cli, device, json, until};

fn configs() -> PathBuf {
    workspace().join("configs")
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let files: Vec<_> = paths
        .flat_map(|path| {
            if path.is_dir() {
                files_in(&path)
            } else {
                vec![path]
            }
        })
        .collect();
    assert!(!files.is_empty(), "{} is empty", folder.display());
    files
}

fn unit() -> String {
    fs::read_to_string(configs().join("edge-agent.service")).unwrap()
}

fn setting(key: &str) -> Option<String> {
    unit()
        .lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix('='))
        .map(String::from)
}

/// `verify` wants the program to exist, so the unit names the binary under test.
fn analyze(args: &[&str]) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("edge-agent.service");
    let program = binary().canonicalize().unwrap();
    fs::write(
        &path,
        unit().replace("/usr/bin/edge-agent", program.to_str().unwrap()),
    )
    .unwrap();
    run(
        Command::new(tool("systemd-analyze")).args(args).arg(path),
        b"",
    )
}

/// Runs a shipped config with these keys replaced, in the agent's own folder.
fn start_with(agent: &mut Agent, config: &str, keys: &[(&str, String)]) {
    agent.write("config.toml", fs::read(configs().join(config)).unwrap());
    let mut command = agent.command(&["run"]);
    let own = [
        ("data_dir", "data".into()),
        ("metrics.listen", address(agent.metrics_port)),
    ];
    for (key, value) in own.iter().chain(keys) {
        command.arg("--set").arg(format!("{key}={value}"));
    }
    agent.spawn(command);
    agent.await_log("is running");
}

#[test]
fn systemd_accepts_the_unit() {
    analyze(&["verify", "--recursive-errors=no", "--man=no"]).ok();
}

#[test]
fn the_units_exposure_is_at_most_2() {
    analyze(&["security", "--offline=true", "--threshold=20"])
        .ok()
        .says("Overall exposure level");
}

#[test]
fn the_unit_leaves_serial_ports_within_reach() {
    assert_eq!(setting("SupplementaryGroups").unwrap(), "dialout");
    for key in [
        "PrivateDevices",
        "DevicePolicy",
        "DeviceAllow",
        "ProtectClock",
    ] {
        assert_eq!(setting(key), None, "{key} limits access to devices");
    }
}

#[test]
fn the_unit_restarts_for_ever_except_without_a_usable_config() {
    assert_eq!(setting("Restart").unwrap(), "on-failure");
    assert_eq!(setting("StartLimitIntervalSec").unwrap(), "0");
    let folder = tempfile::tempdir().unwrap();
    for key in ["ExecStart", "ExecReload"] {
        let line = setting(key)
            .unwrap()
            .replace("/etc/edge-agent", folder.path().to_str().unwrap())
            .replace("/var/lib/edge-agent", folder.path().to_str().unwrap());
        let outcome = cli(&line.split(' ').skip(1).collect::<Vec<_>>(), b"").says("config.toml");
        assert_eq!(
            outcome.code.to_string(),
            setting("RestartPreventExitStatus").unwrap()
        );
    }
}

#[test]
fn the_unit_falls_back_within_its_data_folder_and_needs_no_environment_file() {
    let fallback = format!("/var/lib/{}/fallback", setting("StateDirectory").unwrap());
    let start = setting("ExecStart").unwrap();
    assert!(
        start.ends_with(&format!(" --fallback {fallback}")),
        "{start}"
    );
    let purge = fs::read_to_string(configs().join("debian/postrm")).unwrap();
    assert!(purge.contains(&format!("rm -rf {fallback}\n")));
    assert_eq!(
        setting("EnvironmentFile").unwrap(),
        "-/etc/edge-agent/environment"
    );
}

#[test]
fn the_unit_can_write_where_the_manuals_file_upstream_does() {
    let manual = fs::read_to_string(workspace().join("docs/reference/upstreams.md")).unwrap();
    let folder = setting("LogsDirectory").unwrap();
    assert!(manual.contains(&format!("path = \"/var/log/{folder}/")));
}

#[test]
fn the_unit_can_read_the_clocks_state_but_not_set_it() {
    // A later line wins, and `@privileged` holds these calls.
    let unit = unit();
    let last = unit
        .lines()
        .rfind(|line| line.starts_with("SystemCallFilter="));
    assert_eq!(
        last.unwrap(),
        "SystemCallFilter=adjtimex clock_adjtime clock_adjtime64"
    );
    assert_eq!(setting("CapabilityBoundingSet").unwrap(), "");
}

#[test]
fn the_container_runs_the_units_command_as_its_user() {
    let file = fs::read_to_string(configs().join("Containerfile")).unwrap();
    let after = |word| file.lines().find_map(|line| line.strip_prefix(word));
    let words = |word| serde_json::from_str::<Vec<String>>(after(word).unwrap()).unwrap();
    assert_eq!(
        [words("ENTRYPOINT "), words("CMD ")].concat().join(" "),
        setting("ExecStart").unwrap()
    );
    assert_eq!(after("USER ").unwrap(), setting("User").unwrap());
}

#[test]
fn every_config_passes_check() {
    for path in files_in(&configs().join("examples"))
        .into_iter()
        .filter(|path| path.extension().is_none_or(|extension| extension != "csv"))
        .chain([configs().join("config.toml")])
    {
        cli(&["check", "--config", path.to_str().unwrap()], b"")
            .ok()
            .says("is valid");
    }
}

#[test]
fn every_format_loads() {
    for path in files_in(&configs().join("formats")) {
        let mut agent = Agent::with_file_upstream();
        // Datagrams suit every format, and a stream does not.
        *agent.source() = json!({"type": "udp", "listen": "127.0.0.1:7070", "format": path});
        agent.cli(&["check"]).ok().says("is valid");
    }
}

#[test]
fn the_default_config_prints_what_it_is_sent() {
    let mut agent = Agent::with_file_upstream();
    let listen = address(agent.port);
    start_with(
        &mut agent,
        "config.toml",
        &[("sources.local.listen", listen.clone())],
    );
    cli(
        &["simulate", "--to", &listen, "--count", "20", "--rate", "0"],
        b"",
    )
    .ok();
    let printed = || {
        fs::read_to_string(agent.path("stdout"))
            .unwrap()
            .matches(r#""source":"local""#)
            .count()
    };
    until("20 readings on stdout", || printed() == 20);
}

#[test]
fn the_bridge_example_forwards_each_reading_once() {
    let (local, cloud, mut agent) = (Broker::new(), Broker::new(), Agent::with_file_upstream());
    let consumer = Consumer::on(cloud.port, "sites/bridge-01/readings");
    let url = |broker: &Broker| format!("mqtt://{}", address(broker.port));
    let keys = [
        ("sources.sensors.url", url(&local)),
        ("upstreams.cloud.url", url(&cloud)),
    ];
    start_with(&mut agent, "examples/bridge.toml", &keys);
    agent.await_log("subscribed");
    local.publish(
        "sensors/hall/frames",
        &device::frames(&device::series(3, 0..4)).repeat(2),
    );
    agent.await_metric("edge_readings_delivered_total", &[], 12);
    agent.await_metric("edge_readings_duplicate_total", &[], 12);
    consumer.expect_count(12);
}

#[test]
fn every_other_file_in_configs_is_named_by_a_test() {
    let tests: String = files_in(&workspace().join("tests"))
        .iter()
        .flat_map(|path| fs::read_to_string(path).ok())
        .collect();
    // The tests above load the first two folders whole, and the package is built from the third.
    // The tests of `init` and `schema` print all of the last two.
    let whole =
        ["examples", "formats", "debian", "init", "schemas"].map(|folder| configs().join(folder));
    for path in files_in(&configs())
        .iter()
        .filter(|path| !whole.iter().any(|folder| path.starts_with(folder)))
    {
        assert!(
            tests.contains(path.file_name().unwrap().to_str().unwrap()),
            "no test loads {}",
            path.display()
        );
    }
}
