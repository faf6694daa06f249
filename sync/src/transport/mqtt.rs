//! The `mqtt` upstream: one QoS 1 message a batch, or one a reading.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use edge_state::Lane;

use super::discovery::{self, Discovery};
use super::link::{Batch, Event, Layout, Limits, Link, LinkSettings, Transport};
use crate::encoding::topic::TopicPattern;
use crate::failure::{Failure, FailureKind};
use crate::net::mqtt::broker::Broker;
use crate::net::mqtt::incoming::{Incoming, PubAckReason};
use crate::net::mqtt::outgoing::{Notice, Outgoing};
use crate::net::mqtt::session::{Activity, Session};

/// The fixed header at its longest, the topic's length, the packet id and an empty list of properties.
const PUBLISH_OVERHEAD_BYTES: usize = 5 + 2 + 2 + 1;
/// With less room than this every reading would be dropped as too large, so the limit is taken for a mistake.
const MIN_PAYLOAD_BYTES: usize = 200;
/// Where a broker sets no limit of its own.
const MAX_UNANSWERED: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct MqttTarget {
    pub broker: Broker,
    pub topic: String,
    pub alert_topic: String,
    pub status: Option<StatusTopic>,
    /// If set, each reading is a message of its own on this topic, and `topic` is not used.
    pub topic_of_each: Option<TopicPattern>,
    pub retain: bool,
    pub discovery: Option<Discovery>,
}

impl MqttTarget {
    pub fn new(broker: Broker, topic: String, alert_topic: String) -> MqttTarget {
        MqttTarget {
            broker,
            topic,
            alert_topic,
            status: None,
            topic_of_each: None,
            retain: false,
            discovery: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct StatusTopic {
    pub topic: String,
    pub interval: Duration,
    pub retain: bool,
    /// The last will, which is also sent at a clean stop.
    pub offline: Vec<u8>,
}

impl StatusTopic {
    pub fn new(topic: String, offline: Vec<u8>) -> StatusTopic {
        StatusTopic {
            topic,
            interval: Duration::from_secs(60),
            retain: true,
            offline,
        }
    }

    fn notice<'a>(&'a self, payload: &'a [u8]) -> Notice<'a> {
        Notice {
            topic: &self.topic,
            payload,
            retain: self.retain,
        }
    }
}

struct Message {
    topic: String,
    payload: Bytes,
    retain: bool,
    /// `None` for an announcement.
    batch_id: Option<u64>,
}

struct Unanswered {
    packet_id: u16,
    batch_id: Option<u64>,
    /// Where the packet ends in the stream.
    end: u64,
}

pub(crate) struct Publisher {
    session: Session,
    target: MqttTarget,
    limits: Limits,
    /// What waits for room in the broker's window.
    queue: VecDeque<Message>,
    unanswered: VecDeque<Unanswered>,
    /// Each batch's id, and how many of its messages have no answer yet.
    open_batches: VecDeque<(u64, usize)>,
    can_retain: bool,
    last_packet_id: u16,
}

impl Transport for MqttTarget {
    type Link = Publisher;

    fn layout(&self) -> Layout {
        self.topic_of_each
            .clone()
            .map_or(Layout::Document, Layout::Messages)
    }

    async fn probe(&self, settings: &LinkSettings) -> Result<&'static str, Failure> {
        // Its will must not say that a running agent is offline.
        let silent = MqttTarget {
            status: None,
            discovery: None,
            ..self.clone()
        };
        silent.connect(settings).await?.close().await;
        Ok("it takes the connection and the login; only a message can show that it takes the topic")
    }

    async fn connect(&self, settings: &LinkSettings) -> Result<Publisher, Failure> {
        let will = self
            .status
            .as_ref()
            .map(|status| status.notice(&status.offline));
        let (session, connack) =
            Session::connect(&self.broker, false, will, settings.ack_timeout).await?;
        if connack.max_qos == Some(0) {
            return Err(Failure::refused(
                "the broker allows only QoS 0, under which it never confirms a message",
            ));
        }
        let max_packet_bytes = settings.max_message_bytes.min(
            connack
                .max_packet_bytes
                .map_or(usize::MAX, |max| max as usize),
        );
        let topics = [&self.topic, &self.alert_topic]
            .into_iter()
            .chain(self.status.as_ref().map(|status| &status.topic));
        let max_payload_bytes = max_packet_bytes
            .saturating_sub(PUBLISH_OVERHEAD_BYTES + topics.map(String::len).max().unwrap_or(0));
        if max_payload_bytes < MIN_PAYLOAD_BYTES {
            return Err(Failure::refused(format_args!(
                "packets of {max_packet_bytes} bytes are too small for any reading"
            )));
        }
        let limits = Limits {
            max_payload_bytes,
            max_batch_bytes: max_payload_bytes,
            max_in_flight: connack.receive_max.unwrap_or(u16::MAX).max(1).into(),
            batch_timeout: Some(settings.ack_timeout.min(session.keep_alive)),
        };
        let mut target = self.clone();
        if let Some(status) = target
            .status
            .as_mut()
            .filter(|status| status.retain && connack.lacks_retain)
        {
            tracing::warn!(
                "{} cannot retain messages, so the status is sent without that",
                self.broker.endpoint
            );
            status.retain = false;
        }
        if connack.lacks_retain && (target.retain || target.discovery.is_some()) {
            tracing::warn!(
                "{} cannot retain messages, so they are sent without that",
                self.broker.endpoint
            );
        }
        let (queue, unanswered, open_batches) = Default::default();
        let can_retain = !connack.lacks_retain;
        let mut publisher = Publisher {
            session,
            target,
            limits,
            queue,
            unanswered,
            open_batches,
            can_retain,
            last_packet_id: 0,
        };
        if let Some(discovery) = &self.discovery {
            let (id, filters) = (
                publisher.next_packet_id(),
                &[discovery::STATUS_TOPIC.into()],
            );
            publisher.session.send(Outgoing::Subscribe {
                id,
                filters,
                subscription_id: None,
            })?;
            if discovery.set_must_repeat(false) {
                publisher.announce(discovery.all());
            }
        }
        Ok(publisher)
    }
}

impl Publisher {
    fn next_packet_id(&mut self) -> u16 {
        self.last_packet_id = self.last_packet_id % u16::MAX + 1;
        self.last_packet_id
    }

    fn announce(&mut self, entities: Vec<(String, Bytes)>) {
        let max_bytes = self.limits.max_payload_bytes;
        let fitting = entities
            .into_iter()
            .filter(|(topic, payload)| topic.len() + payload.len() <= max_bytes);
        self.queue.extend(fitting.map(|(topic, payload)| Message {
            topic,
            payload,
            retain: true,
            batch_id: None,
        }));
    }

    fn has_announcements_waiting(&self) -> bool {
        self.queue.iter().any(|message| message.batch_id.is_none())
    }

    fn fill_window(&mut self) -> Result<(), Failure> {
        while self.unanswered.len() < self.limits.max_in_flight.min(MAX_UNANSWERED)
            && let Some(Message {
                topic,
                payload,
                retain,
                batch_id,
            }) = self.queue.pop_front()
        {
            let (id, retain) = (self.next_packet_id(), retain && self.can_retain);
            let end = self.session.send(Outgoing::Publish {
                id,
                topic: &topic,
                payload,
                retain,
            })?;
            self.unanswered.push_back(Unanswered {
                packet_id: id,
                batch_id,
                end,
            });
        }
        Ok(())
    }

    /// `None` for a packet that was not waited for.
    fn answered(&mut self, packet_id: u16, reason: PubAckReason) -> Option<Result<Event, Failure>> {
        let index = self
            .unanswered
            .iter()
            .position(|sent| sent.packet_id == packet_id)?;
        let batch_id = self.unanswered.remove(index)?.batch_id;
        let Some(index) = self
            .open_batches
            .iter()
            .position(|(id, _)| Some(*id) == batch_id)
        else {
            // Readings matter more than their announcement.
            if let PubAckReason::Refused(reason) = reason {
                tracing::warn!(
                    "{}",
                    Failure::refused(format_args!(
                        "the broker refused a discovery message: {reason}"
                    ))
                );
            }
            return Some(Ok(Event::Moving));
        };
        self.open_batches[index].1 -= 1;
        let (id, left) = self.open_batches[index];
        if left == 0 {
            self.open_batches.remove(index);
        }
        Some(match reason {
            PubAckReason::TooLarge => Err(Failure::new(
                FailureKind::TooLarge(Some(id)),
                "a message was too large for the broker",
            )),
            PubAckReason::Refused(reason) => Err(Failure::refused(format_args!(
                "the broker refused a message: {reason}"
            ))),
            _ if left > 0 => Ok(Event::Moving),
            PubAckReason::Accepted => Ok(Event::Accepted(id)),
            PubAckReason::NoSubscribers => Ok(Event::NoSubscribers(id)),
        })
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        if self.has_announcements_waiting()
            || self.unanswered.iter().any(|sent| sent.batch_id.is_none())
        {
            self.target
                .discovery
                .iter()
                .for_each(|discovery| _ = discovery.set_must_repeat(true));
        }
    }
}

impl Link for Publisher {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn send(&mut self, batch: Batch) -> Result<(), Failure> {
        let (batch_id, is_alert) = (Some(batch.id), batch.lane == Lane::Alerts);
        let topic = if is_alert {
            &self.target.alert_topic
        } else {
            &self.target.topic
        }
        .clone();
        if self.target.topic_of_each.is_none() {
            self.open_batches.push_back((batch.id, 1));
            self.queue.push_back(Message {
                topic,
                payload: batch.payload.into(),
                retain: false,
                batch_id,
            });
            return self.fill_window();
        }
        let records = batch.records();
        self.open_batches.push_back((batch.id, records.len()));
        for (own_topic, payload) in records {
            let topic = if is_alert {
                topic.clone()
            } else {
                String::from_utf8_lossy(own_topic).into_owned()
            };
            if let Some(discovery) = self.target.discovery.as_ref().filter(|_| !is_alert) {
                let status_topic = self.target.status.as_ref().map(|status| &*status.topic);
                self.announce(discovery.new_entities(&topic, payload, status_topic));
            }
            let (payload, retain) = (
                Bytes::copy_from_slice(payload),
                self.target.retain && !is_alert,
            );
            self.queue.push_back(Message {
                topic,
                payload,
                retain,
                batch_id,
            });
        }
        self.fill_window()
    }

    async fn next(&mut self) -> Result<Event, Failure> {
        loop {
            self.fill_window()?;
            match self.session.next().await? {
                // Later batches that vanish into a buffer say nothing of the link.
                Activity::Wrote { from }
                    if self
                        .unanswered
                        .front()
                        .is_some_and(|oldest| from < oldest.end) =>
                {
                    return Ok(Event::Moving);
                }
                Activity::Packet {
                    packet: Incoming::PubAck { id, reason },
                    ..
                } => {
                    if let Some(event) = self.answered(id, reason) {
                        return event;
                    }
                }
                Activity::Packet {
                    packet: Incoming::Publish(birth),
                    ..
                } => {
                    birth
                        .id
                        .into_iter()
                        .try_for_each(|id| self.session.send(Outgoing::PubAck { id }).map(drop))?;
                    let has_started = !birth.retained
                        && birth.payload == "online"
                        && !self.has_announcements_waiting();
                    if let Some(discovery) = self.target.discovery.as_ref().filter(|_| has_started)
                    {
                        self.announce(discovery.all());
                    }
                }
                _ => {}
            }
        }
    }

    fn status_interval(&self) -> Option<Duration> {
        self.target.status.as_ref().map(|status| status.interval)
    }

    fn send_status(&mut self, payload: Vec<u8>) -> Result<(), Failure> {
        if payload.len() > self.limits.max_payload_bytes {
            tracing::warn!(
                "the status takes {} bytes, more than a message may have, and is not published",
                payload.len()
            );
        } else if let Some(status) = &self.target.status {
            self.session
                .send(Outgoing::Notice(status.notice(&payload)))?;
        }
        Ok(())
    }

    async fn close(&mut self) {
        // A broker discards the will of a client that sends DISCONNECT.
        if let Some(offline) = self
            .target
            .status
            .as_ref()
            .map(|status| status.offline.clone())
        {
            let _ = self.send_status(offline);
        }
        self.session.close().await;
    }
}
