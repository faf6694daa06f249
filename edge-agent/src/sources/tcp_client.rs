//! The `tcp_client` source: a reader for each endpoint, each with its own backoff.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use edge_sync::Backoff;
use tokio::io::AsyncWriteExt;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::info;

use super::feed::Context;
use super::stream::{Manner, serve};
use crate::config::TcpClient;

/// A connection that lasted this long starts the backoff afresh.
pub(super) const STABLE: Duration = Duration::from_secs(10);

pub async fn run(context: Arc<Context>, config: TcpClient) {
    let config = Arc::new(config);
    let readers = config.connect.iter().map(|endpoint| redial(context.clone(), config.clone(), endpoint.clone()));
    readers.collect::<JoinSet<()>>().join_all().await;
}

async fn redial(context: Arc<Context>, config: Arc<TcpClient>, endpoint: String) {
    let (mut backoff, mut last_error) = (Backoff::new(config.retry), None);
    let dial = || async {
        let mut socket = edge_sync::dial(&endpoint).await?;
        socket.write_all(&config.on_connect).await.map(|()| socket)
    };
    while let Some(dialled) = context.unless_stopped(dial()).await {
        let outcome = match dialled {
            Ok(socket) => {
                info!("source {}: connected to {endpoint}", context.source.name);
                let (manner, began) =
                    (Manner { idle_timeout: config.idle_timeout, ..Manner::default() }, Instant::now());
                let partition = context.stats.open_partition();
                let heard = partition.has_readings.clone();
                let outcome = serve(socket, &context, partition, &endpoint, manner).await;
                // Some devices send one reading and hang up.
                if began.elapsed() >= STABLE || heard.load(Relaxed) {
                    backoff.reset();
                }
                last_error.take_if(|_| began.elapsed() >= STABLE);
                outcome.and_then(|()| Err(io::Error::other("closed by the other end")))
            }
            Err(error) => Err(error),
        };
        if let (Err::<(), _>(error), false) = (outcome, context.orders().stop) {
            context.stats.failed(&mut last_error, format_args!("{endpoint}: {error}"));
        }
        context.unless_stopped(sleep(backoff.next_delay())).await;
    }
}
