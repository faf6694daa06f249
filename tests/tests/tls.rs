//! TLS in both directions, passwords, and secrets that stay secret.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use edge_tests::command::{Process, run, tool};
use edge_tests::device::{FRAME_SIZE, T0, frame, offer, send};
use edge_tests::{Agent, Broker, Consumer, TIMEOUT, Value, address, free_port, json, until};
use jiff::{SignedDuration, Timestamp};
use tempfile::TempDir;

/// A certificate authority.
struct Authority(TempDir);

impl Authority {
    fn new() -> Authority {
        let authority = Authority(TempDir::new().unwrap());
        let config = "[ca]\ndefault_ca=own\n[own]\ndatabase=index\nnew_certs_dir=.\nrand_serial=yes\nserial=serial\n\
                      default_md=sha256\nunique_subject=no\ncopy_extensions=copy\npolicy=any\n[any]\ncommonName=supplied\n";
        fs::write(authority.path("ca.conf"), config).unwrap();
        fs::write(authority.path("index"), "").unwrap();
        authority.request("ca", "-x509 -days 2 -out ca.pem");
        authority
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn openssl(&self, line: &str) {
        run(
            Command::new(tool("openssl"))
                .args(line.split(' '))
                .current_dir(self.0.path()),
            b"",
        )
        .ok();
    }

    fn request(&self, name: &str, more: &str) {
        let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        self.openssl(&format!(
            "req -new {key} -keyout {name}.key -subj /CN={name} {more}"
        ));
    }

    /// Gives the `tls` table of whoever holds the new certificate.
    fn issue_from(&self, name: &str, host: &str, start: Timestamp) -> Value {
        self.request(name, &format!("-out request -addext subjectAltName={host}"));
        let dates = format!("-days 2 -startdate {}", start.strftime("%y%m%d%H%M%SZ"));
        self.openssl(&format!(
            "ca -batch -notext -config ca.conf -cert ca.pem -keyfile ca.key -in request -out {name}.pem {dates}"
        ));
        let [ca, cert, key] = [
            "ca.pem".into(),
            format!("{name}.pem"),
            format!("{name}.key"),
        ]
        .map(|name| self.path(&name));
        json!({"ca_file": ca, "cert_file": cert, "key_file": key})
    }

    fn issue(&self, name: &str) -> Value {
        self.issue_from(
            name,
            "IP:127.0.0.1",
            Timestamp::now() - SignedDuration::from_hours(1),
        )
    }
}

fn file<'a>(tls: &'a Value, key: &str) -> &'a str {
    tls[key].as_str().unwrap()
}

/// A broker with a second listener that has these settings, and an agent that sends to it.
fn behind(scheme: &str, settings: &str) -> (Broker, Consumer, Agent) {
    let port = free_port();
    let broker = Broker::with(&format!("listener {port} 127.0.0.1\n{settings}"));
    let (consumer, mut agent) = (Consumer::new(&broker), Agent::new(port));
    agent.upstream()["url"] = format!("{scheme}://{}", address(port)).into();
    (broker, consumer, agent)
}

fn behind_tls(server: &Value, more: &str) -> (Broker, Consumer, Agent) {
    let [ca, cert, key] = ["ca_file", "cert_file", "key_file"].map(|key| file(server, key));
    let mut parts = behind(
        "mqtts",
        &format!("allow_anonymous true\ncafile {ca}\ncertfile {cert}\nkeyfile {key}\n{more}"),
    );
    parts.2.upstream()["tls"] = json!({"ca_file": ca});
    parts
}

#[track_caller]
fn start_and_be_refused(agent: &mut Agent) {
    agent.start();
    send(agent.port, &frame((1, T0)));
    until("two failures", || {
        agent.count("edge_upstream_errors_total", &[]) >= 2
    });
    assert_eq!(agent.count("edge_backlog_readings", &[]), 1);
}

#[test]
fn a_broker_that_demands_a_client_certificate_gets_one() {
    let authority = Authority::new();
    let (_broker, consumer, mut agent) =
        behind_tls(&authority.issue("broker"), "require_certificate true");
    start_and_be_refused(&mut agent);
    agent.upstream()["tls"] = authority.issue("gateway");
    agent.reload().ok();
    consumer.expect(&[(1, T0)]);
}

#[test]
fn a_broker_of_another_authority_gets_nothing_until_the_ca_file_is_renewed() {
    let (authority, other) = (Authority::new(), Authority::new());
    let (_broker, consumer, mut agent) = behind_tls(&authority.issue("broker"), "");
    agent.upstream()["tls"] = json!({"ca_file": other.path("ca.pem")});
    start_and_be_refused(&mut agent);
    agent.await_log("certificate");
    fs::copy(authority.path("ca.pem"), other.path("ca.pem")).unwrap();
    agent.reload().ok().says("upstream cloud changed");
    consumer.expect(&[(1, T0)]);
}

#[test]
fn a_certificate_for_another_name_is_refused() {
    let authority = Authority::new();
    let server = authority.issue_from("broker", "DNS:elsewhere.invalid", Timestamp::now());
    let (_broker, consumer, mut agent) = behind_tls(&server, "");
    start_and_be_refused(&mut agent);
    agent.await_log("not valid for name");
    assert_eq!(consumer.count(), 0);
}

#[test]
fn a_certificate_that_is_not_yet_valid_is_blamed_on_the_clock_and_works_once_it_is() {
    let authority = Authority::new();
    let valid_from = Timestamp::now() + SignedDuration::from_secs(15);
    let (_broker, consumer, mut agent) = behind_tls(
        &authority.issue_from("broker", "IP:127.0.0.1", valid_from),
        "",
    );
    start_and_be_refused(&mut agent);
    agent.await_log("set the clock");
    agent.cli(&["status"]).ok().says("clock");
    consumer.expect(&[(1, T0)]);
}

/// Sends one frame through OpenSSL's client, and tells whether it was acknowledged.
fn acknowledged(agent: &Agent, trusted: &Authority, identity: Option<&Value>, device: u64) -> bool {
    let mut command = Command::new(tool("openssl"));
    command.args([
        "s_client",
        "-quiet",
        "-verify_return_error",
        "-connect",
        &address(agent.port),
        "-CAfile",
    ]);
    command.arg(trusted.path("ca.pem"));
    command.args(identity.iter().flat_map(|tls| {
        [
            "-cert",
            file(tls, "cert_file"),
            "-key",
            file(tls, "key_file"),
        ]
    }));
    let acks = fs::File::create(agent.path("acks")).unwrap();
    let mut client = Process::spawn(
        command
            .stdin(Stdio::piped())
            .stdout(acks)
            .stderr(Stdio::null()),
    );
    // A client that was turned away may have exited already.
    let _ = client
        .0
        .stdin
        .take()
        .unwrap()
        .write_all(&frame((device, T0)));
    let has_ack = || {
        fs::read(agent.path("acks"))
            .unwrap()
            .ends_with(&(FRAME_SIZE as u64).to_be_bytes())
    };
    until("an ack or a refusal", || has_ack() || !client.is_running());
    has_ack()
}

#[test]
fn a_listener_with_a_ca_file_hears_only_its_own_devices() {
    let (authority, other, mut agent) = (
        Authority::new(),
        Authority::new(),
        Agent::with_file_upstream(),
    );
    agent.source()["tls"] = authority.issue("gateway");
    agent.start();
    assert!(!acknowledged(&agent, &authority, None, 1));
    assert!(!acknowledged(
        &agent,
        &authority,
        Some(&other.issue("device")),
        2
    ));
    assert_eq!(offer(agent.port, &frame((3, T0)), TIMEOUT), 0);
    assert!(acknowledged(
        &agent,
        &authority,
        Some(&authority.issue("device")),
        4
    ));
    agent.expect(&[(4, T0)]);
}

#[test]
fn a_listeners_renewed_certificate_is_picked_up_and_half_a_renewal_is_refused() {
    let (old, new, mut agent) = (
        Authority::new(),
        Authority::new(),
        Agent::with_file_upstream(),
    );
    agent.source()["tls"] = old.issue("gateway");
    agent.source()["tls"]["ca_file"].take();
    agent.start();
    new.issue("gateway");
    fs::copy(new.path("gateway.key"), old.path("gateway.key")).unwrap();
    let refusal = agent.reload().exits(78).says("key_file");
    let key = fs::read_to_string(new.path("gateway.key")).unwrap();
    assert!(!(refusal.stderr + &agent.log()).contains(key.lines().nth(1).unwrap()));
    assert!(acknowledged(&agent, &old, None, 1));
    fs::copy(new.path("gateway.pem"), old.path("gateway.pem")).unwrap();
    agent.reload().ok();
    assert!(acknowledged(&agent, &new, None, 2));
    agent.expect(&[(1, T0), (2, T0)]);
}

#[test]
fn a_password_comes_from_its_file_and_never_shows() {
    let folder = TempDir::new().unwrap();
    let users = folder.path().join("users");
    run(
        Command::new(tool("mosquitto_passwd"))
            .args(["-b", "-c"])
            .arg(&users)
            .args(["gw", "hunter-right"]),
        b"",
    )
    .ok();
    let (_broker, consumer, mut agent) =
        behind("mqtt", &format!("password_file {}", users.display()));
    agent.env.push(("EDGE_AGENT_LOG".into(), "debug".into()));
    agent.upstream()["username"] = "gw".into();
    agent.upstream()["password_file"] = "password".into();
    agent.write("password", "hunter-wrong\n");
    start_and_be_refused(&mut agent);
    agent.write("password", "hunter-right\r\n");
    agent.reload().ok();
    consumer.expect(&[(1, T0)]);
    let outputs =
        [&["status"][..], &["status", "--json"], &["check"]].map(|args| agent.cli(args).ok());
    let shown = format!("{outputs:?}{}{}", agent.log(), agent.metrics_page());
    assert!(!shown.contains("hunter"), "{shown}");
}

#[test]
fn a_password_put_in_the_config_by_mistake_is_refused_without_being_shown() {
    let mut agent = Agent::new(free_port());
    agent.start();
    let valid = agent.upstream().clone();
    for (key, value) in [
        ("password", "hunter2"),
        ("url", "mqtt://gw:hunter2@127.0.0.1:1"),
    ] {
        *agent.upstream() = valid.clone();
        agent.upstream()[key] = value.into();
        agent.reload().exits(78).says(key);
        // What a failed start prints goes to the journal too.
        let start = agent.cli(&["run"]).exits(78);
        let shown = format!("{}{}{}", agent.log(), agent.status(), start.stderr);
        assert!(!shown.contains("hunter2"), "{shown}");
    }
}
