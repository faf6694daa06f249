//! The agent's state at one moment: what `status --json` prints and the metrics are made from.

use std::collections::BTreeMap;
use std::time::Instant;

use edge_codec::JsonWriter;
use edge_state::DropReason;
use serde::{Deserialize, Serialize};

use crate::board::{Board, Sample};

/// Rates are taken over this many samples.
const SAMPLES: usize = 4;

#[derive(Serialize, Deserialize)]
pub struct Status {
    pub gateway: String,
    pub version: String,
    pub uptime_seconds: f64,
    /// Why data is not flowing. Empty if it is.
    pub problems: Vec<String>,
    pub sources: BTreeMap<String, Source>,
    pub upstreams: BTreeMap<String, Upstream>,
    pub spool: Spool,
    pub dedup: Dedup,
    pub dead_letters: DeadLetters,
    pub reloads: Reloads,
}

#[derive(Serialize, Deserialize)]
pub struct Source {
    pub r#type: String,
    pub address: String,
    pub paused: bool,
    pub partitions: usize,
    pub accepted: u64,
    pub accepted_per_second: f64,
    pub duplicates: u64,
    pub ignored: u64,
    pub rejected: BTreeMap<String, u64>,
    pub discarded: u64,
    pub lost_datagrams: u64,
    pub watermark: Option<String>,
    #[serde(skip)]
    pub watermark_ns: Option<i64>,
    pub errors: u64,
    pub last_error: Option<LastError>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Upstream {
    /// `removed` for one that only has dropped readings left to show.
    pub r#type: String,
    pub address: String,
    pub paused: bool,
    pub connected: bool,
    pub delivered: u64,
    pub delivered_per_second: f64,
    pub dropped: BTreeMap<String, u64>,
    pub backlog: u64,
    pub backlog_age_seconds: f64,
    pub sent_bytes: u64,
    pub unheard_batches: u64,
    pub errors: u64,
    pub last_error: Option<LastError>,
}

#[derive(Serialize, Deserialize)]
pub struct LastError {
    pub message: String,
    pub age_seconds: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Spool {
    pub bytes: u64,
    pub undelivered_bytes: u64,
    pub max_bytes: u64,
    /// `None` unless the undelivered part is growing.
    pub seconds_until_full: Option<f64>,
    pub blocked: bool,
    pub checkpoint_age_seconds: f64,
    pub checkpoint_pending: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Dedup {
    pub devices: usize,
    pub bytes: u64,
    pub horizon_seconds: f64,
}

#[derive(Serialize, Deserialize)]
pub struct DeadLetters {
    pub bytes: u64,
    pub evicted: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Reloads {
    pub ok: u64,
    pub failed: u64,
    pub last_error: Option<String>,
}

fn rounded(number: f64) -> f64 {
    (number * 1000.0).round() / 1000.0
}

fn last_error(error: Option<(String, Instant)>) -> Option<LastError> {
    error.map(|(message, when)| LastError { message, age_seconds: rounded(when.elapsed().as_secs_f64()) })
}

impl Board {
    /// Notes the counters for later rates, and gives the status.
    pub fn sample(&self) -> Status {
        let status = self.status();
        let accepted = status.sources.iter().map(|(name, source)| (name.clone(), source.accepted));
        let delivered = status.upstreams.iter().map(|(name, upstream)| (name.clone(), upstream.delivered));
        let readings = accepted.chain(delivered).collect();
        let samples = &mut self.running().samples;
        samples.push_front(Sample {
            uptime: self.committer.uptime(),
            readings,
            held_bytes: status.spool.undelivered_bytes,
        });
        samples.truncate(SAMPLES);
        status
    }

    pub fn status(&self) -> Status {
        let (running, uptime, vitals) = (self.running(), self.committer.uptime(), self.committer.vitals());
        let earlier = running.samples.back().cloned().unwrap_or_default();
        let seconds = (uptime - earlier.uptime).as_secs_f64().max(0.001);
        let rate = |name: &str, count: u64| {
            rounded(count.saturating_sub(*earlier.readings.get(name).unwrap_or(&0)) as f64 / seconds)
        };
        let obstacle = self.committer.obstacle().borrow().clone();
        let mut problems: Vec<String> =
            obstacle.iter().map(|obstacle| format!("senders are held back: {obstacle}")).collect();
        problems.extend(running.stopping.then(|| "the agent is stopping".into()));

        let mut sources = BTreeMap::new();
        for (name, (config, context)) in &running.sources {
            let (figures, (partitions, watermark_ns)) = (context.stats.figures(), context.stats.partitions());
            let (counts, paused) = (figures.counts, context.orders().paused);
            match &figures.last_error {
                _ if paused => problems.push(format!("source {name} is paused")),
                Some((error, _)) if partitions == 0 && config.kind != "tcp" => {
                    problems.push(format!("source {name}: {error}"))
                }
                _ if counts.accepted + counts.duplicates == 0 && !counts.rejected.is_empty() => {
                    problems.push(format!(
                        "source {name} has only rejected what it got: see `edge-agent dead-letters list`"
                    ));
                }
                _ => {}
            }
            let source = Source {
                r#type: config.kind.into(),
                address: config.address.clone(),
                paused,
                partitions,
                accepted: counts.accepted,
                accepted_per_second: rate(name, counts.accepted),
                duplicates: counts.duplicates,
                ignored: counts.ignored,
                rejected: counts.rejected.iter().map(|(fault, count)| (fault.label().into(), *count)).collect(),
                discarded: counts.discarded,
                lost_datagrams: figures.lost_datagrams,
                watermark: watermark_ns.map(JsonWriter::time_text),
                watermark_ns,
                errors: figures.errors,
                last_error: last_error(figures.last_error),
            };
            sources.insert(name.clone(), source);
        }

        let mut upstreams = BTreeMap::new();
        for (name, account) in self.committer.ledger.accounts(uptime) {
            let dropped =
                |reason: DropReason| (reason.label().into(), account.dropped.get(&reason).copied().unwrap_or(0));
            let mut upstream = Upstream {
                r#type: "removed".into(),
                delivered: account.delivered,
                delivered_per_second: rate(&name, account.delivered),
                dropped: DropReason::ALL.map(dropped).into(),
                backlog: account.backlog,
                backlog_age_seconds: rounded(account.backlog_age.as_secs_f64()),
                ..Upstream::default()
            };
            if let Some((config, forwarder)) = running.upstreams.get(&name) {
                let health = forwarder.health();
                match &health.last_error {
                    _ if health.paused => problems.push(format!("upstream {name} is paused")),
                    Some((error, _)) if health.failing && (!health.connected || account.backlog > 0) => {
                        problems.push(format!("upstream {name}: {error}"));
                    }
                    None if !health.connected => problems.push(format!("upstream {name} is connecting")),
                    _ => {}
                }
                (upstream.r#type, upstream.address) = (config.kind.into(), config.address.clone());
                (upstream.paused, upstream.connected) = (health.paused, health.connected);
                (upstream.sent_bytes, upstream.unheard_batches) = (health.sent_bytes, health.unheard_batches);
                (upstream.errors, upstream.last_error) = (health.failures, last_error(health.last_error));
            }
            upstreams.insert(name, upstream);
        }

        let growth = vitals.held_bytes.saturating_sub(earlier.held_bytes) as f64 / seconds;
        let falling_behind = upstreams.values().any(|upstream| upstream.backlog_age_seconds > 5.0);
        let room = vitals.spool_max_bytes.saturating_sub(vitals.held_bytes) as f64;
        Status {
            gateway: self.gateway.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            uptime_seconds: rounded(uptime.as_secs_f64()),
            problems,
            sources,
            upstreams,
            spool: Spool {
                bytes: vitals.spool_bytes,
                undelivered_bytes: vitals.held_bytes,
                max_bytes: vitals.spool_max_bytes,
                seconds_until_full: (growth > 0.0 && falling_behind).then(|| (room / growth).round()),
                blocked: obstacle.is_some(),
                checkpoint_age_seconds: rounded(uptime.saturating_sub(vitals.checkpointed_at).as_secs_f64()),
                checkpoint_pending: vitals.awaits_checkpoint,
            },
            dedup: Dedup {
                devices: vitals.devices,
                bytes: vitals.dedup_bytes,
                horizon_seconds: rounded(vitals.dedup_reach.as_secs_f64()),
            },
            dead_letters: DeadLetters { bytes: vitals.dead_letter_bytes, evicted: vitals.dead_letters_evicted },
            reloads: Reloads {
                ok: running.reloads_ok,
                failed: running.reloads_failed,
                last_error: running.reload_error.clone(),
            },
        }
    }
}
