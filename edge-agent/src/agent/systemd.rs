//! The notifications of `Type=notify`. Without `$NOTIFY_SOCKET` they do nothing.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use sd_notify::NotifyState;
use tokio::time::MissedTickBehavior;

use crate::commit::committer::Committer;
use crate::status::report::Status;

/// The crate's own sender takes an abstract name for a path, and waits for ever on a socket that nobody reads.
fn send(states: &[NotifyState]) -> io::Result<()> {
    let Some(name) = std::env::var_os("NOTIFY_SOCKET") else {
        return Ok(());
    };
    let address = match name.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None => SocketAddr::from_pathname(&name)?,
    };
    let socket = UnixDatagram::unbound()?;
    socket.set_write_timeout(Some(Duration::from_millis(500)))?;
    let message: String = states.iter().map(|state| format!("{state}\n")).collect();
    socket.send_to_addr(message.as_bytes(), &address).map(drop)
}

fn notify(states: &[NotifyState]) {
    if let Err(error) = send(states) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}

pub fn ready() {
    notify(&[NotifyState::Ready]);
}

pub fn reloading() {
    notify(
        &[NotifyState::Reloading]
            .into_iter()
            .chain(NotifyState::monotonic_usec_now())
            .collect::<Vec<_>>(),
    );
}

pub fn stopping() {
    notify(&[NotifyState::Stopping]);
}

/// A drain or a savepoint takes as long as it takes, and must not be cut off by `TimeoutStopSec`.
pub async fn keep_extending_stop() {
    loop {
        tokio::time::sleep(Duration::from_secs(2)).await;
        notify(&[NotifyState::ExtendTimeoutUsec(30_000_000)]);
    }
}

/// The line that `systemctl status` shows. It is sent only when it differs from `shown`.
pub fn show(status: &Status, shown: &mut String) {
    let line = status
        .problems
        .first()
        .map_or("data is flowing".into(), |problem| {
            crate::process::log::printable(problem)
        });
    if line != *shown {
        notify(&[NotifyState::Status(&line)]);
        *shown = line;
    }
}

/// Feeds the watchdog for as long as the commit thread answers. It does so through an outage and a full spool.
pub async fn feed_watchdog(committer: Committer) {
    let Some(limit) = sd_notify::watchdog_enabled().filter(|limit| !limit.is_zero()) else {
        return;
    };
    // The limit counts from the last notification, so rare ones would shorten the stall that is allowed.
    let mut beats = tokio::time::interval(limit / 12);
    beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        beats.tick().await;
        if committer.call(|_| ()).await.is_ok() {
            notify(&[NotifyState::Watchdog]);
        }
    }
}
