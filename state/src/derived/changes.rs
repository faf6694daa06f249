//! A `changes` source. For each device and message it keeps the time and the values of the last reading passed on.

use std::time::Duration;

use tracing::warn;

use super::since::Since;
use super::values::{Field, Item, Shape, Values};
use super::{Context, MAX_STATE_BYTES};
use crate::format::wire::{Cursor, put_sized};
use crate::keyed::owner::Owner;
use crate::keyed::table::{Journal, KeyedState};
use crate::settings::Deadband;

/// Values are forgotten this long after `max_silence`, in running time.
const KEPT_FOR: Duration = Duration::from_hours(30 * 24);

pub(super) struct Changes {
    owner: Owner,
    deadband: Deadband,
    max_silence: Duration,
    key: Vec<u8>,
    entry: Vec<u8>,
    has_warned: bool,
}

pub(super) enum Outcome {
    Unchanged,
    Passed,
    /// There is no room to remember it, so the next passes too.
    PassedUnkept,
}

/// A difference that only rounding has made larger than the deadband does not count, as from 20.1 to 20.2 with 0.1.
fn differs(old: Item, new: Item, deadband: f64) -> bool {
    if let Some((old, new)) = old.whole().zip(new.whole()) {
        return old.abs_diff(new) as f64 > deadband;
    }
    let Some((a, b)) = old.float().zip(new.float()) else {
        return old != new;
    };
    let precision = match new {
        Item::Single(_) => f32::EPSILON.into(),
        _ => f64::EPSILON,
    };
    let rounding = (a.abs().max(b.abs()) * precision).min(deadband / 100.0);
    (a - b).abs() > deadband + rounding
}

/// The fields that are compared, each with its deadband.
fn compared<'a>(deadband: &Deadband, values: &'a Values) -> impl Iterator<Item = (Field<'a>, f64)> {
    values.fields().filter_map(move |field| match deadband {
        Deadband::All(band) => Some((field, *band)),
        Deadband::Fields(bands) => Some((field, *bands.get(str::from_utf8(field.name).ok()?)?)),
    })
}

impl Changes {
    pub fn new(name: &str, deadband: Deadband, max_silence: Duration) -> Changes {
        Changes {
            owner: Owner::last_values(name),
            deadband,
            max_silence,
            key: Vec::new(),
            entry: Vec::new(),
            has_warned: false,
        }
    }

    pub fn devices(&self, keyed: &KeyedState) -> usize {
        keyed.count(&self.owner.0)
    }

    /// A field that comes or goes is a change.
    fn is_same(&self, stored: &[u8], values: &Values) -> bool {
        let mut stored = Cursor(stored);
        let all_are_same = compared(&self.deadband, values).all(|(field, band)| {
            stored.sized() == Some(field.name)
                && Shape::read(&mut stored) == Some(field.shape())
                && (field.items.iter())
                    .all(|new| Item::read(&mut stored).is_some_and(|old| !differs(old, *new, band)))
        });
        all_are_same && stored.0.is_empty()
    }

    pub fn compare(&mut self, values: &Values, context: &mut Context) -> Outcome {
        self.key.clear();
        put_sized(&mut self.key, values.message.as_bytes());
        self.key.extend_from_slice(values.device.as_bytes());
        self.entry.clear();
        let known = context.keyed.get(&self.owner.0, &self.key);
        if let Some((before, stored)) = known.and_then(Since::read)
            && let mut since = before
            && u128::from(since.elapsed_ns(values.time_ns)) <= self.max_silence.as_nanos()
            && self.is_same(stored, values)
        {
            // The names that a codec or JSON gives cannot be checked with the config.
            if stored.is_empty()
                && matches!(self.deadband, Deadband::Fields(_))
                && !std::mem::replace(&mut self.has_warned, true)
            {
                warn!(
                    "the message {:?} of device {:?} has none of the fields that a `deadband` names, so its \
                     changes are not passed on; check their spelling",
                    values.message, values.device
                );
            }
            if since != before {
                since.put(&mut self.entry);
                self.entry.extend_from_slice(stored);
                self.store(true, context);
            }
            return Outcome::Unchanged;
        }
        Since::new(values.time_ns).put(&mut self.entry);
        for (field, _) in compared(&self.deadband, values) {
            put_sized(&mut self.entry, field.name);
            field.shape().put(&mut self.entry);
            field
                .items
                .iter()
                .for_each(|item| item.put(&mut self.entry));
        }
        let has_room = context.keyed.bytes() < MAX_STATE_BYTES
            && self.entry.len() <= context.max_entry_bytes
            && (known.is_some() || self.devices(context.keyed) < context.max_devices);
        if has_room || known.is_some() {
            self.store(has_room, context);
        }
        if has_room {
            Outcome::Passed
        } else {
            Outcome::PassedUnkept
        }
    }

    fn store(&self, keeps: bool, context: &mut Context) {
        let expires_ms = context.now_ms + (self.max_silence + KEPT_FOR).as_millis() as u64;
        let entry = keeps.then_some(&self.entry[..]);
        (context.keyed).stage(
            &self.owner.0,
            &self.key,
            entry,
            Some(expires_ms),
            Journal::Yes,
        );
    }
}
