//! `[remote_config]`: a version's trial, its confirmation and its roll-back.

use std::process::Command;

use edge_tests::certificate::self_signed;
use edge_tests::command::{Process, tool};
use edge_tests::device::{frames, send, series};
use edge_tests::http_server::{HttpServer, Reply};
use edge_tests::{Agent, Received, Value, address, free_port, json, until};

struct Site {
    agent: Agent,
    server: HttpServer,
    tls: Option<Process>,
}

impl Site {
    fn new(confirm_within: &str) -> Site {
        let (mut agent, port) = (Agent::with_file_upstream(), free_port());
        let server = HttpServer::start(|_| Reply::with_body(""));
        let [certificate, key] =
            self_signed(&agent.path(""), "server").map(|path| path.display().to_string());
        let listen = format!(
            "OPENSSL-LISTEN:{port},bind=127.0.0.1,reuseaddr,fork,verify=0,cert={certificate},key={key}"
        );
        let tls = Process::spawn(
            Command::new(tool("socat")).args([listen, format!("TCP:{}", address(server.port))]),
        );
        agent.config["remote_config"] = json!({
            "url": format!("https://{}/{{gateway}}.toml", address(port)),
            "tls": {"ca_file": "server.pem"},
            "interval": "1s",
            "confirm_within": confirm_within,
        });
        agent.start();
        assert_eq!(server.await_requests(1)[0].target, "/gw-01.toml");
        // The empty first version has a trial too, which `await_trial` must not take for the next one's.
        agent.await_log("the remote config is confirmed");
        agent.await_metric("edge_config_on_trial", &[], 0);
        Site {
            agent,
            server,
            tls: Some(tls),
        }
    }

    fn publish(&self, version: Value) {
        let text = toml::to_string(&version).unwrap();
        let etag = format!("\"{}\"", hex::encode(&text));
        self.server
            .follow(move |request| match request.header("if-none-match") {
                Some(known) if known == etag => Reply::status(304),
                _ => Reply::with_body(&text).header("etag", &etag),
            });
    }

    fn await_polls(&self, count: usize) {
        self.server
            .await_requests(self.server.requests().len() + count);
    }

    fn await_trial(&self) {
        self.agent.await_metric("edge_config_on_trial", &[], 1);
    }

    fn await_upstream(&self, name: &str) {
        until("the version to be confirmed", || {
            let status = self.agent.status();
            status["upstreams"][name]["connected"] == true && status["reloads"]["on_trial"] == false
        });
    }

    fn file(&self, name: &str) -> Received {
        Received::from_file(&self.agent.path(name))
    }
}

fn unreachable() -> Value {
    Agent::mqtt_upstream(free_port())
}

#[test]
fn a_roll_back_gives_the_old_upstreams_all_that_the_trial_sent_elsewhere_or_would_have_dropped() {
    let mut site = Site::new("1h");
    site.publish(json!({"upstreams": {"archive": Agent::file_upstream("archive.jsonl")}}));
    site.await_upstream("archive");
    site.publish(json!({
        "upstreams": {"cloud": Agent::file_upstream("elsewhere.jsonl"), "new": unreachable()},
        "rules": {"all": {"when": "true", "action": "drop"}},
        "dedup": {"mode": "newest"},
    }));
    site.await_trial();
    let keys = [series(3, 10..20), series(3, 0..10)].concat();
    send(site.agent.port, &frames(&keys));
    until("the trial's upstream", || {
        site.file("elsewhere.jsonl").len() == keys.len()
    });
    site.agent.kill();
    site.tls = None;
    site.agent.start();
    site.await_trial();
    site.agent.config["remote_config"]["confirm_within"] = "1s".into();
    site.agent.reload().ok();
    site.agent
        .await_problem(&["rolled back", "upstream new did not connect within 1s"]);
    site.agent.expect(&keys);
    until("the removed upstream", || {
        site.file("archive.jsonl").len() == keys.len()
    });
    assert_eq!(site.agent.count("edge_readings_dropped_total", &[]), 0);
    site.agent.kill();
    site.agent.start();
    site.agent.await_problem(&["rolled back"]);
    assert_eq!(site.agent.status()["upstreams"]["new"], Value::Null);
}

#[test]
fn what_only_a_rolled_back_upstream_was_owed_is_counted_and_a_changed_version_is_tried_again() {
    let (mut site, port) = (Site::new("1h"), free_port());
    site.agent.upstream()["sources"] = "plant".into();
    site.agent.reload().ok();
    let version = |upstream| json!({"sources": {"yard": Agent::tcp_source(port)}, "upstreams": {"new": upstream}});
    site.publish(version(unreachable()));
    site.await_trial();
    send(port, &frames(&series(1, 0..7)));
    send(site.agent.port, &frames(&series(1, 7..20)));
    site.agent.config["remote_config"]["confirm_within"] = "1s".into();
    site.agent.reload().ok();
    site.agent
        .await_metric("edge_readings_dropped_total", &[("upstream", "new")], 7);
    site.await_polls(2);
    assert_eq!(site.agent.count("edge_config_on_trial", &[]), 0);
    site.publish(version(Agent::file_upstream("new.jsonl")));
    site.await_upstream("new");
    site.agent.await_no_problem();
}

#[test]
fn a_confirmed_version_gives_up_what_it_removes_and_is_part_of_check_and_of_a_savepoint() {
    let mut site = Site::new("1h");
    site.publish(json!({"upstreams": {"old": Agent::file_upstream("old.jsonl")}}));
    site.await_upstream("old");
    site.agent.cli(&["pause", "old"]).ok();
    send(site.agent.port, &frames(&series(1, 0..5)));
    site.publish(json!({"upstreams": {"new": Agent::file_upstream("new.jsonl")}}));
    site.await_upstream("new");
    site.agent
        .await_metric("edge_readings_dropped_total", &[("upstream", "old")], 5);
    let (agent, savepoint) = (
        &mut site.agent,
        site.tls.take().map(|_| "savepoint").unwrap(),
    );
    let (hash, savepoint) = (agent.status()["config_hash"].clone(), agent.path(savepoint));
    agent
        .cli(&["check"])
        .ok()
        .says(hash.as_str().unwrap())
        .says("upstream  new");
    agent
        .cli(&["stop", "--savepoint", savepoint.to_str().unwrap()])
        .ok();
    agent.wait();
    std::fs::remove_dir_all(agent.data_dir()).unwrap();
    agent.cli(&["restore", savepoint.to_str().unwrap()]).ok();
    let stored = agent.data_dir().join("0000000001.remote");
    let mut damaged = std::fs::read(&stored).unwrap();
    damaged[..4096].fill(0);
    std::fs::write(stored, damaged).unwrap();
    agent.start();
    assert_eq!(agent.status()["config_hash"], hash);
}

#[test]
fn a_version_under_which_the_agent_keeps_dying_is_rolled_back() {
    let mut site = Site::new("1h");
    site.publish(json!({"upstreams": {"new": unreachable()}}));
    for _ in 0..6 {
        site.await_trial();
        site.agent.kill();
        site.agent.start();
    }
    site.agent
        .await_problem(&["rolled back", "started 5 times"]);
}

#[test]
fn a_huge_redirected_or_invalid_file_changes_nothing_and_is_reported_once() {
    let site = Site::new("1h");
    let hash = site.agent.status()["config_hash"].clone();
    let taken =
        toml::to_string(&json!({"sources": {"second": Agent::tcp_source(site.server.port)}}))
            .unwrap();
    for (reply, words) in [
        (Reply::with_body("#".repeat(5 << 20)), "larger than 4.0 MiB"),
        (
            Reply::status(302).header("location", "/other"),
            "redirects are not followed",
        ),
        (Reply::with_body("<html>"), "the remote config:1"),
        (
            Reply::with_body("[spool]\nkeep = '1h'"),
            "spool: unknown key",
        ),
        (Reply::with_body(taken), "cannot listen on"),
    ] {
        site.server.follow(move |_| reply.clone());
        site.agent.await_problem(&[words]);
        site.await_polls(2);
        assert_eq!(site.agent.log().matches(words).count(), 1, "{words}");
        assert_eq!(site.agent.status()["config_hash"], hash);
    }
    site.server.follow(|_| Reply::never());
    site.await_polls(1);
    site.agent.reload().ok();
}

#[test]
fn the_file_must_come_over_https() {
    let mut agent = Agent::with_file_upstream();
    agent.config["remote_config"] = json!({"url": "http://127.0.0.1/config.toml"});
    agent.cli(&["check"]).exits(78).says("https://");
}

#[test]
fn a_roll_back_gives_an_upstream_the_sources_that_the_trial_added_for_it() {
    let (mut site, yard) = (Site::new("1h"), free_port());
    site.agent.upstream()["sources"] = "plant".into();
    site.agent.reload().ok();
    site.publish(
        json!({"sources": {"yard": Agent::tcp_source(yard)}, "upstreams": {"cloud": unreachable()}}),
    );
    site.await_trial();
    send(yard, &frames(&series(1, 0..7)));
    site.agent.config["remote_config"]["confirm_within"] = "1s".into();
    site.agent.reload().ok();
    site.agent.expect(&series(1, 0..7));
    assert_eq!(site.agent.count("edge_readings_dropped_total", &[]), 0);
}

#[test]
fn a_confirmed_version_that_has_become_invalid_can_be_replaced() {
    let (site, port) = (Site::new("1h"), free_port());
    let table = site.agent.write("names.csv", "device,name\n1,one\n");
    let old = json!({"old": Agent::file_upstream("old.jsonl")});
    site.publish(
        json!({"lookups": {"names": {"type": "csv", "path": "names.csv"}}, "upstreams": old}),
    );
    site.await_upstream("old");
    std::fs::remove_file(table).unwrap();
    let new = json!({"new": Agent::file_upstream("new.jsonl")});
    site.publish(json!({"sources": {"yard": Agent::tcp_source(port)}, "upstreams": new}));
    site.await_upstream("new");
    site.agent.await_no_problem();
}

#[test]
fn a_file_that_was_invalid_is_tried_again_after_a_restart() {
    let mut site = Site::new("1h");
    let new = json!({"new": Agent::file_upstream("new.jsonl")});
    site.publish(
        json!({"lookups": {"names": {"type": "csv", "path": "names.csv"}}, "upstreams": new}),
    );
    site.agent.await_problem(&["invalid", "names.csv"]);
    site.agent.stop();
    site.agent.write("names.csv", "device,name\n1,one\n");
    site.agent.start();
    site.await_upstream("new");
}
