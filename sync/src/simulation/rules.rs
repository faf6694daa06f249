//! A processor whose effects the checker can work out: from a reading's number, or from the keyed state.

use std::sync::Arc;
use std::time::Duration;

use edge_codec::{Row, Scalar, Schema};
use edge_state::{Alarm, Effects, NewReading, Owner, Processor, Store, Transition, Verdict};

use super::config::{ALARM, RULE, TIMER};
use super::senders::{FILE_NUMBERS, TIMER_NUMBERS};

pub const FILE_READINGS_SEEN: &[u8] = b"seen";
pub const TIMER_READINGS_MADE: &[u8] = b"made";
const MAX_TIMER_READINGS: u32 = 12;
const TIMER_INTERVAL_MS: u64 = 3000;

pub fn raises_alert(number: u32) -> bool {
    number.is_multiple_of(13) && !TIMER_NUMBERS.contains(&number)
}

pub fn is_dropped(number: u32) -> bool {
    number.is_multiple_of(5) && !TIMER_NUMBERS.contains(&number)
}

fn count_in(value: Option<&[u8]>) -> u32 {
    value.map_or(0, |bytes| u32::from_le_bytes(bytes.try_into().unwrap()))
}

pub fn committed_count(store: &Store, counter: &[u8]) -> u32 {
    count_in(
        store
            .state_of(&Owner::rule(RULE))
            .find(|(key, _)| *key == counter)
            .map(|(_, value)| value),
    )
}

/// Gives the count before.
fn count_up(effects: &mut Effects, counter: &[u8]) -> u32 {
    let count = count_in(effects.get(&Owner::rule(RULE), counter));
    assert!(effects.set(
        &Owner::rule(RULE),
        counter,
        &(count + 1).to_le_bytes(),
        None
    ));
    count
}

pub struct Rules {
    names: [String; 2],
    alarm: Alarm,
    schema: Arc<Schema>,
    next_timer_ms: Option<u64>,
}

impl Rules {
    pub fn boxed() -> Option<Box<dyn Processor>> {
        let schema = Schema::new("simulation", "tick", &["n"]);
        Some(Box::new(Rules {
            names: [RULE.into(), ALARM.into()],
            alarm: Alarm::new(ALARM, Duration::from_secs(5), false),
            schema,
            next_timer_ms: Some(TIMER_INTERVAL_MS),
        }))
    }
}

impl Processor for Rules {
    fn rule_names(&self) -> &[String] {
        &self.names
    }

    fn on_reading(&mut self, new: &NewReading, effects: &mut Effects) -> Verdict {
        if new.is_derived {
            return Verdict::default();
        }
        let mut digits = Vec::new();
        new.reading.write_field("n", &mut digits);
        let number = String::from_utf8(digits).unwrap().parse().unwrap();
        if FILE_NUMBERS.contains(&number) {
            count_up(effects, FILE_READINGS_SEEN);
        }
        let mut verdict = Verdict::default();
        (verdict.drop, verdict.alerts) = (is_dropped(number), raises_alert(number).into());
        let (device, is_hot) = (new.naming.device(&new.reading), number / 25 % 2 == 1);
        match self.alarm.update((new, &device), |_| Some(is_hot), effects) {
            Some(Transition::Raised) => verdict.raised = 2,
            Some(Transition::Cleared) => verdict.cleared = 2,
            _ => {}
        }
        verdict.alerts |= verdict.raised | verdict.cleared;
        verdict
    }

    fn next_timer_ms(&self) -> Option<u64> {
        self.next_timer_ms
    }

    fn on_timer(&mut self, effects: &mut Effects) {
        let is_done =
            count_in(effects.get(&Owner::rule(RULE), TIMER_READINGS_MADE)) >= MAX_TIMER_READINGS;
        self.next_timer_ms = (!is_done).then(|| effects.now_ms() + TIMER_INTERVAL_MS);
        if !is_done {
            let number = TIMER_NUMBERS.start + count_up(effects, TIMER_READINGS_MADE);
            effects.emit(
                TIMER,
                &self.schema,
                Row::new("clock", None).scalar(Scalar::Integer(number.into())),
                0,
            );
        }
    }
}
