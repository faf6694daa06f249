//! Fluent Bit: MessagePack or JSON in, files with full sync, and `forward` out with acks.

use std::io::Write;

use edge_tests::free_port;

use crate::fleet::{self, Fleet, Frame, Reading};
use crate::forward_sink::ForwardSink;
use crate::meter::{Usage, await_count};
use crate::programs::Round;
use crate::senders::{Batch, connect, in_parallel, send_acknowledged, send_unacknowledged};
use crate::server::Server;

pub const BINARY: &str = "fluent-bit";
/// Larger batches trade its memory for its CPU.
const ENTRIES_A_BATCH: usize = 1000;
/// One byte, which each ack repeats and has nowhere else.
const CHUNK_ID: u8 = b'#';

pub fn prepare_forward(fleet: &Fleet) -> Round {
    let batches =
        |frames: &Vec<Frame>| frames.chunks(ENTRIES_A_BATCH).map(packed_forward).collect();
    let inputs: Vec<Vec<Batch>> = fleet.connections.iter().map(batches).collect();
    prepare(fleet, "forward", move |port| {
        in_parallel(&inputs, |batches| {
            send_acknowledged(&connect(port), batches, CHUNK_ID)
        });
    })
}

pub fn prepare_json(fleet: &Fleet) -> Round {
    let inputs = fleet.encode(|bytes, reading| {
        let (id, time, [a, b, c]) = (reading.device, reading.time_ms, reading.values);
        // The id is text, as in the agent's JSON, since many parsers round 64-bit numbers.
        writeln!(
            bytes,
            r#"{{"id":"{id}","ts":{time},"v":[{a:.2},{b:.2},{c:.2}]}}"#
        )
        .unwrap();
    });
    prepare(fleet, "tcp", move |port| send_unacknowledged(port, &inputs))
}

/// What `send` gives is kept until all has arrived.
fn prepare<Kept>(
    fleet: &Fleet,
    input: &'static str,
    send: impl Fn(u16) -> Kept + 'static,
) -> Round {
    let (frames, distinct) = (fleet.frame_count(), fleet.distinct().count());
    Box::new(move || {
        let (sink, port) = (ForwardSink::start(), free_port());
        let server = Server::start(BINARY, &config(input, port, sink.port), port);
        let usage = Usage::during(server.pid(), || {
            let _kept = send(port);
            await_count(frames, || sink.delivery().readings);
        });
        sink.delivery().expect_at_least(frames);
        usage.figures(distinct, sink.delivery())
    })
}

/// `["r", entries as binary, {"chunk": CHUNK_ID}]`
fn packed_forward(frames: &[Frame]) -> Batch {
    let entries = fleet::encode(frames, append_entry);
    let size = (entries.len() as u32).to_be_bytes();
    let parts: [&[u8]; 5] = [
        b"\x93\xa1r\xc6",
        &size,
        &entries,
        b"\x81\xa5chunk\xa1",
        &[CHUNK_ID],
    ];
    Batch {
        bytes: parts.concat(),
        acks: 1,
    }
}

/// `[seconds, {"id": device, "ts": milliseconds, "v": values}]`
fn append_entry(bytes: &mut Vec<u8>, reading: Reading) {
    let mut put = |prefix: &[u8], number: &[u8]| {
        bytes.extend_from_slice(prefix);
        bytes.extend_from_slice(number);
    };
    put(
        b"\x92\xce",
        &((reading.time_ms / 1000) as u32).to_be_bytes(),
    );
    put(b"\x83\xa2id\xcf", &reading.device.to_be_bytes());
    put(b"\xa2ts\xcf", &reading.time_ms.to_be_bytes());
    put(b"\xa1v\x93", &[]);
    for value in &reading.values {
        put(b"\xca", &value.to_be_bytes());
    }
}

fn config(input: &str, port: u16, sink_port: u16) -> String {
    format!(
        "\
[SERVICE]
    storage.path data
    storage.sync full
    flush 0.2
    log_level warn
[INPUT]
    name {input}
    storage.type filesystem
    listen 127.0.0.1
    port {port}
[OUTPUT]
    name forward
    match *
    require_ack_response on
    retry_limit no_limits
    host 127.0.0.1
    port {sink_port}
"
    )
}
