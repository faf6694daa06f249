//! One agent process with its folder, config, log and metrics.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::checker::{Key, Received};
use crate::command::{Outcome, Process, edge_agent, run};
use crate::ports::{address, free_port};
use crate::wait::{TIMEOUT, holds_within, until};

pub struct Agent {
    /// Written as TOML by `start`, `reload` and `write_config`. A null removes its key.
    pub config: Value,
    /// Added to the environment of `start`.
    pub env: Vec<(String, String)>,
    /// Where the source `plant` listens.
    pub port: u16,
    pub metrics_port: u16,
    process: Option<Process>,
    folder: TempDir,
}

impl Agent {
    /// Not yet started, with an acknowledging native TCP source `plant` and an MQTT upstream `cloud`.
    pub fn new(upstream_port: u16) -> Agent {
        Agent::with_upstream(Agent::mqtt_upstream(upstream_port))
    }

    /// As `new`, but `cloud` writes the file that `received` reads.
    pub fn with_file_upstream() -> Agent {
        Agent::with_upstream(Agent::file_upstream("cloud.jsonl"))
    }

    pub fn with_upstream(cloud: Value) -> Agent {
        let (port, metrics_port) = (free_port(), free_port());
        let config = json!({
            "gateway_id": "gw-01",
            "data_dir": "data",
            "metrics": {"listen": address(metrics_port)},
            "sources": {"plant": Agent::tcp_source(port)},
            "upstreams": {"cloud": cloud},
        });
        Agent {
            config,
            env: Vec::new(),
            port,
            metrics_port,
            process: None,
            folder: TempDir::new().unwrap(),
        }
    }

    pub fn tcp_source(port: u16) -> Value {
        json!({"type": "tcp", "listen": address(port), "format": "native", "ack": true})
    }

    pub fn mqtt_upstream(port: u16) -> Value {
        let url = format!("mqtt://{}", address(port));
        json!({"type": "mqtt", "url": url, "max_delay": "50ms", "retry": {"min": "50ms", "max": "500ms"}})
    }

    pub fn http_upstream(port: u16) -> Value {
        let url = format!("http://{}/in", address(port));
        json!({"type": "http", "url": url, "max_delay": "20ms", "retry": {"min": "20ms", "max": "200ms"}})
    }

    pub fn file_upstream(path: &str) -> Value {
        json!({"type": "file", "path": path, "max_delay": "20ms"})
    }

    /// The table of the source `plant`.
    pub fn source(&mut self) -> &mut Value {
        &mut self.config["sources"]["plant"]
    }

    /// The table of the upstream `cloud`.
    pub fn upstream(&mut self) -> &mut Value {
        &mut self.config["upstreams"]["cloud"]
    }

    /// A path beside the config file.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap())
            .and_then(|()| fs::write(&path, content))
            .unwrap();
        path
    }

    pub fn config_file(&self) -> PathBuf {
        self.path("config.toml")
    }

    pub fn data_dir(&self) -> PathBuf {
        self.path(self.config["data_dir"].as_str().unwrap())
    }

    pub fn config_text(&self) -> String {
        toml::to_string(&without_nulls(&self.config)).unwrap()
    }

    pub fn write_config(&self) {
        self.write("config.toml", self.config_text());
    }

    /// The binary with these arguments and this agent's config file.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = edge_agent();
        command.args(args).arg("--config").arg(self.config_file());
        command
    }

    /// Uses the config file as it was last written.
    #[track_caller]
    pub fn cli(&self, args: &[&str]) -> Outcome {
        if !self.config_file().exists() {
            self.write_config();
        }
        run(&mut self.command(args), b"")
    }

    /// Writes the config, runs the agent and waits until it listens and answers.
    #[track_caller]
    pub fn start(&mut self) {
        self.write_config();
        self.spawn(self.command(&["run"]));
        self.await_ready();
    }

    /// Takes any command as the agent's process, and does not wait.
    pub fn spawn(&mut self, mut command: Command) {
        assert!(!self.is_running(), "the agent already runs");
        let append = |name| {
            File::options()
                .create(true)
                .append(true)
                .open(self.path(name))
                .unwrap()
        };
        command
            .envs(self.env.iter().cloned())
            .stdout(append("stdout"))
            .stderr(append("agent.log"));
        self.process = Some(Process::spawn(&mut command));
    }

    #[track_caller]
    pub fn await_ready(&mut self) {
        // Commands are answered only once every listener is bound.
        until("the agent to be ready", || {
            assert!(self.is_running(), "the agent exited");
            self.cli(&["status"]).code == 0
        });
    }

    pub fn is_running(&mut self) -> bool {
        self.process.as_mut().is_some_and(Process::is_running)
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("a started agent").0.id()
    }

    pub fn signal(&self, signal: Signal) {
        self.process
            .as_ref()
            .expect("a started agent")
            .signal(signal);
    }

    /// Waits for the process to end, and gives its exit status.
    #[track_caller]
    pub fn wait(&mut self) -> i32 {
        self.process.take().expect("a started agent").wait(TIMEOUT)
    }

    /// SIGTERM, which must end in exit status 0.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert_eq!(self.wait(), 0, "exit status after SIGTERM");
    }

    /// SIGKILL.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Writes the config and runs `reload`.
    #[track_caller]
    pub fn reload(&self) -> Outcome {
        self.write_config();
        self.cli(&["reload"])
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.cli(&["status", "--json"]).ok().json()
    }

    /// The sentences that `status` lists.
    #[track_caller]
    pub fn problems(&self) -> Vec<String> {
        serde_json::from_value(self.status()["problems"].take()).unwrap()
    }

    /// Waits for a problem that has all these words, and gives it.
    #[track_caller]
    pub fn await_problem(&self, words: &[&str]) -> String {
        let find = || {
            self.problems()
                .into_iter()
                .find(|problem| words.iter().all(|word| problem.contains(word)))
        };
        let mut found = None;
        holds_within(TIMEOUT, || {
            found = find();
            found.is_some()
        });
        let Some(problem) = found else {
            panic!("no problem has {words:?}: {:?}", self.problems())
        };
        problem
    }

    #[track_caller]
    pub fn await_no_problem(&self) {
        assert!(
            holds_within(TIMEOUT, || self.problems().is_empty()),
            "problems remain: {:?}",
            self.problems()
        );
    }

    #[track_caller]
    pub fn dead_letters(&self) -> Vec<Value> {
        self.cli(&["dead-letters", "list", "--json"])
            .ok()
            .json_lines()
    }

    /// Stderr of all runs so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path("agent.log")).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        until(&format!("{text:?} in the log"), || {
            self.log().contains(text)
        });
    }

    #[track_caller]
    pub fn metrics_page(&self) -> String {
        let mut connection =
            TcpStream::connect(address(self.metrics_port)).expect("the metrics listener");
        connection.set_read_timeout(Some(TIMEOUT)).unwrap();
        connection
            .write_all(b"GET /metrics HTTP/1.0\r\nHost: localhost\r\nConnection: close\r\n\r\n")
            .unwrap();
        let mut reply = String::new();
        connection.read_to_string(&mut reply).unwrap();
        let (head, page) = reply.split_once("\r\n\r\n").expect("an HTTP reply");
        assert!(head.contains(" 200 "), "{head}");
        page.into()
    }

    /// The sum of the samples that carry these labels.
    #[track_caller]
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let page = self.metrics_page();
        let samples = page
            .lines()
            .filter(|line| line.split(['{', ' ']).next() == Some(name));
        samples
            .filter(|line| {
                labels
                    .iter()
                    .all(|(label, value)| line.contains(&format!("{label}=\"{value}\"")))
            })
            .fold(0.0, |sum, line| {
                sum + line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()
            })
    }

    /// `metric`, for whole numbers.
    #[track_caller]
    pub fn count(&self, name: &str, labels: &[(&str, &str)]) -> usize {
        self.metric(name, labels) as usize
    }

    #[track_caller]
    pub fn await_metric(&self, name: &str, labels: &[(&str, &str)], value: usize) {
        let reached = holds_within(TIMEOUT, || self.metric(name, labels) == value as f64);
        assert!(
            reached,
            "{name}{labels:?} is {}, not {value}",
            self.metric(name, labels)
        );
    }

    /// What the upstream of `with_file_upstream` has written.
    pub fn received(&self) -> Received {
        Received::from_file(&self.path("cloud.jsonl"))
    }

    /// Waits for an empty backlog, and requires exactly these readings in the file of `with_file_upstream`.
    #[track_caller]
    pub fn expect(&self, keys: &[Key]) -> Received {
        let received =
            self.expect_count(keys.iter().collect::<std::collections::HashSet<_>>().len());
        received.check(keys, 0);
        received
    }

    /// As `expect`, for readings of any format.
    #[track_caller]
    pub fn expect_count(&self, count: usize) -> Received {
        holds_within(TIMEOUT, || self.received().len() >= count);
        self.await_metric("edge_backlog_readings", &[("upstream", "cloud")], 0);
        let received = self.received();
        assert_eq!(received.len(), count, "readings upstream");
        received
    }
}

fn without_nulls(value: &Value) -> Value {
    let Some(table) = value.as_object() else {
        return value.clone();
    };
    table
        .iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(key, value)| (key.clone(), without_nulls(value)))
        .collect()
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- the end of the agent's log ---\n{}",
                lines[lines.len().saturating_sub(40)..].join("\n")
            );
        }
    }
}
