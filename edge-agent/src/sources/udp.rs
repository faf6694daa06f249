//! The `udp` source: whole frames in each datagram.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::net::UdpSocket;
use tracing::warn;

use super::cutter::Packets;
use super::feed::{Context, Feed};
use crate::config::Udp;

const MAX_DATAGRAM_BYTES: usize = 64 << 10;
const MAX_QUEUED_REPLIES: usize = 10_000;
const LOSS_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// At a stop, how long what has already arrived is still read.
const LAST_READS: Duration = Duration::from_millis(500);

pub async fn run(context: Arc<Context>, config: Udp, socket: UdpSocket) {
    let mut feed = Feed::new(&context, Some(context.stats.open_partition()));
    let (mut packets, mut datagram, mut last_error) = (Packets::default(), vec![0; MAX_DATAGRAM_BYTES], None);
    let mut replies: VecDeque<(u64, SocketAddr, Vec<u8>)> = VecDeque::new();
    let (mut lost, mut check_at, mut stopped_at) = (kernel_drops(&socket), None, None);
    loop {
        if context.orders().stop && stopped_at.get_or_insert_with(Instant::now).elapsed() > LAST_READS {
            break;
        }
        let received = tokio::select! {
            biased;
            () = feed.committed(replies.front().map_or(0, |(chunks, ..)| *chunks)), if !replies.is_empty() => {
                if let Some((_, peer, reply)) = replies.pop_front() {
                    let _ = socket.try_send_to(&reply, peer);
                }
                continue;
            }
            () = tokio::time::sleep_until(check_at.unwrap_or_else(tokio::time::Instant::now)), if check_at.is_some() => {
                let before = std::mem::replace(&mut lost, kernel_drops(&socket));
                if lost > before {
                    warn!("source {}: the kernel's buffer overflowed, and {} datagrams were lost", context.source.name, lost - before);
                    context.stats.update(|figures| figures.lost_datagrams += lost - before);
                }
                check_at = None;
                continue;
            }
            received = socket.recv_from(&mut datagram) => received,
            () = context.stopped(), if replies.is_empty() => break,
        };
        check_at.get_or_insert_with(|| tokio::time::Instant::now() + LOSS_CHECK_INTERVAL);
        let (size, peer) = match received {
            Ok((size, peer)) if config.allow.admits(peer.ip().to_canonical()) => (size, peer),
            Ok((_, peer)) => {
                context.stats.failed(
                    &mut last_error,
                    format_args!("refused {}, which is not in `allow`", peer.ip().to_canonical()),
                );
                continue;
            }
            Err(error) => {
                context.stats.failed(&mut last_error, error);
                continue;
            }
        };
        let origin = context.origin(&peer.ip().to_canonical().to_string());
        for mut chunk in packets.cut(origin, &peer.to_string(), &datagram[..size]).await {
            let reply = std::mem::take(&mut chunk.replies);
            if feed.submit_or_discard(chunk, !reply.is_empty()).await
                && !reply.is_empty()
                && replies.len() < MAX_QUEUED_REPLIES
            {
                replies.push_back((feed.submitted, peer, reply));
            }
        }
    }
}

/// The datagrams that the kernel has dropped for this socket: the last column of its row in /proc.
fn kernel_drops(socket: &UdpSocket) -> u64 {
    let inode = rustix::fs::fstat(socket).map_or(0, |stat| stat.st_ino).to_string();
    let table = if socket.local_addr().is_ok_and(|address| address.is_ipv6()) {
        "/proc/self/net/udp6"
    } else {
        "/proc/self/net/udp"
    };
    let rows = std::fs::read_to_string(table).unwrap_or_default();
    let row = rows.lines().find(|row| row.split_whitespace().nth(9) == Some(&inode));
    row.and_then(|row| row.split_whitespace().last()?.parse().ok()).unwrap_or(0)
}
