//! Sources. Each finds its partitions and gives each a reader, which feeds chunks to the commit thread.

mod backlog;
pub mod config;
mod connections;
pub mod context;
mod datagram;
mod decoder;
pub mod feed;
mod file;
pub mod input;
pub mod listen;
pub mod modbus;
mod mqtt;
mod multicast;
mod paths;
mod poll_settings;
mod poller;
mod port_settings;
mod serial;
pub mod stats;
mod stream;
pub mod supervisor;
mod tcp;
mod tcp_client;
mod udp;
