//! Tells the copies that a broker makes of a message from new messages. Dedup cannot, if the frames have no time.

use std::collections::{HashMap, HashSet};

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::incoming::Publish;

/// Past this, the last messages of all topics are forgotten.
const MAX_TOPICS: usize = 100_000;

/// What a subscription remembers from one connection to the next.
#[derive(Default)]
pub struct Repeats {
    /// A hash of each topic's last message, by a hash of the topic.
    last_of_topic: HashMap<u64, u64>,
    /// The same hash of the very last message, and the subscriptions that have brought it.
    last: (u64, Vec<usize>),
    /// Messages at QoS 2 that the broker has not yet released.
    pub(super) unreleased: HashSet<u16>,
}

/// Hashes of a message's topic, and of its topic and payload. They are stored.
pub type Fingerprint = (u64, u64);

pub(super) fn fingerprint(message: &Publish) -> Fingerprint {
    let topic = xxh3_64(message.topic.as_bytes());
    (topic, xxh3_64_with_seed(&message.payload, topic))
}

impl Repeats {
    /// For a start, with the last message of each topic from the run before.
    pub fn after(last_messages: impl IntoIterator<Item = Fingerprint>) -> Repeats {
        Repeats {
            last_of_topic: last_messages.into_iter().collect(),
            ..Repeats::default()
        }
    }

    pub(super) fn is_repeat(&mut self, message: &Publish) -> bool {
        if message.is_qos_2 && message.id.is_some_and(|id| !self.unreleased.insert(id)) {
            return true;
        }
        let (topic, hash) = fingerprint(message);
        if self.last_of_topic.len() >= MAX_TOPICS {
            self.last_of_topic = HashMap::new();
        }
        let earlier = self.last_of_topic.insert(topic, hash);

        // A broker may send a copy for each filter that matches. They follow one another.
        let (last_hash, brought_by) = &mut self.last;
        let by = &message.subscription_ids;
        let is_copy = *last_hash == hash
            && !by.is_empty()
            && !brought_by.is_empty()
            && by.iter().all(|id| !brought_by.contains(id));
        if !is_copy {
            brought_by.clear();
        }
        brought_by.extend(by);
        *last_hash = hash;

        // Each SUBSCRIBE brings the retained messages again.
        is_copy || (message.retained && earlier == Some(hash))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(payload: &'static [u8], subscription_ids: &[usize]) -> Publish {
        Publish {
            topic: "a/b".into(),
            payload: payload.into(),
            subscription_ids: subscription_ids.into(),
            ..Publish::default()
        }
    }

    #[test]
    fn a_copy_for_another_filter_is_a_repeat_but_the_same_payload_published_again_is_not() {
        let mut repeats = Repeats::default();
        let ids: [&[usize]; 6] = [&[1], &[2], &[1], &[2], &[1, 2], &[1, 2]];
        assert_eq!(
            ids.map(|ids| repeats.is_repeat(&message(b"x", ids))),
            [false, true, false, true, false, false]
        );
        assert!(!repeats.is_repeat(&message(b"x", &[])) && !repeats.is_repeat(&message(b"x", &[])));
    }

    #[test]
    fn a_retained_message_is_a_repeat_only_if_it_is_known_to_have_come() {
        let retained = |payload| Publish {
            retained: true,
            ..message(payload, &[])
        };
        assert!(Repeats::after([fingerprint(&message(b"x", &[]))]).is_repeat(&retained(b"x")));
        let mut repeats = Repeats::default();
        assert_eq!(
            [b"x", b"x", b"y"].map(|payload| repeats.is_repeat(&retained(payload))),
            [false, true, false]
        );
    }
}
