//! The `serial` source: a reader for each port that matches, as ports come and go.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use edge_sync::{Backoff, Retry};
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tracing::info;

use super::context::{Context, STABLE};
use super::input::{Input, Run, SourceTable, Start};
use super::paths::matching;
use super::poll_settings::PollSettings;
use super::port_settings::PortSettings;
use super::stream::{StreamOptions, serve};
use crate::keys::values::{Result, retry};

const MAX_PORTS: usize = 1024;
const MAX_SCAN_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq)]
struct Serial {
    glob: String,
    settings: PortSettings,
    poll_settings: PollSettings,
    retry: Retry,
}

pub fn parse(source: &mut SourceTable) -> Result<Arc<dyn Input>> {
    let table = source.with_keys(
        &[
            &["path", "retry"][..],
            &PortSettings::KEYS,
            &PollSettings::KEYS,
        ]
        .concat(),
    )?;
    Ok(Arc::new(Serial {
        glob: source.files.glob(table.require("path")?)?,
        settings: PortSettings::parse(table)?,
        poll_settings: PollSettings::parse(table)?,
        retry: retry(table)?,
    }))
}

impl Input for Serial {
    fn address(&self) -> String {
        self.glob.clone()
    }

    fn is_stream(&self) -> bool {
        true
    }

    fn run(self: Arc<Self>, start: Start) -> Run {
        Box::pin(async move {
            find_ports(start.context, self).await;
            Ok(true)
        })
    }
}

async fn find_ports(context: Arc<Context>, config: Arc<Serial>) {
    // By the device's real path, since several links may lead to one port.
    let mut ports: HashMap<PathBuf, JoinHandle<()>> = HashMap::new();
    let mut missed = false;
    while !context.controls().stop {
        for (_, reader) in Vec::from_iter(ports.extract_if(|_, reader| reader.is_finished())) {
            if reader.await.is_err() {
                context.stats.failed(
                    &mut None,
                    "a port's task has panicked, which is a fault in edge-agent",
                );
            }
        }
        let found = matching(&config.glob).await;
        if found.is_empty() && !missed {
            context
                .stats
                .failed(&mut None, format_args!("no port matches {}", config.glob));
        }
        missed = found.is_empty();
        for (path, _) in found {
            match path.canonicalize() {
                Ok(device) if ports.contains_key(&device) => {}
                Ok(device) if ports.len() < MAX_PORTS => {
                    ports.insert(
                        device.clone(),
                        tokio::spawn(port(context.clone(), config.clone(), path, device)),
                    );
                }
                Ok(_) => context
                    .stats
                    .failed(&mut None, format_args!("more than {MAX_PORTS} ports match")),
                Err(_) => {}
            }
        }
        context
            .unless_stopped(sleep(config.retry.max.min(MAX_SCAN_INTERVAL)))
            .await;
    }
    for reader in ports.into_values() {
        let _ = reader.await;
    }
}

async fn port(context: Arc<Context>, config: Arc<Serial>, path: PathBuf, device: PathBuf) {
    let (mut backoff, mut last_error, name) =
        (Backoff::new(config.retry), None, path.to_string_lossy());
    let is_plugged = || path.canonicalize().is_ok_and(|now| now == device);
    while is_plugged() && !context.controls().stop {
        let error = match config.settings.open(&name) {
            Ok(port) => {
                context.stats.recovered(&name);
                info!("source {}: opened {name}", context.source.name);
                let (options, began) = (
                    StreamOptions {
                        lossy: true,
                        poll: config.poll_settings.poll.as_ref(),
                        ..StreamOptions::default()
                    },
                    Instant::now(),
                );
                let outcome = serve(
                    config.poll_settings.without_echo(port),
                    &context,
                    context.stats.open_partition(),
                    &name,
                    options,
                )
                .await;
                if began.elapsed() >= STABLE {
                    backoff.reset();
                    last_error = None;
                }
                outcome
                    .err()
                    .unwrap_or_else(|| io::Error::other("the port is gone"))
            }
            Err(error) => error,
        };
        if !context.controls().stop {
            let problem = format!("{name}: {error}");
            context.stats.failed(&mut last_error, &problem);
            context.stats.note_problem(&name, problem);
        }
        // A port that is plugged in again should not inherit a long wait.
        let until = Instant::now() + backoff.next_delay();
        while is_plugged() && Instant::now() < until && !context.controls().stop {
            context
                .unless_stopped(sleep((until - Instant::now()).min(MAX_SCAN_INTERVAL)))
                .await;
        }
    }
    context.stats.recovered(&name);
}
