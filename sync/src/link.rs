//! What a forwarder needs of a transport.

use std::fmt::Display;
use std::time::Duration;

use edge_state::Lane;

use crate::batch::Shape;

/// Why a connection ended or could not be made, in words for the operator.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    message: String,
    pub(crate) kind: FailureKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FailureKind {
    /// The connection broke without a reason given.
    Broken,
    Stalled,
    /// The upstream said no, and perhaps when to come back.
    Refused(Option<Duration>),
    /// The batch with this id, or else one of those in flight.
    TooLarge(Option<u64>),
}

impl Failure {
    pub(crate) fn new(kind: FailureKind, message: impl Display) -> Failure {
        // A server's words must not drive a terminal or forge a log line.
        let printable = message.to_string().chars().take(500).map(|c| if c.is_control() { ' ' } else { c }).collect();
        Failure { message: printable, kind }
    }

    pub(crate) fn broken(message: impl Display) -> Failure {
        Failure::new(FailureKind::Broken, message)
    }

    pub(crate) fn refused(message: impl Display) -> Failure {
        Failure::new(FailureKind::Refused(None), message)
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Failure::broken(crate::tls::describe(&error))
    }
}

impl From<edge_state::Error> for Failure {
    fn from(error: edge_state::Error) -> Self {
        Failure::refused(format_args!("cannot read the spool: {error}"))
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// A reading that needs more is dropped.
    pub max_payload_bytes: usize,
    pub max_batch_bytes: usize,
    pub max_in_flight: usize,
    /// A batch should be accepted well within this time. `None` if there is no slow link to allow for.
    pub patience: Option<Duration>,
}

pub(crate) struct Batch {
    pub id: u64,
    pub lane: Lane,
    pub payload: Vec<u8>,
}

pub(crate) enum Event {
    Accepted(u64),
    /// Accepted, but nobody is subscribed.
    Unheard(u64),
    /// The link has taken more of the oldest batch.
    Moving,
}

pub(crate) trait Transport {
    const SHAPE: Shape;
    type Link: Link;

    async fn connect(&self, settings: &crate::Settings) -> Result<Self::Link, Failure>;
}

pub(crate) trait Link {
    fn limits(&self) -> Limits;

    /// Queues a batch. It moves while `next` is awaited.
    fn send(&mut self, batch: Batch) -> Result<(), Failure>;

    /// Cancel-safe.
    async fn next(&mut self) -> Result<Event, Failure>;

    /// How often the link wants the gateway's status.
    fn status_interval(&self) -> Option<Duration> {
        None
    }

    fn send_status(&mut self, _status: Vec<u8>) -> Result<(), Failure> {
        Ok(())
    }

    /// Says goodbye, where the protocol has a word for it.
    async fn close(&mut self) {}
}
