//! `simulate`: plays a fleet over TCP, and reports what it sent.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use edge_sync::{Backoff, Retry};
use serde::Serialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::fleet::Share;
use crate::cli::{FrameKind, SimulateArgs};

const WRITE_BYTES: usize = 64 << 10;
const MAX_UNACKNOWLEDGED_BYTES: usize = 4 << 20;
const MAX_LATENCIES: usize = 2_000_000;
/// A source with `ack = false` never answers.
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default, Serialize)]
pub struct Sent {
    pub readings: u64,
    pub repeats: u64,
    reconnects: u64,
    seconds: f64,
    ack_ms_p50: Option<f64>,
    ack_ms_p99: Option<f64>,
    ack_ms_max: Option<f64>,
}

pub async fn run(args: SimulateArgs) -> Result<()> {
    crate::process::descriptors::raise_limit();
    Ok(writeln!(
        std::io::stdout(),
        "{}",
        serde_json::to_string(&play(args).await?)?
    )?)
}

pub async fn play(mut args: SimulateArgs) -> Result<Sent> {
    ensure!(
        args.frames != FrameKind::C37118 || args.devices <= u16::MAX.into(),
        "C37.118 has ids for 65,535 devices"
    );
    args.connections = args.connections.min(args.devices);
    let start = args
        .start
        .unwrap_or((edge_sync::now_ns() / 1_000_000_000) as u32);
    let (args, interrupted, mut senders) =
        (Arc::new(args), watch::Sender::new(false), JoinSet::new());
    let mut sockets = Vec::new();
    for _ in 0..args.connections {
        sockets.push(
            edge_sync::dial(&args.to)
                .await
                .with_context(|| format!("cannot connect to {}", args.to))?,
        );
    }
    let began = Instant::now();
    for (connection, socket) in (0..).zip(sockets) {
        let share = Share::new(&args, start, connection);
        let (unacknowledged, writes, latencies) = Default::default();
        let sender = Sender {
            args: args.clone(),
            share,
            began,
            unacknowledged,
            writes,
            latencies,
            reconnects: 0,
        };
        senders.spawn(sender.run(socket, interrupted.subscribe()));
    }
    let (mut sent, mut latencies) = (Sent::default(), Vec::new());
    loop {
        let sender = tokio::select! {
            ended = senders.join_next() => if let Some(ended) = ended { ended?? } else { break },
            _ = tokio::signal::ctrl_c() => {
                interrupted.send_replace(true);
                continue;
            }
        };
        sent.readings += sender.share.readings;
        sent.repeats += sender.share.repeats;
        sent.reconnects += sender.reconnects;
        latencies.extend(sender.latencies);
    }
    latencies.sort_unstable();
    let percentile = |percent: usize| {
        latencies
            .get(latencies.len() * percent / 100)
            .map(|us: &u32| f64::from(*us) / 1000.0)
    };
    Ok(Sent {
        seconds: began.elapsed().as_secs_f64(),
        ack_ms_p50: percentile(50),
        ack_ms_p99: percentile(99),
        ack_ms_max: latencies.last().map(|us| f64::from(*us) / 1000.0),
        ..sent
    })
}

struct Sender {
    args: Arc<SimulateArgs>,
    share: Share,
    began: Instant,
    /// Without acks: what is not yet written.
    unacknowledged: VecDeque<u8>,
    /// Where each write ends in this connection's stream, and when it was due.
    writes: VecDeque<(u64, Instant)>,
    latencies: Vec<u32>,
    reconnects: u64,
}

impl Sender {
    async fn run(
        mut self,
        socket: TcpStream,
        mut interrupted: watch::Receiver<bool>,
    ) -> Result<Sender> {
        let mut backoff = Backoff::new(Retry {
            min: Duration::from_millis(50),
            max: Duration::from_secs(1),
        });
        let work = async {
            let mut socket = Ok(socket);
            loop {
                let Err(error) = async { self.converse(socket?).await }.await else {
                    return Ok(());
                };
                ensure!(self.args.ack, "{}: {error}", self.args.to);
                tracing::warn!("{}: {error}; reconnecting", self.args.to);
                self.reconnects += 1;
                sleep(backoff.next_delay()).await;
                socket = edge_sync::dial(&self.args.to).await;
            }
        };
        tokio::select! {
            outcome = work => outcome?,
            _ = interrupted.changed() => {}
        }
        Ok(self)
    }

    async fn converse(&mut self, mut socket: TcpStream) -> std::io::Result<()> {
        let (mut input, mut output) = socket.split();
        let (mut acknowledged, mut written, mut acks, mut frames) =
            (0u64, 0u64, Vec::new(), Vec::new());
        self.writes.clear();
        loop {
            let now = Instant::now();
            let due = |share: &Share| {
                share
                    .due_us()
                    .map(|us| self.began + Duration::from_micros(us))
            };
            let unwritten = self.unacknowledged.len() - (written - acknowledged) as usize;
            let has_room = unwritten == 0 && self.unacknowledged.len() < MAX_UNACKNOWLEDGED_BYTES;
            while has_room
                && frames.len() < WRITE_BYTES
                && due(&self.share).is_some_and(|due| due <= now)
            {
                self.share.emit(&mut frames);
            }
            if !frames.is_empty() {
                self.unacknowledged.extend(&frames);
                self.writes
                    .push_back((acknowledged + self.unacknowledged.len() as u64, now));
                frames.clear();
            }
            let next_due = due(&self.share);
            if next_due.is_none() && self.unacknowledged.is_empty() {
                // Closing with acks unread would reset the connection, and discard what is still on its way.
                output.shutdown().await?;
                return tokio::io::copy(&mut input, &mut tokio::io::sink())
                    .await
                    .map(drop);
            }
            let ((front, back), skip) = (
                self.unacknowledged.as_slices(),
                (written - acknowledged) as usize,
            );
            let next = if skip < front.len() {
                &front[skip..]
            } else {
                &back[skip - front.len()..]
            };
            tokio::select! {
                count = output.write(next), if !next.is_empty() => written += count? as u64,
                count = input.read_buf(&mut acks) => if count? == 0 { return Err(std::io::Error::other("closed by the agent")) },
                () = sleep_until(next_due.unwrap_or(now)), if next_due.is_some() && has_room && next.is_empty() => {}
                () = sleep(TIMEOUT), if self.args.ack => tracing::warn!("no ack for {TIMEOUT:?}: is the spool full, or ack = false?"),
            }
            let latest = acks
                .as_chunks()
                .0
                .last()
                .map_or(acknowledged, |ack| u64::from_be_bytes(*ack));
            acks.drain(..acks.len() / 8 * 8);
            let done = if self.args.ack {
                latest.clamp(acknowledged, written)
            } else {
                written
            };
            self.unacknowledged.drain(..(done - acknowledged) as usize);
            acknowledged = done;
            while let Some((_, sent)) = self.writes.pop_front_if(|(end, _)| *end <= done) {
                if self.args.ack
                    && self.latencies.len() < MAX_LATENCIES / self.args.connections as usize
                {
                    self.latencies
                        .push(u32::try_from(sent.elapsed().as_micros()).unwrap_or(u32::MAX));
                }
            }
        }
    }
}
