//! The agent: native frames in, with acks, and JSON out through Mosquitto.

use edge_tests::{Agent, Broker, device};

use crate::batch_json;
use crate::fleet::Fleet;
use crate::meter::{Delivery, Figures, Usage, await_count};
use crate::programs::Round;
use crate::senders::in_parallel;
use crate::subscription::Subscription;
use crate::tally::Tally;

const JSON_BYTES_A_READING: usize = 170;

pub fn prepare(fleet: &Fleet) -> Round {
    let (inputs, sent) = (fleet.native_frames(), Tally::of(fleet.distinct()));
    Box::new(move || measure(&inputs, &sent))
}

fn measure(inputs: &[Vec<u8>], sent: &Tally) -> Figures {
    let broker = Broker::new();
    let subscription = Subscription::new(&broker, sent.count * JSON_BYTES_A_READING);
    let mut agent = Agent::new(broker.port);
    agent.start();
    agent.await_metric("edge_upstream_connected", &[("upstream", "cloud")], 1);
    let port = agent.port;
    let usage = Usage::during(agent.pid(), || {
        in_parallel(inputs, |frames| device::send(port, frames));
        // If it has let repeats in, the check must see them.
        let goal = sent
            .count
            .max(agent.count("edge_readings_accepted_total", &[]));
        await_count(goal, || agent.count("edge_readings_delivered_total", &[]));
    });
    let messages = subscription.finish();
    let readings = messages
        .iter()
        .flat_map(|message| batch_json::readings(&message.payload));
    Tally::of(readings).expect(sent);
    let delivery = Delivery {
        readings: sent.count,
        bytes: messages.iter().map(|message| message.size).sum(),
        last_arrival: messages.last().map(|message| message.arrival),
    };
    usage.figures(sent.count, delivery)
}
