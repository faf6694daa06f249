//! Drives the real binary from outside, against real servers on loopback.
//!
//! ```no_run
//! use edge_tests::{Agent, Broker, Consumer, device};
//!
//! let broker = Broker::new();
//! let consumer = Consumer::new(&broker);
//! let mut agent = Agent::new(broker.port);
//! agent.config["upstreams"]["cloud"]["compression"] = "zstd".into();
//! agent.start();
//! let keys = device::series(10, 0..5);
//! device::send(agent.port, &device::frames(&keys));
//! consumer.expect(&keys);
//! ```

pub mod agent;
pub mod broker;
pub mod certificate;
pub mod checker;
pub mod clock;
pub mod command;
pub mod consumer;
pub mod device;
pub mod flink;
pub mod http_client;
pub mod http_server;
pub mod influxdb;
pub mod kafka;
pub mod libmodbus;
pub mod link;
pub mod loop_disk;
pub mod manual;
pub mod objects;
pub mod outcomes;
pub mod ports;
pub mod postgres;
pub mod pty;
pub mod schema;
pub mod scripted_broker;
pub mod scripted_bus;
pub mod subscriber;
pub mod toxiproxy;
pub mod untimed;
pub mod wait;
pub mod walkthrough;

pub use serde_json::{Value, json};

pub use crate::agent::Agent;
pub use crate::broker::Broker;
pub use crate::checker::{Key, Received};
pub use crate::command::{Outcome, cli};
pub use crate::consumer::Consumer;
pub use crate::link::Link;
pub use crate::ports::{address, free_port, listening};
pub use crate::wait::{TIMEOUT, until, until_within};
