//! The packets that the agent sends, with one set of types for both protocol versions.

use bytes::{Bytes, BytesMut};
use rumqttc::mqttbytes::{QoS, v4};
use rumqttc::v5::mqttbytes::{QoS as QoS5, v5};

use super::broker::{Broker, Protocol};
use crate::failure::Failure;

/// Brokers allow only about 20 unacknowledged messages unless they are told more, and discard what queues up behind.
const RECEIVE_MAXIMUM: u16 = u16::MAX;

/// A message that nobody confirms.
#[derive(Clone, Copy)]
pub(crate) struct Notice<'a> {
    pub topic: &'a str,
    pub payload: &'a [u8],
    pub retain: bool,
}

pub(crate) enum Outgoing<'a> {
    /// A persistent session outlives the connection.
    Connect {
        broker: &'a Broker,
        persistent: bool,
        will: Option<Notice<'a>>,
    },
    Notice(Notice<'a>),
    Publish {
        id: u16,
        topic: &'a str,
        payload: Bytes,
        retain: bool,
    },
    /// MQTT 5 puts `subscription_id` on each message that these filters bring.
    Subscribe {
        subscription_id: Option<usize>,
        id: u16,
        filters: &'a [String],
    },
    Unsubscribe {
        id: u16,
        filters: &'a [String],
    },
    PubAck {
        id: u16,
    },
    PubRec {
        id: u16,
    },
    PubComp {
        id: u16,
    },
    Ping,
    Disconnect,
}

pub(crate) fn write(
    protocol: Protocol,
    packet: Outgoing,
    out: &mut BytesMut,
) -> Result<(), Failure> {
    match protocol {
        Protocol::V5 => as_v5(packet)
            .write(out, None)
            .map(drop)
            .map_err(Failure::refused),
        Protocol::V311 => as_v4(packet)
            .write(out, usize::MAX)
            .map(drop)
            .map_err(Failure::refused),
    }
}

fn credentials(broker: &Broker) -> Option<(String, String)> {
    let password = broker.password.as_ref().map(|secret| secret.0.clone());
    broker
        .username
        .clone()
        .map(|username| (username, password.unwrap_or_default()))
}

fn as_v5(packet: Outgoing) -> v5::Packet {
    match packet {
        Outgoing::Connect {
            broker,
            persistent,
            will,
        } => {
            let session_expiry_interval = persistent.then_some(u32::MAX);
            let connect = v5::Connect {
                keep_alive: broker.keep_alive.as_secs() as u16,
                client_id: broker.client_id.clone(),
                clean_start: !persistent,
                properties: Some(v5::ConnectProperties {
                    session_expiry_interval,
                    receive_maximum: persistent.then_some(RECEIVE_MAXIMUM),
                    ..v5::ConnectProperties::new()
                }),
            };
            let will = will.map(|will| {
                v5::LastWill::new(
                    will.topic,
                    will.payload,
                    QoS5::AtLeastOnce,
                    will.retain,
                    None,
                )
            });
            v5::Packet::Connect(
                connect,
                will,
                credentials(broker).map(|(user, password)| v5::Login::new(user, password)),
            )
        }
        Outgoing::Notice(Notice {
            topic,
            payload,
            retain,
        }) => v5::Packet::Publish(v5::Publish {
            retain,
            ..v5::Publish::new(topic, QoS5::AtMostOnce, payload.to_vec(), None)
        }),
        Outgoing::Publish {
            id,
            topic,
            payload,
            retain,
        } => v5::Packet::Publish(v5::Publish {
            retain,
            pkid: id,
            ..v5::Publish::new(topic, QoS5::AtLeastOnce, payload, None)
        }),
        Outgoing::Subscribe {
            id,
            filters,
            subscription_id,
        } => {
            // A retained message would otherwise come again at every reconnect.
            let filter = |path: &String| v5::Filter {
                retain_forward_rule: v5::RetainForwardRule::OnNewSubscribe,
                ..v5::Filter::new(path, QoS5::AtLeastOnce)
            };
            v5::Packet::Subscribe(v5::Subscribe {
                pkid: id,
                filters: filters.iter().map(filter).collect(),
                properties: subscription_id.map(|id| v5::SubscribeProperties {
                    id: Some(id),
                    user_properties: Vec::new(),
                }),
            })
        }
        Outgoing::Unsubscribe { id, filters } => v5::Packet::Unsubscribe(v5::Unsubscribe {
            pkid: id,
            filters: filters.to_vec(),
            properties: None,
        }),
        Outgoing::PubAck { id } => v5::Packet::PubAck(v5::PubAck::new(id, None)),
        Outgoing::PubRec { id } => v5::Packet::PubRec(v5::PubRec::new(id, None)),
        Outgoing::PubComp { id } => v5::Packet::PubComp(v5::PubComp::new(id, None)),
        Outgoing::Ping => v5::Packet::PingReq(v5::PingReq),
        Outgoing::Disconnect => v5::Packet::Disconnect(v5::Disconnect::new(
            v5::DisconnectReasonCode::NormalDisconnection,
        )),
    }
}

fn as_v4(packet: Outgoing) -> v4::Packet {
    match packet {
        Outgoing::Connect {
            broker,
            persistent,
            will,
        } => v4::Packet::Connect(v4::Connect {
            keep_alive: broker.keep_alive.as_secs() as u16,
            clean_session: !persistent,
            login: credentials(broker).map(|(user, password)| v4::Login::new(user, password)),
            last_will: will.map(|will| {
                v4::LastWill::new(will.topic, will.payload, QoS::AtLeastOnce, will.retain)
            }),
            ..v4::Connect::new(&broker.client_id)
        }),
        Outgoing::Notice(Notice {
            topic,
            payload,
            retain,
        }) => v4::Packet::Publish(v4::Publish {
            retain,
            ..v4::Publish::new(topic, QoS::AtMostOnce, payload)
        }),
        Outgoing::Publish {
            id,
            topic,
            payload,
            retain,
        } => v4::Packet::Publish(v4::Publish {
            retain,
            pkid: id,
            ..v4::Publish::from_bytes(topic, QoS::AtLeastOnce, payload)
        }),
        Outgoing::Subscribe { id, filters, .. } => {
            let filters = filters
                .iter()
                .map(|path| v4::SubscribeFilter::new(path.clone(), QoS::AtLeastOnce))
                .collect();
            v4::Packet::Subscribe(v4::Subscribe { pkid: id, filters })
        }
        Outgoing::Unsubscribe { id, filters } => v4::Packet::Unsubscribe(v4::Unsubscribe {
            pkid: id,
            topics: filters.to_vec(),
        }),
        Outgoing::PubAck { id } => v4::Packet::PubAck(v4::PubAck::new(id)),
        Outgoing::PubRec { id } => v4::Packet::PubRec(v4::PubRec::new(id)),
        Outgoing::PubComp { id } => v4::Packet::PubComp(v4::PubComp::new(id)),
        Outgoing::Ping => v4::Packet::PingReq,
        Outgoing::Disconnect => v4::Packet::Disconnect,
    }
}
