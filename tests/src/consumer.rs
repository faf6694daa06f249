//! A QoS 1 subscriber with a persistent session, which outlives restarts of its broker.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rumqttc::{Client, Event, MqttOptions, Packet, QoS};

use crate::broker::Broker;
use crate::checker::{Key, Received};
use crate::wait::{TIMEOUT, holds_within, settle, until};

#[derive(Default)]
struct Inbox {
    payloads: Mutex<Vec<Vec<u8>>>,
    subscribed: AtomicBool,
    closed: AtomicBool,
}

pub struct Consumer {
    inbox: Arc<Inbox>,
    client: Client,
    /// How many payloads have been checked, and what they held.
    checked: Mutex<(usize, Received)>,
}

impl Consumer {
    pub fn new(broker: &Broker) -> Consumer {
        Consumer::on(broker.port, "edge/+/readings")
    }

    /// Returns once subscribed.
    pub fn on(port: u16, topic: &str) -> Consumer {
        let mut options =
            MqttOptions::new(format!("consumer-{}", fastrand::u64(..)), "127.0.0.1", port);
        options
            .set_clean_session(false)
            .set_max_packet_size(64 << 20, 64 << 20);
        let (client, mut connection) = Client::new(options, 16);
        let inbox = Arc::new(Inbox::default());
        let (shared, subscriber, topic) = (inbox.clone(), client.clone(), topic.to_string());
        std::thread::spawn(move || {
            for event in connection
                .iter()
                .take_while(|_| !shared.closed.load(SeqCst))
            {
                match event {
                    Ok(Event::Incoming(Packet::ConnAck(_))) => {
                        subscriber.subscribe(&topic, QoS::AtLeastOnce).unwrap()
                    }
                    Ok(Event::Incoming(Packet::SubAck(_))) => shared.subscribed.store(true, SeqCst),
                    Ok(Event::Incoming(Packet::Publish(message))) => {
                        shared
                            .payloads
                            .lock()
                            .unwrap()
                            .push(message.payload.to_vec());
                    }
                    Ok(_) => {}
                    Err(_) => {
                        shared.subscribed.store(false, SeqCst);
                        std::thread::sleep(Duration::from_millis(50));
                    }
                }
            }
        });
        let consumer = Consumer {
            inbox,
            client,
            checked: Mutex::default(),
        };
        consumer.await_subscribed();
        consumer
    }

    pub fn await_subscribed(&self) {
        until("the consumer to subscribe", || {
            self.inbox.subscribed.load(SeqCst)
        });
    }

    /// Every message as it came.
    pub fn payloads(&self) -> Vec<Vec<u8>> {
        self.inbox.payloads.lock().unwrap().clone()
    }

    fn inspect<T>(&self, look: impl FnOnce(&Received) -> T) -> T {
        let (done, received) = &mut *self.checked.lock().unwrap();
        let fresh = self.inbox.payloads.lock().unwrap()[*done..].to_vec();
        *done += fresh.len();
        fresh.iter().for_each(|payload| received.add_batch(payload));
        look(received)
    }

    pub fn received(&self) -> Received {
        self.inspect(Received::clone)
    }

    /// Distinct identities so far.
    pub fn count(&self) -> usize {
        self.inspect(Received::len)
    }

    /// Waits for exactly these readings, each under one identity.
    #[track_caller]
    pub fn expect(&self, acknowledged: &[Key]) -> Received {
        self.expect_except(acknowledged, 0)
    }

    /// As `expect`, when the agent has counted some as given up.
    #[track_caller]
    pub fn expect_except(&self, acknowledged: &[Key], dropped: usize) -> Received {
        let received = self.await_count(
            acknowledged
                .iter()
                .collect::<HashSet<_>>()
                .len()
                .saturating_sub(dropped),
        );
        received.check(acknowledged, dropped);
        received
    }

    /// Waits for exactly this many readings of any format.
    #[track_caller]
    pub fn expect_count(&self, count: usize) -> Received {
        let received = self.await_count(count);
        assert_eq!(received.len(), count, "readings at the consumer");
        received
    }

    fn await_count(&self, count: usize) -> Received {
        holds_within(2 * TIMEOUT, || self.count() >= count);
        settle();
        self.received()
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.inbox.closed.store(true, SeqCst);
        let _ = self.client.try_disconnect();
    }
}
