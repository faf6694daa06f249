//! A persistent subscription whose messages are acknowledged only when the caller says so.

use std::collections::BTreeMap;

use bytes::Bytes;
use tracing::warn;

use super::broker::Broker;
use super::filter::{covers, overlap};
use super::incoming::{Incoming, Publish};
use super::outgoing::Outgoing;
use super::repeats::{Fingerprint, Repeats, fingerprint};
use super::session::{Activity, Session};
use crate::failure::Failure;

/// As many as AWS IoT Core takes.
const MAX_FILTERS_A_PACKET: usize = 8;

#[non_exhaustive]
pub struct Message {
    /// To acknowledge it with; `None` at QoS 0.
    pub id: Option<u16>,
    pub topic: String,
    pub payload: Bytes,
    /// The message was too large, and the payload is only its start.
    pub cut_short: bool,
    /// False if it comes from a filter of an earlier config, or is the broker's copy of an earlier message.
    pub wanted: bool,
    pub fingerprint: Fingerprint,
}

#[non_exhaustive]
pub enum SubscriptionEvent {
    Message(Message),
    Subscribed,
    Unsubscribed,
    /// The broker goes on sending what the old filters match, for this reason.
    UnsubscribeRefused(String),
}

pub struct Subscription {
    session: Session,
    filters: Vec<String>,
    /// Those that wider ones make needless, unless the broker refuses any.
    covered_filters: Vec<String>,
    /// Those that the session had before this connection.
    earlier_filters: Vec<String>,
    repeats: Repeats,
    last_packet_id: u16,
    /// The filters of each SUBSCRIBE that has no answer yet.
    subscribing: BTreeMap<u16, Vec<String>>,
    unsubscribing: usize,
    refusals: Vec<String>,
    resumed: bool,
}

impl Subscription {
    /// Connects, and subscribes again even if the broker has kept the session.
    pub async fn open(broker: &Broker, filters: &[String]) -> Result<Subscription, Failure> {
        let connecting = tokio::time::timeout(
            2 * broker.keep_alive,
            Session::connect(broker, true, None, broker.keep_alive),
        );
        let (session, connack) = connecting
            .await
            .map_err(|_| Failure::broken("the broker does not answer"))??;
        if let Some(seconds) = connack
            .session_expiry_seconds
            .filter(|&seconds| seconds < u32::MAX)
        {
            warn!(
                "{} keeps our session, and what waits in it, for only {seconds} s",
                broker.endpoint
            );
        }
        let mut subscription = Subscription {
            session,
            covered_filters: Vec::new(),
            filters: filters.to_vec(),
            earlier_filters: Vec::new(),
            repeats: Repeats::default(),
            last_packet_id: 0,
            subscribing: BTreeMap::new(),
            unsubscribing: 0,
            refusals: Vec::new(),
            resumed: connack.session_present,
        };
        let overlaps = |one: &String| {
            filters
                .iter()
                .any(|other| other != one && overlap(one, other))
        };
        let (marked, plain): (Vec<_>, Vec<_>) = filters
            .iter()
            .cloned()
            .partition(|filter| connack.has_subscription_ids && overlaps(filter));
        // Without subscription ids, the copy for a second filter cannot be told from a new message.
        let (covered, plain): (Vec<_>, Vec<_>) = plain.into_iter().partition(|filter| {
            filters
                .iter()
                .any(|wide| covers(wide, filter) && !covers(filter, wide))
        });
        subscription.covered_filters = covered;
        plain
            .chunks(MAX_FILTERS_A_PACKET)
            .try_for_each(|some| subscription.subscribe(some, None))?;
        (1..)
            .zip(marked)
            .try_for_each(|(id, filter)| subscription.subscribe(&[filter], Some(id)))?;
        Ok(subscription)
    }

    fn next_packet_id(&mut self) -> u16 {
        self.last_packet_id = self.last_packet_id % u16::MAX + 1;
        self.last_packet_id
    }

    fn subscribe(
        &mut self,
        filters: &[String],
        subscription_id: Option<usize>,
    ) -> Result<(), Failure> {
        let id = self.next_packet_id();
        self.subscribing.insert(id, filters.to_vec());
        self.session
            .send(Outgoing::Subscribe {
                id,
                filters,
                subscription_id,
            })
            .map(drop)
    }

    /// Tells it what earlier connections have subscribed to and received.
    pub fn remember(&mut self, earlier_filters: Vec<String>, repeats: Repeats) {
        (self.earlier_filters, self.repeats) = (earlier_filters, repeats);
        if !self.resumed {
            self.earlier_filters.clear();
            self.repeats.unreleased.clear();
        }
    }

    /// For the next connection.
    pub fn into_repeats(self) -> Repeats {
        self.repeats
    }

    /// Ends filters that an earlier config left in the session.
    pub fn unsubscribe(&mut self, filters: &[String]) -> Result<(), Failure> {
        self.earlier_filters.extend_from_slice(filters);
        for filters in filters.chunks(MAX_FILTERS_A_PACKET) {
            let id = self.next_packet_id();
            self.session.send(Outgoing::Unsubscribe { id, filters })?;
            self.unsubscribing += 1;
        }
        Ok(())
    }

    /// Whether the broker still had a session for this client.
    pub fn is_resumed(&self) -> bool {
        self.resumed
    }

    /// What the broker refused, once it has answered the subscription.
    pub fn refusals(&self) -> &[String] {
        &self.refusals
    }

    /// Cancel-safe.
    pub async fn next(&mut self) -> Result<SubscriptionEvent, Failure> {
        loop {
            match self.session.next().await? {
                Activity::Packet {
                    packet: Incoming::Publish(publish),
                    cut_short,
                } => {
                    let (wanted, fingerprint) = (self.is_wanted(&publish), fingerprint(&publish));
                    let Publish {
                        id, topic, payload, ..
                    } = publish;
                    return Ok(SubscriptionEvent::Message(Message {
                        id,
                        topic,
                        payload,
                        cut_short,
                        wanted,
                        fingerprint,
                    }));
                }
                Activity::Packet {
                    packet: Incoming::PubRel { id },
                    ..
                } => {
                    self.repeats.unreleased.remove(&id);
                    self.session.send(Outgoing::PubComp { id })?;
                }
                Activity::Packet {
                    packet: Incoming::SubAck { id, answers },
                    ..
                } => {
                    let Some(filters) = self.subscribing.remove(&id) else {
                        continue;
                    };
                    self.note_answers(&filters, answers)?;
                    if self.subscribing.is_empty() {
                        return Ok(SubscriptionEvent::Subscribed);
                    }
                }
                Activity::Packet {
                    packet:
                        Incoming::UnsubAck {
                            refusal: Some(reason),
                        },
                    ..
                } => {
                    let problem = Failure::refused(format_args!(
                        "the broker refused to end an old filter: {reason}"
                    ));
                    return Ok(SubscriptionEvent::UnsubscribeRefused(problem.to_string()));
                }
                Activity::Packet {
                    packet: Incoming::UnsubAck { refusal: None },
                    ..
                } if self.unsubscribing > 0 => {
                    self.unsubscribing -= 1;
                    if self.unsubscribing == 0 {
                        return Ok(SubscriptionEvent::Unsubscribed);
                    }
                }
                _ => {}
            }
        }
    }

    /// Brokers rewrite topics, so one that matches no filter at all is wanted.
    fn is_wanted(&mut self, message: &Publish) -> bool {
        let matches =
            |filters: &[String]| filters.iter().any(|filter| overlap(&message.topic, filter));
        let is_outdated = matches(&self.earlier_filters) && !matches(&self.filters);
        !self.repeats.is_repeat(message) && !is_outdated
    }

    fn note_answers(
        &mut self,
        filters: &[String],
        answers: Vec<Result<u8, String>>,
    ) -> Result<(), Failure> {
        for (filter, answer) in filters.iter().zip(answers) {
            match answer {
                Ok(0) => {
                    warn!("the broker grants {filter:?} only QoS 0, so a crash can lose messages")
                }
                Ok(_) => {}
                Err(reason) => {
                    let refusal =
                        format!("the broker refused the subscription to {filter:?}: {reason}");
                    self.refusals.push(Failure::refused(refusal).to_string());
                }
            }
        }
        if !self.refusals.is_empty() {
            let covered = std::mem::take(&mut self.covered_filters);
            covered
                .chunks(MAX_FILTERS_A_PACKET)
                .try_for_each(|some| self.subscribe(some, None))?;
        }
        if self.refusals.len() == self.filters.len() {
            Err(Failure::refused(self.refusals.join("; ")))
        } else {
            Ok(())
        }
    }

    /// Keeps the connection alive without taking messages. Cancel-safe, and ends only with a failure.
    pub async fn hold(&mut self) -> Failure {
        self.session.idle().await
    }

    /// Messages must be acknowledged in the order in which they came.
    pub fn acknowledge(&mut self, id: u16) -> Result<(), Failure> {
        let is_qos_2 = self.repeats.unreleased.contains(&id);
        self.session
            .send(if is_qos_2 {
                Outgoing::PubRec { id }
            } else {
                Outgoing::PubAck { id }
            })
            .map(drop)
    }

    pub async fn close(&mut self) {
        self.session.close().await;
    }
}
