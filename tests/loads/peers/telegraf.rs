//! Telegraf: native frames in through its binary parser, and line protocol out through Mosquitto at QoS 1.

use std::io::BufRead;

use edge_tests::{Broker, free_port};

use crate::fleet::Fleet;
use crate::meter::{Delivery, Usage, await_count};
use crate::programs::Round;
use crate::senders::send_unacknowledged;
use crate::server::Server;
use crate::subscription::Subscription;

pub const BINARY: &str = "telegraf";
const BYTES_A_LINE: usize = 120;

/// `buffer` is its `buffer_strategy`.
pub fn prepare(fleet: &Fleet, buffer: &'static str) -> Round {
    let inputs = fleet.native_frames();
    let (frames, distinct) = (fleet.frame_count(), fleet.distinct().count());
    Box::new(move || {
        let (broker, port) = (Broker::new(), free_port());
        let subscription = Subscription::new(&broker, frames * BYTES_A_LINE);
        let server = Server::start(BINARY, &config(port, broker.port, buffer, frames), port);
        let mut delivery = Delivery::default();
        let usage = Usage::during(server.pid(), || {
            let _connections = send_unacknowledged(port, &inputs);
            await_count(frames, || {
                for message in subscription.fresh() {
                    delivery.add(count_lines(&message.payload), message.size, message.arrival);
                }
                delivery.readings
            });
        });
        delivery.expect_at_least(frames);
        usage.figures(distinct, delivery)
    })
}

fn count_lines(mut text: &[u8]) -> usize {
    let mut lines = 0;
    while text.skip_until(b'\n').unwrap() > 0 {
        lines += 1;
    }
    lines
}

fn config(port: u16, broker_port: u16, buffer: &str, frames: usize) -> String {
    format!(
        r#"
[agent]
flush_interval = "200ms"
metric_batch_size = 1000
# A full buffer drops readings and holds no sender back, so all must fit.
metric_buffer_limit = {frames}
buffer_strategy = "{buffer}"
buffer_directory = "."
omit_hostname = true
skip_processors_after_aggregators = true

[[inputs.socket_listener]]
service_address = "tcp://127.0.0.1:{port}"
data_format = "binary"
endianness = "be"
splitting_strategy = "variable length"
splitting_length_field = {{ offset = 2, bytes = 2, endianness = "be", header_length = 4 }}

[[inputs.socket_listener.binary]]
metric_name = "r"
entries = [
  {{ omit = true, bits = 8 }},
  {{ assignment = "tag", name = "id", type = "uint64" }},
  {{ assignment = "time", type = "unix_ms" }},
  {{ name = "a", type = "float32" }},
  {{ name = "b", type = "float32" }},
  {{ name = "c", type = "float32" }},
]

[[outputs.mqtt]]
servers = ["127.0.0.1:{broker_port}"]
topic = "edge/telegraf/readings"
data_format = "influx"
layout = "batch"
qos = 1
"#
    )
}
