//! The running agent: its start, the loop that takes signals and commands, and its stop.

use std::time::Duration;

use anyhow::{Context, Result};
use edge_state::{Folder, Store};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{info, warn};

use super::clock::ClockWatch;
use super::configs::Configs;
use super::first_config::FirstConfig;
use super::systemd;
use super::wiring::Wiring;
use crate::cli::ConfigArgs;
use crate::commit::committer::Committer;
use crate::config::remote::Versions;
use crate::control::server::{AgentCommand, Server, Stopped};
use crate::process::{code_pages, descriptors};
use crate::registry::Registry;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(5);
/// For changed files, look-up answers to save, a trial's upstreams and a clock that is waited for.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
const DRAIN_POLL: Duration = Duration::from_millis(20);
/// With the forwarders' own grace, these keep a stop within 5 s.
const SOURCES_GRACE: Duration = Duration::from_millis(1500);
const STOP_LIMIT: Duration = Duration::from_millis(4500);

pub struct Agent {
    configs: Configs,
    clock: ClockWatch,
    server: Server,
    commands: mpsc::Receiver<AgentCommand>,
    signals: Signals,
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hang_up: Signal,
}

/// What ends the agent without a signal.
enum EndCondition {
    None,
    /// The sources have ended and the backlog is delivered.
    Bounded,
    /// The backlog is delivered or the time is up. The sender is told what is left.
    Drain(Instant, oneshot::Sender<Stopped>),
}

impl Agent {
    pub async fn start(args: ConfigArgs, first: FirstConfig, bounded: bool) -> Result<Agent> {
        // These come first, so that a signal during recovery is not fatal.
        let [terminate, interrupt, hang_up] = [
            SignalKind::terminate(),
            SignalKind::interrupt(),
            SignalKind::hangup(),
        ]
        .map(signal);
        let signals = Signals {
            terminate: terminate?,
            interrupt: interrupt?,
            hang_up: hang_up?,
        };
        let config = &first.config;
        descriptors::raise_limit();

        let folder = Folder::lock(&config.data_dir).context("cannot use data_dir")?;
        if config.remote.is_some()
            && Versions::load(&config.data_dir).is_ok_and(|stored| stored != first.versions)
            && let Err(error) = first.versions.save(&folder)
        {
            warn!("cannot save the state of the remote config: {error:#}");
        }
        // Commands queue on the socket while the store recovers.
        let mut server = Server::bind(&config.data_dir, args.path());
        let store =
            Store::open(&folder, config.store.clone(), random()).context("cannot use data_dir")?;
        let (histogram, latency) = crate::metrics::commit_latency()?;
        let registry = Registry::new(
            config.store.gateway.clone(),
            Committer::start(store, config.timing, histogram)?,
        );
        let mut clock = ClockWatch::default();
        clock.look(&registry.committer).await;
        let wiring = Wiring::new(registry.clone(), folder.clone(), latency, bounded);
        let configs = Configs::start(args, first, wiring, folder).await?;
        let commands = server.serve(registry.clone());
        tokio::spawn(systemd::feed_watchdog(registry.committer.clone()));
        systemd::ready();
        info!(
            "edge-agent {} is running, with {} readings to deliver",
            env!("CARGO_PKG_VERSION"),
            registry.backlog()
        );
        Ok(Agent {
            configs,
            clock,
            server,
            commands,
            signals,
        })
    }

    pub fn registry(&self) -> &std::sync::Arc<Registry> {
        &self.configs.wiring.registry
    }

    /// Runs until a signal or `stop`, or if `bounded`, until all is read and delivered.
    pub async fn run(mut self, bounded: bool) -> Result<()> {
        let registry = self.registry().clone();
        let mut end_condition = if bounded {
            EndCondition::Bounded
        } else {
            EndCondition::None
        };
        let (mut next_sample, mut next_look, mut shown) =
            (Instant::now(), Instant::now(), String::new());
        let (mut outcome, mut closes_windows) = (Ok(()), bounded);
        code_pages::release_soon();
        loop {
            tokio::select! {
                _ = self.signals.terminate.recv() => break,
                _ = self.signals.interrupt.recv() => break,
                _ = self.signals.hang_up.recv() => drop(self.reload().await),
                () = sleep_until(next_look), if self.has_to_look() => {
                    next_look = Instant::now() + LOOK_INTERVAL;
                    self.configs.wiring.lookups.save_if_due();
                    self.clock.look(&registry.committer).await;
                    if self.configs.config.watch && self.configs.watcher.settled_after_change() {
                        let _ = self.reload().await;
                    }
                    if matches!(end_condition, EndCondition::None) {
                        self.configs.end_trial_if_due().await;
                    }
                }
                fetched = self.configs.fetcher.next(), if matches!(end_condition, EndCondition::None) => {
                    self.configs.take(fetched).await;
                    // A server that refuses an upstream needs a moment to say so.
                    next_look = Instant::now() + LOOK_INTERVAL;
                }
                Some(command) = self.commands.recv() => match command {
                    AgentCommand::Reload(answer) => drop(answer.send(self.reload().await)),
                    AgentCommand::Stop { drain_for, answer } => {
                        tokio::spawn(systemd::keep_extending_stop());
                        self.stop_intake().await;
                        closes_windows = !drain_for.is_zero();
                        end_condition = EndCondition::Drain(Instant::now() + drain_for, answer);
                    }
                },
                () = sleep_until(next_sample) => {
                    next_sample = Instant::now() + SAMPLE_INTERVAL;
                    self.clock.look(&registry.committer).await;
                    systemd::show(&registry.sample(), &mut shown);
                    self.configs.wiring.latency.run_upkeep();
                    self.server.retry();
                }
                () = sleep(DRAIN_POLL), if !matches!(end_condition, EndCondition::None) => {
                    let delivered = self.configs.wiring.sources_have_ended()
                        && (!closes_windows || self.close_windows().await)
                        && self.hurry_upstreams() == 0;
                    match end_condition {
                        EndCondition::Bounded if delivered => {
                            outcome = self.configs.wiring.check_sources().await;
                            break;
                        }
                        EndCondition::Drain(until, _) if delivered || Instant::now() >= until => break,
                        EndCondition::Drain(..) => drop(self.hurry_upstreams()),
                        _ => {}
                    }
                }
            }
        }
        let answer = if let EndCondition::Drain(_, answer) = end_condition {
            Some(answer)
        } else {
            None
        };
        let mut unclosed_windows = 0;
        if closes_windows && answer.is_some() && !self.close_windows().await {
            let derived = registry.committer.store_stats().derived;
            unclosed_windows = derived.values().map(|it| it.open_windows).sum();
        }
        self.stop(answer, unclosed_windows).await;
        outcome
    }

    fn has_to_look(&self) -> bool {
        let Configs { config, wiring, .. } = &self.configs;
        config.watch
            || config.trial.is_some()
            || wiring.lookups.has_services()
            || self
                .registry()
                .committer
                .delivery_state
                .is_waiting_for_clock()
    }

    /// Says whether all summaries are in the spool.
    async fn close_windows(&self) -> bool {
        let committer = &self.registry().committer;
        committer.hurry();
        committer.call(Store::drain_windows).await.unwrap_or(false)
    }

    fn hurry_upstreams(&self) -> u64 {
        self.registry()
            .running()
            .upstreams
            .values()
            .for_each(|(_, forwarder)| forwarder.hurry());
        self.registry().backlog()
    }

    async fn reload(&mut self) -> Result<Vec<String>, String> {
        if self.registry().running().stopping {
            return Err("the agent is stopping".into());
        }
        systemd::reloading();
        let outcome = self
            .configs
            .reload()
            .await
            .map_err(|error| format!("{error:#}"));
        let mut running = self.registry().running();
        running.reload_error = outcome.clone().err();
        running.count_reload(outcome.is_ok());
        match &outcome {
            Ok(changes) => {
                info!(
                    "reloaded: {}",
                    if changes.is_empty() {
                        "nothing changed".into()
                    } else {
                        changes.join(", ")
                    }
                );
            }
            Err(error) => {
                warn!(
                    "the reload was refused, and the old config runs on: {}",
                    error.lines().next().unwrap_or_default()
                );
            }
        }
        systemd::ready();
        code_pages::release_soon();
        outcome
    }

    async fn stop_intake(&mut self) {
        if !std::mem::replace(&mut self.registry().running().stopping, true) {
            systemd::stopping();
            self.registry().listening.stop();
            self.clock
                .look(&self.configs.wiring.registry.committer)
                .await;
            self.configs
                .wiring
                .stop_sources(Instant::now() + SOURCES_GRACE)
                .await;
        }
    }

    async fn stop(mut self, answer: Option<oneshot::Sender<Stopped>>, unclosed_windows: u64) {
        let (registry, mut by) = (self.registry().clone(), Instant::now() + STOP_LIMIT);
        self.stop_intake().await;
        self.configs.wiring.stop_upstreams(|_, _| true).await;
        let (hold, released) = oneshot::channel();
        if answer.is_some_and(|answer| {
            answer
                .send(Stopped {
                    backlog: registry.backlog() + unclosed_windows,
                    hold,
                })
                .is_ok()
        }) {
            // A savepoint is being copied.
            tokio::select! {
                _ = released => {}
                _ = self.signals.terminate.recv() => {}
                _ = self.signals.interrupt.recv() => {}
            }
            by = Instant::now() + STOP_LIMIT;
        }
        let _ = tokio::join!(
            registry.committer.close(by.into_std()),
            tokio::time::timeout_at(by, self.configs.wiring.lookups.save())
        );
        info!("stopped, with {} readings to deliver", registry.backlog());
    }
}

/// From the kernel's generator, as the standard library seeds hash maps. Boxes that boot alike still differ.
fn random() -> u64 {
    use std::hash::BuildHasher;
    std::hash::RandomState::new().hash_one(edge_sync::now_ns())
}
