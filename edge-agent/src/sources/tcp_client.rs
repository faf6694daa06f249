//! The `tcp_client` source: a reader for each endpoint, each with its own backoff.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use edge_codec::Node;
use edge_sync::{Backoff, Retry};
use tokio::io::AsyncWriteExt;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::info;

use super::context::{Context, STABLE};
use super::input::{Input, Run, SourceTable, Start};
use super::poll_settings::PollSettings;
use super::stream::{StreamOptions, serve};
use crate::keys::remote::host_and_port;
use crate::keys::values::{Result, duration_or_off, list, retry};

#[derive(Debug, PartialEq)]
struct TcpClient {
    connect: Vec<String>,
    on_connect: Vec<u8>,
    poll_settings: PollSettings,
    idle_timeout: Option<Duration>,
    retry: Retry,
}

pub fn parse(source: &mut SourceTable) -> Result<Arc<dyn Input>> {
    let table = source.with_keys(
        &[
            &["connect", "on_connect", "idle_timeout", "retry"][..],
            &PollSettings::KEYS,
        ]
        .concat(),
    )?;
    let mut connect = list(table.require("connect")?, 10_000, |n| {
        Ok(host_and_port(n)?.to_string())
    })?;
    connect.sort();
    connect.dedup();
    Ok(Arc::new(TcpClient {
        connect,
        on_connect: table.optional("on_connect", Node::hex)?.unwrap_or_default(),
        idle_timeout: table.optional("idle_timeout", duration_or_off)?.flatten(),
        poll_settings: PollSettings::parse(table)?,
        retry: retry(table)?,
    }))
}

impl Input for TcpClient {
    fn address(&self) -> String {
        match &self.connect[..] {
            [one] => one.clone(),
            many => format!("{} endpoints", many.len()),
        }
    }

    fn is_stream(&self) -> bool {
        true
    }

    fn run(self: Arc<Self>, Start { context, .. }: Start) -> Run {
        Box::pin(async move {
            let readers = self
                .connect
                .iter()
                .map(|endpoint| redial(context.clone(), self.clone(), endpoint.clone()));
            readers.collect::<JoinSet<()>>().join_all().await;
            Ok(true)
        })
    }
}

async fn redial(context: Arc<Context>, config: Arc<TcpClient>, endpoint: String) {
    let (mut backoff, mut last_error) = (Backoff::new(config.retry), None);
    let dial = || async {
        let mut socket = config
            .poll_settings
            .without_echo(edge_sync::dial(&endpoint).await?);
        socket.write_all(&config.on_connect).await.map(|()| socket)
    };
    while let Some(dialled) = context.unless_stopped(dial()).await {
        let mut works = false;
        let outcome = match dialled {
            Ok(socket) => {
                context.stats.recovered(&endpoint);
                info!("source {}: connected to {endpoint}", context.source.name);
                let (options, began) = (
                    StreamOptions {
                        idle_timeout: config.idle_timeout,
                        poll: config.poll_settings.poll.as_ref(),
                        ..StreamOptions::default()
                    },
                    Instant::now(),
                );
                let partition = context.stats.open_partition();
                let heard = partition.has_readings.clone();
                let outcome = serve(socket, &context, partition, &endpoint, options).await;
                // Some devices send one reading and hang up.
                works = began.elapsed() >= STABLE || heard.load(Relaxed);
                if works {
                    backoff.reset();
                }
                last_error.take_if(|_| began.elapsed() >= STABLE);
                outcome.and_then(|()| Err(io::Error::other("closed by the other end")))
            }
            Err(error) => Err(error),
        };
        if let (Err::<(), _>(error), false) = (outcome, context.controls().stop) {
            let problem = format!("{endpoint}: {error}");
            context.stats.failed(&mut last_error, &problem);
            if !works {
                context.stats.note_problem(&endpoint, problem);
            }
        }
        context.unless_stopped(sleep(backoff.next_delay())).await;
    }
}
