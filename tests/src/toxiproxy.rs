//! A real Toxiproxy server with one proxy, in front of any TCP server on loopback.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::command::Process;
use crate::ports::{address, free_port, listening};
use crate::wait::{TIMEOUT, until};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Toward {
    Server,
    Client,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Toxic {
    Latency {
        ms: u32,
        jitter_ms: u32,
    },
    Bandwidth {
        kb_a_second: u32,
    },
    /// Cuts the stream into pieces of about this size.
    Slicer {
        bytes: u32,
    },
    /// Resets a connection as soon as it carries data.
    ResetPeer,
    /// Discards all data and leaves the connection open.
    Timeout,
    /// Closes each connection after this much.
    LimitData {
        bytes: u32,
    },
    SlowClose {
        ms: u32,
    },
}

impl Toxic {
    fn request(self, toward: Toward) -> Value {
        let (kind, attributes) = match self {
            Toxic::Latency { ms, jitter_ms } => {
                ("latency", json!({"latency": ms, "jitter": jitter_ms}))
            }
            Toxic::Bandwidth { kb_a_second } => ("bandwidth", json!({"rate": kb_a_second})),
            Toxic::Slicer { bytes } => (
                "slicer",
                json!({"average_size": bytes, "size_variation": bytes / 3, "delay": 10}),
            ),
            Toxic::ResetPeer => ("reset_peer", json!({"timeout": 0})),
            Toxic::Timeout => ("timeout", json!({"timeout": 0})),
            Toxic::LimitData { bytes } => ("limit_data", json!({"bytes": bytes})),
            Toxic::SlowClose { ms } => ("slow_close", json!({"delay": ms})),
        };
        let stream = if toward == Toward::Server {
            "upstream"
        } else {
            "downstream"
        };
        json!({"name": format!("{kind}-{}", fastrand::u64(..)), "type": kind, "stream": stream, "attributes": attributes})
    }
}

pub struct Toxiproxy {
    /// Where clients connect.
    pub port: u16,
    server_port: u16,
    api_port: u16,
    lasting: Option<Toxic>,
    _process: Process,
}

impl Toxiproxy {
    pub fn before(server_port: u16) -> Toxiproxy {
        Toxiproxy::start(server_port, None)
    }

    /// Toxiproxy turns a half-close into a full one. This delays it, so that a device's last ack gets back.
    pub fn before_source(server_port: u16) -> Toxiproxy {
        Toxiproxy::start(server_port, Some(Toxic::SlowClose { ms: 700 }))
    }

    fn start(server_port: u16, lasting: Option<Toxic>) -> Toxiproxy {
        let program = std::env::var_os("TOXIPROXY_SERVER")
            .map(PathBuf::from)
            .filter(|path| path.is_file());
        let mut command =
            Command::new(program.expect("TOXIPROXY_SERVER names no file: use tests/run"));
        let api_port = free_port();
        command.args([
            "-host",
            "127.0.0.1",
            "-seed",
            "1",
            "-port",
            &api_port.to_string(),
        ]);
        let _process = Process::spawn(command.stdout(Stdio::null()).stderr(Stdio::null()));
        until("Toxiproxy to listen", || listening(api_port));
        let proxy = Toxiproxy {
            port: free_port(),
            server_port,
            api_port,
            lasting,
            _process,
        };
        proxy.up();
        proxy
    }

    /// Applies to open connections and to later ones.
    pub fn add(&self, toxic: Toxic, toward: Toward) {
        self.call("POST", "/proxies/link/toxics", &toxic.request(toward));
    }

    pub fn add_both_ways(&self, toxic: Toxic) {
        self.add(toxic, Toward::Server);
        self.add(toxic, Toward::Client);
    }

    /// Closes all connections, refuses new ones and forgets the toxics.
    pub fn down(&self) {
        self.call("DELETE", "/proxies/link", &json!({}));
    }

    /// Undoes `down`.
    pub fn up(&self) {
        let proxy = json!({"name": "link", "listen": address(self.port), "upstream": address(self.server_port)});
        self.call("POST", "/proxies", &proxy);
        self.lasting
            .into_iter()
            .for_each(|toxic| self.add(toxic, Toward::Server));
    }

    /// Ends the toxics with the open connections: taking one off a live connection can cut bytes out of its middle.
    pub fn heal(&self) {
        self.down();
        self.up();
    }

    fn call(&self, method: &str, path: &str, body: &Value) {
        let (body, mut reply) = (body.to_string(), String::new());
        let mut api = TcpStream::connect(address(self.api_port)).expect("Toxiproxy's API");
        api.set_read_timeout(Some(TIMEOUT)).unwrap();
        let request = format!(
            "{method} {path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        api.write_all(request.as_bytes())
            .and_then(|()| api.read_to_string(&mut reply))
            .expect("Toxiproxy's reply");
        assert!(
            reply.starts_with("HTTP/1.0 20"),
            "{method} {path} {body}: {reply}"
        );
    }
}
