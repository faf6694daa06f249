//! A real Kafka cluster in KRaft mode, seen through Java's own client.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use serde_json::{Value, json};

use crate::checker::Received;
use crate::command::{Process, run, tool, workspace};
use crate::ports::{address, free_port, listening};
use crate::wait::until_within;

/// JVMs start slowly on a busy machine.
pub const JVM_TIMEOUT: Duration = Duration::from_secs(600);
pub const USER: &str = "gateway";
pub const PASSWORD: &str = "correct-horse-battery";

/// A small JVM with the jars of the folder that this variable names.
pub(crate) fn java(jars_variable: &str, heap: &str) -> Command {
    let jars = std::env::var(jars_variable)
        .unwrap_or_else(|_| panic!("{jars_variable} is unset: use tests/run fleet"));
    let mut command = Command::new(tool("java"));
    command.args([
        &format!("-Xmx{heap}"),
        "-XX:+UseSerialGC",
        "-XX:TieredStopAtLevel=1",
        "-XX:-UsePerfData",
    ]);
    command.args([
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        "-cp",
        &format!("{jars}/*"),
    ]);
    command
}

/// A server that is killed when its stdin closes: on drop, and also when a test process that shares it ends.
pub(crate) struct Server {
    child: Child,
    log: PathBuf,
}

impl Server {
    pub fn start(command: &Command, log: PathBuf, port: u16) -> Server {
        let file = File::options()
            .create(true)
            .append(true)
            .open(&log)
            .unwrap();
        let mut shell = Command::new("sh");
        shell.args([
            "-c",
            r#"exec 3<&0; (read -r _ <&3; kill -9 $$) & exec "$@""#,
            "sh",
        ]);
        shell.arg(command.get_program()).args(command.get_args());
        shell
            .stdin(Stdio::piped())
            .stdout(file.try_clone().unwrap())
            .stderr(file);
        let mut server = Server {
            child: shell.spawn().unwrap(),
            log,
        };
        until_within(JVM_TIMEOUT, "a JVM to listen", || {
            assert!(
                server.child.try_wait().unwrap().is_none(),
                "{command:?} exited"
            );
            listening(port)
        });
        server
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // `wait` closes stdin first.
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = fs::read_to_string(&self.log).unwrap_or_default();
            let lines: Vec<_> = log.lines().filter(|line| !line.starts_with('\t')).collect();
            eprintln!(
                "--- the end of {:?} ---\n{}",
                self.log,
                lines[lines.len().saturating_sub(25)..].join("\n")
            );
        }
    }
}

/// One broker's listeners.
pub struct Ports {
    pub plain: u16,
    pub tls: u16,
    /// Requires a client certificate.
    pub mutual_tls: u16,
    /// SASL inside TLS.
    pub sasl: u16,
    /// Tells clients to come back to `relay`.
    behind_relay: u16,
    relay: u16,
}

pub struct Record {
    pub partition: u32,
    /// Where Java's producer puts this key.
    pub java_partition: u32,
    pub key: String,
    pub value: String,
}

pub struct Kafka {
    /// Broker 1, which is also the controller, comes first.
    pub ports: Vec<Ports>,
    brokers: Vec<Option<Server>>,
    client: Mutex<Process>,
    folder: PathBuf,
    janitor: Child,
}

impl Kafka {
    pub fn start(brokers: usize) -> Kafka {
        Kafka::start_behind(brokers, |port| port)
    }

    /// `relay` puts a relay before a broker's port and gives the relay's. Clients that start there stay there.
    pub fn start_behind(brokers: usize, mut relay: impl FnMut(u16) -> u16) -> Kafka {
        let folder = tempfile::tempdir().unwrap().keep();
        // A cluster in a static is never dropped, so its folder too goes when a pipe closes.
        let script = r#"read -r _; sleep 1; rm -rf "$0""#;
        let janitor = Command::new("sh")
            .args(["-c", script])
            .arg(&folder)
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        let ports = |_| {
            let [plain, tls, mutual_tls, sasl, behind_relay] = [(); 5].map(|()| free_port());
            Ports {
                plain,
                tls,
                mutual_tls,
                sasl,
                behind_relay,
                relay: relay(behind_relay),
            }
        };
        let (ports, controller): (Vec<_>, _) = ((0..brokers).map(ports).collect(), free_port());
        let mut client = java("EDGE_KAFKA_JARS", "256m");
        client
            .arg(workspace().join("tests/fleet/Client.java"))
            .arg(address(ports[0].plain));
        client
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(folder.join("client.log")).unwrap());
        let client = Mutex::new(Process::spawn(&mut client));
        let mut kafka = Kafka {
            ports,
            brokers: (0..brokers).map(|_| None).collect(),
            client,
            folder,
            janitor,
        };
        make_certificates(&kafka.folder);
        for id in 1..=brokers {
            kafka.format(id, controller);
            kafka.start_broker(id);
        }
        kafka
    }

    /// Has `ca.crt`, its `trusted.crt` and `trusted.key`, which serve both sides, and the unrelated `stranger.crt`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    fn format(&self, id: usize, controller: u16) {
        let Ports {
            plain,
            tls,
            mutual_tls,
            sasl,
            behind_relay,
            relay,
        } = self.ports[id - 1];
        let direct = [
            ("PLAIN", plain),
            ("TLS", tls),
            ("MUTUAL", mutual_tls),
            ("SASL", sasl),
        ];
        let direct = direct
            .map(|(name, port)| format!("{name}://{}", address(port)))
            .join(",");
        let [behind_relay, relay, controller] = [behind_relay, relay, controller].map(address);
        let (roles, own) = if id == 1 {
            (",controller", format!(",CONTROLLER://{controller}"))
        } else {
            Default::default()
        };
        let (folder, shared) = (
            self.folder.display(),
            include_str!("../fleet/broker.properties"),
        );
        let config = format!(
            "{shared}
            node.id={id}
            process.roles=broker{roles}
            controller.quorum.voters=1@{controller}
            listeners={direct},RELAYED://{behind_relay}{own}
            advertised.listeners={direct},RELAYED://{relay}
            log.dirs={folder}/data-{id}
            ssl.keystore.location={folder}/trusted.pem
            ssl.truststore.location={folder}/ca.crt
            listener.name.sasl.plain.sasl.jaas.config=\
            org.apache.kafka.common.security.plain.PlainLoginModule required user_{USER}=\"{PASSWORD}\";"
        );
        let path = self.path(&format!("{id}.properties"));
        fs::write(&path, config).unwrap();
        let mut format = java("EDGE_KAFKA_JARS", "128m");
        format
            .args([
                "kafka.tools.StorageTool",
                "format",
                "--cluster-id",
                "ZWRnZS1hZ2VudC10ZXN0cw",
                "--config",
            ])
            .arg(path);
        for bits in [256, 512] {
            format.args([
                "--add-scram",
                &format!("SCRAM-SHA-{bits}=[name={USER},password={PASSWORD}]"),
            ]);
        }
        run(&mut format, b"").ok();
    }

    pub fn start_broker(&mut self, id: usize) {
        let mut command = java("EDGE_KAFKA_JARS", "384m");
        command
            .arg("kafka.Kafka")
            .arg(self.path(&format!("{id}.properties")));
        self.brokers[id - 1] = Some(Server::start(
            &command,
            self.path(&format!("{id}.log")),
            self.ports[id - 1].plain,
        ));
    }

    /// SIGKILL.
    pub fn kill_broker(&mut self, id: usize) {
        self.brokers[id - 1] = None;
    }

    /// The table of an upstream that starts at this port.
    pub fn upstream(port: u16, topic: &str) -> Value {
        let retry = json!({"min": "50ms", "max": "500ms"});
        json!({"type": "kafka", "brokers": [address(port)], "topic": topic, "max_delay": "50ms", "retry": retry})
    }

    /// Tries again while the cluster is in no state to answer.
    fn ask(&self, words: &[&str]) -> Vec<String> {
        let mut reply = Vec::new();
        until_within(
            JVM_TIMEOUT,
            &format!("Kafka to {} {}", words[0], words[1]),
            || {
                let client = &mut self.client.lock().unwrap_or_else(PoisonError::into_inner).0;
                writeln!(client.stdin.as_mut().unwrap(), "{}", words.join("\t")).unwrap();
                reply.clear();
                for line in BufReader::new(client.stdout.as_mut().unwrap())
                    .lines()
                    .map(Result::unwrap)
                {
                    if line.starts_with("failed: ") {
                        eprintln!("{} {} {line}", words[0], words[1]);
                        return false;
                    } else if line == "ok" {
                        return true;
                    }
                    reply.push(line);
                }
                panic!(
                    "Client.java exited: {}",
                    fs::read_to_string(self.path("client.log")).unwrap()
                )
            },
        );
        reply
    }

    /// Every broker has a replica of every partition. A config reads `name=value`.
    pub fn create(&self, topic: &str, partitions: usize, configs: &[&str]) {
        let replicas: Vec<_> = (1..=self.brokers.len()).map(|id| id.to_string()).collect();
        self.ask(
            &[
                &[
                    "create",
                    topic,
                    &partitions.to_string(),
                    &replicas.join(","),
                ],
                configs,
            ]
            .concat(),
        );
        self.await_in_sync(topic, replicas.len());
    }

    pub fn set(&self, topic: &str, name: &str, value: &str) {
        self.ask(&["set", topic, name, value]);
    }

    /// Raises the number of partitions to this.
    pub fn grow(&self, topic: &str, partitions: usize) {
        self.ask(&["grow", topic, &partitions.to_string()]);
    }

    /// What each broker takes from this client id before it asks for a pause.
    pub fn set_quota(&self, client_id: &str, bytes_a_second: usize) {
        self.ask(&["quota", client_id, &bytes_a_second.to_string()]);
    }

    /// Each partition's leader and its number of in-sync replicas.
    fn describe(&self, topic: &str) -> Vec<(usize, usize)> {
        let parse = |line: &String| {
            line.split_once('\t')
                .map(|(a, b)| (a.parse().unwrap(), b.parse().unwrap()))
        };
        self.ask(&["describe", topic])
            .iter()
            .map(|line| parse(line).unwrap())
            .collect()
    }

    pub fn await_in_sync(&self, topic: &str, replicas: usize) {
        until_within(JVM_TIMEOUT, "in-sync replicas", || {
            self.describe(topic).iter().all(|each| each.1 == replicas)
        });
    }

    /// Hands every partition to one of two brokers, while the other keeps running.
    pub fn lead(&self, topic: &str, id: usize) {
        until_within(JVM_TIMEOUT, "a new leader", || {
            self.ask(&["prefer", topic, &format!("{id},{}", 3 - id)]);
            self.describe(topic).iter().all(|each| each.0 == id)
        });
    }

    /// All that is committed.
    pub fn records(&self, topic: &str) -> Vec<Record> {
        let parse = |line: &String| {
            let words: Vec<_> = line.splitn(4, '\t').collect();
            let [partition, java_partition] = [0, 1].map(|at| words[at].parse().unwrap());
            Record {
                partition,
                java_partition,
                key: words[2].into(),
                value: words[3].into(),
            }
        };
        self.ask(&["read", topic]).iter().map(parse).collect()
    }

    pub fn received(&self, topic: &str) -> Received {
        let mut received = Received::default();
        self.records(topic)
            .iter()
            .for_each(|record| received.add_line(&record.value));
        received
    }

    /// Records without a key.
    pub fn write(&self, topic: &str, values: &[&str]) {
        self.ask(&[&["write", topic], values].concat());
    }

    /// How many records lie past a consumer group's committed offsets.
    pub fn lag(&self, topic: &str, group: &str) -> i64 {
        self.ask(&["lag", topic, group])[0].parse().unwrap()
    }

    /// The record batches of a partition, as broker 1 stores them.
    pub fn stored(&self, topic: &str, partition: usize) -> Vec<u8> {
        fs::read(self.path(&format!("data-1/{topic}-{partition}/{:020}.log", 0))).unwrap()
    }
}

impl Drop for Kafka {
    fn drop(&mut self) {
        self.brokers.clear();
        let _ = self.janitor.wait();
    }
}

fn make_certificates(folder: &Path) {
    let leaf = "-CA ca.crt -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    for (name, extra) in [("ca", ""), ("stranger", ""), ("trusted", leaf)] {
        let args = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
             -subj /CN={name} -keyout {name}.key -out {name}.crt {extra}"
        );
        run(
            Command::new(tool("openssl"))
                .args(args.split_whitespace())
                .current_dir(folder),
            b"",
        )
        .ok();
    }
    let both = ["trusted.key", "trusted.crt"].map(|name| fs::read(folder.join(name)).unwrap());
    fs::write(folder.join("trusted.pem"), both.concat()).unwrap();
}
