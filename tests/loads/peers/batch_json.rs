//! Picks the readings out of the agent's JSON. A full parser would take minutes in a debug build.

use crate::fleet::Reading;

pub fn readings(batch: &[u8]) -> impl Iterator<Item = Reading> {
    let mut rest = str::from_utf8(batch).expect("a batch in UTF-8");
    let mut clock = Clock::default();
    std::iter::from_fn(move || {
        skip_past(&mut rest, "device\":\"")?;
        Some(reading(&mut rest, &mut clock).expect("a device, a time and three values"))
    })
}

fn reading<'a>(rest: &mut &'a str, clock: &mut Clock<'a>) -> Option<Reading> {
    let device = take_until(rest, '"')?.parse().ok()?;
    skip_past(rest, "time\":\"")?;
    let time_ms = clock.milliseconds(take_until(rest, '"')?)?;
    skip_past(rest, "values\":[")?;
    let mut value = |end| take_until(rest, end)?.parse().ok();
    let values = [value(',')?, value(',')?, value(']')?];
    Some(Reading {
        device,
        time_ms,
        values,
    })
}

/// Searches for the first letter alone, as that search comes optimised with the standard library.
fn skip_past(rest: &mut &str, mark: &str) -> Option<()> {
    let (first, tail) = (mark.as_bytes()[0].into(), &mark[1..]);
    loop {
        take_until(rest, first)?;
        if let Some(after) = rest.strip_prefix(tail) {
            *rest = after;
            return Some(());
        }
    }
}

fn take_until<'a>(rest: &mut &'a str, end: char) -> Option<&'a str> {
    let (taken, after) = rest.split_once(end)?;
    *rest = after;
    Some(taken)
}

/// Remembers the last minute that it parsed, which most neighbours share.
#[derive(Default)]
struct Clock<'a> {
    minute: &'a str,
    minute_ms: i64,
}

impl<'a> Clock<'a> {
    fn milliseconds(&mut self, time: &'a str) -> Option<i64> {
        let (minute, seconds) = time.split_at_checked("2026-03-01T08:00:".len())?;
        if minute != self.minute {
            let start: jiff::Timestamp = format!("{minute}00Z").parse().ok()?;
            (self.minute, self.minute_ms) = (minute, start.as_millisecond());
        }
        let seconds: f64 = seconds.strip_suffix("Z")?.parse().ok()?;
        Some(self.minute_ms + (seconds * 1000.0).round() as i64)
    }
}
