//! MQTT 5 and 3.1.1.
//!
//! rumqttc encodes and decodes the packets. Its event loop is not used: it hides how far a write has
//! got, cannot be cancelled, and answers one oversize message with a reconnect loop.

pub(crate) mod broker;
mod filter;
pub(crate) mod incoming;
pub(crate) mod outgoing;
pub(crate) mod repeats;
pub(crate) mod session;
pub(crate) mod subscriber;
