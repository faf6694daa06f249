//! One connection or serial port, on which all sources that name it take turns.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;
use std::{fmt, io};

use edge_codec::modbus::{Answer, Request};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use crate::sources::port_settings::PortSettings;

/// The silence between frames above 19,200 baud.
const MIN_SILENCE: Duration = Duration::from_micros(1750);
/// A serial server does not say its rate. This is the silence at 9,600 baud.
const SERVER_SILENCE: Duration = Duration::from_millis(4);
const MIN_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A server that takes one connection needs a moment to notice that the last is gone.
const REDIAL_PAUSE: Duration = Duration::from_millis(50);
/// After so many timeouts in a row, a TCP connection may be dead at the other end.
const MAX_TIMEOUTS: u32 = 3;
/// Of what comes after one request.
const MAX_RECEIVED_BYTES: usize = 4096;
/// Beside its data, in an RTU answer.
const FRAMING_BYTES: usize = 5;

/// By address or real path. A bus is closed once no source holds it.
static BUSES: Mutex<BTreeMap<String, Weak<Bus>>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Debug, PartialEq)]
pub enum Medium {
    Network(String),
    Serial(PathBuf, PortSettings),
}

/// How one source uses a bus.
#[derive(Clone, Debug, PartialEq)]
pub struct Line {
    pub medium: Medium,
    pub is_rtu: bool,
    pub has_echo: bool,
    pub timeout: Duration,
}

pub enum Failure {
    /// Of the connection or port, and so of every unit.
    Line(String),
    Unit(String),
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

struct Connection {
    stream: Box<dyn Stream>,
    /// Sources on one bus may differ in these.
    opened_as: (Option<PortSettings>, bool),
    received: Vec<u8>,
    last_byte: Instant,
    transaction: u16,
    timeouts: u32,
}

#[derive(Default)]
pub struct Bus {
    /// The address or real path. A port is opened by it, since its link may lead to another by then.
    key: String,
    /// Its waiters are served in order.
    connection: tokio::sync::Mutex<Option<Connection>>,
    /// RTU has no transaction ids, so a unit is not asked again while an answer of it may still come.
    resting: Mutex<BTreeMap<u8, Instant>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl fmt::Display for Medium {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Medium::Network(address) => f.write_str(address),
            Medium::Serial(path, _) => path.display().fmt(f),
        }
    }
}

impl Line {
    fn port_settings(&self) -> Option<PortSettings> {
        match self.medium {
            Medium::Network(_) => None,
            Medium::Serial(_, settings) => Some(settings),
        }
    }

    fn time_for(&self, bytes: usize) -> Duration {
        self.port_settings().map_or(Duration::ZERO, |settings| {
            settings.byte_time() * bytes as u32
        })
    }

    /// Three and a half characters.
    fn silence(&self) -> Duration {
        self.port_settings()
            .map_or(SERVER_SILENCE, |_| (self.time_for(7) / 2).max(MIN_SILENCE))
    }

    /// A port's links may lead elsewhere once it has been plugged in again, so ask for each round.
    pub fn bus(&self) -> Arc<Bus> {
        let key = match &self.medium {
            Medium::Network(address) => address.to_lowercase(),
            Medium::Serial(path, _) => path
                .canonicalize()
                .as_ref()
                .unwrap_or(path)
                .to_string_lossy()
                .into(),
        };
        let mut buses = lock(&BUSES);
        buses.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let bus = Arc::new(Bus {
                key: key.clone(),
                ..Bus::default()
            });
            buses.retain(|_, bus| bus.strong_count() > 0);
            buses.insert(key, Arc::downgrade(&bus));
            bus
        })
    }

    async fn open(&self, real_path: &str) -> io::Result<Connection> {
        let stream: Box<dyn Stream> = match &self.medium {
            Medium::Network(address) => Box::new(
                timeout(
                    self.timeout.max(MIN_CONNECT_TIMEOUT),
                    edge_sync::dial(address),
                )
                .await
                .map_err(io::Error::from)??,
            ),
            Medium::Serial(_, settings) => Box::new(settings.open(real_path)?),
        };
        Ok(Connection {
            stream,
            opened_as: (self.port_settings(), self.is_rtu),
            received: Vec::new(),
            last_byte: Instant::now(),
            transaction: fastrand::u16(..),
            timeouts: 0,
        })
    }
}

impl Bus {
    pub fn rests_until(&self, unit: u8) -> Option<Instant> {
        lock(&self.resting)
            .get(&unit)
            .copied()
            .filter(|until| *until > Instant::now())
    }

    /// Keeps what it knows of late answers for a source that takes this one's place.
    pub fn leave(self: Arc<Self>) {
        if let Some(until) = lock(&self.resting).values().copied().max() {
            let bus = self.clone();
            tokio::spawn(async move {
                sleep_until(until).await;
                drop(bus);
            });
        }
    }

    /// Cancel-safe.
    pub async fn ask(&self, line: &Line, request: Request) -> Result<Answer, Failure> {
        let mut slot = self.connection.lock().await;
        if self.rests_until(request.unit).is_some() {
            return Err(Failure::Unit(
                "it has just left a request unanswered".into(),
            ));
        }
        slot.take_if(|open| open.opened_as != (line.port_settings(), line.is_rtu));
        let sentence = |error: io::Error| format!("{}: {error}", line.medium);
        // Servers hang up on idle connections, and some after each answer.
        let mut may_redial = true;
        loop {
            let connection = match &mut *slot {
                Some(connection) => connection,
                None => match line.open(&self.key).await {
                    Ok(connection) => slot.insert(connection),
                    Err(error)
                        if error.kind() == io::ErrorKind::ConnectionRefused
                            && std::mem::take(&mut may_redial) =>
                    {
                        sleep(REDIAL_PAUSE).await;
                        continue;
                    }
                    Err(error) => return Err(Failure::Line(sentence(error))),
                },
            };
            let outcome = if line.is_rtu {
                connection.ask_rtu(line, request, &self.resting).await
            } else {
                connection.ask_tcp(line, request).await
            };
            let error = match outcome {
                Ok(Ok(answer)) => {
                    connection.timeouts = 0;
                    return Ok(answer);
                }
                Ok(Err(problem)) => {
                    connection.timeouts += 1;
                    let is_out_of_step = !line.is_rtu && !connection.received.is_empty();
                    slot.take_if(|open| {
                        is_out_of_step
                            || (open.timeouts >= MAX_TIMEOUTS && open.opened_as.0.is_none())
                    });
                    return Err(Failure::Unit(problem));
                }
                Err(error) => error,
            };
            *slot = None;
            // A server may hang up on the requests of one unit, and answer for the others.
            if error.kind() == io::ErrorKind::InvalidData
                || self.rests_until(request.unit).is_some()
                || !std::mem::take(&mut may_redial)
            {
                return Err(Failure::Unit(sentence(error)));
            }
            sleep(REDIAL_PAUSE).await;
        }
    }
}

impl Connection {
    /// Says whether more came by then.
    async fn receive(&mut self, until: Instant) -> io::Result<bool> {
        let mut bytes = [0; 512];
        match timeout_at(until, self.stream.read(&mut bytes)).await {
            Err(_) => Ok(false),
            Ok(Ok(0)) => Err(io::Error::other("closed by the other end")),
            Ok(count) => {
                self.received.extend_from_slice(&bytes[..count?]);
                self.last_byte = Instant::now();
                Ok(true)
            }
        }
    }

    async fn send(&mut self, frame: &[u8], line: &Line) -> io::Result<()> {
        timeout(line.timeout, self.stream.write_all(frame)).await?
    }

    /// The inner error says why no answer came.
    async fn ask_tcp(
        &mut self,
        line: &Line,
        request: Request,
    ) -> io::Result<Result<Answer, String>> {
        self.transaction = self.transaction.wrapping_add(1);
        self.send(&request.tcp_frame(self.transaction), line)
            .await?;
        let deadline = Instant::now() + line.timeout;
        while self.receive(deadline).await? {
            let found = request.tcp_answer(self.transaction, &mut self.received);
            if let Some(answer) =
                found.map_err(|problem| io::Error::new(io::ErrorKind::InvalidData, problem))?
            {
                return Ok(Ok(answer));
            } else if Instant::now() >= deadline {
                break;
            }
        }
        let what = if self.received.is_empty() {
            "no answer"
        } else {
            "only part of an answer"
        };
        Ok(Err(format!("{what} within {:?}", line.timeout)))
    }

    async fn ask_rtu(
        &mut self,
        line: &Line,
        request: Request,
        resting: &Mutex<BTreeMap<u8, Instant>>,
    ) -> io::Result<Result<Answer, String>> {
        let given_up = Instant::now() + line.timeout + line.time_for(256);
        // What has come unasked is thrown away. The timer's last turn lets the runtime see bytes that have just arrived.
        while self
            .receive((self.last_byte + line.silence()).max(Instant::now() + MIN_SILENCE))
            .await?
        {
            self.received.clear();
            if Instant::now() >= given_up {
                return Ok(Err(
                    "the line is never silent; is there another master on it?".into(),
                ));
            }
        }
        self.received.clear();
        let frame = request.rtu_frame();
        let (sent, answer_time) = (
            Instant::now() + line.time_for(frame.len()),
            line.time_for(request.data_bytes() + FRAMING_BYTES),
        );
        lock(resting).insert(request.unit, sent + 2 * line.timeout + answer_time);
        self.send(&frame, line).await?;
        self.last_byte = sent;
        loop {
            // The timeout is for an answer to begin.
            let has_begun = !self.received.is_empty() && self.received != frame;
            let deadline = sent
                + line.timeout
                + if has_begun {
                    answer_time
                } else {
                    Duration::ZERO
                };
            let is_all = !self.receive(deadline).await? || self.received.len() > MAX_RECEIVED_BYTES;
            if let Some(answer) = request.rtu_answer(&self.received, line.has_echo, is_all) {
                lock(resting).remove(&request.unit);
                return Ok(Ok(answer));
            } else if is_all {
                return Ok(Err(match has_begun {
                    true => format!(
                        "no intact answer within {:?}, only other bytes; check baud, parity and wiring",
                        line.timeout
                    ),
                    false => format!("no answer within {:?}", line.timeout),
                }));
            }
        }
    }
}
