//! The `serial` source: a reader for each port that matches, as ports come and go.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use edge_sync::Backoff;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_serial::SerialStream;
use tracing::info;

use super::feed::Context;
use super::stream::{Manner, serve};
use super::tcp_client::STABLE;
use crate::config::Serial;

const MAX_PORTS: usize = 1024;
const MAX_SCAN_INTERVAL: Duration = Duration::from_secs(1);

pub async fn run(context: Arc<Context>, config: Serial) {
    let config = Arc::new(config);
    // By the device's real path, since several links may lead to one port.
    let mut ports: HashMap<PathBuf, JoinHandle<()>> = HashMap::new();
    let mut missed = false;
    while !context.orders().stop {
        ports.retain(|_, reader| !reader.is_finished());
        let found = super::matching(&config.glob).await;
        if found.is_empty() && !missed {
            context.stats.failed(&mut None, format_args!("no port matches {}", config.glob));
        }
        missed = found.is_empty();
        for (path, _) in found {
            match path.canonicalize() {
                Ok(device) if ports.contains_key(&device) => {}
                Ok(device) if ports.len() < MAX_PORTS => {
                    ports.insert(device.clone(), tokio::spawn(port(context.clone(), config.clone(), path, device)));
                }
                Ok(_) => context.stats.failed(&mut None, format_args!("more than {MAX_PORTS} ports match")),
                Err(_) => {}
            }
        }
        context.unless_stopped(sleep(config.retry.max.min(MAX_SCAN_INTERVAL))).await;
    }
    for reader in ports.into_values() {
        let _ = reader.await;
    }
}

async fn port(context: Arc<Context>, config: Arc<Serial>, path: PathBuf, device: PathBuf) {
    let (mut backoff, mut last_error, name) = (Backoff::new(config.retry), None, path.to_string_lossy());
    let is_plugged = || path.canonicalize().is_ok_and(|now| now == device);
    let settings = tokio_serial::new(name.clone(), config.baud)
        .data_bits(config.data_bits)
        .parity(config.parity)
        .stop_bits(config.stop_bits);
    while is_plugged() && !context.orders().stop {
        let error = match SerialStream::open(&settings) {
            Ok(port) => {
                info!("source {}: opened {name}", context.source.name);
                let (manner, began) = (Manner { lossy: true, ..Manner::default() }, Instant::now());
                let outcome = serve(port, &context, context.stats.open_partition(), &name, manner).await;
                if began.elapsed() >= STABLE {
                    backoff.reset();
                    last_error = None;
                }
                outcome.err().unwrap_or_else(|| io::Error::other("the port is gone"))
            }
            Err(error) => error.into(),
        };
        if !context.orders().stop {
            context.stats.failed(&mut last_error, format_args!("{name}: {error}"));
        }
        // A port that is plugged in again should not inherit a long wait.
        let until = Instant::now() + backoff.next_delay();
        while is_plugged() && Instant::now() < until && !context.orders().stop {
            context.unless_stopped(sleep((until - Instant::now()).min(MAX_SCAN_INTERVAL))).await;
        }
    }
}
