//! The metrics, the alert rules and the dashboard, against a real Prometheus.

use std::collections::BTreeSet;
use std::fs::{File, read_to_string};
use std::process::Command;

use edge_tests::command::{Outcome, Process, run, tool, workspace};
use edge_tests::{Agent, Value, address, device, free_port, json, until};

const RULES: &str = "configs/prometheus/alerts.yml";
const RULE_TESTS: &str = "configs/prometheus/alerts_test.yml";

fn shipped(path: &str) -> String {
    read_to_string(workspace().join(path)).unwrap()
}

fn promtool(args: &[&str], stdin: &str) -> Outcome {
    run(
        Command::new(tool("promtool"))
            .args(args)
            .current_dir(workspace()),
        stdin.as_bytes(),
    )
}

/// An agent that has accepted, deduplicated and delivered something, with a quiet alarm and open windows.
fn busy_agent() -> Agent {
    let mut agent = Agent::with_file_upstream();
    agent.config["rules"] = json!({"hot": {"when": "false", "for": "1m", "action": "alert"}});
    agent.config["sources"]["hours"] =
        json!({"type": "aggregate", "from": "plant", "window": "1h"});
    agent.start();
    let keys = device::series(10, 0..5);
    device::send(agent.port, &device::frames(&keys).repeat(2));
    agent.expect(&keys);
    agent
}

struct Prometheus {
    url: String,
    _process: Process,
}

impl Prometheus {
    /// Returns once it has scraped twice, so that there are rates.
    fn scraping(agent: &Agent) -> Prometheus {
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [workspace().join(RULES)],
            "scrape_configs": [{"job_name": "edge-agent", "static_configs": [{"targets": [address(agent.metrics_port)]}]}],
        });
        let listen = address(free_port());
        let process = Process::spawn(
            Command::new(tool("prometheus"))
                .arg(format!(
                    "--config.file={}",
                    agent.write("prometheus.yml", config.to_string()).display()
                ))
                .arg(format!(
                    "--storage.tsdb.path={}",
                    agent.path("tsdb").display()
                ))
                .arg(format!("--web.listen-address={listen}"))
                .stderr(File::create(agent.path("prometheus.log")).unwrap()),
        );
        let prometheus = Prometheus {
            url: format!("http://{listen}"),
            _process: process,
        };
        until("two scrapes", || {
            prometheus
                .ask("rate(edge_readings_accepted_total[5m])")
                .stdout
                .contains("plant")
        });
        prometheus
    }

    fn ask(&self, query: &str) -> Outcome {
        promtool(&["query", "instant", "--format=json", &self.url, query], "")
    }

    #[track_caller]
    fn series(&self, query: &str) -> Vec<Value> {
        self.ask(query).ok().json().as_array().unwrap().clone()
    }

    #[track_caller]
    fn number(&self, query: &str) -> f64 {
        self.series(query)[0]["value"][1]
            .as_str()
            .unwrap()
            .parse()
            .unwrap()
    }
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words
        .filter(|word| word.starts_with("edge_") || word.starts_with("process_"))
        .collect()
}

fn alert_names(rules: &str) -> Vec<&str> {
    let names: Vec<_> = rules
        .lines()
        .filter_map(|line| line.trim().strip_prefix("- alert: "))
        .collect();
    assert!(!names.is_empty());
    names
}

/// Each `expr`, with the more deeply indented lines that follow it.
fn rule_queries(rules: &str) -> Vec<String> {
    let query = |rest: &str| {
        let mut lines = rest.trim_start_matches('|').lines();
        let first = lines.next();
        first
            .into_iter()
            .chain(lines.take_while(|line| line.starts_with(&" ".repeat(10))))
            .collect()
    };
    rules.split(" expr: ").skip(1).map(query).collect()
}

#[test]
fn the_metrics_page_passes_promtool() {
    let page = busy_agent().metrics_page();
    assert!(
        page.contains("edge_commit_duration_seconds_bucket"),
        "{page}"
    );
    promtool(&["check", "metrics"], &page).ok();
}

#[test]
fn every_alert_has_a_case_and_passes_it() {
    promtool(&["check", "rules", RULES], "").ok();
    promtool(&["test", "rules", RULE_TESTS], "")
        .ok()
        .says("SUCCESS");
    let cases = shipped(RULE_TESTS);
    for name in alert_names(&shipped(RULES)) {
        assert!(
            cases.contains(&format!("alertname: {name}\n")),
            "{name} has no case"
        );
    }
}

#[test]
fn every_query_of_the_dashboard_finds_data() {
    let agent = busy_agent();
    let prometheus = Prometheus::scraping(&agent);
    assert_eq!(
        prometheus.number(r#"edge_readings_accepted_total{source="plant"}"#),
        50.0
    );
    assert_eq!(prometheus.number("edge_readings_duplicate_total"), 50.0);

    let dashboard: Value =
        serde_json::from_str(&shipped("configs/grafana/dashboard.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    assert!(!panels.is_empty());
    for panel in panels {
        let targets = panel["targets"].as_array().unwrap();
        assert!(!targets.is_empty(), "{} has no query", panel["title"]);
        for target in targets {
            let query = target["expr"]
                .as_str()
                .unwrap()
                .replace("$instance", ".+")
                .replace("$__rate_interval", "5m");
            assert!(
                !prometheus.series(&query).is_empty(),
                "{}: no data for {query}",
                panel["title"]
            );
        }
    }
}

#[test]
fn the_rules_use_real_metrics_and_are_quiet_for_a_healthy_agent() {
    let (agent, rules) = (busy_agent(), shipped(RULES));
    let prometheus = Prometheus::scraping(&agent);
    let queries = rule_queries(&rules);
    assert_eq!(queries.len(), alert_names(&rules).len());
    for query in &queries {
        assert_eq!(prometheus.series(query), [] as [Value; 0], "{query}");
        // A misspelt name would be quiet too.
        for name in metric_names(query) {
            assert!(
                !prometheus.series(name).is_empty(),
                "the agent has no metric {name}"
            );
        }
    }
}

#[test]
fn an_outage_and_a_refused_reload_start_their_alerts() {
    let mut agent = Agent::new(free_port());
    agent.start();
    agent.config["spool"]["max_size"] = "plenty".into();
    agent.reload().exits(78);
    let prometheus = Prometheus::scraping(&agent);
    for alert in [
        r#"ALERTS{alertname="EdgeUpstreamDown",upstream="cloud"}"#,
        r#"ALERTS{alertname="EdgeReloadFailed"}"#,
    ] {
        until(alert, || !prometheus.series(alert).is_empty());
    }
}

#[test]
fn every_metric_and_alert_is_in_the_manual() {
    let (page, rules, manual) = (
        busy_agent().metrics_page(),
        shipped(RULES),
        shipped("docs/reference/monitoring.md"),
    );
    let metrics = page
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    let missing: Vec<_> = metrics
        .chain(alert_names(&rules))
        .filter(|name| !manual.contains(&format!("`{name}`")))
        .collect();
    assert!(
        missing.is_empty(),
        "docs/reference/monitoring.md lacks {missing:?}"
    );
}
