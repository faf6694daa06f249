//! What is compared. The agent is first, as the others' CPU is given as a multiple of its own.

use std::process::Command;

use edge_tests::command::{edge_agent, run};

use crate::fleet::Fleet;
use crate::meter::Figures;
use crate::{agent, fluent_bit, nats, telegraf};

/// One round with a fresh process and an empty folder. It holds its input, ready to send.
pub type Round = Box<dyn Fn() -> Figures>;

pub struct Program {
    pub name: &'static str,
    /// `None` for the agent.
    peer_binary: Option<&'static str>,
    /// Keeps a slower program's round to about a minute at most.
    pub max_frames: usize,
    pub prepare: fn(&Fleet) -> Round,
    /// They do unlike work for their figures.
    pub work: &'static str,
}

pub const PROGRAMS: [Program; 6] = [
    Program {
        name: "edge-agent",
        peer_binary: None,
        max_frames: usize::MAX,
        prepare: agent::prepare,
        work: "takes checksummed frames, drops repeats, acks after fsync, sends JSON to Mosquitto",
    },
    Program {
        name: "Fluent Bit, forward",
        peer_binary: Some(fluent_bit::BINARY),
        max_frames: 2_000_000,
        prepare: fluent_bit::prepare_forward,
        work: "takes and sends MessagePack batches, keeps repeats, acks before fsync",
    },
    Program {
        name: "Fluent Bit, JSON",
        peer_binary: Some(fluent_bit::BINARY),
        max_frames: 2_000_000,
        prepare: fluent_bit::prepare_json,
        work: "takes JSON lines, keeps repeats, never acks, sends MessagePack batches",
    },
    Program {
        name: "NATS JetStream",
        peer_binary: Some(nats::BINARY),
        max_frames: 500_000,
        prepare: nats::prepare,
        work: "takes and sends a binary message a reading, drops repeats, acks before fsync",
    },
    Program {
        name: "Telegraf, memory",
        peer_binary: Some(telegraf::BINARY),
        max_frames: 500_000,
        prepare: |fleet| telegraf::prepare(fleet, "memory"),
        work: "takes the frames unchecked, keeps repeats, never acks, sends line protocol to Mosquitto",
    },
    Program {
        name: "Telegraf, disk",
        peer_binary: Some(telegraf::BINARY),
        max_frames: 20_000,
        prepare: |fleet| telegraf::prepare(fleet, "disk"),
        work: "the same, through its disk buffer",
    },
];

impl Program {
    /// `None` for a peer that is not on PATH.
    pub fn version(&self) -> Option<String> {
        let mut command = match self.peer_binary {
            None => edge_agent(),
            Some(binary) if is_on_path(binary) => Command::new(binary),
            Some(_) => return None,
        };
        let printed = run(command.arg("--version"), b"").ok().stdout;
        Some(printed.lines().next().unwrap_or_default().into())
    }
}

fn is_on_path(binary: &str) -> bool {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .any(|folder| folder.join(binary).is_file())
}
