//! A subscriber for tests in which a message's topic and flags matter.

use std::sync::{Arc, Mutex, mpsc};

use rumqttc::{Client, Event, MqttOptions, Packet, QoS};
use serde_json::Value;

use crate::broker::Broker;
use crate::wait::{TIMEOUT, holds_within};

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub topic: String,
    pub text: String,
    /// The broker had kept it from before this subscription.
    pub retained: bool,
}

impl Message {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

pub struct Subscriber {
    messages: Arc<Mutex<Vec<Message>>>,
    client: Client,
}

impl Subscriber {
    /// Returns once subscribed. It ends with its first connection.
    pub fn new(broker: &Broker, filter: &str) -> Subscriber {
        let id = format!("subscriber-{}", fastrand::u64(..));
        let mut options = MqttOptions::new(id, "127.0.0.1", broker.port);
        options.set_max_packet_size(1 << 20, 1 << 20);
        let (client, mut connection) = Client::new(options, 16);
        client.subscribe(filter, QoS::AtLeastOnce).unwrap();
        let messages = Arc::new(Mutex::new(Vec::new()));
        let (inbox, (subscribed, on_subscribed)) = (messages.clone(), mpsc::channel());
        std::thread::spawn(move || {
            for event in connection.iter().map_while(Result::ok) {
                match event {
                    Event::Incoming(Packet::SubAck(_)) => _ = subscribed.send(()),
                    Event::Incoming(Packet::Publish(message)) => {
                        inbox.lock().unwrap().push(Message {
                            text: String::from_utf8_lossy(&message.payload).into(),
                            retained: message.retain,
                            topic: message.topic,
                        })
                    }
                    _ => {}
                }
            }
        });
        on_subscribed.recv_timeout(TIMEOUT).expect("a subscription");
        Subscriber { messages, client }
    }

    pub fn messages(&self) -> Vec<Message> {
        self.messages.lock().unwrap().clone()
    }

    /// Waits for this many, and requires that there are no more by then.
    #[track_caller]
    pub fn expect(&self, count: usize) -> Vec<Message> {
        holds_within(TIMEOUT, || self.messages().len() >= count);
        let messages = self.messages();
        assert_eq!(messages.len(), count, "{messages:#?}");
        messages
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        let _ = self.client.try_disconnect();
    }
}
