//! A reading's time, in nanoseconds since 1970. Its operands are values at offsets, or expressions.

use std::ops::Range;

use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::{Offset, TimeZone};

use crate::document::{Node, Result};
use crate::language::expression::{Expression, Names, Variables};
use crate::language::scaling::Number;
use crate::language::value::{Kind, Value};
use crate::language::view::{ByteOrder, View};
use crate::language::word::Word;
use crate::values::visitor::Scalar;

const SECOND: i64 = 1_000_000_000;
/// From 1678-01-01 to 2262-01-01: the whole years that an `i64` of nanoseconds holds.
const VALID: Range<i64> = -9_214_560_000 * SECOND..9_214_646_400 * SECOND;
/// 2026-01-01. No frame arrives before it, whatever a gateway's clock says.
const EARLIEST_ARRIVAL_NS: i64 = 1_767_225_600 * SECOND;
const CALENDAR_KEYS: [&str; 6] = ["year", "month", "day", "hour", "minute", "second"];
const OTHER_KEYS: [&str; 9] = [
    "epoch",
    "parts",
    "add_seconds",
    "if_invalid",
    "text",
    "layout",
    "zone",
    "wraps",
    "since",
];
const UNITS: [(&str, i64); 8] = [
    ("ns", 1),
    ("us", 1_000),
    ("ms", 1_000_000),
    ("s", SECOND),
    ("min", 60 * SECOND),
    ("h", 3_600 * SECOND),
    ("d", 86_400 * SECOND),
    ("week", 604_800 * SECOND),
];

pub(crate) struct Time<V> {
    /// The epoch and `add_seconds`.
    base_ns: i128,
    start: Option<Box<Start<V>>>,
    parts: Vec<Part<V>>,
    /// A frame whose time does not exist is a reading with no time of its own, and is not rejected.
    pub is_optional: bool,
    /// It is added to the frame's time.
    pub is_relative: bool,
    zone: Option<TimeZone>,
    /// After this long the counter begins again.
    period_ns: Option<i128>,
}

enum Start<V> {
    Calendar([Option<V>; 6]),
    /// With its layout, unless that is ISO 8601.
    Text(V, Option<String>),
}

/// Each step of the value lasts `ns / divisor` nanoseconds.
struct Part<V> {
    value: V,
    ns: i64,
    divisor: i64,
}

/// How a time's operands are written.
pub(crate) trait Syntax<V> {
    fn whole(&self, node: &Node) -> Result<V>;
    fn text(&self, node: &Node) -> Result<V>;
    /// With what it is to be divided by.
    fn part(&self, node: &Node) -> Result<(V, i64)>;
}

/// Where they are read from.
pub(crate) trait Operands<V> {
    fn number(&mut self, operand: &V) -> Number;
    fn integer(&mut self, operand: &V) -> Option<i128>;
    fn with_text<T>(&mut self, operand: &V, use_text: impl FnOnce(&str) -> Option<T>) -> Option<T>;
    /// A fast path, which may give nothing.
    fn plain_integer(&self, _operand: &V) -> Option<i64> {
        None
    }
}

impl Syntax<Value> for ByteOrder {
    fn whole(&self, node: &Node) -> Result<Value> {
        Value::parse_whole(node, *self, &[])
    }

    fn text(&self, node: &Node) -> Result<Value> {
        Some(Value::parse(node, *self, &[])?)
            .filter(Value::is_text)
            .ok_or_else(|| node.error("this must be `text` or `bcd`"))
    }

    fn part(&self, node: &Node) -> Result<(Value, i64)> {
        let mut value = Value::parse(node, *self, &["unit", "per_second"])?;
        if matches!(value.kind, Kind::Text | Kind::Hex) {
            return Err(node.error("a part of a time must be a number"));
        }
        let divisor = value.take_divisor();
        Ok((value, divisor))
    }
}

impl Operands<Value> for View<'_> {
    fn number(&mut self, value: &Value) -> Number {
        value.number(*self)
    }

    fn integer(&mut self, value: &Value) -> Option<i128> {
        value.integer(*self)
    }

    fn with_text<T>(
        &mut self,
        value: &Value,
        use_text: impl FnOnce(&str) -> Option<T>,
    ) -> Option<T> {
        value.with_text(value.bytes(*self)?, use_text)
    }

    #[inline(always)]
    fn plain_integer(&self, value: &Value) -> Option<i64> {
        i64::try_from(value.word.as_ref()?.read(*self)?).ok()
    }
}

impl Syntax<Expression> for Names<'_> {
    fn whole(&self, node: &Node) -> Result<Expression> {
        Expression::parse(node, self)
    }

    fn text(&self, node: &Node) -> Result<Expression> {
        Expression::parse(node, self)
    }

    fn part(&self, node: &Node) -> Result<(Expression, i64)> {
        node.allow(&["value", "unit", "per_second"])?;
        Ok((Expression::parse(node.require("value")?, self)?, 1))
    }
}

impl Operands<Expression> for Variables {
    fn number(&mut self, expression: &Expression) -> Number {
        let datum = expression.evaluate(self);
        match self.scalar(datum) {
            // As of a `bcd` value.
            Scalar::Text(digits) => digits.parse().map_or(Number::Null, Number::Integer),
            _ => datum.number(),
        }
    }

    fn integer(&mut self, expression: &Expression) -> Option<i128> {
        crate::language::expression::Datum::from(self.number(expression)).integer()
    }

    fn with_text<T>(
        &mut self,
        expression: &Expression,
        use_text: impl FnOnce(&str) -> Option<T>,
    ) -> Option<T> {
        let datum = expression.evaluate(self);
        use_text(&self.spelled(datum)?)
    }
}

pub(crate) fn parse_zone(node: &Node) -> Result<TimeZone> {
    let problem = "a zone such as \"Europe/Amsterdam\" that this machine knows; they come with the package tzdata";
    TimeZone::get(node.text()?).map_err(|_| node.expected(problem))
}

pub(crate) fn parse_layout(node: &Node) -> Result<String> {
    let layout = node.text()?;
    match jiff::fmt::strtime::format(
        layout,
        &Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC),
    ) {
        Ok(_) if layout.contains('%') && layout.len() <= 100 => Ok(layout.into()),
        _ => Err(node.expected("a layout such as \"%Y-%m-%d %H:%M:%S\"")),
    }
}

impl<V> Time<V> {
    pub fn parse(node: &Node, syntax: &impl Syntax<V>) -> Result<Time<V>> {
        node.allow(&[&OTHER_KEYS[..], &CALENDAR_KEYS].concat())?;
        let has_calendar = CALENDAR_KEYS.iter().any(|key| node.get(key).is_some());
        let mut starts = ["epoch", "text", "since"]
            .into_iter()
            .filter_map(|key| node.get(key));
        if let Some(second) = starts.nth(usize::from(!has_calendar)) {
            return Err(second.error(
                "a time has either an epoch or a year, month and day, or a text, or `since`",
            ));
        }
        let mut start = None;
        if has_calendar {
            let mut values: [Option<V>; 6] = Default::default();
            for (index, key) in CALENDAR_KEYS.iter().enumerate() {
                let given = if index < 3 {
                    Some(node.require(key)?)
                } else {
                    node.get(key)
                };
                values[index] = given.map(|n| syntax.whole(n)).transpose()?;
            }
            start = Some(Start::Calendar(values));
        } else if node.get("text").or(node.get("layout")).is_some() {
            start = Some(Start::Text(
                syntax.text(node.require("text")?)?,
                node.optional("layout", parse_layout)?,
            ));
        }
        let parts = node.get("parts").map_or(&[][..], Node::items);
        if parts.is_empty() && start.is_none() {
            return Err(node.error("a time needs `parts`, or `year`, `month` and `day`, or `text`"));
        }
        let added = node.optional("add_seconds", |n| match n.number()? {
            seconds if seconds.abs() < 1e11 => Ok(seconds),
            _ => Err(n.expected("less than 1e11 seconds")),
        });
        let added = added?.unwrap_or(0.0);
        let part = |node| {
            let ((value, divided), (ns, divisor)) = (syntax.part(node)?, parse_step(node)?);
            Ok(Part {
                value,
                ns,
                divisor: divided.saturating_mul(divisor),
            })
        };
        let period = |node: &Node| {
            node.allow(&["after", "unit", "per_second"])?;
            let (steps, (ns, divisor)) = (
                node.require("after")?.integer(1..=i64::MAX)?,
                parse_step(node)?,
            );
            Ok((i128::from(steps) * i128::from(ns) / i128::from(divisor)).max(1))
        };
        let if_invalid = node.optional("if_invalid", |n| {
            n.choice(&[("reject", false), ("untimed", true)])
        })?;
        Ok(Time {
            base_ns: node.optional("epoch", epoch_ns)?.unwrap_or(0)
                + added.trunc() as i128 * i128::from(SECOND)
                + (added.fract() * 1e9).round() as i128,
            start: start.map(Box::new),
            is_optional: if_invalid.unwrap_or(false),
            is_relative: node
                .optional("since", |n| n.choice(&[("frame", ())]))?
                .is_some(),
            parts: parts.iter().map(part).collect::<Result<_>>()?,
            zone: node.optional("zone", parse_zone)?,
            period_ns: node.optional("wraps", period)?,
        })
    }

    pub fn has_zone(&self) -> bool {
        self.zone.is_some()
    }

    /// Whether it depends on more than the frame, and so must be worked out once, at the arrival.
    pub fn needs_arrival(&self) -> bool {
        self.zone.is_some() || self.period_ns.is_some()
    }

    pub fn values(&self) -> Vec<(&'static str, &V)> {
        let mut values = match self.start.as_deref() {
            Some(Start::Calendar(values)) => CALENDAR_KEYS
                .into_iter()
                .zip(values)
                .filter_map(|(key, value)| Some((key, value.as_ref()?)))
                .collect(),
            Some(Start::Text(value, _)) => vec![("text", value)],
            None => Vec::new(),
        };
        values.extend(self.parts.iter().map(|part| ("part", &part.value)));
        values
    }

    /// As the device's clock shows it, and whether it gave its offset from UTC.
    #[inline(always)]
    fn sum(&self, operands: &mut impl Operands<V>) -> Option<(i128, bool)> {
        let (mut ns, mut has_offset) = (self.base_ns, false);
        if let Some(start) = &self.start {
            let start_ns;
            (start_ns, has_offset) = start.read(operands)?;
            ns += start_ns;
        }
        for part in &self.parts {
            ns = ns.checked_add(match operands.plain_integer(&part.value) {
                Some(steps) if part.divisor == 1 => i128::from(steps) * i128::from(part.ns),
                _ => part.ns(operands)?,
            })?;
        }
        Some((ns, has_offset))
    }

    /// For a time that does not need the arrival.
    #[inline(always)]
    pub fn read(&self, operands: &mut impl Operands<V>) -> Option<i64> {
        valid(self.sum(operands)?.0)
    }

    /// Of two moments that it may mean, it is the one nearer to the arrival.
    pub fn read_at(
        &self,
        operands: &mut impl Operands<V>,
        frame_ns: Option<i64>,
        arrival_ns: i64,
    ) -> Option<i64> {
        let (mut ns, has_offset) = self.sum(operands)?;
        if self.is_relative {
            ns = ns.checked_add(frame_ns?.into())?;
        }
        let zone = self.zone.as_ref().filter(|_| !has_offset);
        let arrival =
            Timestamp::from_nanosecond(arrival_ns.max(EARLIEST_ARRIVAL_NS).into()).ok()?;
        if let Some(period_ns) = self.period_ns {
            let offset_ns = i128::from(zone.map_or(0, |zone| zone.to_offset(arrival).seconds()))
                * i128::from(SECOND);
            let behind_ns = (arrival.as_nanosecond() + offset_ns).checked_sub(ns)?;
            ns = ns.checked_add(
                behind_ns
                    .checked_add(period_ns / 2)?
                    .div_euclid(period_ns)
                    .checked_mul(period_ns)?,
            )?;
        }
        let Some(zone) = zone else { return valid(ns) };
        let local = zone
            .to_ambiguous_timestamp(Offset::UTC.to_datetime(Timestamp::from_nanosecond(ns).ok()?));
        let moments = [local.compatible().ok()?, local.later().ok()?].map(Timestamp::as_nanosecond);
        valid(
            moments
                .into_iter()
                .min_by_key(|ns| ns.abs_diff(arrival.as_nanosecond()))?,
        )
    }
}

/// A time that is one integer of whole steps.
#[derive(Clone, Copy)]
pub(crate) struct PlainTime {
    steps: Word,
    step_ns: i64,
    base_ns: i64,
}

impl Time<Value> {
    pub fn as_plain(&self) -> Option<PlainTime> {
        let (None, [part @ Part { divisor: 1, .. }]) = (&self.start, &self.parts[..]) else {
            return None;
        };
        Some(PlainTime {
            steps: part.value.word?,
            step_ns: part.ns,
            base_ns: self.base_ns.try_into().ok()?,
        })
    }
}

impl PlainTime {
    /// What [`Time::read`] gives, or `None`.
    #[inline(always)]
    pub fn read(&self, view: View) -> Option<i64> {
        let steps = i64::try_from(self.steps.read(view)?).ok()?;
        let ns = steps.checked_mul(self.step_ns)?.checked_add(self.base_ns)?;
        VALID.contains(&ns).then_some(ns)
    }
}

#[inline(always)]
fn valid(ns: i128) -> Option<i64> {
    i64::try_from(ns).ok().filter(|ns| VALID.contains(ns))
}

/// The nanoseconds of a step, as a fraction.
fn parse_step(node: &Node) -> Result<(i64, i64)> {
    match (node.get("unit"), node.get("per_second")) {
        (Some(unit), None) => Ok((unit.choice(&UNITS)?, 1)),
        (None, Some(rate)) => Ok(match rate.integer(1..=i64::MAX)? {
            rate if SECOND % rate == 0 => (SECOND / rate, 1),
            rate => (SECOND, rate),
        }),
        _ => Err(node.error("a part of a time needs either `unit` or `per_second`")),
    }
}

fn epoch_ns(node: &Node) -> Result<i128> {
    let text = node.datetime()?;
    let in_utc = || {
        Offset::UTC
            .to_timestamp(text.parse::<DateTime>().ok()?)
            .ok()
    };
    let epoch = text.parse::<Timestamp>().ok().or_else(in_utc);
    Ok(epoch
        .ok_or_else(|| node.expected("a date and time such as 1980-01-06T00:00:00Z"))?
        .as_nanosecond())
}

impl<V> Start<V> {
    #[inline(never)]
    fn read(&self, operands: &mut impl Operands<V>) -> Option<(i128, bool)> {
        let (time, offset) = match self {
            Start::Text(value, layout) => operands.with_text(value, |text| {
                let (text, layout) = (text.trim(), layout.as_deref());
                parse_text(text, layout).or_else(|| parse_end_of_day(text, layout))
            })?,
            Start::Calendar(values) => {
                let mut number = |index: usize| {
                    values[index]
                        .as_ref()
                        .map_or(Some(0), |value| operands.integer(value))
                };
                let year = i16::try_from(number(0)?).ok()?;
                let mut small = |index| i8::try_from(number(index)?).ok();
                (
                    DateTime::new(
                        year,
                        small(1)?,
                        small(2)?,
                        small(3)?,
                        small(4)?,
                        small(5)?,
                        0,
                    )
                    .ok()?,
                    None,
                )
            }
        };
        Some((
            offset
                .unwrap_or(Offset::UTC)
                .to_timestamp(time)
                .ok()?
                .as_nanosecond(),
            offset.is_some(),
        ))
    }
}

/// Loggers date a day's last row 24:00:00.
fn parse_end_of_day(text: &str, layout: Option<&str>) -> Option<(DateTime, Option<Offset>)> {
    let (start, offset) = parse_text(&text.replacen("24:00", "00:00", 1), layout)?;
    let is_midnight = start.time() == jiff::civil::Time::midnight();
    Some((start.tomorrow().ok().filter(|_| is_midnight)?, offset))
}

fn parse_text(text: &str, layout: Option<&str>) -> Option<(DateTime, Option<Offset>)> {
    let Some(layout) = layout else {
        let pieces = Pieces::parse(text).ok()?;
        return Some((
            pieces.date().to_datetime(pieces.time().unwrap_or_default()),
            pieces.to_numeric_offset(),
        ));
    };
    let mut parsed = BrokenDownTime::parse(layout, text).ok()?;
    if let Some(moment) = parsed.timestamp() {
        return Some((Offset::UTC.to_datetime(moment), Some(Offset::UTC)));
    }
    let date = match parsed.year() {
        // A clock with no date, for `wraps`.
        None if parsed.day().is_none() => Date::constant(1970, 1, 1),
        // Devices count two digits from 2000.
        Some(year @ ..2000) if layout.contains("%y") => parsed
            .set_year(Some(year + 100))
            .and_then(|()| parsed.to_date())
            .ok()?,
        _ => parsed.to_date().ok()?,
    };
    Some((date.to_datetime(parsed.to_time().ok()?), parsed.offset()))
}

impl<V> Part<V> {
    #[inline(never)]
    fn ns(&self, operands: &mut impl Operands<V>) -> Option<i128> {
        let (whole, fraction_ns) = match operands.number(&self.value) {
            Number::Integer(steps) => (steps, 0),
            steps => self.split(steps.real()?)?,
        };
        let ns = match i64::try_from(whole) {
            Ok(whole) => i128::from(whole) * i128::from(self.ns) + fraction_ns,
            Err(_) => whole.checked_mul(self.ns.into())?,
        };
        Some(if self.divisor == 1 {
            ns
        } else {
            ns.div_euclid(self.divisor.into())
        })
    }

    /// The whole steps stay exact, which one multiplication in floating point would not give.
    fn split(&self, steps: f64) -> Option<(i128, i128)> {
        steps.is_finite().then(|| {
            (
                steps.floor() as i128,
                ((steps - steps.floor()) * self.ns as f64) as i128,
            )
        })
    }
}
