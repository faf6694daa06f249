//! `edge-agent init`.

use std::fs::read_to_string;

use edge_tests::http_server::HttpServer;
use edge_tests::schema::Schema;
use edge_tests::{Agent, address, cli, device};

/// As the error for a missing one lists them.
fn choices(other_option: &str) -> Vec<String> {
    let error = cli(&["init", other_option, "file"], b"").exits(2).stderr;
    let (_, list) = error.split_once("[possible values: ").unwrap();
    let (list, _) = list.split_once(']').unwrap();
    list.split(", ").map(String::from).collect()
}

fn init(source: &str, backend: &str) -> String {
    cli(&["init", "--source", source, "--backend", backend], b"")
        .ok()
        .stdout
}

/// A key that is commented out has no space after its `#`.
fn with_every_option(config: &str) -> String {
    let lines = config.lines().map(|line| match line.strip_prefix('#') {
        Some(option) if !option.starts_with(' ') => option,
        _ => line,
    });
    Vec::from_iter(lines).join("\n")
}

#[test]
fn every_pair_passes_check_and_the_schema_as_it_is_and_with_every_option() {
    let schema = Schema::printed("config");
    let (sources, backends) = (choices("--backend"), choices("--source"));
    assert!(sources.len() >= 10 && backends.len() >= 10);
    for source in &sources {
        for backend in &backends {
            let agent = Agent::with_file_upstream();
            let assert_valid = |config: &str| {
                agent.write("config.toml", config);
                let outcome = agent.cli(&["check"]);
                assert_eq!(outcome.code, 0, "{source}, {backend}: {}", outcome.stderr);
                assert_eq!(schema.validate(config), Ok(()), "{source}, {backend}");
            };
            let config = init(source, backend);
            assert_valid(&config);
            let texts = config.split('"');
            for secret in
                texts.filter(|text| text.ends_with(".password") || text.ends_with(".token"))
            {
                agent.write(secret, "secret\n");
            }
            assert_valid(&with_every_option(&config));
        }
    }
}

#[test]
fn a_wrong_or_missing_kind_lists_the_choices() {
    cli(&["init"], b"").exits(2).says("modbus-rtu, lorawan");
    cli(&["init", "--source", "can", "--backend", "file"], b"")
        .exits(2)
        .says("modbus-rtu, lorawan");
    cli(&["init", "--source", "tcp", "--backend", "oracle"], b"")
        .exits(2)
        .says("influxdb, victoriametrics");
}

#[test]
fn a_kind_may_be_spelled_as_in_the_config_or_by_its_maker() {
    assert_eq!(
        init("tcp_client", "InfluxDB"),
        init("tcp-client", "influxdb")
    );
    assert_eq!(init("modbus", "PostgreSQL"), init("modbus-tcp", "postgres"));
}

#[test]
fn a_file_is_written_only_if_it_is_new() {
    let agent = Agent::with_file_upstream();
    let write = |source, name| {
        let path = agent.path(name);
        cli(
            &[
                "init",
                "--source",
                source,
                "--backend",
                "mqtt",
                "--output",
                path.to_str().unwrap(),
            ],
            b"",
        )
    };
    assert_eq!(
        write("tcp", "new.toml")
            .ok()
            .says("edge-agent check")
            .stdout,
        ""
    );
    write("udp", "new.toml")
        .exits(1)
        .says("new.toml: it exists already");
    assert_eq!(
        read_to_string(agent.path("new.toml")).unwrap(),
        init("tcp", "mqtt")
    );

    std::os::unix::fs::symlink("target.toml", agent.path("link.toml")).unwrap();
    write("tcp", "link.toml").exits(1).says("it exists already");
    assert!(!agent.path("target.toml").exists());
    write("tcp", "missing/new.toml")
        .exits(1)
        .says("cannot write");
}

#[test]
fn a_config_for_tcp_and_http_delivers_once_it_has_its_addresses() {
    let (server, mut agent) = (HttpServer::accepting(), Agent::with_file_upstream());
    let config = init("tcp", "http")
        .replace("#gateway_id", "gateway_id")
        .replace("#ack", "ack")
        .replace("/var/lib/edge-agent", "data")
        .replace("127.0.0.1:7070", &address(agent.port))
        .replace("127.0.0.1:8080", &address(server.port));
    agent.write("config.toml", config);
    agent.spawn(agent.command(&["run"]));
    agent.await_ready();
    let keys = device::series(3, 0..4);
    device::send(agent.port, &device::frames(&keys));
    server.expect(&keys);
    agent.stop();
}
