//! A rule that is raised and cleared for each device, always in turn.

use std::time::Duration;

use super::processor::{Effects, NewReading};
use crate::derived::since::Since;
use crate::keyed::owner::Owner;

/// The progress towards an alarm is forgotten after this much running time beyond its delay.
const PROGRESS_KEPT_FOR: Duration = Duration::from_hours(365 * 24);

#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Condition {
    Raises,
    Clears,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Transition {
    Raised,
    Cleared,
}

pub struct Alarm {
    /// Under the device's id.
    raised: Owner,
    /// Under a prefix and the device's id: since when the condition has held.
    rising: Owner,
    delay: Duration,
    /// If not, it clears when the condition that raises it is false.
    has_clearing_condition: bool,
}

impl Alarm {
    pub fn new(rule: &str, delay: Duration, has_clearing_condition: bool) -> Alarm {
        Alarm {
            raised: Owner::alarm(rule),
            rising: Owner::rule(rule),
            delay,
            has_clearing_condition,
        }
    }

    /// How many devices have it raised, and their ids in no particular order.
    pub fn raised<'a>(
        &self,
        effects: &'a Effects,
    ) -> (usize, impl Iterator<Item = &'a str> + use<'a>) {
        let entries = effects.keyed.entries(&self.raised.0);
        let devices = entries.filter_map(|(key, _)| str::from_utf8(key).ok());
        (effects.keyed.count(&self.raised.0), devices)
    }

    /// `device` is the reading's. If `holds` gives `None`, the reading changes nothing.
    pub fn update(
        &self,
        (new, device): (&NewReading, &str),
        holds: impl FnOnce(Condition) -> Option<bool>,
        effects: &mut Effects,
    ) -> Option<Transition> {
        if effects.get(&self.raised, device.as_bytes()).is_some() {
            let is_over = match self.has_clearing_condition {
                true => holds(Condition::Clears)?,
                false => !holds(Condition::Raises)?,
            };
            is_over.then(|| effects.remove(&self.raised, device.as_bytes()))?;
            return Some(Transition::Cleared);
        }
        let holds = holds(Condition::Raises)?;
        if !holds && effects.keyed.count(&self.rising.0) == 0 {
            return None;
        }
        let key = [b"rising:", device.as_bytes()].concat();
        let before = effects
            .get(&self.rising, &key)
            .and_then(Since::read)
            .map(|(since, _)| since);
        if !holds {
            if before.is_some() {
                effects.remove(&self.rising, &key);
            }
            return None;
        }
        let time_ns = new.reading.time().ok().flatten().unwrap_or(new.arrival_ns);
        let mut since = before.unwrap_or(Since::new(time_ns));
        if u128::from(since.elapsed_ns(time_ns)) >= self.delay.as_nanos() {
            let is_kept = effects.set(&self.raised, device.as_bytes(), &[], None);
            if is_kept && before.is_some() {
                effects.remove(&self.rising, &key);
            }
            return is_kept.then_some(Transition::Raised);
        }
        if before != Some(since) {
            let mut value = Vec::new();
            since.put(&mut value);
            let expires_ms = new.now_ms + (self.delay + PROGRESS_KEPT_FOR).as_millis() as u64;
            effects.set(&self.rising, &key, &value, Some(expires_ms));
        }
        None
    }
}
