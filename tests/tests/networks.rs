//! Names, addresses, servers and certificates as they are found in the field.

use std::io::{Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::process::Command;

use edge_tests::command::{run, tool};
use edge_tests::device::{T0, frame, send};
use edge_tests::{Agent, Broker, Consumer, TIMEOUT, Value, free_port, json, until, untimed};

const ERRORS: &str = "edge_upstream_errors_total";

/// Gives every name the addresses 127.0.0.2 to 127.0.0.5.
const RESOLVER: &str = r#"
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **list) {
    __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
    for (char address[] = "127.0.0.2"; address[8] <= '5'; address[8]++) {
        int error = real(address, service, hints, list);
        if (error) return error;
        while (*list) list = &(*list)->ai_next;
    }
    return 0;
}
"#;

#[test]
fn a_name_is_reached_although_its_other_addresses_refuse_or_stay_mute() {
    let port = free_port();
    let broker = Broker::with(&format!("listener {port} 127.0.0.4\nallow_anonymous true"));
    let (consumer, mut agent) = (Consumer::new(&broker), Agent::new(port));
    let library = agent.path("resolver.so");
    let mut compile = Command::new(tool("gcc"));
    run(
        compile
            .args(["-shared", "-fPIC", "-x", "c", "-", "-ldl", "-o"])
            .arg(&library),
        RESOLVER.as_bytes(),
    )
    .ok();
    agent
        .env
        .push(("LD_PRELOAD".into(), library.display().to_string()));
    agent.upstream()["url"] = format!("mqtt://localhost:{port}").into();
    let mut deliver = |device: u64, ack_timeout: &str| {
        agent.upstream()["ack_timeout"] = ack_timeout.into();
        agent.start();
        send(agent.port, &frame((device, T0)));
        agent.await_metric("edge_backlog_readings", &[], 0);
        let errors = agent.count(ERRORS, &[]);
        agent.stop();
        errors
    };
    // The order is random, so each case gets several starts.
    assert_eq!(
        [1, 2, 3, 4].map(|device| deliver(device, "30s")),
        [0; 4],
        "failed attempts"
    );
    let _mute = TcpListener::bind(("127.0.0.2", port)).unwrap();
    (5..8).for_each(|device| _ = deliver(device, "500ms"));
    consumer.expect(&Vec::from_iter((1..8).map(|device| (device, T0))));
}

#[test]
fn a_reply_over_udp_leaves_from_the_address_that_the_device_sent_to() {
    let mut agent = Agent::with_file_upstream();
    agent.write(
        "echo.toml",
        untimed::format(true) + "reply = [{ at = 12, size = 1 }]\n",
    );
    let listen = format!("0.0.0.0:{}", agent.port);
    *agent.source() =
        json!({"type": "udp", "listen": listen, "allow": "127.0.0.0/8", "format": "echo.toml"});
    agent.start();
    let device = UdpSocket::bind("127.0.0.1:0").unwrap();
    device.set_read_timeout(Some(TIMEOUT)).unwrap();
    let hosts = [7, 1, 9];
    for host in hosts {
        device
            .send_to(
                &untimed::frames([host]),
                format!("127.0.0.{host}:{}", agent.port),
            )
            .unwrap();
    }
    for _ in hosts {
        let mut reply = [0];
        let (_, from) = device.recv_from(&mut reply).unwrap();
        assert_eq!(from.ip().to_string(), format!("127.0.0.{}", reply[0]));
    }
    agent.expect_count(3);
}

#[test]
fn a_2xx_is_a_delivery_whether_its_body_stalls_or_is_cut_off() {
    let port = free_port();
    let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
    let server = std::thread::spawn(move || {
        let answers = [
            "202 Accepted\r\nContent-Length: 900\r\n\r\n{",
            "201 Created\r\n\r\nuntil the close",
        ];
        let answers = [answers[0], answers[1], answers[0]].map(|answer| {
            let (mut socket, mut request) = (listener.accept().unwrap().0, Vec::new());
            while !request.ends_with(b"}]}") {
                let mut byte = [0];
                socket.read_exact(&mut byte).unwrap();
                request.extend(byte);
            }
            write!(socket, "HTTP/1.1 {answer}").unwrap();
            socket
        });
        drop(answers);
    });
    let mut agent = Agent::with_upstream(Agent::http_upstream(port));
    agent.upstream()["ack_timeout"] = "10m".into();
    agent.start();
    for device in 1..=3 {
        send(agent.port, &frame((device, T0)));
        agent.await_metric("edge_readings_delivered_total", &[], device as usize);
    }
    server.join().unwrap();
    assert_eq!(agent.count(ERRORS, &[]), 0);
}

#[test]
fn a_broker_that_retains_nothing_still_gets_readings_the_status_and_the_will() {
    for protocol in ["5", "3.1.1"] {
        let broker = Broker::with("retain_available false");
        let (consumer, statuses) = (Consumer::new(&broker), Consumer::on(broker.port, "state"));
        let mut agent = Agent::new(broker.port);
        agent.upstream()["protocol"] = protocol.into();
        agent.upstream()["status_topic"] = "state".into();
        agent.start();
        send(agent.port, &frame((1, T0)));
        consumer.expect(&[(1, T0)]);
        let online = || {
            statuses
                .payloads()
                .pop()
                .map(|last| serde_json::from_slice::<Value>(&last).unwrap())
        };
        until("the status", || {
            online().is_some_and(|status| status["online"] == true)
        });
        agent.await_log("retain");
        agent.kill();
        until("the will", || {
            online().is_some_and(|status| status["online"] == false)
        });
    }
}

fn openssl(agent: &Agent, line: &str) {
    run(
        Command::new(tool("openssl"))
            .args(line.split_whitespace())
            .current_dir(agent.path("")),
        b"",
    )
    .ok();
}

/// Makes `NAME.pem` and `NAME.key`. Without `-CA` it is self-signed, and marked as an authority.
fn certify(agent: &Agent, name: &str, more: &str) {
    let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-384 -nodes";
    openssl(
        agent,
        &format!(
            "req -x509 {key} -days 2 -subj /CN={name} -keyout {name}.key -out {name}.pem {more}"
        ),
    );
}

/// Starts the agent towards a broker with the certificate `server.pem`, and gives it one reading.
fn start_towards_server(agent: &mut Agent) -> (Broker, Consumer) {
    let (port, server) = (free_port(), agent.path("server").display().to_string());
    let listener = format!("listener {port} 127.0.0.1\nallow_anonymous true");
    let broker = Broker::with(&format!(
        "{listener}\ncertfile {server}.pem\nkeyfile {server}.key"
    ));
    let consumer = Consumer::new(&broker);
    agent.upstream()["url"] = format!("mqtts://127.0.0.1:{port}").into();
    agent.start();
    send(agent.port, &frame((1, T0)));
    (broker, consumer)
}

#[test]
fn a_self_signed_certificate_without_names_is_trusted_once_a_bundle_holds_that_very_one() {
    let mut agent = Agent::new(0);
    let [twin, real] = [(); 2].map(|()| {
        certify(&agent, "server", "");
        std::fs::read(agent.path("server.pem")).unwrap()
    });
    agent.upstream()["tls"] = json!({"ca_file": agent.write("bundle.pem", &twin)});
    let (_broker, consumer) = start_towards_server(&mut agent);
    agent.await_problem(&["upstream cloud", "certificate"]);
    assert_eq!(consumer.count(), 0);
    agent.write("bundle.pem", [twin, real].concat());
    agent.reload().ok();
    consumer.expect(&[(1, T0)]);
}

#[test]
fn a_self_signed_certificate_for_another_address_is_refused_although_it_is_the_ca_file() {
    let mut agent = Agent::new(0);
    certify(&agent, "server", "-addext subjectAltName=IP:127.0.0.9");
    agent.upstream()["tls"] = json!({"ca_file": "server.pem"});
    let (_broker, consumer) = start_towards_server(&mut agent);
    agent.await_problem(&["upstream cloud", "certificate", "name"]);
    assert_eq!(consumer.count(), 0);
}

#[test]
fn a_home_made_certificate_that_has_only_a_common_name_is_refused_for_that_reason() {
    let mut agent = Agent::new(0);
    certify(&agent, "home", "");
    certify(
        &agent,
        "server",
        "-CA home.pem -CAkey home.key -addext basicConstraints=CA:FALSE",
    );
    agent.upstream()["tls"] = json!({"ca_file": "home.pem"});
    let (_broker, consumer) = start_towards_server(&mut agent);
    agent.await_problem(&["upstream cloud", "subjectAltName"]);
    assert_eq!(consumer.count(), 0);
}

#[test]
fn a_root_that_is_put_in_the_systems_folder_counts_from_the_next_reload() {
    let mut agent = Agent::new(0);
    ["public", "works"]
        .into_iter()
        .for_each(|name| certify(&agent, name, ""));
    let leaf = "-addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
    certify(
        &agent,
        "server",
        &format!("-CA works.pem -CAkey works.key {leaf}"),
    );
    std::fs::create_dir(agent.path("roots")).unwrap();
    for (variable, name) in [("SSL_CERT_FILE", "public.pem"), ("SSL_CERT_DIR", "roots")] {
        agent
            .env
            .push((variable.into(), agent.path(name).display().to_string()));
    }
    let (_broker, consumer) = start_towards_server(&mut agent);
    agent.await_problem(&["upstream cloud", "certificate"]);
    std::fs::rename(agent.path("works.pem"), agent.path("roots/works.pem")).unwrap();
    openssl(&agent, "rehash roots");
    agent.reload().ok();
    consumer.expect(&[(1, T0)]);
}
