//! The packets that a broker sends, with one set of types for both protocol versions.

use bytes::{Bytes, BytesMut};
use rumqttc::mqttbytes::{QoS, v4};
use rumqttc::v5::mqttbytes::{QoS as QoS5, v5};

use super::broker::Protocol;
use crate::failure::{Failure, FailureKind};

const PUBLISH: u8 = 3;
const PUBACK: u8 = 4;
const DISCONNECT: u8 = 14;
const PACKET_TOO_LARGE: u8 = 0x95;

#[derive(Clone, Copy, Default)]
pub(crate) struct ConnAck {
    pub session_present: bool,
    pub session_expiry_seconds: Option<u32>,
    pub receive_max: Option<u16>,
    pub max_qos: Option<u8>,
    pub max_packet_bytes: Option<u32>,
    pub keep_alive_seconds: Option<u16>,
    pub lacks_retain: bool,
    pub has_subscription_ids: bool,
}

#[derive(Default)]
pub(crate) struct Publish {
    /// `None` at QoS 0.
    pub id: Option<u16>,
    pub is_qos_2: bool,
    pub topic: String,
    pub payload: Bytes,
    pub retained: bool,
    pub subscription_ids: Vec<usize>,
}

pub(crate) enum Incoming {
    ConnAck(ConnAck),
    /// The broker turns the connection down, because its will is to be retained.
    RetainRefused,
    Publish(Publish),
    PubRel {
        id: u16,
    },
    PubAck {
        id: u16,
        reason: PubAckReason,
    },
    /// For each filter, the QoS granted or the reason for refusing it.
    SubAck {
        id: u16,
        answers: Vec<Result<u8, String>>,
    },
    UnsubAck {
        refusal: Option<String>,
    },
    Other,
}

pub(crate) enum PubAckReason {
    Accepted,
    NoSubscribers,
    TooLarge,
    Refused(String),
}

fn malformed(error: impl std::fmt::Display) -> Failure {
    Failure::refused(format_args!(
        "the broker's answer is not valid MQTT of this version: {error}"
    ))
}

/// `packet` is exactly one packet, whose fixed header takes `header_bytes`.
pub(crate) fn read(
    protocol: Protocol,
    mut packet: BytesMut,
    header_bytes: usize,
) -> Result<Incoming, Failure> {
    if protocol == Protocol::V311 {
        return from_v4(v4::Packet::read(&mut packet, usize::MAX).map_err(malformed)?);
    }
    // rumqttc knows neither Mosquitto's "too large" in a PUBACK, nor a DISCONNECT without properties.
    match (packet[0] >> 4, &packet[header_bytes..]) {
        (PUBACK, &[high, low, PACKET_TOO_LARGE, ..]) => Ok(Incoming::PubAck {
            id: u16::from_be_bytes([high, low]),
            reason: PubAckReason::TooLarge,
        }),
        (DISCONNECT, body) => {
            let code = body.first().copied().unwrap_or(0);
            let reason = match v5::Packet::read(&mut packet, None) {
                Ok(v5::Packet::Disconnect(disconnect)) => {
                    disconnect.properties.and_then(|given| given.reason_string)
                }
                _ => None,
            };
            Err(disconnected(code, reason))
        }
        // With several subscription ids it stops short of the properties' end, and takes the rest for payload.
        (PUBLISH, body) => {
            let payload_bytes = payload_bytes(body, packet[0] & 6 != 0)
                .ok_or_else(|| malformed("a short PUBLISH"))?;
            let mut incoming = from_v5(v5::Packet::read(&mut packet, None).map_err(malformed)?)?;
            if let Incoming::Publish(Publish { payload, .. }) = &mut incoming {
                *payload = payload.split_off(payload.len().saturating_sub(payload_bytes));
            }
            Ok(incoming)
        }
        _ => from_v5(v5::Packet::read(&mut packet, None).map_err(malformed)?),
    }
}

/// A variable-length integer at the start of the bytes, and its size.
pub(crate) fn read_length(bytes: &[u8]) -> Option<(usize, usize)> {
    let size = 1 + bytes.iter().take(4).position(|byte| byte & 0x80 == 0)?;
    Some((
        bytes[..size]
            .iter()
            .rfold(0, |sum, byte| sum << 7 | usize::from(byte & 0x7F)),
        size,
    ))
}

/// What follows the topic, the packet id and the properties of an MQTT 5 PUBLISH.
fn payload_bytes(body: &[u8], has_id: bool) -> Option<usize> {
    let (topic_bytes, rest) = body.split_first_chunk()?;
    let rest =
        rest.get(usize::from(u16::from_be_bytes(*topic_bytes)) + if has_id { 2 } else { 0 }..)?;
    let (property_bytes, length_bytes) = read_length(rest)?;
    rest.len().checked_sub(length_bytes + property_bytes)
}

/// A reason code, with the broker's own words if it gave any.
fn explained(code: impl std::fmt::Debug, reason: Option<String>) -> String {
    reason.map_or_else(
        || format!("{code:?}"),
        |reason| format!("{code:?}: {reason}"),
    )
}

fn disconnected(code: u8, reason: Option<String>) -> Failure {
    match v5::DisconnectReasonCode::try_from(code) {
        Ok(v5::DisconnectReasonCode::PacketTooLarge) => Failure::new(
            FailureKind::TooLarge(None),
            "a message was too large for the broker",
        ),
        Ok(v5::DisconnectReasonCode::SessionTakenOver) => {
            Failure::refused("another client has connected with our client_id")
        }
        Ok(code) => Failure::refused(format_args!(
            "the broker disconnected: {}",
            explained(code, reason)
        )),
        Err(_) => Failure::refused(format_args!(
            "the broker disconnected with reason {code:#04x}"
        )),
    }
}

fn connection_refused(code: impl std::fmt::Debug, reason: Option<String>) -> Failure {
    let hint = match format!("{code:?}").as_str() {
        "NotAuthorized" | "BadUserNamePassword" => "; check the user name and the password",
        _ => "",
    };
    Failure::refused(format_args!(
        "the broker refused the connection: {}{hint}",
        explained(code, reason)
    ))
}

fn from_v5(packet: v5::Packet) -> Result<Incoming, Failure> {
    Ok(match packet {
        v5::Packet::ConnAck(ack) if ack.code == v5::ConnectReturnCode::RetainNotSupported => {
            Incoming::RetainRefused
        }
        v5::Packet::ConnAck(ack) if ack.code != v5::ConnectReturnCode::Success => {
            return Err(connection_refused(
                ack.code,
                ack.properties.and_then(|given| given.reason_string),
            ));
        }
        v5::Packet::ConnAck(ack) => {
            let given = ack.properties.as_ref();
            Incoming::ConnAck(ConnAck {
                session_present: ack.session_present,
                session_expiry_seconds: given.and_then(|given| given.session_expiry_interval),
                receive_max: given.and_then(|given| given.receive_max),
                max_qos: given.and_then(|given| given.max_qos),
                max_packet_bytes: given.and_then(|given| given.max_packet_size),
                keep_alive_seconds: given.and_then(|given| given.server_keep_alive),
                lacks_retain: given.and_then(|given| given.retain_available) == Some(0),
                has_subscription_ids: given
                    .and_then(|given| given.subscription_identifiers_available)
                    != Some(0),
            })
        }
        v5::Packet::Publish(publish) => Incoming::Publish(Publish {
            id: (publish.qos != QoS5::AtMostOnce).then_some(publish.pkid),
            is_qos_2: publish.qos == QoS5::ExactlyOnce,
            topic: String::from_utf8_lossy(&publish.topic).into_owned(),
            payload: publish.payload,
            retained: publish.retain,
            subscription_ids: publish
                .properties
                .map(|given| given.subscription_identifiers)
                .unwrap_or_default(),
        }),
        v5::Packet::PubRel(release) => Incoming::PubRel { id: release.pkid },
        v5::Packet::PubAck(ack) => {
            let reason = match ack.reason {
                v5::PubAckReason::Success => PubAckReason::Accepted,
                v5::PubAckReason::NoMatchingSubscribers => PubAckReason::NoSubscribers,
                code => PubAckReason::Refused(explained(
                    code,
                    ack.properties.and_then(|given| given.reason_string),
                )),
            };
            Incoming::PubAck {
                id: ack.pkid,
                reason,
            }
        }
        v5::Packet::UnsubAck(ack) => {
            use v5::UnsubAckReason::{NoSubscriptionExisted, Success};
            let code = ack
                .reasons
                .into_iter()
                .find(|code| !matches!(code, Success | NoSubscriptionExisted));
            let reason = ack.properties.and_then(|given| given.reason_string);
            Incoming::UnsubAck {
                refusal: code.map(|code| explained(code, reason)),
            }
        }
        v5::Packet::SubAck(ack) => {
            let reason = ack.properties.and_then(|given| given.reason_string);
            let granted = |code| match code {
                v5::SubscribeReasonCode::Success(qos) => Ok(qos as u8),
                code => Err(explained(code, reason.clone())),
            };
            Incoming::SubAck {
                id: ack.pkid,
                answers: ack.return_codes.into_iter().map(granted).collect(),
            }
        }
        _ => Incoming::Other,
    })
}

fn from_v4(packet: v4::Packet) -> Result<Incoming, Failure> {
    Ok(match packet {
        v4::Packet::ConnAck(ack) if ack.code != v4::ConnectReturnCode::Success => {
            return Err(connection_refused(ack.code, None));
        }
        v4::Packet::ConnAck(ack) => Incoming::ConnAck(ConnAck {
            session_present: ack.session_present,
            ..ConnAck::default()
        }),
        v4::Packet::Publish(publish) => Incoming::Publish(Publish {
            id: (publish.qos != QoS::AtMostOnce).then_some(publish.pkid),
            is_qos_2: publish.qos == QoS::ExactlyOnce,
            topic: publish.topic,
            payload: publish.payload,
            retained: publish.retain,
            subscription_ids: Vec::new(),
        }),
        v4::Packet::PubRel(release) => Incoming::PubRel { id: release.pkid },
        v4::Packet::PubAck(ack) => Incoming::PubAck {
            id: ack.pkid,
            reason: PubAckReason::Accepted,
        },
        v4::Packet::UnsubAck(_) => Incoming::UnsubAck { refusal: None },
        v4::Packet::SubAck(ack) => {
            let granted = |code| match code {
                v4::SubscribeReasonCode::Success(qos) => Ok(qos as u8),
                v4::SubscribeReasonCode::Failure => Err("Failure".into()),
            };
            Incoming::SubAck {
                id: ack.pkid,
                answers: ack.return_codes.into_iter().map(granted).collect(),
            }
        }
        _ => Incoming::Other,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subscription_ids_never_end_up_in_the_payload() {
        let packet =
            BytesMut::from(&b"\x32\x0e\x00\x01t\x00\x07\x06\x0b\x01\x0b\x02\x0b\x03hi"[..]);
        let Ok(Incoming::Publish(publish)) = read(Protocol::V5, packet, 2) else {
            panic!("no PUBLISH")
        };
        assert_eq!((publish.id, &publish.payload[..]), (Some(7), &b"hi"[..]));
    }
}
