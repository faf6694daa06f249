//! A real Flink cluster that runs the SQL files of `configs/flink` through Flink's SQL client.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::command::{Process, workspace};
use crate::kafka::{JVM_TIMEOUT, Kafka, Server, java};
use crate::ports::{address, free_port};
use crate::wait::until_within;

/// The topics that `tables.sql` names.
pub const BATCHES: &str = "batches";
pub const READINGS: &str = "readings";
pub const CLEAN: &str = "readings-clean";
pub const MINUTES: &str = "device-minutes";

pub struct Job(String);

pub struct Flink {
    _worker: Server,
    _manager: Server,
    rest_port: u16,
    folder: TempDir,
}

fn flink_java(folder: &TempDir, heap: &str, class: &str) -> Command {
    let mut command = java("EDGE_FLINK_JARS", heap);
    for package in [
        "lang",
        "net",
        "io",
        "nio",
        "time",
        "util",
        "util.concurrent",
        "util.concurrent.atomic",
    ] {
        command.arg(format!("--add-opens=java.base/java.{package}=ALL-UNNAMED"));
    }
    command.args([
        "--add-opens=java.base/sun.nio.ch=ALL-UNNAMED",
        "--add-exports=java.base/sun.net.util=ALL-UNNAMED",
    ]);
    command.args(
        ["java.io.tmpdir", "user.home"].map(|name| format!("-D{name}={}", folder.path().display())),
    );
    // Flink's own `pekko.startup-timeout` leaves this at 10 s, which a busy machine misses.
    command.arg("-Dpekko.remote.classic.startup-timeout=120s");
    command.arg(format!("org.apache.flink.{class}"));
    command
}

fn shipped(name: &str) -> String {
    fs::read_to_string(workspace().join("configs/flink").join(name)).unwrap()
}

impl Flink {
    /// Changes nothing in `tables.sql` but the brokers' address.
    pub fn start(kafka: &Kafka) -> Flink {
        let (folder, rest_port, rpc_port, worker_port) = (
            TempDir::new().unwrap(),
            free_port(),
            free_port(),
            free_port(),
        );
        let (path, broker) = (folder.path(), address(kafka.ports[0].plain));
        let tables = shipped("tables.sql").replace("localhost:9092", &broker);
        assert_eq!(
            tables.matches(&broker).count(),
            tables.matches("bootstrap.servers").count(),
            "replaced brokers"
        );
        fs::write(path.join("tables.sql"), tables).unwrap();
        let config = format!(
            "{}rest.port: {rest_port}\njobmanager.rpc.port: {rpc_port}\ntaskmanager.rpc.port: {worker_port}\n\
             execution.checkpointing.dir: file://{}/checkpoints\n",
            include_str!("../fleet/flink.yaml"),
            path.display()
        );
        fs::write(path.join("config.yaml"), config).unwrap();
        let server = |class: &str, heap, port| {
            let mut command = flink_java(&folder, heap, class);
            Server::start(
                command.arg("--configDir").arg(path),
                path.join(format!("{class}.log")),
                port,
            )
        };
        let _manager = server(
            "runtime.entrypoint.StandaloneSessionClusterEntrypoint",
            "384m",
            rest_port,
        );
        let _worker = server(
            "runtime.taskexecutor.TaskManagerRunner",
            "640m",
            worker_port,
        );
        Flink {
            _worker,
            _manager,
            rest_port,
            folder,
        }
    }

    /// Submits each file, from its savepoint if it has one, and waits until all run.
    pub fn submit<const N: usize>(&self, files: [(&str, Option<&str>); N]) -> [Job; N] {
        let path = self.folder.path();
        let clients = files.map(|(name, savepoint)| {
            let resume =
                savepoint.map(|path| format!("SET 'execution.state-recovery.path' = '{path}';\n"));
            fs::write(path.join(name), resume.unwrap_or_default() + &shipped(name)).unwrap();
            let log = File::create(path.join(format!("{name}.log"))).unwrap();
            let mut client = flink_java(&self.folder, "384m", "table.client.SqlClient");
            client
                .args(["-i", "tables.sql", "-f", name])
                .current_dir(path)
                .env("FLINK_CONF_DIR", path);
            (
                name,
                Process::spawn(
                    client
                        .stdin(Stdio::null())
                        .stdout(log.try_clone().unwrap())
                        .stderr(log),
                ),
            )
        });
        clients.map(|(name, mut client)| {
            client.wait(JVM_TIMEOUT);
            let log = fs::read_to_string(path.join(format!("{name}.log"))).unwrap();
            let (_, id) = log
                .split_once("Job ID: ")
                .unwrap_or_else(|| panic!("{name} was not submitted:\n{log}"));
            let job = Job(id[..32].into());
            self.await_running(&job);
            job
        })
    }

    fn request(&self, method: &str, path: &str, body: &str) -> Value {
        let mut connection = TcpStream::connect(address(self.rest_port)).unwrap();
        connection.set_read_timeout(Some(JVM_TIMEOUT)).unwrap();
        let head = format!(
            "Host: localhost\r\nConnection: close\r\nContent-Length: {}",
            body.len()
        );
        connection
            .write_all(format!("{method} {path} HTTP/1.1\r\n{head}\r\n\r\n{body}").as_bytes())
            .unwrap();
        let mut reply = String::new();
        connection.read_to_string(&mut reply).unwrap();
        serde_json::from_str(reply.split_once("\r\n\r\n").expect("an HTTP reply").1).unwrap()
    }

    /// A page of Flink's REST API, such as `/checkpoints`.
    pub fn about(&self, job: &Job, page: &str) -> Value {
        self.request("GET", &format!("/jobs/{}{page}", job.0), "")
    }

    fn await_running(&self, job: &Job) {
        until_within(JVM_TIMEOUT, "the job to run", || {
            let details = self.about(job, "");
            assert_ne!(
                details["state"],
                "FAILED",
                "{}",
                self.about(job, "/exceptions")
            );
            let tasks = details["vertices"]
                .as_array()
                .filter(|tasks| !tasks.is_empty());
            tasks.is_some_and(|tasks| tasks.iter().all(|task| task["status"] == "RUNNING"))
        });
    }

    /// Stops the job with a savepoint, and gives the savepoint's path.
    pub fn stop(&self, job: Job) -> String {
        self.await_running(&job);
        let body = json!({"targetDirectory": format!("file://{}/savepoints", self.folder.path().display())});
        let request = self.request("POST", &format!("/jobs/{}/stop", job.0), &body.to_string());
        let page = format!(
            "/savepoints/{}",
            request["request-id"]
                .as_str()
                .unwrap_or_else(|| panic!("{request}"))
        );
        until_within(JVM_TIMEOUT, "the savepoint", || {
            self.about(&job, &page)["status"]["id"] == "COMPLETED"
        });
        let outcome = self.about(&job, &page);
        outcome["operation"]["location"]
            .as_str()
            .unwrap_or_else(|| panic!("{outcome}"))
            .into()
    }
}
