//! The agent's end of the control socket. Each command gets a thread, so a slow client holds up nothing.

use std::fs::Permissions;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use edge_state::{Reader, StoredReading};
use edge_sync::LineWriter;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tracing::warn;

use super::protocol::{Reply, Request, SOCKET_NAME, presence, with_socket_path};
use super::replay::replay;
use super::resend::resend;
use crate::commit::thread::exit_if_fatal;
use crate::process::exit::Refused;
use crate::registry::Registry;

const MAX_CLIENTS: usize = 48;
/// Limits for the commands that can run for any length of time, so that the others are never turned away.
const MAX_TAPS: usize = 16;
const MAX_LONG_COMMANDS: usize = 16;
/// A tap reads this much at a time, so a client that stalls holds no segment open.
const TAP_BYTES: usize = 256 << 10;
const MAX_REQUEST_BYTES: u64 = 64 << 10;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const SAVEPOINT_TIMEOUT: Duration = Duration::from_mins(10);
const POLL: Duration = Duration::from_millis(100);
const MAX_DRAIN: Duration = Duration::from_hours(24 * 365);

static TAPS: Semaphore = Semaphore::const_new(MAX_TAPS);
static LONG_COMMANDS: Semaphore = Semaphore::const_new(MAX_LONG_COMMANDS);

pub struct Stopped {
    pub backlog: u64,
    /// The agent exits once this is dropped.
    pub hold: oneshot::Sender<()>,
}

/// What only the agent's own loop can do.
pub enum AgentCommand {
    Reload(oneshot::Sender<Result<Vec<String>, String>>),
    Stop {
        drain_for: Duration,
        answer: oneshot::Sender<Stopped>,
    },
}

#[derive(Clone)]
struct Handler {
    registry: Arc<Registry>,
    commands: mpsc::Sender<AgentCommand>,
    data_dir: PathBuf,
    runtime: tokio::runtime::Handle,
}

pub struct Server {
    data_dir: PathBuf,
    listener: Option<UnixListener>,
    /// Kept while there is no listener to give it to.
    handler: Option<Handler>,
    _presence: Option<UnixDatagram>,
}

fn listen(data_dir: &Path) -> io::Result<UnixListener> {
    with_socket_path(data_dir, |path| {
        let _ = std::fs::remove_file(path);
        let listener = UnixListener::bind(path)?;
        std::fs::set_permissions(path, Permissions::from_mode(0o660))?;
        let owner = data_dir.metadata()?;
        let _ = std::os::unix::fs::lchown(path, Some(owner.uid()), Some(owner.gid()));
        listener.set_nonblocking(true).map(|()| listener)
    })
}

impl Server {
    /// The caller must hold the folder's lock. A full disk only delays the socket.
    pub fn bind(data_dir: &Path, config: &Path) -> Server {
        let listener = listen(data_dir)
            .inspect_err(|error| warn!("no control socket for now: {error}"))
            .ok();
        let _presence = presence(config)
            .and_then(|name| UnixDatagram::bind_addr(&name))
            .ok();
        Server {
            data_dir: data_dir.into(),
            listener,
            handler: None,
            _presence,
        }
    }

    pub fn serve(&mut self, registry: Arc<Registry>) -> mpsc::Receiver<AgentCommand> {
        let (commands, inbox) = mpsc::channel(1);
        self.handler = Some(Handler {
            registry,
            commands,
            data_dir: self.data_dir.clone(),
            runtime: tokio::runtime::Handle::current(),
        });
        self.retry();
        inbox
    }

    /// Starts serving, if that has not worked yet.
    pub fn retry(&mut self) {
        if self.handler.is_some()
            && let Ok(listener) = self
                .listener
                .take()
                .map_or_else(|| listen(&self.data_dir), Ok)
                .and_then(tokio::net::UnixListener::from_std)
            && let Some(handler) = self.handler.take()
        {
            tokio::spawn(accept(listener, handler));
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(self.data_dir.join(SOCKET_NAME));
    }
}

async fn accept(listener: tokio::net::UnixListener, handler: Handler) {
    let slots = Arc::new(Semaphore::new(MAX_CLIENTS));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let Ok(stream) = listener
            .accept()
            .await
            .and_then(|(stream, _)| stream.into_std())
        else {
            tokio::time::sleep(POLL).await;
            continue;
        };
        let handler = handler.clone();
        let _ = std::thread::Builder::new()
            .name("control".into())
            .spawn(move || {
                let _ = handler.converse(&stream);
                drop(slot);
            });
    }
}

struct Replies<'a>(BufWriter<&'a UnixStream>);

impl Replies<'_> {
    fn send(&mut self, reply: &Reply) -> io::Result<()> {
        serde_json::to_writer(&mut self.0, reply)?;
        self.0.write_all(b"\n")
    }
}

impl Handler {
    fn converse(&self, stream: &UnixStream) -> io::Result<()> {
        stream.set_nonblocking(false)?;
        stream.set_read_timeout(Some(REQUEST_TIMEOUT))?;
        let mut line = String::new();
        BufReader::new(stream.take(MAX_REQUEST_BYTES)).read_line(&mut line)?;
        let mut replies = Replies(BufWriter::new(stream));
        let request =
            serde_json::from_str(&line).context("the running agent does not know this command");
        let last = match request.and_then(|request| self.answer(request, &mut replies)) {
            Ok(()) => Reply::Done,
            Err(error) => Reply::Failed {
                message: format!("{error:#}"),
                invalid_config: error.is::<Refused>(),
            },
        };
        replies.send(&last)?;
        replies.0.flush()
    }

    fn send_command<T>(
        &self,
        command: impl FnOnce(oneshot::Sender<T>) -> AgentCommand,
    ) -> oneshot::Receiver<T> {
        let (answer, answered) = oneshot::channel();
        let _ = self.commands.blocking_send(command(answer));
        answered
    }

    fn answer(&self, request: Request, replies: &mut Replies) -> Result<()> {
        let _place = match request {
            Request::Tap { .. } => Some(
                TAPS.try_acquire()
                    .map_err(|_| anyhow::anyhow!("{MAX_TAPS} taps are running already"))?,
            ),
            Request::Savepoint
            | Request::Devices { .. }
            | Request::ReplayDeadLetters
            | Request::Resend(_) => Some(LONG_COMMANDS.try_acquire().map_err(|_| {
                anyhow::anyhow!("{MAX_LONG_COMMANDS} such commands are running already")
            })?),
            _ => None,
        };
        match request {
            Request::Status => replies.send(&Reply::Status(Box::new(self.registry.status())))?,
            Request::Pause { name, paused } => self.registry.set_paused(&name, paused)?,
            Request::Tap { source, device } => self.tap(source, device, replies)?,
            Request::Savepoint => self.savepoint(replies)?,
            Request::Resend(args) => replies.send(&Reply::Line(resend(&self.registry, &args)?))?,
            Request::Stop {
                drain_for,
                savepoint,
            } => self.stop(drain_for.min(MAX_DRAIN), savepoint, replies)?,
            Request::Devices { silent_for } => {
                let mut devices = self
                    .registry
                    .committer
                    .call_blocking(|store| store.devices())?;
                for known in devices
                    .rows()
                    .filter(|known| Duration::from_millis(known.silent_ms) >= silent_for)
                {
                    replies.send(&Reply::Device(known.into()))?;
                }
            }
            Request::Reload => {
                let changes = self
                    .send_command(AgentCommand::Reload)
                    .blocking_recv()
                    .context("the agent is stopping")?
                    .map_err(Refused)?;
                replies.send(&Reply::Line(if changes.is_empty() {
                    "nothing changed".into()
                } else {
                    changes.join("\n")
                }))?;
            }
            Request::ReplayDeadLetters => {
                let summary = replay(&self.registry, &self.data_dir, &self.runtime)?;
                replies.send(&Reply::Line(summary))?;
            }
        }
        Ok(())
    }

    fn savepoint(&self, replies: &mut Replies) -> Result<()> {
        let snapshot = self
            .registry
            .committer
            .call_blocking(|store| exit_if_fatal(store.snapshot()))??;
        replies.send(&Reply::Savepoint {
            bytes: snapshot.bytes(),
        })?;
        // A client that stops reading must not pin deleted segments, or a stopping agent, for ever.
        replies
            .0
            .get_ref()
            .set_write_timeout(Some(SAVEPOINT_TIMEOUT))?;
        snapshot.write_to(&mut replies.0)?;
        Ok(replies.0.get_ref().shutdown(std::net::Shutdown::Write)?)
    }

    fn stop(&self, drain_for: Duration, savepoint: bool, replies: &mut Replies) -> Result<()> {
        let mut answered = self.send_command(|answer| AgentCommand::Stop { drain_for, answer });
        let stopped = loop {
            match answered.try_recv() {
                Err(oneshot::error::TryRecvError::Empty) => std::thread::sleep(POLL / 2),
                outcome => break outcome.context("the agent is being stopped by someone else")?,
            }
            replies
                .send(&Reply::Backlog(self.registry.backlog()))
                .and_then(|()| replies.0.flush())?;
        };
        replies.send(&Reply::Backlog(stopped.backlog))?;
        if savepoint {
            self.savepoint(replies)?
        } else {
            replies
                .send(&Reply::Done)
                .and_then(|()| replies.0.flush())?
        }
        drop(stopped.hold);
        Ok(())
    }

    /// Reads the spool like an upstream that nobody waits for.
    fn tap(
        &self,
        source: Option<String>,
        device: Option<String>,
        replies: &mut Replies,
    ) -> Result<()> {
        if let Some(name) = source
            .as_ref()
            .filter(|name| !self.registry.running().has_source(name))
        {
            anyhow::bail!("no source is named {name:?}");
        }
        let (mut reader, mut writer, mut lines) = (
            Reader::tail(self.registry.committer.delivery_state.clone()),
            LineWriter::default(),
            Vec::new(),
        );
        let wanted = |stored: &StoredReading| {
            source.as_ref().is_none_or(|name| name == stored.source())
                && device.as_ref().is_none_or(|id| *id == stored.device())
        };
        let mut stream = *replies.0.get_ref();
        stream.set_read_timeout(Some(POLL))?;
        loop {
            lines.clear();
            let has_more = reader.read(|stored| {
                let has_room = lines.len() < TAP_BYTES;
                if has_room && wanted(stored) {
                    writer.write(&mut lines, stored);
                }
                has_room
            })?;
            reader.rest();
            let text = edge_codec::escape_json_controls(&lines);
            String::from_utf8_lossy(&text)
                .lines()
                .try_for_each(|line| replies.send(&Reply::Line(line.into())))?;
            replies.0.flush()?;
            // This read waits between two polls, and also shows when the client has gone.
            if !has_more && stream.read(&mut [0]).is_ok() {
                return Ok(());
            }
        }
    }
}
