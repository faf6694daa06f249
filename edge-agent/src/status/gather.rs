//! Gathers the status from all that is running.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use edge_codec::JsonWriter;
use edge_state::{DeliveryState, DerivedKind, DropReason, Lane, StoreStats};

use super::problems;
use crate::registry::{Registry, Running, Sample};
use crate::rules::config::{RuleConfig, RuleKind};
use crate::rules::stats::RuleStats;
use crate::sources::config::describe;
use crate::status::report::{
    DeadLetters, Dedup, LastError, Lookup, Reloads, Rule, Source, Spool, Status, Upstream,
};

/// Rates are taken over this many samples.
const SAMPLES: usize = 4;
/// Its key among the costs, which no upstream has.
const FLASH: &str = "";

fn rounded(number: f64) -> f64 {
    (number * 1000.0).round() / 1000.0
}

fn last_error(error: Option<(String, Instant)>) -> Option<LastError> {
    error.map(|(message, when)| LastError {
        message,
        age_seconds: rounded(when.elapsed().as_secs_f64()),
    })
}

impl Registry {
    /// Notes the counters for later rates, and gives the status.
    pub fn sample(&self) -> Status {
        let status = self.status();
        let accepted = status
            .sources
            .iter()
            .map(|(name, source)| (name.clone(), source.accepted));
        let delivered = status
            .upstreams
            .iter()
            .map(|(name, upstream)| (name.clone(), upstream.delivered));
        let readings = accepted.chain(delivered).collect();
        let links = (status.upstreams.iter()).map(|(name, it)| (name.clone(), it.link.bytes));
        let counters = links.chain([(FLASH.into(), status.flash.bytes)]).collect();
        self.running().costs.note(counters, self.committer.uptime());
        let samples = &mut self.running().samples;
        samples.push_front(Sample {
            uptime: self.committer.uptime(),
            readings,
            losses: problems::losses(&status),
            held_bytes: status.spool.undelivered_bytes,
        });
        samples.truncate(SAMPLES);
        status
    }

    /// What is published on an upstream's `status_topic`.
    pub fn status_message(&self) -> Vec<u8> {
        let mut message = serde_json::to_value(self.status()).unwrap_or_default();
        message["online"] = true.into();
        message.to_string().into_bytes()
    }

    pub fn status(&self) -> Status {
        let (running, uptime, store_stats) = (
            self.running(),
            self.committer.uptime(),
            self.committer.store_stats(),
        );
        let earlier = running.samples.back().cloned().unwrap_or_default();
        let seconds = (uptime - earlier.uptime).as_secs_f64().max(0.001);
        let rate = |name: &str, count: u64| {
            rounded(
                count.saturating_sub(*earlier.readings.get(name).unwrap_or(&0)) as f64 / seconds,
            )
        };
        let held_back_reason = self.committer.held_back_reason().borrow().clone();
        let mut problems: Vec<String> = held_back_reason
            .iter()
            .map(|held_back_reason| format!("senders are held back: {held_back_reason}"))
            .collect();
        problems.extend(running.stopping.then(|| "the agent is stopping".into()));
        problems.extend(store_stats.keyed_state_is_full.then(|| {
            "the keyed state is full, so further devices have no cooldown or alarm".into()
        }));
        problems.extend(running.config_problems.iter().cloned());
        let waits = self.committer.delivery_state.is_waiting_for_clock();
        problems.extend(waits.then(|| {
            "the clock is not set, and readings with no time of their own wait for that".into()
        }));
        let crowded = store_stats
            .derived
            .iter()
            .filter(|(_, stats)| stats.lacks_room);
        problems.extend(crowded.map(|(name, _)| {
            format!("source {name} has no room to keep further devices, and sends each of their readings on")
        }));

        let mut sources = sources(&running, &rate);
        sources.extend(derived(&running, &store_stats, &rate));
        let upstreams = upstreams(&running, &self.committer.delivery_state, uptime, &rate);
        let growth = store_stats.held_bytes.saturating_sub(earlier.held_bytes) as f64 / seconds;
        let falling_behind = upstreams
            .values()
            .any(|upstream| upstream.backlog_age_seconds > 5.0);
        let room = store_stats
            .spool_max_bytes
            .saturating_sub(store_stats.held_bytes) as f64;
        let mut status = Status {
            gateway: self.gateway.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            config_hash: running.config_hash.clone(),
            uptime_seconds: rounded(uptime.as_secs_f64()),
            problems,
            sources,
            upstreams,
            rules: rules(&running),
            lookups: lookups(&running),
            spool: Spool {
                bytes: store_stats.spool_bytes,
                undelivered_bytes: store_stats.held_bytes,
                max_bytes: store_stats.spool_max_bytes,
                seconds_until_full: (growth > 0.0 && falling_behind)
                    .then(|| (room / growth).round()),
                blocked: held_back_reason.is_some(),
                over_budget: self.committer.is_over_budget(),
                checkpoint_age_seconds: rounded(
                    uptime
                        .saturating_sub(store_stats.checkpointed_at)
                        .as_secs_f64(),
                ),
                checkpoint_pending: store_stats.awaits_checkpoint,
            },
            flash: running.costs.of(FLASH, store_stats.flash_bytes, uptime),
            dedup: Dedup {
                devices: store_stats.devices,
                bytes: store_stats.dedup_bytes,
                horizon_seconds: rounded(store_stats.dedup_reach.as_secs_f64()),
            },
            dead_letters: DeadLetters {
                bytes: store_stats.dead_letter_bytes,
                evicted: store_stats.dead_letters_evicted,
            },
            reloads: Reloads {
                ok: running.reloads_ok,
                failed: running.reloads_failed,
                on_trial: running.is_on_trial,
                last_error: running.reload_error.clone(),
            },
        };
        let of_parts = problems::of_parts(&running, &status, &earlier);
        status.problems.extend(of_parts);
        status
    }
}

type Rate<'a> = &'a dyn Fn(&str, u64) -> f64;

fn sources(running: &Running, rate: Rate) -> BTreeMap<String, Source> {
    let mut sources = BTreeMap::new();
    for (name, (config, context)) in &running.sources {
        let (health, (partitions, watermark_ns)) =
            (context.stats.health(), context.stats.partitions());
        let (counts, paused) = (
            context.stats.counters.lock().counts.clone(),
            context.controls().paused,
        );
        let source = Source {
            r#type: config.kind.into(),
            address: config.input.address(),
            paused,
            partitions,
            accepted: counts.accepted,
            accepted_per_second: rate(name, counts.accepted),
            duplicates: counts.duplicates,
            ignored: counts.ignored,
            rejected: counts
                .rejected
                .iter()
                .map(|(fault, count)| (fault.label().into(), *count))
                .collect(),
            discarded: counts.discarded,
            lost_datagrams: health.lost_datagrams,
            skipped_polls: health.skipped_polls,
            unanswered_polls: health.unanswered_polls,
            watermark: watermark_ns.map(JsonWriter::time_text),
            watermark_ns,
            errors: health.errors,
            last_error: last_error(health.last_error),
            ..Source::default()
        };
        sources.insert(name.clone(), source);
    }
    sources
}

fn derived(running: &Running, store_stats: &StoreStats, rate: Rate) -> BTreeMap<String, Source> {
    let mut sources = BTreeMap::new();
    for (name, derived) in &running.derived {
        let stats = store_stats.derived.get(name).cloned().unwrap_or_default();
        let (kind, address) = describe(derived);
        let has_windows = matches!(derived.kind, DerivedKind::Aggregate { .. });
        let source = Source {
            r#type: kind.into(),
            address,
            accepted: stats.accepted,
            accepted_per_second: rate(name, stats.accepted),
            open_windows: has_windows.then_some(stats.open_windows),
            devices: Some(stats.devices),
            ..Source::default()
        };
        sources.insert(name.clone(), source);
    }
    sources
}

fn upstreams(
    running: &Running,
    delivery_state: &DeliveryState,
    uptime: Duration,
    rate: Rate,
) -> BTreeMap<String, Upstream> {
    let mut upstreams = BTreeMap::new();
    let mut alerts = delivery_state.accounts(Lane::Alerts, uptime);
    for (name, account) in delivery_state.accounts(Lane::Readings, uptime) {
        let alerts = alerts.remove(&name).unwrap_or_default();
        let dropped = |reason: DropReason| {
            (
                reason.label().into(),
                account.dropped.get(&reason).copied().unwrap_or(0),
            )
        };
        let mut upstream = Upstream {
            r#type: "removed".into(),
            delivered: account.delivered,
            delivered_per_second: rate(&name, account.delivered),
            dropped: DropReason::ALL.map(dropped).into(),
            backlog: account.backlog,
            backlog_age_seconds: rounded(account.backlog_age.as_secs_f64()),
            alerts_delivered: alerts.delivered,
            alerts_dropped: alerts.dropped.values().sum(),
            alerts_backlog: alerts.backlog,
            resent: account.resent,
            resends: account.resends,
            ..Upstream::default()
        };
        if let Some((config, forwarder)) = running.upstreams.get(&name) {
            let health = forwarder.health();
            upstream.link = running.costs.of(&name, health.link_bytes, uptime);
            (upstream.r#type, upstream.address) = (config.kind.into(), config.address.clone());
            (upstream.paused, upstream.connected) = (health.paused, health.connected);
            (upstream.sent_bytes, upstream.unheard_batches) =
                (health.sent_bytes, health.unheard_batches);
            (upstream.errors, upstream.last_error) =
                (health.failures, last_error(health.last_error));
        }
        if running.upstreams.contains_key(&name)
            || upstream.alerts_dropped + account.dropped.values().sum::<u64>() > 0
        {
            upstreams.insert(name, upstream);
        }
    }
    upstreams
}

fn rules(running: &Running) -> BTreeMap<String, Rule> {
    let rule = |config: &RuleConfig, stats: &RuleStats| {
        let raised = matches!(config.kind, RuleKind::Alarm { .. }).then(|| stats.raised());
        Rule {
            matches: stats.matches.load(Relaxed),
            alerts: stats.alerts.load(Relaxed),
            errors: stats.errors.load(Relaxed),
            raised: raised.as_ref().map(|raised| raised.count),
            raised_devices: raised.map(|raised| raised.devices.iter().cloned().collect()),
        }
    };
    running
        .rules
        .iter()
        .map(|(name, (config, stats))| (name.clone(), rule(config, stats)))
        .collect()
}

fn lookups(running: &Running) -> BTreeMap<String, Lookup> {
    let lookup = |lookup: &edge_sync::Lookup| {
        let edge_sync::LookupStats {
            cached,
            answers,
            errors,
            problem,
            ..
        } = lookup.stats();
        Lookup {
            entries: cached,
            answers,
            errors,
            problem,
        }
    };
    running
        .lookups
        .iter()
        .map(|(name, known)| (name.clone(), lookup(known)))
        .collect()
}
