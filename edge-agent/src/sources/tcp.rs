//! The `tcp` source: a reader for each accepted connection.

use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::{debug, warn};

use super::feed::Context;
use super::stats::Partition;
use super::stream::{Manner, serve};
use crate::config::Tcp;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// Descriptors that connections leave to the spool and the upstreams.
const RESERVED_DESCRIPTORS: u64 = 64;
const PAUSE: Duration = Duration::from_millis(100);

pub async fn run(context: Arc<Context>, config: Tcp, listener: TcpListener) {
    let (config, mut connections, mut last_error) = (Arc::new(config), JoinSet::new(), None);
    let mut affordable: Option<usize> = None;
    loop {
        let accepted = tokio::select! {
            biased;
            Some(_) = connections.join_next() => continue,
            () = context.stopped() => break,
            accepted = listener.accept() => accepted,
        };
        let (socket, peer) = match accepted {
            Ok((socket, peer)) => (socket, peer.ip().to_canonical()),
            Err(error) => {
                context.stats.failed(&mut last_error, format_args!("cannot accept a connection: {error}"));
                if error.raw_os_error() == Some(rustix::io::Errno::MFILE.raw_os_error()) {
                    context.stats.evict_longest_silent();
                }
                sleep(PAUSE).await;
                continue;
            }
        };
        if !config.allow.admits(peer) {
            context.stats.failed(&mut last_error, format_args!("refused {peer}, which is not in `allow`"));
            continue;
        }
        // The kernel hands out the lowest free number, so a high one means that few are left.
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let reserved = RESERVED_DESCRIPTORS.min(limit / 4);
        let scarce = socket.as_raw_fd() as u64 + reserved >= limit;
        // An eviction frees one low number, so scarcity is remembered until many are free.
        let eased = || {
            let probes: Vec<_> = (0..=reserved / 4).map(|_| rustix::io::dup(&socket)).collect();
            probes.iter().all(|probe| probe.as_ref().is_ok_and(|fd| fd.as_raw_fd() as u64 + reserved < limit))
        };
        affordable = affordable.filter(|_| !eased()).or(scarce.then_some(connections.len().max(1)));
        let scarce = affordable.is_some_and(|count| connections.len() >= count);
        if connections.len() >= config.max_connections || scarce {
            let limit = if scarce { "the limit on open files" } else { "max_connections" };
            warn!("source {}: {limit} is reached; closing the longest silent connection", context.source.name);
            context.stats.evict_longest_silent();
            context.unless_stopped(connections.join_next()).await;
        }
        connections.spawn(connection(context.clone(), config.clone(), socket, peer, context.stats.open_partition()));
    }
    // A sender that gets no acks may have sent everything before it was accepted.
    while let (false, Ok(Ok((socket, peer)))) =
        (config.ack || connections.len() >= config.max_connections, timeout(Duration::ZERO, listener.accept()).await)
    {
        let peer = peer.ip().to_canonical();
        if config.allow.admits(peer) {
            connections.spawn(connection(
                context.clone(),
                config.clone(),
                socket,
                peer,
                context.stats.open_partition(),
            ));
        }
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}

async fn connection(context: Arc<Context>, config: Arc<Tcp>, socket: TcpStream, peer: IpAddr, partition: Partition) {
    let manner = Manner { ack: config.ack, idle_timeout: config.idle_timeout, lossy: false };
    let name = peer.to_string();
    let _ = edge_sync::tune(&socket);
    let outcome = match &config.tls {
        None => serve(socket, &context, partition, &name, manner).await,
        // Boxed, so that a plain connection's task need not be as large as this.
        Some(tls) => Box::pin(async {
            let handshake = tokio::select! {
                handshake = timeout(HANDSHAKE_TIMEOUT, tls.accept(socket)) => handshake.unwrap_or_else(|late| Err(late.into())),
                () = partition.evict.notified() => return Ok(()),
                () = context.stopped() => return Ok(()),
            };
            match handshake {
                Ok(stream) => serve(stream, &context, partition, &name, manner).await,
                // A port check is no failure.
                Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => Err(error),
                Err(error) => {
context.stats.failed(&mut None, format_args!("TLS with {peer} failed: {error}"));
Ok(())
}
            }
        })
        .await,
    };
    if let Err(error) = outcome {
        debug!("source {}: {peer}: {error}", context.source.name);
    }
}
