//! One MQTT connection: its buffers, packet boundaries and keep-alive.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use tokio::io::AsyncWrite;
use tokio::time::{Instant, Sleep, sleep};

use super::broker::{Broker, Protocol};
use super::incoming::{self, ConnAck, Incoming};
use super::outgoing::{self, Notice, Outgoing};
use crate::failure::{Failure, FailureKind};
use crate::net::endpoint::Stream;

/// A larger incoming message is cut to `KEPT_BYTES`, which hold any topic, and the rest is read and discarded.
pub(crate) const MAX_INCOMING_BYTES: usize = 4 << 20;
const KEPT_BYTES: usize = 80 << 10;
const READ_BYTES: usize = 4 << 10;

pub(crate) enum Activity {
    Packet {
        packet: Incoming,
        cut_short: bool,
    },
    /// The socket took bytes, starting this far into all that was ever queued.
    Wrote {
        from: u64,
    },
}

pub(crate) struct Session {
    stream: Box<dyn Stream>,
    protocol: Protocol,
    inbound: BytesMut,
    discard_bytes: usize,
    outbound: BytesMut,
    written: u64,
    pub keep_alive: Duration,
    /// How long a ping may go unanswered while nothing else moves.
    silence_timeout: Duration,
    last_write: Instant,
    last_read: Instant,
    awaits_pong: bool,
    timer: Pin<Box<Sleep>>,
}

impl Session {
    /// If the broker refuses to retain the will, it connects without that, and the answer says `lacks_retain`.
    pub async fn connect(
        broker: &Broker,
        persistent: bool,
        will: Option<Notice<'_>>,
        silence_timeout: Duration,
    ) -> Result<(Session, ConnAck), Failure> {
        let attempt = async |will| {
            Session::greet(
                broker.endpoint.connect().await?,
                broker,
                persistent,
                will,
                silence_timeout,
            )
            .await
        };
        let refused = || Failure::refused("the broker refused the connection: RetainNotSupported");
        let is_hang_up = |failure: &Failure| {
            broker.protocol == Protocol::V311 && failure.kind == FailureKind::Broken
        };
        let unretained = will.map(|will| Notice {
            retain: false,
            ..will
        });
        match attempt(will).await {
            Ok(Some(connected)) => return Ok(connected),
            outcome if will.is_none_or(|will| !will.retain) => return outcome?.ok_or_else(refused),
            Ok(None) => {}
            // Under 3.1.1 a hang-up is the only way to say so. To rule out the link, it must happen again after a
            // connection that worked.
            Err(failure) if is_hang_up(&failure) => {
                attempt(unretained)
                    .await?
                    .ok_or_else(refused)?
                    .0
                    .close()
                    .await;
                match attempt(will).await {
                    Err(failure) if is_hang_up(&failure) => {}
                    outcome => return outcome?.ok_or_else(refused),
                }
            }
            Err(failure) => return Err(failure),
        }
        let (session, connack) = attempt(unretained).await?.ok_or_else(refused)?;
        Ok((
            session,
            ConnAck {
                lacks_retain: true,
                ..connack
            },
        ))
    }

    /// `None` if the broker refuses to retain the will.
    async fn greet(
        stream: Box<dyn Stream>,
        broker: &Broker,
        persistent: bool,
        will: Option<Notice<'_>>,
        silence_timeout: Duration,
    ) -> Result<Option<(Session, ConnAck)>, Failure> {
        let mut session = Session {
            stream,
            protocol: broker.protocol,
            inbound: BytesMut::new(),
            discard_bytes: 0,
            outbound: BytesMut::new(),
            written: 0,
            keep_alive: Duration::from_secs(broker.keep_alive.as_secs()),
            silence_timeout: silence_timeout.max(broker.keep_alive),
            last_write: Instant::now(),
            last_read: Instant::now(),
            awaits_pong: true,
            timer: Box::pin(sleep(Duration::ZERO)),
        };
        session.send(Outgoing::Connect {
            broker,
            persistent,
            will,
        })?;
        loop {
            // A broker that wants another protocol just hangs up.
            let hint = |failure: Failure| match failure.kind {
                FailureKind::Broken => Failure::broken(format_args!(
                    "{failure}, before it answered; unless the link is down, check the port, TLS and `protocol`"
                )),
                _ => failure,
            };
            match session.next().await.map_err(hint)? {
                Activity::Packet {
                    packet: Incoming::ConnAck(connack),
                    ..
                } => {
                    // Zero only means that the broker needs no pings. We still need to notice a dead link.
                    if let Some(seconds @ 1..) = connack.keep_alive_seconds {
                        session.keep_alive = Duration::from_secs(seconds.into());
                    }
                    session.timer.as_mut().reset(Instant::now());
                    return Ok(Some((session, connack)));
                }
                Activity::Packet {
                    packet: Incoming::RetainRefused,
                    ..
                } => return Ok(None),
                Activity::Packet { .. } => {
                    return Err(Failure::refused("the server does not speak MQTT"));
                }
                Activity::Wrote { .. } => {}
            }
        }
    }

    /// Queues a packet, and says how far into all that was ever queued it ends.
    pub fn send(&mut self, packet: Outgoing) -> Result<u64, Failure> {
        outgoing::write(self.protocol, packet, &mut self.outbound)?;
        Ok(self.written + self.outbound.len() as u64)
    }

    /// Cancel-safe.
    pub async fn next(&mut self) -> Result<Activity, Failure> {
        poll_fn(|cx| {
            // Reading comes first: a broker that hangs up on a write has often said why.
            if let Poll::Ready(activity) = self.poll_read(cx) {
                // A flood must not starve pings and acks. A failure shows again at the next call.
                if activity.is_ok() && self.last_write.elapsed() >= self.keep_alive {
                    let _ = (self.keep_alive(cx), self.poll_write(cx));
                }
                return Poll::Ready(activity);
            }
            self.keep_alive(cx)?;
            self.poll_write(cx)
        })
        .await
    }

    /// Writes and pings without reading, for a reader that is held back. Ends only with a failure.
    pub async fn idle(&mut self) -> Failure {
        loop {
            let step = poll_fn(|cx| {
                self.awaits_pong = false;
                self.keep_alive(cx)?;
                self.poll_write(cx)
            });
            if let Err(failure) = step.await {
                return failure;
            }
        }
    }

    pub async fn close(&mut self) {
        if self.send(Outgoing::Disconnect).is_ok() {
            // Reading on until the broker closes keeps a reset from overtaking what was written.
            while self.next().await.is_ok() {}
        }
    }

    fn keep_alive(&mut self, cx: &mut Context) -> Result<(), Failure> {
        while self.timer.as_mut().poll(cx).is_ready() {
            let now = Instant::now();
            let ping_at = self.last_write + self.keep_alive;
            let dead_at = self.last_write.max(self.last_read) + self.silence_timeout;
            if self.awaits_pong && now >= dead_at {
                return Err(Failure::new(
                    FailureKind::Stalled,
                    format_args!("the broker has been silent for {:?}", self.silence_timeout),
                ));
            }
            if !self.awaits_pong && now >= ping_at {
                self.send(Outgoing::Ping)?;
                (self.awaits_pong, self.last_write) = (true, now);
            }
            let next = if self.awaits_pong {
                dead_at.max(now + Duration::from_secs(1))
            } else {
                ping_at
            };
            self.timer.as_mut().reset(next.min(now + self.keep_alive));
        }
        Ok(())
    }

    fn poll_write(&mut self, cx: &mut Context) -> Poll<Result<Activity, Failure>> {
        if self.outbound.is_empty() {
            ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
            return Poll::Pending;
        }
        let count = ready!(Pin::new(&mut self.stream).poll_write(cx, &self.outbound))?;
        self.outbound.advance(count);
        self.last_write = Instant::now();
        self.written += count as u64;
        Poll::Ready(Ok(Activity::Wrote {
            from: self.written - count as u64,
        }))
    }

    fn poll_read(&mut self, cx: &mut Context) -> Poll<Result<Activity, Failure>> {
        loop {
            let discarded = self.discard_bytes.min(self.inbound.len());
            self.inbound.advance(discarded);
            self.discard_bytes -= discarded;
            if let Some(activity) = self.take_packet()? {
                return Poll::Ready(Ok(activity));
            }
            self.inbound.reserve(READ_BYTES);
            if ready!(tokio_util::io::poll_read_buf(
                Pin::new(&mut self.stream),
                cx,
                &mut self.inbound
            ))? == 0
            {
                return Poll::Ready(Err(Failure::broken("the broker closed the connection")));
            }
            (self.awaits_pong, self.last_read) = (false, Instant::now());
        }
    }

    fn take_packet(&mut self) -> Result<Option<Activity>, Failure> {
        let Some((body_bytes, length_bytes)) =
            self.inbound.get(1..).and_then(incoming::read_length)
        else {
            return if self.inbound.len() < 5 {
                Ok(None)
            } else {
                Err(Failure::refused("the server does not speak MQTT"))
            };
        };
        let mut header_bytes = 1 + length_bytes;
        let cut_short = body_bytes > MAX_INCOMING_BYTES;
        let kept = if cut_short { KEPT_BYTES } else { body_bytes };
        if self.inbound.len() < header_bytes + kept {
            return Ok(None);
        }
        let mut bytes = self.inbound.split_to(header_bytes + kept);
        if cut_short {
            self.discard_bytes = body_bytes - kept;
            let mut shorter = BytesMut::from(
                &[
                    bytes[0],
                    kept as u8 | 0x80,
                    (kept >> 7) as u8 | 0x80,
                    (kept >> 14) as u8,
                ][..],
            );
            shorter.put_slice(&bytes[header_bytes..]);
            (bytes, header_bytes) = (shorter, 4);
        }
        Ok(Some(Activity::Packet {
            packet: incoming::read(self.protocol, bytes, header_bytes)?,
            cut_short,
        }))
    }
}
