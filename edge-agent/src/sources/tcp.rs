//! The `tcp` source: a reader for each accepted connection.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use edge_codec::Node;
use edge_sync::ServerTls;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::{debug, warn};

use super::connections::{self, Counted};
use super::context::Context;
use super::input::{Input, Run, SourceTable, Start};
use super::listen::{Allow, Port};
use super::stats::Partition;
use super::stream::{StreamOptions, serve};
use crate::keys::values::{Result, duration_or_off, listen_address};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug, PartialEq)]
struct Tcp {
    listen: SocketAddr,
    ack: bool,
    max_connections: usize,
    idle_timeout: Option<Duration>,
    tls: Option<ServerTls>,
    allow: Allow,
}

pub fn parse(source: &mut SourceTable) -> Result<Arc<dyn Input>> {
    let table = source.with_keys(&[
        "listen",
        "ack",
        "max_connections",
        "idle_timeout",
        "tls",
        "allow",
    ])?;
    let tcp = Tcp {
        listen: listen_address(table.require("listen")?)?,
        ack: table.optional("ack", Node::boolean)?.unwrap_or(false),
        max_connections: table
            .optional("max_connections", |n| n.integer(1..=1_000_000))?
            .unwrap_or(10_000),
        idle_timeout: table.optional("idle_timeout", duration_or_off)?.flatten(),
        tls: table.optional("tls", |n| {
            ServerTls::new(source.files.tls(n, &[])?).map_err(|problem| n.error(problem))
        })?,
        allow: Allow::parse(table)?,
    };
    if tcp.ack && source.files.format(table)?.has_replies() {
        return Err(table
            .require("ack")?
            .error("this format sends replies, and acks would be mixed in with them"));
    }
    Ok(Arc::new(tcp))
}

impl Input for Tcp {
    fn address(&self) -> String {
        self.listen.to_string()
    }

    fn port(&self) -> Option<Port> {
        Some(Port::Tcp(self.listen))
    }

    fn is_stream(&self) -> bool {
        true
    }

    fn run(self: Arc<Self>, mut start: Start) -> Run {
        Box::pin(async move {
            let listener = TcpListener::from_std(start.take_socket()?.into())?;
            accept(start.context, self, listener).await;
            Ok(true)
        })
    }
}

async fn accept(context: Arc<Context>, config: Arc<Tcp>, listener: TcpListener) {
    let (mut connections, mut last_error) = (JoinSet::new(), None);
    connections::register(&context.stats);
    let open_connection = |socket, peer| {
        connection(
            context.clone(),
            config.clone(),
            socket,
            peer,
            context.stats.open_partition(),
            connections::count(),
        )
    };
    loop {
        let accepted = tokio::select! {
            biased;
            Some(ended) = connections.join_next() => {
                if ended.is_err() {
                    context.stats.failed(&mut None, "a connection's task has panicked, which is a fault in edge-agent");
                }
                continue;
            }
            () = context.stopped() => break,
            accepted = listener.accept() => accepted,
        };
        let (socket, peer) = match accepted {
            Ok((socket, peer)) => (socket, peer.ip().to_canonical()),
            Err(error) => {
                context.stats.failed(
                    &mut last_error,
                    format_args!("cannot accept a connection: {error}"),
                );
                if error.raw_os_error() == Some(rustix::io::Errno::MFILE.raw_os_error()) {
                    context
                        .unless_stopped(connections::evict_longest_silent())
                        .await;
                }
                sleep(PAUSE).await;
                continue;
            }
        };
        if !config.allow.admits(peer) {
            context.stats.refused(
                &mut last_error,
                format_args!("refused {peer}, which is not in `allow`"),
            );
            continue;
        }
        let name = &context.source.name;
        if connections.len() >= config.max_connections {
            warn!(
                "source {name}: max_connections is reached; closing the longest silent connection"
            );
            context.stats.evict_longest_silent();
            context.unless_stopped(connections.join_next()).await;
        } else if connections::are_descriptors_scarce(&socket) {
            warn!(
                "source {name}: the limit on open files is reached; closing the longest silent connection"
            );
            context
                .unless_stopped(connections::evict_longest_silent())
                .await;
        }
        connections.spawn(open_connection(socket, peer));
    }
    // A sender that gets no acks may have sent everything before it was accepted.
    while let (false, Ok(Ok((socket, peer)))) = (
        config.ack || connections.len() >= config.max_connections,
        timeout(Duration::ZERO, listener.accept()).await,
    ) {
        let peer = peer.ip().to_canonical();
        if config.allow.admits(peer) {
            connections.spawn(open_connection(socket, peer));
        }
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}

async fn connection(
    context: Arc<Context>,
    config: Arc<Tcp>,
    socket: TcpStream,
    peer: IpAddr,
    partition: Partition,
    _counted: Counted,
) {
    let options = StreamOptions {
        ack: config.ack,
        idle_timeout: config.idle_timeout,
        ..StreamOptions::default()
    };
    let name = peer.to_string();
    let _ = edge_sync::tune(&socket);
    let outcome = match &config.tls {
        None => serve(socket, &context, partition, &name, options).await,
        // Boxed, so that a plain connection's task need not be as large as this.
        Some(tls) => Box::pin(async {
            let handshake = tokio::select! {
                handshake = timeout(HANDSHAKE_TIMEOUT, tls.accept(socket)) => handshake.unwrap_or_else(|late| Err(late.into())),
                () = partition.evict.notified() => return Ok(()),
                () = context.stopped() => return Ok(()),
            };
            match handshake {
                Ok(stream) => serve(stream, &context, partition, &name, options).await,
                // A port check is no failure.
                Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => Err(error),
                Err(error) => {
                    context.stats.refused(&mut None, format_args!("TLS with {peer} failed: {error}"));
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
