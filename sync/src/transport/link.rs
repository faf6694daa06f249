//! What a forwarder needs of a transport.

use std::time::Duration;

use edge_state::Lane;

use crate::encoding::compress::Compression;
use crate::encoding::encoder::Encoding;
use crate::encoding::topic::TopicPattern;
use crate::failure::Failure;

/// What a transport can carry in one batch.
#[derive(Clone, PartialEq)]
pub(crate) enum Layout {
    /// One payload, which the encoding lays out: many readings, or one alert.
    Document,
    /// One reading or alert a line.
    Lines,
    /// Readings or alerts that are routed one by one, by their device. See [`Batch::records`].
    /// The transport compresses.
    Records,
    /// As `Records`, but each is a message of its own, whose key is its topic. An alert's key is empty.
    Messages(TopicPattern),
}

/// What a transport is told of its upstream.
pub(crate) struct LinkSettings {
    pub encoding: Encoding,
    pub compression: Compression,
    pub max_message_bytes: usize,
    pub ack_timeout: Duration,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// A reading that needs more is dropped.
    pub max_payload_bytes: usize,
    pub max_batch_bytes: usize,
    pub max_in_flight: usize,
    /// A batch should be accepted well within this time. `None` if there is no slow link to allow for.
    pub batch_timeout: Option<Duration>,
}

pub(crate) struct Batch {
    pub id: u64,
    pub lane: Lane,
    pub payload: Vec<u8>,
}

impl Batch {
    /// Appends a record to a payload of [`Layout::Records`]: a key and a value, each after its length in four bytes.
    /// A record with no value is left out.
    pub fn append_record(
        payload: &mut Vec<u8>,
        write_key: impl FnOnce(&mut Vec<u8>),
        write_value: impl FnOnce(&mut Vec<u8>),
    ) {
        fn append_sized(payload: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) -> usize {
            let start = payload.len();
            payload.extend_from_slice(&[0; 4]);
            write(payload);
            let size = payload.len() - start - 4;
            payload[start..start + 4].copy_from_slice(&(size as u32).to_le_bytes());
            size
        }
        let start = payload.len();
        append_sized(payload, write_key);
        if append_sized(payload, write_value) == 0 {
            payload.truncate(start);
        }
    }

    /// The keys and values in a payload of [`Layout::Records`].
    pub fn records(&self) -> Vec<(&[u8], &[u8])> {
        let mut rest = &self.payload[..];
        let mut part = || {
            let (size, after) = rest.split_first_chunk()?;
            rest = after;
            rest.split_off(..u32::from_le_bytes(*size) as usize)
        };
        std::iter::from_fn(|| part().zip(part())).collect()
    }
}

pub(crate) enum Event {
    Accepted(u64),
    /// Accepted, but nobody is subscribed.
    NoSubscribers(u64),
    /// Refused for what it holds. The connection goes on.
    Refused(u64, Failure),
    /// The link has taken more of the oldest batch, or its limits have changed.
    Moving,
}

pub(crate) trait Transport {
    type Link: Link;

    fn layout(&self) -> Layout;

    /// Finds out what it can without sending a reading or changing anything, and says what that was.
    async fn probe(&self, settings: &LinkSettings) -> Result<&'static str, Failure> {
        self.connect(settings).await?.close().await;
        Ok("it takes the connection and the login")
    }

    async fn connect(&self, settings: &LinkSettings) -> Result<Self::Link, Failure>;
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

    /// Ends the connection cleanly, if the protocol has a way to.
    async fn close(&mut self) {}
}
